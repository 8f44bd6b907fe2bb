"""Episodes in the log format of the authors' code. Both of its shapes are read; one is written."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Self

from pydantic import AliasChoices, ConfigDict, Field, field_validator, model_validator

from orchestrator.graphs.sotopia.actions import (
    NOTHING,
    Action,
    Move,
    Moves,
    observed,
    visible_moves,
)
from orchestrator.graphs.sotopia.data import Profiles
from orchestrator.graphs.sotopia.dimensions import DIMENSIONS, OVERALL, Dimension
from orchestrator.graphs.sotopia.episode import Episode
from orchestrator.graphs.sotopia.profiles import Id, Record
from orchestrator.graphs.sotopia.rules import Rules
from orchestrator.graphs.sotopia.visibility import judge_view
from orchestrator.graphs.study import Place, read_rows

LOG_FILE = "episodes.jsonl"
ENVIRONMENT = "Environment"

Block = list[tuple[str, str, str]]
Reward = tuple[float, dict[str, float]] | float


def _either(exported: str, stored: str, **options: Any) -> Any:
    return Field(validation_alias=AliasChoices(exported, stored), **options)


class Log(Record):
    """One episode as the reference logs it. Keys that are not read here are carried along."""

    model_config = ConfigDict(extra="allow", allow_inf_nan=False)

    episode_id: Id = _either("episode_id", "pk")
    environment_id: Id = _either("environment_id", "environment")
    agent_ids: list[str] = _either("agent_ids", "agents", min_length=2)
    experiment_tag: str | None = _either("experiment_tag", "tag", default=None)
    experiment_model_name_pairs: list[str] | None = _either(
        "experiment_model_name_pairs", "models", default=None
    )
    """The judge, then each seat."""
    raw_messages: list[Block] = _either("raw_messages", "messages")
    raw_rewards: list[Reward] = _either("raw_rewards", "rewards")
    reasoning: str = ""
    raw_rewards_prompt: str = _either("raw_rewards_prompt", "rewards_prompt", default="")
    # The rest are ours, and are written only when they are set.
    rules: Rules | None = None
    failure: str | None = None
    missing: str | None = None

    @field_validator("raw_messages")
    @classmethod
    def _actions_can_be_read(cls, blocks: list[Block]) -> list[Block]:
        _turns(blocks)
        return blocks

    @model_validator(mode="after")
    def _one_entry_a_seat(self) -> Self:
        seats, models = len(self.agent_ids), self.experiment_model_name_pairs
        if models and len(models) != seats + 1:
            raise ValueError(f"{seats + 1} model names are needed: the judge, then each seat")
        if len(self.raw_rewards) not in (0, seats):
            raise ValueError(f"{len(self.raw_rewards)} rewards for {seats} agents")
        if any(len(_acts(block)) not in (0, seats) for block in self.raw_messages):
            raise ValueError(f"each turn needs one action for each of the {seats} agents")
        return self

    @property
    def judge(self) -> str:
        """The judging model's name, or "unknown"."""
        return (self.experiment_model_name_pairs or ["unknown"])[0]

    @property
    def players(self) -> tuple[str, ...]:
        """The name of the model in each seat, or "unknown"."""
        return tuple(
            (self.experiment_model_name_pairs or [])[1:] or ["unknown"] * len(self.agent_ids)
        )

    @property
    def names(self) -> list[str]:
        """The characters' names, or their ids if the opening does not give them all."""
        opening = self.raw_messages[0] if self.raw_messages else []
        names = [receiver for sender, receiver, _ in opening if sender == ENVIRONMENT]
        return names if len(names) == len(self.agent_ids) else self.agent_ids

    @property
    def turns(self) -> tuple[Moves, ...]:
        """The moves of each turn."""
        return _turns(self.raw_messages)

    @property
    def scores(self) -> list[dict[str, float]] | None:
        """Each seat's score by dimension, or None where the log has no judgement."""
        return seat_scores(self.raw_rewards)

    def exported(self) -> dict[str, Any]:
        """The JSON Lines shape."""
        unset = {key for key in ("rules", "failure", "missing") if getattr(self, key) is None}
        return self.model_dump(mode="json", exclude=unset)

    def episode(self, profiles: Profiles) -> Episode:
        """The episode without its judgement, to be judged again."""
        return Episode(
            id=self.episode_id,
            task=profiles.cast(self.environment_id, self.agent_ids),
            rules=self.rules or Rules(),
            players=self.players,
            turns=self.turns,
            failure=self.failure,
        )

    @classmethod
    def of(cls, episode: Episode, *, tag: str | None = None) -> Self:
        """One of our episodes in this format."""
        task, judgement, names = episode.task, episode.judgement, episode.task.names
        rewards = [(scores[OVERALL], scores) for scores in episode.scores or ()]
        log = cls.model_validate(
            {
                "episode_id": episode.id,
                "environment_id": task.scenario.env_id,
                "agent_ids": [character.agent_id for character in task.characters],
                "experiment_tag": tag,
                "experiment_model_name_pairs": [episode.judge or "unknown", *episode.players]
                if episode.players
                else None,
                "raw_messages": _blocks(episode),
                "raw_rewards": rewards or [0.0] * len(names),
                "reasoning": _reasoning(episode),
                "rules": episode.rules,
                "failure": episode.failure,
                "missing": episode.missing,
            }
        )
        return log.model_copy(
            update={
                "scenario": task.scenario.scenario,
                "codename": task.scenario.codename,
                "agents_background": dict(zip(names, judge_view(task).biographies, strict=True)),
                "social_goals": dict(zip(names, task.scenario.agent_goals, strict=True)),
                "social_interactions": _readable(episode.turns, names),
                "rewards": log.raw_rewards if judgement else [],
            }
        )


def read_logs(
    path: str | PathLike[str], dimensions: Sequence[Dimension] = DIMENSIONS
) -> Iterator[tuple[Place, Log]]:
    """The logs in a file, or in the folder that a command wrote, each with its row.

    A repeated id or a score out of range raises `InputError`.
    """
    seen = set()
    for place, log in _located(Path(path)):
        if log.episode_id in seen:
            raise place.error(f"the id {log.episode_id!r} is used twice", field="episode_id")
        seen.add(log.episode_id)
        for scores in log.scores or ():
            check_scores(scores, dimensions, place)
        yield place, log


class _Played(Record):
    """The result.json of one episode."""

    output: Episode


def _located(path: Path) -> Iterator[tuple[Place, Log]]:
    if (result := path / "result.json").is_file():
        rows = read_rows(result, _Played).located()
        return ((place, Log.of(played.output)) for place, played in rows)
    return read_rows(path / LOG_FILE if path.is_dir() else path, Log).located()


def seat_scores(rewards: Sequence[Reward]) -> list[dict[str, float]] | None:
    """Rewards as scores by seat. A bare number is the format's mark for no judgement."""
    scores = [
        {key: score for key, score in reward[1].items() if key != OVERALL}
        for reward in rewards
        if isinstance(reward, tuple)
    ]
    return scores if scores and all(scores) and len(scores) == len(rewards) else None


def check_scores(scores: dict[str, float], dimensions: Sequence[Dimension], place: Place) -> None:
    """Raise `InputError`, naming the row, for a score that is off its scale."""
    for dimension in dimensions:
        if (
            not dimension.low
            <= (score := scores.get(dimension.key, dimension.low))
            <= dimension.high
        ):
            scale = f"{dimension.low} to {dimension.high}"
            raise place.error(f"{score:g} is outside the range {scale}", field=dimension.key)


def _acts(block: Block) -> list[str]:
    return [text for sender, _, text in block if sender != ENVIRONMENT]


def _turns(blocks: list[Block]) -> tuple[Moves, ...]:
    return tuple(
        tuple(Move(seat, Action.from_text(text)) for seat, text in enumerate(acts))
        for acts in map(_acts, blocks)
        if acts
    )


def _blocks(episode: Episode) -> list[Block]:
    names = episode.task.names
    blocks = [
        [
            (ENVIRONMENT, name, f"\n{view.text}\n\nConversation Starts:\n")
            for name, view in zip(names, episode.views, strict=True)
        ]
    ]
    gone: set[int] = set()
    for index, moves in enumerate(episode.turns):
        actions = {move.seat: move.action for move in moves}
        blocks[-1] += [
            (name, ENVIRONMENT, actions.get(seat, NOTHING).text) for seat, name in enumerate(names)
        ]
        text = observed(index, moves, names)
        blocks.append(
            [(ENVIRONMENT, name, "" if seat in gone else text) for seat, name in enumerate(names)]
        )
        gone.update(seat for seat in actions if actions[seat].action_type == "leave")
    return blocks


def _readable(turns: Sequence[Moves], names: Sequence[str]) -> str:
    return "\n\n".join(
        f"{names[move.seat]}{' ' if move.action.action_type == 'speak' else ': '}{move.action.text}"
        for moves in turns
        for move in visible_moves(moves)
    )


def _reasoning(episode: Episode) -> str:
    lines = [f"Environment comments: terminated: {episode.failure or ', '.join(episode.endings)}"]
    for number, verdicts in enumerate(episode.judgement.verdicts if episode.judgement else (), 1):
        lines.append(f"Agent {number} comments:")
        lines += (f"{key}: {verdict.reasoning}" for key, verdict in verdicts.items())
    return "\n".join(lines)
