"""Judging two answers to one task: by a model in both orders, or by a person, blind."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Literal

from orchestrator import END, START, Context, Flow, Graph, storable
from orchestrator.graphs.camel.settings import PROMPTS
from orchestrator.nodes import Model, Prompts, Turn
from orchestrator.nodes.answers import without_thinking

Preference = Literal["a", "b", "draw"]
Scores = tuple[float, float]

_SCORE = r"(10|[1-9](?:\.\d{1,2})?|10\.0)(?: ?/ ?10)?"
_SCORES = re.compile(
    rf"(?:scores?:? )?(?:answer 1: ?)?{_SCORE}(?:[,;] ?| and | )(?:answer 2: ?)?{_SCORE}\.?"
)
_MARKDOWN = re.compile(r"[*_#`\[\]()]")


@storable
@dataclass(frozen=True, slots=True)
class AnswerPair:
    """Two answers to `task`. No judge learns which is `a`."""

    task: str
    a: str
    b: str


@storable
@dataclass(frozen=True, slots=True)
class PairScores:
    """One judgement. `scores` are those of `a` and `b`, or None if no reply could be read."""

    scores: Scores | None
    reply: str

    @property
    def preference(self) -> Preference | None:
        if self.scores is None:
            return None
        a, b = self.scores
        return "a" if a > b else "b" if b > a else "draw"


@storable
@dataclass(frozen=True, slots=True)
class PairVerdict:
    """The judgements with `a` shown first, and with `b` shown first."""

    a_first: PairScores
    b_first: PairScores

    @property
    def winner(self) -> Preference | Literal["invalid"]:
        """A side wins only if it scores higher in both orders."""
        one, other = self.a_first.preference, self.b_first.preference
        if one is None or other is None:
            return "invalid"
        return one if one == other else "draw"

    @property
    def orders_disagree(self) -> bool:
        """Whether the judge's preference changed with the order of the answers."""
        return self.winner != "invalid" and self.a_first.preference != self.b_first.preference


def read_scores(reply: str) -> Scores | None:
    """The two scores from 1 to 10 that are the first line of `reply`."""
    line = without_thinking(reply).strip().partition("\n")[0]
    found = _SCORES.fullmatch(" ".join(_MARKDOWN.sub("", line).lower().split()))
    return (float(found[1]), float(found[2])) if found else None


@dataclass(frozen=True)
class _Judge:
    name: str
    model: Model
    prompts: Prompts
    step: Literal[1, -1]
    """-1 shows `b` first."""

    operation = "invoke_agent"

    async def __call__(self, pair: AnswerPair) -> PairScores:
        first, second = (answer or "(no answer)" for answer in (pair.a, pair.b)[:: self.step])
        turns = [
            Turn("user", self.prompts.render("judge", task=pair.task, first=first, second=second))
        ]
        scores, text = await self._score(turns)
        if scores is None:
            again = self.prompts.render("judge_again")
            turns += [Turn("assistant", text.strip() or "(no reply)"), Turn("user", again)]
            scores, text = await self._score(turns)
        return PairScores(scores and (scores if self.step == 1 else (scores[1], scores[0])), text)

    async def _score(self, turns: list[Turn]) -> tuple[Scores | None, str]:
        reply = await self.model.complete(turns, temperature=0)
        # A cap that falls inside the first line may have cut a 10 to a 1.
        whole = reply.finish != "length" or "\n" in without_thinking(reply.text).lstrip()
        return read_scores(reply.text) if whole else None, reply.text


def judge_both_orders(model: Model, prompts: Prompts = PROMPTS) -> Flow[AnswerPair, PairVerdict]:
    """Scores a pair in both orders at once. A reply without scores is asked for once more."""
    a_first = _Judge("judge, a first", model, prompts, 1)
    b_first = _Judge("judge, b first", model, prompts, -1)

    async def verdict(both: tuple[PairScores, PairScores]) -> PairVerdict:
        return PairVerdict(*both)

    g = Graph[AnswerPair, PairVerdict]("judge")
    g.broadcast(START, [a_first, b_first])
    g.join([a_first, b_first], verdict)
    g.edge(verdict, END)
    return g.build()


def blind_vote(prompts: Prompts = PROMPTS) -> Flow[AnswerPair, Preference]:
    """Asks a person, who sees the answers unlabelled and in an order that the run's id seeds."""

    async def person(pair: AnswerPair, ctx: Context) -> Preference:
        sides: list[tuple[Preference, str]] = [("a", pair.a), ("b", pair.b)]
        ctx.random.shuffle(sides)
        first, second = (answer or "(no answer)" for _, answer in sides)
        ballot = prompts.render("ballot", task=pair.task, first=first, second=second)
        vote = await ctx.ask(ballot, type=Literal["1", "2", "tie"])
        return "draw" if vote == "tie" else sides[int(vote) - 1][0]

    g = Graph[AnswerPair, Preference]("blind vote")
    g.path(START, person, END)
    return g.build()
