"""Each method's answer from one question's chains, and what that method had to spend."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from orchestrator.graphs.magicore.chains import Chain, best_of_k, majority_vote, weighted_vote
from orchestrator.graphs.magicore.self_refine import self_refined
from orchestrator.graphs.magicore.state import Attempt, Solved
from orchestrator.nodes import same_answer

VOTES: dict[str, Callable[[Iterable[Chain]], Chain | None]] = {
    "self_consistency": majority_vote,
    "best_of_k": best_of_k,
    "weighted_self_consistency": weighted_vote,
}


@dataclass(frozen=True, slots=True)
class Graded:
    """A method's result on one question. Shared chains are charged to every method that uses them.

    A dropped chain counts as a sample and as calls; its tokens are only in the study's usage.
    """

    answer: str | None
    right: bool
    samples: int
    calls: int
    input_tokens: int
    output_tokens: int
    scorer_calls: int
    scorer_tokens: int


def grade_votes(attempt: Attempt, gold: str) -> dict[str, Graded]:
    """The methods that only choose among the first-round samples."""
    first = attempt.first_round()
    return {
        name: _graded(vote(first.chains), gold, first, scored=vote is not majority_vote)
        for name, vote in VOTES.items()
    }


def grade_all(solved: Solved, gold: str) -> dict[str, Graded]:
    attempt = solved.attempt
    single = Attempt(attempt.problem, chains=attempt.chains[:1])
    return {
        "single": _graded(single.chains[0], gold, single, scored=False),
        **grade_votes(attempt, gold),
        "magicore": _graded(solved.best, gold, attempt, scored=True),
    }


def grade_self_refine(attempt: Attempt, gold: str) -> dict[str, Graded]:
    return {"self_refine": _graded(self_refined(attempt), gold, attempt, scored=False)}


def right_by_samples(attempt: Attempt, gold: str, sizes: Sequence[int]) -> dict[str, list[bool]]:
    """Whether each vote is right with only the first n samples, for each n of `sizes`."""
    first = attempt.first_round().chains
    return {
        name: [_is_right(vote(c for c in first if c.index < size), gold) for size in sizes]
        for name, vote in VOTES.items()
    }


def sample_sizes(samples: int) -> list[int]:
    """1, 2, 4, ... and `samples` itself."""
    return [*(2**power for power in range((samples - 1).bit_length())), samples]


def _is_right(chain: Chain | None, gold: str) -> bool:
    return chain is not None and same_answer(chain.answer, gold)


def _graded(chosen: Chain | None, gold: str, used: Attempt, *, scored: bool) -> Graded:
    rounds = [chain.round for chain in used.chains] + [lost.round for lost in used.dropped]
    return Graded(
        answer=chosen.answer if chosen else None,
        right=_is_right(chosen, gold),
        samples=len(rounds),
        calls=sum(2 if round else 1 for round in rounds),
        input_tokens=sum(chain.input_tokens for chain in used.chains),
        output_tokens=sum(chain.output_tokens for chain in used.chains),
        scorer_calls=sum(chain.scorer_calls for chain in used.chains) if scored else 0,
        scorer_tokens=sum(chain.scorer_tokens for chain in used.chains) if scored else 0,
    )
