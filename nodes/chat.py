"""A conversation that agents pass along: immutable, and cheap to extend."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Final, Literal

from orchestrator.errors import InputError
from orchestrator.nodes.models.types import Image
from orchestrator.storable import storable
from orchestrator.trail import Trail
from orchestrator.wording import count

TASK: Final = "task"
"""The sender of what the caller asked for. Stop phrases in such a message are not read."""

Flag = Literal["length", "refusal", "empty"]


@storable
@dataclass(frozen=True, slots=True)
class ToolUse:
    """A tool call together with its result, so that no history can hold one without the other.

    `arguments` is the JSON text that the tool was given. `failed` covers bad arguments, an error,
    a time-out and a person's rejection; `result` then says which.
    """

    id: str
    name: str
    arguments: str
    result: str
    failed: bool = False
    images: tuple[Image, ...] = ()


@storable
@dataclass(frozen=True, slots=True)
class ToolRound:
    """The tool calls of one model reply, and any `text` that came with them."""

    uses: tuple[ToolUse, ...]
    text: str = ""


@storable
@dataclass(frozen=True, slots=True)
class Recap:
    """An agent's summary of the first `covers` messages after the task, in its own view."""

    text: str
    covers: int


@storable
@dataclass(frozen=True, slots=True)
class Message:
    """One speaker's turn.

    `to` names who else may see it; None means everyone. `data` is its structured output, and
    `flag` says why it is not a whole answer. `rounds` and `recap` are the sender's own working,
    which other agents never see.
    """

    sender: str
    text: str
    to: tuple[str, ...] | None = None
    data: Any = None
    flag: Flag | None = None
    images: tuple[Image, ...] = ()
    rounds: tuple[ToolRound, ...] = ()
    recap: Recap | None = None

    @property
    def tool_uses(self) -> list[ToolUse]:
        """Every tool call that led to this message, in order."""
        return [use for tool_round in self.rounds for use in tool_round.uses]

    def visible_to(self, name: str) -> bool:
        """Whether it is public, or from or to `name`."""
        return self.to is None or name == self.sender or name in self.to

    def __str__(self) -> str:
        return f"{_heading(self)}: {self.text}"


@storable
class Chat(Trail[Message]):
    """A conversation whose first message is the task. Its versions share their past."""

    __slots__ = ()

    def __init__(self, task: str, *, images: Iterable[Image] = ()) -> None:
        if not isinstance(task, str):
            raise InputError(f"a chat starts from text, not from {type(task).__name__}")
        super().__init__(Message(TASK, task, images=tuple(images)))

    def say(
        self,
        sender: str,
        text: str,
        to: str | Iterable[str] | None = None,
        *,
        data: Any = None,
        flag: Flag | None = None,
        images: Iterable[Image] = (),
    ) -> Chat:
        """A new chat with one more message, in O(1). With `to`, only those named may see it."""
        if not isinstance(text, str):
            raise InputError(
                f"{sender!r} must say text, not {type(text).__name__}; pass other values as data="
            )
        if to is not None:
            to = recipients(to)
        return self.add(Message(sender, text, to, data, flag, tuple(images)))

    @property
    def task(self) -> str:
        """The text of the first message."""
        return self[0].text

    def by(self, name: str) -> list[Message]:
        """What `name` has said, oldest first."""
        return [message for message in self if message.sender == name]

    def view(self, name: str) -> Chat:
        """What `name` may see: no private message between others, and none of their working."""
        return Chat.of(
            replace(message, rounds=(), recap=None)
            if (message.rounds or message.recap) and message.sender != name
            else message
            for message in self
            if message.visible_to(name)
        )

    def spoken(self) -> tuple[str, str] | None:
        """The last sender and their text, for stop policies. None if that is a task."""
        last = self.last
        return None if self.previous is None or last.sender == TASK else (last.sender, last.text)

    def __str__(self) -> str:
        return "\n\n".join(map(str, self))

    def _repr_html_(self) -> str:
        from html import escape

        def row(message: Message) -> str:
            tools = "".join(
                f"<details><summary>{escape(use.name)}({escape(use.arguments)})</summary>"
                f"{escape(use.result)}</details>"
                for use in message.tool_uses
            )
            pictures = (
                f"<p><i>{count(len(message.images), 'image')}</i></p>" if message.images else ""
            )
            return (
                f"<dt><b>{escape(_heading(message))}</b></dt>"
                f'<dd style="white-space: pre-wrap">{tools}{escape(message.text)}{pictures}</dd>'
            )

        # The classes keep a notebook from typesetting what stands between two dollar signs.
        return f'<dl class="tex2jax_ignore mathjax_ignore">{"".join(map(row, self))}</dl>'


def recipients(to: str | Iterable[str]) -> tuple[str, ...]:
    """`to` in one order, so that a set gives the same message in every process."""
    return (to,) if isinstance(to, str) else tuple(sorted(to))


def as_chat(message: Chat | str) -> Chat:
    """A chat as it is, or a new one with `message` as its task."""
    if isinstance(message, Chat):
        return message
    if isinstance(message, str):
        return Chat(message)
    raise InputError(
        f"expected a Chat or a string, but got {type(message).__name__}; "
        "choose the part to pass with node(..., pick=)"
    )


def _heading(message: Message) -> str:
    private = "" if message.to is None else f" (privately, to {', '.join(message.to) or 'no one'})"
    return message.sender + private + (f" [{message.flag}]" if message.flag else "")
