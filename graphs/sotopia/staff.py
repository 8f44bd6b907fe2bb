"""Players and judges from plain settings, so that another process can make the same flows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from pydantic import ConfigDict

from orchestrator import END, START, Flow, Graph
from orchestrator.cli import options
from orchestrator.graphs.sotopia.dimensions import DIMENSIONS, Dimension
from orchestrator.graphs.sotopia.episode import Episode
from orchestrator.graphs.sotopia.graph import sotopia
from orchestrator.graphs.sotopia.judge import REASON_CHARACTERS, Judge
from orchestrator.graphs.sotopia.players import HUMAN, PROMPTS, HumanPlayer, ModelPlayer, Player
from orchestrator.graphs.sotopia.profiles import Record
from orchestrator.nodes import Model, Prompts, model


class Staff(Record):
    """The judge, and how every model is called. Models are named by spec."""

    model_config = ConfigDict(extra="forbid")

    judge: str
    dimensions: tuple[Dimension, ...] = DIMENSIONS
    temperature: float = 1.0
    """The agents'. The judge's is 0."""
    max_tokens: int | None = None
    judge_max_tokens: int | None = None
    reason_characters: int = REASON_CHARACTERS
    prompts: str | None = None
    """A folder whose templates replace ours of the same name."""
    price: tuple[float, float] | None = None
    """For the models that have no known price."""
    rpm: float | None = None
    tpm: float | None = None


class Hired:
    """The players, judge and flows that a `Staff`'s settings describe."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self.staff = staff = Staff.model_validate(settings)
        self._prompts = Prompts(staff.prompts, *PROMPTS.folders) if staff.prompts else PROMPTS
        # One object for each spec, so that a model that both plays and judges has one limiter.
        self._model = cache(self._new_model)
        self.judge = Judge(
            self._model(staff.judge),
            staff.dimensions,
            max_tokens=staff.judge_max_tokens,
            reason_characters=staff.reason_characters,
            prompts=self._prompts,
        )

    def _new_model(self, spec: str) -> Model:
        price = options.unlisted_price(spec, self.staff.price)
        return model(spec, price=price, rpm=self.staff.rpm, tpm=self.staff.tpm)

    def _player(self, spec: str) -> Player:
        if spec == HUMAN:
            return HumanPlayer(prompts=self._prompts)
        staff = self.staff
        return ModelPlayer(self._model(spec), staff.temperature, staff.max_tokens, self._prompts)

    def episode_flow(self, specs: Sequence[str]) -> Flow[Any, Episode]:
        return sotopia([self._player(spec) for spec in specs], self.judge)

    def bench_flow(self, specs: Mapping[str, str]) -> Flow[Episode, Episode]:
        @cache
        def flow_for(lineup: tuple[str, ...]) -> Flow[Any, Episode]:
            return self.episode_flow([specs[label] for label in lineup])

        async def play(episode: Episode) -> Episode:
            return (await flow_for(episode.players).run(episode)).output

        g = Graph("sotopia-bench")
        g.path(START, play, END)
        return g.build()


def labels(specs: Sequence[str]) -> dict[str, str]:
    """A short name for each spec: the model's own, unless two would share it."""
    names = {spec: HUMAN if spec == HUMAN else model(spec).name for spec in specs}
    taken = list(names.values())
    return {
        spec: name if taken.count(name) == 1 and name != HUMAN else spec
        for spec, name in names.items()
    }
