"""Finished runs, read from a study, a run's folder or a journal, with none of their code."""

from __future__ import annotations

import json
import math
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from orchestrator import Journal, UnknownRunError, open_journal, to_plain
from orchestrator.cli.stored import journal_at
from orchestrator.errors import InputError
from orchestrator.graphs.study import read_results
from orchestrator.nodes.chat import Message

_CHAT = TypeAdapter(list[Message])


@dataclass(frozen=True)
class FinishedRun:
    """A run that completed. Its input and output are plain JSON data."""

    id: str
    input: Any
    output: Any
    scores: Mapping[str, Any] = field(default_factory=dict)
    """What a study's scorer gave it."""
    details: Mapping[str, Any] = field(default_factory=dict)
    """Its columns in a study's results.csv, or its tags in a journal."""
    run_id: str = ""

    def score(self, name: str | None) -> float | None:
        """The number under `name` in its scores or details, or at the path `a.b` of its output.

        With no name, its only score. None if there is no such number.
        """
        if name is None:
            if len(self.scores) > 1:
                raise InputError(f"say which score, with --score: {', '.join(self.scores)}")
            name = next(iter(self.scores), "score")
        value = self.output
        for key in name.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        value = {**self.details, **self.scores}.get(name, value)
        return float(value) if isinstance(value, int | float) and math.isfinite(value) else None


class FinishedRuns:
    def __init__(self, study: Path | None, journal: Journal | None) -> None:
        self._study, self._journal = study, journal

    async def __aiter__(self) -> AsyncIterator[FinishedRun]:
        if self._study:
            cells = _cells(self._study)
            for item in read_results(self._study).done():
                details = cells.get(item.id, {})
                yield FinishedRun(
                    item.id, item.input, item.output, item.scores, details, item.run_id
                )
        elif self._journal:
            for info in reversed(await self._journal.runs(status="completed")):
                run = await self._journal.read(info.run_id)
                given, made = to_plain(run.input), to_plain(run.output)
                yield FinishedRun(info.run_id, given, made, details=info.tags, run_id=info.run_id)

    async def chats(self, run: FinishedRun) -> AsyncIterator[list[list[Message]]]:
        """The chats in its output, then those in each of its steps, from the last to the first."""
        yield list(chats_in(run.output))
        if self._journal:
            with suppress(UnknownRunError):  # a study's results outlive a pruned journal
                for step in reversed((await self._journal.read(run.run_id)).steps):
                    yield list(chats_in(to_plain(step.output)))


@asynccontextmanager
async def open_finished(source: str, journal: str | None) -> AsyncIterator[FinishedRuns]:
    """`journal` is where a study keeps its runs, if not in its folder."""
    folder = Path(source).expanduser()
    study = folder if (folder / "study.json").is_file() else None
    if study is None:
        journal = journal_at(source if "://" in source else str(folder))
    elif journal is None and (study / "journal.db").is_file():
        journal = str(study / "journal.db")
    async with AsyncExitStack() as stack:
        opened = None
        if journal is not None:
            opened = await stack.enter_async_context(open_journal(journal, create=False))
        yield FinishedRuns(study, opened)


def chats_in(value: Any) -> Iterator[list[Message]]:
    """Every chat at any depth of some plain data."""
    if isinstance(value, list) and value and all(map(_is_message, value)):
        try:
            yield _CHAT.validate_python(value)
        except ValidationError:
            return
    elif isinstance(value, list | dict):
        for part in value.values() if isinstance(value, dict) else value:
            yield from chats_in(part)


def _is_message(value: object) -> bool:
    return isinstance(value, dict) and "sender" in value and "text" in value


def _cells(study: Path) -> dict[str, dict[str, float]]:
    if not (path := study / "report.jsonl").is_file():
        return {}
    with path.open("rb") as lines:
        return {
            row["id"]: {k: v for k, v in row["cells"].items() if isinstance(v, int | float)}
            for row in map(json.loads, lines)
            if row["status"] == "done"
        }
