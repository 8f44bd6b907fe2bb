"""The messages that travel through the graph."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from orchestrator import InputError, storable
from orchestrator.graphs.magicore.calibration import Calibration
from orchestrator.graphs.magicore.chains import Chain
from orchestrator.graphs.magicore.gate import GateRecord
from orchestrator.nodes.answers import AnswerKind

MAX_QUESTION_CHARS = 200_000


@storable
@dataclass(frozen=True, slots=True)
class Problem:
    """A question as the models see it. A choice's `options` are its texts, lettered from A."""

    question: str
    kind: AnswerKind = "math"
    options: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not self.question.strip():
            raise InputError("the question is empty")
        if len(self.question) > MAX_QUESTION_CHARS:
            raise InputError(f"a question can have at most {MAX_QUESTION_CHARS:,} characters")


@storable
@dataclass(frozen=True, slots=True)
class DroppedChain:
    """A chain that was not written or not scored, and why."""

    round: int
    index: int
    error: str


@storable
@dataclass(frozen=True, slots=True)
class Attempt:
    """All that is known of one problem so far.

    As the graph's input it may bring a calibration, and first-round chains that are already
    scored, which are then not drawn again. `pool` holds the ids of the chains that vote.
    """

    problem: Problem
    calibration: Calibration | None = None
    chains: tuple[Chain, ...] = ()
    dropped: tuple[DroppedChain, ...] = ()
    pool: tuple[str, ...] = ()
    gates: tuple[GateRecord, ...] = ()

    @property
    def voters(self) -> list[Chain]:
        """The chains that are in the pool now."""
        by_id = {chain.id: chain for chain in self.chains}
        return [by_id[chain_id] for chain_id in self.pool]

    def first_round(self) -> Attempt:
        """The samples alone, to start another method from."""
        return Attempt(
            self.problem,
            chains=tuple(chain for chain in self.chains if not chain.round),
            dropped=tuple(lost for lost in self.dropped if not lost.round),
        )


@storable
@dataclass(frozen=True, slots=True)
class ChainDraft:
    """One chain on its way through the roles. `source` is the chain that it rewrites."""

    problem: Problem
    chain: Chain
    source: Chain | None = None


@storable
@dataclass(frozen=True, slots=True)
class Solved:
    """The result. `answer` is None if every chain abstained; `weights` are those of the vote."""

    answer: str | None
    best: Chain | None
    weights: dict[str, float]
    stop: Literal["easy", "round limit"]
    attempt: Attempt

    @property
    def rounds(self) -> int:
        """How many times the pool was refined."""
        return len(self.attempt.gates) - 1
