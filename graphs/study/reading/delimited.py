"""Rows from CSV and TSV."""

from __future__ import annotations

import csv
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from orchestrator.errors import InputError
from orchestrator.graphs.study.reading.fields import Fields
from orchestrator.graphs.study.reading.source import (
    HEADER_SEARCH_ROWS,
    MAX_ROW_CHARACTERS,
    Place,
    Record,
    text_lines,
)
from orchestrator.graphs.study.reading.tables import Line, find_header, no_header, table_records

_ONE_COLUMN = "\x1f"
_SEPARATORS = (_ONE_COLUMN, ",", ";", "\t", "|")


class _Malformed(InputError):
    """The text does not split into cells with this separator."""


def delimited_records(path: Path, fields: Fields) -> Iterator[Record]:
    """The rows, split at whichever separator gives the best header."""
    choices = []
    blank = True
    for separator in _SEPARATORS:
        top: list[Line] = []
        with suppress(_Malformed):  # reported below, if this separator is the right one
            for line in islice(_lines(path, separator), HEADER_SEARCH_ROWS):
                top.append(line)
                blank = blank and not line.filled
        header = find_header(top, fields)
        if header and (separator != _ONE_COLUMN or _is_one_name(top[header.position])):
            rank = (header.known, header.tabular, -header.position, header.width)
            choices.append((rank, separator, header))
    if not choices:
        if blank and not any(line.filled for line in _lines(path, ",")):
            return
        raise InputError(f"{path}: {no_header(fields)}")
    _, separator, header = max(choices, key=lambda choice: choice[0])
    if path.suffix.lower() == ".txt" and not (header.known or header.tabular):
        raise InputError(f"{path}: {no_header(fields)}")
    yield from table_records(islice(_lines(path, separator), header.position, None), fields)


def _is_one_name(line: Line) -> bool:
    return not any(separator in line.filled[0] for separator in _SEPARATORS)


def _lines(path: Path, separator: str) -> Iterator[Line]:
    # The csv module has one limit for the whole process, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
    place = Place(path, 1, 1)
    length = 0

    def measured() -> Iterator[str]:
        nonlocal length
        for text in text_lines(path):
            length += len(text)
            if length >= MAX_ROW_CHARACTERS:
                raise place.error(f"longer than {MAX_ROW_CHARACTERS:,} characters")
            yield text

    reader = csv.reader(measured(), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            yield Line.of(place, cells)
            place, length = Place(path, place.row + 1, reader.line_num + 1), 0
    except csv.Error:
        raise _Malformed(
            f"{place}: a quoted value is not closed, or has text after its closing quote; "
            'write a quote inside a quoted value twice ("")'
        ) from None
