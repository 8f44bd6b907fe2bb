"""What every study takes."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass, field
from typing import Any

from orchestrator.cli.options import DEFAULT_QUEUE
from orchestrator.errors import InputError
from orchestrator.files import StrPath


@dataclass(frozen=True, kw_only=True)
class StudyOptions:
    """How to run a study. All but `seed` may change between runs in one folder."""

    out: StrPath | None = None
    """The folder. By default one under `studies/`, named after the study and its settings."""
    limit: int | None = None
    seed: int = 42
    concurrency: int = 16
    rpm: float | None = None
    tpm: float | None = None
    max_cost: float | None = None
    """USD for the whole study, its earlier runs included."""
    budget: Any = None
    """`Tokens(n)`, `Calls(n)` or both with `|`, for the whole study."""
    ask: Any = None
    """Answers the flow's questions at once. Without it they go to questions.csv."""
    progress: bool = True
    journal: str | None = field(default=None, repr=False)
    """Where the runs are kept, if not in the folder."""
    temporal: str | None = None
    """Temporal's HOST:PORT. The runs then go to workers, and `journal` must be their Postgres."""
    queue: str = DEFAULT_QUEUE

    def __post_init__(self) -> None:
        for name in ("limit", "concurrency", "rpm", "tpm", "max_cost"):
            value = getattr(self, name)
            if value is not None and not 0 < value < math.inf:
                raise InputError(f"{name} must be above 0, not {value}")
        if self.temporal is not None:
            journal = self.journal or os.environ.get("ORCHESTRATOR_JOURNAL", "")
            if "://" not in journal:
                raise InputError("--temporal needs --journal postgresql://..., as its workers have")
            object.__setattr__(self, "journal", journal)
