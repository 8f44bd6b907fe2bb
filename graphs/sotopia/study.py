"""The studies: playing the benchmark, judging stored episodes again, and scoring imported ones."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from hashlib import sha256
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from orchestrator import InputError, Result
from orchestrator.graphs.sotopia.agreement import read_ratings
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
from orchestrator.graphs.sotopia.setups import bench_flow, judging_flow, keeping_flow
from orchestrator.graphs.sotopia.staff import Staff, labels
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
from orchestrator.nodes import Prompts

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
    if {*tested, *others} == {HUMAN}:
        raise InputError("a person needs a model to play against; name one with --partner")
    if subset == "hard" and not hard:
        raise InputError("the hard subset needs its list; name the file with --hard")

    async def conduct(run: StudyRun) -> Report:
        tasks = {task.id: task for task in _tasks(known, sample, subset, run.options.seed)}
        only = set(roles) if subset == "hard" else None
        matches = schedule(list(tasks.values()), tested, others, repeats=repeats, roles=only)
        if not matches:
            raise InputError("there is nothing to play: no task fits the subset and the players")
        seats = {match.id: len(match.players) for match in matches}
        rated = read_ratings(ratings, seats, staff.dimensions) if ratings else None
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

        outcomes = _export(await play(matches), _log, run.folder / LOG_FILE)
        hard_subset = Hard(roles, outcomes, unknown=unknown) if hard else None
        if not hard and hard_size and len(tested) > 1 and not run.halted:
            played = [one for one in performances(outcomes) if one.model in tested]
            derived = hardest(played, hard_size)
            rows = [{"env_id": scenario, "seat": seat} for scenario, seat in derived]
            write_csv(run.folder / "hard.csv", rows, ["env_id", "seat"])
            if fresh := rematches(matches[: run.options.limit], set(derived), tested):
                results = await play(fresh, name="hard", limited=False)
                replayed = _export(results, _log, run.folder / f"hard-{LOG_FILE}")
                hard_subset = Hard(derived, replayed, derived=True)

        return Findings(outcomes, staff.dimensions, tested).report(
            lambda item: item_view(_log(item), staff.dimensions, _stored(item)),
            hard=hard_subset,
            ratings=rated,
        )

    settings = {
        "models": list(models),
        "partners": list(partners),
        **_settings(staff, known),
        "rules": rules.model_dump(mode="json", exclude={"seed"}),
        "sample": sample,
        "subset": roles if subset == "hard" else subset,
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
    archive = _Archive(log, staff.dimensions, hard, ratings)

    def rejudged(item: Item) -> Log:
        # The messages stay as they were logged: they are what the players saw.
        kept = {key: item.input[key] for key in ("raw_messages", "experiment_tag")}
        return Log.model_validate({**_log(item).exported(), **kept})

    def view(item: Item) -> ItemView:
        return item_view(rejudged(item), staff.dimensions, _stored(item))

    async def conduct(run: StudyRun) -> Report:
        results = await run.stage(
            Recipe(judging_flow, **_paced(staff, run)),
            archive.rows,
            id=lambda row: row["episode_id"],
            message=lambda row: Log.model_validate(row).episode(known),
            record=_record,
        )
        return archive.report(run, results, rejudged, view)

    settings = {**_settings(staff, known), "log": archive.digest}
    return Study("sotopia judge", conduct, settings=settings, label=Path(log).stem)


def import_study(
    log: File,
    *,
    dimensions: Sequence[Dimension] = DIMENSIONS,
    hard: File | None = None,
    ratings: File | None = None,
) -> Study:
    """Score the episodes of a log by the judgements that it holds. No model is called."""
    archive = _Archive(log, dimensions, hard, ratings)

    def logged(item: Item) -> Log:
        return Log.model_validate(item.input)

    async def conduct(run: StudyRun) -> Report:
        results = await run.stage(
            Recipe(keeping_flow),
            archive.rows,
            id=lambda row: row["episode_id"],
            message=lambda row: row["episode_id"],
            record=lambda row, _: {"scores": Log.model_validate(row).scores},
        )
        return archive.report(run, results, logged, lambda one: item_view(logged(one), dimensions))

    return Study("sotopia import", conduct, settings={"log": archive.digest}, label=Path(log).stem)


class _Archive:
    """A log, with the hard list and the ratings that go with it. All three are checked at once."""

    def __init__(
        self, log: File, dimensions: Sequence[Dimension], hard: File | None, ratings: File | None
    ) -> None:
        self._log, self._dimensions = log, dimensions
        seats: dict[str, int] = {}
        roles: set[Role] = set()
        digests = []
        for _, stored in read_logs(log, dimensions):
            seats[stored.episode_id] = count = len(stored.agent_ids)
            roles.update((stored.environment_id, seat) for seat in range(count))
            digests.append(_digest([stored.model_dump_json()]))
        self.digest = _digest(digests)
        self._ratings = read_ratings(ratings, seats, dimensions) if ratings else None
        self._hard = read_hard(hard, roles) if hard else None

    def rows(self) -> Iterator[dict[str, Any]]:
        return (stored.exported() for _, stored in read_logs(self._log, ()))

    def report(
        self,
        run: StudyRun,
        results: Results,
        log_of: Callable[[Item], Log],
        view: Callable[[Item], ItemView],
    ) -> Report:
        outcomes = _export(results, log_of, run.folder / LOG_FILE)
        hard = Hard(self._hard[0], outcomes, unknown=self._hard[1]) if self._hard else None
        return Findings(outcomes, self._dimensions).report(view, hard=hard, ratings=self._ratings)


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


def _settings(staff: Staff, known: Profiles) -> dict[str, Any]:
    """What changes answers, with files by their content."""
    records = [*known.characters.values(), *known.scenarios.values()]
    return {
        **staff.model_dump(mode="json", exclude={"dimensions", "prompts"}),
        "dimensions": _digest(one.model_dump_json() for one in staff.dimensions),
        "prompts": Prompts(staff.prompts).digest() if staff.prompts else None,
        "profiles": _digest(sorted(one.model_dump_json(exclude_defaults=True) for one in records)),
    }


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


def _export(results: Results, log_of: Callable[[Item], Log], file: Path) -> list[Outcome]:
    """Write the episodes in the reference's format, and give what the statistics need of them."""
    outcomes = []

    def logs() -> Iterator[dict[str, Any]]:
        for item in results:
            if item.output:
                outcomes.append(Outcome.of(log := log_of(item)))
                yield log.exported()
            elif item.status == "failed":
                outcomes.append(Outcome(item.id, "", "", (), "", "failed", ()))

    write_jsonl(file, logs())
    return outcomes


def _digest(texts: Iterable[str]) -> str:
    return sha256("\n".join(texts).encode()).hexdigest()[:16]
