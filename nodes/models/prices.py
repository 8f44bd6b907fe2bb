"""List prices, from the data that ships with genai-prices. Nothing is fetched."""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from orchestrator import Price
from orchestrator.nodes.models.types import Reply


@dataclass(frozen=True, slots=True)
class Rates:
    """US dollars per million tokens."""

    input: float
    cached: float
    output: float


@dataclass(frozen=True, slots=True)
class ListPrice:
    """`rates[i + 1]` holds for a call whose prompt is longer than `thresholds[i]` tokens."""

    thresholds: list[int]
    rates: list[Rates]
    highest: Price

    def cost(self, reply: Reply) -> float:
        rates = self.rates[bisect_left(self.thresholds, reply.input_tokens)]
        cached = min(reply.cached_tokens, reply.input_tokens)
        read = (reply.input_tokens - cached) * rates.input + cached * rates.cached
        return (read + reply.output_tokens * rates.output) / 1e6


@lru_cache(maxsize=256)
def list_price(name: str, base_url: str) -> ListPrice | None:
    """The price at this address. At an unknown one, such as a gateway, OpenAI's own names count.

    The library's own sum costs as much CPU as the rest of a call, so its rates are read once.
    """
    from genai_prices import Usage, calc_price

    for where in ({"provider_api_url": base_url}, {"provider_id": "openai"}):
        try:
            prices = calc_price(Usage(), name, **where).model_price  # type: ignore[call-overload]
        except LookupError:
            continue
        read, cached, written = (
            getattr(prices, f"{unit}_mtok", None) for unit in ("input", "cache_read", "output")
        )
        if read is None or written is None:
            return None
        units = (read, read if cached is None else cached, written)
        thresholds = sorted({tier.start for unit in units for tier in getattr(unit, "tiers", ())})
        rates = [Rates(*(_rate(unit, start) for unit in units)) for start in (-1, *thresholds)]
        highest = Price(max(rate.input for rate in rates), max(rate.output for rate in rates))
        return ListPrice(thresholds, rates, highest)
    return None


def _rate(unit: Any, start: int) -> float:
    """A flat or tiered price, for prompts just past `start` tokens."""
    reached = [tier.price for tier in getattr(unit, "tiers", ()) if tier.start <= start]
    return float(reached[-1] if reached else getattr(unit, "base", unit))
