"""The chat format of a training set: OpenAI's messages, one conversation a line."""

from __future__ import annotations

from collections.abc import Iterator
from os import PathLike
from typing import Any, Literal

from pydantic import BaseModel

from orchestrator.graphs.study import read_rows
from orchestrator.graphs.training.tokens import Row
from orchestrator.nodes.models import local_prompt
from orchestrator.nodes.models.types import Request, ToolCall, Turn


class _Function(BaseModel):
    name: str
    arguments: str


class _Call(BaseModel):
    id: str = ""
    function: _Function


class _Message(BaseModel):
    role: Literal["system", "user", "assistant", "tool"]
    content: str | None = None
    tool_calls: list[_Call] | None = None
    weight: Literal[1] = 1
    """Every assistant turn is trained on, so one that asks not to be is refused."""

    def turn(self) -> Turn:
        calls = (
            ToolCall(c.id, c.function.name, c.function.arguments) for c in self.tool_calls or ()
        )
        return Turn(self.role, self.content or "", tool_calls=tuple(calls))


class _Example(BaseModel):
    id: str | None = None
    messages: list[_Message]


def as_message(turn: Turn) -> dict[str, Any]:
    message: dict[str, Any] = {"role": turn.role, "content": turn.text}
    if turn.tool_calls:
        message["tool_calls"] = [
            {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}}
            for c in turn.tool_calls
        ]
    if turn.tool_call_id is not None:
        message["tool_call_id"] = turn.tool_call_id
    return message


def read_chats(path: str | PathLike[str]) -> Iterator[Row]:
    """Each conversation up to its last reply, as a `local:` model would be shown it."""
    for number, (place, example) in enumerate(read_rows(path, _Example).located(), 1):
        turns = [message.turn() for message in example.messages]
        while turns and turns[-1].role != "assistant":
            turns.pop()
        if not turns or turns[0].role == "assistant":
            raise place.error("it needs an assistant's turn, after another", field="messages")
        messages = local_prompt.messages(Request(tuple(turns)), None)
        yield {"id": example.id or str(number), "messages": messages}
