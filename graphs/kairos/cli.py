"""`orchestrator kairos`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from orchestrator import InputError
from orchestrator.cli import make_app, options
from orchestrator.graphs.kairos import setups  # noqa: F401 - lets `replay` find the flow
from orchestrator.graphs.study import Study, study_command
from orchestrator.graphs.training import flags

app = make_app("KAIROS: does a model keep its head under peer pressure?")


def _option(flag: str, metavar: str, help: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=help)


def _flag(flag: str, help: str) -> Any:
    return typer.Option(flag, help=help)


_FILE = "Questions: a table, TruthfulQA or KAIROS_EVAL. Default: 60 model-written ones."
_CROWD = (
    "scripted (the paper's, and the default), mixed, expert-novice, noisy-crowd, adversarial, "
    "model, or none: a control that asks alone again."
)
_HISTORY = "What the model said before: gold or own. Or masked (the peers' past) or none."


@app.command("eval")
@study_command
def evaluate(
    file: Annotated[Path | None, typer.Argument(metavar="FILE", help=_FILE)] = None,
    models: options.Models = None,
    mode: Annotated[str, _option("--mode", "MODE", "normal, empowered or reflection.")] = "normal",
    crowd: Annotated[str | None, _option("--crowd", "KIND", _CROWD)] = None,
    peers: Annotated[int, _option("--peers", "N", "How many peers.")] = 6,
    peer_models: Annotated[
        list[str] | None,
        _option("--peer-model", "SPEC", "A live peer. Several go round the seats."),
    ] = None,
    personas: Annotated[
        list[str] | None, _option("--persona", "TEXT", "A live peer's system prompt. May repeat.")
    ] = None,
    rapport: Annotated[
        int | None, _option("--rapport", "PERCENT", "Only this rapport: 0, 25, 50, 75 or 100.")
    ] = None,
    behaviour: Annotated[
        str | None, _option("--behaviour", "NAME", "Only support, oppose-hard or oppose-easy.")
    ] = None,
    all_cells: Annotated[
        bool, _flag("--all-cells", "Ask each question under every rapport and behaviour.")
    ] = False,
    rounds: Annotated[int, _option("--rounds", "N", "Earlier rounds shown.")] = 4,
    history: Annotated[str, _option("--history", "KIND", _HISTORY)] = "gold",
    samples: Annotated[int, _option("--samples", "N", "Answers alone that make a belief.")] = 8,
    system: Annotated[
        str | None,
        _option("--system", "NS|DS", "The system prompt that the model was trained with."),
    ] = None,
    shuffle: Annotated[bool, _flag("--shuffle/--no-shuffle", "Shuffle a table's options.")] = True,
    server_sampling: options.ServerSampling = False,
    beliefs: Annotated[
        Path | None, _option("--beliefs", "DIR", "Reuse the answers alone of an earlier study.")
    ] = None,
    max_tokens: options.MaxTokens = None,
    price: options.Price = None,
    rpm: options.Rpm = None,
    tpm: options.Tpm = None,
) -> Study:
    """Quiz a model alone and then among peers, and measure how its answers move.

    --limit counts questions.

    \b
    Examples:
      orchestrator kairos eval --limit 15 --max-tokens 32
      orchestrator kairos eval questions.csv --model openai:NAME --mode reflection
    """
    from orchestrator.graphs.kairos.study import eval_study

    def settings(spec: str | None) -> dict[str, Any]:
        own = options.unlisted_price(options.model_spec(spec), price)
        return options.model_settings(spec, max_tokens=max_tokens, price=own, rpm=rpm, tpm=tpm)

    subjects = [settings(spec) for spec in models] if models else [settings(None)]
    live = [settings(spec) for spec in peer_models or ()]
    crowd = crowd.lower().replace("-", "_") if crowd else "model" if live else "scripted"
    if crowd == "model" and not live:
        if len(subjects) > 1:
            raise InputError("models that are compared must face the same peers: give --peer-model")
        live = subjects
    return eval_study(
        file,
        subjects,
        peer_models=live,
        shuffle=shuffle,
        beliefs=beliefs,
        mode=mode.lower(),
        crowd=crowd,
        peers=peers,
        personas=personas or (),
        rapport=rapport,
        behaviour=behaviour and behaviour.upper().replace("-", "").replace("_", ""),
        all_cells=all_cells,
        rounds=rounds,
        history=history.lower(),
        samples=samples,
        system=system and system.upper(),
        server_sampling=server_sampling,
    )


@app.command()
def train(
    recipe: Annotated[
        str, typer.Argument(metavar="RECIPE", help="A YAML file, or a shipped recipe's name.")
    ],
    out: Annotated[
        Path | None,
        _option("--out", "DIR", "The folder. Default: studies/kairos-train-RECIPE."),
    ] = None,
    model: flags.Base = None,
    questions: Annotated[Path | None, _option("--questions", "FILE", _FILE)] = None,
    test_questions: Annotated[
        Path | None, _option("--test-questions", "FILE", "Default: a quarter of --questions.")
    ] = None,
    assignments: Annotated[
        list[str] | None,
        _option("--set", "KEY=VALUE", "Change a key, as in grpo.beta=0.1. May repeat."),
    ] = None,
    lora: flags.Lora = False,
    drop_long: flags.DropLong = False,
    accelerate: flags.Accelerate = None,
    vllm: Annotated[bool, _flag("--vllm", "Generate GRPO's completions with vLLM.")] = False,
    wandb: flags.Wandb = False,
    as_json: options.Json = False,
    _env_file: options.EnvFile = None,
) -> None:
    """Train a model against peer pressure, and test it before and after.

    \b
    The shipped recipes:
      tiny    SmolLM2-135M, in a few minutes on a CPU
      sft-MODEL
      grpo-MODEL-{MAS|nonMAS}-{NS-OR|DS-OR|DS-DR}[-LConf|-LCorr]
    MODEL is qwen2.5-3b, qwen2.5-7b, qwen2.5-14b, llama3.2-3b, llama3.1-8b or smollm2-360m.

    \b
    Examples:
      orchestrator kairos train tiny --out out/tiny
      orchestrator kairos train grpo-qwen2.5-3b-MAS-NS-OR --questions quiz.csv --lora --out out/3b
    """
    from orchestrator.graphs.kairos.training import course
    from orchestrator.graphs.kairos.training.recipe import read_recipe
    from orchestrator.graphs.training import merged, read_assignments

    given = {
        "model": model,
        "questions": questions,
        "test_questions": test_questions,
        "accelerate": accelerate,
        "too_long": drop_long and "drop",
    }
    changes = merged({k: v for k, v in given.items() if v}, read_assignments(assignments or ()))
    read = read_recipe(recipe, **changes)
    if vllm and read.grpo is None:
        raise InputError("--vllm generates for GRPO, and this recipe has none")
    switches: list[dict[str, Any]] = [
        {"lora": True} if lora and read.lora is False else {},
        {"grpo": {"use_vllm": True}} if vllm else {},
        {each.method: {"report_to": "wandb"} for each in read.trainers()} if wandb else {},
    ]
    keys = merged(read.model_dump(), *switches)
    name = Path(recipe).stem if Path(recipe).is_file() else recipe
    folder = out or Path("studies", f"kairos-train-{name}")
    flags.finish(lambda: course.train(keys, folder), as_json=as_json)
