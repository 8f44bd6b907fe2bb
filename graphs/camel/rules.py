"""When a role-play ends, and how its messages go wrong. No model is involved."""

from __future__ import annotations

import re
from collections.abc import Sequence
from enum import StrEnum

from orchestrator import storable
from orchestrator.graphs.camel import protocol

MISSES_ALLOWED = 3
ECHO_OVERLAP = 0.8
FLAKE_WORDS = 60
THANKS_WORDS = 30
THANKS_IN_A_ROW = 4

_WORD = re.compile(r"\w+")
_PROMISE = re.compile(r"I(?: will|['\u2019]ll| am going to)\b", re.IGNORECASE)
_LIST_ITEM = re.compile(r"^[ \t]*+(?:[-*+•]|\d{1,3}[.)])[ \t]", re.MULTILINE)
_THANKS = re.compile(r"\b(?:thanks?|welcome|goodbye|bye)\b", re.IGNORECASE)


@storable
class RoleType(StrEnum):
    """Who speaks. The two may have the same role, so only this tells them apart."""

    USER = "user"
    ASSISTANT = "assistant"

    @property
    def out_of_context(self) -> Termination:
        """The ending for when this side's prompt is too long."""
        return Termination(f"RoleType.{self.name}: max_tokens_exceeded")


@storable
class Termination(StrEnum):
    """Why a role-play ended, spelled as in the published records. Done does not mean correct."""

    DONE = protocol.DONE
    NO_INSTRUCTION = "user_no_instruct_threshold"
    ROLE_FLIP = "assistant_instruct_threshold"
    MESSAGE_CAP = "max_num_messages"
    USER_TOKENS = "RoleType.USER: max_tokens_exceeded"
    ASSISTANT_TOKENS = "RoleType.ASSISTANT: max_tokens_exceeded"
    HUMAN_STOP = "human_stop"
    STOPPED = "stopped"
    """By a budget or another policy of the run."""
    ERROR = "error"

    @property
    def label(self) -> str:
        """The reason in plain words."""
        return _LABELS[self]


_LABELS = {
    Termination.DONE: "user said done",
    Termination.ROLE_FLIP: "role flip",
    Termination.NO_INSTRUCTION: "no instruction",
    Termination.MESSAGE_CAP: "message cap",
    Termination.USER_TOKENS: "user's token limit",
    Termination.ASSISTANT_TOKENS: "assistant's token limit",
    Termination.HUMAN_STOP: "stopped by the critic",
    Termination.STOPPED: "stopped",
    Termination.ERROR: "error",
}


@storable
class Flaw(StrEnum):
    """What is wrong with one message. Only a role flip ends the run."""

    ROLE_FLIP = "role_flip"
    REPEATED_INSTRUCTION = "repeated_instruction"
    FLAKE_REPLY = "flake_reply"
    ENDLESS_THANKS = "endless_thanks"
    NO_INSTRUCTION = "no_instruction"
    NO_SOLUTION_LABEL = "no_solution_label"
    NO_NEXT_REQUEST = "no_next_request"
    CUT = "cut"
    REFUSAL = "refusal"


FAILURE_MODES = (Flaw.ROLE_FLIP, Flaw.REPEATED_INSTRUCTION, Flaw.FLAKE_REPLY, Flaw.ENDLESS_THANKS)
"""The four that the paper names."""


def overlap(first: str, second: str) -> float:
    """The Jaccard similarity of two texts' word sets; 0 if either has no words."""
    these, those = set(_WORD.findall(first.lower())), set(_WORD.findall(second.lower()))
    return len(these & those) / len(these | those) if these and those else 0.0


def flags(side: RoleType, message: str, before: Sequence[str]) -> list[Flaw]:
    """The faults of `message`. `before` has the messages before it; the last three are enough."""
    if side is RoleType.USER:
        found = _user_flags(message)
    else:
        found = _assistant_flags(message, before[-1] if before else "")
    recent = [*before[1 - THANKS_IN_A_ROW :], message]
    if len(recent) == THANKS_IN_A_ROW and all(map(_is_thanks, reversed(recent))):
        found.append(Flaw.ENDLESS_THANKS)
    return found


def _user_flags(message: str) -> list[Flaw]:
    fine = protocol.read_instruction(message) or protocol.signals_done(message)
    return [] if fine else [Flaw.NO_INSTRUCTION]


def _assistant_flags(message: str, request: str) -> list[Flaw]:
    asked = protocol.read_instruction(request) or protocol.Instruction("")
    body = protocol.body(message)
    checks = {
        Flaw.ROLE_FLIP: any(_is_new(order, asked) for order in protocol.instruction_lines(message)),
        Flaw.REPEATED_INSTRUCTION: _echoes(body, asked.text) or _echoes(body, asked.with_input),
        Flaw.FLAKE_REPLY: _is_promise(body),
        Flaw.NO_SOLUTION_LABEL: not protocol.opens_with_solution(message),
        Flaw.NO_NEXT_REQUEST: not protocol.closes_with_next_request(message),
    }
    return [flag for flag, found in checks.items() if found]


def _echoes(text: str, original: str) -> bool:
    return overlap(text, original) >= ECHO_OVERLAP


def _is_new(order: str, asked: protocol.Instruction) -> bool:
    # An echo may fill several lines, or be one line with the answer below it.
    return not (_echoes(order, asked.text) or _echoes(order.partition("\n")[0], asked.text))


def _is_promise(body: str) -> bool:
    return (
        _PROMISE.match(body) is not None
        and len(body.split()) <= FLAKE_WORDS
        and not protocol.has_code(body)
        and _LIST_ITEM.search(body) is None
    )


def _is_thanks(message: str) -> bool:
    return (
        _THANKS.search(message) is not None
        and len(protocol.body(message).split()) <= THANKS_WORDS
        and not protocol.has_code(message)
    )
