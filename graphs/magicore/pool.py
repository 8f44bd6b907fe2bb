"""What happens to a problem's chains as a group: fanning out, merging, the gate and the vote."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from orchestrator import Context, Failure, OrchestratorError
from orchestrator.cli import count
from orchestrator.graphs.magicore.chains import Chain, clusters, top_k, weight, weighted_vote
from orchestrator.graphs.magicore.gate import GateRecord, assess
from orchestrator.graphs.magicore.settings import Settings
from orchestrator.graphs.magicore.state import Attempt, ChainDraft, DroppedChain, Problem, Solved

Task = str | Problem | Attempt
Outcomes = Sequence[Chain | Failure]


@dataclass(frozen=True)
class Pool:
    """The steps of the graph that call no model."""

    settings: Settings

    def to_sample(self, task: Task) -> list[ChainDraft]:
        """A draft for each of the k first chains that `task` does not bring along."""
        attempt = as_attempt(task)
        drawn = {chain.index for chain in attempt.chains} | {lost.index for lost in attempt.dropped}
        missing = (index for index in range(self.settings.samples) if index not in drawn)
        return [ChainDraft(attempt.problem, Chain(0, index)) for index in missing]

    def with_samples(self, task: Task, outcomes: Outcomes) -> Attempt:
        attempt = with_outcomes(as_attempt(task), self.to_sample(task), outcomes)
        if not attempt.chains:
            cause = next((item.error for item in outcomes if isinstance(item, Failure)), None)
            reason = attempt.dropped[0].error
            raise OrchestratorError(f"no sample could be drawn and scored: {reason}") from cause
        return replace(attempt, pool=tuple(chain.id for chain in attempt.chains))

    def to_refine(self, attempt: Attempt) -> list[ChainDraft]:
        return [
            ChainDraft(attempt.problem, Chain(len(attempt.gates), index, parent=source.id), source)
            for index, source in enumerate(attempt.voters)
        ]

    def with_rewrites(self, attempt: Attempt, outcomes: Outcomes) -> Attempt:
        return with_outcomes(attempt, self.to_refine(attempt), outcomes)

    async def merge(self, attempt: Attempt) -> Attempt:
        """Keep the best k of the pool and its rewrites."""
        rewrites = [chain for chain in attempt.chains if chain.round == len(attempt.gates)]
        best = top_k([*attempt.voters, *rewrites], self.settings.samples)
        return replace(attempt, pool=tuple(chain.id for chain in best))

    async def gate(self, attempt: Attempt, ctx: Context) -> Attempt:
        """Judge the pool easy or hard."""
        settings = self.settings
        record = assess(
            attempt.voters, attempt.calibration, threshold=settings.threshold, mode=settings.gate
        )
        ctx.emit(describe_gate(record))
        return replace(attempt, gates=(*attempt.gates, record))


async def vote(attempt: Attempt) -> Solved:
    """The answer whose chains have the most reward."""
    voters = attempt.voters
    best = weighted_vote(voters)
    ranked = sorted(clusters(voters), key=weight, reverse=True)
    return Solved(
        answer=best.answer if best else None,
        best=best,
        weights={cluster[0].answer or "": weight(cluster) for cluster in ranked},
        stop="round limit" if is_hard(attempt) else "easy",
        attempt=attempt,
    )


def is_hard(attempt: Attempt) -> bool:
    return attempt.gates[-1].hard


def as_attempt(task: Task) -> Attempt:
    if isinstance(task, Attempt):
        return replace(task.first_round(), calibration=task.calibration)
    return Attempt(Problem(task) if isinstance(task, str) else task)


def with_outcomes(attempt: Attempt, drafts: Sequence[ChainDraft], outcomes: Outcomes) -> Attempt:
    """Add the new chains and count the failed ones."""
    chains, dropped = list(attempt.chains), list(attempt.dropped)
    for draft, outcome in zip(drafts, outcomes, strict=True):
        if isinstance(outcome, Chain):
            chains.append(outcome)
        else:
            dropped.append(
                DroppedChain(*draft.chain.age, f"{outcome.node}: {outcome.message or outcome.kind}")
            )
    return replace(attempt, chains=tuple(chains), dropped=tuple(dropped))


def describe_gate(record: GateRecord) -> str:
    """A gate's route and its reasons, in one line."""
    route = "hard" if record.hard else "easy"
    if record.answer is None:
        return f"{route}: no chain has an answer"
    numbers = {
        "quality": record.quality,
        "z": record.z,
        "ORM confidence": record.orm_confidence,
        "PRM confidence": record.prm_confidence,
    }
    reasons = ", ".join(
        f"{name} {value:.2f}" for name, value in numbers.items() if value is not None
    )
    return f"{route}: {record.answer} leads among {count(record.answers, 'answer')}; {reasons}"
