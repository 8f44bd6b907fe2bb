"""Options that stop a single run."""

from functools import reduce
from operator import or_
from typing import Annotated, Any

import typer

import orchestrator
from orchestrator.cli.options import positive

MaxSteps = Annotated[
    int | None, typer.Option("--max-steps", min=1, metavar="N", help="Stop after this many steps.")
]
MaxCalls = Annotated[
    int | None, typer.Option("--max-calls", min=1, metavar="N", help="Model calls in all.")
]
TokenBudget = Annotated[
    int | None, typer.Option("--token-budget", min=1, metavar="N", help="Tokens in all.")
]
MaxSeconds = Annotated[
    float | None,
    typer.Option("--max-seconds", callback=positive, metavar="S", help="Running time in all."),
]


def limits(steps: int | None, calls: int | None, tokens: int | None, seconds: float | None) -> Any:
    """The policy that these options ask for, or None."""
    return any_of(
        steps and orchestrator.Steps(steps),
        calls and orchestrator.Calls(calls),
        tokens and orchestrator.Tokens(tokens),
        seconds and orchestrator.Seconds(seconds),
    )


def any_of(*policies: Any) -> Any:
    given = [policy for policy in policies if policy is not None]
    return reduce(or_, given) if given else None
