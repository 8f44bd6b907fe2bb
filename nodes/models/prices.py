"""List prices, from the data that ships with genai-prices. Nothing is fetched."""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import dataclass, fields
from functools import lru_cache
from typing import Any

from orchestrator import Price
from orchestrator.nodes.models.types import Reply


@dataclass(frozen=True, slots=True)
class Rates:
    """US dollars per million tokens."""

    input: float
    output: float
    cache_read: float
    cache_write: float


@dataclass(frozen=True, slots=True)
class ListPrice:
    """`rates[i + 1]` holds for a call whose prompt is longer than `thresholds[i]` tokens."""

    thresholds: list[int]
    rates: list[Rates]
    highest: Price

    def cost(self, reply: Reply) -> float:
        rates = self.rates[bisect_left(self.thresholds, reply.input_tokens)]
        plain = max(0, reply.input_tokens - reply.cached_tokens - reply.cache_write_tokens)
        return (
            plain * rates.input
            + reply.cached_tokens * rates.cache_read
            + reply.cache_write_tokens * rates.cache_write
            + reply.output_tokens * rates.output
        ) / 1e6


@lru_cache(maxsize=256)
def list_price(name: str, base_url: str) -> ListPrice | None:
    """The price at this address. At an unknown one, such as a gateway, OpenAI's own names count.

    The library's own sum costs as much CPU as the rest of a call, so its rates are read once.
    """
    from genai_prices import Usage, calc_price

    # Open weights cost whatever their host asks.
    fallback = [] if "gpt-oss" in name else [{"provider_id": "openai"}]
    for where in ({"provider_api_url": base_url}, *fallback):
        try:
            prices = calc_price(Usage(), name, **where).model_price  # type: ignore[call-overload]
        except LookupError:
            continue
        units = [getattr(prices, f"{field.name}_mtok", None) for field in fields(Rates)]
        if units[0] is None or units[1] is None:
            return None
        units = [units[0] if unit is None else unit for unit in units]
        thresholds = sorted({tier.start for unit in units for tier in getattr(unit, "tiers", ())})
        rates = [Rates(*(_rate(unit, start) for unit in units)) for start in (-1, *thresholds)]
        reading = max(max(rate.input, rate.cache_write) for rate in rates)
        return ListPrice(thresholds, rates, Price(reading, max(rate.output for rate in rates)))
    return None


def _rate(unit: Any, start: int) -> float:
    """A flat or tiered price, for prompts just past `start` tokens."""
    reached = [tier.price for tier in getattr(unit, "tiers", ()) if tier.start <= start]
    return float(reached[-1] if reached else getattr(unit, "base", unit))
