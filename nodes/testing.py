"""A model for tests: it says what it is told to, and remembers what it was asked."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from anyio.lowlevel import checkpoint
from pydantic_core import to_json

from orchestrator.nodes.models import Model, ModelError, Reply, Request, ToolCall, Turn
from orchestrator.nodes.models.types import OnText

__all__ = ["ScriptedModel"]

_WORD = re.compile(r"\s*\S+|\s+")


class ScriptedModel(Model):
    """Gives `replies` in order, or whatever `replies(turns)`, sync or async, returns.

    A reply is a string (alone, it is given every time), a `Reply`, a `ToolCall` or a list of them,
    an exception to raise, or any other value to send as JSON. A word counts as one token, and
    `max_tokens` cuts the text. A call's arguments may be a dict. `requests` lists every `Request`
    received. Other options are those of `Model`; there are no retries unless asked for.
    """

    provider = "scripted"

    def __init__(
        self,
        replies: str | Iterable[Any] | Callable[[Sequence[Turn]], Any],
        *,
        name: str = "scripted",
        **options: Any,
    ) -> None:
        super().__init__(name, **{"retries": 0, **options})
        self.requests: list[Request] = []
        self._script: Callable[[Sequence[Turn]], Any]
        if callable(replies):
            self._script = replies
        elif isinstance(replies, str):
            self._script = lambda turns: replies
        else:
            remaining = iter(replies)
            self._script = lambda turns: next(remaining, self._exhausted())

    def _exhausted(self) -> ModelError:
        return ModelError(f"the script of {self.name!r} has no reply for call {len(self.requests)}")

    def prompt_bound(self, request: Request) -> int:
        return len(request.text.split()) or 1

    async def generate(self, request: Request, on_text: OnText | None) -> Reply:
        self.requests.append(request)
        scripted = self._script(request.turns)
        if inspect.isawaitable(scripted):
            scripted = await scripted
        await checkpoint()
        reply = _as_reply(scripted)
        words, cap = _WORD.findall(reply.text), request.max_tokens
        if cap is not None and len(words) > cap:
            words = words[:cap]
            reply = replace(reply, text="".join(words), finish="length")
        if on_text is not None:
            for word in words:
                await on_text(word)
        return replace(
            reply,
            input_tokens=reply.input_tokens or self.prompt_bound(request),
            output_tokens=reply.output_tokens or len(words) or 1,
        )


def _as_reply(scripted: Any) -> Reply:
    match scripted:
        case BaseException():
            raise scripted
        case Reply():
            return scripted
        case str():
            return Reply(scripted)
        case ToolCall():
            return _as_reply([scripted])
        case [ToolCall(), *_]:
            return Reply(tool_calls=tuple(map(_as_sent, scripted)), finish="tool_calls")
    return Reply(to_json(scripted).decode())


def _as_sent(call: ToolCall) -> ToolCall:
    given: object = call.arguments
    return call if isinstance(given, str) else replace(call, arguments=to_json(given).decode())
