"""The method's settings. The defaults are those of the authors' released code."""

import math
from dataclasses import dataclass
from typing import get_args

from orchestrator import InputError
from orchestrator.graphs.magicore.chains import Aggregation
from orchestrator.graphs.magicore.gate import GateMode

MAX_SAMPLES = 10_000
MAX_ITERATIONS = 100


@dataclass(frozen=True, kw_only=True)
class Settings:
    """`samples` chains are drawn, and a hard question is refined up to `iterations` times.

    A `temperature` or `top_p` of None is left to the server. `prompts` is a folder whose templates
    replace ours.
    """

    samples: int = 40
    iterations: int = 3
    temperature: float | None = 0.8
    top_p: float | None = 0.95
    max_tokens: int = 1000
    seed: int = 42
    gate: GateMode = "auto"
    threshold: float = 0.5
    aggregation: Aggregation = "product"
    prompts: str | None = None

    def __post_init__(self) -> None:
        rules = {
            "samples": (1 <= self.samples <= MAX_SAMPLES, f"from 1 to {MAX_SAMPLES:,}"),
            "iterations": (0 <= self.iterations <= MAX_ITERATIONS, f"from 0 to {MAX_ITERATIONS}"),
            "temperature": (0 <= (self.temperature or 0) < math.inf, "0 or more"),
            "top_p": (self.top_p is None or 0 < self.top_p <= 1, "above 0 and at most 1"),
            "max_tokens": (self.max_tokens >= 1, "at least 1"),
            "threshold": (0 < self.threshold <= 1, "above 0 and at most 1"),
            "gate": (self.gate in get_args(GateMode), "auto, always or never"),
            "aggregation": (
                self.aggregation in get_args(Aggregation),
                "product, min, mean or last",
            ),
        }
        for name, (holds, rule) in rules.items():
            if not holds:
                raise InputError(f"{name} must be {rule}, not {getattr(self, name)!r}")

    @property
    def warning(self) -> str | None:
        """Why these settings cannot do what they seem to ask for."""
        # n answers have an entropy of at most ln n, and the gate's line is ln(2 / threshold - 1).
        needed = math.floor(2 / self.threshold - 1 + 1e-9) + 1
        if self.gate == "auto" and self.iterations and self.samples < needed:
            return (
                f"a question is hard only with {needed} or more different answers, or none, so "
                f"with {self.samples} samples next to nothing is refined; raise --samples, or pass "
                "--gate always"
            )
        return None
