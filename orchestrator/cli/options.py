"""Options that mean the same in every command. Use each as a parameter's annotation."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from orchestrator.errors import InputError

_Given = TypeVar("_Given")


def _load_env_file(path: Path | None) -> Path | None:
    if path is not None:
        from dotenv import load_dotenv

        try:
            load_dotenv(path, encoding="utf-8-sig")
        except UnicodeDecodeError:
            raise typer.BadParameter(f"{path} is not UTF-8 text; save it as UTF-8") from None
    return path


def positive(value: float | None) -> float | None:
    """An option's callback that refuses zero, negative numbers, infinity and NaN."""
    if value is not None and not 0 < value < float("inf"):
        raise typer.BadParameter("must be a number above 0")
    return value


def _once(ctx: typer.Context, option: typer.CallbackParam, spec: str | None) -> str | None:
    # The parser keeps only the last, which would look like a comparison and be none.
    given = [word.partition("=")[0] for word in ctx.meta.get("arguments", ())]
    if given.count(option.opts[0]) > 1:
        raise typer.BadParameter("this command takes one model; run it once for each")
    return spec


_SPEC = "local:HF_NAME, openai:NAME, openai:NAME@URL or azure:NAME"

Target = Annotated[
    str,
    typer.Argument(
        metavar="FILE.py:FLOW",
        help="A flow, a graph or a function that makes one. Also package.module:FLOW.",
    ),
]
Model = Annotated[
    str | None,
    typer.Option(
        "--model",
        metavar="SPEC",
        callback=_once,
        help=f"{_SPEC}. Default: $ORCHESTRATOR_MODEL, else a small local model.",
    ),
]
Models = Annotated[
    list[str] | None,
    typer.Option("--model", metavar="SPEC", help=f"{_SPEC}. Repeat it to compare models."),
]
Judge = Annotated[
    str | None,
    typer.Option(
        "--judge", metavar="SPEC", callback=_once, help="The model that scores. Default: --model."
    ),
]
MaxTokens = Annotated[
    int | None, typer.Option("--max-tokens", min=1, metavar="N", help="Cap on each reply.")
]
Temperature = Annotated[
    float | None, typer.Option("--temperature", min=0, metavar="T", help="Sampling temperature.")
]
Seed = Annotated[int, typer.Option("--seed", metavar="N", help="Seed of every random choice.")]
Rpm = Annotated[
    int | None, typer.Option("--rpm", min=1, metavar="N", help="Requests a minute, per model.")
]
Tpm = Annotated[
    int | None, typer.Option("--tpm", min=1, metavar="N", help="Tokens a minute, per model.")
]
MaxCost = Annotated[
    float | None,
    typer.Option("--max-cost", callback=positive, metavar="USD", help="Spend at most this."),
]
Price = Annotated[
    str | None,
    typer.Option(
        "--price",
        metavar="IN,OUT",
        help="USD per million input and output tokens, for a model with no known price.",
    ),
]
Prompts = Annotated[
    Path | None,
    typer.Option(
        "--prompts",
        exists=True,
        file_okay=False,
        resolve_path=True,
        metavar="DIR",
        help="Templates that replace the built-in ones of the same name.",
    ),
]
ServerSampling = Annotated[
    bool,
    typer.Option("--server-sampling", help="Send no temperature or top-p: the server's own hold."),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object, and nothing else.")]
Out = Annotated[
    Path | None,
    typer.Option(
        "--out", file_okay=False, metavar="DIR", help="Keep the result, trace and journal here."
    ),
]
Journal = Annotated[
    str | None,
    typer.Option(
        "--journal",
        envvar="ORCHESTRATOR_JOURNAL",
        metavar="FILE|URL",
        help="The journal: a SQLite file or a postgresql:// URL.",
    ),
]
Temporal = Annotated[
    str | None,
    typer.Option(
        "--temporal", metavar="HOST:PORT", help="Temporal, which spreads the runs over workers."
    ),
]
DEFAULT_QUEUE = "orchestrator"
Queue = Annotated[
    str, typer.Option("--queue", metavar="NAME", help="The workers' task queue on Temporal.")
]
EnvFile = Annotated[
    Path | None,
    typer.Option(
        "--env-file",
        exists=True,
        dir_okay=False,
        is_eager=True,
        callback=_load_env_file,
        metavar="FILE",
        help="Load keys and settings from this file. The environment wins.",
    ),
]
"""Loads the file as the command line is read, so the command need not use the value."""


def model_spec(spec: str | None = None) -> str:
    """The model that the user chose: `spec`, else ORCHESTRATOR_MODEL, else the local default."""
    from orchestrator.nodes.models.spec import DEFAULT_MODEL

    spec = spec or os.environ.get("ORCHESTRATOR_MODEL") or DEFAULT_MODEL
    # Specs are stored in journals and study folders.
    if re.search(r"://[^/]*@|://.*\?.*(key|token|secret|sig)[^=&]*=", spec, re.IGNORECASE):
        raise InputError("the model's URL holds a password or key; put it in OPENAI_API_KEY")
    return spec


def model_settings(
    spec: str | None = None, *, price: str | None = None, **settings: Any
) -> dict[str, Any]:
    """Options as JSON data with no key in it. `orchestrator.nodes.model(**data)` is the model."""
    given = {"spec": model_spec(spec), "price": price and _parse_price(price), **settings}
    return {name: value for name, value in given.items() if value is not None}


def unlisted_price(spec: str, price: _Given | None) -> _Given | None:
    """`price`, unless the model's own is known: a free player's must not hide a judge's cost."""
    from orchestrator.nodes import model

    return None if price is None or model(spec).price is not None else price


def export(settings: Mapping[str, Any]) -> None:
    """Make `model_settings(...)` the defaults of every `model()` call in this process."""
    for name in ("spec", "max_tokens", "price", "rpm", "tpm"):
        if (value := settings.get(name)) is not None:
            text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
            os.environ[
                "ORCHESTRATOR_MODEL" if name == "spec" else f"ORCHESTRATOR_{name.upper()}"
            ] = text


def _parse_price(text: str) -> list[float]:
    number = r"\s*\$?(\d+\.?\d*|\.\d+)\s*"
    if not (found := re.fullmatch(f"{number}[,/]{number}", text)):
        raise InputError(f"--price takes two numbers, as in 0.25,2 (got {text!r})")
    return [float(part) for part in found.groups()]
