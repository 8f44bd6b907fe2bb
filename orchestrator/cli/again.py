"""`resume`, `replay` and `fork`: running a stored run's flow again."""

import re
from pathlib import Path
from shlex import quote
from typing import Annotated, Any

import anyio
import typer

from orchestrator import open_journal
from orchestrator.cli import options
from orchestrator.cli.app import installed_commands
from orchestrator.cli.browse import step_at
from orchestrator.cli.editing import start_fork
from orchestrator.cli.folder import RunFolder
from orchestrator.cli.limits import MaxCalls, MaxSeconds, MaxSteps, TokenBudget, limits
from orchestrator.cli.loading import as_setup, load_setup, read_text
from orchestrator.cli.player import COMMAND_TAG, Player, summarize
from orchestrator.cli.setups import FACTORIES, Setup
from orchestrator.cli.stored import Found, Run, find, unique
from orchestrator.cli.terminal import count, note, print_json, stdout_to_stderr
from orchestrator.errors import InputError

FlowTarget = Annotated[
    str | None,
    typer.Option(
        "--flow",
        metavar="FILE.py:FLOW",
        help="The run's flow. Not needed for a run of an installed command, such as camel.",
    ),
]
StoredModel = Annotated[
    str | None,
    typer.Option("--model", metavar="SPEC", help="For --flow: a model in place of the run's own."),
]


def resume(
    run: Run,
    flow: FlowTarget = None,
    answer: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ID=ANSWER",
            help="Answer a question; repeat for more. With one open, ID= may be left out.",
        ),
    ] = None,
    journal: options.Journal = None,
    model: StoredModel = None,
    max_steps: MaxSteps = None,
    max_calls: MaxCalls = None,
    token_budget: TokenBudget = None,
    max_seconds: MaxSeconds = None,
    max_cost: options.MaxCost = None,
    as_json: options.Json = False,
    _env_file: options.EnvFile = None,
) -> None:
    """Continue a run that was interrupted, failed, or is waiting for answers.

    Nothing that was recorded runs again. At a terminal, open questions are asked there.

    \b
    Examples:
      orchestrator resume out/garden
      orchestrator resume out/refund --flow refund.py:flow --answer 9c1e=yes
    """
    found = find(run, journal)
    answers = _answers(answer or [], [question.id for question in found.run.questions])
    player = Player(
        out=found.folder.path if found.folder else None,
        journal=found.journal,
        as_json=as_json,
        max_cost=max_cost,
        until=limits(max_steps, max_calls, token_budget, max_seconds),
        flow_target=flow,
    )
    with player:
        player.resume(_rebuild(found, flow, model), found.run.info.run_id, answers or None)


def replay(
    run: Run,
    flow: FlowTarget = None,
    journal: options.Journal = None,
    as_json: options.Json = False,
    _env_file: options.EnvFile = None,
) -> None:
    """Run the code again on a run's recorded model replies and effects, offline.

    Exits with 1 at the first difference.

    \b
    Examples:
      orchestrator replay out/tides --flow essay.py:flow
    """
    found = find(run, journal)
    run_id = found.run.info.run_id
    with stdout_to_stderr(as_json):
        setup = _rebuild(found, flow, None)
        result = anyio.run(
            lambda: setup.flow.replay(run_id, journal=found.journal, deps=setup.deps)
        )
        summary = summarize(setup, result)
    if as_json:
        print_json(summary)
    else:
        print(f"the replay matches the recording ({count(result.steps, 'step')})")


def fork(
    run: Run,
    at: Annotated[int, typer.Option(metavar="STEP", help="A step's number in `show --steps`.")],
    message: Annotated[
        str | None, typer.Option(metavar="TEXT|JSON", help="An edited message; - reads stdin.")
    ] = None,
    flow: FlowTarget = None,
    journal: options.Journal = None,
    run_id: Annotated[str | None, typer.Option(metavar="ID", help="The new run's id.")] = None,
    out: Annotated[
        Path | None,
        typer.Option(file_okay=False, metavar="DIR", help="Keep the result and trace here."),
    ] = None,
    model: StoredModel = None,
    max_steps: MaxSteps = None,
    max_calls: MaxCalls = None,
    token_budget: TokenBudget = None,
    max_seconds: MaxSeconds = None,
    max_cost: options.MaxCost = None,
    as_json: options.Json = False,
    _env_file: options.EnvFile = None,
) -> None:
    """Start a new run from a step of a stored one, which is left as it was.

    \b
    Examples:
      orchestrator fork out/tides --flow essay.py:flow --at 1 --message "Be brief."
    """
    found = find(run, journal)
    step = step_at(found.run, at)
    text = None if message is None else read_text(message)
    player = Player(
        out=out,
        journal=found.journal,
        as_json=as_json,
        max_cost=max_cost,
        until=limits(max_steps, max_calls, token_budget, max_seconds),
        flow_target=flow,
    )

    async def start(setup: Setup) -> str:
        async with open_journal(found.journal, create=False) as opened:
            return await start_fork(setup.flow, opened, found.run, step, text, run_id)

    with player:
        setup = _rebuild(found, flow, model)
        if out:
            RunFolder(out).claim()
        new_id = anyio.run(start, setup)
        note(f"the fork is run {new_id}")
        player.resume(setup, new_id)


def _answers(given: list[str], open_ids: list[str]) -> dict[str, str]:
    answers: dict[str, str] = {}
    for text in given:
        typed, equals, answer = text.partition("=")
        if not open_ids:
            raise InputError("the run has no open question to answer")
        if equals and re.fullmatch(r"[\w-]+", typed):
            question = unique(typed, open_ids, "open question")
        else:
            question, answer = unique(None, open_ids, "open question"), text
        if question in answers:
            raise InputError(f"question {question} is answered twice")
        answers[question] = answer
    return answers


def _rebuild(found: Found, target: str | None, model: str | None) -> Setup:
    """The run's flow. A journal is data: it never decides which file or module is imported."""
    made: Any = (found.run.info.tags or {}).get(COMMAND_TAG)
    made = made if isinstance(made, dict) else {}
    if target:
        options.export(made.get("model", {}))
        if model:
            options.export(options.model_settings(model))
        return load_setup(target)
    if "factory" not in made:
        was = quote(str(made.get("target", "FILE.py:FLOW")))
        raise InputError(f"name the run's flow, since a journal cannot run code: --flow {was}")
    if model:
        raise InputError("--model needs --flow: this run's command has chosen its models")
    name = str(made["factory"])
    for point in installed_commands().values():
        if name not in FACTORIES and name.startswith(point.module.rpartition(".")[0]):
            point.load()
    if name not in FACTORIES:
        raise InputError(f"no installed command offers {name}; install it, or pass --flow")
    return as_setup(FACTORIES[name](**made.get("settings", {})))
