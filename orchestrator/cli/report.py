"""`report`: a stored run, or a study, as a page."""

import re
import webbrowser
from functools import partial
from pathlib import Path
from typing import Annotated
from urllib.parse import unquote

import anyio
import typer

from orchestrator.cli import options
from orchestrator.cli.folder import REPORT
from orchestrator.cli.stored import find
from orchestrator.cli.terminal import print_json, printable
from orchestrator.errors import InputError
from orchestrator.report import write_run_report, write_study_report


def report(
    run: Annotated[
        str,
        typer.Argument(
            metavar="RUN",
            help="The --out folder of a run or a study, or a run's id (or its start) in --journal.",
        ),
    ],
    journal: options.Journal = None,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE.html|DIR",
            help="Where to write it. By default report.html, in the run's folder or else here.",
        ),
    ] = None,
    jaeger: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Jaeger's address, for the link to the trace."),
    ] = None,
    show: Annotated[bool, typer.Option("--open", help="Open it in a browser.")] = False,
    as_json: options.Json = False,
    _env_file: options.EnvFile = None,
) -> None:
    """Write a run or a study as one HTML file that works offline, and print its path.

    \b
    Examples:
      orchestrator report out/tides --open
      orchestrator report 3f9a --journal runs.db --out tides.html
    """
    if out and out.suffix.lower() not in (".html", ".htm"):
        out /= REPORT
    if (Path(run) / "report.json").is_file():
        path = write_study_report(run, out)
    else:
        found = find(run, journal)
        folder, run_id = found.folder, found.run.info.run_id
        path = out or (folder.path / REPORT if folder else _free_path(run_id))
        facts = folder.facts() if folder else None
        write = partial(write_run_report, journal=found.journal, jaeger_url=jaeger, facts=facts)
        anyio.run(write, run_id, path)
    if as_json:
        print_json({"report": str(path)})
    else:
        print(printable(str(path)))
    if show:
        webbrowser.open(path.resolve().as_uri())


def _free_path(run_id: str) -> Path:
    """report.html in this folder, unless that would replace anything but this run's own page."""
    path = Path(REPORT)
    if path.exists():
        with path.open(encoding="utf-8", errors="replace") as page:
            named = re.search(r'<meta name="run" content="(.*?)">', page.read(10_000))
        if not named or unquote(named[1]) != run_id:
            raise InputError(f"{REPORT} is here already, and is not this run's: pass --out")
    return path
