"""Microsoft Agent Framework, with its graph workflows. A plain `def` cannot send a message."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import Any

from agent_framework import Executor, WorkflowBuilder, WorkflowContext, WorkflowExecutor, handler

from benchmarks.peers.engines import INSTRUCTIONS, MODEL, TASK, Run, add

DISTRIBUTION = "agent-framework-core"


class Counter(Executor):
    def __init__(self, name: str, n: int, delay: float = 0) -> None:
        super().__init__(id=name)
        self.n, self.delay = n, delay

    @handler
    async def step(self, count: int, ctx: WorkflowContext[int, int]) -> None:
        if self.delay:
            await asyncio.sleep(self.delay)
        await (ctx.send_message if count + 1 < self.n else ctx.yield_output)(count + 1)


class Speaker(Executor):
    """The conversation is executor state: the engine copies what messages and set_state hold."""

    def __init__(self, name: str, texts: list[str], log: list[str]) -> None:
        super().__init__(id=name)
        self.texts, self.log = texts, log

    @handler
    async def step(self, i: int, ctx: WorkflowContext[int, list[str]]) -> None:
        self.log.append(self.texts[i])
        if i + 1 < len(self.texts):
            await ctx.send_message(i + 1)
        else:
            await ctx.yield_output(self.log)

    async def on_checkpoint_save(self) -> dict[str, Any]:
        return {"log": self.log} if self.id == "ping" else {}

    async def on_checkpoint_restore(self, state: dict[str, Any]) -> None:
        self.log += state.get("log", [])


class Splitter(Executor):
    @handler
    async def split(self, n: int, ctx: WorkflowContext[int]) -> None:
        for x in range(n):
            await ctx.send_message(x)


class Doubler(Executor):
    @handler
    async def double(self, x: int, ctx: WorkflowContext[None, int]) -> None:
        await asyncio.sleep(0)
        await ctx.yield_output(x * 2)


def pair(node: Callable[[str], Executor], storage: Any = None) -> Any:
    ping, pong = node("ping"), node("pong")
    builder = WorkflowBuilder(
        10**9, "pair", start_executor=ping, checkpoint_storage=storage, output_from="all"
    )
    return builder.add_edge(ping, pong).add_edge(pong, ping).build()


async def output(workflow: Any, message: Any = 0) -> Any:
    return (await workflow.run(message)).get_outputs()[0]


def hop(n: int) -> Run:
    workflow = pair(lambda name: Counter(name, n))
    return lambda: output(workflow)


def fanout(n: int) -> Run:
    """One message per item. The engine delivers an edge's messages one after another."""
    split, double = Splitter(id="split"), Doubler(id="double")
    builder = WorkflowBuilder(start_executor=split, output_from="all")
    workflow = builder.add_edge(split, double).build()

    async def run() -> Any:
        return (await workflow.run(n)).get_outputs()

    return run


def concurrent(hops: int, delay: float) -> Run:
    """A workflow refuses overlapping runs, so each run builds its own."""
    return lambda: output(pair(lambda name: Counter(name, hops, delay)))


def history(texts: list[str], storage: Any = None) -> Run:
    log: list[str] = []
    workflow = pair(lambda name: Speaker(name, texts, log), storage)
    return lambda: output(workflow)


def durable(texts: list[str], directory: Path) -> Run:
    from agent_framework import FileCheckpointStorage

    return history(texts, FileCheckpointStorage(directory))


def latest(directory: Path) -> str:
    """A checkpoint's id. The engine's own `get_latest` would read every file."""
    return max(directory.glob("*.json"), key=lambda path: path.stat().st_size).stem


async def restore(directory: Path) -> Any:
    from agent_framework import FileCheckpointStorage

    checkpoint = await FileCheckpointStorage(directory).load(latest(directory))
    return checkpoint.state["_executor_state"]["ping"]["log"]


def traced(n: int, processor: Any) -> Run:
    from agent_framework.observability import enable_instrumentation

    enable_instrumentation()
    return hop(n)


def resume(texts: list[str], directory: Path) -> Run:
    from agent_framework import FileCheckpointStorage

    log: list[str] = []
    workflow = pair(lambda name: Speaker(name, texts, log), FileCheckpointStorage(directory))
    checkpoint_id = latest(directory)

    async def run() -> Any:
        return (await workflow.run(checkpoint_id=checkpoint_id)).get_outputs()[0]

    return run


def line(*executors: Executor) -> Any:
    builder = WorkflowBuilder(10**9, start_executor=executors[0], output_from="all")
    return (builder.add_chain(executors) if len(executors) > 1 else builder).build()


def nested(depth: int) -> Run:
    workflow = line(Counter("count", depth))
    for _ in range(1, depth):
        inner = WorkflowExecutor(workflow, "inner", allow_direct_output=True)
        workflow = line(Counter("count", depth), inner)
    return lambda: output(workflow)


def build(n: int) -> Run:
    async def run() -> Run:
        workflow = line(*(Counter(f"node{k}", n) for k in range(n)))
        return lambda: output(workflow)

    return run


def actors(n: int, count: int) -> Run:
    class Adder(Executor):
        total = 0

        @handler
        async def tally(self, number: int, ctx: WorkflowContext) -> None:
            self.total += number

        @handler
        async def report(self, _: str, ctx: WorkflowContext[None, int]) -> None:
            await ctx.yield_output(self.total)

    class Dealer(Executor):
        @handler
        async def deal(self, n: int, ctx: WorkflowContext[int | str]) -> None:
            for number in range(n):
                await ctx.send_message(number, adders[number % count].id)
            await ctx.send_message("report")

    dealer, adders = Dealer(id="deal"), [Adder(id=f"adder{k}") for k in range(count)]
    builder = WorkflowBuilder(start_executor=dealer, output_from="all")
    workflow = builder.add_fan_out_edges(dealer, adders).build()

    async def run() -> Any:
        return (await workflow.run(n)).get_outputs()

    return run


def events(n: int) -> Run:
    workflow = pair(lambda name: Counter(name, n))

    async def run() -> list[int]:
        stream = workflow.run(0, stream=True)
        return [event.data[0] async for event in stream if event.type == "executor_completed"]

    return run


def client(base_url: str) -> Any:
    from agent_framework.openai import OpenAIChatCompletionClient

    return OpenAIChatCompletionClient(MODEL, base_url=base_url)


def chat(prompts: dict[str, str], turns: int, base_url: str) -> Run:
    """Two executors call whichever agent is next, so that a run builds a small workflow."""
    from agent_framework import Agent, Message

    shared = client(base_url)
    agents = [Agent(client=shared, name=name, instructions=text) for name, text in prompts.items()]

    class Turn(Executor):
        def __init__(self, name: str, log: list[Message]) -> None:
            super().__init__(id=name)
            self.log = log

        @handler
        async def step(self, i: int, ctx: WorkflowContext[int, list[str]]) -> None:
            self.log += (await agents[i % len(agents)].run(self.log)).messages
            if i + 1 < turns:
                await ctx.send_message(i + 1)
            else:
                await ctx.yield_output([message.text for message in self.log[1:]])

    async def run() -> Any:
        log = [Message("user", [TASK])]
        return await output(pair(lambda name: Turn(name, log)))

    return run


def assistant(base_url: str, **options: Any) -> Any:
    from agent_framework import Agent

    return Agent(client=client(base_url), instructions=INSTRUCTIONS, **options)


def tokens(base_url: str) -> Run:
    agent = assistant(base_url)

    async def run() -> list[str]:
        return [text async for update in agent.run(TASK, stream=True) if (text := update.text)]

    return run


def tools(base_url: str) -> Run:
    agent = assistant(base_url, tools=[add])

    async def run() -> str:
        return (await agent.run(TASK)).text

    return run


def structured(kind: type, base_url: str) -> Run:
    agent = assistant(base_url, default_options={"response_format": kind})

    async def run() -> Any:
        return (await agent.run(TASK)).value

    return run
