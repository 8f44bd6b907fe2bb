"""A node that lets a model speak in a chat."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import replace
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any

from orchestrator import Context
from orchestrator.errors import InputError, OrchestratorError
from orchestrator.nodes.chat import TASK, Chat, Message, ToolRound, as_chat, recipients
from orchestrator.nodes.models.settings import check_settings
from orchestrator.nodes.models.types import Turn
from orchestrator.nodes.replies import (
    REPAIRS,
    FlaggedReplyError,
    parse,
    repair_loop,
    require_text,
    require_whole,
    schema_request,
    take_back,
    with_schema,
)
from orchestrator.nodes.turns import round_turns, to_turns

if TYPE_CHECKING:
    from pydantic import BaseModel

    from orchestrator.nodes.memory import Memory
    from orchestrator.nodes.models import Model
    from orchestrator.nodes.tools.calls import Workbench
    from orchestrator.nodes.tools.toolbox import Toolbox, ToolLike

Instructions = (
    str | Callable[[Chat], str | Awaitable[str]] | Callable[[Chat, Context], str | Awaitable[str]]
)


class ToolLoopError(OrchestratorError):
    """An agent still wanted tools after `max_rounds`. `rounds` holds every call and its result."""

    retryable = False

    def __init__(self, agent: str, rounds: tuple[ToolRound, ...]) -> None:
        super().__init__(agent, rounds)
        self.agent, self.rounds = agent, rounds

    def __str__(self) -> str:
        last = self.rounds[-1].uses
        names = ", ".join(dict.fromkeys(use.name for use in last))
        outcome = ", which failed" if all(use.failed for use in last) else ""
        return (
            f"agent {self.agent!r} still calls tools after max_rounds={len(self.rounds)} rounds "
            f"(the last called {names}{outcome}); fix the tool or raise max_rounds"
        )


class Agent:
    """Takes a chat or a string, and returns the chat with one more message: its reply.

    An agent holds no state, so any number of runs may share it.

    Args:
        instructions: The system prompt, or `fn(chat[, ctx])` that makes it from the agent's view.
        description: What it is good for, shown to models that choose among agents.
        tools: Typed functions, `tool(...)`s, agents, flows and MCP servers.
        output: A pydantic model. The validated object is `chat.last.data`.
        memory: `Window` or `Summary`. By default the model reads the whole view.
        to: Who may see its replies. By default, everyone.
        keep_flagged: Keep a cut, refused or empty reply with `message.flag` set, rather than raise
            `FlaggedReplyError`.
        max_rounds: Rounds of tool calls in one turn. One more raises `ToolLoopError`.
        max_parallel_tools: Tool calls in flight at once.
        repairs: Times that invalid output goes back to the model before `InvalidOutputError`.
        settings: Passed to every `model.complete`, as `max_tokens` and `temperature` are.
    """

    operation = "invoke_agent"
    speaks = True

    def __init__(
        self,
        name: str,
        model: Model,
        instructions: Instructions = "",
        *,
        description: str = "",
        tools: Iterable[ToolLike] = (),
        output: type[BaseModel] | None = None,
        memory: Memory | None = None,
        to: str | Iterable[str] | None = None,
        keep_flagged: bool = False,
        max_rounds: int = 20,
        max_parallel_tools: int = 8,
        repairs: int = REPAIRS,
        max_tokens: int | None = None,
        temperature: float | None = None,
        **settings: Any,
    ) -> None:
        check_speaker(name)
        if not hasattr(model, "complete"):
            raise InputError(f"agent {name!r} needs a model object, such as model('openai:NAME')")
        if min(max_rounds, max_parallel_tools) < 1 or repairs < 0:
            raise InputError(
                f"agent {name!r} needs max_rounds and max_parallel_tools of 1 or more, "
                "and repairs of 0 or more"
            )
        if output is not None:
            schema_request(output)  # so that a wrong type fails here, not in the middle of a run
        check_settings(settings)
        for setting in settings:
            if meant := get_close_matches(setting, _MEANT, 1, cutoff=0.85):
                raise InputError(
                    f"agent {name!r} has no {setting}=; did you mean {_MEANT[meant[0]]}=?"
                )
        if isinstance(settings.get("response_format"), type):
            raise InputError(f"agent {name!r} takes a class as output=, not as response_format=")
        if not isinstance(tools, Iterable):
            raise InputError(f"agent {name!r} takes its tools in a list: tools=[...]")
        self.name, self.model, self.description = name, model, description
        self.instructions, self.output, self.memory = instructions, output, memory
        self.to = None if to is None else recipients(to)
        self.keep_flagged, self.repairs = keep_flagged, repairs
        self.max_rounds, self.max_parallel_tools = max_rounds, max_parallel_tools
        caps: dict[str, Any] = {"max_tokens": max_tokens, "temperature": temperature}
        self._settings = settings | {key: value for key, value in caps.items() if value is not None}
        self._instructions_take_ctx = callable(instructions) and _takes_ctx(instructions)
        self._toolbox: Toolbox | None = None
        self._add_tools(list(tools))

    @property
    def types(self) -> tuple[type[Any], ...]:
        """The classes that a journal must know to store this agent's work."""
        own = () if self.output is None else (self.output,)
        return own if self._toolbox is None else (*own, *self._toolbox.types)

    def with_tools(self, *tools: ToolLike) -> Agent:
        """A copy of this agent that also has `tools`."""
        other = copy.copy(self)
        other._add_tools(tools)
        return other

    async def __call__(self, message: Chat | str) -> Chat:
        chat = as_chat(message)
        name = self.name
        visible: Sequence[Message] = [m for m in chat if m.to is None or m.visible_to(name)]
        recap = None
        if self.memory is not None:
            remembered = await self.memory.select(visible, name, self.model)
            visible, recap = remembered.messages, remembered.recap
        turns = to_turns(visible, name)
        system = self.instructions
        if system := system if isinstance(system, str) else await self._instruct(system, chat):
            turns.insert(0, Turn("system", system))
        if self.output is not None:
            turns = with_schema(turns, self.output)

        rounds: list[ToolRound] = []
        try:
            if self._toolbox is None:
                said = await self._conclude(turns)
            else:
                said = await self._toolbox.use(lambda bench: self._work(bench, turns, rounds))
        except FlaggedReplyError as error:
            if not self.keep_flagged:
                raise
            said = Message(name, error.reply.text, self.to, flag=error.flag)
        return chat.add(
            replace(said, rounds=tuple(rounds), recap=recap) if rounds or recap else said
        )

    def __repr__(self) -> str:
        return f"Agent({self.name!r}, {self.model.name!r})"

    def _add_tools(self, tools: Sequence[ToolLike]) -> None:
        if tools:
            # Tools need pydantic, which an agent without them should not wait for.
            from orchestrator.nodes.tools.toolbox import Toolbox

            self._toolbox = Toolbox(self.name, tools, self._toolbox)

    async def _instruct(self, instructions: Callable[..., Any], chat: Chat) -> str:
        extra = (Context.current(),) if self._instructions_take_ctx else ()
        text = instructions(chat.view(self.name), *extra)
        if inspect.isawaitable(text):
            text = await text
        if not isinstance(text, str):
            raise InputError(f"the instructions of {self.name!r} gave {text!r}, not a string")
        return text

    async def _conclude(self, turns: list[Turn]) -> Message:
        """The answer to `turns`, with no tools on offer."""
        if self.output is None:
            # A flagged reply that is kept counts as a good effect, so resume does not ask again.
            accept = None if self.keep_flagged else require_text
            reply = await self.model.complete(turns, accept=accept, **self._settings)
            require_text(reply)
            return Message(self.name, reply.text, self.to)
        reply, data = await repair_loop(
            self.model,
            turns,
            self.output,
            self.repairs,
            self._settings,
            keep_flagged=self.keep_flagged,
        )
        return Message(self.name, reply.text, self.to, data)

    async def _work(self, bench: Workbench, turns: list[Turn], rounds: list[ToolRound]) -> Message:
        """Run the tools that the model asks for, adding to `rounds`, until it answers."""
        accept = None if self.keep_flagged else require_whole
        while True:
            reply = await self.model.complete(
                turns, tools=bench.specs, accept=accept, **self._settings
            )
            require_whole(reply)
            if not reply.tool_calls:
                break
            if len(rounds) == self.max_rounds:
                raise ToolLoopError(self.name, tuple(rounds))
            uses = await bench.call(reply.tool_calls, self.max_parallel_tools)
            rounds.append(ToolRound(uses, reply.text))
            if final := bench.final(uses):
                return Message(self.name, final.result, self.to, images=final.images)
            # The provider wants its own record back during this turn only, so the chat omits it.
            turns = [*turns, *round_turns(rounds[-1], reply.payload)]
        if self.output is None:
            return Message(self.name, reply.text, self.to)
        # Local servers cannot call tools while they enforce a schema, so it is enforced only now.
        try:
            return Message(self.name, reply.text, self.to, parse(reply.text, self.output, None))
        except ValueError as error:
            turns = [*turns, *await take_back(reply, error, self._settings)]
        return await self._conclude(turns)


# Other settings go to the server, which may ignore them, so other libraries' names are caught too.
_MEANT = {
    **{option: option for option in inspect.signature(Agent).parameters},
    **dict.fromkeys(["prompt", "system", "system_message", "system_prompt"], "instructions"),
    **dict.fromkeys(["output_content_type", "output_type", "response_model"], "output"),
}


def check_speaker(name: str) -> None:
    """Refuse a name that cannot speak in a chat."""
    if not isinstance(name, str) or not name.strip():
        raise InputError(f"the first argument is the speaker's name, which cannot be {name!r}")
    if name == TASK:
        raise InputError(f"{TASK!r} is the sender of a chat's task; choose another name")


def _takes_ctx(instructions: Callable[..., Any]) -> bool:
    parameters = list(inspect.signature(instructions).parameters.values())
    second = parameters[1] if len(parameters) > 1 else None
    return second is not None and (second.default is second.empty or second.name == "ctx")
