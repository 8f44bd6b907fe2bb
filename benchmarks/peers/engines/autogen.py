"""AutoGen: the Core runtime where it has the feature, else AgentChat, which is built on it.

It has no disk store, and no plain `def` handlers.
"""

import asyncio
import functools
import itertools
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from typing import Any

from autogen_core import (
    AgentId,
    MessageContext,
    RoutedAgent,
    SingleThreadedAgentRuntime,
    TopicId,
    TypeSubscription,
    message_handler,
)
from opentelemetry import trace

from benchmarks.peers.engines import INSTRUCTIONS, MODEL, TASK, Run, add

DISTRIBUTION = "autogen-core"
Built = AbstractAsyncContextManager[Run]
Waiting = dict[str, asyncio.Future[Any]]


@dataclass
class Number:
    value: int


@dataclass
class Text:
    value: str


@dataclass
class Numbers:
    values: list[int]


class Player(RoutedAgent):
    """Agents share no state: each keeps the conversation and is sent only the new message."""

    def __init__(self, other: str, waiting: Waiting, n: int, delay: float, texts: Any) -> None:
        super().__init__("player")
        self.topic, self.done = TopicId(other, self.id.key), waiting[self.id.key]
        self.n, self.delay, self.texts = n, delay, texts
        self.log: list[str] = []

    @message_handler
    async def count(self, message: Number, ctx: MessageContext) -> None:
        if self.delay:
            await asyncio.sleep(self.delay)
        if message.value + 1 < self.n:
            await self.publish_message(Number(message.value + 1), self.topic)
        else:
            self.done.set_result(message.value + 1)

    @message_handler
    async def speak(self, message: Text, ctx: MessageContext) -> None:
        if message.value:
            self.log.append(message.value)
        self.log.append(self.texts[len(self.log)])
        if len(self.log) < self.n:
            await self.publish_message(Text(self.log[-1]), self.topic)
        else:
            self.done.set_result(self.log)


class Doubler(RoutedAgent):
    @message_handler
    async def double(self, message: Number, ctx: MessageContext) -> Number:
        await asyncio.sleep(0)
        return Number(message.value * 2)


class Splitter(RoutedAgent):
    @message_handler
    async def split(self, message: Number, ctx: MessageContext) -> Numbers:
        worker = AgentId("double", "default")
        calls = (self.send_message(Number(x), worker) for x in range(message.value))
        return Numbers([reply.value for reply in await asyncio.gather(*calls)])


@asynccontextmanager
async def started(provider: Any = None) -> AsyncIterator[SingleThreadedAgentRuntime]:
    runtime = SingleThreadedAgentRuntime(tracer_provider=provider or trace.NoOpTracerProvider())
    runtime.start()
    try:
        yield runtime
    finally:
        await runtime.stop_when_idle()


@asynccontextmanager
async def pair(
    n: int, delay: float = 0, texts: list[str] | None = None, provider: Any = None
) -> AsyncIterator[Run]:
    """One runtime for all runs; each run has its own topic source, so its own two agents."""
    waiting: Waiting = {}
    keys = map(str, itertools.count())
    async with started(provider) as runtime:

        async def register(name: str, other: str) -> None:
            await Player.register(runtime, name, lambda: Player(other, waiting, n, delay, texts))
            await runtime.add_subscription(TypeSubscription(name, name))

        async def run() -> Any:
            key = next(keys)
            waiting[key] = asyncio.get_running_loop().create_future()
            await runtime.publish_message(Text("") if texts else Number(0), TopicId("ping", key))
            return await waiting[key]

        await register("ping", "pong")
        await register("pong", "ping")
        yield run


def hop(n: int) -> Built:
    return pair(n)


def concurrent(hops: int, delay: float) -> Built:
    return pair(hops, delay)


def history(texts: list[str]) -> Built:
    return pair(len(texts), texts=texts)


def traced(n: int, processor: Any) -> Built:
    return pair(n, provider=trace.get_tracer_provider())


@asynccontextmanager
async def fanout(n: int) -> AsyncIterator[Run]:
    async with started() as runtime:
        await Splitter.register(runtime, "split", lambda: Splitter("split"))
        await Doubler.register(runtime, "double", lambda: Doubler("double"))

        async def run() -> Any:
            return (await runtime.send_message(Number(n), AgentId("split", "default"))).values

        yield run


class Adder(RoutedAgent):
    total = 0

    @message_handler
    async def tally(self, message: Number, ctx: MessageContext) -> None:
        self.total += message.value

    @message_handler
    async def report(self, message: Text, ctx: MessageContext) -> Number:
        return Number(self.total)


@asynccontextmanager
async def actors(n: int, count: int) -> AsyncIterator[Run]:
    async with started() as runtime:
        await Adder.register(runtime, "adder", lambda: Adder("adder"))
        adders = [AgentId("adder", str(k)) for k in range(count)]

        async def run() -> list[int]:
            await asyncio.gather(
                *(runtime.send_message(Number(k), adders[k % count]) for k in range(n))
            )
            return [(await runtime.send_message(Text(""), adder)).value for adder in adders]

        yield run


@functools.cache
def incrementer() -> Any:
    """The class of an AgentChat participant that says one more than the last thing said."""
    from autogen_agentchat.agents import BaseChatAgent
    from autogen_agentchat.base import Response
    from autogen_agentchat.messages import TextMessage

    class Incrementer(BaseChatAgent):
        produced_message_types = (TextMessage,)

        async def on_messages(self, messages: Any, cancellation_token: Any) -> Response:
            count = int(messages[-1].content) + 1
            return Response(chat_message=TextMessage(source=self.name, content=str(count)))

        async def on_reset(self, cancellation_token: Any) -> None:
            """It keeps nothing."""

    return Incrementer


def nested(depth: int) -> Run:
    from autogen_agentchat.teams import RoundRobinGroupChat

    inner: list[Any] = []
    for level in range(depth):
        members = [incrementer()(f"count{level}", ""), *inner]
        inner = [RoundRobinGroupChat(members, name=f"level{level}", max_turns=len(members))]

    async def run() -> int:
        result = await inner[0].run(task="0")
        await inner[0].reset()  # a team keeps its conversation for the next run
        return int(result.messages[-1].content)

    return run


def events(n: int) -> Run:
    from autogen_agentchat.teams import RoundRobinGroupChat

    team = RoundRobinGroupChat([incrementer()(name, "") for name in ("ping", "pong")], max_turns=n)

    async def run() -> list[int]:
        said = [event async for event in team.run_stream(task="0", output_task_messages=False)]
        return [int(message.content) for message in said[:-1]]

    return run


@asynccontextmanager
async def calling(base_url: str, run: Callable[[Any], Any]) -> AsyncIterator[Run]:
    """Agents and teams hold their conversation, so each run makes its own, on one client."""
    from autogen_agentchat.agents import AssistantAgent
    from autogen_ext.models.openai import OpenAIChatCompletionClient

    client = OpenAIChatCompletionClient(model=MODEL, base_url=base_url)

    def agent(name: str = "shipwright", prompt: str = INSTRUCTIONS, **options: Any) -> Any:
        return AssistantAgent(name, client, system_message=prompt, **options)

    yield lambda: run(agent)
    await client.close()


def chat(prompts: dict[str, str], turns: int, base_url: str) -> Built:
    from autogen_agentchat.teams import RoundRobinGroupChat

    async def run(agent: Any) -> list[str]:
        team = RoundRobinGroupChat([agent(*pair) for pair in prompts.items()], max_turns=turns)
        return [message.to_text() for message in (await team.run(task=TASK)).messages[1:]]

    return calling(base_url, run)


def tokens(base_url: str) -> Built:
    from autogen_agentchat.messages import ModelClientStreamingChunkEvent as Chunk

    async def run(agent: Any) -> list[str]:
        stream = agent(model_client_stream=True).run_stream(task=TASK)
        return [event.content async for event in stream if isinstance(event, Chunk)]

    return calling(base_url, run)


def tools(base_url: str) -> Built:
    from autogen_core.tools import FunctionTool

    tool = FunctionTool(add, add.__doc__)

    async def run(agent: Any) -> str:
        result = await agent(tools=[tool], max_tool_iterations=20).run(task=TASK)
        return result.messages[-1].content

    return calling(base_url, run)


def structured(kind: type, base_url: str) -> Built:
    async def run(agent: Any) -> Any:
        return (await agent(output_content_type=kind).run(task=TASK)).messages[-1].content

    return calling(base_url, run)
