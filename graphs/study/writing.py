"""JSON, JSON Lines and CSV files. Each appears whole or not at all."""

from __future__ import annotations

import csv
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import NoneType
from typing import Any

from orchestrator import to_plain
from orchestrator.files import StrPath, replacing

_STARTS_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?", re.ASCII)


def json_text(plain: object, indent: int | None = None) -> str:
    """Strict JSON, which every program can read: NaN and infinity become null."""
    try:
        return json.dumps(plain, ensure_ascii=False, allow_nan=False, indent=indent)
    except ValueError:
        return json_text(as_figures(plain), indent)


def json_line(plain: object) -> str:
    text = json_text(plain)
    # Valid in JSON, but `str.splitlines` and some editors end a line at each.
    for separator in "\x85\u2028\u2029":
        text = text.replace(separator, f"\\u{ord(separator):04x}")
    return text + "\n"


def as_figures(value: object) -> Any:
    """`value` as plain data, in which a number that is undefined is None."""
    return to_plain(value, non_finite=lambda number: None)


def write_json(path: StrPath, value: object) -> None:
    """Write one value as indented JSON. An iterator is written lazily, as an array."""
    with replacing(path) as file:
        if isinstance(value, Iterator):
            rows = (json_text(as_figures(row)) for row in value)
            file.write("[")
            file.writelines(f"{',' if number else ''}\n{row}" for number, row in enumerate(rows))
            file.write("\n]\n")
        else:
            file.write(json_text(as_figures(value), indent=2) + "\n")


def write_jsonl(path: StrPath, rows: Iterable[object]) -> None:
    """Write one JSON value a line, lazily."""
    with replacing(path) as file:
        file.writelines(json_line(as_figures(row)) for row in rows)


def write_csv(
    path: StrPath, rows: Iterable[Mapping[str, Any]], columns: Sequence[str] | None = None
) -> None:
    """Write a table that is safe to open in a spreadsheet.

    Text that would start a formula gets a leading apostrophe, lists and objects become JSON, and
    a byte-order mark tells Excel the encoding. With `columns` the rows are written lazily.
    """
    if columns is None:
        rows = list(rows)
        columns = list(dict.fromkeys(name for row in rows for name in row))
    with replacing(path, encoding="utf-8-sig") as file:
        # Quoted, so that a program that splits at semicolons finds no formula inside a text.
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(map(_cell, columns))
        writer.writerows([_cell(row.get(name)) for name in columns] for row in rows)


def _cell(value: object) -> object:
    plain = value if type(value) in (str, int, NoneType) else as_figures(value)
    if isinstance(plain, list | dict):
        return json_text(plain)
    if isinstance(plain, str) and _STARTS_FORMULA.match(plain) and not _NUMBER.fullmatch(plain):
        return "'" + plain
    return plain
