"""The message that travels round the graph: a role-play so far."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import islice
from typing import Final

from orchestrator import InputError, storable
from orchestrator.graphs.camel import rules
from orchestrator.graphs.camel.rules import Flaw, RoleType, Termination
from orchestrator.nodes import Chat, Message, Reply, flag_of

SPECIFIER: Final = "specifier"
PLANNER: Final = "planner"
KICKOFF: Final = "kickoff"
EXTRACTOR: Final = "extractor"

_SIDES = frozenset(RoleType)
_REPLY_FLAWS = {"length": Flaw.CUT, "refusal": Flaw.REFUSAL}


@storable
@dataclass(frozen=True, slots=True)
class CriticChoice:
    """How a message was chosen. `picked` counts from 1, and is None for a person's own message.

    `reasons` has a model critic's replies. `fallback` says that none of them named a proposal, so
    that the pick was random.
    """

    proposals: tuple[str, ...]
    picked: int | None
    reasons: tuple[str, ...] = ()
    fallback: bool = False


@storable
@dataclass(frozen=True, slots=True)
class MessageNotes:
    """A message's `data`. `calls` and `tokens` include rejected proposals and the critic."""

    calls: int = 0
    tokens: int = 0
    flags: tuple[Flaw, ...] = ()
    choice: CriticChoice | None = None

    @classmethod
    def paying_for(cls, *replies: Reply, choice: CriticChoice | None = None) -> MessageNotes:
        tokens = sum(reply.input_tokens + reply.output_tokens for reply in replies)
        return cls(len(replies), tokens, choice=choice)


@storable
@dataclass(frozen=True, slots=True)
class RolePlay:
    """A role-play so far. `RolePlay.begin` makes one; the graph gives it back with an `ending`.

    `chat` has the idea, then what the specifier, the planner and the kickoff said, then the
    messages of "user" and "assistant". With `code`, the roles are a language and a domain.
    """

    chat: Chat
    assistant: str
    user: str
    code: bool = False
    proposals: tuple[Reply, ...] = ()
    """What the critic is about to choose from."""
    ending: Termination | None = None

    @classmethod
    def begin(cls, idea: str, *, assistant: str, user: str, code: bool = False) -> RolePlay:
        """The state from which a role-play starts. Raises `InputError` for an empty text."""
        given = {"task": idea, "assistant's role": assistant, "user's role": user}
        for name, text in given.items():
            if not text.strip():
                raise InputError(f"the {name} is empty; say in a few words what it is")
        return cls(Chat(idea.strip()), assistant.strip(), user.strip(), code)

    @property
    def idea(self) -> str:
        """The task as it was given, before the specifier."""
        return self.chat.task

    @property
    def task(self) -> str:
        """The specified task, or else the idea."""
        return self._said_by(SPECIFIER) or self.idea

    @property
    def plan(self) -> str | None:
        """The planner's subtasks, if it has spoken."""
        return self._said_by(PLANNER)

    @property
    def brief(self) -> str:
        """What the agents are told to do: the task, then any plan."""
        return "\n".join(filter(None, (self.task, self.plan)))

    @property
    def solution(self) -> str | None:
        """What the extractor wrote, if it ran."""
        return self.chat.last.text if self.chat.last.sender == EXTRACTOR else None

    @property
    def messages(self) -> list[Message]:
        """What the two agents said, in order."""
        return [message for message in self.chat if message.sender in _SIDES]

    def role(self, side: RoleType) -> str:
        """The role that `side` plays."""
        return self.user if side is RoleType.USER else self.assistant

    def spoken(self) -> tuple[str, str] | None:
        """The latest speaker and their text, for stop policies and the terminal."""
        return None if self.chat.last.sender == KICKOFF else self.chat.spoken()

    def say(self, sender: str, reply: Reply, notes: MessageNotes | None = None) -> RolePlay:
        """This role-play with one more message, whose faults are flagged in its notes."""
        notes = MessageNotes.paying_for(reply) if notes is None else notes
        flags = [_REPLY_FLAWS[reply.finish]] if reply.finish in _REPLY_FLAWS else []
        if sender in _SIDES:
            recent = islice(reversed(self.chat), rules.THANKS_IN_A_ROW)
            before = [message.text for message in recent if message.sender in _SIDES]
            flags += rules.flags(RoleType(sender), reply.text, before[::-1])
        data = replace(notes, flags=tuple(flags))
        chat = self.chat.say(str(sender), reply.text, data=data, flag=flag_of(reply))
        return replace(self, chat=chat, proposals=())

    def end(self, ending: Termination) -> RolePlay:
        """This state, ended for that reason."""
        return replace(self, ending=ending, proposals=())

    def _said_by(self, sender: str) -> str | None:
        return next((said.text.strip() for said in self.chat if said.sender == sender), None)


def ended(play: RolePlay) -> bool:
    return play.ending is not None
