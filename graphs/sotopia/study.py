"""The studies: playing the benchmark, judging stored episodes again, and scoring imported ones."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from hashlib import sha256
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from orchestrator import END, START, Flow, Graph, Result
from orchestrator.errors import InputError
from orchestrator.graphs.sotopia.agreement import Ratings, read_ratings
from orchestrator.graphs.sotopia.data import Profiles, load_profiles
from orchestrator.graphs.sotopia.dimensions import DIMENSIONS, Dimension
from orchestrator.graphs.sotopia.episode import Episode
from orchestrator.graphs.sotopia.logs import LOG_FILE, Log, read_logs
from orchestrator.graphs.sotopia.players import HUMAN
from orchestrator.graphs.sotopia.profiles import Task
from orchestrator.graphs.sotopia.report import Findings, Hard, item_view
from orchestrator.graphs.sotopia.rules import Rules
from orchestrator.graphs.sotopia.schedule import Match, rematches, schedule
from orchestrator.graphs.sotopia.scores import (
    HARD_SIZE,
    SUBSETS,
    Outcome,
    Role,
    hardest,
    performances,
    read_hard,
)
from orchestrator.graphs.sotopia.staff import Staff, bench_flow, judging_flow, labels
from orchestrator.graphs.study import (
    Item,
    ItemFailed,
    ItemView,
    Recipe,
    Report,
    Results,
    Study,
    StudyRun,
    write_csv,
    write_jsonl,
)

File = str | PathLike[str]
Subset = Literal["cooperative", "competitive", "hard"]


def bench_study(
    models: Sequence[str],
    staff: Staff,
    *,
    profiles: File | None = None,
    partners: Sequence[str] = (),
    rules: Rules | None = None,
    repeats: int = 1,
    sample: int | None = None,
    subset: Subset | None = None,
    hard: File | None = None,
    hard_size: int = HARD_SIZE,
    ratings: File | None = None,
    ask: Callable[..., Any] | None = None,
) -> Study:
    """Play every task with each of `models` against each of `partners`, by default the same.

    A player is a model spec or "human", whose questions go to `ask`. With several models and no
    `hard` list, the `hard_size` hardest roles are played again. Every file is read and checked
    here, before any model call. The study's seed replaces that of `rules`.
    """
    rules = rules or Rules()
    label = labels([*models, *partners])
    tested, others = (
        [label[spec] for spec in dict.fromkeys(s)] for s in (models, partners or models)
    )
    known = load_profiles(profiles)
    every_role = {
        (scenario.env_id, seat)
        for scenario in known.scenarios.values()
        for seat in range(len(scenario.agent_goals))
    }
    roles, unknown = read_hard(hard, every_role) if hard else ([], [])
    if subset == "hard" and not hard:
        raise InputError("the hard subset needs its list; name the file with --hard")

    async def conduct(run: StudyRun) -> Report:
        tasks = {task.id: task for task in _tasks(known, sample, subset, run.options.seed)}
        only = set(roles) if subset == "hard" else None
        matches = schedule(list(tasks.values()), tested, others, repeats=repeats, roles=only)
        if not matches:
            raise InputError("there is nothing to play: no task fits the subset and the players")
        rated = _ratings(ratings, ((one.id, len(one.players)) for one in matches), staff.dimensions)
        seeded = rules.model_copy(update={"seed": run.options.seed})
        players = {name: spec for spec, name in label.items()}
        recipe = Recipe(bench_flow, players=players, **_paced(staff, run))
        live: dict[str, Any] = {"ask": ask, "concurrency": 1} if ask and HUMAN in players else {}

        def opening(match: Match) -> Episode:
            return Episode(id=match.id, task=tasks[match.task], rules=seeded, players=match.players)

        async def play(planned: list[Match], **options: Any) -> Results:
            return await run.stage(
                recipe,
                planned,
                id=lambda match: match.id,
                message=opening,
                again=_stored,
                record=_record,
                **live,
                **options,
            )

        stages = [await play(matches)]
        outcomes = _outcomes(stages[0], _log)
        subset_scores, failures = Hard(roles, outcomes, False, unknown) if hard else None, []
        if not hard and hard_size and len(tested) > 1 and not run.halted:
            played = [one for one in performances(outcomes) if one.model in tested]
            derived = hardest(played, hard_size)
            rows = [{"env_id": scenario, "seat": seat} for scenario, seat in derived]
            write_csv(run.folder / "hard.csv", rows, ["env_id", "seat"])
            if fresh := rematches(matches[: run.options.limit], set(derived), tested):
                stages.append(await play(fresh, name="hard", limited=False))
                subset_scores = Hard(derived, _outcomes(stages[1], _log), derived=True)
                if failed := stages[1].counts.failed:
                    failures.append(f"{failed} episodes of the hard subset have no scores")

        _export(run, stages, _log)
        findings = Findings(outcomes, staff.dimensions, tested)
        view = _viewer(_log, staff.dimensions)
        return findings.report(view, hard=subset_scores, ratings=rated, failures=failures)

    settings = {
        "models": list(models),
        "partners": list(partners),
        "judge": staff.judge,
        "rules": rules.model_dump(mode="json", exclude={"seed"}),
        "profiles": _digest([*known.characters.values(), *known.scenarios.values()]),
        "sample": sample,
    }
    return Study(
        "sotopia bench", conduct, settings=settings, label=Path(profiles or "samples").name
    )


def judge_study(
    log: File,
    staff: Staff,
    *,
    profiles: File | None = None,
    hard: File | None = None,
    ratings: File | None = None,
) -> Study:
    """Judge the episodes of a log again, without playing them. They keep their ids."""
    known = load_profiles(profiles)
    for place, stored in read_logs(log, ()):
        try:
            stored.episode(known)
        except InputError as error:
            raise place.error(f"{error} (--profiles names the folder to look in)") from error

    def rejudged(item: Item) -> Log:
        # The messages stay as they were logged: they are what the players saw.
        kept = {key: item.input[key] for key in ("raw_messages", "experiment_tag")}
        return Log.model_validate({**_log(item).exported(), **kept})

    async def play(run: StudyRun, rows: Callable[[], Iterator[dict[str, Any]]]) -> Results:
        return await run.stage(
            Recipe(judging_flow, **_paced(staff, run)),
            rows,
            id=lambda row: row["episode_id"],
            message=lambda row: Log.model_validate(row).episode(known),
            record=_record,
        )

    view = _viewer(rejudged, staff.dimensions)
    conduct, digest = _over_logs(log, (), staff.dimensions, hard, ratings, play, rejudged, view)
    settings = {"judge": staff.judge, "log": digest}
    return Study("sotopia judge", conduct, settings=settings, label=Path(log).stem)


def import_study(
    log: File,
    *,
    dimensions: Sequence[Dimension] = DIMENSIONS,
    hard: File | None = None,
    ratings: File | None = None,
) -> Study:
    """Score the episodes of a log by the judgements that it holds. No model is called."""

    def logged(item: Item) -> Log:
        return Log.model_validate(item.input)

    async def keep(run: StudyRun, rows: Callable[[], Iterator[dict[str, Any]]]) -> Results:
        return await run.stage(
            Recipe(keeping_flow),
            rows,
            id=lambda row: row["episode_id"],
            message=lambda row: row["episode_id"],
            record=lambda row, _: {"scores": Log.model_validate(row).scores},
        )

    def view(item: Item) -> ItemView:
        return item_view(logged(item), dimensions)

    conduct, digest = _over_logs(log, dimensions, dimensions, hard, ratings, keep, logged, view)
    return Study("sotopia import", conduct, settings={"log": digest}, label=Path(log).stem)


def keeping_flow() -> Flow[str, str]:
    """Does nothing: imported episodes pass through a study only to get its folder and report."""

    async def keep(episode_id: str) -> str:
        return episode_id

    g = Graph("sotopia-import")
    g.path(START, keep, END)
    return g.build()


def _over_logs(
    log: File,
    checked: Sequence[Dimension],
    dimensions: Sequence[Dimension],
    hard: File | None,
    ratings: File | None,
    stage: Callable[..., Any],
    log_of: Callable[[Item], Log],
    view: Callable[[Item], ItemView],
) -> tuple[Callable[[StudyRun], Any], str]:
    """A study of the episodes in a log, and the log's digest. Every file is checked at once."""
    seats: dict[str, int] = {}
    every_role: set[Role] = set()

    def noted() -> Iterator[Log]:
        for _, stored in read_logs(log, checked):
            seats[stored.episode_id] = count = len(stored.agent_ids)
            every_role.update((stored.environment_id, seat) for seat in range(count))
            yield stored

    digest = _digest(noted())
    rated = _ratings(ratings, seats.items(), dimensions)
    roles, unknown = read_hard(hard, every_role) if hard else ([], [])

    async def conduct(run: StudyRun) -> Report:
        results = await stage(run, lambda: (stored.exported() for _, stored in read_logs(log, ())))
        outcomes = _outcomes(results, log_of)
        _export(run, [results], log_of)
        subset = Hard(roles, outcomes, False, unknown) if hard else None
        return Findings(outcomes, dimensions).report(view, hard=subset, ratings=rated)

    return conduct, digest


def _tasks(known: Profiles, sample: int | None, subset: Subset | None, seed: int) -> list[Task]:
    word = SUBSETS.get(subset or "", "")
    if sample:
        scenarios = (one for one in known.scenarios.values() if word in one.codename)
        return [task for one in scenarios for task in known.sample(one, sample, seed=seed)]
    if not known.tasks:
        raise InputError(
            "the profiles list no tasks; add env_agent_combo_storages.jsonl, or use --sample N"
        )
    return [task for task in known.tasks.values() if word in task.scenario.codename]


def _ratings(
    path: File | None, seats: Iterable[tuple[str, int]], dimensions: Sequence[Dimension]
) -> Ratings | None:
    return read_ratings(path, dict(seats), dimensions) if path else None


def _paced(staff: Staff, run: StudyRun) -> dict[str, Any]:
    rates = {"rpm": run.options.rpm or staff.rpm, "tpm": run.options.tpm or staff.tpm}
    return {**staff.model_dump(mode="json"), **rates}


def _record(_: object, result: Result[Episode]) -> dict[str, Any]:
    episode = result.output
    output = {"scores": episode.scores, **episode.model_dump(mode="json")}
    if episode.problem:
        raise ItemFailed(episode.problem, output=output)
    return output


def _stored(item: Item) -> Episode:
    return Episode.model_validate(item.output)


def _log(item: Item) -> Log:
    return Log.of(_stored(item))


def _outcomes(results: Results, log_of: Callable[[Item], Log]) -> list[Outcome]:
    """An item that failed with nothing to show, as under a bad key, is a failed episode too."""
    return [
        Outcome.of(log_of(item)) if item.output else Outcome(item.id, "", "", (), "", "failed", ())
        for item in results
        if item.status != "waiting"
    ]


def _export(run: StudyRun, stages: Sequence[Results], log_of: Callable[[Item], Log]) -> None:
    for results, name in zip(stages, (LOG_FILE, f"hard-{LOG_FILE}"), strict=False):
        write_jsonl(run.folder / name, (log_of(item).exported() for item in results if item.output))


def _viewer(
    log_of: Callable[[Item], Log], dimensions: Sequence[Dimension]
) -> Callable[[Item], ItemView]:
    return lambda item: item_view(log_of(item), dimensions, _stored(item))


def _digest(records: Iterable[BaseModel]) -> str:
    digest = sha256()
    for record in records:
        digest.update(record.model_dump_json(exclude_defaults=True).encode())
    return digest.hexdigest()[:16]
