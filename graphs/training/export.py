"""Finished runs as a training set, in which one agent is the assistant."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import takewhile
from os import PathLike, fspath
from pathlib import Path

from orchestrator.errors import InputError
from orchestrator.files import replacing
from orchestrator.graphs.study.cases import TEXT_COLUMNS
from orchestrator.graphs.study.writing import json_line
from orchestrator.graphs.training.chats import as_message
from orchestrator.graphs.training.finished import FinishedRun, FinishedRuns, open_finished
from orchestrator.nodes.chat import TASK, Message
from orchestrator.nodes.models.types import Turn
from orchestrator.nodes.turns import to_turns

Score = str | Callable[[FinishedRun], float | None]

LEFT_OUT = {
    "low_score": "scored too low",
    "no_score": "had no score",
    "no_turn": "had no whole turn of the agent's",
    "images": "had images",
}


@dataclass(frozen=True)
class Exported:
    """`left_out` counts runs by why they gave no example."""

    path: Path
    runs: int
    examples: int
    left_out: dict[str, int]


async def export_chats(
    source: str | PathLike[str],
    out: str | PathLike[str],
    *,
    agent: str | None = None,
    score: Score | None = None,
    min_score: float | None = None,
    system: str | None = None,
    journal: str | None = None,
    overwrite: bool = False,
) -> Exported:
    """Write the completed runs of a study, a run's folder or a journal as chat-format JSON Lines.

    `agent`'s turns become the assistant's, and all else that it could see becomes the user's. It
    may be left out where only one agent speaks, or where the flow takes text and gives text.
    A run is kept if its `score`, a name or a function, is at least `min_score` (by default 1, if a
    score is given). Runs do not store an agent's instructions: give them as `system`.

    Raises `InputError`, and writes nothing, if no example is left or `out` exists.
    """
    path = Path(out).expanduser()
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists; name another file, or pass --overwrite")
    if score is not None and min_score is None:
        min_score = 1
    choice, opening = _Choice(agent, score, min_score), [Turn("system", system)] if system else []
    count = examples = 0
    async with open_finished(fspath(source), journal) as runs:
        with replacing(path) as file:
            async for run in runs:
                count += 1
                for number, turns in enumerate(await choice.conversations(runs, run)):
                    name = f"{run.id} ({number + 1})" if number else run.id
                    messages = list(map(as_message, [*opening, *turns]))
                    file.write(json_line({"id": name, "messages": messages}))
                    examples += 1
            if not examples:
                raise InputError(f"nothing to export from {fspath(source)}: {choice.why(count)}")
    return Exported(path, count, examples, dict(choice.left_out))


@dataclass
class _Choice:
    """Which runs and turns are wanted, and what was met instead."""

    agent: str | None
    score: Score | None
    min_score: float | None
    left_out: Counter[str] = field(default_factory=Counter)
    speakers: set[str] = field(default_factory=set)
    score_names: set[str] = field(default_factory=set)

    async def conversations(self, runs: FinishedRuns, run: FinishedRun) -> list[list[Turn]]:
        if self.min_score is not None:
            self.score_names.update(run.scores or run.details)
            value = self.score(run) if callable(self.score) else run.score(self.score)
            if value is None or not value >= self.min_score:
                self.left_out["no_score" if value is None else "low_score"] += 1
                return []
        found = await self._spoken(runs, run)
        plain = [turns for turns in found if not any(turn.images for turn in turns)]
        if not plain:
            self.left_out["images" if found else "no_turn"] += 1
        return plain

    async def _spoken(self, runs: FinishedRuns, run: FinishedRun) -> list[list[Turn]]:
        async for chats in runs.chats(run):
            speakers = {message.sender for chat in chats for message in chat} - {TASK}
            self.speakers |= speakers
            if self.agent is None and len(self.speakers) > 1:
                raise InputError(f"say whose turns to train on, with --agent: {self._names()}")
            if (agent := self.agent or next(iter(speakers), None)) in speakers:
                return _longest([_view(chat, agent) for chat in chats])
        return [] if self.agent else _exchange(run)

    def why(self, runs: int) -> str:
        if not runs:
            return "it has no completed run"
        reasons = [f"{count:,} {LEFT_OUT[reason]}" for reason, count in self.left_out.items()]
        text = f"of {runs:,} completed runs, {' and '.join(reasons)}"
        if self.left_out["no_score"] and self.score_names:
            text += f"; --score can be {', '.join(sorted(self.score_names))}"
        if self.left_out["no_turn"]:
            text += f"; the agents are {self._names()}" if self.speakers else "; they hold no chat"
        return text

    def _names(self) -> str:
        return ", ".join(sorted(self.speakers))


def _view(chat: list[Message], agent: str) -> list[Turn]:
    """As the agent's model read it, up to its first turn that was cut, refused or empty."""

    def is_sound(message: Message) -> bool:
        return message.sender != agent or (message.flag is None and bool(message.text))

    seen = takewhile(is_sound, (message for message in chat if message.visible_to(agent)))
    return to_turns(list(seen), agent)[:-1]


def _longest(views: list[list[Turn]]) -> list[list[Turn]]:
    """Parallel branches repeat what came before them, which is to be taught once."""
    kept: list[list[Turn]] = []
    for view in sorted(filter(None, views), key=len, reverse=True):
        if not any(longer[: len(view)] == view for longer in kept):
            kept.append(view)
    return kept


def _exchange(run: FinishedRun) -> list[list[Turn]]:
    asked = run.input
    if isinstance(asked, dict):
        columns = [name for name in TEXT_COLUMNS if name in asked] or [*asked.keys() - {"id"}]
        asked = asked[columns[0]] if len(columns) == 1 or "input" in columns else None
    if not all(isinstance(text, str) and text.strip() for text in (asked, run.output)):
        return []
    return [[Turn("user", asked), Turn("assistant", run.output)]]
