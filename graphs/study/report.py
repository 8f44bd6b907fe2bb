"""What a study says about its results, as data that a terminal or a page can show."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from orchestrator.graphs.study.intervals import Estimate

if TYPE_CHECKING:
    from orchestrator.graphs.study.results import Item

Format = Literal["number", "percent"]
Value = Estimate | float | None
Cell = Value | str | bool


@dataclass(frozen=True)
class Figure:
    """One headline number."""

    label: str
    value: Value
    format: Format = "number"


@dataclass(frozen=True)
class Table:
    """Rows of cells. `format`, one for all columns or one each, applies to floats and estimates."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    _: KW_ONLY
    format: Format | Sequence[Format] = "number"
    terminal: bool = True


@dataclass(frozen=True)
class Bars:
    """A bar chart: for each series, a value for each category."""

    title: str
    series: Mapping[str, Mapping[str, Value]]
    _: KW_ONLY
    format: Format = "number"
    terminal: bool = True


@dataclass(frozen=True)
class Lines:
    """A line chart: for each series, its `(x, value)` points."""

    title: str
    series: Mapping[str, Sequence[tuple[float, Value]]]
    _: KW_ONLY
    x_label: str = ""
    format: Format = "number"
    terminal: bool = True


@dataclass(frozen=True)
class Matrix:
    """A heat map: `cells[i][j]` belongs to `rows[i]` and `columns[j]`."""

    title: str
    rows: Sequence[str]
    columns: Sequence[str]
    cells: Sequence[Sequence[Value]]
    _: KW_ONLY
    row_label: str = ""
    column_label: str = ""
    format: Format = "number"
    terminal: bool = True


Section = Table | Bars | Lines | Matrix
"""One table or chart of a report."""


@dataclass(frozen=True)
class Entry:
    """One part of a transcript. A `score` from 0 to 1 colours it; a `group` is its heading."""

    speaker: str
    text: str
    score: float | None = None
    group: str | None = None
    note: str | None = None


@dataclass(frozen=True)
class ItemView:
    """How one item is shown: its cells in the table of items, and its transcript."""

    cells: Mapping[str, str | float | bool | None]
    transcript: Sequence[Entry] = ()


@dataclass(frozen=True, kw_only=True)
class Report:
    """What a study found."""

    values: Mapping[str, Any] = field(default_factory=dict)
    """Top-level entries of summary.json."""
    headline: Sequence[Figure] = ()
    sections: Sequence[Section] = ()
    notes: Sequence[str] = ()
    facets: Sequence[str] = ()
    """The cells by which a reader filters the items."""
    view: Callable[[Item], ItemView] | None = None
    """Shows an item that has an output. By default its input and output are shown."""
    failures: Sequence[str] = ()
    """The checks that did not hold. Any gives exit code 1."""
