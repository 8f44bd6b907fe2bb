"""What every scorer promises, and what it does around a call."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Literal

from orchestrator import Context, storable
from orchestrator.errors import InputError, OrchestratorError
from orchestrator.nodes.scorers.steps import split_steps
from orchestrator.tracing.spans import child_span

ScorerRole = Literal["outcome", "process"]


class ScorerError(OrchestratorError):
    """One solution could not be scored. No score is ever made up in its place."""


class ScorerSetupError(InputError):
    """A scorer's model or settings are wrong, so that every call would fail."""

    fatal = True


@storable
@dataclass(frozen=True, slots=True)
class SolutionScore:
    """How likely a solution's answer, and each of its steps, is to be right: each from 0 to 1.

    A scorer leaves out what it does not rate. `calls` and `tokens` are what the rating took.
    """

    outcome: float | None = None
    steps: tuple[float, ...] | None = None
    tokens: int = 0
    calls: int = 1


class Scorer(ABC):
    """Rates solutions. A new kind implements `rate`, and may be shared by any number of runs."""

    def __init__(self, name: str, **settings: Any) -> None:
        self.name = name
        self.identity = {"kind": type(self).__name__, "name": name, **settings}
        """All that shapes the scores, as JSON. Not an address or a key, which may change."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    async def score(self, question: str, solution: str) -> SolutionScore:
        """Rate `solution`, whose steps are those of `split_steps`. Call it for many at once.

        In a run the call is an effect, so a resume or replay does not repeat it. Raises
        `ScorerError` for a wrong number of step scores, or a score that is not from 0 to 1.
        """
        steps = split_steps(solution)
        if not steps:
            raise ScorerError("an empty solution cannot be scored")
        return await self._recorded(question, solution, steps)

    @abstractmethod
    async def rate(self, question: str, solution: str, steps: tuple[str, ...]) -> SolutionScore:
        """Do the rating. Never cut the solution short: its end holds the answer."""

    async def _recorded(
        self, question: str, solution: str, steps: tuple[str, ...]
    ) -> SolutionScore:
        async def call(key: object = None) -> SolutionScore:
            with child_span(f"score {self.name}", {"orchestrator.scorer": self.name}):
                return self._checked(await self.rate(question, solution, steps), len(steps))

        if (ctx := Context.current()) is None:
            return await call()
        request = {**self.identity, "question": question, "solution": solution}
        score: SolutionScore = await ctx.effect("score", call, request=request, type=SolutionScore)
        return score

    def _checked(self, score: SolutionScore, steps: int) -> SolutionScore:
        if score.steps is not None and len(score.steps) != steps:
            raise ScorerError(f"{self.name} gave {len(score.steps)} scores for {steps} steps")
        for value in (score.outcome, *(score.steps or ())):
            if value is not None and not 0 <= value <= 1:
                raise ScorerError(f"{self.name} gave the score {value}, which is not from 0 to 1")
        return score


def sigmoid(logit: float) -> float:
    """1 / (1 + e^-x), with no overflow."""
    small = math.exp(-abs(logit))
    return 1 / (1 + small) if logit >= 0 else small / (1 + small)


def check_scale(scale: float, offset: float) -> None:
    if not (0 < scale < math.inf and math.isfinite(offset)):
        raise ScorerSetupError(f"scale must be above 0 and offset finite, not {scale} and {offset}")
