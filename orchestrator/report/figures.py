"""A study's values, as report.json has them, made ready for a template."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from orchestrator.wording import figure, interval

MAX_TABLE_ROWS = 500
_SHADES = 9


@dataclass(frozen=True)
class Value:
    """A cell, or an estimate with its interval."""

    value: Any
    format: str
    low: float | None = None
    high: float | None = None
    n: int | None = None

    @classmethod
    def of(cls, cell: Any, format: str) -> Value:
        if isinstance(cell, dict):
            return cls(cell["value"], format, cell["low"], cell["high"], cell["n"])
        return cls(cell, format)

    @property
    def text(self) -> str:
        return figure(self.value, self.format)

    @property
    def interval(self) -> str:
        return interval(self.low, self.high, self.format)

    @property
    def in_full(self) -> str:
        details = [self.interval, "" if self.n is None else f"n = {self.n:,}"]
        return self.text + (f" ({', '.join(filter(None, details))})" if any(details) else "")

    @property
    def extent(self) -> list[float]:
        return [number for number in (self.low, self.value, self.high) if number is not None]

    @property
    def is_share(self) -> bool:
        return self.format == "percent" and all(0 <= number <= 1 for number in self.extent)


def table(section: Mapping[str, Any]) -> dict[str, Any]:
    format, columns = section["format"], section["columns"]
    formats = [format] * len(columns) if isinstance(format, str) else format
    rows = [list(map(Value.of, row, formats)) for row in section["rows"][:MAX_TABLE_ROWS]]
    worded = {n for row in rows for n, cell in enumerate(row) if isinstance(cell.value, str)}
    return {
        "rows": rows,
        "classes": ["" if n in worded else "number" for n in range(len(columns))],
        "left_out": len(section["rows"]) - len(rows),
        "wide": len(columns) > 6,
    }


def matrix(section: Mapping[str, Any]) -> dict[str, Any]:
    """Each cell with its shade. Shades start at zero, so close values look close."""
    rows = [[Value.of(cell, section["format"]) for cell in row] for row in section["cells"]]
    known = [cell for row in rows for cell in row if cell.value is not None]
    shares = all(cell.is_share for cell in known)
    most: float = 1 if shares else max(abs(cell.value) for cell in known) or 1

    def shade(cell: Value) -> str:
        if not cell.value:
            return ""
        sign = " below" if cell.value < 0 else ""
        return f"shade-{round(_SHADES * abs(cell.value) / most)}{sign}"

    columns = len(section["columns"])
    return {
        "rows": [[(cell, shade(cell)) for cell in row] for row in rows],
        "names": section["rows"],
        "wide": columns > (3 if any(cell.interval for cell in known) else 5),
        "dense": columns > 10,
    }
