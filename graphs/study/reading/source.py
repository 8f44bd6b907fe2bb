"""Places in a file, the reader's limits, and files as text."""

from __future__ import annotations

import json
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator.errors import InputError

MAX_ROW_CHARACTERS = 64_000_000
MAX_NESTING = 100
MAX_COLUMNS = 16_384
MAX_WORKBOOK_BYTES = 1_000_000_000
HEADER_SEARCH_ROWS = 50

_UNDECODED = re.compile("[\udc80-\udcff]")
# Excel's plain "CSV" is in Windows-1252 throughout the Americas and Western Europe. No file names
# its code page, so bytes that speak for another are refused.
_NOT_WINDOWS_1252 = re.compile(
    rb"[\x81\x8a\x8d-\x90\x9a\x9d\x9e\xd0\xdd\xde\xf0\xfd-\xff]"  # Czech, Turkish, Mac Roman
    rb"|[a-z][\xa1-\xac\xb1-\xb3\xb5\xb9-\xbf\xd5][a-z]"  # a sign in mid-word: Polish
    rb"|[\xc0-\xff]{3}|[\x80-\xff]{5}"  # Cyrillic, Greek, East Asian
    rb"|[\xc2\xc3\xe2][\x80-\xbf]"  # damaged UTF-8
)


@dataclass(frozen=True, slots=True)
class Place:
    """Where a row is. In a table, `row` counts as a spreadsheet does, the header included."""

    path: Path
    row: int
    line: int | None = None
    sheet: str | None = None

    def __str__(self) -> str:
        sheet = f", sheet {self.sheet!r}" if self.sheet else ""
        line = f" (line {self.line})" if self.line not in (None, self.row) else ""
        return f"{self.path}{sheet}, row {self.row}{line}"

    def error(self, problem: str, field: str | None = None) -> InputError:
        """An error to raise, which names the file, the row and the field."""
        return InputError(f"{self}, field {field!r}: {problem}" if field else f"{self}: {problem}")


class Record(NamedTuple):
    """A row before validation. `columns` is the header, if the file has one."""

    place: Place
    value: Any
    columns: tuple[str, ...] | None = None


def text_lines(path: Path, longest: int = MAX_ROW_CHARACTERS) -> Iterator[str]:
    """The file's lines, in pieces of at most `longest` characters, each line end as "\\n"."""
    with path.open("rb") as raw:
        encoding = json.detect_encoding(raw.read(4))
    number = 1
    try:
        with path.open(encoding=encoding, errors="surrogateescape") as file:
            while line := file.readline(longest):
                if not line.isascii() and _UNDECODED.search(line):
                    saved = line.encode(errors="surrogateescape")
                    if _NOT_WINDOWS_1252.search(saved):
                        raise UnicodeError
                    line = saved.decode("cp1252")
                yield line
                number += line[-1] == "\n"
    except UnicodeError:
        raise InputError(
            f"{path}, line {number}: this is not UTF-8 text; save the file as UTF-8 "
            '(in Excel, as "CSV UTF-8" or as .xlsx)'
        ) from None


def composed(text: str) -> str:
    """The text with each accent joined to its letter, whichever system saved it."""
    return unicodedata.normalize("NFC", text)


def brief(value: object) -> str:
    """A user's value for an error message: short, and with no control characters."""
    text = repr(value[:80] if isinstance(value, str) else value)
    return text if len(text) <= 60 else text[:57] + "..."
