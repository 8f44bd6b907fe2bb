"""What the two OpenAI APIs share: how replies are checked, and how their parts are tidied."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Annotated, Any, Protocol
from uuid import uuid4

from pydantic import BaseModel, BeforeValidator, ConfigDict

from orchestrator.errors import InputError
from orchestrator.nodes.models.types import Reply, TokenLogprob, ToolCall, ToolSpec, legal_name

Json = dict[str, Any]

_THINK, _END_THINK = "<think>", "</think>"

Count = Annotated[int, BeforeValidator(lambda n: n if isinstance(n, int) and n > 0 else 0)]
"""A token count, where 0 stands for any that is missing or makes no sense."""


class Wire(BaseModel):
    """A part of a server's reply. Unknown fields are ignored."""

    model_config = ConfigDict(defer_build=True, coerce_numbers_to_str=True)


class Logprob(Wire):
    token: str
    logprob: float | None = None
    top_logprobs: list[Logprob] | None = None

    @property
    def value(self) -> float:
        """JSON has no minus infinity: servers send null or this number for it."""
        return -9999.0 if self.logprob is None else self.logprob

    def plain(self) -> TokenLogprob:
        top = tuple((rival.token, rival.value) for rival in self.top_logprobs or ())
        return TokenLogprob(self.token, self.value, top)


class Reader(Protocol):
    """Builds one reply, from a whole body or from the events of a stream."""

    def whole(self, body: Any) -> Reply: ...

    def event(self, event: Any) -> str:
        """Take in an event, and give the text that it adds."""

    def streamed(self) -> Reply: ...


def function(tool: ToolSpec) -> Json:
    """A tool's declaration. Not strict: tools have optional arguments and schemas of any kind."""
    if not tool.name or tool.name != legal_name(tool.name):
        raise InputError(f"the tool name {tool.name!r} must be 1 to 64 letters, digits, _ or -")
    return {"name": tool.name, "description": tool.description, "parameters": dict(tool.parameters)}


def resendable(arguments: str) -> str:
    """Arguments for the history, where some servers refuse any that are not a JSON object."""
    try:
        return arguments if isinstance(json.loads(arguments), dict) else "{}"
    except (ValueError, RecursionError):
        return "{}"


def tool_calls(calls: Iterable[tuple[str | None, str, str]]) -> tuple[ToolCall, ...]:
    """Calls from (id, name, arguments), with new ids for any that are missing or alike."""
    by_id: dict[str, ToolCall] = {}
    for given, name, arguments in calls:
        # Nine letters and digits, since Mistral's templates take nothing else.
        unique = given if given and given not in by_id else uuid4().hex[:9]
        by_id[unique] = ToolCall(unique, name, arguments or "{}")
    return tuple(by_id.values())


def split_thinking(text: str) -> tuple[str, str]:
    """(answer, reasoning) of a text that may open with a <think> block."""
    if not text.lstrip().startswith(_THINK):
        return text, ""
    reasoning, _, answer = text.lstrip().removeprefix(_THINK).partition(_END_THINK)
    return answer.lstrip(), reasoning.strip()


class ThinkingFilter:
    """Keeps an opening <think> block out of streamed text, as `split_thinking` does for a whole."""

    def __init__(self) -> None:
        self._held = ""
        self._thinking = self._thought = self._answering = False

    def feed(self, piece: str) -> str:
        """The part of `piece` that may be shown now."""
        if self._answering:
            return piece
        self._held += piece
        if not self._thinking and not self._thought:
            opening = self._held.lstrip()
            self._thinking = opening.startswith(_THINK)
            if not self._thinking and _THINK.startswith(opening):
                return ""
        if self._thinking:
            _, closed, answer = self._held.partition(_END_THINK)
            self._held = answer if closed else self._held[-len(_END_THINK) :]
            self._thinking, self._thought = not closed, bool(closed)
        if self._thought:
            self._held = self._held.lstrip()
        self._answering = not self._thinking and bool(self._held)
        return self._held if self._answering else ""

    def flush(self) -> str:
        """What was held back in case it opened a block, at the end of the text."""
        return "" if self._answering or self._thinking else self._held
