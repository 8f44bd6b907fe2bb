"""Model calls whose result can be trusted: a whole answer, or a validated object."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypeVar

from orchestrator import Context
from orchestrator.errors import InputError, OrchestratorError, problems
from orchestrator.nodes.chat import Flag
from orchestrator.nodes.models.types import Reply, Turn, instructed

if TYPE_CHECKING:
    from pydantic import BaseModel

    from orchestrator.nodes.models import Model

Output = TypeVar("Output", bound="BaseModel")

REPAIRS = 2
_CODE_FENCE = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)
_FLAWS: dict[Flag, str] = {
    "length": "the model's reply was cut off by its token cap; raise max_tokens",
    "refusal": "the model refused to answer; change the request",
    "empty": "the model's reply was empty; try again, or change the request",
}


class FlaggedReplyError(OrchestratorError):
    """A reply was cut by length, refused or empty. `flag` says which; `reply` is what came."""

    def __init__(self, flag: Flag, reply: Reply) -> None:
        super().__init__(flag, reply)
        self.flag, self.reply = flag, reply

    def __str__(self) -> str:
        return _FLAWS[self.flag]


class InvalidOutputError(OrchestratorError):
    """A reply still did not fit the output type after the last repair."""


def flag_of(reply: Reply) -> Flag | None:
    """Why `reply` is no answer, or None if it is one. A request for tools counts as one."""
    if reply.finish == "length":
        return "length"
    if reply.finish == "refusal":
        return "refusal"
    return None if reply.tool_calls or reply.text.strip() else "empty"


def require_whole(reply: Reply) -> None:
    """Raise `FlaggedReplyError` for a reply that is cut, refused or empty."""
    if flag := flag_of(reply):
        raise FlaggedReplyError(flag, reply)


def require_text(reply: Reply) -> None:
    """As `require_whole`, for a call that offered no tools."""
    require_whole(replace(reply, tool_calls=()) if reply.tool_calls else reply)


async def answer(model: Model, turns: str | Sequence[Turn], **settings: Any) -> str:
    """The text of one reply. One that is cut, refused or empty raises `FlaggedReplyError`."""
    return (await model.complete(turns, accept=require_text, **settings)).text


async def structured(
    model: Model,
    turns: str | Sequence[Turn],
    output: type[Output],
    *,
    repairs: int = REPAIRS,
    check: Callable[[Output], object] | None = None,
    on_reply: Callable[[Reply], object] | None = None,
    **settings: Any,
) -> Output:
    """A reply validated as `output`, which the server is asked to enforce.

    A reply that does not fit, or for which `check` raises `ValueError`, goes back to the model with
    its faults, at most `repairs` times; then `InvalidOutputError` is raised. A reply that is cut,
    refused or empty is not repaired: it raises `FlaggedReplyError`. `on_reply` sees every try.
    """
    if repairs < 0:
        raise InputError(f"repairs must be 0 or more, not {repairs}")
    asked = with_schema([Turn("user", turns)] if isinstance(turns, str) else turns, output)
    _, value = await repair_loop(
        model, asked, output, repairs, settings, check=check, on_reply=on_reply
    )
    return value


async def repair_loop(
    model: Model,
    turns: Sequence[Turn],
    output: type[Output],
    repairs: int,
    settings: dict[str, Any],
    *,
    keep_flagged: bool = False,
    check: Callable[[Output], object] | None = None,
    on_reply: Callable[[Reply], object] | None = None,
) -> tuple[Reply, Output]:
    """The first valid reply to `turns`, which already describe the schema, and its value."""
    tries = 0
    judged: Reply | None = None
    outcome: Output | ValueError

    def accept(reply: Reply) -> None:
        nonlocal judged, outcome
        judged = reply
        if on_reply is not None:
            on_reply(reply)
        if keep_flagged and flag_of(reply):
            return
        require_text(reply)
        try:
            outcome = parse(reply.text, output, check)
        except ValueError as error:
            outcome = error
            # Only the last try is rejected as an effect. The earlier ones shaped the next request,
            # so a resumed run must get them back rather than pay for them again.
            if tries > repairs:
                raise InvalidOutputError(
                    f"model {model.name!r} gave no valid {output.__name__} in "
                    f"{tries} {'try' if tries == 1 else 'tries'} ({problems(error)}); "
                    "use a server that enforces JSON schemas, or a stronger model"
                ) from error

    while True:
        tries += 1
        reply = await model.complete(turns, output=output, accept=accept, **settings)
        if judged is not reply:  # it was accepted in an earlier try of this node
            accept(reply)
        require_text(reply)
        if not isinstance(outcome, ValueError):
            return reply, outcome
        turns = [*turns, *await take_back(reply, outcome, settings)]


def parse(text: str, output: type[Output], check: Callable[[Output], object] | None) -> Output:
    # A server that enforces no schema lets the model put words around its one block of JSON.
    chatty = text.count("```") == 2 and not text.lstrip().startswith(("{", "["))
    fenced = _CODE_FENCE.search(text) if chatty else _CODE_FENCE.fullmatch(text.strip())
    value = output.model_validate_json(fenced[1] if fenced else text)
    if check is not None:
        check(value)
    return value


async def take_back(reply: Reply, error: ValueError, settings: dict[str, Any]) -> list[Turn]:
    """Withdraw an invalid reply from the event stream, and give the turns that ask for another."""
    ctx = Context.current()
    if ctx is not None and ctx.streaming and settings.get("stream", True) is True:
        await ctx.emit_text("", restart=True)
    request = f"That reply is not valid: {problems(error)}. Send the corrected JSON object only."
    return [Turn("assistant", reply.text), Turn("user", request)]


def with_schema(turns: Sequence[Turn], output: type[BaseModel]) -> list[Turn]:
    """`turns` with the schema in the system turn: some servers enforce it but never show it."""
    return list(instructed(turns, schema_request(output)))


@lru_cache(maxsize=256)
def schema_request(output: type[BaseModel]) -> str:
    from pydantic import BaseModel

    if not (isinstance(output, type) and issubclass(output, BaseModel)):
        raise InputError(
            f"the output type must be a pydantic model, not {output!r}; make it a field of one"
        )
    schema = json.dumps(output.model_json_schema(), separators=(",", ":"), ensure_ascii=False)
    return f"Give your answer as one JSON object, and nothing else, that fits this schema: {schema}"
