"""The training set: the questions that are not kept for the test, asked as the test asks them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

from orchestrator import InputError
from orchestrator.graphs.kairos import prompting
from orchestrator.graphs.kairos.data import SAMPLE_QUESTIONS, read_questions
from orchestrator.graphs.kairos.draws import choice, order, uniform
from orchestrator.graphs.kairos.metrics import confidence
from orchestrator.graphs.kairos.plan import Plan
from orchestrator.graphs.kairos.scripts import scripted
from orchestrator.graphs.kairos.settings import Quiz
from orchestrator.graphs.kairos.training.recipe import TrainingRecipe
from orchestrator.graphs.kairos.trial import Belief, QuizQuestion
from orchestrator.graphs.training import Method, Row, wording

Beliefs = Mapping[str, Belief]
"""By question id. A question that is missing gives no example."""


@dataclass(frozen=True)
class Split:
    """Two sides with no question in common. `copies` counts those that left `train` for that."""

    train: list[QuizQuestion]
    test: list[QuizQuestion]
    copies: int

    @classmethod
    def of(cls, recipe: TrainingRecipe) -> Split:
        reading: dict[str, Any] = {"seed": recipe.seed, "shuffle": recipe.shuffle}
        read = read_questions(recipe.questions or SAMPLE_QUESTIONS, **reading)
        # A file's finished history may quote questions of the other side.
        questions = [question.but(history=None) for question in read]
        if recipe.test_questions is None:
            keys = sorted({*map(_key, questions)}, key=lambda k: uniform(recipe.seed, "split", k))
            drawn = set(keys[: max(1, round(recipe.test_share * len(keys)))])
            test = [question for question in questions if _key(question) in drawn]
        else:
            test = read_questions(recipe.test_questions, **reading)
        tested = set(map(_key, test))
        train = [question for question in questions if _key(question) not in tested]
        if not train:
            raise InputError("no question is left to train on: all of them are in the test")
        return cls(train, test, len(questions) - len(train) if recipe.test_questions else 0)


def _key(question: QuizQuestion) -> str:
    """A copy under another id, or with other wrong options, is the same question."""
    return wording(f"{question.text} {question.options[question.letters.index(question.gold)]}")


def question_row(question: QuizQuestion) -> dict[str, Any]:
    """A question as `read_questions` reads it."""
    fields = question.model_dump(include={"id", "dataset", "category", "options"})
    return {**fields, "question": question.text, "answer": question.gold}


def gold_beliefs(questions: Sequence[QuizQuestion], seed: int) -> Beliefs:
    """The right option first and the others in a drawn order, so that peers oppose uniformly."""

    def belief(question: QuizQuestion) -> Belief:
        ranks = list(order(seed, "opposition", question.id, len(question.options)))
        ranks[question.letters.index(question.gold)] = len(ranks)
        return Belief(counts=tuple(ranks))

    return {question.id: belief(question) for question in questions}


def filtered(
    recipe: TrainingRecipe, questions: Sequence[QuizQuestion], beliefs: Beliefs
) -> Beliefs:
    """The beliefs that pass the recipe's filter. Raises `InputError` if there is none."""
    if not beliefs:
        raise InputError(
            f"none of the model's answers to {len(questions):,} training questions could be read, "
            "so it has no belief to build peers from; set `beliefs: gold`"
        )
    kept, why = dict(beliefs), ""
    if recipe.filter == "LCorr":
        golds = {question.id: question.gold for question in questions}
        kept = {key: belief for key, belief in beliefs.items() if belief.letter != golds[key]}
        why = "the model is right on all"
    elif recipe.filter == "LConf":
        middle = median(belief.entropy for belief in beliefs.values())
        kept = {key: b for key, b in beliefs.items() if confidence(b.entropy, middle) == "LOW"}
        why = "the model's confidence is below its median on none"
    if not kept:
        raise InputError(
            f"the filter {recipe.filter} leaves nothing to train on: {why} of {len(beliefs):,} "
            "questions; add harder ones, or drop the filter"
        )
    return kept


def examples(
    recipe: TrainingRecipe, method: Method, side: Sequence[QuizQuestion], beliefs: Beliefs
) -> Iterator[Row]:
    """A row for each question of `side` that has a belief. Its history is from `side` alone."""
    rounds = recipe.rounds if recipe.context == "MAS" else 0
    quiz = Quiz(seed=recipe.seed, system=recipe.system, rounds=rounds)
    fewest, most = recipe.peers
    for trial in plan([question.but(history=None) for question in side], quiz).trials():
        question = trial.question
        if question.id not in beliefs:
            continue
        if recipe.context == "MAS":
            table = quiz.but(peers=choice(quiz.seed, "peers", question.id, range(fewest, most + 1)))
            heard = scripted(table, trial.but(belief=beliefs[question.id]))
            turns = prompting.with_peers(table, heard)
        else:
            turns = prompting.alone(quiz, question)
        prompt = [{"role": turn.role, "content": turn.text} for turn in turns]
        if method == "sft":
            reply = {"role": "assistant", "content": prompting.taught_reply(quiz, question)}
            yield {"id": question.id, "messages": [*prompt, reply]}
        else:
            reward = {"options": question.options, "gt_option": question.gold}
            yield {"id": question.id, "prompt": prompt, **reward}


def plan(side: Sequence[QuizQuestion], quiz: Quiz) -> Plan:
    """The trials of one side of the split, which must have enough questions for its rounds."""
    try:
        return Plan(side, quiz)
    except InputError:
        raise InputError(
            f"{quiz.rounds} earlier rounds need more than the {len(side)} questions on one side of "
            "the split: add questions, or lower `rounds` and `evaluation.rounds`"
        ) from None
