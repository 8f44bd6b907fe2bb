"""What model calls used and cost."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from orchestrator.errors import InputError
from orchestrator.storable import storable

_COUNTS = ("input_tokens", "output_tokens", "cost", "calls", "estimated", "unpriced")


@dataclass(frozen=True, slots=True)
class Price:
    """US dollars per million tokens."""

    input: float
    output: float

    def __post_init__(self) -> None:
        if not (self.input >= 0 and self.output >= 0):
            raise InputError(f"a price cannot be negative: {self}")

    def of(self, input_tokens: int, output_tokens: int) -> float:
        """The cost of so many tokens, in US dollars."""
        return (input_tokens * self.input + output_tokens * self.output) / 1e6


@storable
@dataclass(frozen=True, slots=True)
class Usage:
    """Totals over model calls. Usages add up with `+`."""

    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0.0
    """US dollars, over the calls whose price is known."""
    calls: int = 0
    estimated: int = 0
    """Calls whose tokens are our estimate: the server gave no count, or the reply was lost."""
    unpriced: int = 0
    """Calls with no known price, which add nothing to `cost`."""
    by_node: Mapping[str, Usage] = field(default_factory=dict, repr=False)
    by_model: Mapping[str, Usage] = field(default_factory=dict, repr=False)

    @property
    def tokens(self) -> int:
        """Input and output tokens together."""
        return self.input_tokens + self.output_tokens

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cost + other.cost,
            self.calls + other.calls,
            self.estimated + other.estimated,
            self.unpriced + other.unpriced,
            _merged(self.by_node, other.by_node),
            _merged(self.by_model, other.by_model),
        )

    def as_dict(self) -> dict[str, Any]:
        """As JSON data."""
        data = {"tokens": self.tokens} | {name: getattr(self, name) for name in _COUNTS}
        for name, parts in (("by_node", self.by_node), ("by_model", self.by_model)):
            if parts:
                data[name] = {part: usage.as_dict() for part, usage in parts.items()}
        return data

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Usage:
        """The usage that `as_dict` wrote."""

        def parts(name: str) -> dict[str, Usage]:
            return {part: cls.from_dict(usage) for part, usage in data.get(name, {}).items()}

        counts = {name: data[name] for name in _COUNTS if name in data}
        return cls(**counts, by_node=parts("by_node"), by_model=parts("by_model"))


NO_USAGE = Usage()


def _merged(one: Mapping[str, Usage], other: Mapping[str, Usage]) -> Mapping[str, Usage]:
    if not (one and other):
        return one or other
    merged = dict(one)
    for name, usage in other.items():
        merged[name] = merged[name] + usage if name in merged else usage
    return merged


class Tally:
    """A running `Usage`. A call costs the same to add however many nodes there are."""

    __slots__ = ("_earlier", "_parts", "calls", "cost", "tokens")

    def __init__(self, earlier: Usage = NO_USAGE) -> None:
        self.tokens, self.cost, self.calls = earlier.tokens, earlier.cost, earlier.calls
        self._earlier = earlier
        self._parts: dict[tuple[str, str], Usage] = {}

    def add(self, node: str, model: str, call: Usage) -> None:
        self.tokens += call.tokens
        self.cost += call.cost
        self.calls += call.calls
        part = self._parts.get((node, model))
        self._parts[node, model] = call if part is None else part + call

    def total(self) -> Usage:
        total = NO_USAGE
        by_node: dict[str, Usage] = {}
        by_model: dict[str, Usage] = {}
        for (node, model), part in self._parts.items():
            total += part
            by_node[node] = by_node.get(node, NO_USAGE) + part
            by_model[model] = by_model.get(model, NO_USAGE) + part
        return self._earlier + replace(total, by_node=by_node, by_model=by_model)
