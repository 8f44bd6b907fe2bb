"""Any flow as a study: run it on every row, score it, and compare it with a baseline."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import orchestrator
from orchestrator.cli.loading import as_setup, load_object, load_setup
from orchestrator.cli.options import model_spec
from orchestrator.cli.setups import Setup
from orchestrator.errors import InputError, OrchestratorError, describe
from orchestrator.files import StrPath
from orchestrator.graphs.study.cases import Cases
from orchestrator.graphs.study.options import StudyOptions
from orchestrator.graphs.study.report import Figure, ItemView, Report, Table
from orchestrator.graphs.study.results import Item, Results, Scored, read_results
from orchestrator.graphs.study.run import StudyRun
from orchestrator.graphs.study.runner import MadeSetup
from orchestrator.graphs.study.scoring import Baseline, Comparison, Scorer, averages
from orchestrator.graphs.study.study import Study
from orchestrator.graphs.study.summary import Summary, exit_code, plain_view
from orchestrator.runtime.signals import Failed

if TYPE_CHECKING:
    from orchestrator import Flow

Floors = float | Mapping[str, float] | Iterable[str]


async def evaluate(
    flow: Flow[Any, Any] | Setup | str,
    inputs: Any,
    *,
    score: Callable[..., Any] | str | None = None,
    baseline: StrPath | None = None,
    fail_under: Floors | None = None,
    **options: Any,
) -> Summary:
    """Run or resume `evaluation(...)`. The other options are those of `StudyOptions`."""
    study = evaluation(flow, inputs, score=score, baseline=baseline, fail_under=fail_under)
    return await study.run(StudyOptions(**options))


def evaluate_sync(
    flow: Flow[Any, Any] | Setup | str,
    inputs: Any,
    *,
    score: Callable[..., Any] | str | None = None,
    baseline: StrPath | None = None,
    fail_under: Floors | None = None,
    **options: Any,
) -> Summary:
    """`evaluate`, from code that has no event loop."""
    study = evaluation(flow, inputs, score=score, baseline=baseline, fail_under=fail_under)
    return study.run_sync(StudyOptions(**options))


def evaluation(
    flow: Flow[Any, Any] | Setup | str,
    inputs: Any,
    *,
    score: Callable[..., Any] | str | None = None,
    baseline: StrPath | None = None,
    fail_under: Floors | None = None,
) -> Study:
    """The study that runs `flow` on each of `inputs`: a file's path, or rows or messages.

    `score(row, output)` gives a bool, a number, or a dict of them. `baseline` is the folder of an
    earlier evaluation, or the folder that holds this one's, for the latest there that passed.
    `fail_under` is the least mean that passes, for every score or by name; the name `NAME.change`
    is that score's change from the baseline. `flow` and `score` may be given as `FILE.py:NAME`.
    """
    setup = load_setup(flow) if isinstance(flow, str) else as_setup(flow)
    function = load_object(score) if isinstance(score, str) else score
    scorer = None if function is None else Scorer(function)
    floors = _floors(fail_under)
    if not scorer and (floors or baseline):
        raise InputError("--baseline and --fail-under need scores: name a function with --score")
    if not baseline and any(map(_is_change, floors)):
        raise InputError("--fail-under NAME.change needs a --baseline")

    row_model = scorer.row_model if scorer else None

    async def conduct(run: StudyRun) -> Report:
        cases = Cases(inputs, setup.flow.accepts, row_model, run.options.limit)
        cases.check(run.options.limit)
        in_series = baseline is not None and Path(baseline).resolve() == run.folder.resolve().parent
        against = _latest_pass(run.folder, setup.flow.name) if in_series else baseline
        earlier = _baseline(against, run.folder) if against else None
        revision = scorer and scorer.revision()
        edited = run.remember("scorer", lambda: revision) != revision
        results = await run.stage(
            MadeSetup(_scored_flow(setup, scorer, cases.classes), settings=settings),
            cases,
            id=(lambda row: row["id"]) if "id" in cases.columns else None,
            message=lambda row: (cases.message(row), cases.for_scorer(row)),
            record=lambda _, result: Scored(*result.output),
        )
        notes = []
        if cases.column not in (None, "input"):
            notes.append(f"The flow was given the column {cases.column!r}.")
        if edited:
            notes.append("The scorer was edited after this study began; earlier scores were kept.")
        held = floors
        if in_series and against:
            notes.append(f"The baseline is {against}.")
        elif in_series:
            notes.append(f"No earlier evaluation in {baseline} passed, so there is no baseline.")
            held = {name: floor for name, floor in floors.items() if not _is_change(name)}
        return _report(results, earlier, held, notes)

    label = Path(inputs).name if isinstance(inputs, str | os.PathLike) else ""
    settings = {"score": scorer and scorer.name, **_model_defaults()}
    return Study(setup.flow.name, conduct, settings=settings, label=label)


def _model_defaults() -> dict[str, str | None]:
    """The defaults of a bare `model()` in the flow change its answers."""
    return {"model": model_spec(), "max_tokens": os.environ.get("ORCHESTRATOR_MAX_TOKENS")}


def served_evaluation(
    setup: Setup, functions: Iterable[Callable[..., Any]]
) -> tuple[Callable[..., Flow[Any, Any]], str]:
    """For a worker's catalog: the factory of the flow that `evaluation` runs, and its name."""
    scorers = {scorer.name: scorer for scorer in map(Scorer, functions)}

    def make(score: str | None, **defaults: str | None) -> Flow[Any, Any]:
        if score is not None and score not in scorers:
            raise InputError(f"the worker was not started with --score FILE.py:{score}")
        for name, own in _model_defaults().items():
            if defaults.get(name) != own:
                raise InputError(
                    f"the study has --{name.replace('_', '-')} {defaults.get(name)}, but the "
                    f"worker has {own}; give both the same"
                )
        scorer = scorers[score] if score else None
        return _scored_flow(
            setup, scorer, [scorer.row_model] if scorer and scorer.row_model else []
        )

    return make, _scored_flow(setup, None, []).name


def _scored_flow(setup: Setup, scorer: Scorer | None, classes: list[type]) -> Flow[Any, Any]:
    """The scorer runs inside the run, so that a judge's calls are journalled and budgeted."""

    async def case(message_and_row: tuple[Any, Any]) -> tuple[Any, Any]:
        message, row = message_and_row
        with _told_as():
            result = await setup.flow.run(message, until=setup.until, deps=setup.deps)
            if result.stop.kind != "completed":
                raise OrchestratorError(f"stopped before its end: {result.stop.reason}")
        with _told_as("the scorer failed: "):
            scores = await scorer(row, result.output) if scorer else {}
        with _told_as():
            return orchestrator.to_plain(result.output), scores

    graph: orchestrator.Graph[Any, Any] = orchestrator.Graph(f"evaluate {setup.flow.name}")
    graph.path(orchestrator.START, case, orchestrator.END)
    return graph.build(types=[setup.flow.accepts, *classes])


@contextmanager
def _told_as(prefix: str = "") -> Iterator[None]:
    """The engine would name the node `case` in the error, which is not one of the user's."""
    try:
        yield
    except Exception as error:
        raise Failed(prefix + describe(error), "case", error) from error


def _is_change(name: str | None) -> bool:
    return name is not None and name.endswith(".change")


def _latest_pass(own_folder: Path, study: str) -> Path | None:
    """Only a pass counts, or a regression would be the next night's baseline, and go unseen."""
    own_folder = own_folder.resolve()
    written = own_folder.parent.glob("*/summary.json")
    for path in sorted(written, key=lambda path: (path.stat().st_mtime_ns, path), reverse=True):
        data = json.loads(path.read_bytes())
        scored = data.get("study") == study and data.get("score") is not None
        if path.parent != own_folder and scored and not exit_code(data):
            return path.parent
    return None


def _baseline(folder: StrPath, own_folder: Path) -> Baseline:
    if Path(folder).resolve() == own_folder.resolve():
        raise InputError("the baseline is this study's own folder; give --out a new one")
    earlier = Baseline(read_results(folder))
    if not earlier.size:
        raise InputError(f"the baseline in {folder} has no scores")
    return earlier


def _floors(given: Floors | None) -> dict[str | None, float]:
    """The least value for each name. None stands for every score."""
    if given is None or isinstance(given, Mapping):
        return {name: float(value) for name, value in (given or {}).items()}
    floors: dict[str | None, float] = {}
    for text in [str(given)] if isinstance(given, int | float | str) else given:
        found = re.fullmatch(
            r"(?:(.+?)\s*=)?\s*([+-]?\d*\.?\d+(?:e[+-]?\d+)?)\s*(%?)", text.strip()
        )
        if not found:
            raise InputError(f"--fail-under takes 0.8, 80% or NAME=0.8 (got {text!r})")
        floors[found[1]] = float(found[2]) / (100 if found[3] else 1)
    return floors


def _failures(
    floors: dict[str | None, float], means: dict[str, Any], changes: dict[str, Any]
) -> list[str]:
    named = {name: floor for name, floor in floors.items() if name is not None}
    if None in floors:
        named = dict.fromkeys(means or ["score"], floors[None]) | named
    values = means | changes
    failures = []
    for name, floor in named.items():
        value = values.get(name)
        if value is None:
            known = f"; there are {', '.join(values)}" if values and name not in values else ""
            failures.append(f"{name} has no value to hold against {floor:g}{known}")
        elif round(value, 9) < floor:  # rounded, so that the error of a sum decides nothing
            failures.append(f"{name} is {value:.6g}, under {floor:g}")
    return failures


def _report(
    results: Results, baseline: Baseline | None, floors: dict[str | None, float], notes: list[str]
) -> Report:
    scores = averages(results)
    estimates = {name: average.estimate() for name, average in scores.items()}
    means = {name: estimate.value for name, estimate in estimates.items()}
    values: dict[str, Any] = {"score": next(iter(means.values()), None), "scores": estimates}
    compared = baseline.compare(results) if baseline else {}
    changes = {f"{name}.change": pair.change().value for name, pair in compared.items()}
    if baseline:
        values["baseline"] = {name: pair.as_dict() for name, pair in compared.items()}
        if not compared:
            notes = [*notes, "No scored item has the same input and score name in the baseline."]
    if scores and results.counts.done < results.counts.items:
        notes = [*notes, "The scores cover only the items that are done."]

    def view(item: Item) -> ItemView:
        shown = plain_view(item)
        before = baseline.scores(item) if baseline else {}
        cells = {**shown.cells, **{f"baseline {name}": before[name] for name in before}}
        return ItemView(cells, shown.transcript)

    return Report(
        values=values,
        headline=[Figure(name, estimates[name], scores[name].format) for name in scores],
        sections=[_comparison(name, pair) for name, pair in compared.items()],
        notes=notes,
        facets=[name for name, average in scores.items() if average.format == "percent"],
        view=view if baseline else None,
        failures=_failures(floors, means, changes),
    )


def _comparison(name: str, pair: Comparison) -> Table:
    before, now = pair.baseline.estimate().value, pair.now.estimate().value
    return Table(
        f"{name} against the baseline",
        ["items", "baseline", "now", "change", "higher", "lower"],
        [[pair.changes.n, before, now, pair.change(), pair.higher, pair.lower]],
        format=pair.now.format,
    )
