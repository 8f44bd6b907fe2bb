"""`orchestrator sotopia`. Each command imports what it needs, so that `--help` is quick."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from orchestrator import InputError
from orchestrator.cli import ask_at_terminal, count, make_app, note, options, play, print_json
from orchestrator.graphs.sotopia.setups import episode_setup
from orchestrator.graphs.study import Study, study_command

if TYPE_CHECKING:
    from orchestrator.graphs.sotopia.rules import Rules
    from orchestrator.graphs.sotopia.staff import Staff

app = make_app("SOTOPIA: characters pursue private goals in a scene, and a judge scores them.")


def _option(name: str, metavar: str | None, help: str, **settings: Any) -> Any:
    return typer.Option(name, metavar=metavar, help=help, **settings)


Folder = Annotated[
    Path | None, _option("--profiles", "DIR", "Profiles in the published layout. Default: samples.")
]
Order = Annotated[
    Literal["round-robin", "simultaneous", "random"], _option("--order", None, "Who acts when.")
]
MaxTurns = Annotated[int, _option("--max-turns", "N", "End after this many turns.", min=1)]
MaxStale = Annotated[
    int | None,
    _option("--max-stale-turns", "N", "Turns in a row that may pass idle. Default: 2.", min=0),
]
Actions = Annotated[
    list[str] | None, _option("--action", "TYPE", "Allow only these action types. May repeat.")
]
HiddenHints = Annotated[
    list[str] | None,
    _option("--hide", "HINT", "extra_info, strategy_hint or clarification_hint. May repeat."),
]
Omniscient = Annotated[bool, _option("--omniscient", None, "Show agents all that the judge sees.")]
Dimensions = Annotated[
    Path | None,
    _option("--dimensions", "FILE", "More dimensions: a table of key, low, high, description."),
]
Temperature = Annotated[float, _option("--temperature", "T", "The agents' temperature.", min=0)]
MaxTokens = Annotated[int | None, _option("--max-tokens", "N", "Cap on an agent's reply.", min=1)]
JudgeTokens = Annotated[
    int | None, _option("--judge-max-tokens", "N", "Cap on the judge's reply.", min=1)
]
Reasons = Annotated[
    int | None,
    _option("--reason-length", "N", "Characters for each of its reasons. Default: 300.", min=1),
]
HardList = Annotated[
    Path | None, _option("--hard", "FILE", "The hard subset: a table of env_id and seat.")
]
RatingsFile = Annotated[
    Path | None, _option("--ratings", "FILE", "People's ratings, to compare the judge with.")
]
LogFile = Annotated[
    Path,
    typer.Argument(metavar="LOG", help="A log in the reference's format, or an --out folder."),
]


@app.command("play")
def play_episode(
    profiles: Folder = None,
    task: Annotated[
        str | None, _option("--task", "ID", "A listed task. Default: the first.")
    ] = None,
    scenario: Annotated[str | None, _option("--scenario", "ID", "An id or a codename.")] = None,
    characters: Annotated[
        list[str] | None, _option("--character", "NAME", "An id or a name, once for each seat.")
    ] = None,
    models: Annotated[
        list[str] | None,
        _option("--model", "SPEC", "One model for all seats, or one for each, or 'human'."),
    ] = None,
    humans: Annotated[
        list[int] | None, _option("--human", "SEAT", "Play this seat yourself, from 0.", min=0)
    ] = None,
    judge: options.Judge = None,
    order: Order = "round-robin",
    max_turns: MaxTurns = 20,
    max_stale_turns: MaxStale = None,
    actions: Actions = None,
    hide: HiddenHints = None,
    omniscient: Omniscient = False,
    dimensions: Dimensions = None,
    prompts: options.Prompts = None,
    temperature: Temperature = 1.0,
    max_tokens: MaxTokens = None,
    judge_max_tokens: JudgeTokens = None,
    reason_length: Reasons = None,
    seed: options.Seed = 42,
    rpm: options.Rpm = None,
    tpm: options.Tpm = None,
    max_cost: options.MaxCost = None,
    price: options.Price = None,
    out: options.Out = None,
    journal: options.Journal = None,
    as_json: options.Json = False,
    env_file: options.EnvFile = None,
) -> None:
    """Play one episode, and judge it.

    \b
    Examples:
      orchestrator sotopia play --max-turns 6
      orchestrator sotopia play --scenario festival --order random --human 2
    """
    from orchestrator.graphs.sotopia.data import load_profiles
    from orchestrator.graphs.sotopia.episode import Episode

    chosen = load_profiles(profiles).choose(task, scenario, characters or (), seed=seed)
    rules = _rules(order, max_turns, max_stale_turns, actions, hide, omniscient, seed)
    specs, seats = _specs(models), len(chosen.characters)
    if len(specs) not in (1, seats):
        raise InputError(f"this scene has {seats} seats, so give --model once or {seats} times")
    if max(humans or [0]) >= seats:
        raise InputError(f"--human takes a seat from 0 to {seats - 1} in this scene")
    players = [
        "human" if seat in (humans or ()) else specs[seat % len(specs)] for seat in range(seats)
    ]
    staff = _staff(
        _judge(judge, specs),
        dimensions,
        prompts,
        price,
        temperature=temperature,
        max_tokens=max_tokens,
        judge_max_tokens=judge_max_tokens,
        reason_characters=reason_length,
        rpm=rpm,
        tpm=tpm,
    )
    settings = {"players": players, **staff.model_dump(mode="json")}
    episode = Episode(id=chosen.id, task=chosen, rules=rules)
    play(
        episode_setup,
        settings,
        episode,
        out=out,
        journal=journal,
        as_json=as_json,
        max_cost=max_cost,
    )


@app.command()
@study_command
def bench(
    profiles: Folder = None,
    models: options.Models = None,
    partners: Annotated[
        list[str] | None,
        _option("--partner", "SPEC", "Play against these, not each other. May repeat."),
    ] = None,
    judge: options.Judge = None,
    repeats: Annotated[
        int, _option("--repeats", "N", "Plays of each episode.", min=1, max=1000)
    ] = 1,
    sample: Annotated[
        int | None, _option("--sample", "N", "Draw N new casts for each scenario.", min=1)
    ] = None,
    subset: Annotated[
        Literal["cooperative", "competitive", "hard"] | None,
        _option("--subset", None, "Play only these tasks."),
    ] = None,
    hard: HardList = None,
    hard_size: Annotated[
        int, _option("--hard-size", "N", "Roles in a derived hard subset; 0 for none.", min=0)
    ] = 20,
    ratings: RatingsFile = None,
    order: Order = "round-robin",
    max_turns: MaxTurns = 20,
    max_stale_turns: MaxStale = None,
    actions: Actions = None,
    hide: HiddenHints = None,
    omniscient: Omniscient = False,
    dimensions: Dimensions = None,
    prompts: options.Prompts = None,
    temperature: Temperature = 1.0,
    max_tokens: MaxTokens = None,
    judge_max_tokens: JudgeTokens = None,
    reason_length: Reasons = None,
    price: options.Price = None,
) -> Study:
    """Play every task with every ordered pair of models. 'human' names you as a player.

    --limit counts episodes.

    \b
    Examples:
      orchestrator sotopia bench --profiles data/sotopia --limit 10 --out out/first
      orchestrator sotopia bench --model openai:A --model openai:B --judge openai:C
    """
    from orchestrator.graphs.sotopia.study import bench_study

    tested, others = _specs(models), _specs(partners) if partners else []
    staff = _staff(
        _judge(judge, tested + others),
        dimensions,
        prompts,
        price,
        temperature=temperature,
        max_tokens=max_tokens,
        judge_max_tokens=judge_max_tokens,
        reason_characters=reason_length,
    )
    return bench_study(
        tested,
        staff,
        profiles=profiles,
        partners=others,
        rules=_rules(order, max_turns, max_stale_turns, actions, hide, omniscient),
        repeats=repeats,
        sample=sample,
        subset=subset,
        hard=hard,
        hard_size=hard_size,
        ratings=ratings,
        ask=ask_at_terminal if sys.stdin and sys.stdin.isatty() else None,
    )


@app.command("judge")
@study_command
def judge_again(
    log: LogFile,
    profiles: Folder = None,
    judge: Annotated[
        str | None,
        typer.Option("--judge", "--model", metavar="SPEC", help="The model that scores."),
    ] = None,
    hard: HardList = None,
    ratings: RatingsFile = None,
    dimensions: Dimensions = None,
    prompts: options.Prompts = None,
    judge_max_tokens: JudgeTokens = None,
    reason_length: Reasons = None,
    price: options.Price = None,
) -> Study:
    """Judge stored episodes again, without playing them.

    \b
    Examples:
      orchestrator sotopia judge out/first --profiles data/sotopia --judge openai:C
    """
    from orchestrator.graphs.sotopia.study import judge_study

    limits = {"judge_max_tokens": judge_max_tokens, "reason_characters": reason_length}
    staff = _staff(_judge(judge, []), dimensions, prompts, price, **limits)
    return judge_study(log, staff, profiles=profiles, hard=hard, ratings=ratings)


@app.command("import")
@study_command
def import_log(
    log: LogFile, hard: HardList = None, ratings: RatingsFile = None, dimensions: Dimensions = None
) -> Study:
    """Report on stored episodes by the scores that they hold. No model is called.

    \b
    Examples:
      orchestrator sotopia import episodes.jsonl --ratings ratings.csv --out out/imported
    """
    from orchestrator.graphs.sotopia.data import load_dimensions
    from orchestrator.graphs.sotopia.study import import_study

    return import_study(log, dimensions=load_dimensions(dimensions), hard=hard, ratings=ratings)


@app.command()
def export(
    log: LogFile,
    file: Annotated[Path, typer.Argument(metavar="FILE", dir_okay=False, help="A new file.")],
    as_json: options.Json = False,
) -> None:
    """Write episodes in the reference's JSON Lines format.

    \b
    Examples:
      orchestrator sotopia export out/first episodes.jsonl
    """
    from orchestrator.graphs.sotopia.logs import read_logs
    from orchestrator.graphs.study import write_jsonl

    if file.exists():
        raise InputError(f"{file} exists already; name a new file")
    episodes = sum(1 for _ in read_logs(log))
    write_jsonl(file, (stored.exported() for _, stored in read_logs(log)))
    if as_json:
        print_json({"episodes": episodes, "file": str(file)})
    else:
        note(f"wrote {count(episodes, 'episode')} to {file}")


def _specs(given: list[str] | None) -> list[str]:
    specs = [options.model_spec(spec) for spec in given or [""]]
    return ["human" if spec.lower() == "human" else spec for spec in specs]


def _judge(named: str | None, players: list[str]) -> str:
    models = set(players) - {"human"}
    if not named and len(models) > 1:
        raise InputError("several models play, so name the one that judges with --judge")
    if named and named.lower() == "human":
        raise InputError("the judge is a model; give people's scores with --ratings")
    return options.model_spec(named or next(iter(models), None))


def _staff(
    judge: str, dimensions: Path | None, prompts: Path | None, price: str | None, **settings: Any
) -> "Staff":
    from orchestrator.graphs.sotopia.data import load_dimensions
    from orchestrator.graphs.sotopia.staff import Staff

    given = options.model_settings(judge, price=price, **settings)
    return Staff(
        judge=given.pop("spec"),
        dimensions=load_dimensions(dimensions),
        prompts=str(prompts.resolve()) if prompts else None,
        **given,
    )


def _rules(
    order: Any,
    max_turns: int,
    max_stale_turns: int | None,
    actions: list[Any] | None,
    hide: list[Any] | None,
    omniscient: bool,
    seed: int = 0,
) -> "Rules":
    from pydantic import ValidationError

    from orchestrator.graphs.sotopia.actions import ACTION_TYPES
    from orchestrator.graphs.sotopia.rules import Rules

    try:
        return Rules(
            order=order,
            max_turns=max_turns,
            max_stale_turns=max_stale_turns,
            actions=tuple(actions or ACTION_TYPES),
            hidden_hints=tuple(hide or ()),
            omniscient=omniscient,
            seed=seed,
        )
    except ValidationError as error:
        fault = error.errors()[0]
        option = {"actions": "--action", "hidden_hints": "--hide"}.get(str(fault["loc"][0]))
        raise InputError(f"{option or '--max-turns'} {fault['input']}: {fault['msg']}") from None
