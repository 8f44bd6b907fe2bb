"""pydantic-graph, and Pydantic AI for agents. No persistence, plain `def` nodes or actors."""

from __future__ import annotations

import asyncio
import functools
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from pydantic_graph import BaseNode, End, GraphBuilder, GraphRunContext, reduce_list_append

from benchmarks.peers.engines import INSTRUCTIONS, MODEL, TASK, Run, add

DISTRIBUTION = "pydantic-graph"


@dataclass
class State:
    count: int = 0
    log: list[Any] = field(default_factory=list)


Body = Callable[[State], Awaitable[bool]]  # does one hop's work; true while more remain


@dataclass
class Ping(BaseNode[State, Body, None]):
    async def run(self, ctx: GraphRunContext[State, Body]) -> Pong | End[None]:
        return Pong() if await ctx.deps(ctx.state) else End(None)


@dataclass
class Pong(BaseNode[State, Body, None]):
    async def run(self, ctx: GraphRunContext[State, Body]) -> Ping | End[None]:
        return Ping() if await ctx.deps(ctx.state) else End(None)


def ping_pong(instrument: bool = False) -> Any:
    g: Any = GraphBuilder(name="pair", state_type=State, auto_instrument=instrument)

    @g.step
    async def start(ctx: Any) -> Ping:
        return Ping()

    g.add(g.edge_from(g.start_node).to(start), g.node(Ping), g.node(Pong))
    return g.build()


def pair(body: Body, result: Callable[[State], Any], instrument: bool = False) -> Run:
    graph = ping_pong(instrument)

    async def run() -> Any:
        state = State()
        await graph.run(state=state, deps=body)
        return result(state)

    return run


def concurrent(hops: int, delay: float, instrument: bool = False) -> Run:
    async def body(state: State) -> bool:
        if delay:
            await asyncio.sleep(delay)
        state.count += 1
        return state.count < hops

    return pair(body, lambda state: state.count, instrument)


def hop(n: int) -> Run:
    return concurrent(n, 0)


def fanout(n: int) -> Run:
    g: Any = GraphBuilder(name="fanout", output_type=list[int], auto_instrument=False)

    @g.step
    async def split(ctx: Any) -> list[int]:
        return list(range(n))

    @g.step
    async def double(ctx: Any) -> Any:
        await asyncio.sleep(0)
        return ctx.inputs * 2

    join = g.join(reduce_list_append, initial_factory=list)
    g.add(
        g.edge_from(g.start_node).to(split),
        g.edge_from(split).map().to(double),
        g.edge_from(double).to(join),
        g.edge_from(join).to(g.end_node),
    )
    run: Run = g.build().run
    return run


def history(texts: list[str]) -> Run:
    async def body(state: State) -> bool:
        state.log.append(texts[len(state.log)])
        return len(state.log) < len(texts)

    return pair(body, lambda state: state.log)


@functools.cache
def configure_logfire(processor: Any) -> None:
    import logfire

    logfire.configure(
        send_to_logfire=False,
        console=False,
        metrics=False,
        scrubbing=False,
        inspect_arguments=False,
        additional_span_processors=[processor],
    )


def traced(n: int, processor: Any) -> Run:
    configure_logfire(processor)
    return concurrent(n, 0, instrument=True)


async def increment(ctx: Any) -> int:
    return ctx.inputs + 1


def line(*calls: Any) -> Any:
    g: Any = GraphBuilder(name="line", input_type=int, output_type=int, auto_instrument=False)
    steps = [g.step(call, node_id=f"node{k}") for k, call in enumerate(calls)]
    g.add(*(g.edge_from(a).to(b) for a, b in pairwise([g.start_node, *steps, g.end_node])))
    return g.build()


def nested(depth: int) -> Run:
    """A step runs the inner graph."""

    def around(inner: Any) -> Any:
        async def descend(ctx: Any) -> int:
            return await inner.run(inputs=ctx.inputs)

        return line(increment, descend)

    graph = line(increment)
    for _ in range(1, depth):
        graph = around(graph)
    return lambda: graph.run(inputs=0)


def build(n: int) -> Run:
    async def run() -> Run:
        graph = line(*[increment] * n)
        return lambda: graph.run(inputs=0)

    return run


def events(n: int) -> Run:
    graph = ping_pong()

    async def body(state: State) -> bool:
        state.count += 1
        return state.count < n

    async def run() -> list[int]:
        state = State()
        async with graph.iter(state=state, deps=body) as steps:
            return [state.count async for _ in steps if state.count]

    return run


def client(base_url: str) -> Any:
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    return OpenAIChatModel(MODEL, provider=OpenAIProvider(base_url=base_url))


def chat(prompts: dict[str, str], turns: int, base_url: str) -> Run:
    from pydantic_ai import Agent

    model = client(base_url)
    agents = [Agent(model, name=name, instructions=prompt) for name, prompt in prompts.items()]

    async def body(state: State) -> bool:
        prompt = "Go on." if state.count else TASK  # an agent only answers a user's turn
        result = await agents[state.count % len(agents)].run(prompt, message_history=state.log)
        state.log += result.new_messages()
        state.count += 1
        return state.count < turns

    return pair(body, lambda state: [message.text for message in state.log[1::2]])


def assistant(base_url: str, **options: Any) -> Any:
    from pydantic_ai import Agent

    return Agent(client(base_url), name="shipwright", instructions=INSTRUCTIONS, **options)


def answering(agent: Any) -> Run:
    async def run() -> Any:
        return (await agent.run(TASK)).output

    return run


def tokens(base_url: str) -> Run:
    agent = assistant(base_url)

    async def run() -> list[str]:
        async with agent.run_stream(TASK) as reply:
            return [text async for text in reply.stream_text(delta=True, debounce_by=None)]

    return run


def tools(base_url: str) -> Run:
    return answering(assistant(base_url, tools=[add]))


def structured(kind: type, base_url: str) -> Run:
    from pydantic_ai import NativeOutput

    return answering(assistant(base_url, output_type=NativeOutput(kind)))
