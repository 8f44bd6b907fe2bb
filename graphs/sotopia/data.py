"""A folder of profiles in the published layout, and the tasks that it holds."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from random import Random
from typing import TypeVar

from pydantic import ValidationError

from orchestrator import InputError
from orchestrator.errors import problems
from orchestrator.graphs.sotopia.dimensions import DIMENSIONS, Dimension
from orchestrator.graphs.sotopia.profiles import (
    Character,
    Id,
    Ids,
    Pairs,
    Record,
    Relationship,
    Scenario,
    Task,
)
from orchestrator.graphs.study import Place, read_rows

SAMPLES = Path(__file__).parent / "samples"

_SUFFIXES = (".jsonl", ".json", ".csv", ".tsv", ".xlsx")

Row = TypeVar("Row", bound=Record)


class Combination(Record):
    """A task as the published file has it, by ids."""

    combo_id: Id
    env_id: Id
    agent_ids: Ids
    pairs: Pairs = ()


@dataclass(frozen=True)
class Profiles:
    """Characters, scenarios, relationships and tasks, each by its id and in the files' order."""

    characters: Mapping[str, Character]
    scenarios: Mapping[str, Scenario]
    relationships: Mapping[str, Relationship]
    tasks: Mapping[str, Task]

    def cast(self, scenario: str, characters: Sequence[str]) -> Task:
        """A new task, from a scenario's id or codename and characters' ids or names."""
        setting = self.scenario(scenario)
        cast = [
            _named("character", wanted, self.characters, ("name", "first_name"))
            for wanted in characters
        ]
        task_id = "+".join([setting.env_id, *(character.agent_id for character in cast)])
        return _task(task_id, setting, cast)

    def scenario(self, wanted: str) -> Scenario:
        """The scenario with this id or codename."""
        return _named("scenario", wanted, self.scenarios, ("codename",))

    def choose(
        self,
        task: str | None = None,
        scenario: str | None = None,
        characters: Sequence[str] = (),
        *,
        seed: int = 0,
    ) -> Task:
        """One task: by its id, or by its scenario and cast. What is left open is the first listed.

        A scenario with no listed task gets a cast drawn by `seed`.
        """
        if task and (scenario or characters):
            raise InputError("a task has its own scenario and characters; give one or the other")
        if task:
            return _named("task", task, self.tasks, ())
        listed = [one.scenario for one in self.tasks.values()] or list(self.scenarios.values())
        setting = self.scenario(scenario) if scenario else listed[0]
        if characters:
            return self.cast(setting.env_id, characters)
        own = (one for one in self.tasks.values() if one.scenario is setting)
        return next(own, None) or self.sample(setting, 1, seed=seed)[0]

    def sample(self, scenario: Scenario, count: int, *, seed: int = 0) -> list[Task]:
        """`count` new tasks, from pairs whose relationship and ages fit a two-seat scenario."""
        pairs = dict.fromkeys(
            (link.agent1_id, link.agent2_id)
            for link in self.relationships.values()
            if link.relationship == scenario.relationship
        )
        candidates = [
            pair
            for pair in sorted(pairs)
            if len(scenario.agent_goals) == len(pair)
            and all(
                low <= self.characters[agent_id].age <= high
                for agent_id, (low, high) in zip(pair, scenario.age_ranges, strict=False)
            )
        ]
        if len(candidates) < count:
            raise InputError(
                f"scenario {scenario.env_id!r} needs {count} casts of {len(scenario.agent_goals)}"
                f" with relationship {scenario.relationship:d} and fitting ages, and the"
                f" relationship profiles hold {len(candidates)}"
            )
        Random(f"{seed}:{scenario.env_id}").shuffle(candidates)
        return [self.cast(scenario.env_id, pair) for pair in candidates[:count]]


def load_profiles(folder: str | PathLike[str] | None = None) -> Profiles:
    """Read a folder of profiles, by default the model-written samples.

    A bad value, or an id that is repeated or leads nowhere, raises `InputError` with its file,
    row and field. The files of relationships and of tasks may be absent.
    """
    root = SAMPLES if folder is None else Path(folder)
    if not root.is_dir():
        raise InputError(f"there is no folder of profiles at {root}")
    characters = {row.agent_id: row for _, row in _table(root, "agent_profiles", Character)}
    scenarios = {row.env_id: row for _, row in _table(root, "environment_profiles", Scenario)}

    relationships = {}
    for place, link in _table(root, "relationship_profiles", Relationship, needed=False):
        _referred(characters, link.agent1_id, "character", place, "agent1_id")
        _referred(characters, link.agent2_id, "character", place, "agent2_id")
        relationships[link.relationship_id] = link

    tasks = {}
    for place, combo in _table(root, "env_agent_combo_storages", Combination, needed=False):
        scenario = _referred(scenarios, combo.env_id, "scenario", place, "env_id")
        cast = [_referred(characters, i, "character", place, "agent_ids") for i in combo.agent_ids]
        try:
            tasks[combo.combo_id] = _task(combo.combo_id, scenario, cast, combo.pairs)
        except InputError as error:
            raise place.error(str(error), field="agent_ids") from error
    return Profiles(characters, scenarios, relationships, tasks)


def load_dimensions(path: str | PathLike[str] | None = None) -> tuple[Dimension, ...]:
    """The paper's seven dimensions, then those in a table of key, low, high and description."""
    known = {dimension.key: dimension for dimension in DIMENSIONS}
    for place, dimension in read_rows(path, Dimension).located() if path else ():
        if known.setdefault(dimension.key, dimension) is not dimension:
            raise place.error(f"there is already a dimension {dimension.key!r}", field="key")
    return tuple(known.values())


def _table(
    folder: Path, stem: str, row_type: type[Row], *, needed: bool = True
) -> Iterator[tuple[Place, Row]]:
    """The rows of the one file called `stem`. A row's first field is its id."""
    files = sorted(
        path
        for path in folder.iterdir()
        if path.stem.lower() == stem and path.suffix.lower() in _SUFFIXES
    )
    if len(files) > 1:
        raise InputError(f"{folder} has both {files[0].name} and {files[1].name}; keep one")
    if needed and not files:
        raise InputError(f"{folder} has no {stem}.jsonl (or {', '.join(_SUFFIXES[1:])})")
    key, seen = next(iter(row_type.model_fields)), set()
    for place, row in read_rows(files[0], row_type).located() if files else ():
        if (row_id := getattr(row, key)) in seen:
            raise place.error(f"the id {row_id!r} is used twice", field=key)
        seen.add(row_id)
        yield place, row


def _referred(rows: Mapping[str, Row], row_id: str, kind: str, place: Place, field: str) -> Row:
    if row_id not in rows:
        raise place.error(f"no {kind} has the id {row_id!r}", field=field)
    return rows[row_id]


def _task(task_id: str, scenario: Scenario, cast: Sequence[Character], pairs: Pairs = ()) -> Task:
    try:
        return Task(id=task_id, scenario=scenario, characters=tuple(cast), pairs=pairs)
    except ValidationError as error:
        raise InputError(problems(error)) from None


def _named(kind: str, wanted: str, rows: Mapping[str, Row], names: Sequence[str]) -> Row:
    if wanted in rows:
        return rows[wanted]
    matches = [
        row_id
        for row_id, row in rows.items()
        if wanted.casefold() in (getattr(row, name).casefold() for name in names)
    ]
    if len(matches) == 1:
        return rows[matches[0]]
    if matches:
        raise InputError(f"{wanted!r} fits several {kind}s; give an id: {', '.join(matches)}")
    some = ", ".join(list(rows)[:6]) + (", ..." if len(rows) > 6 else "")
    raise InputError(f"there is no {kind} {wanted!r}; the profiles have: {some or 'none'}")
