"""Figures with 95% confidence intervals."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

Z = 1.96
TAIL = 0.025


@dataclass(frozen=True, slots=True)
class Estimate:
    """A figure from `n` observations, and its 95% interval. What is undefined is None."""

    value: float | None
    low: float | None = None
    high: float | None = None
    n: int = 0

    def as_dict(self) -> dict[str, Any]:
        """As JSON data."""
        return asdict(self)


def share(hits: int, total: int) -> Estimate:
    """`hits / total` with Wilson's interval, which holds up near 0 and 1 and in small samples."""
    if not 0 <= hits <= total:
        raise ValueError(f"{hits} of {total} is not a share")
    if not total:
        return Estimate(None)
    centre = (hits + Z**2 / 2) / (total + Z**2)
    half = Z * math.sqrt(hits * (total - hits) / total + Z**2 / 4) / (total + Z**2)
    low = centre - half if hits else 0.0
    high = centre + half if hits < total else 1.0
    return Estimate(hits / total, low, high, total)


def change_in_share(gained: int, lost: int, total: int) -> Estimate:
    """The change in a share between two tests of the same `total` items.

    The interval is Agresti and Min's, which stays honest when few items change, or none.
    """
    if not total:
        return Estimate(None)
    pairs, gap = total + 2, gained - lost
    half = Z * math.sqrt(gained + lost + 1 - gap**2 / pairs) / pairs
    low, high = max(gap / pairs - half, -1.0), min(gap / pairs + half, 1.0)
    return Estimate(gap / total, low, high, total)


class Mean:
    """A running mean, in constant memory."""

    __slots__ = ("_mean", "_squares", "_sum", "n")

    def __init__(self) -> None:
        self.n = 0
        self._sum = self._mean = self._squares = 0.0

    def add(self, value: float) -> None:
        """Count one more value. Raises `ValueError` unless it is finite."""
        if not math.isfinite(value):
            raise ValueError(f"cannot average {value}")
        self.n += 1
        self._sum += value
        # Welford's update: a plain sum of squares cancels badly when the spread is small.
        gap = value - self._mean
        self._mean += gap / self.n
        self._squares += gap * (value - self._mean)

    def estimate(self) -> Estimate:
        """The mean with Student's t interval. One value has no interval."""
        if not self.n:
            return Estimate(None)
        value = self._sum / self.n
        if self.n == 1:
            return Estimate(value, n=1)
        from scipy.special import stdtrit

        error = math.sqrt(self._squares / (self.n - 1) / self.n)
        half = float(stdtrit(self.n - 1, 1 - TAIL)) * error
        return Estimate(value, value - half, value + half, self.n)


def mean(values: Iterable[float]) -> Estimate:
    """The mean with Student's t interval. One value has no interval."""
    running = Mean()
    for value in values:
        running.add(value)
    return running.estimate()


def bootstrap(
    units: Iterable[Sequence[float]],
    statistic: Callable[..., float | None],
    *,
    seed: int = 0,
    resamples: int = 2000,
) -> Estimate:
    """`statistic(*column_sums)` with a percentile interval from resampling whole units.

    A unit is the numbers of one independent observation: an item, or a cluster of items. The
    statistic is undefined where it returns None or divides by zero, and there is no interval if
    that happens in more resamples than one tail holds. The order of the units does not matter.
    """
    import numpy

    def defined(sums: list[float]) -> float | None:
        try:
            return statistic(*sums)
        except ZeroDivisionError:
            return None

    tally = sorted(Counter(map(tuple, units)).items())
    if not tally:
        return Estimate(None)
    table = numpy.array([unit for unit, _ in tally], dtype=float)
    counts = numpy.array([count for _, count in tally])
    n = int(counts.sum())
    value = defined((counts @ table).tolist())
    if value is None or n < 2:
        return Estimate(value, n=n)
    random, weights = numpy.random.default_rng(abs(seed)), counts / n
    draws = (defined((random.multinomial(n, weights) @ table).tolist()) for _ in range(resamples))
    kept = [draw for draw in draws if draw is not None]
    if len(kept) < resamples * (1 - TAIL):
        return Estimate(value, n=n)
    low, high = numpy.quantile(kept, [TAIL, 1 - TAIL]).tolist()
    return Estimate(value, low, high, n)
