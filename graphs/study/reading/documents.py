"""Rows from JSON and JSON Lines, one at a time."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from orchestrator.errors import InputError
from orchestrator.graphs.study.reading.fields import Fields
from orchestrator.graphs.study.reading.source import (
    MAX_NESTING,
    MAX_ROW_CHARACTERS,
    Place,
    Record,
    brief,
    composed,
    text_lines,
)

_CHUNK = 1 << 16
_TOKEN_MARGIN = 32  # more than the part of a number, a word or an escape that a chunk can cut off
_BLANK = re.compile(r"(?:[\s\ufeff]+|```(?:jsonl?|ndjson)?)*+")
_TOO_DEEP = f"nested more than {MAX_NESTING} levels deep"


def json_records(path: Path, fields: Fields, *, one_a_line: bool) -> Iterator[Record]:
    """The rows of an array, of a series of values, or of one object that wraps an array."""
    text = _Scanner(path)
    if text.peek() == "[" and not (one_a_line and text.first_line_is_one_of_many()):
        yield from _array(text)
        return
    while text.peek():
        record = text.record()
        if record.place.row == 1 and not text.peek() and not one_a_line:
            for number, row in enumerate(_unwrapped(record, fields), 1):
                yield Record(Place(path, number), row)
        else:
            yield record


def _array(text: _Scanner) -> Iterator[Record]:
    text.step()
    while text.peek() != "]":
        if not text.peek():
            raise text.error("the file ends before the closing ']'; it may be cut off")
        yield text.record()
        if text.peek() == ",":
            text.step()
        elif text.peek() not in ("]", ""):
            raise text.error("expected ',' or ']'")
    text.step()
    if text.peek():
        raise text.error("there is more text after the closing ']'")


def _unwrapped(record: Record, fields: Fields) -> list[Any]:
    value = record.value
    if not isinstance(value, dict) or fields.cover(value):
        return [value]
    lists = {
        key: rows
        for key, rows in value.items()
        if isinstance(rows, list) and rows and isinstance(rows[0], dict)
    }
    fitting = [key for key, rows in lists.items() if fields.count(rows[0])] or list(lists)
    if len(fitting) > 1:
        raise InputError(
            f"{record.place.path}: {' and '.join(map(brief, fitting[:5]))} each hold rows; "
            "save the list that you mean as a file of its own"
        )
    if fitting and (fields.count(lists[fitting[0]][0]) or not fields.count(value)):
        return lists[fitting[0]]
    if not fields.count(value) and [] in value.values():
        return []
    return [value]


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = {key: composed(value) if type(value) is str else value for key, value in pairs}
    if len(found) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {brief(key)} appears twice in one object")
    return found


def _constant(name: str) -> None:
    if name != "NaN":  # which is how Python and pandas write a missing value
        raise ValueError(f"{name} is not a number that JSON allows")


def _too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_NESTING):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, list | dict)
        ]
    return bool(level)


class _Scanner:
    """A window on the file that holds little more than the value being decoded."""

    _decoder = json.JSONDecoder(object_pairs_hook=_object, parse_constant=_constant)

    def __init__(self, path: Path) -> None:
        self._path = path
        self._pieces = text_lines(path, _CHUNK)
        self._text, self._at, self._line, self._rows = "", 0, 1, 0

    def error(self, problem: str) -> InputError:
        return Place(self._path, self._rows + 1, self._line).error(problem)

    def peek(self) -> str:
        """The next character that is not blank, or "" at the end of the file."""
        while True:
            blank = _BLANK.match(self._text, self._at)
            assert blank
            self._move(blank.end())
            if len(self._text) - self._at > _TOKEN_MARGIN or not self._read():
                return self._text[self._at : self._at + 1]

    def step(self) -> None:
        self._at += 1

    def first_line_is_one_of_many(self) -> bool:
        first, _, rest = self._text[self._at :].partition("\n")
        return first.rstrip().endswith("]") and rest.lstrip().startswith("[")

    def record(self) -> Record:
        value, end = self._decode()
        brackets = self._text.count("[", self._at, end) + self._text.count("{", self._at, end)
        if brackets > MAX_NESTING and isinstance(value, list | dict) and _too_deep(value):
            raise self.error(_TOO_DEEP)
        self._rows += 1
        place = Place(self._path, self._rows, self._line)
        self._move(end)
        return Record(place, value)

    def _decode(self) -> tuple[Any, int]:
        while True:
            near_end = len(self._text) - _TOKEN_MARGIN
            try:
                value, end = self._decoder.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                cut = error.pos > near_end or error.msg.startswith("Unterminated")
                if cut and self._read():
                    continue
                line = self._line + self._text.count("\n", self._at, error.pos)
                found = self._text[error.pos :].partition("\n")[0]
                raise self.error(
                    f"not valid JSON: {error.msg.removesuffix(' at').lower()} on line {line}, at "
                    + (brief(found) if found else "its end")
                ) from None
            except RecursionError:
                raise self.error(_TOO_DEEP) from None
            except ValueError as error:
                raise self.error(str(error)) from None
            if end <= near_end or not self._read():
                return value, end

    def _move(self, to: int) -> None:
        self._line += self._text.count("\n", self._at, to)
        self._at = to

    def _read(self) -> bool:
        """Double the window, so that a long value is decoded only a few times over."""
        held = len(self._text) - self._at
        if held > MAX_ROW_CHARACTERS:
            raise self.error(
                f"one value is longer than {MAX_ROW_CHARACTERS:,} characters; "
                "save the rows as a plain array or as JSON Lines"
            )
        wanted = max(_CHUNK, min(held, MAX_ROW_CHARACTERS - held))
        pieces = []
        while wanted > 0 and (piece := next(self._pieces, "")):
            pieces.append(piece)
            wanted -= len(piece)
        if pieces:
            self._text, self._at = "".join([self._text[self._at :], *pieces]), 0
        return bool(pieces)
