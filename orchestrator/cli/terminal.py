"""Printing in which text from users and models stays text."""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from orchestrator.plain import to_plain
from orchestrator.wording import count as count
from orchestrator.wording import dollars as dollars

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table

# Control characters but tab and newline, direction overrides, and halves of surrogate pairs.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

json_owed = ContextVar("json_owed", default=False)
"""Whether --json was given, and its one object is yet to be printed."""


def printable(text: object) -> str:
    """`text` with whatever could steer a terminal written out as an escape."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], str(text).replace("\r\n", "\n"))


def console(*, stderr: bool = False) -> Console:
    """A console that reads no markup in strings, and breaks no lines in a pipe."""
    from rich.console import Console

    made = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not made.is_terminal:
        made.width, made.soft_wrap = 10_000, True
    return made


def table(*columns: str, right: tuple[str, ...] = (), title: str | None = None) -> Table:
    """An empty table in the command's style. Pass cells through `printable`."""
    from rich.table import Table

    made = Table(box=None, pad_edge=False, title=title, title_justify="left", title_style="bold")
    for name in columns:
        made.add_column(name, justify="right" if name in right else "left", overflow="fold")
    return made


def note(text: str, style: str = "dim") -> None:
    """Tell the person something on stderr, in one piece that can be copied."""
    console(stderr=True).print(printable(text), style=style, soft_wrap=True)


@contextmanager
def stdout_to_stderr(wanted: bool = True) -> Iterator[None]:
    """Keep what the user's code and its child processes print away from a reading program."""
    if not wanted:
        yield
        return
    sys.stdout.flush()
    real_stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(real_stdout, 1)
        os.close(real_stdout)


def json_text(value: Any, *, ascii_only: bool = False) -> str:
    """Plain data as JSON that any parser reads: NaN and infinity become strings."""
    return json.dumps(to_plain(value), indent=2, ensure_ascii=ascii_only)


def print_json(value: Any) -> None:
    """Print the one object that `--json` puts on stdout."""
    print(json_text(value, ascii_only=True), flush=True)
    json_owed.set(False)


def usage_line(steps: int, usage: Mapping[str, Any]) -> str:
    return count(steps, "step") + (f", {spending(usage)}" if usage["calls"] else "")


def spending(usage: Mapping[str, Any]) -> str:
    tokens = ("about " if usage["estimated"] else "") + count(usage["tokens"], "token")
    return f"{count(usage['calls'], 'model call')}, {tokens}, {dollars(usage)}"
