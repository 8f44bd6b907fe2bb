"""The agents. Each takes one chain a step further."""

from __future__ import annotations

import hashlib
import re
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

from orchestrator import Context, InputError, gather
from orchestrator.graphs.magicore.chains import Chain, process_score, step_tag
from orchestrator.graphs.magicore.settings import Settings
from orchestrator.graphs.magicore.state import ChainDraft, Problem
from orchestrator.nodes import FlaggedReplyError, Model, Prompts, Reply, flag_of
from orchestrator.nodes.answers import AnswerKind, answer_key, extract_answer, without_thinking
from orchestrator.nodes.scorers import (
    SPLITTER_VERSION,
    Scorer,
    ScorerSetupError,
    SolutionScore,
    split_steps,
)

_PROMPTS = Path(__file__).with_name("prompts")
_ECHOED_TAG = re.compile(r" ?[\[(]score:? ?\d{1,2}/10[\])]", re.IGNORECASE)


class Roles:
    """The solver, reviewer and refiner (by default one model), and the scorers of their chains.

    Give `orm`, `prm` or both; one scorer that is both is called once for each chain.
    """

    def __init__(
        self,
        model: Model,
        *,
        orm: Scorer | None,
        prm: Scorer | None,
        reviewer: Model | None = None,
        refiner: Model | None = None,
        settings: Settings | None = None,
    ) -> None:
        if orm is None and prm is None:
            raise InputError("MAgICoRe needs an outcome scorer, a process scorer or both")
        self.settings = settings or Settings()
        self.orm, self.prm = orm, prm
        self._models = {"solver": model, "reviewer": reviewer or model, "refiner": refiner or model}
        own = self.settings.prompts
        self._prompts = Prompts(own, _PROMPTS) if own else Prompts(_PROMPTS)
        # A fault in a template would otherwise show only as dropped chains.
        for role in self._models:
            self._prompt(role, ChainDraft(Problem("?"), Chain(1, 0), Chain(0, 0, "1")))

    async def solver(self, draft: ChainDraft) -> ChainDraft:
        """Write a solution from the question alone."""
        reply, chain = await self._ask("solver", draft)
        return _written(draft, chain, reply, reply.text)

    async def reviewer(self, draft: ChainDraft) -> ChainDraft:
        """Say what is wrong with a chain, guided by its step scores."""
        reply, chain = await self._ask("reviewer", draft)
        feedback = without_thinking(reply.text).strip()
        if reply.finish == "refusal" or not feedback:
            raise FlaggedReplyError(flag_of(reply) or "empty", reply)
        return replace(draft, chain=replace(chain, feedback=feedback))

    async def refiner(self, draft: ChainDraft) -> ChainDraft:
        """Write the chain again in the light of its review."""
        reply, chain = await self._ask("refiner", draft)
        return _written(draft, chain, reply, _ECHOED_TAG.sub("", reply.text))

    async def score(self, draft: ChainDraft, ctx: Context) -> Chain:
        """Give a chain its outcome and process scores. An empty one gets 0, with no call."""
        outcome, process = (0.0 if scorer else None for scorer in (self.orm, self.prm))
        chain = replace(draft.chain, outcome=outcome, process=process)
        if split_steps(chain.text):
            chain = await self._scored(draft.problem.question, chain)
        said = "no answer" if chain.answer is None else f"answer {chain.answer}"
        ctx.emit(f"chain {chain.id}: {said}, reward {chain.reward:.2f}")
        return chain

    def fingerprint(self) -> dict[str, Any]:
        """All that shapes first-round rewards, so a calibration is used only where it holds."""
        settings = self.settings
        drafts = (ChainDraft(Problem("?", kind), Chain(0, 0)) for kind in get_args(AnswerKind))
        return {
            "solver": self._models["solver"].name,
            "sampling": [settings.temperature, settings.top_p, settings.max_tokens],
            "solver prompt": _digest(*(self._prompt("solver", draft) for draft in drafts)),
            "outcome scorer": self.orm and self.orm.identity,
            "process scorer": self.prm and self.prm.identity,
            "aggregation": settings.aggregation,
            "splitter": SPLITTER_VERSION,
        }

    async def _scored(self, question: str, chain: Chain) -> Chain:
        async def rate(scorer: Scorer) -> SolutionScore:
            return await scorer.score(question, chain.text)

        scorers = list(dict.fromkeys(filter(None, (self.orm, self.prm))))
        scores = await gather(rate, scorers)
        outcome = scores[0].outcome if self.orm else None
        steps = scores[-1].steps if self.prm else None
        if self.orm and outcome is None:
            raise ScorerSetupError(f"{self.orm.name} gives no outcome score, so it is no ORM")
        if self.prm and steps is None:
            raise ScorerSetupError(f"{self.prm.name} gives no step scores, so it is no PRM")
        if steps and chain.key is not None:
            chain = replace(chain, process=process_score(steps, self.settings.aggregation))
        return replace(
            chain,
            outcome=outcome,
            step_scores=steps,
            scorer_calls=sum(score.calls for score in scores),
            scorer_tokens=sum(score.tokens for score in scores),
        )

    async def _ask(self, role: str, draft: ChainDraft) -> tuple[Reply, Chain]:
        """The reply, and the draft's chain with that reply's tokens added."""
        settings, chain = self.settings, draft.chain
        # A seed of its own keeps a caching server from giving one sample k times.
        seed = int(_digest(settings.seed, role, chain.id, draft.problem.question), 16) % 2**31
        reply = await self._models[role].complete(
            self._prompt(role, draft),
            max_tokens=settings.max_tokens,
            temperature=settings.temperature,
            top_p=settings.top_p,
            seed=seed,
            stream=False,
        )
        return reply, replace(
            chain,
            input_tokens=chain.input_tokens + reply.input_tokens,
            output_tokens=chain.output_tokens + reply.output_tokens,
        )

    def _prompt(self, role: str, draft: ChainDraft) -> str:
        steps = split_steps(draft.source.text) if draft.source else ()
        scores = draft.source and draft.source.step_scores
        tags = [step_tag(score) for score in scores] if scores else [None] * len(steps)
        return self._prompts.render(
            role,
            question=draft.problem.question,
            kind=draft.problem.kind,
            steps=list(zip(steps, tags, strict=True)),
            scored=bool(scores),
            feedback=draft.chain.feedback,
        )


def _written(draft: ChainDraft, chain: Chain, reply: Reply, text: str) -> ChainDraft:
    problem = draft.problem
    answer = extract_answer(text, problem.kind, problem.options)
    if answer is not None and reply.finish == "length" and text.rstrip().endswith(answer):
        answer = None  # "The answer is 12" may have been going to say 125.
    key = None if answer is None else str(answer_key(answer))
    return ChainDraft(
        problem, replace(chain, text=text, answer=answer, key=key, finish=reply.finish)
    )


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]
