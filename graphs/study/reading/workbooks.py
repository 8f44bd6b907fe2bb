"""Rows from Excel workbooks."""

from __future__ import annotations

import warnings
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

from orchestrator.errors import InputError, describe
from orchestrator.graphs.study.reading.fields import Fields
from orchestrator.graphs.study.reading.source import (
    HEADER_SEARCH_ROWS,
    MAX_WORKBOOK_BYTES,
    Place,
    Record,
)
from orchestrator.graphs.study.reading.tables import Line, find_header, no_header, table_records

_MAX_SHEET_ROWS = 1_048_576
_UNCALCULATED = "#UNCALCULATED!"


def workbook_records(path: Path, fields: Fields, sheet: str | None) -> Iterator[Record]:
    """The rows of the named sheet, or of the one visible sheet that has the best header."""
    with ExitStack() as files:
        book = _Workbook(path, files)
        headers = {
            name: header
            for name in book.sheets(sheet)
            if (header := find_header(list(islice(book.lines(name), HEADER_SEARCH_ROWS)), fields))
        }
        if not headers:
            raise InputError(f"{path}: {no_header(fields)}")
        ranks = {name: (header.known, header.width > 1) for name, header in headers.items()}
        best, *rivals = [name for name in ranks if ranks[name] == max(ranks.values())]
        if rivals:
            raise InputError(
                f"{path}: the sheets {best!r} and {rivals[0]!r} both hold such rows; "
                "hide or delete the sheets that you do not mean"
            )
        yield from table_records(islice(book.lines(best), headers[best].position, None), fields)


class _Workbook:
    def __init__(self, path: Path, files: ExitStack) -> None:
        self._path, self._files = path, files
        with self._reading(), zipfile.ZipFile(path) as archive:
            if sum(part.file_size for part in archive.infolist()) > MAX_WORKBOOK_BYTES:
                raise InputError(
                    f"{path}: unpacks to more than {MAX_WORKBOOK_BYTES:,} bytes; save it as CSV"
                )
        self._open = cache(self._load)

    def sheets(self, wanted: str | None) -> list[str]:
        sheets = self._open(False).worksheets
        if wanted is None:
            return [sheet.title for sheet in sheets if sheet.sheet_state == "visible"]
        names = [sheet.title for sheet in sheets]
        if found := [name for name in names if name.casefold() == wanted.casefold()]:
            return found
        raise InputError(f"{self._path}: no sheet {wanted!r}; it has {', '.join(map(repr, names))}")

    def lines(self, sheet: str) -> Iterator[Line]:
        # A formula's saved value comes from a second reading, which starts only if there is one.
        calculated = enumerate(self._rows(sheet, calculated=True), 1)
        width = 0
        for number, row in enumerate(self._rows(sheet, calculated=False), 1):
            place = Place(self._path, number, sheet=sheet)
            if number > _MAX_SHEET_ROWS:
                raise place.error(f"a sheet has at most {_MAX_SHEET_ROWS:,} rows")
            cells = [cell.value for cell in row]
            if any(cell.data_type == "f" for cell in row):
                saved = next(found for at, found in calculated if at == number)
                cells = [
                    _UNCALCULATED
                    if cell.data_type == "f" and value.value is None and value.data_type == "n"
                    else value.value
                    for cell, value in zip(row, saved, strict=True)
                ]
            width = max(width, len(cells))
            yield Line.of(place, cells + [None] * (width - len(cells)))

    def _rows(self, name: str, *, calculated: bool) -> Iterator[Any]:
        sheet = self._open(calculated)[name]
        sheet.reset_dimensions()  # some programs record too small a size, which would drop rows
        rows = sheet.iter_rows()
        while True:
            with self._reading():
                row = next(rows, None)
            if row is None:
                return
            yield row

    def _load(self, calculated: bool) -> Any:
        from openpyxl import load_workbook

        file = self._files.enter_context(self._path.open("rb"))
        with self._reading():
            return load_workbook(file, read_only=True, data_only=calculated, keep_links=False)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            # openpyxl warns of styles and extensions that it would drop on saving.
            with warnings.catch_warnings(action="ignore"):
                yield
        except InputError:
            raise
        except Exception as error:  # a damaged file can fail in any of its parsers
            raise InputError(
                f"{self._path}: not a readable .xlsx workbook; it may be damaged, or protected by "
                f"a password ({describe(error)})"
            ) from error
