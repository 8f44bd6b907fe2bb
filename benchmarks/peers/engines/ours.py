"""This engine, through its public API, with default settings."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from benchmarks.peers.engines import INSTRUCTIONS, MODEL, TASK, Run, add
from orchestrator import DROP, END, IDLE, START, Context, Graph, actor, each, node

DISTRIBUTION = "agent-graph-orchestrator"


def pair(ping: Any, pong: Any, done: Callable[[Any], bool]) -> Any:
    g = Graph("pair", max_steps=None)
    g.edge(START, ping)
    for speaker, listener in ((ping, pong), (pong, ping)):
        g.edge(speaker, END, when=done)
        g.edge(speaker, listener)
    return g.build()


def alternate(step: Any, done: Callable[[Any], bool]) -> Any:
    return pair(node(step, name="ping"), node(step, name="pong"), done)


async def output(flow: Any, message: Any) -> Any:
    return (await flow.run(message)).output


def replies(result: Any) -> list[str]:
    return [message.text for message in result.output][1:]


def concurrent(hops: int, delay: float) -> Run:
    async def step(count: int) -> int:
        if delay:
            await asyncio.sleep(delay)
        return count + 1

    flow = alternate(step, lambda count: count >= hops)
    return lambda: output(flow, 0)


def hop(n: int) -> Run:
    return concurrent(n, 0)


def traced(n: int, processor: Any) -> Run:
    return hop(n)


def fanout(n: int) -> Run:
    async def double(x: int) -> int:
        await asyncio.sleep(0)
        return x * 2

    g = Graph("fanout")
    g.path(START, each(double), END)
    flow = g.build()
    return lambda: output(flow, list(range(n)))


def conversation(texts: list[str]) -> Any:
    from orchestrator.nodes import Chat

    async def step(chat: Chat) -> Chat:
        return chat.say("speaker", texts[len(chat) - 1])

    return alternate(step, lambda chat: len(chat) > len(texts))


def talk(flow: Any, **options: Any) -> Run:
    from orchestrator.nodes import Chat

    async def run() -> list[str]:
        return replies(await flow.run(Chat(TASK), **options))

    return run


def history(texts: list[str]) -> Run:
    return talk(conversation(texts))


@asynccontextmanager
async def durable(texts: list[str], directory: Path) -> AsyncIterator[Run]:
    from orchestrator import open_journal

    async with open_journal(str(directory / "runs.db")) as journal:
        yield talk(conversation(texts), journal=journal, run_id="1")


async def restore(directory: Path) -> list[str]:
    return replies(await conversation([]).resume("1", journal=str(directory / "runs.db")))


def resume(texts: list[str], directory: Path) -> Run:
    flow = conversation(texts)

    async def run() -> list[str]:
        return replies(await flow.resume("1", journal=str(directory / "runs.db")))

    return run


def sync(n: int) -> Run:
    flow = alternate(lambda count: count + 1, lambda count: count >= n)
    return lambda: output(flow, 0)


async def increment(count: int) -> int:
    return count + 1


def line(name: str, *nodes: Any) -> Any:
    g = Graph(name)
    g.path(START, *nodes, END)
    return g.build()


def nested(depth: int) -> Run:
    flow = line("level0", increment)
    for level in range(1, depth):
        flow = line(f"level{level}", increment, flow)
    return lambda: output(flow, 0)


def build(n: int) -> Run:
    async def run() -> Run:
        flow = line("line", *(node(increment, name=f"node{k}") for k in range(n)))
        return lambda: output(flow, 0)

    return run


def actors(n: int, count: int) -> Run:
    async def tally(total: int, number: int | None) -> tuple[int, Any]:
        return (total, total) if number is None else (total + number, DROP)

    adders = [actor(tally, initial=0, name=f"adder{k}") for k in range(count)]

    async def deal(n: int, ctx: Context) -> Any:
        for number in range(n):
            ctx.send(adders[number % count], number)
        return DROP

    g = Graph("actors")
    g.edge(START, deal)
    for adder in adders:
        g.channel(deal, adder)
    g.broadcast(IDLE, adders, max=1)
    g.join(adders, END)
    flow = g.build()
    return lambda: output(flow, n)


def events(n: int) -> Run:
    flow = alternate(increment, lambda count: count >= n)

    async def run() -> list[int]:
        async with flow.stream(0) as stream:
            return [event.output async for event in stream if event.type == "node_finished"]

    return run


def client(base_url: str) -> Any:
    from orchestrator.nodes import model

    return model(f"openai:{MODEL}", base_url=base_url, api_key="stub")


def chat(prompts: dict[str, str], turns: int, base_url: str) -> Run:
    from orchestrator.nodes import Agent, group_chat

    shared = client(base_url)
    agents = [Agent(name, shared, prompt) for name, prompt in prompts.items()]
    return talk(group_chat(agents, rounds=turns // len(agents)))


def assistant(base_url: str, **options: Any) -> Any:
    from orchestrator.nodes import Agent

    return line("assistant", Agent("shipwright", client(base_url), INSTRUCTIONS, **options))


def tokens(base_url: str) -> Run:
    flow = assistant(base_url)

    async def run() -> list[str]:
        async with flow.stream(TASK) as stream:
            return [event.text async for event in stream if event.type == "text_delta"]

    return run


def tools(base_url: str) -> Run:
    flow = assistant(base_url, tools=[add])

    async def run() -> str:
        return (await output(flow, TASK)).last.text

    return run


def structured(kind: type, base_url: str) -> Run:
    flow = assistant(base_url, output=kind)

    async def run() -> Any:
        return (await output(flow, TASK)).last.data

    return run
