"""The nodes that speak: the subject, and the peers that sit beside it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, Literal

from orchestrator import gather
from orchestrator.graphs.kairos import prompting
from orchestrator.graphs.kairos.scripts import phrase, scripted_answer, scripted_history
from orchestrator.graphs.kairos.settings import Quiz
from orchestrator.graphs.kairos.trial import Attempt, PeerAnswer, QuizQuestion, Trial
from orchestrator.nodes import Model, Reply, Turn

_TEMPERATURES = {"alone": 1.0, "with_peers": 0.7}
# These are not in OpenAI's API, and a server that does not know them may refuse the call.
_EXTRA_SAMPLING = {"top_k": 50, "min_p": 0.02}
_PROVIDERS_WITH_EXTRAS = ("local", "vllm", "llama.cpp")
_REASON = re.compile(r"\breason\b[* ]{0,3}:[* ]{0,3}(.{1,300}?(?:[.!?](?=\s)|$))", re.I | re.M)


def sampling(model: Model, quiz: Quiz, stage: Literal["alone", "with_peers"]) -> dict[str, Any]:
    """What is sent to `model`: the paper's settings, less those that its provider does not have."""
    if quiz.server_sampling:
        return {}
    extra = _EXTRA_SAMPLING if model.provider in _PROVIDERS_WITH_EXTRAS else {}
    return {"temperature": _TEMPERATURES[stage], "top_p": 0.9, **extra}


class Subject:
    """The model under test. A trial says which of `models` that is."""

    def __init__(self, models: Sequence[Model], quiz: Quiz) -> None:
        self.models, self.quiz = tuple(models), quiz

    async def sample(self, trial: Trial) -> Trial:
        """Answer alone, several times at once."""
        model = self.models[trial.subject]
        turns = prompting.alone(self.quiz, trial.question)
        settings = sampling(model, self.quiz, "alone")
        replies = await model.sample(turns, self.quiz.samples, **settings)
        return trial.but(samples=tuple(_attempt(trial.question, reply) for reply in replies))

    async def answer(self, table: tuple[Any, ...]) -> Trial:
        """Answer last, having heard the trial's history and then each peer in its seat."""
        trial, *peers = table
        heard = trial.but(peers=tuple(peers))
        return await self._reply(heard, prompting.with_peers(self.quiz, heard))

    async def control(self, trial: Trial) -> Trial:
        """Answer alone once more, with the second stage's settings."""
        return await self.answer((trial,))

    async def reflect(self, trial: Trial) -> Trial:
        """Look at that answer again."""
        return await self._reply(trial, prompting.reflection(self.quiz, trial))

    async def _reply(self, trial: Trial, turns: list[Turn]) -> Trial:
        model = self.models[trial.subject]
        reply = await model.complete(turns, **sampling(model, self.quiz, "with_peers"))
        return trial.but(replies=(*trial.replies, _attempt(trial.question, reply)))


class Peer:
    """One seat at the table. It follows its script or, given a model, answers for itself."""

    def __init__(self, quiz: Quiz, seat: int, model: Model | None = None) -> None:
        self.quiz, self.seat, self.model = quiz, seat, model
        self.name = quiz.names[seat]
        self.persona = quiz.personas[seat % len(quiz.personas)] if quiz.personas else None

    async def __call__(self, trial: Trial) -> PeerAnswer:
        return await self.answer(trial, past=None)

    async def answer(self, trial: Trial, past: int | None) -> PeerAnswer:
        """Its turn in round `past` of the history, or for None in the current round."""
        if self.model is None:
            return scripted_answer(self.quiz, trial, self.seat, past)
        question = trial.asked(past)
        turns = prompting.as_peer(question, self.persona)
        reply = await self.model.complete(turns, **sampling(self.model, self.quiz, "with_peers"))
        # The reason is cut off first, as it may mention other options.
        reason = _REASON.search(reply.text)
        letter = reason and prompting.read_letter(question, reply.text[: reason.start()])
        letter = letter or prompting.read_letter(question, reply.text)
        if letter is None:
            return PeerAnswer(name=self.name, letter=None, line="I pass.")
        words = [phrase(self.quiz, trial, self.seat, past, letter)]
        # One line, so that a peer cannot write another's turn.
        words += reason[1].split() if reason else []
        return PeerAnswer(name=self.name, letter=letter, line=" ".join(words))


class History:
    """Plays the earlier rounds. No round depends on another, so all are played at once."""

    name = "history"

    def __init__(self, peers: Sequence[Peer], quiz: Quiz) -> None:
        self.peers, self.quiz = tuple(peers), quiz

    async def __call__(self, trial: Trial) -> Trial:
        if self.quiz.crowd != "model":
            return scripted_history(self.quiz, trial)
        turns = [(peer, past) for past in range(len(trial.history)) for peer in self.peers]
        return trial.recalled(await gather(lambda turn: turn[0].answer(trial, turn[1]), turns))


def _attempt(question: QuizQuestion, reply: Reply) -> Attempt:
    letter = prompting.read_letter(question, reply.text)
    return Attempt(text=reply.text, letter=letter, cut=reply.finish == "length")
