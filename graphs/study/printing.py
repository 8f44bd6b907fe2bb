"""A study's summary in the terminal."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from orchestrator.cli.terminal import console, count, note, printable, spending, table
from orchestrator.graphs.study.intervals import Estimate
from orchestrator.graphs.study.questions import QUESTIONS_FILE
from orchestrator.graphs.study.report import Bars, Cell, Format, Matrix, Section, Table
from orchestrator.graphs.study.summary import Summary
from orchestrator.wording import figure, interval

if TYPE_CHECKING:
    from rich.console import RenderableType

_MAX_TABLE_ROWS = 25


def print_summary(summary: Summary) -> None:
    """Print the headline, the report's tables, the counts and what to do next."""
    out, report = console(), summary.report
    out.print(printable(summary.title), style="bold")
    if report.headline:
        rows = [[one.label, *_headline(one.value, one.format)] for one in report.headline]
        headline = table("", "value", "95% interval", "n", right=("value", "n"))
        headline.show_header = any(row[2] or row[3] for row in rows)
        for row in rows:
            headline.add_row(*map(printable, row))
        out.print(headline)
    for section in report.sections:
        print_section(section)
    out.print()
    for text in report.notes:
        out.print(printable(text), style="dim")
    for text, style in _closing_lines(summary):
        out.print(printable(text), style=style, soft_wrap=True)


def note_problems(summary: Summary) -> None:
    """Say on stderr why a study that printed JSON did not end well."""
    for text, style in _problems(summary):
        note(text, style)


def print_section(section: Section) -> None:
    """Print a section as a table, unless it is empty or not meant for the terminal."""
    if section.terminal and (shown := _as_table(section)).rows:
        out = console()
        out.print()
        out.print(printable(shown.title), style="bold")
        out.print(_rendered(shown))


def _closing_lines(summary: Summary) -> list[tuple[str, str]]:
    data, usage = summary.data, summary["usage"]
    states = [f"{data[state]:,} {state}" for state in ("waiting", "pending") if data[state]]
    states = [f"{data['done']:,} done", f"{data['failed']:,} failed", *states]
    lines = [(f"{count(summary.items, 'item')}: {', '.join(states)}", "")]
    if summary.done_before:
        earlier = f"{summary.done_before:,} done earlier; a new --out folder starts afresh"
        lines.append((f"Resumed: {earlier}.", "yellow"))
    if usage["calls"]:
        lines.append((spending(usage), ""))
    page = summary.folder / "report.html"
    kept = f"Results: {page if page.exists() else summary.folder}"
    return [*lines, *_problems(summary), (kept, "dim")]


def _problems(summary: Summary) -> list[tuple[str, str]]:
    data, lines = summary.data, []
    for error in data["errors"]:
        others = f" and {error['count'] - 1:,} more" if error["count"] > 1 else ""
        lines.append((f"Item {error['first_id']}{others}: {error['error']}", "red"))
    if summary.failed:
        lines.append(("Run the same command again to retry the failed items.", ""))
    if data["stopped"]:
        lines.append((f"Stopped early: {data['stopped']}. Raise it to go on.", "yellow"))
    if data["waiting"]:
        sheet = summary.folder / QUESTIONS_FILE
        lines.append((f"Type the answers into {sheet}, then run the same command.", "yellow"))
    return lines + [(failure, "bold red") for failure in data["failures"]]


def _headline(value: Cell, format: Format) -> list[str]:
    if not isinstance(value, Estimate):
        return [_text(value, format), "", ""]
    return [_text(value.value, format), _interval(value, format), f"{value.n:,}"]


def _interval(estimate: Estimate, format: Format) -> str:
    return interval(estimate.low, estimate.high, format)


def _text(cell: Cell, format: Format) -> str:
    if not isinstance(cell, Estimate):
        return figure(cell, format)
    bounds = _interval(cell, format)
    return figure(cell.value, format) + (f" ({bounds})" if bounds else "")


def _as_table(section: Section) -> Table:
    if isinstance(section, Table):
        return section
    rows: list[Sequence[Cell]]
    if isinstance(section, Matrix):
        corner = " \\ ".join(filter(None, [section.row_label, section.column_label]))
        rows = [[name, *cells] for name, cells in zip(section.rows, section.cells, strict=True)]
        return Table(section.title, [corner, *section.columns], rows, format=section.format)
    series: dict[str, dict[Any, Any]] = {name: dict(v) for name, v in section.series.items()}
    keys = list(dict.fromkeys(key for points in series.values() for key in points))
    if isinstance(section, Bars):
        corner, labels = "", {key: str(key) for key in keys}
    else:
        corner, labels = section.x_label, {key: f"{key:g}" for key in sorted(keys)}
    rows = [
        [label, *(points.get(key, "") for points in series.values())]
        for key, label in labels.items()
    ]
    return Table(section.title, [corner, *series], rows, format=section.format)


def _rendered(section: Table) -> RenderableType:
    format = section.format
    formats = [format] * len(section.columns) if isinstance(format, str) else format
    names = [printable(name) for name in section.columns]
    numeric = tuple(
        name
        for position, name in enumerate(names)
        if not any(isinstance(row[position], str) and row[position] for row in section.rows)
    )
    made = table(*names, right=numeric)
    for row in section.rows[:_MAX_TABLE_ROWS]:
        made.add_row(*(printable(_text(*pair)) for pair in zip(row, formats, strict=True)))
    if len(section.rows) > _MAX_TABLE_ROWS:
        made.add_row(f"and {len(section.rows) - _MAX_TABLE_ROWS:,} more", style="dim")
    return made
