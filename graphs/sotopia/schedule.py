"""Which tasks a benchmark plays, and who sits where."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from orchestrator.graphs.sotopia.players import HUMAN
from orchestrator.graphs.sotopia.profiles import Task
from orchestrator.graphs.sotopia.scores import Role


@dataclass(frozen=True, slots=True)
class Match:
    """One episode to play: a task, and the model in each seat."""

    task: str
    scenario: str
    players: tuple[str, ...]
    repeat: int = 1
    fresh: bool = False
    """Whether it is played for a derived hard subset, apart from those that chose the subset."""

    @property
    def id(self) -> str:
        marks = [str(self.repeat)] * (self.repeat > 1) + ["hard"] * self.fresh
        return ":".join([self.task, "+".join(self.players), *marks])


def schedule(
    tasks: Sequence[Task],
    models: Sequence[str],
    partners: Sequence[str],
    *,
    repeats: int = 1,
    roles: Collection[Role] | None = None,
) -> list[Match]:
    """Every model in every seat (or only in `roles`), with each partner in all the other seats.

    A task's matches stand together, so that the first N of them are a balanced sample. No match
    has a person in two seats, since they would see both sides.
    """
    return [
        Match(task.id, task.scenario.env_id, lineup, repeat)
        for repeat in range(1, repeats + 1)
        for task in tasks
        for lineup in dict.fromkeys(_lineups(task, models, partners, roles))
        if lineup.count(HUMAN) < 2
    ]


def rematches(
    matches: Iterable[Match], roles: Collection[Role], models: Collection[str]
) -> list[Match]:
    """Fresh copies of the matches in which one of `models` has one of `roles`."""
    return [
        replace(match, fresh=True)
        for match in matches
        if any(
            (match.scenario, seat) in roles and player in models
            for seat, player in enumerate(match.players)
        )
    ]


def _lineups(
    task: Task, models: Sequence[str], partners: Sequence[str], roles: Collection[Role] | None
) -> Iterator[tuple[str, ...]]:
    seats = range(len(task.characters))
    for model in models:
        for partner in partners:
            for seat in seats:
                if roles is None or (task.scenario.env_id, seat) in roles:
                    yield tuple(model if other == seat else partner for other in seats)
