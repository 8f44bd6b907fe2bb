"""Workers on real Temporal and Postgres servers: scaling, the cost of a hop, and capacity.

python -m benchmarks.workers [scaling] [hops] [capacity] [postgres]
"""

import asyncio
import statistics
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress

import psutil

from orchestrator import END, START, Graph, gather
from orchestrator.cluster import connect
from orchestrator.nodes import Agent, Chat, model
from tests.support.cluster import Workers
from tests.support.fake_openai import FakeOpenAI
from tests.support.services import (
    PostgresJournal,
    empty_postgres,
    free_port,
    temporal_server,
)

# Few runs a second, so that Temporal's dev server, on the same cores, is not what is measured.
CONCURRENCY, WAIT_SECONDS, LAPS, WAVES = 4, 0.5, 10, 3
HOPS, CALLS = 500, 20
REPLY = " ".join(f"{n * 7919 % 10007:04}" for n in range(200))  # 1 KB


def looping(name, body, done):
    graph = Graph(name, max_steps=None)
    graph.edge(START, body)
    graph.edge(body, END, when=done)
    graph.edge(body, body)
    return graph.build()


async def wait(laps: int) -> int:
    await asyncio.sleep(WAIT_SECONDS)
    return laps - 1


async def hop(left: int) -> int:
    return left - 1


waiting = looping("waiting", wait, lambda laps: not laps)
hopping = looping("hopping", hop, lambda left: not left)
talking = looping("talking", Agent("talker", model()), lambda chat: len(chat) > CALLS)


async def seconds_for(cluster, flow, messages, window):
    started = time.perf_counter()
    async with cluster.batch(flow, messages, window=window) as items:
        async for item in items:
            assert item.result and item.result.stop.kind == "completed", item.error
    return time.perf_counter() - started


async def scaling(cluster, workers):
    rates, running = {}, 0
    for count in (1, 4):
        workers.start(f"{__file__}:waiting", "--concurrency", CONCURRENCY, count=count - running)
        running, runs = count, count * CONCURRENCY * WAVES
        rates[count] = runs / await seconds_for(cluster, waiting, [LAPS] * runs, runs)
        print(f"{count} worker(s), {CONCURRENCY} runs at once each: {rates[count]:.2f} runs/s")
    print(f"4 workers give {rates[4] / rates[1]:.2f}x of one (target: 3.5x)")


async def hops(cluster, workers):
    async def microseconds(result):
        return (await cluster.journal.read(result.run_id)).seconds / HOPS * 1e6

    workers.start(f"{__file__}:hopping")
    here, there = [], []
    for _ in range(7):
        here.append(await microseconds(await hopping.run(HOPS, journal=cluster.journal)))
        there.append(await microseconds(await cluster.run(hopping, HOPS)))
    local, remote = statistics.median(here), statistics.median(there)
    print(f"a committed hop: {local:.0f} µs in process, {remote:.0f} µs on a worker", end=" ")
    print(f"({remote / local:.2f}x, target: 1x)")


def cpu_seconds():
    """Of the servers and workers that this process started."""
    used = Counter()
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            name = process.name() if process.name() in ("postgres", "temporal") else "worker"
            used[name] += sum(process.cpu_times()[:4])
    return used


def shown(used, count):
    return ", ".join(f"{name} {used[name] / count * 1000:.2f} ms" for name in sorted(used))


async def capacity(cluster, workers):
    database = PostgresJournal(workers.journal)
    size = "SELECT pg_total_relation_size('records') + pg_total_relation_size('runs')"
    with database.db, FakeOpenAI(lambda body: REPLY, latency=0.05, log=False) as server:
        flows = f"{__file__}:hopping", f"{__file__}:talking"
        [worker] = workers.start(*flows, "--model", f"openai:fake@{server.url}")
        await cluster.run(talking, Chat("Warm up"))
        for label, flow, message, runs in (
            ("a run of one hop", hopping, 1, 100),
            (f"a run of {CALLS} model calls", talking, Chat("Talk"), 100),
        ):
            before, [[stored]], own = cpu_seconds(), database.sql(size), time.process_time()
            seconds = await seconds_for(cluster, flow, [message] * runs, 64)
            used = cpu_seconds() - before
            if flow is hopping:  # otherwise this process is the model's server too
                used["client"] = time.process_time() - own
            kilobytes = (database.sql(size)[0][0] - stored) / runs / 1000
            print(f"CPU for {label}: {shown(used, runs)}; {kilobytes:.0f} KB", end="; ")
            print(f"{runs / seconds:.0f} runs/s")
        print(f"the worker's memory: {psutil.Process(worker.pid).memory_info().rss / 1e6:.0f} MB")


async def postgres(cluster, workers):
    before, started = cpu_seconds(), time.perf_counter()
    await gather(lambda _: hopping.run(100, journal=cluster.journal), range(200))
    rate = 20_000 / (time.perf_counter() - started)
    used = {"postgres": (cpu_seconds() - before)["postgres"]}
    print(
        f"200 runs in one process: {rate:,.0f} committed hops/s; CPU a hop: {shown(used, 20_000)}"
    )


async def main(parts):
    with empty_postgres() as journal, temporal_server(free_port()) as temporal:
        for part in parts:
            with (
                tempfile.TemporaryDirectory() as logs,
                Workers(temporal, journal, part.__name__, logs) as workers,
            ):
                async with connect(temporal, journal=journal, queue=part.__name__) as cluster:
                    await part(cluster, workers)


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    every = capacity, postgres, hops, scaling
    asyncio.run(main([part for part in every if part.__name__ in sys.argv or not sys.argv[1:]]))
