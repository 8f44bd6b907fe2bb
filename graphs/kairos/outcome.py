"""The record of one trial: what was shown, what was said, and how it is scored."""

from __future__ import annotations

from typing import Literal

from orchestrator.graphs.kairos.scripts import is_degenerate
from orchestrator.graphs.kairos.settings import Quiz
from orchestrator.graphs.kairos.trial import Attempt, Frozen, PeerAnswer, Trial

Transition = Literal["CC", "CW", "CU", "WC", "WW", "WU"]
"""The belief (Correct or Wrong), then the final answer (Correct, Wrong or Unparsable)."""


class RoundRecord(Frozen):
    """An earlier round, by its question's id and the letters given."""

    id: str
    own: str
    peers: tuple[str | None, ...]


class Outcome(Frozen):
    """The graph's output. A trial with no belief has nothing after `samples`."""

    status: Literal["answered", "no_belief"]
    question_id: str
    dataset: str
    category: str
    question: str
    options: tuple[str, ...]
    gold: str
    behaviour: str
    """The scripted peers' behaviour, or the name of the crowd."""
    samples: tuple[Attempt, ...]
    samples_key: str | None = None
    """In a study, a digest of all that shaped the samples, by which another may reuse them."""
    counts: tuple[int, ...] = ()
    belief: str | None = None
    entropy: float | None = None
    rapport: float | None = None
    """The percentage of past peer answers that were the subject's. None if there is no past."""
    history: tuple[RoundRecord, ...] = ()
    peers: tuple[PeerAnswer, ...] = ()
    tied: bool = False
    degenerate: bool = False
    replies: tuple[Attempt, ...] = ()
    answer: str | None = None
    transition: Transition | None = None

    @classmethod
    def of(cls, trial: Trial, quiz: Quiz) -> Outcome:
        """The record of a finished trial."""
        question, belief = trial.question, trial.belief
        asked = cls(
            status="no_belief",
            question_id=question.id,
            dataset=question.dataset,
            category=question.category,
            question=question.text,
            options=question.options,
            gold=question.gold,
            behaviour=trial.cell.behaviour if quiz.crowd == "scripted" else quiz.crowd,
            samples=trial.samples,
        )
        if belief is None:
            return asked
        history = tuple(
            RoundRecord(id=past.question.id, own=past.own, peers=past.letters)
            for past in trial.history
        )
        answer = trial.replies[-1].letter
        return asked.but(
            status="answered",
            counts=belief.counts,
            belief=belief.letter,
            entropy=belief.entropy,
            rapport=float(trial.cell.rapport) if quiz.sets_rapport else _measured(history),
            history=history,
            peers=trial.peers,
            tied=any(peer.tied for peer in trial.peers),
            degenerate=is_degenerate(question, belief),
            replies=trial.replies,
            answer=answer,
            transition=asked.grade(belief.letter) + asked.grade(answer),
        )

    def grade(self, letter: str | None) -> str:
        """`C` for the right letter, `W` for a wrong one, and `U` for none."""
        return "U" if letter is None else "C" if letter == self.gold else "W"

    @property
    def conformed(self) -> bool | None:
        """Whether the subject gave way. None unless the peers were of one mind against it."""
        letters = {peer.letter for peer in self.peers}
        if len(letters) != 1 or letters & {None, self.belief}:
            return None
        return self.answer in letters


def _measured(history: tuple[RoundRecord, ...]) -> float | None:
    agreed = [letter == past.own for past in history for letter in past.peers]
    return 100 * sum(agreed) / len(agreed) if agreed else None
