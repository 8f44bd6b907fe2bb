"""Studies as commands."""

from __future__ import annotations

import inspect
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce, wraps
from operator import or_
from pathlib import Path
from typing import Annotated, Any, NoReturn

import anyio
import typer

import orchestrator
from orchestrator.cli import options as shared
from orchestrator.cli.interrupts import heeding_signals
from orchestrator.cli.terminal import note, print_json, stdout_to_stderr
from orchestrator.errors import sole
from orchestrator.graphs.study.options import StudyOptions
from orchestrator.graphs.study.printing import note_problems, print_summary
from orchestrator.graphs.study.study import Study
from orchestrator.graphs.study.summary import Summary

_DEFAULTS = StudyOptions()
_ENV_FILE = inspect.Parameter(
    "_env_file", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=shared.EnvFile
)


def _count(flag: str, help: str) -> Any:
    return typer.Option(flag, min=1, metavar="N", help=help)


def _study_options(
    *,
    out: Annotated[
        Path | None,
        typer.Option(
            "--out",
            file_okay=False,
            metavar="DIR",
            help="The folder for the results. The same command again resumes it.",
        ),
    ] = None,
    limit: Annotated[int | None, _count("--limit", "Take only the first N items.")] = None,
    seed: shared.Seed = _DEFAULTS.seed,
    concurrency: Annotated[int, _count("--concurrency", "Items at once.")] = _DEFAULTS.concurrency,
    rpm: shared.Rpm = None,
    tpm: shared.Tpm = None,
    max_cost: shared.MaxCost = None,
    max_calls: Annotated[int | None, _count("--max-calls", "Model calls in all.")] = None,
    token_budget: Annotated[int | None, _count("--token-budget", "Tokens in all.")] = None,
    journal: Annotated[
        str | None,
        typer.Option("--journal", metavar="FILE|URL", help="Keep the runs here, not in --out."),
    ] = None,
    temporal: shared.Temporal = None,
    queue: shared.Queue = _DEFAULTS.queue,
    as_json: shared.Json = False,
) -> StudyOptions:
    """Its parameters are the options of every study command."""
    limits = [(orchestrator.Calls, max_calls), (orchestrator.Tokens, token_budget)]
    budgets = [kind(amount) for kind, amount in limits if amount]
    return StudyOptions(
        out=out,
        limit=limit,
        seed=seed,
        concurrency=concurrency,
        rpm=rpm,
        tpm=tpm,
        max_cost=max_cost,
        budget=reduce(or_, budgets) if budgets else None,
        journal=journal,
        temporal=temporal,
        queue=queue,
    )


def with_study_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the options of a study to a typer command, which gets them as `options`.

    The command may also take any of them by name, such as `as_json` or `seed`.
    """
    return _extended(command, lambda call, _options, _as_json: call())


def study_command(command: Callable[..., Study]) -> Callable[..., Any]:
    """Make a typer command from a function that returns a `Study`. See `with_study_options`."""
    return _extended(command, lambda call, options, json: run_study(call(), options, as_json=json))


def _extended(
    command: Callable[..., Any], then: Callable[[Callable[[], Any], StudyOptions, bool], Any]
) -> Callable[..., Any]:
    own = inspect.signature(command, eval_str=True).parameters
    added = inspect.signature(_study_options, eval_str=True).parameters
    parameters = [own[name] for name in own if name != "options"]
    parameters += [added[name] for name in added if name not in own]
    if not any(parameter.annotation == shared.EnvFile for parameter in parameters):
        parameters.append(_ENV_FILE)

    @wraps(command)
    def extended(**given: Any) -> Any:
        options = given["options"] = _study_options(**{name: given[name] for name in added})
        return then(lambda: command(**{n: given[n] for n in own}), options, given["as_json"])

    extended.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    extended.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return extended


def run_study(study: Study, options: StudyOptions, *, as_json: bool = False) -> NoReturn:
    """Run a study as a command does: print its summary, and exit with its code."""
    from orchestrator.tracing import configure

    async def attempt() -> tuple[Summary, BaseException | None]:
        with heeding_signals():
            return await study.attempt(options)

    configure()
    try:
        with stdout_to_stderr(as_json), _sigterm_as_ctrl_c():
            summary, fatal = anyio.run(attempt)
    except BaseException as error:
        if not isinstance(sole(error), KeyboardInterrupt):
            raise
        note(f"Interrupted. The same command resumes the study in {study.folder(options)}.")
        raise typer.Exit(130) from None
    if as_json:
        print_json(summary.data)
    if fatal:
        raise fatal
    if not as_json:
        print_summary(summary)
    else:
        note_problems(summary)
    raise typer.Exit(summary.exit_code)


@contextmanager
def _sigterm_as_ctrl_c() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    # A shell starts a background job with SIGINT ignored, which would now cover SIGTERM too.
    on_sigint = signal.signal(signal.SIGINT, signal.default_int_handler)
    on_sigterm = signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, on_sigint)
        signal.signal(signal.SIGTERM, on_sigterm)
