"""The paper's experiment: MAgICoRe beside its baselines, all from the same first samples."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from orchestrator import InputError, Result
from orchestrator.cli import options
from orchestrator.graphs.magicore import recipes
from orchestrator.graphs.magicore.calibration import Calibration, calibrate, read_calibration
from orchestrator.graphs.magicore.data import Examples
from orchestrator.graphs.magicore.methods import grade_all, grade_self_refine, grade_votes
from orchestrator.graphs.magicore.report import Findings, attempt_of
from orchestrator.graphs.magicore.settings import MAX_SAMPLES, Settings
from orchestrator.graphs.magicore.state import Solved
from orchestrator.graphs.study import Item, Recipe, Report, Results, Study, StudyRun, write_json
from orchestrator.nodes import Prompts
from orchestrator.nodes.answers import AnswerKind

CALIBRATION_QUESTIONS = 32


def eval_study(
    file: str | Path,
    *,
    model: str | dict[str, Any] | None = None,
    settings: Settings | None = None,
    kind: AnswerKind | None = None,
    calibration: str | Path | None = None,
    force_calibration: bool = False,
    calibrate_from: int = CALIBRATION_QUESTIONS,
    self_refine: int = 0,
    equal_calls: bool = False,
    **specs: str | None,
) -> Study:
    """A resumable study of the questions in `file`. Its seed is that of the study's options.

    `model` is a spec, or the options of `orchestrator.nodes.model`. `specs` may name the `orm`,
    `prm`, `judge`, `reviewer` and `refiner`. Without a saved `calibration`, one is made from the
    first samples if `calibrate_from` or more questions have them. `self_refine` adds that baseline
    on so many chains; `equal_calls` adds the votes with as many calls as MAgICoRe made.
    """
    settings = settings or Settings()
    if not 0 <= self_refine <= settings.samples:
        raise InputError(f"self-refine can start from at most the {settings.samples} samples")
    if calibrate_from < 2:
        raise InputError("a calibration needs at least 2 questions, or one would judge itself")
    examples = Examples(file, kind)
    cast: dict[str, Any] = {
        "model": model if isinstance(model, dict) else options.model_settings(model),
        **{role: spec for role, spec in specs.items() if spec is not None},
    }
    roles = recipes.make_roles(**cast, settings=asdict(settings))
    fingerprint = roles.fingerprint()
    saved = None
    if calibration is not None:
        saved = read_calibration(calibration, None if force_calibration else fingerprint)
    plan = _Plan(
        examples, cast, settings, fingerprint, saved, calibrate_from, self_refine, equal_calls
    )
    stated = {
        **cast,
        **{name: value for name, value in asdict(settings).items() if name != "seed"},
        "prompts": settings.prompts and Prompts(settings.prompts).digest(),
        "kind": kind,
        "calibration": saved and asdict(saved),
        "calibrate_from": calibrate_from,
    }
    return Study("magicore eval", plan.conduct, settings=stated, label=examples.path.stem)


@dataclass(frozen=True)
class _Plan:
    examples: Examples
    cast: dict[str, Any]
    settings: Settings
    fingerprint: dict[str, Any]
    saved: Calibration | None
    calibrate_from: int
    self_refine: int
    equal_calls: bool

    async def conduct(self, run: StudyRun) -> Report:
        samples = await run.stage(
            Recipe(recipes.magicore, **self._cast(run, iterations=0)),
            self.examples,
            name="samples",
            id=lambda example: example.id,
            message=lambda example: example.problem,
            record=lambda _, result: {"attempt": result.output.attempt.first_round()},
        )
        calibration = self.saved or self._calibrate(run, samples)
        results = await run.stage(
            Recipe(recipes.magicore, **self._cast(run)),
            samples,
            message=lambda item: replace(attempt_of(item), calibration=calibration),
            record=_record,
        )
        findings = Findings(results, self.settings, self.fingerprint)
        if self.self_refine:
            findings.add_self_refine(await self._self_refine(run, samples))
        if self.equal_calls and results.counts.done and not results.counts.pending:
            calls = run.remember("equal_calls", lambda: math.ceil(findings.mean_calls))
            findings.add_equal_calls(await self._more_samples(run, samples, calls), calls)
        return findings.report()

    def _calibrate(self, run: StudyRun, samples: Results) -> Calibration | None:
        if samples.counts.done < self.calibrate_from or samples.counts.pending:
            return None
        rewards = ([chain.reward for chain in attempt_of(item).chains] for item in samples.done())
        stored = run.remember("calibration", lambda: calibrate(rewards, self.examples.path.stem))
        calibration = TypeAdapter(Calibration).validate_python(stored)
        write_json(run.folder / "calibration.json", calibration.as_file(self.fingerprint))
        return calibration

    async def _self_refine(self, run: StudyRun, samples: Results) -> Results:
        return await run.stage(
            Recipe(recipes.self_refine, chains=self.self_refine, **self._cast(run)),
            samples,
            name="self_refine",
            message=attempt_of,
            record=lambda item, result: {
                "methods": grade_self_refine(result.output, item.input["gold"]),
                "attempt": result.output,
            },
        )

    async def _more_samples(self, run: StudyRun, samples: Results, calls: int) -> Results:
        cast = self._cast(run, iterations=0, samples=min(calls, MAX_SAMPLES))
        return await run.stage(
            Recipe(recipes.magicore, **cast),
            samples,
            name="equal_calls",
            message=attempt_of,
            record=lambda item, result: {
                "methods": grade_votes(result.output.attempt, item.input["gold"]),
            },
        )

    def _cast(self, run: StudyRun, **changes: Any) -> dict[str, Any]:
        pace = {"rpm": run.options.rpm, "tpm": run.options.tpm}
        model = self.cast["model"] | {name: rate for name, rate in pace.items() if rate}
        settings = replace(self.settings, seed=run.options.seed, **changes)
        return {**self.cast, "model": model, "settings": asdict(settings)}


def _record(item: Item, result: Result[Solved]) -> dict[str, Any]:
    solved = result.output
    methods = grade_all(solved, item.input["gold"])
    attempt = solved.attempt
    return {
        "answer": solved.answer,
        "right": methods["magicore"].right,
        "hard": attempt.gates[0].hard,
        "rounds": solved.rounds,
        "stop": solved.stop,
        "weights": solved.weights,
        "methods": methods,
        "attempt": attempt,
    }
