"""The record of one play of a task. It holds every secret, so no player is ever handed one."""

from __future__ import annotations

from typing import Any, Self

from orchestrator import storable
from orchestrator.graphs.sotopia.actions import Moves
from orchestrator.graphs.sotopia.dimensions import OVERALL, overall
from orchestrator.graphs.sotopia.profiles import Record, Task
from orchestrator.graphs.sotopia.rules import Ending, Rules
from orchestrator.graphs.sotopia.visibility import View, agent_view


@storable
class Verdict(Record):
    """The judge's word on one seat and one dimension."""

    reasoning: str
    score: int


@storable
class Judgement(Record):
    """For each seat, a verdict on every dimension."""

    verdicts: tuple[dict[str, Verdict], ...]

    def scores(self, seat: int) -> dict[str, float]:
        """That seat's score on each dimension."""
        return {key: verdict.score for key, verdict in self.verdicts[seat].items()}

    def overall(self, seat: int) -> float:
        """The mean of that seat's scores on the seven standard dimensions."""
        return overall(self.scores(seat))


@storable
class Episode(Record):
    """A task, its rules and what has happened so far. The graph plays on from where it stands."""

    task: Task
    rules: Rules = Rules()
    id: str = "episode"
    players: tuple[str, ...] = ()
    """The name of the model in each seat."""
    turns: tuple[Moves, ...] = ()
    endings: tuple[Ending, ...] = ()
    """Every end rule that held after the last turn."""
    failure: str | None = None
    """Why an agent could not act. A failed episode is not judged."""
    judge: str | None = None
    judgement: Judgement | None = None
    missing: str | None = None
    """Why the judge gave no judgement."""

    def changed(self, **fields: Any) -> Self:
        """A copy with these fields replaced."""
        return self.model_copy(update=fields)

    def reopened(self) -> Self:
        """The same turns with no outcome, to play on from or to judge again."""
        return self.changed(failure=None, judge=None, judgement=None, missing=None)

    @property
    def views(self) -> list[View]:
        """What each seat knows as the scene opens."""
        hints, omniscient = self.rules.hidden_hints, self.rules.omniscient
        return [
            agent_view(self.task, seat, hidden_hints=hints, omniscient=omniscient)
            for seat in range(len(self.task.characters))
        ]

    @property
    def scores(self) -> list[dict[str, float]] | None:
        """Each seat's scores with their `overall_score`, or None if there is no judgement."""
        if (judgement := self.judgement) is None:
            return None
        seats = range(len(judgement.verdicts))
        return [{**judgement.scores(seat), OVERALL: judgement.overall(seat)} for seat in seats]

    @property
    def problem(self) -> str | None:
        """Why there are no scores, if something went wrong."""
        if self.failure:
            return f"the episode failed: {self.failure}"
        return self.missing and f"the judgement is missing: {self.missing}"
