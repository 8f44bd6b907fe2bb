"""Continuous batching: replies are written together, and join or leave between any two tokens."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.functional import pad
from transformers import DynamicCache
from transformers.cache_utils import DynamicLayer

from orchestrator.nodes.models.errors import ModelError
from orchestrator.nodes.models.local_job import Job
from orchestrator.nodes.models.local_weights import Weights

Layers = list[tuple[torch.Tensor, torch.Tensor]]
"""Keys and values of each attention layer, shaped (rows, heads, tokens, size)."""

# A long prompt is read in pieces, which bounds memory and the wait of a cancellation.
PIECE_TOKENS = 256
REMEMBERED_BYTES = 512 * 2**20
REMEMBERED_TEXTS = 64


@dataclass(frozen=True, slots=True)
class Reading:
    """Tokens that the model has read, and what its attention keeps of them."""

    tokens: list[int]
    layers: Layers

    @property
    def size(self) -> int:
        return sum(keys.nbytes + values.nbytes for keys, values in self.layers)


class Batch:
    """The replies in progress. `waiting` may be appended to from any thread; the rest is for one.

    A conversation's next prompt starts with its last, so finished readings are kept for a while.
    A model whose cache is not plain attention writes one reply at a time, and keeps nothing.
    """

    def __init__(self, weights: Weights) -> None:
        self.weights = weights
        self.waiting: deque[Job] = deque()
        layers = DynamicCache(config=weights.network.config).layers
        self._plain = all(type(layer) is DynamicLayer for layer in layers)
        self._rows: list[Job] = []
        self._cache: Any = None
        self._remembered: list[Reading] = []

    @torch.inference_mode()
    def step(self) -> None:
        """Start one waiting reply, or else add a token to each. A failure goes to its jobs."""
        joining = None
        try:
            if any(job.over for job in self._rows):
                self._regroup([])
            if self.waiting and (self._plain or not self._rows):
                joining = self.waiting.popleft()
                self._start(joining)
            elif self._rows:
                self._extend()
        except Exception as error:
            reason = str(error).partition("\n")[0]
            for job in [joining] if joining else self._rows:
                job.error = ModelError(f"{self.weights.name!r} failed: {reason}")
                job.error.__cause__ = error
            if joining is None:
                self._rows, self._cache = [], None
            self._remembered.clear()

    def _forward(self, tokens: list[list[int]], cache: Any, **inputs: Any) -> tuple[Any, Any]:
        network = self.weights.network
        output = network(
            input_ids=torch.tensor(tokens, device=network.device),
            cache=cache,
            use_cache=True,
            logits_to_keep=1,
            **{name: tensor.to(network.device) for name, tensor in inputs.items()},
        )
        return output.logits[:, -1].float().cpu(), output.cache

    def _start(self, job: Job) -> None:
        known, cache = self._longest_reading(job.tokens[:-1])
        for start in range(known, len(job.tokens), PIECE_TOKENS):
            if job.abandoned:
                return
            logits, cache = self._forward([job.tokens[start : start + PIECE_TOKENS]], cache)
        job.advance(logits[0])
        if self._rows:
            self._regroup([(job, Reading(job.tokens[:-1], _layers(cache)))])
        else:
            self._rows, self._cache = [job], cache

    def _extend(self) -> None:
        inputs = {}
        if len(self._rows) > 1:
            # Rows are padded on the left, so that every next token is in the same column.
            read = torch.tensor([[len(job.tokens) - 1] for job in self._rows])
            width = self._cache.get_seq_length()
            mask = (torch.arange(width + 1) >= width - read).long()
            inputs = {"attention_mask": mask, "position_ids": read}
        last = [job.tokens[-1:] for job in self._rows]
        logits, self._cache = self._forward(last, self._cache, **inputs)
        for job, scores in zip(self._rows, logits, strict=True):
            job.advance(scores)

    def _reading(self, row: int) -> Reading:
        tokens = self._rows[row].tokens[:-1]
        own = (slice(row, row + 1), slice(None), slice(-len(tokens), None))
        return Reading(tokens, [(keys[own], values[own]) for keys, values in _layers(self._cache)])

    def _longest_reading(self, tokens: list[int]) -> tuple[int, Any]:
        """How many of `tokens` have been read already, and a cache that holds just those."""
        if not self._plain:
            return 0, None

        def shared(other: list[int]) -> int:
            pairs = enumerate(zip(tokens, other, strict=False))
            return next((i for i, (a, b) in pairs if a != b), min(len(tokens), len(other)))

        readings = list(self._remembered)
        if self._rows:
            rows = range(len(self._rows))
            readings.append(self._reading(max(rows, key=lambda i: shared(self._rows[i].tokens))))
        best = max(readings, key=lambda reading: shared(reading.tokens), default=Reading([], []))
        known = shared(best.tokens)
        layers = [(keys[:, :, :known], values[:, :, :known]) for keys, values in best.layers]
        return known, DynamicCache(layers) if known else None

    def _regroup(self, joining: list[tuple[Job, Reading]]) -> None:
        """Rebuild the shared cache without the rows that are over, and with those that join."""
        staying = []
        for row, job in enumerate(self._rows if self._plain else ()):
            if job.over:
                self._remember(self._reading(row))
            else:
                staying.append((job, self._reading(row)))
        staying += joining
        width = max((len(reading.tokens) for _, reading in staying), default=0)

        def stack(tensors: tuple[torch.Tensor, ...]) -> torch.Tensor:
            return torch.cat([pad(one, (0, 0, width - one.shape[2], 0)) for one in tensors])

        by_layer = zip(*(reading.layers for _, reading in staying), strict=True)
        layers = [tuple(map(stack, zip(*rows, strict=True))) for rows in by_layer]
        self._rows, self._cache = [job for job, _ in staying], DynamicCache(layers)

    def _remember(self, reading: Reading) -> None:
        # A copy, since a slice would keep the whole batch's tensors alive.
        layers = [(keys.clone(), values.clone()) for keys, values in reading.layers]
        kept = [old for old in self._remembered if old.tokens != reading.tokens[: len(old.tokens)]]
        kept = [*kept, Reading(reading.tokens, layers)][-REMEMBERED_TEXTS:]
        excess = sum(one.size for one in kept) - REMEMBERED_BYTES
        while excess > 0:
            excess -= kept.pop(0).size
        self._remembered = kept


def _layers(cache: Any) -> Layers:
    return [(layer.keys, layer.values) for layer in cache.layers]
