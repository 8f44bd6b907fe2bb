"""questions.csv: what the waiting items ask, with a column for a person's answers."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from orchestrator.graphs.study.manifest import digest
from orchestrator.graphs.study.reading.rows import read_rows
from orchestrator.graphs.study.results import Item
from orchestrator.graphs.study.writing import write_csv

QUESTIONS_FILE = "questions.csv"
_COLUMNS = ("item", "question", "answer", "problem", "details", "expects", "key")


class _Row(BaseModel):
    key: str
    answer: str | None = None


def _key(run_id: str, question_id: str) -> str:
    # The letter keeps a spreadsheet from taking the digest for a number.
    return "q" + digest([run_id, question_id])


class Questions:
    """The answers that were typed into a folder's sheet."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / QUESTIONS_FILE
        rows = read_rows(self._path, _Row) if self._path.exists() else ()
        self._typed = {row.key: row.answer for row in rows if row.answer is not None}

    def answers(self, item: Item) -> dict[str, str]:
        keys = {question["id"]: _key(item.run_id, question["id"]) for question in item.questions}
        return {id: self._typed[key] for id, key in keys.items() if key in self._typed}

    def write(self, waiting: Iterable[tuple[str, Item]]) -> None:
        """List the open questions. An answer that has not been used yet stays in its cell."""
        if rows := list(self._rows(waiting)):
            write_csv(self._path, rows, _COLUMNS)
        else:
            self._path.unlink(missing_ok=True)

    def _rows(self, waiting: Iterable[tuple[str, Item]]) -> Iterator[dict[str, Any]]:
        for _, item in waiting:
            answers = self.answers(item)
            for question in item.questions:
                yield {
                    "item": item.id,
                    "question": question["prompt"],
                    "answer": answers.get(question["id"]),
                    "problem": item.error,
                    "details": question.get("payload"),
                    "expects": _expected(question["schema"]),
                    "key": _key(item.run_id, question["id"]),
                }


def _expected(schema: dict[str, Any]) -> Any:
    if "enum" in schema:
        return " or ".join(map(str, schema["enum"]))
    words = {"string": "text", "boolean": "yes or no", "integer": "a whole number"}
    return (words | {"number": "a number"}).get(str(schema.get("type")), schema)
