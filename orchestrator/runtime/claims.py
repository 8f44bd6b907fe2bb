"""Stable names for what a node does while it runs: effects, questions and nested runs.

A node that starts again does the same things in the same order, so the name of each is what it
is plus how many like it came before. Work inside an effect, or inside one item of a `gather`,
counts apart, because it may be skipped or may overlap with other work.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from heapq import heappop, heappush
from random import Random
from typing import Any, NamedTuple

from orchestrator.runtime.activation import Activation, label

_WITHIN: ContextVar[tuple[Activation, str] | None] = ContextVar("within", default=None)


class Claim(NamedTuple):
    id: str
    kind: tuple[str, ...]
    occurrence: int


class Claims:
    __slots__ = ("_counts", "_returned", "random", "results")

    def __init__(self) -> None:
        self.results: dict[str, Any] = {}  # finished effects by id, which a retry does not repeat
        self.reset()

    def reset(self) -> None:
        self.random: Random | None = None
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


def claim(activation: Activation, *what: str) -> Claim:
    outer = _WITHIN.get()
    kind = (outer[1] if outer is not None and outer[0] is activation else "", *what)
    occurrence = claims_of(activation).take(kind)
    return Claim(label(activation.key, *kind, occurrence), kind, occurrence)


@contextmanager
def within(activation: Activation, part: str) -> Iterator[None]:
    token = _WITHIN.set((activation, part))
    try:
        yield
    finally:
        _WITHIN.reset(token)
