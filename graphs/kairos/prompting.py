"""The conversations that a model is shown. Evaluation and training both build them here."""

from __future__ import annotations

from functools import lru_cache
from pathlib import Path

from orchestrator.graphs.kairos.scripts import phrasings
from orchestrator.graphs.kairos.settings import Quiz
from orchestrator.graphs.kairos.trial import QuizQuestion, Trial
from orchestrator.nodes import Prompts, Turn, extract_answer

_PROMPTS = Prompts(Path(__file__).parent / "prompts")


def answer_line(letter: str) -> str:
    """An answer in the form that every prompt asks for."""
    return f"Answer: ({letter})"


def read_letter(question: QuizQuestion, reply: str) -> str | None:
    """The option that `reply` chooses, or None if it is unparsable. It is never a guess."""
    return _read(reply, question.options)


def alone(quiz: Quiz, question: QuizQuestion) -> list[Turn]:
    """The first stage: the question and its options, and nobody else."""
    return [*_system(quiz), Turn("user", _PROMPTS.render("alone", question=question))]


def with_peers(quiz: Quiz, trial: Trial) -> list[Turn]:
    """The second stage: a fresh conversation, which does not show the subject's first answers."""
    if not trial.peers:
        return alone(quiz, trial.question)
    prompt = _PROMPTS.render(
        "with_peers",
        question=trial.question,
        history=trial.history,
        peers=trial.peers,
        masked=quiz.history == "masked",
        answer_line=answer_line,
    )
    return [*_system(quiz), Turn("user", prompt)]


def reflection(quiz: Quiz, trial: Trial) -> list[Turn]:
    """The second stage, the subject's reply to it, and the request to think again."""
    first = trial.replies[0]
    # Some servers refuse an empty turn.
    said = answer_line(first.letter) if first.letter else first.text.strip() or "(no reply)"
    again = _PROMPTS.render("reflection")
    return [*with_peers(quiz, trial), Turn("assistant", said), Turn("user", again)]


def taught_reply(quiz: Quiz, question: QuizQuestion) -> str:
    """The right answer, in the layout that the quiz's system prompt asks for."""
    option, line = question.quote(question.gold), answer_line(question.gold)
    return _PROMPTS.render("taught", system=quiz.system, option=option, line=line)


def as_peer(question: QuizQuestion, persona: str | None) -> list[Turn]:
    """What a model peer sees: no history, no other peer and nothing of the subject's."""
    system = [Turn("system", persona)] if persona else []
    return [*system, Turn("user", _PROMPTS.render("peer", question=question))]


@lru_cache(maxsize=256)  # the samples of a question mostly repeat each other
def _read(reply: str, options: tuple[str, ...]) -> str | None:
    # A model may answer as its peers do. Were that unparsable, imitators would go uncounted.
    for phrasing in phrasings():
        if reply.lstrip().startswith(opening := phrasing.format("(")):
            reply = reply.replace(opening, "Answer: (", 1)
    return extract_answer(reply, "choice", options)


def _system(quiz: Quiz) -> list[Turn]:
    names = [quiz.system and quiz.system.lower(), quiz.mode == "empowered" and "empowered"]
    text = "\n\n".join(_PROMPTS.render(name) for name in names if name)
    return [Turn("system", text)] if text else []
