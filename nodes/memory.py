"""What an agent's model is shown of a long chat. The chat itself is never shortened.

Policies keep or drop whole messages, and a message holds its tool calls with their results, so the
two are never parted.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from orchestrator.errors import InputError
from orchestrator.nodes.chat import TASK, Message, Recap
from orchestrator.nodes.models.types import Turn
from orchestrator.nodes.replies import answer
from orchestrator.nodes.turns import labelled, to_turns

if TYPE_CHECKING:
    from orchestrator.nodes.models import Model

_SUMMARISE = (
    "You keep the notes of a long conversation. Rewrite the notes so that they also cover the new "
    "messages. Keep names, figures, decisions, tool results and open questions. Be brief, and "
    "reply with the notes alone."
)


@dataclass(frozen=True, slots=True)
class Remembered:
    """The messages to show, and any new summary for the agent to keep on its reply."""

    messages: Sequence[Message]
    recap: Recap | None = None


class Memory(Protocol):
    """A policy for `Agent(memory=)`."""

    async def select(self, messages: Sequence[Message], name: str, model: Model) -> Remembered:
        """Choose from all the `messages` that the agent `name` may see. The first is the task."""


@dataclass(frozen=True, slots=True)
class Window:
    """Show the task and the latest `messages`, or as many as fit in `tokens`, or the fewer of both.

    The newest message and the newest task are always shown, and a note says how many are left out.
    `tokens` covers the history, so leave room for instructions, tools and the reply.
    """

    messages: int | None = None
    tokens: int | None = None

    def __post_init__(self) -> None:
        limits = [limit for limit in (self.messages, self.tokens) if limit is not None]
        if not limits or min(limits) < 1:
            raise InputError("Window needs messages= or tokens=, of 1 or more")

    async def select(self, messages: Sequence[Message], name: str, model: Model) -> Remembered:
        """The task and the latest messages that fit."""

        def shown(kept: int) -> Sequence[Message]:
            return _shortened(messages, len(messages) - 1 - kept, "are left out.")

        kept = min(len(messages) - 1, self.messages or len(messages))
        if self.tokens is not None:
            # Doubling, then halving, so that the cost follows the window and not the whole chat.
            fits, too_many = min(1, kept), kept + 1
            while too_many - fits > 1:
                trial = min(2 * fits, (fits + too_many) // 2)
                if await model.count_tokens(to_turns(shown(trial), name)) <= self.tokens:
                    fits = trial
                else:
                    too_many = trial
            kept = fits
        return Remembered(shown(kept))


@dataclass(frozen=True, slots=True)
class Summary:
    """Show the task, a model's summary of older messages, and the latest ones word for word.

    Whenever `keep + every` messages stand outside the summary, all but the latest `keep` are folded
    into it, `every` or more at a call. It travels on the agent's own reply, so each message is
    summarised once, across resumes and conversation turns too. `model` defaults to the agent's.
    """

    keep: int = 10
    every: int = 10
    model: Model | None = None
    max_tokens: int | None = None

    def __post_init__(self) -> None:
        if min(self.keep, self.every) < 1:
            raise InputError("Summary needs keep= and every= of 1 or more")

    async def select(self, messages: Sequence[Message], name: str, model: Model) -> Remembered:
        """The task, the summary and the latest messages. Brings the summary up to date first."""
        stored = next(
            (past.recap for past in reversed(messages) if past.recap and past.sender == name),
            Recap("", 0),
        )
        older = len(messages) - 1 - self.keep
        # A summary that covers more than there is was made for a chat that has since been edited.
        recap = stored if stored.covers < len(messages) - 1 else Recap("", 0)
        while (waiting := older - recap.covers) >= self.every:
            covers = older if waiting < 2 * self.every else recap.covers + self.every
            new = "\n\n".join(_with_tools(m, name) for m in messages[1 + recap.covers : 1 + covers])
            request = (
                f"Task: {messages[0].text}\n\nNotes so far: {recap.text or '(none)'}\n\n"
                f"New messages:\n\n{new}"
            )
            turns = [Turn("system", _SUMMARISE), Turn("user", request)]
            notes = await answer(
                self.model or model, turns, max_tokens=self.max_tokens, stream=False
            )
            recap = Recap(notes, covers)
        shown = _shortened(messages, recap.covers, f"in summary: {recap.text}")
        return Remembered(shown, recap if recap != stored else None)


def _shortened(messages: Sequence[Message], dropped: int, note: str) -> Sequence[Message]:
    """`messages` with `note` in place of the `dropped` that follow the task."""
    if not dropped:
        return messages
    # In a lasting conversation every turn brings a task, and the newest is the one being worked on.
    newest = next((i for i in range(len(messages) - 1, 0, -1) if messages[i].sender == TASK), 0)
    rescued = [messages[newest]] if 0 < newest <= dropped else []
    gap = Message(TASK, f"[{dropped - len(rescued)} earlier message(s) {note}]")
    return [messages[0], gap, *rescued, *messages[1 + dropped :]]


def _with_tools(message: Message, name: str) -> str:
    uses = message.tool_uses if message.sender == name else []
    lines = [f"({use.name} {use.arguments} gave: {use.result})" for use in uses]
    return "\n".join([*lines, labelled(message)])
