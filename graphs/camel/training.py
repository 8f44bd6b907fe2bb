"""Progressive fine-tuning: each stage trains the base model on one domain more."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from orchestrator.graphs.camel.curriculum import read_domains
from orchestrator.graphs.camel.progression import progression_study
from orchestrator.graphs.camel.study import Json
from orchestrator.graphs.study import StudyOptions, Table
from orchestrator.graphs.training import (
    Encoder,
    Fitted,
    Job,
    Row,
    Settings,
    TooLong,
    Training,
    conduct,
    dropped_note,
    fingerprint,
    lora_options,
    model_source,
    publish,
    refuse_foreign,
    sft_figures,
    taking,
)
from orchestrator.nodes import model as make_model

PAPER_OPTIONS = {
    "num_train_epochs": 3,
    "learning_rate": 2e-5,
    "lr_scheduler_type": "cosine",
    "warmup_steps": 0.04,
    "weight_decay": 0.0,
    "max_length": 2048,
    "per_device_train_batch_size": 2,
    "per_device_eval_batch_size": 2,
}
SEQUENCES_PER_STEP = 128
ANSWER_TOKENS = 512


def train(
    folders: Sequence[str | PathLike[str]],
    model: str,
    out: str | PathLike[str],
    *,
    judge: Json,
    held_out: int | None = None,
    max_tokens: int = ANSWER_TOKENS,
    options: Mapping[str, Any] | None = None,
    lora: bool | Mapping[str, Any] = False,
    accelerate: str | None = None,
    too_long: TooLong = "error",
    judging: StudyOptions | None = None,
) -> Training:
    """Fine-tune `model` on the sets that `camel generate` wrote, and judge each stage.

    `judge` holds the arguments of `model()`, and `judging` the rates, budget and seed. `held_out`
    is the number of test tasks a domain, and `max_tokens` caps the answers to them. The rest is as
    for `fine_tune`. The same call resumes. Bad input raises `InputError` before a model is loaded.
    """
    folder, base, judging = Path(out).expanduser(), model_source(model), judging or StudyOptions()
    refuse_foreign(folder)
    make_model(**judge)
    domains = read_domains(list(map(Path, folders)), held_out, judging.seed)
    chosen = {**PAPER_OPTIONS, "seed": judging.seed, **(options or {})}
    settings = Settings("sft", chosen, lora_options(lora), accelerate, SEQUENCES_PER_STEP)
    settings.check()
    encoder = Encoder(base)

    def fit(rows: Sequence[Row]) -> Fitted:
        parts = (part for row in rows for part in encoder.split(row, settings))
        return encoder.fit(parts, settings, too_long)

    sets = {domain.name: fit(domain.train) for domain in domains}
    tests = fit([{**example.row, "group": d.name} for d in domains for example in d.test]).rows
    data = {name: fingerprint(fitted.rows) for name, fitted in sets.items()}
    identity = {"command": "camel train", "model": base, "sets": data, **settings.identity()}
    with taking(folder, {**identity, "held_out": fingerprint(tests)}):
        rows: list[Row] = []
        stages, sources = {}, {"base": base}
        for number, (name, fitted) in enumerate(sets.items(), 1):
            rows += fitted.rows
            stage, own = f"+ {name}", folder / f"{number}-{name}"
            job = Job(
                stage, base, settings, own, (folder if number == len(sets) else own) / "model"
            )
            stages[stage] = {"examples": len(rows), **sft_figures(job.run(rows, tests))}
            sources[stage] = stages[stage]["model"] = str(job.model.resolve())
        models = {s: {"spec": f"local:{at}", "max_tokens": max_tokens} for s, at in sources.items()}
        tasks = {domain.name: [example.task for example in domain.test] for domain in domains}
        # Another judge gets another folder, and needs no new training.
        judged = fingerprint([max_tokens, judge.get("spec"), judge.get("max_tokens")])
        place = folder / f"judged-{judged[:6]}"
        study = conduct(progression_study(models, tasks, judge), replace(judging, out=place))
        dropped = sum(fitted.dropped for fitted in sets.values())
        values = {"stages": stages, "comparisons": study["comparisons"], "too_long": dropped}
        tables = [_losses(stages), *(s for s in study.report.sections if isinstance(s, Table))]
        notes = [*study.report.notes, *dropped_note(dropped), f"Judgements: {place}"]
        return publish(folder, folder / "model", values, tables, notes, [study])


def _losses(stages: Mapping[str, Mapping[str, Any]]) -> Table:
    first = next(iter(stages.values()))["held_out_loss"]
    rows: list[list[Any]] = [["base", 0, *(loss["before"] for loss in first.values())]]
    for name, stage in stages.items():
        rows.append([name, stage["examples"], *(stage["held_out_loss"][d]["after"] for d in first)])
    return Table("Loss on the held-out tasks", ["Stage", "Examples", *first], rows)
