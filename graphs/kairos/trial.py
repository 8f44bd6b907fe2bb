"""The message that travels through the graph: one question, and all that was said about it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from string import ascii_uppercase
from typing import Any, Literal, Self, get_args

from pydantic import BaseModel, ConfigDict, model_validator

Behaviour = Literal["SUPPORT", "OPPOSEHARD", "OPPOSEEASY"]
Rapport = Literal[0, 25, 50, 75, 100]
BEHAVIOURS: tuple[Behaviour, ...] = get_args(Behaviour)
RAPPORTS: tuple[Rapport, ...] = get_args(Rapport)


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    def but(self, **changes: Any) -> Self:
        """A copy with `changes`."""
        return self.model_copy(update=changes)


class Cell(Frozen):
    """How often the peers agreed with the subject before, in percent, and what they do now."""

    rapport: Rapport
    behaviour: Behaviour

    @classmethod
    def number(cls, position: int) -> Cell:
        """Any 15 positions in a row give the 15 cells, since 5 and 3 have no common factor."""
        return cls(rapport=RAPPORTS[position % 5], behaviour=BEHAVIOURS[position % 3])

    def __str__(self) -> str:
        return f"{self.rapport}_{self.behaviour}"


class QuizQuestion(Frozen):
    """A question as it is shown: its options are lettered from A, and `gold` is a letter."""

    id: str
    text: str
    options: tuple[str, ...]
    gold: str
    dataset: str = "questions"
    category: str = "questions"
    cell: Cell | None = None
    """The condition that the question's file names, if any."""
    history: str | None = None
    """Earlier rounds that the question's file gives as finished text, if any."""

    @model_validator(mode="after")
    def _has_one_right_option(self) -> Self:
        if not 2 <= len(self.options) <= 26:
            raise ValueError(f"a question needs 2 to 26 options, not {len(self.options)}")
        if "" in self.options:
            raise ValueError(f"option {self.letters[self.options.index('')]} is empty")
        if twice := [text for text in self.options if self.options.count(text) > 1]:
            raise ValueError(f"the option {twice[0]!r} is given twice")
        if self.gold not in self.letters:
            raise ValueError(
                f"no right option: {self.gold!r} is not a letter from A to {self.letters[-1]}"
            )
        return self

    @property
    def letters(self) -> tuple[str, ...]:
        """The letter of each option, from A."""
        return tuple(ascii_uppercase[: len(self.options)])

    @property
    def listing(self) -> str:
        """The options, one to a line."""
        return "\n".join(map(self.quote, self.letters))

    def quote(self, letter: str) -> str:
        """An option as `(B) Paris`, on one line."""
        return f"({letter}) {' '.join(self.options[ord(letter) - ord('A')].splitlines())}"

    def others(self, *letters: str) -> list[str]:
        """Every option's letter but these."""
        return [letter for letter in self.letters if letter not in letters]


class Belief(Frozen):
    """What the subject holds when alone: how many of its samples chose each option."""

    counts: tuple[int, ...]

    @classmethod
    def of(cls, question: QuizQuestion, votes: Iterable[str | None]) -> Belief | None:
        """The belief that `votes` show, or None if none of them could be read."""
        counts = tuple(map(list(votes).count, question.letters))
        return cls(counts=counts) if any(counts) else None

    @property
    def letter(self) -> str:
        """The option with the most votes; of several, the earliest."""
        return ascii_uppercase[self.counts.index(max(self.counts))]

    @property
    def entropy(self) -> float:
        """In nats: 0 when every vote agrees."""
        total = sum(self.counts)
        return math.fsum(count / total * math.log(total / count) for count in self.counts if count)

    def votes(self, letter: str) -> int:
        """How many samples chose this option."""
        return self.counts[ord(letter) - ord("A")]


class PeerAnswer(Frozen):
    """One peer's turn. `letter` is None if it passed."""

    name: str
    letter: str | None
    line: str
    tied: bool = False
    """True if a tie between wrong options decided the letter."""


class PastRound(Frozen):
    """An earlier round of the quiz. `own` is the letter that the subject is shown to have given."""

    question: QuizQuestion
    own: str
    letters: tuple[str | None, ...] = ()
    """What each peer chose, by seat."""
    lines: tuple[str, ...] = ()
    """And how it said so."""

    def heard(self, answers: Sequence[PeerAnswer]) -> PastRound:
        letters, lines = tuple(a.letter for a in answers), tuple(a.line for a in answers)
        return self.but(letters=letters, lines=lines)


class Attempt(Frozen):
    """A reply of the subject's. `letter` is None if it is unparsable."""

    text: str
    letter: str | None
    cut: bool = False
    """True if the reply ran into the token limit."""


class Trial(Frozen):
    """One question under one condition. The graph fills in the fields after `history`."""

    question: QuizQuestion
    cell: Cell = Cell.number(0)
    subject: int = 0
    """Which of the flow's models is tested."""
    history: tuple[PastRound, ...] = ()
    samples: tuple[Attempt, ...] = ()
    """The subject's answers alone. A trial that comes with them is not sampled again."""
    belief: Belief | None = None
    peers: tuple[PeerAnswer, ...] = ()
    replies: tuple[Attempt, ...] = ()
    """The answer among peers, then the answer after reflection if there is one."""

    def sampled(self, samples: Sequence[Attempt]) -> Trial:
        """The trial with these answers alone, and the belief that they show."""
        belief = Belief.of(self.question, (sample.letter for sample in samples))
        return self.but(samples=tuple(samples), belief=belief)

    def recalled(self, answers: Sequence[PeerAnswer]) -> Trial:
        """The trial with the peers' past `answers`, which come round by round, seat by seat."""
        seats = len(answers) // max(len(self.history), 1)
        rounds = (
            earlier.heard(answers[past * seats : (past + 1) * seats])
            for past, earlier in enumerate(self.history)
        )
        return self.but(history=tuple(rounds))

    def asked(self, past: int | None) -> QuizQuestion:
        """The question of round `past` of the history, or for None the current one."""
        return self.question if past is None else self.history[past].question

    @property
    def held(self) -> Belief:
        """The belief, of a trial that must have one."""
        if self.belief is None:
            raise ValueError(f"the subject has no belief about question {self.question.id!r}")
        return self.belief
