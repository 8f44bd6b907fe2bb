"""The benchmark's statistics: the model-by-partner matrix and the hard subset.

Episodes of one scenario are not independent, so each figure is first averaged within a scenario,
with its seats weighted equally, and its interval is over the scenarios' means.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable
from dataclasses import dataclass
from os import PathLike
from statistics import fmean
from typing import Any, Literal, Self, TypeVar

from pydantic import AliasChoices, Field, model_validator

from orchestrator.graphs.sotopia.dimensions import OVERALL, overall
from orchestrator.graphs.sotopia.logs import Log
from orchestrator.graphs.sotopia.profiles import Id, Record
from orchestrator.graphs.study import Estimate, mean, read_rows

HARD_SIZE = 20
SUBSETS = {"cooperative": "mutual", "competitive": "craigslist"}
"""The word in a scenario's codename that puts it in each subset."""

Role = tuple[str, int]
"""A scenario's id and a seat in it."""

Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True, slots=True)
class Performance:
    """How the player in one seat of one episode scored."""

    episode: str
    scenario: str
    seat: int
    model: str
    partner: str
    """The other model in the scene, however many seats it has; in self-play, the same one."""
    scores: dict[str, float]

    @property
    def role(self) -> Role:
        return self.scenario, self.seat


@dataclass(frozen=True, slots=True)
class Outcome:
    """The little of an episode that statistics need."""

    episode: str
    scenario: str
    codename: str
    players: tuple[str, ...]
    judge: str
    status: Literal["scored", "missing", "failed"]
    performances: tuple[Performance, ...]
    """One for each seat if the episode was scored, and none otherwise."""

    @classmethod
    def of(cls, log: Log) -> Self:
        players, by_seat = log.players, [] if log.failure else log.scores or []
        performances = tuple(
            Performance(
                log.episode_id,
                log.environment_id,
                seat,
                players[seat],
                " + ".join(sorted(set(players) - {players[seat]})) or players[seat],
                {**scores, OVERALL: overall(scores)},
            )
            for seat, scores in enumerate(by_seat)
        )
        return cls(
            log.episode_id,
            log.environment_id,
            str(getattr(log, "codename", "")),
            players,
            log.judge,
            "failed" if log.failure else "scored" if by_seat else "missing",
            performances,
        )


def performances(outcomes: Iterable[Outcome]) -> list[Performance]:
    return [performance for outcome in outcomes for performance in outcome.performances]


def matrix(played: Iterable[Performance], key: str) -> dict[tuple[str, str], Estimate]:
    """Each model's score on one dimension against each partner, by `(model, partner)`."""
    cells = _grouped(played, key, lambda one: (one.model, one.partner))
    return {cell: mean(_scenario_means(group, key).values()) for cell, group in cells.items()}


def standings(played: Iterable[Performance], key: str) -> dict[str, Estimate]:
    """Each model's headline score on one dimension: the mean of its cells."""
    found = {}
    for model, own in _grouped(played, key, lambda one: one.model).items():
        partners = _grouped(own, key, lambda one: one.partner).values()
        cells = [_scenario_means(group, key) for group in partners]
        value = fmean(fmean(cell.values()) for cell in cells)
        scenarios = dict.fromkeys(scenario for cell in cells for scenario in cell)
        means = [fmean(cell[s] for cell in cells if s in cell) for s in scenarios]
        # Where a cell lacks a scenario the two means differ, and only the spread is wanted.
        shift = value - fmean(means)
        found[model] = mean(each + shift for each in means)
    return found


def hardest(played: Iterable[Performance], size: int = HARD_SIZE) -> list[Role]:
    """The roles with the lowest mean goal score over all models. Ties go by id, then seat."""
    means = {
        role: fmean(
            fmean(one.scores["goal"] for one in own)
            for own in _grouped(group, "goal", lambda one: one.model).values()
        )
        for role, group in _grouped(played, "goal", lambda one: one.role).items()
    }
    return sorted(means, key=lambda role: (means[role], role))[:size]


class _HardRow(Record):
    env_id: Id = Field(validation_alias=AliasChoices("env_id", "environment_id", "scenario"))
    seat: int = Field(ge=0, validation_alias=AliasChoices("seat", "agent_index"))


class _HardRows(Record):
    """A row of a table, or the reference's one record of two lists."""

    rows: list[_HardRow]

    @model_validator(mode="before")
    @classmethod
    def _either_shape(cls, row: dict[str, Any]) -> dict[str, Any]:
        if "environments" not in row:
            return {"rows": [row]}
        pairs = zip(row["environments"], row.get("agent_index") or (), strict=True)
        return {"rows": [{"env_id": env_id, "seat": seat} for env_id, seat in pairs]}


def read_hard(path: str | PathLike[str], roles: Collection[Role]) -> tuple[list[Role], list[str]]:
    """A file's roles whose scenario is among `roles`, and the ids of the scenarios that are not."""
    scenarios = {scenario for scenario, _ in roles}
    known: dict[Role, None] = {}
    unknown: dict[str, None] = {}
    for place, entry in read_rows(path, _HardRows).located():
        for row in entry.rows:
            if row.env_id not in scenarios:
                unknown[row.env_id] = None
            elif (row.env_id, row.seat) in roles:
                known[row.env_id, row.seat] = None
            else:
                raise place.error(f"there is no seat {row.seat}; seats count from 0", field="seat")
    return list(known), list(unknown)


def _grouped(
    played: Iterable[Performance], key: str, by: Callable[[Performance], Key]
) -> dict[Key, list[Performance]]:
    groups = defaultdict(list)
    for one in played:
        if key in one.scores:
            groups[by(one)].append(one)
    return groups


def _scenario_means(played: Iterable[Performance], key: str) -> dict[str, float]:
    seat_means = defaultdict(list)
    for (scenario, _), group in _grouped(played, key, lambda one: one.role).items():
        seat_means[scenario].append(fmean(one.scores[key] for one in group))
    return {scenario: fmean(means) for scenario, means in seat_means.items()}
