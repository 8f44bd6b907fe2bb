"""One reply that a model in this process is writing."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import torch
from tokenizers.decoders import DecodeStream
from transformers import (
    LogitsProcessorList,
    MinPLogitsWarper,
    RepetitionPenaltyLogitsProcessor,
    TemperatureLogitsWarper,
    TopKLogitsWarper,
    TopPLogitsWarper,
)

from orchestrator.nodes.models.errors import ModelError
from orchestrator.nodes.models.types import Finish, Request, TokenLogprob

if TYPE_CHECKING:
    from orchestrator.nodes.models.local_weights import Weights


class Job:
    """Chooses each next token. The engine's thread writes it; its caller reads it between steps."""

    def __init__(
        self, weights: Weights, request: Request, prompt: list[int], grammar: str | None
    ) -> None:
        settings = {**weights.sampling, **request.settings}
        self.tokens = list(prompt)
        self.prompt_length = len(prompt)
        self.text = ""
        self.logprobs: list[TokenLogprob] = []
        self.finish: Finish | None = None
        self.error: Exception | None = None
        self.abandoned = False

        self._weights = weights
        self._end = min(len(prompt) + (request.max_tokens or math.inf), weights.context_tokens)
        self._rivals = request.logprobs
        self._matcher = None if grammar is None else weights.matcher(grammar)
        self._decoder = DecodeStream(skip_special_tokens=True)
        stop = settings.get("stop", ())
        self._stops = [text for text in ([stop] if isinstance(stop, str) else stop) if text]
        self._greedy = settings["temperature"] == 0
        self._processors = _processors(settings)
        self._random = torch.Generator()
        if "seed" in settings:
            self._random.manual_seed(settings["seed"] % 2**63)
        else:
            self._random.seed()

    @property
    def over(self) -> bool:
        return self.abandoned or self.finish is not None or self.error is not None

    @property
    def settled_text(self) -> str:
        """The text that a stop sequence can no longer take back."""
        text, held = self.text, 0 if self.finish else max(map(len, self._stops), default=0)
        return text[: max(0, len(text) - held)]

    def advance(self, logits: torch.Tensor) -> None:
        """Take the next token, given the model's scores for it on the CPU."""
        token = self._choose(logits)
        self.tokens.append(token)
        matcher = self._matcher
        if matcher is not None and not matcher.consume_token(token):
            reason = matcher.get_error().partition("\n")[0]
            self.error = ModelError(f"the reply could not be held to its schema: {reason}")
            return
        if token in self._weights.end_tokens:
            self.finish = "stop"
            return
        if self._rivals is not None:
            self.logprobs.append(self._logprob(logits, token, self._rivals))
        piece = self._decoder.step(self._weights.tokenizer.backend_tokenizer, token)
        text = self.text + (piece or "")
        stops = [place for stop in self._stops if (place := text.find(stop)) >= 0]
        self.text = text[: min(stops, default=None)]
        if stops or (matcher is not None and matcher.is_stopped()):
            self.finish = "stop"
        elif len(self.tokens) >= self._end:
            self.finish = "length"

    def _choose(self, logits: torch.Tensor) -> int:
        if self._matcher is not None:
            allowed = torch.frombuffer(
                bytearray(self._matcher.compute_logit_bias()), dtype=torch.uint8
            )
            logits = logits.masked_fill(allowed[: len(logits)] == 0, -math.inf)
        scores = self._processors(torch.tensor([self.tokens]), logits[None])[0]  # type: ignore[arg-type]
        if self._greedy:
            return int(scores.argmax())
        return int(torch.multinomial(scores.softmax(-1), 1, generator=self._random))

    def _logprob(self, logits: torch.Tensor, token: int, rivals: int) -> TokenLogprob:
        logprobs, spell = logits.log_softmax(-1), self._weights.tokenizer.decode
        best = logprobs.topk(min(rivals, len(logprobs)))
        top = zip(best.indices.tolist(), best.values.tolist(), strict=True)
        pairs = tuple((spell([rival]), value) for rival, value in top)
        return TokenLogprob(spell([token]), float(logprobs[token]), pairs)


def _processors(settings: dict[str, Any]) -> LogitsProcessorList:
    processors = LogitsProcessorList()
    if settings.get("repetition_penalty", 1) != 1:
        processors.append(RepetitionPenaltyLogitsProcessor(float(settings["repetition_penalty"])))
    if settings["temperature"] != 0:
        processors.append(TemperatureLogitsWarper(float(settings["temperature"])))
        if settings.get("top_k"):
            processors.append(TopKLogitsWarper(settings["top_k"]))
        if settings.get("top_p", 1) != 1:
            processors.append(TopPLogitsWarper(settings["top_p"]))
        if settings.get("min_p"):
            processors.append(MinPLogitsWarper(settings["min_p"]))
    return processors
