"""Runs that are cancelled, timed out and served badly, for as long as asked, must leak nothing."""

from __future__ import annotations

import argparse
import gc
import multiprocessing
import random
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from itertools import count
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import anyio
import psutil

from orchestrator import (
    END,
    START,
    Context,
    Flow,
    Graph,
    Journal,
    Result,
    RunError,
    Seconds,
    Steps,
    Tokens,
    UnknownRunError,
    actor,
    each,
    node,
    open_journal,
)
from orchestrator.nodes import Agent, Chat, model
from orchestrator.nodes.models import ModelError
from tests.support.fake_openai import FakeOpenAI, Fault, error

AT_ONCE, WIDTH, LAPS = 16, 3, 2
RESUMES = 20
FAULT_SHARE = 0.08
FAULTS = (
    *(Fault(kind) for kind in ("drop", "garbage", "hang", "drip", "break")),
    error(500),
    error(429, code="rate_limit_exceeded", headers={"retry-after-ms": "5"}),
)
SPARE_MEGABYTES, SPARE_OBJECTS = 20, 5_000
IDLE_THREAD_SECONDS = 10
"""How long anyio keeps a worker thread that has nothing to do."""


def serve(pipe: Connection) -> None:
    dice = random.Random(0)

    def reply(body: Any) -> Any:
        return dice.choice(FAULTS) if dice.random() < FAULT_SHARE else "A short reply."

    with FakeOpenAI(reply, latency=0.005, log=False) as server:
        pipe.send(server.url)
        pipe.recv()


@contextmanager
def faulty_server() -> Iterator[str]:
    """Its URL. It has its own process, so that its sockets are not counted as the engine's."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=serve, args=(theirs,), daemon=True)
    process.start()
    try:
        yield ours.recv()
    finally:
        ours.send(None)
        process.join()


def build(url: str) -> Flow[int, int]:
    """A loop around a fork and a join, with agents, a thread, an actor and a question."""
    llm = model("openai:fake", base_url=url, api_key="none", max_tokens=20, timeout=0.5, retries=1)
    agent = node(Agent("agent", llm), timeout=0.4, retry=1)

    async def plan(number: int) -> int:
        return number

    def in_thread(number: int) -> int:
        time.sleep(0.001)
        return number

    async def tally(laps: int, both: tuple[int, int]) -> tuple[int, tuple[int, int]]:
        return laps + 1, (laps + 1, sum(both))

    async def confirm(total: tuple[int, int], ctx: Context) -> int:
        return total[1] if await ctx.ask("Finish?", type=bool) else -1

    def questions(number: int) -> list[Chat]:
        return [Chat(f"Question {number}.{index}") for index in range(WIDTH)]

    ask_all = each(agent, over=questions, into=lambda number, chats: len(chats))
    counter = actor(tally, initial=0)
    again = node(plan, pick=lambda total: total[1], name="again")
    g = Graph[int, int]("soak")
    g.edge(START, plan)
    g.broadcast(plan, [ask_all, in_thread])
    g.join([ask_all, in_thread], counter)
    g.edge(counter, confirm, when=lambda total: total[0] == LAPS)
    g.path(counter, again, plan)
    g.edge(confirm, END)
    return g.build()


@dataclass
class Held:
    """What the process holds."""

    megabytes: float
    objects: int
    threads: int
    handles: int

    @classmethod
    def now(cls) -> Held:
        gc.collect()
        process = psutil.Process()
        megabytes = process.memory_info().rss / 1e6
        return cls(megabytes, len(gc.get_objects()), threading.active_count(), process.num_fds())


class Soak:
    def __init__(self, flow: Flow[int, int], journal: Journal) -> None:
        self.flow, self.journal = flow, journal
        self.numbers = count()
        self.seen: Counter[str] = Counter()

    async def keep_up(self, seconds: float, core_share: float) -> None:
        ends = time.monotonic() + seconds
        while (began := time.monotonic()) < ends:
            cpu = time.process_time()
            async with anyio.create_task_group() as group:
                for _ in range(AT_ONCE):
                    group.start_soon(self.one_run, next(self.numbers))
            await self.journal.prune(older_than=timedelta(seconds=5))
            due = began + (time.process_time() - cpu) / core_share
            await anyio.sleep(max(0, due - time.monotonic()))

    async def one_run(self, number: int) -> None:
        """Start a run and disturb it. If it is durable, resume it until it completes."""
        dice = random.Random(number)
        stored = {"journal": self.journal, "run_id": f"r{number}"} if dice.random() < 0.5 else {}
        until = dice.choice([None, None, Seconds(0.05), Tokens(300), Steps(dice.randint(1, 12))])
        ask = None if stored and dice.random() < 0.5 else lambda question: True
        options: dict[str, Any] = {**stored, "until": until, "ask": ask}
        outcome = "cancelled"
        with anyio.move_on_after(dice.choice([None, dice.uniform(0, 0.2)])), self.failures():
            if dice.random() < 0.7:
                outcome = self.check(number, await self.flow.run(number, **options))
            else:
                outcome = await self.read_some(number, dice.randint(1, 120), options)
        self.seen[outcome] += 1
        if stored and outcome != "completed":
            await self.finish(number)

    async def read_some(self, number: int, events: int, options: dict[str, Any]) -> str:
        async with self.flow.stream(number, **options) as run:
            async for _ in run:
                if not (events := events - 1):
                    return "left"
        return self.check(number, run.result)

    async def finish(self, number: int) -> None:
        run_id, lifted = f"r{number}", Steps(1000) | Tokens(10**6) | Seconds(60)
        try:
            await self.journal.info(run_id)
        except UnknownRunError:
            return  # It was cancelled before its first record.
        for _ in range(RESUMES):
            with self.failures():
                result = await self.flow.resume(
                    run_id, journal=self.journal, until=lifted, ask=lambda question: True
                )
                self.seen[f"resumed and {self.check(number, result)}"] += 1
                return
        self.seen["wrong"] += 1

    def check(self, number: int, result: Result[int]) -> str:
        wrong = result.stop.kind == "completed" and result.output != number + LAPS * WIDTH
        self.seen["wrong"] += wrong
        return result.stop.kind

    @contextmanager
    def failures(self) -> Iterator[None]:
        """The server's faults may fail a run. Nothing else may."""
        try:
            yield
        except RunError as failure:
            if not isinstance(failure.__cause__, ModelError | TimeoutError):
                raise
            self.seen["(failures)"] += 1


async def in_one_loop(url: str, path: Path, seconds: float, core_share: float) -> bool:
    async with open_journal(path) as journal:
        soak = Soak(build(url), journal)
        await soak.keep_up(seconds / 10, core_share)
        warm, tasks = Held.now(), len(anyio.get_running_tasks())
        await soak.keep_up(seconds * 9 / 10, core_share)
        last, tasks_left = Held.now(), len(anyio.get_running_tasks())
    wrong = soak.seen.pop("wrong", 0)
    print(f"{next(soak.numbers):,} runs, {wrong} lost or wrong (target: 0)")
    print("  " + ", ".join(f"{times:,} {outcome}" for outcome, times in soak.seen.most_common()))
    print("After the first tenth, and at the end:")
    print(f"  {warm.megabytes:.0f} and {last.megabytes:.0f} MB (target: +{SPARE_MEGABYTES})")
    print(f"  {warm.objects:,} and {last.objects:,} objects (target: +{SPARE_OBJECTS:,})")
    print(f"  {tasks} and {tasks_left} tasks (target: no more)")
    return (
        not wrong
        and tasks_left <= tasks
        and last.megabytes <= warm.megabytes + SPARE_MEGABYTES
        and last.objects <= warm.objects + SPARE_OBJECTS
    )


def soak(seconds: float, core_share: float = 1.0) -> bool:
    """Print what a soak of that length leaves behind, and say whether it met its targets."""
    with faulty_server() as url, tempfile.TemporaryDirectory() as folder:
        before = Held.now()
        steady = anyio.run(in_one_loop, url, Path(folder, "runs.db"), seconds, core_share)
        time.sleep(IDLE_THREAD_SECONDS + 1)
        after = Held.now()
    print("Before the event loop, and after it (target: no more):")
    print(f"  {before.threads} and {after.threads} threads")
    print(f"  {before.handles} and {after.handles} file handles")
    return steady and after.threads <= before.threads and after.handles <= before.handles


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--core-share", type=float, default=1.0, help="the most CPU to use")
    sys.exit(not soak(**vars(parser.parse_args())))
