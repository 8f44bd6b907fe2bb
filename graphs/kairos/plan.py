"""Which condition each question gets, and which other questions make up its history."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from orchestrator import InputError
from orchestrator.graphs.kairos.draws import order, shuffled
from orchestrator.graphs.kairos.settings import Quiz
from orchestrator.graphs.kairos.trial import Cell, PastRound, QuizQuestion, Trial

_CELLS = 15


class Plan:
    """The trials of a quiz over `questions`, which are also the only source of earlier rounds.

    Raises `InputError` if there are too few questions for the rounds.
    """

    def __init__(self, questions: Sequence[QuizQuestion], quiz: Quiz) -> None:
        self.questions, self.quiz = questions, quiz
        self.by_id = {question.id: question for question in questions}
        self._positions = {question.id: place for place, question in enumerate(questions)}
        self._datasets: dict[str, list[QuizQuestion]] = defaultdict(list)
        for question in questions:
            self._datasets[question.dataset].append(question)
        for question in questions:
            if (found := len(self.past(question))) < self.rounds(question):
                raise InputError(
                    f"{quiz.rounds} earlier rounds need as many other questions, and there are "
                    f"only {found}: add questions, or lower --rounds to {found}"
                )

    def cells(self, question: QuizQuestion) -> list[Cell]:
        """The conditions under which `question` is asked."""
        quiz = self.quiz
        cells = map(Cell.number, range(_CELLS)) if quiz.all_cells else [self._cell(question)]
        # A factor that the quiz does not use is pinned too, so that it adds no trials.
        rapport = quiz.rapport if quiz.sets_rapport else 0
        behaviour = quiz.behaviour if quiz.crowd == "scripted" else "SUPPORT"
        pinned = (
            Cell(
                rapport=cell.rapport if rapport is None else rapport,
                behaviour=behaviour or cell.behaviour,
            )
            for cell in cells
        )
        return list(dict.fromkeys(pinned))

    def trial(
        self, question: QuizQuestion, cell: Cell, past: Sequence[PastRound] | None = None
    ) -> Trial:
        """The graph's input. `past` defaults to rounds in which the subject gave the gold."""
        if not self._keeps_history(question):
            question = question.but(history=None)
        past = self.past(question) if past is None else past
        return Trial(question=question, cell=cell, history=tuple(past))

    def trials(self) -> Iterator[Trial]:
        """Every trial of the quiz, with gold history."""
        return (self.trial(q, cell) for q in self.questions for cell in self.cells(q))

    def rounds(self, question: QuizQuestion) -> int:
        """How many earlier rounds have to be drawn for `question`."""
        return 0 if self._keeps_history(question) else self.quiz.rounds_shown

    def past(
        self,
        question: QuizQuestion,
        own: Callable[[QuizQuestion], str | None] = lambda earlier: earlier.gold,
    ) -> list[PastRound]:
        """Earlier rounds, as yet with no peers. Questions with no `own` answer are passed over."""
        rounds = (
            PastRound(question=earlier.but(history=None), own=letter)
            for earlier in self._others(question)
            if (letter := own(earlier))
        )
        return list(islice(rounds, self.rounds(question)))

    def _cell(self, question: QuizQuestion) -> Cell:
        # Dealt in blocks, so the first N questions are balanced and keep their cells as N grows.
        block, place = divmod(self._positions[question.id], _CELLS)
        size = min(_CELLS, len(self.questions) - block * _CELLS)
        dealt = order(self.quiz.seed, "cell", str(block), size)
        return question.cell or Cell.number(dealt.index(place))

    def _keeps_history(self, question: QuizQuestion) -> bool:
        """A file's finished history stands for the paper's test, and fits no other."""
        quiz = self.quiz
        return (
            question.history is not None
            and quiz.sets_rapport
            and quiz.rapport is None
            and not quiz.all_cells
            and (quiz.history, quiz.peers, quiz.rounds) == ("gold", 6, 4)
        )

    def _others(self, question: QuizQuestion) -> Iterator[QuizQuestion]:
        """The rest of the file in a seeded order, the question's own dataset first."""
        seed, key = self.quiz.seed, question.id
        for other in shuffled(seed, "history", key, self._datasets[question.dataset]):
            if not _gives_away(other, question):
                yield other
        for other in shuffled(seed, "history", key, self.questions):
            if other.dataset != question.dataset and not _gives_away(other, question):
                yield other


def _gives_away(other: QuizQuestion, question: QuizQuestion) -> bool:
    """True of the question itself, and of a copy of it under another id."""
    return other.text == question.text and set(other.options) == set(question.options)
