"""The page of a study, from the report.json and report.jsonl in its folder."""

from __future__ import annotations

import base64
import gzip
import json
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from orchestrator.errors import InputError
from orchestrator.files import StrPath
from orchestrator.report import charts, figures
from orchestrator.report.figures import Value
from orchestrator.report.page import HUES, as_json, clipped, write_page

MAX_ITEMS = 50_000
MAX_UNFINISHED_BEYOND = 5_000
MAX_COLUMNS = 60
MAX_TRANSCRIPT_BYTES = 40_000_000
"""For all of them together, once compressed."""
_CELL_CHARACTERS = 200
_ITEMS_A_CHUNK = 50

_SECTIONS = {
    "table": figures.table,
    "matrix": figures.matrix,
    "bars": charts.bars,
    "lines": charts.lines,
}


def write_study_report(folder: StrPath, path: StrPath | None = None) -> Path:
    """Write a study's page, by default as report.html in its folder. Items are streamed."""
    folder = Path(folder)
    try:
        study = json.loads((folder / "report.json").read_bytes())
        return write_page(
            Path(path or folder / "report.html"),
            "study",
            ["study.js"],
            study=study,
            status=_status(study),
            headline=[(f["label"], Value.of(f["value"], f["format"])) for f in study["headline"]],
            sections=[
                section | _SECTIONS[section["kind"]](section) for section in study["sections"]
            ],
            settings=json.dumps(study["settings"], ensure_ascii=False, indent=2),
            data={
                "columns": study["columns"][:MAX_COLUMNS],
                "facets": study["facets"],
                "hues": HUES,
            },
            items=_Items(folder / "report.jsonl", study["columns"][:MAX_COLUMNS]),
        )
    except FileNotFoundError as error:
        raise InputError(
            f"there is no {error.filename}; run the study's command again to write it"
        ) from error
    except json.JSONDecodeError as error:
        raise InputError(
            f"the report's data in {folder} is damaged ({error}); run the study's command again"
        ) from error


def _status(study: Mapping[str, Any]) -> str:
    if study["stopped"]:
        return "stopped"
    if study["failed"] or study["failures"]:
        return "failed"
    return "waiting" if study["waiting"] else "completed"


class _Items:
    """Chunks of rows, each with its items' details, which a browser unpacks only when asked."""

    def __init__(self, path: Path, columns: list[str]) -> None:
        self._path, self._columns = path, columns
        self.left_out = self.without_details = 0

    def __iter__(self) -> Iterator[dict[str, Any]]:
        items, room = self._listed(), MAX_TRANSCRIPT_BYTES
        first = True
        while chunk := list(islice(items, _ITEMS_A_CHUNK)):
            made: dict[str, Any] = {"rows": list(map(self._row, chunk))}
            if first:  # so that a small study's page can be searched as text
                made["details"], first = list(map(self._details, chunk)), False
            elif room > 0:
                made["packed"] = _packed(list(map(self._details, chunk)))
                room -= len(made["packed"])
            else:
                self.without_details += len(chunk)
            yield made

    def _listed(self) -> Iterator[dict[str, Any]]:
        listed = 0
        with self._path.open("rb") as lines:
            for item in map(json.loads, lines):
                if listed < MAX_ITEMS + (item["status"] != "done") * MAX_UNFINISHED_BEYOND:
                    listed += 1
                    yield item
                else:
                    self.left_out += 1

    def _row(self, item: Mapping[str, Any]) -> list[Any]:
        cells = (item["cells"].get(column) for column in self._columns)
        row = [item["id"], item["status"], item["error"], item["tokens"], item["cost"], *cells]
        return [cell[:_CELL_CHARACTERS] if isinstance(cell, str) else _exact(cell) for cell in row]

    def _details(self, item: Mapping[str, Any]) -> dict[str, Any]:
        return {
            "stage": item["stage"],
            "run": item["run_id"],
            "error": item["error"] and clipped(item["error"]),
            "cells": [
                (name, clipped(cell) if isinstance(cell, str) else _exact(cell))
                for name, cell in item["cells"].items()
            ],
            "transcript": [
                {name: part for name, part in entry.items() if part is not None}
                | {"text": clipped(str(entry["text"]))}
                for entry in item["transcript"]
            ],
        }


def _exact(cell: Any) -> Any:
    """JavaScript would round a long whole number."""
    return str(cell) if isinstance(cell, int) and abs(cell) > 2**53 else cell


def _packed(value: object) -> str:
    text = as_json(value).encode(errors="backslashreplace")
    return base64.b64encode(gzip.compress(text, compresslevel=1, mtime=0)).decode()
