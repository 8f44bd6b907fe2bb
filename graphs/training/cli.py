"""`orchestrator export` and `orchestrator train`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import anyio
import typer

from orchestrator.cli import options
from orchestrator.cli.terminal import count, print_json, printable
from orchestrator.graphs.training import flags


def export(
    source: Annotated[
        str, typer.Argument(metavar="SOURCE", help="A study's folder, a run's, or a journal.")
    ],
    out: Annotated[
        Path, typer.Option("--out", dir_okay=False, metavar="FILE", help="The JSON Lines to write.")
    ],
    agent: Annotated[
        str | None, typer.Option(metavar="NAME", help="Whose turns become the assistant's.")
    ] = None,
    score: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="A score, a column of results.csv or an output's field."),
    ] = None,
    min_score: Annotated[
        float | None,
        typer.Option(metavar="X", help="The least score that is kept. With --score, 1 by default."),
    ] = None,
    system: Annotated[
        str | None, typer.Option(metavar="TEXT", help="A system prompt to open each example.")
    ] = None,
    journal: Annotated[
        str | None,
        typer.Option(metavar="FILE|URL", help="A study's journal, if it is not in its folder."),
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the file.")] = False,
    as_json: options.Json = False,
) -> None:
    """Write finished runs as a chat-format training set.

    \b
    Example:
      orchestrator export nights/monday --agent writer --min-score 0.8 --out writer.jsonl
    """
    from orchestrator.graphs.training.export import LEFT_OUT, export_chats

    done = anyio.run(
        partial(
            export_chats,
            source,
            out,
            agent=agent,
            score=score,
            min_score=min_score,
            system=system,
            journal=journal,
            overwrite=overwrite,
        )
    )
    if as_json:
        return print_json({**vars(done), "path": str(done.path)})
    print(printable(f"{count(done.examples, 'example')} from {count(done.runs, 'run')}: {out}"))
    for reason, runs in done.left_out.items():
        print(f"Left out: {count(runs, 'run')} that {LEFT_OUT[reason]}.")
    return None


def train(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Chats, as `export` writes them.")],
    out: flags.Out,
    model: flags.Base = None,
    held_out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Chats on which to measure the loss.")
    ] = None,
    assignments: flags.SftOptions = None,
    lora: flags.Lora = False,
    drop_long: flags.DropLong = False,
    accelerate: flags.Accelerate = None,
    wandb: flags.Wandb = False,
    as_json: options.Json = False,
    _env_file: options.EnvFile = None,
) -> None:
    """Fine-tune a model on the assistant's turns of a chat-format file.

    \b
    Example:
      orchestrator train writer.jsonl --model Qwen/Qwen2.5-3B-Instruct --lora --out out/writer
    """
    from orchestrator.graphs.training.tuning import fine_tune
    from orchestrator.nodes.models import DEFAULT_MODEL

    chosen = flags.sft_arguments(assignments, lora, wandb, drop_long)
    chosen |= {"held_out": held_out, "accelerate": accelerate}
    flags.finish(lambda: fine_tune(file, model or DEFAULT_MODEL, out, **chosen), as_json=as_json)
