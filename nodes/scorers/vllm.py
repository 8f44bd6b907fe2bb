"""Reward models behind vLLM's `/classify` and `/pooling` routes."""

from __future__ import annotations

import math
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from orchestrator.nodes.models.endpoint import Endpoint
from orchestrator.nodes.scorers import formats
from orchestrator.nodes.scorers.base import (
    Scorer,
    ScorerError,
    ScorerRole,
    ScorerSetupError,
    SolutionScore,
    check_scale,
    sigmoid,
)
from orchestrator.wording import count

FORMATS = {"outcome": ("classifier", "internlm"), "process": ("qwen", "shepherd")}


class _Item(BaseModel):
    probs: list[float] = []
    data: list[list[float]] | list[float] = []


class _Usage(BaseModel):
    prompt_tokens: int = 0


class _Reply(BaseModel):
    data: list[_Item] = Field(min_length=1, max_length=1)
    usage: _Usage | None = None


class VllmScorer(Scorer):
    """A reward model that vLLM serves as `name`, at `base_url` (default: `VLLM_BASE_URL`).

    `format` is "classifier" (`/classify`) or "internlm" (`/pooling`, last token) for the role
    "outcome", and "qwen" or "shepherd" (`/pooling`) for "process"; by default the name decides.
    An outcome is asked for as a logit, and scored sigmoid((logit - offset) / scale). For a server
    that applies the sigmoid regardless, set `output="probability"`. `options` go to `Endpoint`.
    """

    def __init__(
        self,
        name: str,
        role: ScorerRole,
        *,
        base_url: str | None = None,
        format: str | None = None,
        output: str = "logit",
        scale: float = 1.0,
        offset: float = 0.0,
        **options: Any,
    ) -> None:
        default = "classifier" if role == "outcome" else None
        named = (known for known in reversed(FORMATS[role]) if known in name.lower())
        format = format or next(named, default)
        if format not in FORMATS[role]:
            choices = " or ".join(f"format={known}" for known in FORMATS[role])
            raise ScorerSetupError(f"say how the {role} scorer {name} is to be read: {choices}")
        if output not in ("logit", "probability"):
            raise ScorerSetupError(f"output must be logit or probability, not {output!r}")
        if output == "probability" and (scale, offset) != (1, 0):
            raise ScorerSetupError("scale and offset apply to a logit, not to a probability")
        check_scale(scale, offset)
        super().__init__(name, format=format, output=output, scale=scale, offset=offset)
        self.role, self.format, self.output = role, format, output
        self.scale, self.offset = scale, offset
        self.endpoint = Endpoint(base_url, provider="vllm", name=f"scorer {name!r}", **options)

    async def rate(self, question: str, solution: str, steps: tuple[str, ...]) -> SolutionScore:
        if self.role == "outcome":
            return await self._rate_outcome(question, solution)
        if self.format == "qwen":
            item, tokens = await self._ask(True, messages=formats.qwen_chat(question, steps))
        else:
            item, tokens = await self._ask(True, input=formats.shepherd_text(question, steps))
        rows = self._rows(item, width=2)
        if not all(math.isclose(sum(row), 1, abs_tol=0.02) for row in rows):
            raise ScorerError(f"{self.name} sent step scores that are not probabilities")
        good = 1 if self.format == "qwen" else 0
        return SolutionScore(steps=tuple(row[good] for row in rows), tokens=tokens)

    async def _rate_outcome(self, question: str, solution: str) -> SolutionScore:
        activated = self.output == "probability"
        item, tokens = await self._ask(activated, messages=formats.outcome_chat(question, solution))
        values = item.probs if self.format == "classifier" else self._rows(item, width=1)[-1]
        if len(values) != 1:
            raise ScorerError(f"{self.name} sent {len(values)} values, where an ORM has one")
        outcome = values[0] if activated else sigmoid((values[0] - self.offset) / self.scale)
        return SolutionScore(outcome=outcome, tokens=tokens)

    async def _ask(self, activated: bool, **prompt: Any) -> tuple[_Item, int]:
        body = {"model": self.name, **prompt, "use_activation": activated}
        if self.format == "classifier":
            sent = await self.endpoint.post("/classify", body)
        else:
            sent = await self.endpoint.post("/pooling", {**body, "task": "token_classify"})
        try:
            reply = _Reply.model_validate(sent)
        except ValidationError:
            raise ScorerError(f"{self.endpoint.who} sent something other than scores") from None
        return reply.data[0], reply.usage.prompt_tokens if reply.usage else 0

    def _rows(self, item: _Item, width: int) -> list[list[float]]:
        """A row for each token or marker. Some servers send them as one flat list."""
        flat = [value for value in item.data if isinstance(value, float)]
        rows = [row for row in item.data if isinstance(row, list)]
        rows = rows or [flat[start : start + width] for start in range(0, len(flat), width)]
        if not rows or any(len(row) != width for row in rows):
            raise ScorerError(
                f"{self.name} sent no rows of {count(width, 'value')}, as "
                f"format={self.format} has; check the server's pooler settings"
            )
        return rows
