"""Who sees what. No other module turns a profile, a scenario or a goal into text for a prompt.

A `View` is built from an allow-list of fields and holds only finished text, so whoever is handed
one cannot reach the records behind it.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from orchestrator.graphs.sotopia.markup import Hint, passages
from orchestrator.graphs.sotopia.profiles import Character, Closeness, Task

UNKNOWN = "Unknown"

_PUBLIC = ("name", "age", "gender", "occupation", "gender_pronoun", "public_info")
_CLOSE = (*_PUBLIC, "personality_and_values")
_OWN = (*_CLOSE, "secret")
_OF_ANOTHER = {
    Closeness.STRANGER: (),
    Closeness.KNOWN_BY_NAME: ("name",),
    Closeness.ACQUAINTANCE: _PUBLIC,
    Closeness.FRIEND: _CLOSE,
    Closeness.ROMANTIC_PARTNER: _CLOSE,
    Closeness.FAMILY: _CLOSE,
}

_LABELS = {
    "age": "Age: ",
    "gender": "Gender: ",
    "occupation": "Occupation: ",
    "gender_pronoun": "Pronouns: ",
    "personality_and_values": "Personality and values: ",
    "secret": "Secret: ",
}
_GENDERS = {"Man": "male", "Woman": "female", "Nonbinary": "nonbinary"}


@dataclass(frozen=True, slots=True)
class View:
    """What one reader knows before the first turn. The tuples are in seat order."""

    scenario: str
    names: tuple[str, ...]
    biographies: tuple[str, ...]
    goals: tuple[str, ...]

    @property
    def text(self) -> str:
        """The opening context, laid out as in the reference's logs."""
        *others, last = self.names
        backgrounds = zip(self.names, self.biographies, strict=True)
        goals = zip(self.names, self.goals, strict=True)
        lines = [
            "What is known as the scene opens:",
            f"Scenario: {self.scenario}",
            f"Participants: {', '.join(others)} and {last}",
            *(f"{name}'s background: {biography}" for name, biography in backgrounds),
            *(f"{name}'s goal: {goal}" for name, goal in goals),
        ]
        return "\n".join(lines)


def agent_view(
    task: Task, seat: int, *, hidden_hints: Collection[Hint] = (), omniscient: bool = False
) -> View:
    """What the agent in `seat` may know. An `omniscient` agent gets the judge's view."""
    if omniscient:
        return judge_view(task)
    seats = range(len(task.characters))

    def readable(text: str) -> str:
        return "".join(
            passage.text
            for passage in passages(text, len(seats))
            if seat in passage.seats and passage.hints.isdisjoint(hidden_hints)
        )

    def fields(other: int) -> tuple[str, ...]:
        return _OWN if other == seat else _OF_ANOTHER[task.closeness(seat, other)]

    own_goal = readable(task.scenario.agent_goals[seat]) or UNKNOWN
    return View(
        scenario=readable(task.scenario.scenario),
        names=task.names,
        biographies=tuple(_biography(task.characters[other], fields(other)) for other in seats),
        goals=tuple(own_goal if other == seat else UNKNOWN for other in seats),
    )


def judge_view(task: Task) -> View:
    """Every secret, every goal and the hidden parts of the scenario."""

    def whole(text: str) -> str:
        return "".join(passage.text for passage in passages(text, len(task.characters)))

    return View(
        scenario=whole(task.scenario.scenario),
        names=task.names,
        biographies=tuple(_biography(character, _OWN) for character in task.characters),
        goals=tuple(map(whole, task.scenario.agent_goals)),
    )


def _biography(character: Character, fields: tuple[str, ...]) -> str:
    values = {field: str(getattr(character, field)) for field in fields}
    if gender := values.get("gender"):
        values["gender"] = _GENDERS.get(gender, gender)
    parts = (_LABELS.get(field, "") + value for field, value in values.items() if value)
    return " | ".join(parts) or UNKNOWN
