"""Rows from a grid of cells: finding the header, and pairing cells with its names."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from orchestrator.graphs.study.reading.fields import Fields
from orchestrator.graphs.study.reading.source import MAX_COLUMNS, Place, Record, brief, composed

_FIGURE = re.compile(r"[\d\s.,:/%$€£+-]+")
_CODE_FENCE = re.compile(r"```\w*")
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)


class Line(NamedTuple):
    """One row of the grid. An empty cell is None."""

    place: Place
    cells: list[Any]

    @classmethod
    def of(cls, place: Place, cells: Sequence[Any]) -> Line:
        if len(cells) > MAX_COLUMNS:
            raise place.error(f"more than {MAX_COLUMNS:,} columns")
        if len(cells) == 1 and _CODE_FENCE.fullmatch(str(cells[0])):
            return cls(place, [])
        return cls(place, [_tidy(cell) if isinstance(cell, str) else cell for cell in cells])

    @property
    def filled(self) -> list[Any]:
        return [cell for cell in self.cells if cell is not None]


def _tidy(text: str) -> str | None:
    if not text.isascii():
        text = composed(text).replace("\xa0", " ").lstrip("\ufeff")
    return text.strip() or None


@dataclass(frozen=True)
class Header:
    """The row that most likely names the columns."""

    position: int
    known: int
    """How many of the model's fields it names."""
    width: int
    tabular: bool
    """It has several columns, and the rows below are as long."""


def find_header(top: Sequence[Line], fields: Fields) -> Header | None:
    """The best header among the first rows, which may hold a title or export details."""
    candidates = []
    widest = 0
    for position, line in enumerate(top):
        names = line.filled
        if not names:
            continue
        known = fields.count(names)
        below = [len(row.cells) for row in top[position + 1 :] if row.filled]
        even = below.count(len(line.cells)) >= 0.9 * len(below)
        # A row inside the table never counts by its looks alone: the rows above would be lost.
        starts_table = len(names) > widest or not top[position - 1].filled
        looks_right = _are_names(names) and (not widest or (even and bool(below)))
        under_group_names = position == 1 and looks_right and fields.lead(names)
        if fields.cover(names) or under_group_names or (starts_table and (known or looks_right)):
            candidates.append(Header(position, known, len(names), even and len(names) > 1))
        widest = max(widest, len(names))
    return max(candidates, key=lambda header: (header.known, header.width), default=None)


def _are_names(cells: Sequence[Any]) -> bool:
    # Several words alone in a row are more likely a title, or the first item of a bare list.
    return all(map(_is_name, cells)) and (len(cells) > 1 or " " not in cells[0])


def _is_name(cell: object) -> bool:
    return (
        isinstance(cell, str)
        and len(cell) <= 64
        and not cell.endswith(("?", ":", "!"))
        and not _FIGURE.fullmatch(cell)
    )


def table_records(lines: Iterable[Line], fields: Fields) -> Iterator[Record]:
    """The rows below the header, which is the first of `lines`."""
    rows = iter(lines)
    header = next(rows)
    keys = fields.column_keys(header.cells, header.place)
    columns = tuple(filter(None, keys))
    last = None
    for line in rows:
        filled = line.filled
        # Files that were joined end to end repeat their header.
        if not filled or (len(keys) > 1 and line.cells == header.cells):
            continue
        extra = [cell for cell in line.cells[len(keys) :] if cell is not None]
        if extra and not line.place.sheet:  # in a workbook it is a note in the margin
            raise line.place.error(
                f"{brief(extra[0])} is past the last of the {len(keys)} columns; "
                "put quotes around a value that holds the separator"
            )
        if not any(key and cell is not None for key, cell in zip(keys, line.cells, strict=False)):
            continue
        if last:
            yield _record(last, keys, columns)
        last = line
    if last:
        label, *figures = map(str, last.filled)
        if len(keys) > 1 and _TOTAL.fullmatch(label) and all(map(_FIGURE.fullmatch, figures)):
            raise last.place.error(f"this is a row of totals ({label!r}), not an item; delete it")
        yield _record(last, keys, columns)


def _record(line: Line, keys: Sequence[str | None], columns: tuple[str, ...]) -> Record:
    cells = zip(keys, line.cells, strict=False)
    value = {key: cell for key, cell in cells if key and cell is not None}
    return Record(line.place, value, columns)


def no_header(fields: Fields) -> str:
    wanted = f", such as {', '.join(fields.names[:6])}" if fields.names else ""
    return f"found no header; add a first row with the names of the columns{wanted}"
