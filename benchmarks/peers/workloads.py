"""Each workload: call an adapter, time what it built, and check the result."""

import asyncio
import functools
import gc
import os
import random
import resource
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from benchmarks.peers import stub
from benchmarks.peers.engines import Run

STEPS = 10  # hops in a `concurrent` run, and turns in an `llm` run
DELAY = 0.05  # seconds that each of those waits
BRIEF_DELAY = 0.005  # seconds for a reply in the other workloads that call a model
REPEATS = 10  # runs in a row, where one is too short to time
ACTORS, CROWD = 20, 50

Metrics = dict[str, float]
KEPT: list[Any] = []  # collecting the warm-up's unclosed HTTP client can hang the timed pass


def check(got: Any, expected: Any) -> None:
    if got != expected:
        raise ValueError(f"wrong result: got {got!r:.300}, not {expected!r:.300}")


def peak_rss_kb() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / 1024 if sys.platform == "darwin" else peak


def opened(built: Any) -> AbstractAsyncContextManager[Run]:
    KEPT.append(built)
    return built if isinstance(built, AbstractAsyncContextManager) else nullcontext(built)


async def timed(
    built: Any,
    units: int,
    *,
    at_once: int = 1,
    in_a_row: int = 1,
    flush: Callable[[], object] = lambda: None,
) -> tuple[list[Any], Metrics]:
    """Every call's result, and the cost of each of a call's `units`. CPU covers all threads."""
    async with opened(built) as run:
        results = []
        gc.collect()
        rss, cpu, wall = peak_rss_kb(), time.process_time(), time.perf_counter()
        for _ in range(in_a_row):
            results += await asyncio.gather(*(run() for _ in range(at_once)))
        flush()
        cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
        rss = peak_rss_kb() - rss
    units *= len(results)
    return results, {
        "cpu_us": cpu / units * 1e6,
        "wall_us": wall / units * 1e6,
        "wall_s": wall,
        "rss_kb": rss / at_once,
    }


async def giving(expected: Any, built: Any, units: int, **options: Any) -> Metrics:
    results, metrics = await timed(built, units, **options)
    for result in results:
        check(result, expected)
    return metrics


def make_texts(n: int) -> list[str]:
    rng = random.Random(0)
    return [rng.randbytes(512).hex() for _ in range(n)]


async def hop(adapter: Any, n: int) -> Metrics:
    return await giving(n, adapter.hop(n), n)


async def sync(adapter: Any, n: int) -> Metrics:
    return await giving(n, adapter.sync(n), n)


async def history(adapter: Any, n: int) -> Metrics:
    return await giving(make_texts(n), adapter.history(make_texts(n)), n)


async def fanout(adapter: Any, n: int) -> Metrics:
    [items], metrics = await timed(adapter.fanout(n), n)
    check(sorted(items), list(range(0, 2 * n, 2)))
    return metrics


async def concurrent(adapter: Any, n: int) -> Metrics:
    metrics = await giving(STEPS, adapter.concurrent(STEPS, DELAY), STEPS, at_once=n)
    if metrics["wall_s"] < STEPS * DELAY:
        raise ValueError("the runs finished before their sleeps could have")
    return metrics


async def nested(adapter: Any, n: int) -> Metrics:
    return await giving(n, adapter.nested(n), n, in_a_row=REPEATS)


async def actors(adapter: Any, n: int) -> Metrics:
    totals = [sum(range(first, n, ACTORS)) for first in range(ACTORS)]
    [got], metrics = await timed(adapter.actors(n, ACTORS), n)
    check(sorted(got), sorted(totals))
    return metrics


async def build(adapter: Any, n: int) -> Metrics:
    [run], metrics = await timed(adapter.build(n), n)
    check(await run(), n)
    return metrics


async def events(adapter: Any, n: int) -> Metrics:
    return await giving(list(range(1, n + 1)), adapter.events(n), n)


async def durable(adapter: Any, n: int) -> Metrics:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        metrics = await giving(make_texts(n), adapter.durable(make_texts(n), directory), n)
        files = [path for path in directory.rglob("*") if path.is_file()]
        metrics["disk_kb"] = sum(path.stat().st_size for path in files) / 1000
        check(list(await adapter.restore(directory)), make_texts(n))
    return metrics


class Unfinished(list[str]):
    """Texts whose last cannot be read, so that a run fails at its last hop."""

    def __getitem__(self, index: Any) -> Any:
        if index == len(self) - 1:
            raise RuntimeError("the last hop fails")
        return super().__getitem__(index)


async def resume(adapter: Any, n: int) -> Metrics:
    texts = make_texts(n)
    with tempfile.TemporaryDirectory() as name:
        async with opened(adapter.durable(Unfinished(texts), Path(name))) as run:
            with suppress(Exception):  # each engine raises its own kind
                await run()
        # All but the last text can only come from the store.
        return await giving(texts, adapter.resume([""] * (n - 1) + texts[-1:], Path(name)), n)


@functools.cache
def span_counter() -> tuple[Any, Any]:
    """A batching processor on the global provider, and its exporter, which only counts."""
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider, export

    class Counter(export.SpanExporter):
        count = 0

        def export(self, spans: Any) -> Any:
            self.count += len(spans)
            return export.SpanExportResult.SUCCESS

    exporter, provider = Counter(), TracerProvider()
    processor = export.BatchSpanProcessor(exporter, max_queue_size=1_000_000)
    provider.add_span_processor(processor)
    trace.set_tracer_provider(provider)
    return processor, exporter


async def traced(adapter: Any, n: int) -> Metrics:
    processor, exporter = span_counter()
    before = exporter.count
    metrics = await giving(n, adapter.traced(n, processor), n, flush=processor.force_flush)
    if exporter.count - before < n:
        raise ValueError("fewer spans than hops")
    return metrics | {"spans": exporter.count - before}


@asynccontextmanager
async def serving(latency_seconds: float) -> AsyncIterator[str]:
    """The stub's URL. It has a process of its own, so that its CPU is not the engine's."""
    pipe = asyncio.subprocess.PIPE
    command = [sys.executable, "-m", stub.__name__, str(latency_seconds)]
    server = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe)
    try:
        assert server.stdout
        if not (url := (await server.stdout.readline()).decode().strip()):
            raise RuntimeError("the stub did not start")
        os.environ.update(OPENAI_BASE_URL=url, OPENAI_API_KEY="stub")
        yield url
    finally:
        await server.communicate(b"\n")


async def chat(adapter: Any, n: int, speakers: int, turns: int, latency_seconds: float) -> Metrics:
    prompts = {f"speaker{k}": f"You argue for design {k}." for k in range(speakers)}
    replies = [f"reply #{turn + 1}" for turn in range(turns)]
    async with serving(latency_seconds) as url:
        return await giving(replies, adapter.chat(prompts, turns, url), turns, at_once=n)


async def llm(adapter: Any, n: int) -> Metrics:
    return await chat(adapter, n, 2, STEPS, DELAY)


async def crowd(adapter: Any, n: int) -> Metrics:
    return await chat(adapter, n, CROWD, CROWD, BRIEF_DELAY)


async def tokens(adapter: Any, n: int) -> Metrics:
    async with serving(BRIEF_DELAY) as url:
        return await giving(stub.TOKENS, adapter.tokens(url), len(stub.TOKENS), at_once=n)


async def tools(adapter: Any, n: int) -> Metrics:
    rounds = stub.TOOL_ROUNDS
    async with serving(BRIEF_DELAY) as url:
        return await giving(str(rounds), adapter.tools(url), rounds + 1, at_once=n)


async def structured(adapter: Any, n: int) -> Metrics:
    from benchmarks.peers.boat import Boat

    async with serving(BRIEF_DELAY) as url:
        built = adapter.structured(Boat, url)
        return await giving(Boat(**stub.BOAT), built, 1, at_once=n, in_a_row=REPEATS // 2)
