"""A user's file as validated rows."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Generic

from orchestrator.errors import InputError
from orchestrator.graphs.study.reading.delimited import delimited_records
from orchestrator.graphs.study.reading.documents import json_records
from orchestrator.graphs.study.reading.fields import Fields, MissingColumnError, Row, RowMaker
from orchestrator.graphs.study.reading.source import Place, Record
from orchestrator.graphs.study.reading.workbooks import workbook_records

_MAX_PROBLEMS = 10
_ROWS_CHECKED_AFTER_A_PROBLEM = 10_000


def read_rows(
    path: str | os.PathLike[str], model: type[Row], *, sheet: str | None = None
) -> Rows[Row]:
    """The rows of a JSON, JSON Lines, CSV, TSV or xlsx file, as instances of a pydantic model.

    The file is read as the result is iterated, each time anew. A bad row, or a file with no rows,
    raises `InputError`, which names the file, the row and the field.
    """
    return Rows(Path(path), model, sheet)


class Rows(Generic[Row]):
    """The rows of a file. See `read_rows`."""

    def __init__(self, path: Path, model: type[Row], sheet: str | None = None) -> None:
        if not path.is_file():
            kind = "a folder, not a file" if path.is_dir() else "not a regular file"
            raise InputError(f"{path}: {kind if path.exists() else 'no such file'}")
        self.path, self._model, self._sheet = path, model, sheet

    def __iter__(self) -> Iterator[Row]:
        return (row for _, row in self.located())

    def located(self) -> Iterator[tuple[Place, Row]]:
        """Each row with its place, for checks that span rows or files."""
        fields = Fields(self._model)
        maker = RowMaker(self._model, fields)
        records = self._records(fields)
        empty = True
        for record in records:
            try:
                row = maker.make(record)
            except MissingColumnError:
                raise
            except InputError as error:
                raise _with_later_problems(error, records, maker) from None
            empty = False
            yield record.place, row
        if empty:
            raise InputError(f"{self.path}: the file has no rows of data")

    def columns(self) -> tuple[str, ...]:
        """The names in a table's header, as the model is given them. JSON has none."""
        first = next(self._records(Fields(self._model)), None)
        return (first and first.columns) or ()

    def _records(self, fields: Fields) -> Iterator[Record]:
        try:
            match self.path.suffix.lower():
                case ".json":
                    yield from json_records(self.path, fields, one_a_line=False)
                case ".jsonl" | ".ndjson":
                    yield from json_records(self.path, fields, one_a_line=True)
                case ".csv" | ".tsv" | ".tab" | ".txt":
                    yield from delimited_records(self.path, fields)
                case ".xlsx" | ".xlsm":
                    yield from workbook_records(self.path, fields, self._sheet)
                case _:
                    raise InputError(
                        f"{self.path}: cannot read this kind of file; "
                        "save it as .json, .jsonl, .csv, .tsv or .xlsx"
                    )
        except OSError as error:
            raise InputError(f"{self.path}: {error.strerror or error}") from error


def _with_later_problems(
    first: InputError, records: Iterator[Record], maker: RowMaker[Row]
) -> InputError:
    """Several faults in one message, so that a file need not be fixed one row at a time."""
    problems = [str(first)]
    with suppress(InputError):
        for record in islice(records, _ROWS_CHECKED_AFTER_A_PROBLEM):
            try:
                maker.make(record)
            except InputError as error:
                if len(problems) == _MAX_PROBLEMS:
                    problems.append("and more")
                    break
                problems.append(str(error))
    return InputError("\n".join(problems))
