"""A chain is one sampled solution with its scores. A pool of them votes."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from orchestrator import storable

Aggregation = Literal["product", "min", "mean", "last"]


@storable
@dataclass(frozen=True, slots=True)
class Chain:
    """One solution. `key` is its answer in canonical form, and None if it abstains.

    `outcome` is the ORM's score and `process` the aggregate of the PRM's `step_scores`; each is
    None where there is no such scorer. The token counts are of the calls that wrote the chain,
    its review included.
    """

    round: int
    index: int
    text: str = ""
    answer: str | None = None
    key: str | None = None
    outcome: float | None = None
    process: float | None = None
    step_scores: tuple[float, ...] | None = None
    parent: str | None = None
    feedback: str | None = None
    finish: str = "stop"
    input_tokens: int = 0
    output_tokens: int = 0
    scorer_calls: int = 0
    scorer_tokens: int = 0

    @property
    def id(self) -> str:
        """Its round and its index, as "1.3"."""
        return f"{self.round}.{self.index}"

    @property
    def age(self) -> tuple[int, int]:
        """The order of chains, which never depends on when replies arrived."""
        return self.round, self.index

    @property
    def reward(self) -> float:
        """The outcome score plus the process score. A missing one counts as 0."""
        return (self.outcome or 0.0) + (self.process or 0.0)


def process_score(step_scores: Sequence[float], aggregation: Aggregation = "product") -> float:
    """One score for a chain from those of its steps."""
    if aggregation == "product":
        return math.prod(step_scores)
    if aggregation == "last":
        return step_scores[-1]
    return min(step_scores) if aggregation == "min" else fmean(step_scores)


def step_tag(score: float) -> int:
    """A step's score as the reviewer sees it: a whole number from 0 to 10."""
    return math.floor(10 * score + 0.5)


def rounded(value: float) -> float:
    """Sums that differ only by floating-point error must tie."""
    return round(value, 9)


def weight(cluster: Iterable[Chain]) -> float:
    return rounded(sum(chain.reward for chain in cluster))


def clusters(chains: Iterable[Chain]) -> list[list[Chain]]:
    """The chains grouped by answer, oldest first. Abstentions join no cluster."""
    by_key: dict[str, list[Chain]] = {}
    for chain in sorted(chains, key=lambda chain: chain.age):
        if chain.key is not None:
            by_key.setdefault(chain.key, []).append(chain)
    return list(by_key.values())


def top_k(chains: Iterable[Chain], k: int) -> list[Chain]:
    """The best `k` by reward, best first. Abstentions come last, and the older wins a tie."""
    return sorted(chains, key=lambda c: (c.key is None, -rounded(c.reward), c.age))[:k]


def best_of_k(chains: Iterable[Chain]) -> Chain | None:
    """The answering chain with the highest reward."""
    return next((chain for chain in top_k(chains, 1) if chain.key is not None), None)


def weighted_vote(chains: Iterable[Chain]) -> Chain | None:
    """The best chain of the answer with the most reward. Ties: more chains, then the oldest."""
    return best_of_k(max(clusters(chains), key=lambda c: (weight(c), len(c)), default=[]))


def majority_vote(chains: Iterable[Chain]) -> Chain | None:
    """The first chain of the most frequent answer. Scores play no part, even in a tie."""
    groups = clusters(chains)
    return max(groups, key=len)[0] if groups else None
