"""`runs`, `show`, `cancel` and `delete`. They take a journal as data, without the user's code."""

import re
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Annotated, Any

import anyio
import typer

from orchestrator import RunInfo, StoredRun, StoredStep, open_journal, to_plain
from orchestrator.cli import options
from orchestrator.cli.asking import print_questions
from orchestrator.cli.stored import Run, find, full_ids, journal_at
from orchestrator.cli.terminal import (
    console,
    count,
    dollars,
    note,
    print_json,
    printable,
    table,
    usage_line,
)
from orchestrator.cli.transcript import Printer
from orchestrator.errors import InputError


class Status(StrEnum):
    running = "running"
    completed = "completed"
    suspended = "suspended"
    stopped = "stopped"
    failed = "failed"
    stalled = "stalled"
    cancelled = "cancelled"


def runs(
    place: Annotated[
        str | None, typer.Argument(metavar="JOURNAL", help="A journal, or an --out folder.")
    ] = None,
    journal: options.Journal = None,
    status: Annotated[
        Status | None, typer.Option(case_sensitive=False, help="Only runs in this state.")
    ] = None,
    conversation: Annotated[
        str | None, typer.Option(metavar="ID", help="Only the turns of this conversation.")
    ] = None,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="List at most this many.")] = 50,
    as_json: options.Json = False,
    _env_file: options.EnvFile = None,
) -> None:
    """List the runs in a journal, newest first.

    \b
    Examples:
      orchestrator runs runs.db --status suspended
    """

    async def read() -> list[RunInfo]:
        async with open_journal(journal_at(place or journal), create=False) as opened:
            state = status.value if status else None
            return await opened.runs(status=state, conversation=conversation, limit=limit + 1)

    found = anyio.run(read)
    if as_json:
        print_json({"runs": list(map(_info_data, found[:limit])), "more": len(found) > limit})
        return
    if not found:
        note("no runs")
        return
    listing = table("run", "flow", "status", "updated", "conversation", "reason")
    listing.columns[0].no_wrap = True
    for info in found[:limit]:
        reason = "" if info.status == "completed" else " ".join((info.reason or "").split())
        cells = info.run_id, info.flow, _state(info), _when(info.updated), info.conversation or ""
        listing.add_row(*map(printable, cells), printable(reason[:80]))
    console().print(listing)
    if len(found) > limit:
        note(f"these are the newest {limit}; raise --limit for more")


def show(
    run: Run,
    journal: options.Journal = None,
    steps: Annotated[bool, typer.Option("--steps", help="List every step too.")] = False,
    step: Annotated[
        int | None, typer.Option(metavar="N", help="Print only the output of this step.")
    ] = None,
    as_json: options.Json = False,
    _env_file: options.EnvFile = None,
) -> None:
    """Show a stored run: what was said, what each node cost, and why it ended.

    \b
    Examples:
      orchestrator show out/tides --steps
      orchestrator show 3f9a --journal runs.db
    """
    stored = find(run, journal).run
    printer = Printer(console())
    if step is not None:
        chosen = step_at(stored, step)
        if as_json:
            print_json({**_step_data(chosen), "output": to_plain(chosen.output)})
        else:
            printer.stored(to_plain(chosen.output))
    elif as_json:
        print_json(_run_data(stored))
    else:
        _print_run(stored, printer, steps=steps)


def cancel(
    run: Run,
    journal: options.Journal = None,
    as_json: options.Json = False,
    _env_file: options.EnvFile = None,
) -> None:
    """Give up a run that is waiting, queued or crashed. It is kept, and can still be resumed.

    \b
    Examples:
      orchestrator cancel 3f9a --journal runs.db
    """
    found = find(run, journal)
    run_id = found.run.info.run_id

    async def mark() -> None:
        async with open_journal(found.journal, create=False) as opened:
            await opened.cancel(run_id)

    anyio.run(mark)
    if as_json:
        print_json({"cancelled": run_id})
    else:
        print(f"cancelled run {printable(run_id)}")


def delete(
    run_ids: Annotated[
        list[str] | None, typer.Argument(metavar="RUN_ID", help="The runs to delete.")
    ] = None,
    journal: options.Journal = None,
    older_than: Annotated[
        str | None,
        typer.Option(metavar="AGE", help="Delete runs this old: 90m, 12h, 30d, 2w."),
    ] = None,
    conversation: Annotated[
        str | None, typer.Option(metavar="ID", help="Delete every turn of this conversation.")
    ] = None,
    as_json: options.Json = False,
    _env_file: options.EnvFile = None,
) -> None:
    """Delete stored runs, by id, conversation or age. This cannot be undone.

    By age, runs that are alive or waiting for an answer are kept.

    \b
    Examples:
      orchestrator delete --journal runs.db --older-than 30d
    """
    if bool(run_ids) + (older_than is not None) + (conversation is not None) != 1:
        raise InputError("give either the ids of runs, --conversation or --older-than")

    async def remove() -> int:
        async with open_journal(journal_at(journal), create=False) as opened:
            if older_than is not None:
                return await opened.prune(older_than=_age(older_than))
            if conversation is not None:
                return await opened.delete(conversation=conversation)
            chosen = dict.fromkeys(await full_ids(opened, list(run_ids or ())))
            for run_id in chosen:
                await opened.delete(run_id)
            return len(chosen)

    deleted = anyio.run(remove)
    if as_json:
        print_json({"deleted": deleted})
    else:
        print(f"deleted {count(deleted, 'run')}")


def step_at(stored: StoredRun, index: int) -> StoredStep:
    for step in stored.steps:
        if step.index == index:
            return step
    raise InputError(f"the run has no step {index}; `orchestrator show --steps` lists them")


def _age(text: str) -> timedelta:
    found = re.fullmatch(r"(\d{1,5}(?:\.\d+)?)\s*([a-z]+)", text.strip().lower())
    for unit in ("seconds", "minutes", "hours", "days", "weeks"):
        if found and unit.startswith(found[2]):
            return timedelta(**{unit: float(found[1])})
    raise InputError(f"--older-than takes a number and a unit, as in 12h or 30d (got {text!r})")


def _state(info: RunInfo) -> str:
    return "crashed" if info.status == "running" and not info.alive else info.status


def _when(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}"


def _info_data(info: RunInfo) -> dict[str, Any]:
    return {name: value for name, value in to_plain(info).items() if name != "number"}


def _step_data(step: StoredStep) -> dict[str, Any]:
    names = ("index", "node", "started", "seconds", "targets", "leaf")
    return dict(to_plain({name: getattr(step, name) for name in names}))


def _run_data(stored: StoredRun) -> dict[str, Any]:
    # Without each step's output, which would repeat a conversation once for every turn.
    names = ("input", "output", "last", "questions", "seconds", "trace_ids")
    return {
        **_info_data(stored.info),
        **to_plain({name: getattr(stored, name) for name in names}),
        "usage": stored.usage.as_dict(),
        "steps": [_step_data(step) for step in stored.steps],
    }


def _print_run(stored: StoredRun, printer: Printer, *, steps: bool) -> None:
    info, screen = stored.info, printer.console
    completed = info.status == "completed"
    title = f"{info.flow}, run {info.run_id}, started {_when(info.created)}"
    screen.print(printable(title), style="bold", end="\n\n")
    printer.stored(to_plain(stored.output if completed else stored.last))
    printer.gap()
    if steps:
        listing = table("step", "node", "seconds", "went to", right=("step", "seconds"))
        for step in stored.steps:
            targets = printable(", ".join(step.targets))
            listing.add_row(
                str(step.index), printer.heading(step.node), f"{step.seconds:.2f}", targets
            )
        screen.print(listing, "")
    usage = stored.usage.as_dict()
    if usage["calls"]:
        figures = ("calls", "tokens in", "tokens out", "cost")
        costs = table("node", *figures, right=figures)
        for node, spent in usage["by_node"].items():
            counts = (f"{spent[name]:,}" for name in ("calls", "input_tokens", "output_tokens"))
            costs.add_row(printer.heading(node), *counts, dollars(spent))
        screen.print(costs, "")
    print_questions(stored.questions, screen)
    ending = _state(info) + ("" if completed or not info.reason else f": {info.reason}")
    taken = sum(step.leaf for step in stored.steps)
    screen.print(printable(f"{ending} ({usage_line(taken, usage)})"))
