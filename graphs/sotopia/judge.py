"""The judge, which sees everything once the episode is over."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field, create_model

from orchestrator import InputError
from orchestrator.graphs.sotopia.actions import visible_moves
from orchestrator.graphs.sotopia.dimensions import DIMENSIONS, Dimension
from orchestrator.graphs.sotopia.episode import Episode, Judgement
from orchestrator.graphs.sotopia.players import PROMPTS
from orchestrator.graphs.sotopia.visibility import judge_view
from orchestrator.nodes import Model, Prompts, Turn, structured

REASON_CHARACTERS = 300


@dataclass(frozen=True)
class Judge:
    """Scores every seat on every dimension, in one call.

    A reply with an absent dimension, no reasoning, or a score that is out of range or not whole
    goes back to the model a bounded number of times, and then raises. Nothing is clamped.
    """

    model: Model
    dimensions: tuple[Dimension, ...] = DIMENSIONS
    temperature: float | None = 0.0
    max_tokens: int | None = None
    """By default the model's own cap, raised where a whole judgement would not fit it."""
    reason_characters: int = REASON_CHARACTERS
    """The length of reasoning asked for. Servers that follow the schema stop a reason there."""
    prompts: Prompts = PROMPTS

    def __post_init__(self) -> None:
        keys = [dimension.key for dimension in self.dimensions]
        if not keys or len(set(keys)) < len(keys):
            raise InputError("a judge needs at least one dimension, and no key twice")

    async def __call__(self, episode: Episode) -> Episode:
        seats = len(episode.task.characters)
        reply = await structured(
            self.model,
            self.prompt(episode),
            _judgement_form(tuple(self.dimensions), seats, self.reason_characters),
            temperature=self.temperature,
            max_tokens=self.max_tokens or self._default_cap(seats),
            stream=False,  # the reasoning tells secrets, and a player may be watching
        )
        verdicts = tuple(reply.model_dump(by_alias=True).values())
        return episode.changed(judge=self.model.name, judgement=Judgement(verdicts=verdicts))

    def _default_cap(self, seats: int) -> int | None:
        each = self.reason_characters // 2 + 30  # a generous count of one verdict's tokens
        cap = self.model.max_tokens
        return cap and max(cap, seats * len(self.dimensions) * each)

    def prompt(self, episode: Episode) -> list[Turn]:
        """What the judge reads: the rubric, and the episode with every secret."""
        view = judge_view(episode.task)
        transcript = [
            (move.seat, f"Turn #{index}: {view.names[move.seat]} {move.action.text}")
            for index, moves in enumerate(episode.turns)
            for move in visible_moves(moves)
        ]
        rubric = self.prompts.render(
            "judge", dimensions=self.dimensions, reason_characters=self.reason_characters
        )
        evidence = self.prompts.render(
            "evidence", context=view.text, names=view.names, transcript=transcript
        )
        return [Turn("system", rubric), Turn("user", evidence)]


def _not_a_truth_value(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("a score is a whole number")
    return value


@cache
def _judgement_form(
    dimensions: tuple[Dimension, ...], seats: int, reason_characters: int
) -> type[BaseModel]:
    # The length is only in the schema: a longer reason is no cause to lose a judgement.
    reasoning = Field(min_length=1, json_schema_extra={"maxLength": reason_characters})
    # One form for each range, since the schema is part of every prompt.
    verdicts = {
        (low, high): create_model(
            f"Verdict{index}",
            reasoning=Annotated[str, reasoning],
            score=Annotated[int, Field(ge=low, le=high), BeforeValidator(_not_a_truth_value)],
        )
        for index, (low, high) in enumerate(sorted({(one.low, one.high) for one in dimensions}))
    }
    # By alias, so that a key such as `copy` cannot clash with a model's own attributes.
    fields: dict[str, Any] = {
        f"dimension_{index}": (verdicts[one.low, one.high], Field(alias=one.key))
        for index, one in enumerate(dimensions)
    }
    participant = create_model("Participant", **fields)
    by_seat: dict[str, Any] = {f"seat_{seat}": (participant, ...) for seat in range(seats)}
    return create_model("Judgement", **by_seat)
