"""Easy or hard: a pure function of the pool and the calibration."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from orchestrator import storable
from orchestrator.graphs.magicore.calibration import Calibration
from orchestrator.graphs.magicore.chains import Chain, clusters, rounded, weight, weighted_vote

GateMode = Literal["auto", "always", "never"]


@storable
@dataclass(frozen=True, slots=True)
class GateRecord:
    """A route, the numbers behind it, and the `answer` that a vote would give at this point.

    `quality` is the mean reward of the `majority` answer and `z` its distance from the
    calibration's mean. Entropy and confidence are None for a scorer that is not in use.
    """

    hard: bool
    answer: str | None = None
    answers: int = 0
    majority: str | None = None
    quality: float | None = None
    z: float | None = None
    orm_entropy: float | None = None
    orm_confidence: float | None = None
    prm_entropy: float | None = None
    prm_confidence: float | None = None


def entropy(weights: Sequence[float]) -> float:
    """The entropy, in nats, of the distribution in proportion to `weights`."""
    total = sum(weights)
    shares = [part / total for part in weights]
    return abs(sum(share * math.log(share) for share in shares if share))


def confidence(entropy: float) -> float:
    """1 when all weight is on one answer, and 0.5 when it is spread evenly over three."""
    return 2 / (1 + math.exp(entropy))


def assess(
    pool: Sequence[Chain],
    calibration: Calibration | None = None,
    *,
    threshold: float = 0.5,
    mode: GateMode = "auto",
) -> GateRecord:
    """Hard when the majority answer's quality is below the mean and a scorer is not confident.

    Without a calibration only confidence is tested. A pool with no answer at all is hard.
    """
    groups, winner = clusters(pool), weighted_vote(pool)
    if winner is None:
        return GateRecord(hard=mode != "never")
    majority = max(groups, key=lambda group: (len(group), weight(group)))
    quality = fmean(chain.reward for chain in majority)
    orm = _spread([[chain.outcome for chain in group] for group in groups])
    prm = _spread([[chain.process for chain in group] for group in groups])

    poor = calibration is None or rounded(quality) < rounded(calibration.mean)
    # Compared as entropy, with a margin, because three equal clusters sit exactly on the line.
    line = math.log(2 / threshold - 1) + 1e-9
    unsure = any(spread is not None and spread > line for spread in (orm, prm))
    return GateRecord(
        hard=poor and unsure if mode == "auto" else mode == "always",
        answer=winner.answer,
        answers=len(groups),
        majority=majority[0].answer,
        quality=quality,
        z=calibration.z(quality) if calibration else None,
        orm_entropy=orm,
        orm_confidence=None if orm is None else confidence(orm),
        prm_entropy=prm,
        prm_confidence=None if prm is None else confidence(prm),
    )


def _spread(scores_by_answer: list[list[float | None]]) -> float | None:
    if all(score is None for scores in scores_by_answer for score in scores):
        return None
    weights = [sum(score or 0.0 for score in scores) for scores in scores_by_answer]
    return entropy(weights if any(weights) else [len(scores) for scores in scores_by_answer])
