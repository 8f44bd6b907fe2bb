"""KAIROS as a study: every question, under its conditions, for each model."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from hashlib import sha256
from itertools import count
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator import Flow, InputError, OrchestratorError, Result, to_plain
from orchestrator.graphs.kairos.beliefs import Beliefs
from orchestrator.graphs.kairos.data import SAMPLE_QUESTIONS, read_questions
from orchestrator.graphs.kairos.graph import belief_flow, quiz_flow
from orchestrator.graphs.kairos.plan import Plan
from orchestrator.graphs.kairos.players import sampling
from orchestrator.graphs.kairos.report import quiz_report
from orchestrator.graphs.kairos.settings import Quiz
from orchestrator.graphs.kairos.setups import build_flow
from orchestrator.graphs.kairos.trial import QuizQuestion, Trial
from orchestrator.graphs.study import Recipe, Report, Results, Study, StudyRun, read_results
from orchestrator.nodes import Model, model

ModelChoice = str | Mapping[str, Any] | Model
"""A spec, the arguments of `model` as JSON data, or a model (which keeps a study in process)."""


def eval_study(
    file: str | PathLike[str] | None,
    models: ModelChoice | Sequence[ModelChoice],
    *,
    peer_models: Sequence[ModelChoice] = (),
    shuffle: bool = True,
    beliefs: str | PathLike[str] | None = None,
    **settings: Any,
) -> Study:
    """The study of `models` on the questions in `file`, or with None on the shipped ones.

    `settings` are those of `Quiz`, but the seed, which is the study's. Its limit counts questions.
    `beliefs` is the folder of an earlier study, whose first-stage samples are used wherever the
    model, its settings and the prompt are the same. Bad input raises `InputError` at once.
    """
    if "seed" in settings:
        raise InputError("give the seed to the study, as StudyOptions(seed=...)")
    quiz = Quiz(**({"crowd": "model"} if peer_models else {}) | settings)
    choices = [models] if isinstance(models, str | Mapping | Model) else models
    cast = _Cast([*map(_Player.of, choices)], [*map(_Player.of, peer_models)])
    cast.check(quiz)
    path = SAMPLE_QUESTIONS if file is None else Path(file)
    earlier = None if beliefs is None else read_results(beliefs)
    fingerprint = sha256()
    for question in Plan(read_questions(path, shuffle=False), quiz).questions:
        fingerprint.update(question.model_dump_json().encode())

    async def conduct(run: StudyRun) -> Report:
        seed = run.options.seed
        plan = Plan(read_questions(path, seed=seed, shuffle=shuffle), quiz.but(seed=seed))
        return await _Sitting(run, plan, cast, earlier).report()

    about = {
        "models": [player.settings for player in cast.subjects],
        "peer_models": [player.settings for player in cast.peers],
        "questions": fingerprint.hexdigest()[:16],
        "shuffle": shuffle,
        **quiz.model_dump(mode="json", exclude={"seed"}),
    }
    return Study("kairos eval", conduct, settings=about, label=path.stem)


class _Player(NamedTuple):
    name: str
    settings: dict[str, Any]
    model: Model
    portable: bool

    @classmethod
    def of(cls, choice: ModelChoice) -> _Player:
        if isinstance(choice, Model):
            settings = {"name": choice.name, "max_tokens": choice.max_tokens, **choice.settings}
            return cls(choice.name, settings, choice, portable=False)
        settings = {"spec": choice} if isinstance(choice, str) else dict(choice)
        if settings.keys() & {"api_key", "headers"}:
            raise InputError("a study stores these settings: give the key in the environment")
        return cls(settings["spec"], settings, model(**settings), portable=True)


class _Cast(NamedTuple):
    subjects: list[_Player]
    peers: list[_Player]

    @property
    def names(self) -> list[str]:
        return [player.name for player in self.subjects]

    def check(self, quiz: Quiz) -> None:
        if not self.subjects or len(set(self.names)) < len(self.names):
            raise InputError("name at least one model to test, and each only once")
        self.built(quiz, beliefs_only=False)

    def built(self, quiz: Quiz, *, beliefs_only: bool) -> Flow[Any, Any]:
        subjects, peers = ([player.model for player in side] for side in self)
        if beliefs_only:
            return belief_flow(subjects, quiz)
        return quiz_flow(subjects, quiz, peer_models=peers)

    def flow(self, quiz: Quiz, *, beliefs_only: bool) -> Recipe | Flow[Any, Any]:
        if not all(player.portable for side in self for player in side):
            return self.built(quiz, beliefs_only=beliefs_only)
        return Recipe(
            build_flow,
            models=[player.settings for player in self.subjects],
            peer_models=[player.settings for player in self.peers],
            quiz=quiz.model_dump(mode="json"),
            beliefs_only=beliefs_only,
        )


class _Sitting:
    """One pass over the study. A row is a trial's question, model and cell, as plain data."""

    def __init__(self, run: StudyRun, plan: Plan, cast: _Cast, earlier: Results | None) -> None:
        self.run, self.plan, self.cast, self.quiz = run, plan, cast, plan.quiz
        self.questions = plan.questions[: run.options.limit]
        self.beliefs = Beliefs(self.quiz, {player.name: player.model for player in cast.subjects})
        self.failures: dict[tuple[str, str], str | None] = {}
        if earlier is not None:
            self.beliefs.learn(earlier.done())

    async def report(self) -> Report:
        if self.quiz.all_cells or self.quiz.history == "own":
            await self._sample_ahead()
        results = await self.run.stage(
            self.cast.flow(self.quiz, beliefs_only=False),
            self._rows,
            id=self._id,
            message=self._trial,
            record=lambda row, result: self._keyed(row, to_plain(result.output)),
            limited=False,
        )
        sent = {
            player.name: {
                "alone": sampling(player.model, self.quiz, "alone"),
                "with_peers": sampling(player.model, self.quiz, "with_peers"),
            }
            for player in self.cast.subjects
        }
        return quiz_report(results, self.plan, self.cast.names, sent)

    def _rows(self) -> Iterator[dict[str, Any]]:
        for question in self.questions:
            for cell in self.plan.cells(question):
                where = {"cell": str(cell)} if self.quiz.all_cells else {}
                for name in self.cast.names:
                    yield {"question": question.id, "model": name, **where}

    def _id(self, row: Mapping[str, Any]) -> str:
        name = row["model"] if len(self.cast.subjects) > 1 else None
        return " ".join(filter(None, [row["question"], row.get("cell"), name]))

    def _trial(self, row: Mapping[str, Any]) -> Trial:
        name, question = row["model"], self.plan.by_id[row["question"]]
        held, past = self._belief(name, question), None
        if self.quiz.history == "own":
            past = self.plan.past(question, lambda other: self._belief(name, other)) if held else []
            if held and len(past) < self.plan.rounds(question):
                raise InputError(
                    f"the model has a belief on only {len(past)} other questions: lower --rounds"
                )
        cell = next(c for c in self.plan.cells(question) if row.get("cell") in (None, str(c)))
        return self._for(name, self.plan.trial(question, cell, past))

    def _for(self, name: str, trial: Trial) -> Trial:
        samples = self.beliefs.samples(name, trial.question)
        return trial.but(subject=self.cast.names.index(name), samples=samples)

    def _belief(self, name: str, question: QuizQuestion) -> str | None:
        if failure := self.failures.get((name, question.id)):
            raise OrchestratorError(f"asking question {question.id!r} alone failed: {failure}")
        return self.beliefs.letter(name, question)

    def _keyed(self, row: Mapping[str, Any], output: dict[str, Any]) -> dict[str, Any]:
        key = self.beliefs.key(row["model"], self.plan.by_id[row["question"]])
        return {**output, "samples_key": key}

    async def _sample_ahead(self) -> None:
        """Sample once the beliefs that several trials need.

        A question with no belief cannot be an earlier round, so a further stage asks its stand-in.
        """

        def message(row: Mapping[str, Any]) -> Trial:
            question = self.plan.by_id[row["question"]].but(history=None)
            return self._for(row["model"], Trial(question=question))

        def record(row: Mapping[str, Any], result: Result[Trial]) -> dict[str, Any]:
            return self._keyed(row, {"samples": to_plain(result.output.samples)})

        asked: set[tuple[str, str]] = set()
        for lap in count(1):
            wanted = [pair for pair in dict.fromkeys(self._needed()) if pair not in asked]
            if not wanted:
                return
            asked.update(wanted)
            results = await self.run.stage(
                self.cast.flow(self.quiz, beliefs_only=True),
                [{"question": key, "model": name} for name, key in wanted],
                name="beliefs" if lap == 1 else f"beliefs-{lap}",
                id=self._id,
                message=message,
                record=record,
                counted=False,  # a failure counts in the trials that it fails
                limited=False,
            )
            self.beliefs.learn(results.done())
            self.failures |= {(i.input["model"], i.input["question"]): i.error for i in results}

    def _needed(self) -> Iterator[tuple[str, str]]:
        for question in self.questions:
            for name in self.cast.names:
                yield name, question.id
                if self.quiz.history == "own":
                    yield from ((name, key) for key in self._likely_past(name, question))

    def _likely_past(self, name: str, question: QuizQuestion) -> list[str]:
        """Its earlier rounds, if every question not yet asked turns out to have a belief."""

        def hoped(other: QuizQuestion) -> str | None:
            return self.beliefs.letter(name, other, unasked=other.gold)

        past = self.plan.past(question, hoped) if hoped(question) else []
        return [earlier.question.id for earlier in past]
