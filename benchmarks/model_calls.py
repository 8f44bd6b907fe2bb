"""CPU per model call, and the pace of a batch under a rate limit, against a loopback server."""

from __future__ import annotations

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import anyio

from orchestrator import END, START, Flow, Graph
from orchestrator.nodes.models import Model, model

PROMPT = "Name a boat, and say why. " * 20
CALLS, ROUNDS = 5_000, 3
RPM, PACED_CALLS = 3_000, 750


@contextmanager
def server(*options: str) -> Iterator[tuple[str, dict[str, int]]]:
    """Its URL, and its counts once the block has ended. It has its own process, and so its CPU."""
    command = [sys.executable, "-m", "tests.support.fake_openai", *options]
    counts: dict[str, int] = {}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout
        yield process.stdout.readline().decode().strip(), counts
        counts.update(json.loads(process.communicate()[0]))


def asking(llm: Model) -> Flow[Any, Any]:
    async def ask(prompt: str) -> str:
        return (await llm.complete(prompt, max_tokens=20)).text

    g = Graph("ask")
    g.path(START, ask, END)
    return g.build()


async def batch(flow: Flow[Any, Any], calls: int, window: int) -> None:
    async with flow.batch([PROMPT] * calls, window=window) as items:
        async for item in items:
            if item.error:
                raise item.error


async def cpu_per_call(url: str, window: int) -> float:
    """Microseconds, the least of a few rounds, after one that opens the connections."""
    flow = asking(model("openai:fake", base_url=url))
    await batch(flow, window, window)
    spent = []
    for _ in range(ROUNDS):
        started = time.process_time()
        await batch(flow, CALLS, window)
        spent.append(time.process_time() - started)
    return min(spent) / CALLS * 1e6


async def pace(url: str, rpm: int | None) -> float:
    """The share of the server's limit that a batch gets."""
    flow = asking(model("openai:fake", base_url=url, rpm=rpm))
    await flow.run(PROMPT)
    started = time.perf_counter()
    await batch(flow, PACED_CALLS, 64)
    return PACED_CALLS / (time.perf_counter() - started) / (RPM / 60)


def main() -> None:
    with server("--latency", "0.05") as (url, _):
        few, many = (anyio.run(cpu_per_call, url, window) for window in (100, 1000))
    print(f"CPU per call: {few:.0f} µs at 100 at once, {many:.0f} µs at 1,000")
    print(f"  ratio {many / few:.2f} (target: at most 1.5)")
    for source, rpm in (("given as rpm=", RPM), ("read from the reply headers", None)):
        with server("--latency", "0.05", "--rpm", str(RPM)) as (url, counts):
            share = anyio.run(pace, url, rpm)
        refused = counts["refused"] / (counts["refused"] + counts["served"])
        print(f"A limit of {RPM:,} requests a minute, {source}:")
        print(f"  {share:.1%} of the limit (target: 95%), {refused:.2%} refused (target: under 1%)")


if __name__ == "__main__":
    main()
