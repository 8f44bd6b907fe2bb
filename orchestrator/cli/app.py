"""The top of the command: finding subcommands, and turning errors into a line and an exit code."""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Sequence
from difflib import get_close_matches
from functools import cache
from importlib.metadata import EntryPoint, entry_points, version
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperCommand, TyperGroup

from orchestrator.cli.terminal import json_owed, print_json, printable
from orchestrator.errors import (
    InputError,
    JournalError,
    OrchestratorError,
    RunError,
    describe,
    sole,
)

COMMANDS = {
    "run": ("orchestrator.cli.run:run", "Run a flow from a Python file."),
    "draw": ("orchestrator.cli.draw:draw", "Print a flow as a Mermaid diagram."),
    "runs": ("orchestrator.cli.browse:runs", "List the runs in a journal."),
    "show": ("orchestrator.cli.browse:show", "Show a stored run: what was said, steps and cost."),
    "report": ("orchestrator.cli.report:report", "Write a run or a study as an HTML page."),
    "resume": ("orchestrator.cli.again:resume", "Continue a run, or answer its questions."),
    "replay": ("orchestrator.cli.again:replay", "Check a stored run against the code, offline."),
    "fork": ("orchestrator.cli.again:fork", "Start a new run from a step of a stored one."),
    "cancel": ("orchestrator.cli.browse:cancel", "Give up a run that is waiting or has crashed."),
    "delete": ("orchestrator.cli.browse:delete", "Delete stored runs, by id, conversation or age."),
    "export": ("orchestrator.graphs.training.cli:export", "Write finished runs as a training set."),
    "train": ("orchestrator.graphs.training.cli:train", "Fine-tune a model on a training set."),
    "worker": ("orchestrator.cli.worker:worker", "Carry out runs that are queued on Temporal."),
}
"""Each command's function and its line in the help. Nothing is imported until it is called."""

SUMMARIES = {
    "camel": "CAMEL: two agents solve a task by role-play.",
    "kairos": "KAIROS: does a model hold its answer under peer pressure?",
    "magicore": "MAgICoRe: sample, score and refine reasoning.",
    "sotopia": "SOTOPIA: social role-play, scored by a judge.",
}

EXAMPLES = """\b
Examples:
  orchestrator camel play "Plan a garden" --assistant Botanist --user Owner
  orchestrator run essay.py:flow "Why are there tides?" --out out/tides
  orchestrator show out/tides
"""


def make_app(help: str | None = None, **settings: Any) -> typer.Typer:
    """A typer app in the command's style. In help, a line holding only `\\b` keeps a layout."""
    return typer.Typer(
        help=help,
        rich_markup_mode=None,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
        **settings,
    )


@cache
def installed_commands() -> dict[str, EntryPoint]:
    found = entry_points(group="orchestrator.commands")
    return {point.name: point for point in found if point.name not in COMMANDS}


class LazyCommands(TyperGroup):
    """Lists commands from their names alone, and imports only the one that is called."""

    def list_commands(self, ctx: Any) -> list[str]:
        return [*COMMANDS, *sorted(installed_commands())]

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name in COMMANDS:
            return TyperCommand(cmd_name, short_help=COMMANDS[cmd_name][1])
        if point := installed_commands().get(cmd_name):
            source = f"From {point.dist.name if point.dist else point.module}."
            return TyperCommand(cmd_name, short_help=SUMMARIES.get(cmd_name, source))
        return None

    def resolve_command(self, ctx: Any, args: list[str]) -> tuple[str, Any, list[str]]:
        name, *rest = args
        ctx.meta["arguments"] = rest
        holder = make_app()
        if name in COMMANDS:
            holder.command(name)(EntryPoint(name, COMMANDS[name][0], "").load())
            return name, typer.main.get_command(holder), rest
        if name not in installed_commands():
            close = get_close_matches(name, self.list_commands(ctx), n=1)
            ctx.fail(f"no command {name!r}" + (f"; did you mean {close[0]!r}?" if close else ""))
        try:
            holder.add_typer(installed_commands()[name].load(), name=name)
        except ImportError as error:
            raise InputError(f"the {name!r} command cannot be loaded: {error}") from error
        return name, typer.main.get_group(holder).commands[name], rest


app = make_app("Run graphs of agents: fast, durable and traced.", cls=LazyCommands, epilog=EXAMPLES)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"orchestrator {version('agent-graph-orchestrator')}")
        raise typer.Exit


@app.callback()
def _top(
    _: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Holds the options that come before a command."""


def main(args: Sequence[str] | None = None) -> NoReturn:
    """Run the command. Exits with 0 done, 1 failed, 2 bad usage or input, 130 interrupted."""
    if args is None:
        # The process is ours. At Python's default, a study spends much of its time collecting.
        gc.set_threshold(50_000)
    json_owed.set("--json" in (sys.argv if args is None else args))
    try:
        code = typer.main.get_command(app).main(args, "orchestrator", standalone_mode=False)
    except BaseException as raised:
        code = _report(sole(raised))
    if code == 130:
        _print_json_error("interrupted")
    sys.exit(code if isinstance(code, int) else 0)


def _report(error: BaseException) -> int:
    """Say what went wrong and give the exit code. An error that we cannot explain is raised."""
    if isinstance(error, typer.Exit):
        return error.exit_code
    if isinstance(error, KeyboardInterrupt | typer.Abort):
        return 130
    if isinstance(error, BrokenPipeError):
        # The reader has left, as `head` does. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    if hasattr(error, "format_message"):  # typer keeps the classes of its usage errors private
        text, ctx = error.format_message(), getattr(error, "ctx", None)
        if text.startswith("Usage:"):
            print(text, file=sys.stderr)
        elif text:
            _print_error(f"{text} (see {ctx.command_path} --help)" if ctx else text)
        return 2
    if os.environ.get("ORCHESTRATOR_DEBUG") or not isinstance(error, OrchestratorError | OSError):
        _print_json_error(describe(error))
        raise error
    _print_error(describe(error))
    return 2 if _is_bad_usage(error) else 1


def _is_bad_usage(error: BaseException) -> bool:
    cause: BaseException | None = error
    while isinstance(cause, RunError):
        cause = cause.__cause__
    if cause is error:
        return isinstance(error, InputError | JournalError | OSError)
    # A missing extra or price shows only at the first call, but no run could have worked.
    return isinstance(cause, InputError) and cause.fatal


def _print_error(text: str) -> None:
    typer.echo(f"{typer.style('error:', fg='red', bold=True)} {printable(text)}", err=True)
    _print_json_error(text)


def _print_json_error(text: str) -> None:
    if json_owed.get():
        print_json({"error": text})
