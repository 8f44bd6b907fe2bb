"""A user's scoring function, and the figures made from its scores."""

from __future__ import annotations

import inspect
import json
import math
import sqlite3
import weakref
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from numbers import Real
from typing import Any

from pydantic import BaseModel

from orchestrator.errors import InputError
from orchestrator.graphs.study.intervals import Estimate, Mean, change_in_share, share
from orchestrator.graphs.study.manifest import digest
from orchestrator.graphs.study.reading.source import brief
from orchestrator.graphs.study.report import Format
from orchestrator.graphs.study.results import Item, Results
from orchestrator.runtime.signature import is_async
from orchestrator.runtime.threads import in_thread

Scores = dict[str, float | bool | None]


class Scorer:
    """Calls `function(row, output)`, and checks what it returns."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self.name = getattr(function, "__name__", type(function).__name__)
        try:
            signature = inspect.signature(function)
            names = list(signature.bind("row", "output").arguments)
        except (TypeError, ValueError):
            raise InputError(
                f"the scorer {self.name} must take two arguments: row, output"
            ) from None
        self._output_first = names[0] == "output"
        with suppress(NameError):
            signature = inspect.signature(function, eval_str=True)
        kind = signature.parameters[names[self._output_first]].annotation
        self.row_model = kind if isinstance(kind, type) and issubclass(kind, BaseModel) else None

    def revision(self) -> str | None:
        """Changes when the function's text does."""
        with suppress(OSError, TypeError):
            return digest(inspect.getsource(self._function))
        return None

    async def __call__(self, row: Any, output: Any) -> Scores:
        if self.row_model and isinstance(row, dict):
            row = self.row_model.model_validate(row)
        call = partial(self._function, *((output, row) if self._output_first else (row, output)))
        given = await (call() if is_async(self._function) else in_thread(call))
        if isinstance(given, BaseModel):
            given = given.model_dump()
        named = given if isinstance(given, Mapping) else {"score": given}
        return {str(name): self._checked(value) for name, value in named.items()}

    def _checked(self, value: Any) -> float | bool | None:
        if getattr(value, "shape", None) == ():  # a scalar of numpy or torch
            value = value.item()
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, Real) and math.isfinite(value):
            return float(value)
        raise InputError(
            f"the scorer {self.name} gave {brief(value)}; a score is a bool, a number or None"
        )


@dataclass
class Average:
    """One score over many items: a share if all its values are 0 or 1, else a mean."""

    values: Mean = field(default_factory=Mean)
    bools: int = 0
    hits: int = 0
    misses: int = 0

    def add(self, value: float | bool) -> None:
        self.values.add(value)
        self.bools += isinstance(value, bool)
        self.hits += value == 1
        self.misses += value == 0

    @property
    def format(self) -> Format:
        return "percent" if self.bools == self.values.n else "number"

    @property
    def is_share(self) -> bool:
        return self.hits + self.misses == self.values.n

    def estimate(self) -> Estimate:
        return share(self.hits, self.values.n) if self.is_share else self.values.estimate()


def averages(results: Results) -> dict[str, Average]:
    found: dict[str, Average] = defaultdict(Average)
    for item in results.done():
        for name, value in item.scores.items():
            average = found[name]
            if value is not None:
                average.add(value)
    return dict(found)


@dataclass
class Comparison:
    """One score on the items that both studies scored."""

    baseline: Average = field(default_factory=Average)
    now: Average = field(default_factory=Average)
    changes: Mean = field(default_factory=Mean)
    higher: int = 0
    lower: int = 0

    def add(self, before: float | bool, now: float | bool) -> None:
        self.baseline.add(before)
        self.now.add(now)
        self.changes.add(now - before)
        self.higher += now > before
        self.lower += now < before

    def change(self) -> Estimate:
        if self.baseline.is_share and self.now.is_share:
            return change_in_share(self.higher, self.lower, self.changes.n)
        return self.changes.estimate()

    def as_dict(self) -> dict[str, Any]:
        return {
            "baseline": self.baseline.estimate(),
            "now": self.now.estimate(),
            "change": self.change(),
            "higher": self.higher,
            "lower": self.lower,
        }


class Baseline:
    """An earlier study's scores. Items are paired by their input, in whatever order."""

    def __init__(self, results: Results) -> None:
        self._db = sqlite3.connect("", check_same_thread=False)  # a temporary file
        weakref.finalize(self, self._db.close)
        self._db.execute("CREATE TABLE scores (input TEXT, id TEXT, scores TEXT)")
        self._db.execute("CREATE INDEX by_input ON scores (input, id)")
        rows = (
            (digest(item.input), digest(item.id), json.dumps(item.scores))
            for item in results.done()
            if item.scores
        )
        self.size = self._db.executemany("INSERT INTO scores VALUES (?, ?, ?)", rows).rowcount

    def scores(self, item: Item) -> Scores:
        # Among repeats of one input, the same id is the partner.
        query = "SELECT scores FROM scores WHERE input = ?"
        same_input = (digest(item.input),)
        found = self._db.execute(f"{query} AND id = ?", (*same_input, digest(item.id))).fetchone()
        found = found or self._db.execute(query, same_input).fetchone()
        return json.loads(found[0]) if found else {}

    def compare(self, results: Results) -> dict[str, Comparison]:
        found: dict[str, Comparison] = defaultdict(Comparison)
        for item in results.done():
            for name, before in self.scores(item).items():
                if before is not None and (now := item.scores.get(name)) is not None:
                    found[name].add(before, now)
        return dict(found)
