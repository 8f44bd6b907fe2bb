"""First-stage samples that outlive one trial: shared by cells, by histories, and by studies."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from hashlib import sha256

from orchestrator import InputError
from orchestrator.graphs.kairos import prompting
from orchestrator.graphs.kairos.players import sampling
from orchestrator.graphs.kairos.settings import Quiz
from orchestrator.graphs.kairos.trial import Attempt, Belief, QuizQuestion
from orchestrator.graphs.study import Item
from orchestrator.nodes import Model


class Beliefs:
    """Samples, kept under a digest of all that shaped them, so none is reused where it is stale."""

    def __init__(self, quiz: Quiz, models: Mapping[str, Model]) -> None:
        self._quiz, self._models = quiz, models
        self._samples: dict[str, tuple[Attempt, ...]] = {}

    def key(self, model: str, question: QuizQuestion) -> str:
        prompt = [turn.text for turn in prompting.alone(self._quiz, question)]
        made = self._models[model]
        settings = made.settings | sampling(made, self._quiz, "alone")
        call = [model, made.max_tokens, settings, self._quiz.samples, prompt]
        return sha256(json.dumps(call, sort_keys=True).encode()).hexdigest()[:32]

    def learn(self, items: Iterable[Item]) -> None:
        """Take the samples of a stage's finished items."""
        for item in items:
            if not isinstance(item.output, dict) or "samples_key" not in item.output:
                raise InputError("beliefs can only be taken from a study made by `kairos eval`")
            samples = tuple(map(Attempt.model_validate, item.output["samples"]))
            self._samples[item.output["samples_key"]] = samples

    def samples(self, model: str, question: QuizQuestion) -> tuple[Attempt, ...]:
        """The samples, or none if the model has not been asked."""
        return self._samples.get(self.key(model, question), ()) if self._samples else ()

    def letter(self, model: str, question: QuizQuestion, unasked: str | None = None) -> str | None:
        """What the model believes: None if nothing, and `unasked` if it has not been asked."""
        if not (samples := self.samples(model, question)):
            return unasked
        belief = Belief.of(question, (sample.letter for sample in samples))
        return belief.letter if belief else None
