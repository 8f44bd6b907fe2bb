"""The results of a stage, as they lie on disk."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from orchestrator import Usage
from orchestrator.errors import InputError, OrchestratorError
from orchestrator.files import StrPath
from orchestrator.graphs.study.manifest import MAIN_STAGE, Manifest, stage_path
from orchestrator.graphs.study.writing import json_line

Status = Literal["done", "failed", "waiting"]


class ItemFailed(OrchestratorError):
    """Raised by a stage's `record` when a completed run is of no use. A resume starts a new run.

    `output` is kept with the failed item, and the stage's `again` can go on from it.
    """

    def __init__(self, reason: str, output: Any = None) -> None:
        super().__init__(reason)
        self.output = output


@dataclass(frozen=True)
class Scored:
    """What a stage's `record` returns to keep scores beside the output."""

    output: Any
    scores: Mapping[str, float | bool | None]


@dataclass(frozen=True, slots=True, kw_only=True)
class Item:
    """One line of a results file. `input` and `output` are plain JSON data."""

    id: str
    index: int
    status: Status
    input: Any
    output: Any = None
    error: str | None = None
    usage: dict[str, Any] = field(default_factory=dict)
    run_id: str = ""
    scores: dict[str, Any] = field(default_factory=dict)
    questions: list[dict[str, Any]] = field(default_factory=list)
    rejected_runs: int = 0
    """How many of its runs `record` has refused with `ItemFailed`."""

    def line(self) -> str:
        """Its line of results.jsonl."""
        data = {name: getattr(self, name) for name in _FIELDS}
        return json_line({name: data[name] for name in data if data[name] or name not in _RARE})

    @classmethod
    def parse(cls, line: str | bytes) -> Item:
        """Raises ValueError if the line is not a whole item. Unknown keys are ignored."""
        data = json.loads(line)
        try:
            item = cls(**{name: data[name] for name in _FIELDS if name in data})
        except TypeError:
            raise ValueError("not an item") from None
        if item.status not in ("done", "failed", "waiting"):
            raise ValueError("not an item")
        return item


_FIELDS = tuple(Item.__dataclass_fields__)
_RARE = frozenset({"scores", "questions", "rejected_runs"})


@dataclass(frozen=True)
class Counts:
    """`pending` items have no result yet, because the study stopped early."""

    done: int = 0
    failed: int = 0
    waiting: int = 0
    pending: int = 0

    @property
    def items(self) -> int:
        """All items, whatever their status."""
        return self.done + self.failed + self.waiting + self.pending

    def as_dict(self) -> dict[str, int]:
        """As JSON data, with `items`."""
        return {"items": self.items, **vars(self)}


def read_items(path: Path) -> Iterator[tuple[int, Item]]:
    """Each item with its offset. A torn last line, as a crash leaves, is not an item."""
    if not path.exists():
        return
    with path.open("rb") as file:
        end = 0
        for number, line in enumerate(file, 1):
            start, end = end, end + len(line)
            try:
                item = Item.parse(line)
            except ValueError:
                if line.strip() and file.read(1):
                    raise InputError(
                        f"{path}, line {number}: not a result; delete the line, and the item is "
                        "taken from the journal again"
                    ) from None
                continue
            yield start, item


class Results:
    """The items of a stage in input order, read from disk each time they are iterated."""

    def __init__(self, path: Path, counts: Counts | None = None) -> None:
        self.path = path
        if counts:
            self.counts = counts

    def __iter__(self) -> Iterator[Item]:
        return (item for _, item in read_items(self.path))

    def done(self) -> Iterator[Item]:
        """The items that are done."""
        return (item for item in self if item.status == "done")

    def get(self, id: str) -> Item | None:
        """The item with this id. The first call indexes the file."""
        if id not in self._offsets:
            return None
        with self.path.open("rb") as file:
            file.seek(self._offsets[id])
            return Item.parse(file.readline())

    @cached_property
    def _offsets(self) -> dict[str, int]:
        return {item.id: offset for offset, item in read_items(self.path)}

    @cached_property
    def counts(self) -> Counts:
        """How many items have each status."""
        tally = {"done": 0, "failed": 0, "waiting": 0}
        for item in self:
            tally[item.status] += 1
        return Counts(**tally)

    @cached_property
    def usage(self) -> Usage:
        """What these items used in this stage."""
        return sum((Usage.from_dict(item.usage) for item in self if item.usage), Usage())


def read_results(folder: StrPath, stage: str = MAIN_STAGE) -> Results:
    """The results of one stage of the study in `folder`."""
    path = stage_path(Path(folder), stage)
    if Manifest.read(Path(folder)) is None:
        raise InputError(f"{folder} is not a study's folder: it has no study.json")
    if not path.exists():
        raise InputError(f"the study in {folder} has no results of the stage {stage!r}")
    return Results(path)
