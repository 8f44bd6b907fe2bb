"""What the training commands share: their options, and how they end."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from orchestrator.cli.terminal import console, note, print_json, printable, stdout_to_stderr
from orchestrator.errors import sole

if TYPE_CHECKING:
    from orchestrator.graphs.training.results import Training

Out = Annotated[
    Path,
    typer.Option(
        "--out", file_okay=False, metavar="DIR", help="The folder. The same command resumes it."
    ),
]
Base = Annotated[
    str | None,
    typer.Option(
        "--model", metavar="NAME", help="The chat model: a Hugging Face name or a folder."
    ),
]
Lora = Annotated[bool, typer.Option("--lora", help="Train a LoRA adapter, not all weights.")]
DropLong = Annotated[
    bool, typer.Option("--drop-long", help="Leave out examples that are too long, and count them.")
]
Accelerate = Annotated[
    str | None,
    typer.Option(
        "--accelerate",
        metavar="CONFIG",
        help="Launch with accelerate: a config file, or multi_gpu, zero1, zero2, zero3 or fsdp2.",
    ),
]
Wandb = Annotated[bool, typer.Option("--wandb", help="Log to Weights & Biases.")]
SftOptions = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="An option of TRL's SFTConfig, or lora.KEY. May repeat."
    ),
]


def sft_arguments(
    assignments: list[str] | None, lora: bool, wandb: bool, drop_long: bool
) -> dict[str, Any]:
    """The flags as `options`, `lora` and `too_long`."""
    from orchestrator.graphs.training.settings import read_assignments

    options = read_assignments(assignments or ())
    return {
        "lora": options.pop("lora", lora),
        "options": {"report_to": "wandb", **options} if wandb else options,
        "too_long": "drop" if drop_long else "error",
    }


def finish(train: Callable[[], "Training"], *, as_json: bool) -> NoReturn:
    """Train as a command does: print the tables or the JSON, and exit."""
    from orchestrator.graphs.study.printing import print_section

    try:
        with stdout_to_stderr():
            training = train()
    except BaseException as error:
        if not isinstance(sole(error), KeyboardInterrupt):
            raise
        note("Interrupted. The same command resumes from the last checkpoint.")
        raise typer.Exit(130) from None
    if as_json:
        print_json(training.data)
    else:
        for table in training.tables:
            print_section(table)
        for line in ["", *training.notes, f"Trained: --model local:{training.model}"]:
            console().print(printable(line), soft_wrap=True)
    raise typer.Exit(training.exit_code)
