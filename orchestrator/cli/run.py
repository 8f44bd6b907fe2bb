"""`run`: a flow from the user's own file, on one input or as a study of many."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from orchestrator.cli import options as shared
from orchestrator.cli.limits import MaxCalls, MaxSeconds, MaxSteps, TokenBudget, limits
from orchestrator.cli.loading import load_setup, parse_json, read_text, to_input
from orchestrator.cli.terminal import stdout_to_stderr
from orchestrator.errors import InputError
from orchestrator.graphs.study.command import run_study, with_study_options
from orchestrator.graphs.study.options import StudyOptions

SINGLE_ONLY = ("json_input", "run_id", "conversation", "max_steps", "max_seconds")
STUDY_ONLY = (
    "score",
    "baseline",
    "fail_under",
    "limit",
    "seed",
    "concurrency",
    "temporal",
    "queue",
)


@with_study_options
def run(
    ctx: typer.Context,
    target: shared.Target,
    text: Annotated[
        str | None,
        typer.Argument(metavar="INPUT", help="Text or JSON for the first node; - reads stdin."),
    ] = None,
    *,
    json_input: Annotated[
        bool, typer.Option("--json-input", help="Read INPUT as JSON even where text would fit.")
    ] = False,
    model: shared.Model = None,
    max_tokens: shared.MaxTokens = None,
    price: shared.Price = None,
    out: shared.Out = None,
    as_json: shared.Json = False,
    journal: shared.Journal = None,
    run_id: Annotated[str | None, typer.Option(metavar="ID", help="A name for the run.")] = None,
    conversation: Annotated[
        str | None, typer.Option(metavar="ID", help="Make this a turn of a lasting conversation.")
    ] = None,
    max_steps: MaxSteps = None,
    max_calls: MaxCalls = None,
    token_budget: TokenBudget = None,
    max_seconds: MaxSeconds = None,
    max_cost: shared.MaxCost = None,
    inputs: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Run a study: JSON, JSON Lines, CSV, TSV or xlsx rows."),
    ] = None,
    score: Annotated[
        str | None, typer.Option(metavar="FILE.py:FN", help="Scores each item: FN(row, output).")
    ] = None,
    baseline: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="An earlier study, or --out's parent for its last pass."),
    ] = None,
    fail_under: Annotated[
        list[str] | None,
        typer.Option(metavar="[NAME=]X", help="Exit with 1 if a mean score is below this."),
    ] = None,
    options: StudyOptions,
) -> None:
    """Run a flow on one input, printing as it goes, or on every row of --inputs.

    INPUT becomes whatever the first node is annotated to take. --model, --max-tokens, --price,
    --rpm and --tpm are the defaults of the model() calls in the file.

    \b
    Examples:
      orchestrator run essay.py:flow "Why are there tides?" --out out/tides
      orchestrator run essay.py:flow --inputs topics.csv --score essay.py:grade
    """
    pace = {"rpm": options.rpm, "tpm": options.tpm}
    settings = shared.model_settings(model, max_tokens=max_tokens, price=price, **pace)
    shared.export(settings)
    if inputs is not None:
        from orchestrator.graphs.study.evaluator import evaluation

        if text is not None:
            raise InputError("give INPUT or --inputs, not both")
        _refuse(ctx, SINGLE_ONLY, "is for a single run, and does not go with --inputs")
        with stdout_to_stderr(as_json):
            study = evaluation(
                target, inputs, score=score, baseline=baseline, fail_under=fail_under
            )
        if not (_typed(ctx, "journal") or options.temporal):
            options = replace(options, journal=None)
        run_study(study, options, as_json=as_json)

    from orchestrator.cli.player import Player

    _refuse(ctx, STUDY_ONLY, "needs --inputs")
    if conversation and not journal:
        raise InputError("--conversation needs --journal, which holds its earlier turns")
    player = Player(
        out=out,
        journal=journal,
        as_json=as_json,
        max_cost=max_cost,
        until=limits(max_steps, max_calls, token_budget, max_seconds),
        flow_target=target,
    )
    with player:
        setup = load_setup(target)
        message = _message(setup.flow, text, json_input)
        tags = {"target": target, "model": settings}
        player.start(setup, message, tags=tags, run_id=run_id, conversation=conversation)


def _typed(ctx: typer.Context, name: str) -> bool:
    source = ctx.get_parameter_source(name)
    return source is not None and source.name == "COMMANDLINE"


def _refuse(ctx: typer.Context, names: tuple[str, ...], reason: str) -> None:
    for name in names:
        if _typed(ctx, name):
            raise InputError(f"--{name.replace('_', '-')} {reason}")


def _message(flow: Any, text: str | None, is_json: bool) -> Any:
    if text is not None:
        text = read_text(text)
        return to_input(flow, parse_json(text) if is_json else text)
    try:
        return to_input(flow, None)
    except InputError:
        raise InputError("the flow needs an INPUT, or --inputs FILE") from None
