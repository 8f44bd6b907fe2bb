"""`orchestrator magicore`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from orchestrator.cli import make_app, note, options, play
from orchestrator.graphs.magicore import recipes
from orchestrator.graphs.study import Study, study_command

if TYPE_CHECKING:
    from orchestrator.graphs.magicore.settings import Settings

app = make_app("MAgICoRe: vote on easy maths questions; review and rewrite the hard ones.")

_SCORER = "judge, none, vllm:NAME@URL, local:NAME or judge:MODEL"


Samples = Annotated[int, typer.Option("--samples", metavar="K", help="Solutions drawn at first.")]
Iterations = Annotated[
    int, typer.Option("--iterations", metavar="T", help="Most rounds of refining.")
]
Orm = Annotated[str, typer.Option("--orm", metavar="SPEC", help=f"Scores a solution: {_SCORER}.")]
Prm = Annotated[str, typer.Option("--prm", metavar="SPEC", help="Scores each step; as --orm.")]
Kind = Annotated[
    Literal["math", "number", "choice"] | None,
    typer.Option("--kind", case_sensitive=False, help="The kind of answer. Default: as it looks."),
]
CalibrationFile = Annotated[
    Path | None,
    typer.Option("--calibration", metavar="FILE", help="A calibration.json that eval wrote."),
]
Force = Annotated[
    bool, typer.Option("--force-calibration", help="Use one made under other settings.")
]
Reviewer = Annotated[
    str | None, typer.Option("--reviewer", help="Default: --model.", metavar="SPEC")
]
Refiner = Annotated[str | None, typer.Option("--refiner", help="Default: --model.", metavar="SPEC")]
TopP = Annotated[float, typer.Option("--top-p", help="Nucleus sampling.", metavar="P")]
Gate = Annotated[
    Literal["auto", "always", "never"],
    typer.Option("--gate", help="When a question is hard.", case_sensitive=False),
]
Threshold = Annotated[
    float, typer.Option("--threshold", help="A confidence under this is low.", metavar="C")
]
Aggregation = Annotated[
    Literal["product", "min", "mean", "last"],
    typer.Option("--aggregation", help="How step scores become one.", case_sensitive=False),
]


@app.command()
def solve(
    question: Annotated[
        str, typer.Argument(metavar="QUESTION", help="The question, with any options.")
    ],
    model: options.Model = None,
    samples: Samples = 40,
    iterations: Iterations = 3,
    orm: Orm = "judge",
    prm: Prm = "judge",
    judge: options.Judge = None,
    kind: Kind = None,
    calibration: CalibrationFile = None,
    force_calibration: Force = False,
    reviewer: Reviewer = None,
    refiner: Refiner = None,
    max_tokens: options.MaxTokens = 1000,
    temperature: options.Temperature = 0.8,
    top_p: TopP = 0.95,
    server_sampling: options.ServerSampling = False,
    gate: Gate = "auto",
    threshold: Threshold = 0.5,
    aggregation: Aggregation = "product",
    prompts: options.Prompts = None,
    seed: options.Seed = 42,
    rpm: options.Rpm = None,
    tpm: options.Tpm = None,
    price: options.Price = None,
    max_cost: options.MaxCost = None,
    out: options.Out = None,
    journal: options.Journal = None,
    as_json: options.Json = False,
    env_file: options.EnvFile = None,
) -> None:
    """Solve one question.

    \b
    Examples:
      orchestrator magicore solve "What is 15% of 80?" --samples 8
    """
    given = dict(locals())
    from orchestrator.graphs.magicore.calibration import read_calibration
    from orchestrator.graphs.magicore.data import pose
    from orchestrator.graphs.magicore.state import Attempt

    problem = pose(question, kind)
    cast: dict[str, Any] = {
        "model": options.model_settings(model, price=price, rpm=rpm, tpm=tpm),
        "settings": asdict(_settings(given)),
        **_specs(given),
    }
    fingerprint = recipes.make_roles(**cast).fingerprint()
    saved = None
    if calibration:
        saved = read_calibration(calibration, None if force_calibration else fingerprint)
    elif gate == "auto" and iterations:
        note("calibration: none, so the gate tests only confidence (see --calibration)")
    play(
        recipes.magicore,
        cast,
        Attempt(problem, saved),
        out=out,
        journal=journal,
        as_json=as_json,
        max_cost=max_cost,
    )


@app.command("eval")
@study_command
def evaluate(
    file: Annotated[
        Path,
        typer.Argument(metavar="FILE", help="Questions and answers: JSON, JSONL, CSV or xlsx."),
    ],
    model: options.Model = None,
    samples: Samples = 40,
    iterations: Iterations = 3,
    orm: Orm = "judge",
    prm: Prm = "judge",
    judge: options.Judge = None,
    self_refine: Annotated[
        bool, typer.Option("--self-refine", help="Add the self-refine baseline.")
    ] = False,
    self_refine_chains: Annotated[
        int,
        typer.Option("--self-refine-chains", help="Chains that vote in it.", min=1, metavar="M"),
    ] = 1,
    equal_calls: Annotated[
        bool,
        typer.Option("--equal-calls", help="Add the votes with as many calls as MAgICoRe made."),
    ] = False,
    kind: Kind = None,
    calibration: CalibrationFile = None,
    force_calibration: Force = False,
    calibrate_from: Annotated[
        int, typer.Option("--calibrate-from", help="Fewest questions to calibrate on.", metavar="N")
    ] = 32,
    reviewer: Reviewer = None,
    refiner: Refiner = None,
    max_tokens: options.MaxTokens = 1000,
    temperature: options.Temperature = 0.8,
    top_p: TopP = 0.95,
    server_sampling: options.ServerSampling = False,
    gate: Gate = "auto",
    threshold: Threshold = 0.5,
    aggregation: Aggregation = "product",
    prompts: options.Prompts = None,
    price: options.Price = None,
) -> Study:
    """Compare MAgICoRe with its baselines on a file of questions.

    \b
    Examples:
      orchestrator magicore eval GSM8K.json --limit 50 --samples 8 --out out/gsm8k
    """
    given = dict(locals())
    from orchestrator.graphs.magicore.study import eval_study

    return eval_study(
        file,
        model=options.model_settings(model, price=price),
        settings=_settings(given),
        kind=kind,
        calibration=calibration,
        force_calibration=force_calibration,
        calibrate_from=calibrate_from,
        self_refine=self_refine_chains if self_refine or self_refine_chains > 1 else 0,
        equal_calls=equal_calls,
        **_specs(given),
    )


def _settings(given: dict[str, Any]) -> "Settings":
    """The settings among a command's arguments, which have the same names."""
    from orchestrator.graphs.magicore.settings import Settings

    values = {name: given[name] for name in asdict(Settings()) if name in given}
    values["prompts"] = given["prompts"] and str(given["prompts"].absolute())
    if given["server_sampling"]:
        values |= {"temperature": None, "top_p": None}
    settings = Settings(**values)
    if settings.warning:
        note(settings.warning, "yellow")
    return settings


def _specs(given: dict[str, Any]) -> dict[str, str]:
    """The other models. Specs are stored, so `model_spec` refuses one that holds a key."""
    roles = ("orm", "prm", "judge", "reviewer", "refiner")
    return {role: options.model_spec(given[role]) for role in roles if given[role]}
