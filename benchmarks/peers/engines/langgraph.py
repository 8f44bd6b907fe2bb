"""LangGraph. It has no OpenTelemetry of its own, only LangSmith's client, and no actors."""

import asyncio
import operator
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated, Any, TypedDict

from langgraph.channels import DeltaChannel
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, Send

from benchmarks.peers.engines import INSTRUCTIONS, MODEL, TASK, Run, add

DISTRIBUTION = "langgraph"
CONFIG: Any = {"recursion_limit": 10**9}
THREAD: Any = {**CONFIG, "configurable": {"thread_id": "1"}}


def extend(current: list[Any], writes: Sequence[list[Any]]) -> list[Any]:
    return current + [item for write in writes for item in write]


class Count(TypedDict):
    count: int


class Log(TypedDict):
    log: Annotated[list[Any], operator.add]


class DeltaLog(TypedDict):
    # Snapshots as rare as the engine allows; the default of 100 triples the bytes on disk.
    log: Annotated[list[Any], DeltaChannel(extend, snapshot_frequency=5000)]


def pair(schema: type, node: Callable[[str], Any], checkpointer: Any = None) -> Any:
    """Two nodes, each made by `node(name of the other)`, that route with Command."""
    graph: Any = StateGraph(schema)
    graph.add_node("ping", node("pong")).add_node("pong", node("ping")).add_edge(START, "ping")
    return graph.compile(checkpointer=checkpointer)


def runner(graph: Any, key: str, initial: Any, config: Any = CONFIG, **options: Any) -> Run:
    async def run() -> Any:
        return (await graph.ainvoke({key: initial}, config, **options))[key]

    return run


def counter(hops: int, delay: float = 0) -> Any:
    def node(other: str) -> Any:
        async def step(state: Count) -> Any:
            if delay:
                await asyncio.sleep(delay)
            count = state["count"] + 1
            return Command(update={"count": count}, goto=other if count < hops else END)

        return step

    return pair(Count, node)


def concurrent(hops: int, delay: float) -> Run:
    return runner(counter(hops, delay), "count", 0)


def hop(n: int) -> Run:
    return concurrent(n, 0)


def fanout(n: int) -> Run:
    async def split(_: Any) -> Any:
        return Command(goto=[Send("double", x) for x in range(n)])

    async def double(x: Any) -> Any:
        await asyncio.sleep(0)
        return {"log": [x * 2]}

    graph: Any = StateGraph(DeltaLog)
    graph.add_node(split).add_node(double).add_edge(START, "split")
    return runner(graph.compile(), "log", [])


def speaker(texts: list[str]) -> Callable[[str], Any]:
    def node(other: str) -> Any:
        async def step(state: Any) -> Any:
            i = len(state["log"])
            return Command(update={"log": [texts[i]]}, goto=other if i + 1 < len(texts) else END)

        return step

    return node


def history(texts: list[str]) -> Run:
    return runner(pair(Log, speaker(texts)), "log", [])


@asynccontextmanager
async def stored(texts: list[str], directory: Path) -> AsyncIterator[Any]:
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    async with AsyncSqliteSaver.from_conn_string(str(directory / "run.db")) as saver:
        await saver.setup()
        yield pair(DeltaLog, speaker(texts), saver)


@asynccontextmanager
async def durable(texts: list[str], directory: Path) -> AsyncIterator[Run]:
    async with stored(texts, directory) as graph:
        yield runner(graph, "log", [], THREAD, durability="sync")


async def restore(directory: Path) -> Any:
    async with stored([], directory) as graph:
        return (await graph.aget_state(THREAD)).values["log"]


def resume(texts: list[str], directory: Path) -> Run:
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    graph = pair(DeltaLog, speaker(texts))

    async def run() -> Any:
        async with AsyncSqliteSaver.from_conn_string(str(directory / "run.db")) as saver:
            graph.checkpointer = saver
            return (await graph.ainvoke(None, THREAD, durability="sync"))["log"]

    return run


def sync(n: int) -> Run:
    """The whole run goes to one thread, which is faster than a thread for each node."""

    def node(other: str) -> Any:
        def step(state: Count) -> Any:
            count = state["count"] + 1
            return Command(update={"count": count}, goto=other if count < n else END)

        return step

    graph = pair(Count, node)
    return lambda: asyncio.to_thread(lambda: graph.invoke({"count": 0}, CONFIG)["count"])


async def increment(state: Count) -> Count:
    return {"count": state["count"] + 1}


def line(*nodes: Any) -> Any:
    graph: Any = StateGraph(Count).add_sequence([(f"node{k}", one) for k, one in enumerate(nodes)])
    return graph.add_edge(START, "node0").compile()


def nested(depth: int) -> Run:
    graph = line(increment)
    for _ in range(1, depth):
        graph = line(increment, graph)
    return runner(graph, "count", 0)


def build(n: int) -> Run:
    async def run() -> Run:
        return runner(line(*[increment] * n), "count", 0)

    return run


def events(n: int) -> Run:
    graph = counter(n)

    async def run() -> list[int]:
        updates = graph.astream({"count": 0}, CONFIG, stream_mode="updates")
        return [change["count"] async for update in updates for change in update.values()]

    return run


def client(base_url: str) -> Any:
    from langchain_openai import ChatOpenAI

    return ChatOpenAI(model=MODEL, base_url=base_url, use_responses_api=False)


def chat(prompts: dict[str, str], turns: int, base_url: str) -> Run:
    """A node calls the model itself, which is faster than a `create_agent` graph for each."""
    from langchain_core.messages import HumanMessage, SystemMessage

    model, names = client(base_url), list(prompts)

    def node(name: str) -> Any:
        system = SystemMessage(prompts[name])

        async def step(state: Log) -> Any:
            reply, taken = await model.ainvoke([system, *state["log"]]), len(state["log"])
            following = names[taken % len(names)] if taken < turns else END
            return Command(update={"log": [reply]}, goto=following)

        return step

    builder: Any = StateGraph(Log)
    for name in names:
        builder.add_node(name, node(name))
    graph = builder.add_edge(START, names[0]).compile()

    async def run() -> list[str]:
        state = await graph.ainvoke({"log": [HumanMessage(TASK)]}, CONFIG)
        return [message.content for message in state["log"][1:]]

    return run


def assistant(base_url: str, **options: Any) -> Any:
    from langchain.agents import create_agent

    return create_agent(client(base_url), system_prompt=INSTRUCTIONS, **options)


def tokens(base_url: str) -> Run:
    agent = assistant(base_url)

    async def run() -> list[str]:
        stream = agent.astream({"messages": [("user", TASK)]}, stream_mode="messages")
        return [chunk.content async for chunk, _ in stream if chunk.content]

    return run


def tools(base_url: str) -> Run:
    agent = assistant(base_url, tools=[add])

    async def run() -> str:
        return (await agent.ainvoke({"messages": [("user", TASK)]}))["messages"][-1].content

    return run


def structured(kind: type, base_url: str) -> Run:
    from langchain.agents.structured_output import ProviderStrategy

    agent = assistant(base_url, response_format=ProviderStrategy(kind))

    async def run() -> Any:
        return (await agent.ainvoke({"messages": [("user", TASK)]}))["structured_response"]

    return run
