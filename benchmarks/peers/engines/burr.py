"""Apache Burr. It has no model client, agent class or actors."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any

from burr.core import ApplicationBuilder, Condition, GraphBuilder, State, action

from benchmarks.peers.engines import Run

DISTRIBUTION = "apache-burr"


@action(reads=[], writes=[])
async def done(state: State) -> State:
    return state


def pair(step: Any, n: int, last: Any = done) -> Any:
    more = Condition.lmda(lambda state: state["count"] < n, ["count"])
    edges: Any = [("ping", "pong", more), ("pong", "ping", more), (["ping", "pong"], "done")]
    graph = GraphBuilder().with_actions(ping=step, pong=step, done=last)
    return graph.with_transitions(*edges).build()


def application(graph: Any, **state: Any) -> Any:
    return ApplicationBuilder().with_graph(graph).with_entrypoint("ping").with_state(**state)


async def output(builder: Any, key: str) -> Any:
    """An application is one run's state, so it is made for each run; the graph is shared."""
    _, _, state = await (await builder.abuild()).arun(halt_after=["done"])
    return state[key]


def concurrent(hops: int, delay: float, *hooks: Any) -> Run:
    @action(reads=["count"], writes=["count"])
    async def step(state: State) -> State:
        if delay:
            await asyncio.sleep(delay)
        return state.update(count=state["count"] + 1)

    graph = pair(step, hops)
    return lambda: output(application(graph, count=0).with_hooks(*hooks), "count")


def hop(n: int) -> Run:
    return concurrent(n, 0)


def traced(n: int, processor: Any) -> Run:
    from burr.integrations.opentelemetry import OpenTelemetryBridge

    return concurrent(n, 0, OpenTelemetryBridge("benchmark"))


def fanout(n: int) -> Run:
    from burr.core.parallelism import MapStates

    @action(reads=["x"], writes=["x"])
    async def double(state: State) -> State:
        await asyncio.sleep(0)
        return state.update(x=state["x"] * 2)

    class Map(MapStates):
        reads = property(lambda _: [])
        writes = property(lambda _: ["items"])

        def is_async(self) -> bool:
            return True

        def action(self, state: State, inputs: Any) -> Any:
            return double

        async def states(self, state: State, context: Any, inputs: Any) -> Any:
            for x in range(n):
                yield state.update(x=x)

        async def reduce(self, state: State, results: Any) -> State:  # type: ignore[override]
            return state.update(items=[result["x"] async for result in results])

    graph = GraphBuilder().with_actions(ping=Map(), done=done).with_transitions(("ping", "done"))
    builder = application(graph.build())
    return lambda: output(builder, "items")


def speakers(texts: list[str]) -> Any:
    @action(reads=["count", "log"], writes=["count", "log"])
    async def step(state: State) -> State:
        return state.append(log=texts[state["count"]]).update(count=state["count"] + 1)

    return pair(step, len(texts))


def conversation(texts: list[str]) -> Any:
    return application(speakers(texts), count=0, log=[])


def history(texts: list[str]) -> Run:
    builder = conversation(texts)
    return lambda: output(builder, "log")


def store(directory: Path) -> Any:
    from burr.integrations.persisters.b_aiosqlite import AsyncSQLitePersister

    return AsyncSQLitePersister.from_values(str(directory / "run.db"))


@asynccontextmanager
async def durable(texts: list[str], directory: Path) -> AsyncIterator[Run]:
    async with store(directory) as persister:
        await persister.initialize()
        builder = conversation(texts).with_state_persister(persister)
        builder = builder.with_identifiers(app_id="1", partition_key="1")
        yield lambda: output(builder, "log")


async def restore(directory: Path) -> Any:
    async with store(directory) as persister:
        return (await persister.load("1", "1"))["state"]["log"]


def resume(texts: list[str], directory: Path) -> Run:
    graph = speakers(texts)

    async def run() -> Any:
        async with store(directory) as persister:
            await persister.initialize()
            builder = ApplicationBuilder().with_graph(graph).with_state_persister(persister)
            builder = builder.with_identifiers(app_id="1", partition_key="1")
            return await output(builder.initialize_from(persister, True, {}, "ping"), "log")

    return run


def sync(n: int) -> Run:
    """The whole run goes to one thread: `arun` would call each node on the event loop."""

    @action(reads=["count"], writes=["count"])
    def step(state: State) -> State:
        return state.update(count=state["count"] + 1)

    graph = pair(step, n, action(reads=[], writes=[])(lambda state: state))

    def run() -> int:
        return application(graph, count=0).build().run(halt_after=["done"])[2]["count"]

    return lambda: asyncio.to_thread(run)


@action(reads=["count"], writes=["count"])
async def increment(state: State) -> State:
    return state.update(count=state["count"] + 1)


def nested(depth: int) -> Run:
    """An action that runs an application is Burr's way to nest."""

    def level(last: Any) -> Any:
        graph = GraphBuilder().with_actions(ping=increment, done=last)
        return graph.with_transitions(("ping", "done")).build()

    def around(inner: Any) -> Any:
        @action(reads=["count"], writes=["count"])
        async def descend(state: State) -> State:
            builder = application(inner, count=state["count"])
            return state.update(count=await output(builder, "count"))

        return level(descend)

    graph = level(done)
    for _ in range(1, depth):
        graph = around(graph)
    return lambda: output(application(graph, count=0), "count")


def build(n: int) -> Run:
    async def run() -> Run:
        names = ["ping", *(f"node{k}" for k in range(1, n - 1)), "done"]
        builder = GraphBuilder().with_actions(**dict.fromkeys(names, increment))
        graph = builder.with_transitions(*pairwise(names)).build()
        return lambda: output(application(graph, count=0), "count")

    return run


def events(n: int) -> Run:
    builder = application(pair(increment, n), count=0)

    async def run() -> list[int]:
        steps = (await builder.abuild()).aiterate(halt_before=["done"])
        return [state["count"] async for _, _, state in steps]

    return run
