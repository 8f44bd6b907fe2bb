"""Characters, scenarios and tasks, with the field names of the published files."""

from __future__ import annotations

import re
from enum import IntEnum
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationInfo,
    field_validator,
    model_validator,
)

from orchestrator import storable
from orchestrator.graphs.sotopia.markup import passages

MAX_SEATS = 50

_AGE_RANGE = re.compile(r"[(\[]\s*(\d+)\s*,\s*(\d+)\s*[)\]]")


class Record(BaseModel):
    """Immutable data. Unknown keys are ignored, and an id may be written as a number."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, defer_build=True)


@storable
class Closeness(IntEnum):
    """How well two characters know each other: the published relationship codes."""

    STRANGER = 0
    KNOWN_BY_NAME = 1
    ACQUAINTANCE = 2
    FRIEND = 3
    ROMANTIC_PARTNER = 4
    FAMILY = 5


def _code_or_name(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("a relationship is a code from 0 to 5")
    name = str(value).strip().upper().replace(" ", "_")
    return Closeness.__members__.get(name, value)


def _comma_separated(value: Any) -> Any:
    # The reader hands over a cell with no line break as a list of one.
    text = value[0] if isinstance(value, list) and len(value) == 1 else value
    return [part.strip() for part in text.split(",")] if isinstance(text, str) else value


Id = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Code = Annotated[Closeness, BeforeValidator(_code_or_name)]
Ids = Annotated[tuple[Id, ...], BeforeValidator(_comma_separated)]
Words = Annotated[tuple[str, ...], BeforeValidator(_comma_separated)]


@storable
class Character(Record):
    """A person to play. `visibility` decides who sees which field."""

    agent_id: Id
    first_name: Id
    last_name: str = ""
    age: int = Field(ge=0)
    occupation: str = ""
    gender: str = ""
    gender_pronoun: str = ""
    public_info: str = ""
    personality_and_values: str = ""
    secret: str = ""
    big_five: str = ""
    moral_values: Words = ()
    schwartz_personal_values: Words = ()
    decision_making_style: str = ""
    mbti: str = ""

    @property
    def name(self) -> str:
        """First and last name."""
        return f"{self.first_name} {self.last_name}".strip()


@storable
class Scenario(Record):
    """A setting, with one private goal for each seat. Both may hold markup."""

    env_id: Id
    codename: str = ""
    source: str = ""
    agent_goals: tuple[str, ...] = Field(min_length=2, max_length=MAX_SEATS)
    scenario: str
    relationship: Code
    age_constraint: str = ""
    """One inclusive range for each seat, or none. Only the sampling of new tasks reads it."""
    occupation_constraint: str | None = None
    agent_constraint: Any = None

    @field_validator("agent_goals")
    @classmethod
    def _goals_are_well_formed(cls, goals: tuple[str, ...]) -> tuple[str, ...]:
        for goal in goals:
            passages(goal, len(goals))
        return goals

    @field_validator("scenario")
    @classmethod
    def _scenario_is_well_formed(cls, text: str, info: ValidationInfo) -> str:
        passages(text, len(info.data.get("agent_goals", ())) or MAX_SEATS)
        return text

    @field_validator("age_constraint", mode="before")
    @classmethod
    def _one_range_a_seat(cls, value: Any, info: ValidationInfo) -> str:
        text = str(value or "")
        if _AGE_RANGE.sub("", text).strip("[](), ").lower() not in ("", "nan", "none"):
            raise ValueError("write one range for each seat, as [(18, 70), (18, 70)]")
        ranges = _AGE_RANGE.findall(text)
        if ranges and len(ranges) != (goals := len(info.data.get("agent_goals", ranges))):
            raise ValueError(f"{len(ranges)} age ranges for {goals} goals")
        return text

    @property
    def age_ranges(self) -> list[tuple[int, int]]:
        """The least and greatest age for each seat, from `age_constraint`."""
        return [(int(low), int(high)) for low, high in _AGE_RANGE.findall(self.age_constraint)]


class Relationship(Record):
    """Two characters who can be cast together. It never decides what an agent sees."""

    relationship_id: Id
    agent1_id: Id
    agent2_id: Id
    relationship: Code
    background_story: str = ""


Pairs = tuple[tuple[int, int, Code], ...]


@storable
class Task(Record):
    """A scenario and its characters in seat order.

    `pairs` holds `(seat, seat, code)` for two seats whose relationship is not the scenario's.
    """

    id: Id = "task"
    scenario: Scenario
    characters: tuple[Character, ...]
    pairs: Pairs = ()

    @model_validator(mode="after")
    def _cast_fits(self) -> Self:
        seats, goals = range(len(self.characters)), len(self.scenario.agent_goals)
        if len(seats) != goals:
            raise ValueError(f"the scenario has {goals} goals, so it needs {goals} characters")
        if len({character.agent_id for character in self.characters}) < goals:
            raise ValueError("one character cannot take two seats")
        for one, other, _ in self.pairs:
            if one == other or one not in seats or other not in seats:
                raise ValueError(f"({one}, {other}) is not a pair of seats from 0 to {goals - 1}")
        if len({frozenset(pair[:2]) for pair in self.pairs}) < len(self.pairs):
            raise ValueError("a pair of seats is given two relationships")
        return self

    @property
    def names(self) -> tuple[str, ...]:
        """The name of the character in each seat."""
        return tuple(character.name for character in self.characters)

    def closeness(self, one: int, other: int) -> Closeness:
        """The relationship between two seats, the same in both directions."""
        own = (code for *seats, code in self.pairs if set(seats) == {one, other})
        return next(own, self.scenario.relationship)
