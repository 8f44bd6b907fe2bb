"""The five things that an agent can do, and how each reads in a transcript."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, Self, get_args

from pydantic import create_model, model_validator

from orchestrator import InputError, storable
from orchestrator.graphs.sotopia.profiles import Record

ActionType = Literal["speak", "non-verbal communication", "action", "none", "leave"]
ACTION_TYPES: tuple[ActionType, ...] = get_args(ActionType)

_RENDERED: dict[ActionType, str] = {
    "speak": 'said: "{}"',
    "non-verbal communication": "[non-verbal communication] {}",
    "action": "[action] {}",
    "none": "did nothing",
    "leave": "left the conversation",
}
_PRIVATE_PREFIX = re.compile(r"^\s*(?:\[private to \[.*?\]\]\s*)?")


def takes_argument(action_type: ActionType) -> bool:
    """Whether an action of this type has words of its own."""
    return "{}" in _RENDERED[action_type]


@storable
class Action(Record):
    """One thing that a character says or does."""

    action_type: ActionType
    argument: str

    @model_validator(mode="before")
    @classmethod
    def _drop_unused_argument(cls, value: Any) -> Any:
        if isinstance(value, dict) and value.get("action_type") in ("none", "leave"):
            return {**value, "argument": ""}
        return value

    @property
    def text(self) -> str:
        """The action as a transcript shows it, after the character's name."""
        return _RENDERED[self.action_type].format(self.argument)

    @classmethod
    def from_text(cls, text: str) -> Self:
        """The reverse of `text`. The type comes from the whole or its start, never from within."""
        text = _PRIVATE_PREFIX.sub("", text)
        for action_type, form in _RENDERED.items():
            before, slot, after = form.partition("{}")
            if text.startswith(before) if slot else text.rstrip() == form:
                return cls(
                    action_type=action_type, argument=text[len(before) :].removesuffix(after)
                )
        raise InputError(f"{text[:60]!r} is none of the five actions")


NOTHING = Action(action_type="none", argument="")


class _Choice(Action):
    @model_validator(mode="after")
    def _has_words(self) -> Self:
        if takes_argument(self.action_type) and not self.argument.strip():
            raise ValueError(f"{self.action_type!r} needs an argument that is not empty")
        return self


def one_of(allowed: tuple[ActionType, ...]) -> Any:
    """The type whose values are `allowed`."""
    return Literal[allowed]


@cache
def action_form(allowed: tuple[ActionType, ...]) -> type[Action]:
    """The reply that a model must give when only `allowed` is open to it."""
    return create_model("Action", __base__=_Choice, action_type=(one_of(allowed), ...))


@storable
@dataclass(frozen=True, slots=True)
class Move:
    """An action, and the seat that took it."""

    seat: int
    action: Action


Moves = tuple[Move, ...]
"""One turn: the moves of those who were on turn, in seat order."""


def visible_moves(moves: Moves) -> list[Move]:
    """The moves that anyone can observe: all but `none`."""
    return [move for move in moves if move.action.action_type != "none"]


def observed(index: int, moves: Moves, names: Sequence[str]) -> str:
    """What everyone observes after a turn. `index` counts from 0."""
    text = ";".join(f"{names[move.seat]} {move.action.text}" for move in visible_moves(moves))
    return f"Turn #{index}: {text}\n"
