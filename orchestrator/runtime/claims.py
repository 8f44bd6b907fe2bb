"""Stable names for what a node does while it runs: effects, questions and nested runs.

A node that starts again does the same things in the same order, so the name of each is what it
is plus how many like it came before. Work inside an effect, or inside one item of a `gather`,
counts apart, because it may be skipped or may overlap with other work. So do the later effects of
an asyncio task that the node starts by itself, as their order among others is a matter of timing.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from heapq import heappop, heappush
from random import Random
from typing import Any, NamedTuple

from orchestrator.runtime.activation import Activation, label
from orchestrator.runtime.signals import Halt, Suspended, asyncio_task

_WITHIN: ContextVar[tuple[Activation, str, object] | None] = ContextVar("within", default=None)


class Claim(NamedTuple):
    id: str
    kind: tuple[str, ...]
    occurrence: int


@dataclass(slots=True)
class Strand:
    """A task that a node has started, known by the order in which such tasks reach an effect."""

    id: str
    begun: bool = False
    """False until an effect has succeeded, so that another task's try at it has the same name."""


class Claims:
    __slots__ = ("_counts", "_returned", "random", "results", "signalled", "strands")

    def __init__(self) -> None:
        self.results: dict[str, Any] = {}  # finished effects by id, which a retry does not repeat
        self.signalled: set[str] = set()  # the effects inside which a signal was raised
        self.reset()

    def reset(self) -> None:
        self.random: Random | None = None
        self.strands: dict[object, Strand] = {}
        self._counts: dict[tuple[str, ...], int] = {}
        self._returned: dict[tuple[str, ...], list[int]] = {}

    def take(self, kind: tuple[str, ...]) -> int:
        if returned := self._returned.get(kind):
            return heappop(returned)
        occurrence = self._counts.get(kind, 0)
        self._counts[kind] = occurrence + 1
        return occurrence

    def give_back(self, claim: Claim) -> None:
        """After a failure, so that the node's next try at it has the same name."""
        heappush(self._returned.setdefault(claim.kind, []), claim.occurrence)


def claims_of(activation: Activation) -> Claims:
    if activation.claims is None:
        activation.claims = Claims()
    return activation.claims


def part_of(activation: Activation) -> str:
    """The effect or the item of a `gather` that the running code is in, or ""."""
    outer = _WITHIN.get()
    return outer[1] if outer is not None and outer[0] is activation else ""


def claim(activation: Activation, *what: str) -> Claim:
    kind = (part_of(activation), *what)
    occurrence = claims_of(activation).take(kind)
    return Claim(label(activation.key, *kind, occurrence), kind, occurrence)


def strand_of(activation: Activation, effect: str) -> Strand | None:
    """None in the task that the engine runs this work in."""
    outer, task = _WITHIN.get(), asyncio_task()
    if task is (outer[2] if outer is not None and outer[0] is activation else activation.task):
        return None
    strands = claims_of(activation).strands
    if task not in strands:
        strands[task] = Strand(claim(activation, "strand", effect).id)
    return strands[task]


def note_signal(activation: Activation, error: BaseException) -> None:
    """Remember a stop or a suspension that is on its way into a node's code.

    That code may swallow it, as `asyncio.gather(return_exceptions=True)` does. What the node or
    the effect then returns or raises is not its outcome.
    """
    if isinstance(error, Halt | Suspended):
        activation.signals = activation.signals or []
        activation.signals.append(error)
        claims_of(activation).signalled.add(part_of(activation))


@contextmanager
def within(activation: Activation, part: str) -> Iterator[None]:
    token = _WITHIN.set((activation, part, asyncio_task()))
    try:
        yield
    finally:
        _WITHIN.reset(token)
