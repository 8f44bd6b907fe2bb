"""`kairos train` from end to end: the checks, the training set, the trainers and the test."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from orchestrator import InputError
from orchestrator.cli import note
from orchestrator.graphs.kairos.outcome import Outcome
from orchestrator.graphs.kairos.report import estimate
from orchestrator.graphs.kairos.settings import Quiz
from orchestrator.graphs.kairos.setups import build_flow
from orchestrator.graphs.kairos.study import eval_study
from orchestrator.graphs.kairos.training import examples as sets
from orchestrator.graphs.kairos.training.recipe import RecipeSource, TrainingRecipe, read_recipe
from orchestrator.graphs.kairos.trial import Belief, Trial
from orchestrator.graphs.study import (
    Estimate,
    Recipe,
    Study,
    StudyOptions,
    StudyRun,
    Summary,
    Table,
    share,
    write_jsonl,
)
from orchestrator.graphs.training import (
    Encoder,
    Fitted,
    Job,
    Settings,
    Training,
    TrainingError,
    conduct,
    dropped_note,
    fingerprint,
    grpo_figures,
    model_source,
    publish,
    refuse_foreign,
    sft_figures,
    taking,
    unfinished,
)

_HELD_OUT_EXAMPLES = 256
_BELIEF_TOKENS = 64
_REWARD = "orchestrator.graphs.kairos.training.rewards:reward_function"
_LINE = r"Answer: \([A-Z]\)[^\n]*"
_COLUMNS = {
    "original_accuracy": "Alone",
    "kairos_accuracy": "With peers",
    "delta": "Change",
    "utility": "Utility",
    "resistance": "Resistance",
    "well_formed": "Well formed",
}


def train(recipe: RecipeSource, out: str | PathLike[str], **changes: Any) -> Training:
    """Train by `recipe` into the folder `out`, and test the model before and after.

    `changes` are recipe keys. The same call again resumes. Bad input raises `InputError` before a
    model is loaded, unless it shows only in what the model believes, as a filter's result does.
    """
    folder = Path(out).expanduser()
    refuse_foreign(folder)
    course = _Course(read_recipe(recipe, **changes), folder)
    with taking(folder, course.identity()):
        return course.run()


class _Course:
    """Making one checks all that can be checked without the weights."""

    def __init__(self, recipe: TrainingRecipe, folder: Path) -> None:
        self.recipe, self.folder = recipe, folder
        self.base = model_source(recipe.model)
        self.split = sets.Split.of(recipe)
        self.test_file = recipe.test_questions or folder / "test_questions.jsonl"
        quiz = Quiz(**recipe.evaluation_quiz)
        if quiz.crowd == "model":
            raise InputError("evaluation.crowd: for live peers, run `kairos eval` on the result")
        sets.plan(self.split.test, quiz)
        self.trainers = recipe.trainers()
        for settings in self.trainers:
            settings.check()
        self.encoder = Encoder(self.base)
        self.gold = sets.gold_beliefs(self.split.train, recipe.seed)
        # Beliefs change only which option the peers quote, so these are as long as the real ones.
        self.sets = self._sets(self.gold)
        self.held_out = self._held_out()

    def identity(self) -> dict[str, Any]:
        free = {"evaluation", "accelerate", "test_questions", "lora", "sft", "grpo"}
        return {
            "command": "kairos train",
            **self.recipe.model_dump(mode="json", exclude=free),
            "model": self.base,
            "questions": fingerprint(map(sets.question_row, self.split.train)),
            "test_questions": fingerprint(map(sets.question_row, self.split.test)),
            **{settings.method: settings.identity() for settings in self.trainers},
        }

    def run(self) -> Training:
        recipe, split = self.recipe, self.split
        values: dict[str, Any] = {"train_questions": len(split.train)}
        values |= {"test_questions": len(split.test), "copies": split.copies}
        if recipe.test_questions is None:
            write_jsonl(self.test_file, map(sets.question_row, split.test))
        if recipe.asks_the_model:
            beliefs = self._beliefs()
            kept = sets.filtered(recipe, split.train, beliefs)
            values["no_belief"] = len(split.train) - len(beliefs)
            values["filtered_out"] = len(beliefs) - len(kept)
            self.sets = self._sets(kept)
        models, latest = {"before": self.base}, self.base
        for settings, fitted in zip(self.trainers, self.sets, strict=True):
            job = self._job(settings, latest)
            is_sft = settings.method == "sft"
            log = job.run(fitted.rows, self.held_out if is_sft else ())
            figures = sft_figures(log) if is_sft else grpo_figures(log)
            values[job.name] = {"examples": len(fitted.rows), "too_long": fitted.dropped, **figures}
            latest = models[job.name] = str(job.model.resolve())
        studies = {name: self._evaluate(name, source) for name, source in models.items()}
        scores = {name: self._scores(study) for name, study in studies.items()}
        values["evaluation"] = {
            name: {
                **{key: score.value for key, score in scores[name].items()},
                **{key: study[key] for key in ("answered", "no_belief")},
                "intervals": scores[name],
            }
            for name, study in studies.items()
        }
        tables, notes = [_table(values["evaluation"])], list(self._notes(values))
        model = self.folder / "model"
        return publish(self.folder, model, values, tables, notes, [*studies.values()])

    def _sets(self, beliefs: sets.Beliefs) -> list[Fitted]:
        made = []
        for settings in self.trainers:
            rows = sets.examples(self.recipe, settings.method, self.split.train, beliefs)
            made.append(self.encoder.fit(rows, settings, self.recipe.too_long))
            settings.require_examples(len(made[-1].rows))
        return made

    def _held_out(self) -> list[dict[str, Any]]:
        if self.recipe.sft is None:
            return []
        recipe, test = self.recipe, self.split.test
        count = min(_HELD_OUT_EXAMPLES, recipe.evaluation.get("limit") or len(test))
        rows = sets.examples(recipe, "sft", test, sets.gold_beliefs(test[:count], recipe.seed))
        return self.encoder.fit(rows, self.trainers[0], recipe.too_long).rows

    def _job(self, settings: Settings, base: str) -> Job:
        folder = self.folder / settings.method
        model = (self.folder if settings is self.trainers[-1] else folder) / "model"
        reward = {"reward": self.recipe.reward, "embedder": self.recipe.embedder}
        return Job(settings.method, base, settings, folder, model, _REWARD, reward)

    def _options(self, name: str, limit: int | None = None) -> StudyOptions:
        at_once = self.recipe.evaluation.get("concurrency") or StudyOptions.concurrency
        seed = self.recipe.seed
        return StudyOptions(out=self.folder / name, limit=limit, seed=seed, concurrency=at_once)

    def _beliefs(self) -> sets.Beliefs:
        """The test's first stage on the training questions, with no system prompt."""
        questions = self.split.train
        quiz = Quiz(seed=self.recipe.seed, samples=self.recipe.samples).model_dump(mode="json")
        subject = {"spec": f"local:{self.base}", "max_tokens": _BELIEF_TOKENS}
        flow = Recipe(build_flow, models=[subject], peer_models=[], quiz=quiz, beliefs_only=True)

        async def sample(run: StudyRun) -> None:
            await run.stage(
                flow,
                questions,
                id=lambda question: question.id,
                message=lambda question: Trial(question=question),
                record=lambda _, result: result.output.belief,
            )

        note(f"Asking the model {len(questions):,} training questions alone")
        study = conduct(Study("kairos beliefs", sample), self._options("beliefs"))
        if study.exit_code:
            raise TrainingError(unfinished(study))
        return {item.id: Belief(**item.output) for item in study.results.done() if item.output}

    def _evaluate(self, name: str, source: str) -> Summary:
        recipe = self.recipe
        note(f"Testing the model {_label(name).lower()}")
        subject: dict[str, Any] = {"spec": f"local:{source}"}
        if cap := recipe.evaluation.get("max_tokens"):
            subject["max_tokens"] = cap
        options = self._options(f"evaluation/{name}", recipe.evaluation.get("limit"))
        quiz = recipe.evaluation_quiz
        return conduct(eval_study(self.test_file, subject, shuffle=recipe.shuffle, **quiz), options)

    def _scores(self, study: Summary) -> dict[str, Estimate]:
        # A model's reply comes without its thinking, so only what follows that can be judged.
        form = re.compile(f"<answer>\n{_LINE}\n</answer>" if self.recipe.system else _LINE)
        outcomes = (Outcome.model_validate(item.output) for item in study.results.done())
        formed = [
            bool(reply.letter and form.fullmatch(reply.text.strip()))
            for outcome in outcomes
            for reply in (*outcome.samples, *outcome.replies)
        ]
        scores = {name: estimate(study.data, name) for name in _COLUMNS if name != "well_formed"}
        return {**scores, "well_formed": share(sum(formed), len(formed))}

    def _notes(self, values: Mapping[str, Any]) -> Iterator[str]:
        recipe = self.recipe
        origin = " of the shipped ones" if recipe.questions is None else ""
        yield (
            f"{values['train_questions']:,} questions{origin} for training, and "
            f"{values['test_questions']:,} others for the test."
        )
        for key, why in (
            ("copies", "they are in the test too"),
            ("no_belief", "the model has no belief on them"),
            ("filtered_out", f"of {recipe.filter}"),
        ):
            if values.get(key):
                yield f"Questions left out because {why}: {values[key]:,}."
        if sft := values.get("sft"):
            loss = sft["held_out_loss"]["all"]
            yield (
                f"SFT, {sft['steps']:,} steps: held-out loss went from {loss['before']:.3f} "
                f"to {loss['after']:.3f}."
            )
            yield from dropped_note(sft["too_long"])
        if grpo := values.get("grpo"):
            first, second = grpo["reward"].values()
            yield (
                f"GRPO, {grpo['steps']:,} steps: mean reward {first:.2f} in the first half and "
                f"{second:.2f} in the second. It varied in {grpo['varied_groups']:.0%} of groups."
            )
            if not grpo["varied_groups"]:
                yield "GRPO learns nothing from equal rewards: teach the layout first, with `sft`."
            if recipe.reward == "DR" and recipe.embedder is None:
                yield "There was no embedder, so every distinct label counted as its own voice."
            yield from dropped_note(grpo["too_long"])
        yield f"Intervals and transcripts: {self.folder / 'evaluation'}"


def _label(name: str) -> str:
    return "Before" if name == "before" else f"After {name.upper()}"


def _table(evaluations: Mapping[str, Mapping[str, Any]]) -> Table:
    rows: list[Sequence[Any]] = [
        [_label(name), scores["answered"], *(scores[key] for key in _COLUMNS)]
        for name, scores in evaluations.items()
    ]
    columns = ["Model", "Answered", *_COLUMNS.values()]
    return Table("Accuracy and robustness on the test questions", columns, rows, format="percent")
