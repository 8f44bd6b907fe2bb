"""The self-refine baseline: review and rewrite every chain, with no scores and no gate."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from orchestrator import END, START, Failure, Flow, Graph, chain, each
from orchestrator.graphs.magicore.chains import Chain, majority_vote
from orchestrator.graphs.magicore.pool import with_outcomes
from orchestrator.graphs.magicore.roles import Roles
from orchestrator.graphs.magicore.state import Attempt, ChainDraft


def build_self_refine(roles: Roles, chains: int = 1) -> Flow[Attempt, Attempt]:
    """Rewrite the first `chains` samples `iterations` times each. Read it with `self_refined`."""

    async def take(attempt: Attempt) -> Attempt:
        first = attempt.first_round().chains[:chains]
        return Attempt(attempt.problem, chains=tuple(replace(c, step_scores=None) for c in first))

    rewrite = each(
        chain(roles.reviewer, roles.refiner),
        over=_newest,
        into=_with_rewrites,
        errors="collect",
        name="rewrite",
    )
    g: Graph[Attempt, Attempt] = Graph("self_refine")
    iterations = roles.settings.iterations
    g.path(START, take, rewrite if iterations else END)
    if iterations:
        g.edge(rewrite, rewrite, max=iterations - 1)
        g.edge(rewrite, END)
    return g.build()


def self_refined(attempt: Attempt) -> Chain | None:
    """A plain vote over the last answer that each line of rewrites found."""
    last = {chain.index: chain for chain in attempt.chains if chain.key is not None}
    return majority_vote(replace(chain, round=0) for chain in last.values())


def _newest(attempt: Attempt) -> list[ChainDraft]:
    rounds = [chain.round for chain in attempt.chains] + [lost.round for lost in attempt.dropped]
    newest = {chain.index: chain for chain in attempt.chains}
    return [
        ChainDraft(attempt.problem, Chain(max(rounds) + 1, index, parent=source.id), source)
        for index, source in newest.items()
    ]


def _with_rewrites(attempt: Attempt, drafts: Sequence[ChainDraft | Failure]) -> Attempt:
    outcomes = [draft.chain if isinstance(draft, ChainDraft) else draft for draft in drafts]
    return with_outcomes(attempt, _newest(attempt), outcomes)
