"""Players and judges from plain settings, so that another process can make the same flows."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from pydantic import ConfigDict

from orchestrator import END, START, Flow, Graph
from orchestrator.graphs.sotopia.dimensions import DIMENSIONS, Dimension
from orchestrator.graphs.sotopia.episode import Episode
from orchestrator.graphs.sotopia.graph import judging, sotopia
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
    rpm: float | None = None
    tpm: float | None = None


@dataclass(frozen=True)
class _Hired:
    staff: Staff
    model: Callable[[str], Model]
    prompts: Prompts

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> _Hired:
        staff = Staff.model_validate(settings)
        # One object for each spec, so that a model that both plays and judges has one limiter.
        shared = cache(lambda spec: model(spec, price=staff.price, rpm=staff.rpm, tpm=staff.tpm))
        prompts = Prompts(staff.prompts, *PROMPTS.folders) if staff.prompts else PROMPTS
        return cls(staff, shared, prompts)

    def player(self, spec: str) -> Player:
        if spec == HUMAN:
            return HumanPlayer(prompts=self.prompts)
        staff = self.staff
        return ModelPlayer(self.model(spec), staff.temperature, staff.max_tokens, self.prompts)

    def judge(self) -> Judge:
        return Judge(
            self.model(self.staff.judge),
            self.staff.dimensions,
            max_tokens=self.staff.judge_max_tokens,
            reason_characters=self.staff.reason_characters,
            prompts=self.prompts,
        )


def episode_flow(players: Sequence[str], **staff: Any) -> Flow[Any, Episode]:
    """The graph for these players, each a model spec or "human"."""
    hired = _Hired.of(staff)
    return sotopia([hired.player(spec) for spec in players], hired.judge())


def judging_flow(**staff: Any) -> Flow[Episode, Episode]:
    return judging(_Hired.of(staff).judge())


def bench_flow(players: Mapping[str, str], **staff: Any) -> Flow[Episode, Episode]:
    """Plays an episode with whichever of `players`, specs by label, it names for its seats."""
    hired = _Hired.of(staff)
    roster = {label: hired.player(spec) for label, spec in players.items()}
    judge = hired.judge()

    @cache
    def flow_for(lineup: tuple[str, ...]) -> Flow[Any, Episode]:
        return sotopia([roster[label] for label in lineup], judge)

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
