"""`orchestrator camel`: play, generate, compare and train."""

import re
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from orchestrator import InputError
from orchestrator.cli import Setup, ask_at_terminal, count, make_app, options, play, playable
from orchestrator.graphs.camel.rules import Flaw
from orchestrator.graphs.study import Study, study_command
from orchestrator.graphs.training import flags

if TYPE_CHECKING:
    from orchestrator import Result

app = make_app("CAMEL: an AI user instructs an AI assistant until a task is done.")


class Dataset(StrEnum):
    AI_SOCIETY = "ai-society"
    CODE = "code"
    MATH = "math"
    SCIENCE = "science"


def _count(flag: str, help: str) -> Any:
    return typer.Option(flag, min=1, metavar="N", help=help)


def _list_file(what: str) -> Any:
    return typer.Option(metavar="FILE", help=f"{what}, one a line. Default: the model lists them.")


Specify = Annotated[bool, typer.Option(help="Sharpen the idea into a concrete task first.")]
Plan = Annotated[bool, typer.Option("--plan", help="Break the task into subtasks first.")]
Code = Annotated[
    bool, typer.Option("--code", help="The Code variant: the roles are a language and a domain.")
]
MaxMessages = Annotated[int, _count("--max-messages", "End a role-play after this many messages.")]
ContextTokens = Annotated[
    int | None, _count("--context-tokens", "End a role-play when a prompt has this many tokens.")
]
JudgePrice = Annotated[
    str | None, typer.Option(metavar="IN,OUT", help="As --price, for another model as --judge.")
]


def _given(prompts: Path | None, **settings: Any) -> dict[str, Any]:
    settings["prompts_folder"] = prompts and str(prompts)
    return {name: value for name, value in settings.items() if value is not None}


@playable
def setup(llm: dict[str, Any], critic: dict[str, Any], settings: dict[str, Any]) -> Setup:
    from orchestrator.graphs.camel.graph import role_play
    from orchestrator.graphs.camel.settings import Settings
    from orchestrator.nodes import model

    agents = model(**llm)
    critic_model = agents if critic == llm else model(**critic)
    flow = role_play(agents, Settings(**settings), critic_model=critic_model)
    shown = {"model": llm, **settings}
    return Setup(flow, summary=lambda result: _summary(result, shown), render=_last_line)


def _summary(result: "Result[Any]", settings: dict[str, Any]) -> dict[str, Any]:
    from orchestrator.graphs.camel.records import Conversation

    talk = Conversation.of_result(result)
    counts = {"num_messages": len(talk.messages), "failure_modes": talk.failure_modes}
    return {**talk.model_dump(exclude={"id", "calls", "tokens"}), **counts, "settings": settings}


def _last_line(result: "Result[Any]") -> str | None:
    from orchestrator.graphs.camel.records import Conversation

    talk = Conversation.of_result(result)
    if not talk.messages and not result.last.ending:
        return None
    ending = talk.termination_reason
    modes = [f"{mode.replace('_', ' ')} {n}" for mode, n in talk.failure_modes.items() if n]
    after = f"after {count(len(talk.messages), 'message')}"
    state = (
        f"Ended {after}: {ending.label} ({ending})" if result.last.ending else f"Unfinished {after}"
    )
    faults = f" Failure modes: {', '.join(modes)}." if modes else ""
    return f"{state}.{faults}"


@app.command("play")
def play_command(
    task: Annotated[str, typer.Argument(metavar="TASK", help="A rough idea of what to do.")],
    assistant: Annotated[
        str, typer.Option(metavar="ROLE", help="Who does the work. With --code, a language.")
    ],
    user: Annotated[
        str, typer.Option(metavar="ROLE", help="Who gives the instructions. With --code, a domain.")
    ],
    code: Code = False,
    specify: Specify = True,
    words: Annotated[int, _count("--words", "The length that the specifier is asked for.")] = 50,
    plan: Plan = False,
    critic: Annotated[
        Literal["model", "human"] | None,
        typer.Option(case_sensitive=False, help="Who picks among each turn's proposals."),
    ] = None,
    proposals: Annotated[int | None, _count("--proposals", "Drafts a turn. Default: 3.")] = None,
    criteria: Annotated[
        str | None, typer.Option(metavar="TEXT", help="What a model critic picks by.")
    ] = None,
    critic_role: Annotated[
        str | None, typer.Option(metavar="ROLE", help="The role of a model critic.")
    ] = None,
    extract: Annotated[
        bool, typer.Option("--extract", help="End with one standalone solution.")
    ] = False,
    max_messages: MaxMessages = 40,
    context_tokens: ContextTokens = None,
    prompts: options.Prompts = None,
    model: options.Model = None,
    judge: Annotated[
        str | None, typer.Option(metavar="SPEC", help="The critic's model. Default: --model.")
    ] = None,
    max_tokens: options.MaxTokens = None,
    temperature: options.Temperature = None,
    seed: Annotated[
        int | None, typer.Option(metavar="N", help="Seed of sampling, where the model takes one.")
    ] = None,
    rpm: options.Rpm = None,
    tpm: options.Tpm = None,
    max_cost: options.MaxCost = None,
    price: options.Price = None,
    judge_price: JudgePrice = None,
    out: options.Out = None,
    journal: options.Journal = None,
    as_json: options.Json = False,
    env_file: options.EnvFile = None,
) -> None:
    """Play one task, printing as it goes.

    \b
    Examples:
      orchestrator camel play "Plan a garden" --assistant Botanist --user Owner
      orchestrator camel play "Clean a CSV" --code --assistant Python --user Biology --extract
      orchestrator camel play "Name a cafe" --assistant Poet --user Baker --critic human
    """
    from orchestrator.graphs.camel.state import RolePlay

    if critic != "model" and (judge or criteria or critic_role):
        raise InputError("--judge, --criteria and --critic-role need --critic model")
    start = RolePlay.begin(task, assistant=assistant, user=user, code=code)
    settings = _given(
        prompts,
        specify=specify,
        words=words,
        plan=plan,
        critic=critic,
        proposals=proposals,
        criteria=criteria,
        critic_role=critic_role,
        extract=extract,
        max_messages=max_messages,
        context_tokens=context_tokens,
        temperature=temperature,
        seed=seed,
    )
    llm, critic_llm = _models(
        model, price, judge, judge_price, max_tokens=max_tokens, rpm=rpm, tpm=tpm
    )
    made = {"llm": llm, "critic": critic_llm, "settings": settings}
    play(setup, made, start, out=out, as_json=as_json, max_cost=max_cost, journal=journal)


def _models(
    model: str | None, price: str | None, judge: str | None, judge_price: str | None, **shared: Any
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The agents' model and the judge's. One's price never stands for another's."""
    llm = options.model_settings(model, price=price, **shared)
    if judge in (None, llm["spec"]):
        return llm, llm
    return llm, options.model_settings(judge, price=judge_price, **shared)


@app.command()
@study_command
def generate(
    dataset: Annotated[Dataset, typer.Argument(case_sensitive=False, help="The set to make.")],
    grid: Annotated[
        str | None,
        typer.Option(
            metavar="AxBxC",
            help="Assistant roles x user roles x tasks; languages x domains x tasks; or topics x "
            "subtopics x problems. Default: the paper's 50x50x10, 20x50x50, 25x25x80 and 25x25x32.",
        ),
    ] = None,
    assistant_roles: Annotated[Path | None, _list_file("The assistant's roles")] = None,
    user_roles: Annotated[Path | None, _list_file("The user's roles")] = None,
    languages: Annotated[Path | None, _list_file("Programming languages")] = None,
    domains: Annotated[Path | None, _list_file("Domains")] = None,
    topics: Annotated[Path | None, _list_file("Topics")] = None,
    subject: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="physics, chemistry or biology. Default: all three."),
    ] = None,
    plan: Plan = False,
    max_messages: MaxMessages = 40,
    context_tokens: ContextTokens = None,
    drop: Annotated[
        list[Flaw] | None,
        typer.Option(
            metavar="FLAG",
            case_sensitive=False,
            help=f"Keep items with this flag out of the fine-tuning files: {', '.join(Flaw)}.",
        ),
    ] = None,
    prompts: options.Prompts = None,
    model: options.Model = None,
    max_tokens: options.MaxTokens = None,
    price: options.Price = None,
) -> Study:
    """Make one of the paper's datasets, by default at its full size.

    \b
    Examples:
      orchestrator camel generate ai-society --grid 3x3x2 --out out/society
      orchestrator camel generate code --languages languages.txt --limit 100
      orchestrator camel generate science --subject physics --max-cost 20
    """
    from orchestrator.graphs.camel.data import read_names
    from orchestrator.graphs.camel.study import generate_study

    files = {
        "assistant_roles": assistant_roles,
        "user_roles": user_roles,
        "languages": languages,
        "domains": domains,
        "topics": topics,
    }
    return generate_study(
        dataset.value,
        options.model_settings(model, max_tokens=max_tokens, price=price),
        grid=None if grid is None else _read_grid(grid),
        lists={kind: read_names(file) for kind, file in files.items() if file},
        subjects=[name.lower() for name in subject or ()],
        settings=_given(
            prompts, plan=plan, max_messages=max_messages, context_tokens=context_tokens
        ),
        drop=drop or (),
    )


def _read_grid(text: str) -> tuple[int, int, int]:
    found = re.fullmatch("[x\u00d7,*]".join([r"\s*(\d{1,9})\s*"] * 3), text.lower())
    if not found:
        raise InputError(f"--grid takes three sizes, as in 5x5x2 (got {text!r})")
    return int(found[1]), int(found[2]), int(found[3])


@app.command()
@study_command
def compare(
    source: Annotated[
        Path | None,
        typer.Argument(
            exists=True,
            metavar="SOURCE",
            help="The folder of a generated set, a folder or tar archive of chat records, or a "
            "table with the columns task, assistant and user. Default: 12 model-written tasks.",
        ),
    ] = None,
    human: Annotated[
        bool, typer.Option("--human", help="Vote on each pair yourself too, blind.")
    ] = False,
    code: Code = False,
    specify: Specify = True,
    plan: Plan = False,
    max_messages: MaxMessages = 40,
    context_tokens: ContextTokens = None,
    prompts: options.Prompts = None,
    model: options.Model = None,
    judge: options.Judge = None,
    max_tokens: options.MaxTokens = None,
    price: options.Price = None,
    judge_price: JudgePrice = None,
    limit: Annotated[int | None, _count("--limit", "The sample's size. Default: 100.")] = None,
) -> Study:
    """Judge role-play against a single call, in both orders, on a random sample.

    \b
    Examples:
      orchestrator camel compare --limit 3
      orchestrator camel compare out/society --judge openai:gpt-4.1 --out out/compare
      orchestrator camel compare tasks.csv --human
    """
    from orchestrator.graphs.camel.compare import compare_study

    llm, judge_llm = _models(model, price, judge, judge_price, max_tokens=max_tokens)
    settings = _given(
        prompts,
        specify=specify,
        plan=plan,
        max_messages=max_messages,
        context_tokens=context_tokens,
    )
    ask = ask_at_terminal if sys.stdin and sys.stdin.isatty() else None
    return compare_study(
        source, llm, judge=judge_llm, human=human, ask=ask, code=code, settings=settings
    )


@app.command()
def train(
    folders: Annotated[
        list[Path], typer.Argument(metavar="SET...", help="Folders that `generate` has written.")
    ],
    out: flags.Out,
    model: flags.Base = None,
    judge: Annotated[
        str | None,
        typer.Option(
            metavar="SPEC", help="Default: $ORCHESTRATOR_MODEL, else a small local model."
        ),
    ] = None,
    held_out: Annotated[
        int | None,
        _count("--held-out", "Test tasks a domain. Default: the paper's, up to a quarter."),
    ] = None,
    max_tokens: Annotated[int, _count("--max-tokens", "Cap on each answer that is judged.")] = 512,
    judge_max_tokens: Annotated[
        int | None, _count("--judge-max-tokens", "Cap on each reply of the judge.")
    ] = None,
    assignments: flags.SftOptions = None,
    lora: flags.Lora = False,
    drop_long: flags.DropLong = False,
    accelerate: flags.Accelerate = None,
    wandb: flags.Wandb = False,
    seed: options.Seed = 42,
    price: options.Price = None,
    rpm: options.Rpm = None,
    tpm: options.Tpm = None,
    max_cost: options.MaxCost = None,
    as_json: options.Json = False,
    _env_file: options.EnvFile = None,
) -> None:
    """Fine-tune on one more domain at each stage, and judge each stage against the one before.

    The domains go in the paper's order: AI Society, Code, Math, Science. Prices, rates and the
    budget are the judge's.

    \b
    Example:
      orchestrator camel train out/society out/code --lora --judge openai:gpt-4.1 --out out/tuned
    """
    from orchestrator.graphs.camel import training
    from orchestrator.graphs.study import StudyOptions
    from orchestrator.nodes.models import DEFAULT_MODEL

    chosen: dict[str, Any] = flags.sft_arguments(assignments, lora, wandb, drop_long) | {
        "judge": options.model_settings(judge, price=price, max_tokens=judge_max_tokens),
        "judging": StudyOptions(seed=seed, rpm=rpm, tpm=tpm, max_cost=max_cost),
        "held_out": held_out,
        "max_tokens": max_tokens,
        "accelerate": accelerate,
    }
    base = model or DEFAULT_MODEL
    flags.finish(lambda: training.train(folders, base, out, **chosen), as_json=as_json)
