"""Reward models in this process, through transformers."""

from __future__ import annotations

import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from anyio import to_thread

from orchestrator.errors import require
from orchestrator.nodes.models.limiter import Limiter
from orchestrator.nodes.scorers.base import (
    Scorer,
    ScorerRole,
    ScorerSetupError,
    SolutionScore,
    check_scale,
    sigmoid,
)

if TYPE_CHECKING:
    from orchestrator.nodes.scorers.checkpoints import Checkpoint, Encoded

FORMATS = {"outcome": ("classifier", "internlm"), "process": ("trl", "qwen", "shepherd")}


@dataclass(eq=False)
class _Job:
    question: str
    solution: str
    steps: tuple[str, ...]
    tokens: int = 0
    values: list[float] = field(default_factory=list)
    error: Exception | None = None


class LocalScorer(Scorer):
    """A reward model from the Hugging Face Hub or a folder, loaded at the first call.

    `format` is "classifier" or "internlm" for the role "outcome", and "trl", "qwen" or "shepherd"
    for "process"; by default the checkpoint's architecture decides. An outcome score is
    sigmoid((logit - offset) / scale). Calls that wait together run as one batch, off the event
    loop. A checkpoint's own code runs only with `trust_remote_code`.
    """

    def __init__(
        self,
        name: str,
        role: ScorerRole,
        *,
        format: str | None = None,
        scale: float = 1.0,
        offset: float = 0.0,
        separator: str = "\n",
        batch_size: int = 8,
        device: str | None = None,
        trust_remote_code: bool = False,
    ) -> None:
        if format is not None and format not in FORMATS[role]:
            raise ScorerSetupError(f"the format of a local {role} scorer is one of {FORMATS[role]}")
        if batch_size < 1 or not separator:
            raise ScorerSetupError("batch_size must be at least 1, and separator not empty")
        check_scale(scale, offset)
        name = str(Path(name).expanduser()) if name.startswith("~") else name
        if (name.startswith(".") or Path(name).is_absolute()) and not Path(name).is_dir():
            raise ScorerSetupError(f"there is no folder with a reward model at {name}")
        super().__init__(
            name, role=role, format=format, scale=scale, offset=offset, separator=separator
        )
        self.role, self.format, self.scale, self.offset = role, format, scale, offset
        self.separator, self.batch_size, self.device = separator, batch_size, device
        self.trust_remote_code = trust_remote_code
        self._waiting: deque[_Job] = deque()
        self._turns = Limiter(concurrency=1)
        self._lock = threading.Lock()  # Turns hold within one event loop only.

    async def rate(self, question: str, solution: str, steps: tuple[str, ...]) -> SolutionScore:
        job = _Job(question, solution, steps)
        self._waiting.append(job)
        try:
            with await self._turns.acquire(lambda: 0):
                while not (job.values or job.error):
                    await to_thread.run_sync(self._run_batch, abandon_on_cancel=True)
        except BaseException:
            with suppress(ValueError):
                self._waiting.remove(job)
            raise
        if job.error:
            raise job.error
        if self.role == "process":
            return SolutionScore(steps=tuple(job.values), tokens=job.tokens)
        outcome = sigmoid((job.values[0] - self.offset) / self.scale)
        return SolutionScore(outcome=outcome, tokens=job.tokens)

    @cached_property
    def _checkpoint(self) -> Checkpoint:
        require("torch", "transformers", extra="local")
        from orchestrator.nodes.scorers.checkpoints import load

        return load(
            self.name,
            self.role,
            format=self.format,
            separator=self.separator,
            device=self.device,
            trust_remote_code=self.trust_remote_code,
        )

    def _run_batch(self) -> None:
        with self._lock:
            checkpoint = self._checkpoint
            batch: dict[_Job, Encoded] = {}
            with suppress(IndexError):
                while len(batch) < self.batch_size:
                    job = self._waiting.popleft()
                    try:
                        batch[job] = checkpoint.encode(job.question, job.solution, job.steps)
                    except Exception as error:
                        job.error = error
            try:
                results = checkpoint.run(list(batch.values())) if batch else []
                for (job, encoded), values in zip(batch.items(), results, strict=True):
                    job.tokens, job.values = len(encoded.ids), values
            except Exception as error:
                for job in batch:
                    job.error = error
