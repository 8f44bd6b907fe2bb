"""Counts, figures and costs in words, the same in a terminal and on a page."""

from collections.abc import Mapping
from typing import Any


def count(number: int, noun: str) -> str:
    """A number and its noun, such as "1 item" or "1,200 items"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def dollars(usage: Mapping[str, Any]) -> str:
    """The cost in `Usage.as_dict()`. A call with no known price is never shown as free."""
    if not usage["unpriced"]:
        return f"${usage['cost']:.4f}"
    return f"at least ${usage['cost']:.4f}" if usage["cost"] else "price unknown"


def figure(value: object, format: str = "number") -> str:
    """One cell of a study's table. `format`, "number" or "percent", applies to floats."""
    match value:
        case None:
            return "n/a"
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
        case float() if format == "percent":
            return f"{value:.1%}"
        case float():
            return f"{value:.2g}" if 0 < abs(value) < 0.1 else f"{value:,.2f}"
    return str(value)


def interval(low: float | None, high: float | None, format: str) -> str:
    """Empty if there is none."""
    if low is None or high is None:
        return ""
    return f"{figure(low, format)} to {figure(high, format)}"
