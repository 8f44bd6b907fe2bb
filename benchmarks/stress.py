"""Very large runs and the stated limits, each in a process with a cap on its memory and CPU time.

Each must give the right result and leave no task, thread or file handle. A short soak follows;
`--soak-seconds 1200` makes it a long one.
"""

from __future__ import annotations

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any

import anyio

from benchmarks.soak import Held, soak
from orchestrator import (
    END,
    START,
    Flow,
    Graph,
    NodeLike,
    OrchestratorError,
    Steps,
    chain,
    each,
    node,
    open_journal,
)
from orchestrator.nodes import Chat

MEMORY_CAP_BYTES, CPU_CAP_SECONDS = 2 * 2**30, 60
SPARE_OBJECTS = 2_000
MOST_GROWTH = 2.0
"""Of the cost of one turn, from 1,000 turns to 10,000. A quadratic cost would grow by 10."""


def expect(holds: bool, what: str) -> None:
    if not holds:
        raise SystemExit(f"  MISSED: {what}")


def line(*nodes: NodeLike) -> Flow[Any, Any]:
    g = Graph("line")
    g.path(START, *nodes, END)
    return g.build()


def loop(body: NodeLike, done: Callable[[Any], bool]) -> Flow[Any, Any]:
    g = Graph("loop", max_steps=None)
    g.edge(START, body)
    g.edge(body, END, when=done)
    g.edge(body, body)
    return g.build()


async def add_one(number: int) -> int:
    return number + 1


def barrier(count: int) -> NodeLike:
    """A node that adds one, but only once `count` activations of it are waiting at once."""
    everyone, waiting = anyio.Event(), 0

    async def meet(number: int) -> int:
        nonlocal waiting
        waiting += 1
        if waiting == count:
            everyone.set()
        await everyone.wait()
        return number + 1

    return meet


async def runs_at_once(count: int, path: Path | None) -> None:
    flow, outputs = line(add_one, barrier(count)), {}
    async with flow.batch(range(count), window=count, journal=path) as items:
        async for item in items:
            outputs[item.index] = item.result and item.result.output
    expect(outputs == {index: index + 2 for index in range(count)}, "every run's own result")


async def hops(count: int, path: Path | None) -> None:
    result = await loop(add_one, lambda number: number == count).run(0, journal=path)
    expect(result.output == result.steps == count, "one step for each hop")


async def wide_each(count: int, path: Path | None) -> None:
    result = await line(each(barrier(count))).run(range(count), journal=path)
    expect(result.output == list(range(1, count + 1)), "every item's result, in order")


async def cancelled_queue(count: int, path: Path | None) -> None:
    async def hang(item: int) -> None:
        await anyio.sleep_forever()

    async with line(each(node(hang, limit=count // 2))).stream(range(count), journal=path):
        await anyio.wait_all_tasks_blocked()


async def refused(work: Awaitable[object], words: str) -> None:
    try:
        await work
    except OrchestratorError as error:
        expect(words in str(error), f"an error that says {words!r}, not {error}")
    else:
        expect(False, f"a refusal that says {words!r}")


async def deep_flows(limit: int, path: Path | None) -> None:
    def nested(depth: int) -> Flow[Any, Any]:
        body: NodeLike = add_one
        for level in range(depth):
            body = node(line(body) if level % 2 else chain(body), name="level", retry=0, timeout=60)
        return line(body)

    expect((await nested(limit).run(0, journal=path)).output == 1, "the result at the limit")
    await refused(nested(limit + 1).run(0, journal=path), f"{limit} deep")


async def deep_values(limit: int, path: Path | None) -> None:
    def nest(depth: int) -> Any:
        value: Any = 0
        for _ in range(depth):
            value = [value]
        return value

    flow = line(node(partial(_call, nest), name="nest"))
    done = await flow.run(limit, journal=path)
    assert path is not None
    expect((await flow.resume(done.run_id, journal=path)).output == nest(limit), "the same value")
    await refused(flow.run(limit + 1, journal=path), str(limit))


async def large_records(megabytes: int, path: Path | None) -> None:
    flow = line(node(partial(_call, lambda size: "x" * size * 2**20), name="text"))
    await refused(flow.run(megabytes + 1, journal=path), f"{megabytes} MB")
    result = await flow.run(megabytes - 1, journal=path)
    expect(len(result.output) == (megabytes - 1) * 2**20, "the text just under the limit")


async def _call(fn: Callable[[int], Any], number: int) -> Any:
    return fn(number)


async def speak(chat: Chat) -> Chat:
    return chat.say("speaker", f"{len(chat):05} " + "word " * 200)


async def cost_per_turn(turns: int, path: Path) -> dict[str, float]:
    flow = loop(speak, lambda chat: len(chat) > turns)
    async with open_journal(path) as journal:
        began = time.process_time()
        await flow.run(Chat("task"), journal=journal, run_id="r", until=Steps(turns - 1))
        ran = time.process_time()
        result = await flow.resume("r", journal=journal, until=Steps(turns))
        resumed = time.process_time()
        await flow.replay("r", journal=journal)
        replayed = time.process_time()
    expect(len(result.output) == turns + 1, "every message")
    totals = {
        "µs to run": (ran - began) * 1e6,
        "µs to resume": (resumed - ran) * 1e6,
        "µs to replay": (replayed - resumed) * 1e6,
        "bytes": path.stat().st_size,
    }
    return {what: total / turns for what, total in totals.items()}


async def long_chat(turns: int, path: Path | None) -> None:
    assert path is not None
    short = await cost_per_turn(turns // 10, path.with_suffix(".short"))
    long = await cost_per_turn(turns, path)
    for what in short:
        print(f"  a turn: {short[what]:,.0f} {what}, and {long[what]:,.0f} at 10x the length")
        expect(long[what] <= short[what] * MOST_GROWTH, f"at most {MOST_GROWTH} times as many")


Work = Callable[[int, Path | None], Awaitable[None]]
CASES: dict[str, tuple[Work, int, bool]] = {
    "runs at once": (runs_at_once, 20_000, False),
    "durable runs at once": (runs_at_once, 2_000, True),
    "hops": (hops, 1_000_000, False),
    "durable hops": (hops, 10_000, True),
    "items at once": (wide_each, 100_000, False),
    "durable items at once": (wide_each, 20_000, True),
    "waiting items, cancelled": (cancelled_queue, 50_000, False),
    "durable turns of a chat": (long_chat, 10_000, True),
    "levels of flows": (deep_flows, 100, True),
    "levels of a value": (deep_values, 100, True),
    "MB in a record": (large_records, 256, True),
}


async def measure(name: str, folder: Path) -> None:
    work, size, durable = CASES[name]
    async with line(each(add_one)).stream([1, 2], journal=folder / "warm.db") as run:
        async for _ in run:  # so that what is imported on first use is not taken for a leak
            pass
    await speak(Chat("task"))
    await anyio.sleep(0.1)
    before, tasks = Held.now(), len(anyio.get_running_tasks())
    began, cpu = time.perf_counter(), time.process_time()
    await work(size, folder / "runs.db" if durable else None)
    wall, cpu = time.perf_counter() - began, time.process_time() - cpu
    await anyio.sleep(0.1)
    after = Held.now()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    print(
        f"  {wall:.1f} s, {cpu:.1f} s of CPU; {before.megabytes:.0f} MB before, "
        f"{peak:.0f} at most, {after.megabytes:.0f} after; "
        f"{after.objects - before.objects:+,} objects"
    )
    expect(after.objects <= before.objects + SPARE_OBJECTS, "no objects left")
    expect(len(anyio.get_running_tasks()) <= tasks, "no tasks left")
    expect(after.threads <= before.threads, "no threads left")
    expect(after.handles <= before.handles, "no file handles left")


def capped(name: str) -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP_BYTES, MEMORY_CAP_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_CAP_SECONDS, CPU_CAP_SECONDS))
    with tempfile.TemporaryDirectory() as folder:
        anyio.run(measure, name, Path(folder))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run the cases whose name has this in it")
    parser.add_argument("--soak-seconds", type=float, default=20, help="0 for no soak")
    options = parser.parse_args()
    print(f"Caps for each case: {MEMORY_CAP_BYTES // 2**30} GiB, {CPU_CAP_SECONDS} s of CPU")
    missed = []
    for name in (name for name in CASES if options.only in name):
        print(f"{CASES[name][1]:,} {name}", flush=True)
        process = multiprocessing.get_context("spawn").Process(target=capped, args=(name,))
        process.start()
        process.join()
        if process.exitcode:
            missed.append(name)
    if options.soak_seconds and not soak(options.soak_seconds):
        missed.append("soak")
    sys.exit(f"Missed: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
