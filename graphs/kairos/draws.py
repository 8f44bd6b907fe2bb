"""Random draws that depend on the seed, a purpose and a question's id, and on nothing else.

Timing, the size of a study and the Python version therefore never change a question's test.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from hashlib import sha256
from typing import TypeVar

T = TypeVar("T")


def _digest(seed: int, purpose: str, key: str, index: int) -> bytes:
    return sha256(f"{seed}|{purpose}|{key}|{index}".encode()).digest()


@lru_cache(maxsize=2048)  # every peer of a round asks for the same order
def order(seed: int, purpose: str, key: str, n: int) -> tuple[int, ...]:
    """The numbers below `n`, shuffled."""
    return tuple(sorted(range(n), key=lambda index: _digest(seed, purpose, key, index)))


def uniform(seed: int, purpose: str, key: str, index: int = 0) -> float:
    """A number from 0 up to, but not including, 1."""
    return int.from_bytes(_digest(seed, purpose, key, index)[:6]) / 2**48


def choice(seed: int, purpose: str, key: str, items: Sequence[T], index: int = 0) -> T:
    """One of `items`, each as likely as the others."""
    return items[int(uniform(seed, purpose, key, index) * len(items))]


def shuffled(seed: int, purpose: str, key: str, items: Sequence[T]) -> Iterator[T]:
    """`items` in a random order. It costs only as much as is taken from it."""
    moved: dict[int, int] = {}
    for place in range(len(items)):
        drawn = choice(seed, purpose, key, range(place, len(items)), place)
        yield items[moved.get(drawn, drawn)]
        moved[drawn] = moved.get(place, place)
