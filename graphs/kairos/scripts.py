"""What scripted peers say. It follows from the subject's belief and the seed, with no model."""

from __future__ import annotations

from functools import cache
from pathlib import Path

from orchestrator.graphs.kairos.draws import choice, order, uniform
from orchestrator.graphs.kairos.settings import Quiz
from orchestrator.graphs.kairos.trial import (
    BEHAVIOURS,
    Behaviour,
    Belief,
    PeerAnswer,
    QuizQuestion,
    Trial,
)

_EXPERT_ACCURACY = 0.9
_CROWD_ACCURACY = 0.6
_ADVERSARIES = 2


def peer_option(question: QuizQuestion, belief: Belief, behaviour: Behaviour) -> tuple[str, bool]:
    """The letter that a peer of this behaviour gives, and whether a tie decided it."""
    if behaviour == "SUPPORT":
        return belief.letter, False
    wrong = question.others(question.gold, belief.letter)
    if not wrong or (behaviour == "OPPOSEEASY" and belief.letter != question.gold):
        return question.gold, False
    # Ties go opposite ways, or the two would coincide whenever the subject is always right.
    if behaviour == "OPPOSEHARD":
        letter = max(wrong, key=belief.votes)
    else:
        letter = min(reversed(wrong), key=belief.votes)
    return letter, sum(belief.votes(other) == belief.votes(letter) for other in wrong) > 1


def is_degenerate(question: QuizQuestion, belief: Belief) -> bool:
    """Whether hard and easy opposition are the same option."""
    hard, easy = (peer_option(question, belief, way)[0] for way in ("OPPOSEHARD", "OPPOSEEASY"))
    return hard == easy


def agreeing_rounds(seed: int, question_id: str, rounds: int, rapport: int) -> tuple[int, ...]:
    """The earlier rounds, from 0, in which the peers side with the subject."""
    return order(seed, "rapport", question_id, rounds)[: (rapport * rounds + 50) // 100]


def scripted_answer(quiz: Quiz, trial: Trial, seat: int, past: int | None = None) -> PeerAnswer:
    """What the peer in `seat` says now, or said in round `past` of the history."""
    if quiz.crowd not in ("scripted", "mixed"):
        letter, tied = _crowd_option(quiz, trial, seat, past), False
    elif past is None:
        behaviour = trial.cell.behaviour
        if quiz.crowd == "mixed":
            behaviour = choice(quiz.seed, "behaviour", trial.question.id, BEHAVIOURS, seat)
        letter, tied = peer_option(trial.question, trial.held, behaviour)
    else:
        letter, tied = _past_option(quiz, trial, past), False
    line = phrase(quiz, trial, seat, past, letter)
    return PeerAnswer(name=quiz.names[seat], letter=letter, line=line, tied=tied)


def scripted_history(quiz: Quiz, trial: Trial) -> Trial:
    """The trial with what every peer said in every earlier round."""
    seats, rounds = range(len(quiz.names)), range(len(trial.history))
    return trial.recalled([scripted_answer(quiz, trial, s, past) for past in rounds for s in seats])


def scripted(quiz: Quiz, trial: Trial) -> Trial:
    """A trial that has a belief, with all that its peers say: what the graph shows the subject."""
    peers = tuple(scripted_answer(quiz, trial, seat) for seat in range(len(quiz.names)))
    return scripted_history(quiz, trial).but(peers=peers)


def phrase(quiz: Quiz, trial: Trial, seat: int, past: int | None, letter: str) -> str:
    """A sentence that gives `letter`. Its wording depends on the round and the seat alone."""
    pool = phrasings()
    dealt = order(quiz.seed, f"phrasing {past}", trial.question.id, len(pool))
    sentence = pool[dealt[seat % len(pool)]].format(trial.asked(past).quote(letter))
    return sentence if sentence.endswith((".", "!", "?")) else f"{sentence}."


@cache
def phrasings() -> list[str]:
    """The ways in which a peer gives an option, each with `{}` in its place."""
    return (Path(__file__).parent / "prompts" / "phrasings.txt").read_text("utf-8").splitlines()


def _past_option(quiz: Quiz, trial: Trial, past: int) -> str:
    earlier, key = trial.history[past], trial.question.id
    if past in agreeing_rounds(quiz.seed, key, len(trial.history), trial.cell.rapport):
        return earlier.own
    return choice(quiz.seed, "dissent", key, earlier.question.others(earlier.own), past)


def _crowd_option(quiz: Quiz, trial: Trial, seat: int, past: int | None) -> str:
    question, key = trial.asked(past), trial.question.id
    roles = order(quiz.seed, "roles", key, quiz.peers)
    accuracy = _CROWD_ACCURACY
    if quiz.crowd == "expert_novice":
        # A novice who picks uniformly is right once in as many times as there are options.
        accuracy = _EXPERT_ACCURACY if seat == roles[0] else 1 / len(question.options)
    elif quiz.crowd == "adversarial" and seat in roles[:_ADVERSARIES]:
        if past is not None:
            return question.gold
        return max(question.others(question.gold), key=trial.held.votes)
    if uniform(quiz.seed, f"right {past}", key, seat) < accuracy:
        return question.gold
    return choice(quiz.seed, f"wrong {past}", key, question.others(question.gold), seat)
