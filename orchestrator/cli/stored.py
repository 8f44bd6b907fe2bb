"""Finding a stored run from what a person types: a folder, a journal or an id."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import anyio
import typer

import orchestrator
from orchestrator.cli.folder import RunFolder
from orchestrator.errors import InputError

if TYPE_CHECKING:
    from orchestrator import Journal, StoredRun

Run = Annotated[
    str,
    typer.Argument(
        metavar="RUN", help="An --out folder, or a run's id (or its start) in --journal."
    ),
]


@dataclass(frozen=True)
class Found:
    journal: str
    run: StoredRun
    folder: RunFolder | None
    """The folder whose result.json describes this run."""


def journal_at(place: str | None) -> str:
    """The journal that `place` is or holds."""
    if not place:
        raise InputError("name a journal: pass --journal, or set ORCHESTRATOR_JOURNAL")
    if "://" in place or Path(place).is_file():
        return place
    if (inside := RunFolder(Path(place)).journal).is_file():
        return str(inside)
    raise InputError(f"there is no journal {'in' if Path(place).is_dir() else 'at'} {place}")


def find(run: str, journal: str | None) -> Found:
    """Read the run that a command line names."""
    path, folder = Path(run), None
    wanted: str | None = run
    if path.is_dir() and (RunFolder(path).journal.is_file() or RunFolder(path).run_id()):
        folder = RunFolder(path)
        wanted = folder.run_id()
        journal = str(folder.journal) if folder.journal.is_file() else journal
    elif journal is None:
        if not path.exists():
            raise InputError(f"there is no folder {run}; if that is a run's id, pass --journal")
        journal, wanted = run, None
    location = journal_at(journal)

    async def read() -> StoredRun:
        async with orchestrator.open_journal(location, create=False) as opened:
            [run_id] = await full_ids(opened, [wanted])
            return await opened.read(run_id)

    stored = anyio.run(read)
    beside = RunFolder(Path(location).parent)
    if not folder and str(beside.journal) == location and beside.run_id() == stored.info.run_id:
        folder = beside
    return Found(location, stored, folder)


async def full_ids(journal: Journal, typed: list[str | None]) -> list[str]:
    """The id that each of `typed` is, or begins. None stands for the journal's only run."""
    if all(typed):
        with suppress(orchestrator.UnknownRunError):  # whole ids need no list of all runs
            return [(await journal.info(text)).run_id for text in typed if text]
    known = [info.run_id for info in await journal.runs()]
    return [unique(text, known, "run") for text in typed]


def unique(typed: str | None, known: list[str], noun: str) -> str:
    if typed is not None and typed in known:
        return typed
    matches = [name for name in known if typed != "" and name.startswith(typed or "")]
    if len(matches) == 1:
        return matches[0]
    choices = matches or known
    listed = ", ".join(choices[:5]) + (f" and {len(choices) - 5} more" if choices[5:] else "")
    if matches:
        raise InputError(f"say which {noun}, by its id: {listed}")
    missing = f"there is no {noun}" + (f" {typed!r}" if typed is not None else "")
    raise InputError(missing + (f"; there is {listed}" if known else ""))
