"""`run` and `draw`: flows from the user's own files."""

import os
import sys
from functools import reduce
from operator import or_
from pathlib import Path
from typing import Annotated, Any

import typer

import orchestrator
from orchestrator.cli import options
from orchestrator.cli.loading import input_type, load_object, load_setup, parse_json, to_input
from orchestrator.cli.terminal import print_json, stdout_to_stderr
from orchestrator.errors import InputError

Target = Annotated[
    str,
    typer.Argument(
        metavar="FILE.py:FLOW",
        help="A flow, a graph or a function that makes one. Also package.module:FLOW.",
    ),
]
MaxSteps = Annotated[
    int | None, typer.Option("--max-steps", min=1, metavar="N", help="Stop after this many steps.")
]
TokenBudget = Annotated[
    int | None,
    typer.Option("--token-budget", min=1, metavar="N", help="Spend at most this many tokens."),
]
Seconds = Annotated[
    float | None,
    typer.Option("--max-seconds", callback=options.positive, metavar="S", help="Stop after this."),
]


def limits(steps: int | None, tokens: int | None, seconds: float | None) -> Any:
    """The policy that the limit options ask for, or None."""
    policies = [
        steps and orchestrator.Steps(steps),
        tokens and orchestrator.Tokens(tokens),
        seconds and orchestrator.Seconds(seconds),
    ]
    return reduce(or_, filter(None, policies)) if any(policies) else None


def read_text(argument: str) -> str:
    """An argument's text; `-` stands for stdin."""
    if argument != "-":
        return argument
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig").rstrip("\r\n")
    except UnicodeDecodeError:
        raise InputError("the input is not UTF-8 text") from None


def run(
    target: Target,
    text: Annotated[
        str | None,
        typer.Argument(metavar="[INPUT]", help="Text or JSON for the first node; - reads stdin."),
    ] = None,
    json_input: Annotated[
        bool, typer.Option("--json-input", help="Read INPUT as JSON even where text would fit.")
    ] = False,
    model: options.Model = None,
    out: options.Out = None,
    journal: options.Journal = None,
    run_id: Annotated[str | None, typer.Option(metavar="ID", help="A name for the run.")] = None,
    conversation: Annotated[
        str | None, typer.Option(metavar="ID", help="Make this a turn of a lasting conversation.")
    ] = None,
    max_steps: MaxSteps = None,
    token_budget: TokenBudget = None,
    max_seconds: Seconds = None,
    max_cost: options.MaxCost = None,
    as_json: options.Json = False,
    _env_file: options.EnvFile = None,
) -> None:
    """Run a flow on one input, printing as it goes, or on every row of --inputs.

    INPUT becomes whatever the first node is annotated to take. --model chooses what a bare
    model() in the file gives.

    \b
    Examples:
      orchestrator run essay.py:flow "Why are there tides?" --out out/tides
      orchestrator run essay.py:flow --inputs topics.csv --score essay.py:grade --out out/all
    """
    from orchestrator.cli.player import Player

    spec = os.environ["ORCHESTRATOR_MODEL"] = options.model_spec(model)
    if conversation and not journal:
        raise InputError("--conversation needs --journal, which holds its earlier turns")
    player = Player(
        out=out,
        journal=journal,
        as_json=as_json,
        max_cost=max_cost,
        until=limits(max_steps, token_budget, max_seconds),
        flow_target=target,
    )
    with stdout_to_stderr(as_json):
        setup = load_setup(target)
        message = _message(setup.flow, text, json_input)
        tags = {"target": target, "model": spec}
        player.start(setup, message, tags=tags, run_id=run_id, conversation=conversation)


def _message(flow: Any, text: str | None, is_json: bool) -> Any:
    if text is not None:
        text = read_text(text)
        return to_input(flow, parse_json(text) if is_json else text)
    try:
        return to_input(flow, None)
    except InputError:
        raise InputError("the flow needs an INPUT, or --inputs FILE") from None


def draw(target: Target, as_json: options.Json = False, _env_file: options.EnvFile = None) -> None:
    """Check a flow, and print it as a Mermaid diagram or, with --json, as nodes and edges.

    \b
    Example:
      orchestrator draw essay.py:flow > essay.mmd
    """
    with stdout_to_stderr():
        flow = load_setup(target).flow
    if as_json:
        print_json(flow.topology())
    else:
        print(flow.mermaid().rstrip("\n"))
