"""One solved problem, for a terminal, for JSON and for a report's transcript."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby, zip_longest
from textwrap import indent
from typing import Any

from orchestrator import Result
from orchestrator.cli import count
from orchestrator.graphs.magicore.chains import Chain
from orchestrator.graphs.magicore.pool import describe_gate
from orchestrator.graphs.magicore.state import Attempt, Solved
from orchestrator.graphs.study import Entry
from orchestrator.nodes import split_steps


def summarize(result: Result[Any]) -> dict[str, Any]:
    """A run that was cut off has no `answer`, only the `interim_answer` of its latest gate."""
    if result.stop.kind != "completed":
        return {"answer": None, "interim_answer": _interim(result), "stop_reason": result.stop.kind}
    solved: Solved = result.output
    attempt = solved.attempt
    return {
        "answer": solved.answer,
        "solution": solved.best and solved.best.text,
        "weights": solved.weights,
        "hard": attempt.gates[0].hard,
        "rounds": solved.rounds,
        "stop_reason": solved.stop,
        "calibration": attempt.calibration or "none",
        "dropped": len(attempt.dropped),
    }


def render(result: Result[Any]) -> str | None:
    if result.stop.kind != "completed":
        interim = _interim(result)
        return interim and f"No result. At the latest gate the vote stood at {interim}."
    solved: Solved = result.output
    lines = [f"Dropped chain {c.round}.{c.index} ({c.error})" for c in solved.attempt.dropped]
    if solved.best is None:
        return "\n".join([*lines, "No answer: no chain stated one."])
    if solved.best.feedback:
        lines += [f"Review of chain {solved.best.parent}", indent(solved.best.feedback, "  "), ""]
    lines.append(f"Best chain, {solved.best.id}")
    for step, score in _scored_steps(solved.best):
        lines.append(indent(step if score is None else f"[{score:.2f}] {step}", "  "))
    votes = ", ".join(f"{answer} ({weight:.2f})" for answer, weight in solved.weights.items())
    ending = f"{solved.stop}, after {count(solved.rounds, 'round')} of refining"
    return "\n".join([*lines, "", f"Vote: {votes}", f"Answer: {solved.answer} ({ending})"])


def transcript(attempt: Attempt, heading: str = "Chain") -> Iterator[Entry]:
    """Each round's chains, step by step with their scores, and then its gate."""
    rounds = {n: list(chains) for n, chains in groupby(attempt.chains, lambda chain: chain.round)}
    for round in range(max(len(attempt.gates), max(rounds, default=0) + 1)):
        for chain in rounds.get(round, ()):
            yield from _chain_entries(chain, _title(chain, heading, chain.id in attempt.pool))
        for lost in attempt.dropped:
            if lost.round == round:
                yield Entry("dropped", lost.error, group=f"{heading} {round}.{lost.index}")
        if round < len(attempt.gates):
            yield Entry("gate", describe_gate(attempt.gates[round]), group=f"Gate {round}")


def _chain_entries(chain: Chain, group: str) -> Iterator[Entry]:
    if chain.feedback:
        yield Entry("reviewer", chain.feedback, group=group)
    for step, score in _scored_steps(chain) or [("(empty)", None)]:
        yield Entry("refiner" if chain.round else "solver", step, score, group)


def _title(chain: Chain, heading: str, votes: bool) -> str:
    facts = [
        "no answer" if chain.answer is None else f"answer {chain.answer}",
        chain.outcome is not None and f"outcome {chain.outcome:.2f}",
        chain.process is not None and f"process {chain.process:.2f}",
        chain.parent and f"rewrites {chain.parent}",
        chain.finish == "length" and "cut by the token cap",
        votes and "in the final pool",
    ]
    return f"{heading} {chain.id}: {', '.join(fact for fact in facts if isinstance(fact, str))}"


def _scored_steps(chain: Chain) -> list[tuple[str, float | None]]:
    return list(zip_longest(split_steps(chain.text), chain.step_scores or ()))


def _interim(result: Result[Any]) -> str | None:
    last = result.last
    return last.gates[-1].answer if isinstance(last, Attempt) and last.gates else None
