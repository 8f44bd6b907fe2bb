"""Progress on stderr: a bar in a terminal, and a line a minute in a log."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from time import monotonic

from orchestrator import Usage
from orchestrator.cli.terminal import console, note, printable

_LOG_EVERY_SECONDS = 60
_LABEL_WIDTH = 14  # so that the bars of a study's stages line up


@dataclass
class Tally:
    """How far a stage is. Its text is made only when it is shown."""

    total: int
    done_before: int
    usage: Usage
    finished: int = 0
    failed: int = 0
    started: float = field(default_factory=monotonic)

    @property
    def completed(self) -> int:
        return self.done_before + self.finished

    def __str__(self) -> str:
        parts = [f"{self.completed:,}/{self.total:,}"]
        if self.failed:
            parts.append(f"{self.failed:,} failed")
        rate = self.finished / max(monotonic() - self.started, 1e-9)
        if rate:
            parts.append(f"{rate:,.1f}/s" if rate >= 1 else f"{rate * 60:.1f}/min")
        cost, tokens = self.usage.cost, self.usage.tokens
        if tokens:
            parts.append(f"${cost:,.4f}" if cost else f"{tokens:,} tokens")
        if rate and self.completed < self.total:
            parts.append(f"{timedelta(seconds=round((self.total - self.completed) / rate))} left")
        return "  ".join(parts)


@contextmanager
def showing(label: str, tally: Tally, *, wanted: bool) -> Iterator[Callable[[], None]]:
    """Show `tally` for the length of the block. Gives a function to call after each change."""
    if not wanted:
        yield lambda: None
        return
    stderr = console(stderr=True)
    if not (stderr.is_terminal or stderr.is_jupyter):
        yield _logger(label, tally)
        return
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn

    columns = (
        SpinnerColumn(),
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=24),
        TextColumn("{task.fields[tally]}", markup=False),
    )
    with Progress(*columns, console=stderr, refresh_per_second=4) as bar:
        task = bar.add_task(
            printable(label).ljust(_LABEL_WIDTH),
            total=tally.total,
            completed=tally.completed,
            tally=tally,
        )
        yield lambda: bar.update(task, completed=tally.completed)


def _logger(label: str, tally: Tally) -> Callable[[], None]:
    last = monotonic()

    def log() -> None:
        nonlocal last
        if monotonic() - last >= _LOG_EVERY_SECONDS:
            last = monotonic()
            note(f"{label}  {tally}")

    return log
