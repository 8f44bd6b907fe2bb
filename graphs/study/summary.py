"""The files that a study writes at its end: summary.json, the report and results.csv."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from orchestrator import Usage
from orchestrator.files import replacing
from orchestrator.graphs.study.manifest import MAIN_STAGE, VERSION
from orchestrator.graphs.study.report import Entry, ItemView, Report
from orchestrator.graphs.study.results import Counts, Item, Results, read_results
from orchestrator.graphs.study.writing import (
    as_figures,
    json_line,
    json_text,
    write_csv,
    write_json,
)

if TYPE_CHECKING:
    from orchestrator.graphs.study.run import StudyRun

_ERRORS_LISTED = 5
_ERRORS_COUNTED = 1000
_CELL_CHARACTERS = 32_000  # a spreadsheet's cell holds 32,767


@dataclass(frozen=True)
class Summary:
    """How a study ended. `data` is summary.json, and `summary[key]` reads it."""

    title: str
    folder: Path
    data: dict[str, Any]
    report: Report
    done_before: int
    """How many items the folder held already."""

    def __getitem__(self, key: str) -> Any:
        return self.data[key]

    @property
    def items(self) -> int:
        """How many items the study has."""
        return int(self.data["items"])

    @property
    def failed(self) -> int:
        """How many items failed, in any stage."""
        return int(self.data["failed"])

    @property
    def results(self) -> Results:
        """The items, read from the folder."""
        return read_results(self.folder)

    @property
    def exit_code(self) -> int:
        """0 if every item is done or waits for a person, and every check held; else 1."""
        return exit_code(self.data)


def exit_code(data: dict[str, Any]) -> int:
    return int(bool(data["failed"] or data["stopped"] or data["failures"]))


def publish(
    run: StudyRun, title: str, report: Report, about: dict[str, Any], usage: Usage
) -> Summary:
    """Write the files. summary.json comes last, so where it exists the others are complete."""
    from orchestrator.report import write_study_report

    main = MAIN_STAGE if MAIN_STAGE in run.stages else next(reversed(run.stages), MAIN_STAGE)
    counts = run.stages[main].counts if run.stages else Counts()
    errors, statuses = _Errors(), Counter[str]()
    columns: dict[str, None] = {}
    # What fails in a stage that makes the main one's inputs is an item that never got there.
    earlier = takewhile(lambda name: name != main, run.stages)
    sources = {name for name in earlier if run.origins[name] != run.origins[main]}
    failed_before = 0
    with replacing(run.folder / "report.jsonl") as file:
        for name, item in _shown_items(run, main):
            row = _row(name, item, report.view if name == main else _input_view)
            columns |= dict.fromkeys(row["cells"])
            statuses[item.status] += 1
            errors.add(item)
            failed_before += item.status == "failed" and name in sources
            file.write(json_line(row))
    facts = {
        **counts.as_dict(),
        "items": counts.items + failed_before,
        "failed": statuses["failed"],
        "waiting": statuses["waiting"],
        "stopped": run.halted,
        "errors": errors.commonest(),
        "failures": list(report.failures),
        "usage": usage.as_dict(),
        "stages": {name: results.counts.as_dict() for name, results in run.stages.items()},
        **about,
        "version": VERSION,
    }
    description = {
        "title": title,
        "headline": report.headline,
        "sections": [{"kind": type(s).__name__.lower(), **vars(s)} for s in report.sections],
        "notes": report.notes,
        "facets": report.facets,
        "columns": list(columns),
        **facts,
    }
    write_json(run.folder / "report.json", description)
    _write_table(run.folder, list(columns))
    write_study_report(run.folder)
    data = json.loads(json_text(as_figures({**report.values, **facts})))
    write_json(run.folder / "summary.json", data)
    return Summary(title, run.folder, data, report, run.done_before.get(main, 0))


def _shown_items(run: StudyRun, main: str) -> Iterator[tuple[str, Item]]:
    """The main stage's items, then each item that is unfinished in another stage, once."""
    unfinished = set()
    for name in sorted(run.stages, key=lambda name: name != main):
        if name in run.uncounted and name != main:
            continue
        results = run.stages[name]
        for item in results if name == main or results.counts.done < results.counts.items else ():
            key = (run.origins[name], item.id)
            if name == main or (item.status != "done" and key not in unfinished):
                yield name, item
            if item.status != "done":
                unfinished.add(key)


class _Errors:
    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._first: dict[str, str] = {}

    def add(self, item: Item) -> None:
        text = (item.error or "")[:300]
        if item.status == "failed" and (text in self._first or len(self._first) < _ERRORS_COUNTED):
            self._counts[text] += 1
            self._first.setdefault(text, item.id)

    def commonest(self) -> list[dict[str, Any]]:
        return [
            {"error": text, "count": count, "first_id": self._first[text]}
            for text, count in self._counts.most_common(_ERRORS_LISTED)
        ]


def _row(stage: str, item: Item, show: Callable[[Item], ItemView] | None) -> dict[str, Any]:
    if show and item.status != "done" and item.output is None:
        show = _input_view
    view = (show or plain_view)(item)
    return {
        "id": item.id,
        "stage": stage,
        "status": item.status,
        "error": item.error,
        "tokens": item.usage.get("tokens", 0),
        "cost": item.usage.get("cost", 0),
        "run_id": item.run_id,
        "cells": as_figures(dict(view.cells)),
        "transcript": [vars(entry) for entry in view.transcript],
    }


def _input_view(item: Item) -> ItemView:
    return ItemView({}, [Entry("input", _text(item.input))])


def plain_view(item: Item) -> ItemView:
    """An item as its input, its output and its scores. A chat is shown as a transcript."""
    given = item.input if isinstance(item.input, dict) else {"input": item.input}
    cells = {name: _cell(value) for name, value in given.items() if name != "id"}
    output, transcript = item.output, []
    if isinstance(output, list) and output and all(map(_is_message, output)):
        transcript = [Entry(message["sender"], message["text"]) for message in output]
        output = output[-1]["text"]
    for name, value in {"output": _cell(output), **item.scores}.items():
        if name in cells:
            cells[f"input {name}"] = cells.pop(name)
        cells[name] = value
    return ItemView(cells, transcript)


def _is_message(value: object) -> bool:
    return isinstance(value, dict) and "sender" in value and "text" in value


def _cell(value: Any) -> Any:
    return _text(value) if isinstance(value, list | dict) else value


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json_text(value)


def _write_table(folder: Path, cells: list[str]) -> None:
    first, last = ["id", "status"], ["error", "tokens", "cost"]
    names = {name: f"item {name}" if name in first + last else name for name in cells}

    def rows() -> Iterator[dict[str, Any]]:
        with (folder / "report.jsonl").open("rb") as lines:
            for row in map(json.loads, lines):
                shown = {names[name]: value for name, value in row["cells"].items()}
                yield {name: _cut(value) for name, value in (row | shown).items()}

    write_csv(folder / "results.csv", rows(), [*first, *names.values(), *last])


def _cut(value: Any) -> Any:
    if isinstance(value, str) and len(value) > _CELL_CHARACTERS:
        return value[:_CELL_CHARACTERS] + " [cut here; results.jsonl has it all]"
    return value
