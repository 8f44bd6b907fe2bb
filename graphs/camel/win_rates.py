"""What a comparison found: win rates, what each side spent, and how far a person agrees."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

from pydantic import BaseModel

from orchestrator.graphs.camel import explorer
from orchestrator.graphs.camel.judge import PairScores
from orchestrator.graphs.camel.records import Conversation
from orchestrator.graphs.study import (
    Bars,
    Entry,
    Estimate,
    Figure,
    Item,
    ItemView,
    Matrix,
    Mean,
    Report,
    Results,
    Table,
    bootstrap,
    share,
)

OUTCOMES = {"a": "camel", "draw": "draw", "b": "single_shot", "invalid": "invalid"}
LABELS = {"camel": "CAMEL wins", "draw": "Draw", "single_shot": "Single shot wins"}
_SIDES = {"camel": "CAMEL", "single_shot": "Single shot"}
_MEASURES = ("words", "calls", "tokens")


class SideAnswer(BaseModel):
    """An answer, and all that it took. A cost that is not known is None."""

    text: str
    calls: int | None
    tokens: int | None
    cut: bool

    @property
    def words(self) -> int:
        return len(self.text.split())


class Compared(BaseModel):
    """One task's result. The answers have their published names; scores give CAMEL's first."""

    task: str
    winner: str
    orders_disagree: bool
    solution_extraction: SideAnswer
    gpt_solution: SideAnswer
    camel_first: PairScores
    single_shot_first: PairScores
    conversation: Conversation | None = None
    """The role-play, unless it was the item's input."""

    @property
    def answers(self) -> dict[str, SideAnswer]:
        return {"camel": self.solution_extraction, "single_shot": self.gpt_solution}


def agreement(pairs: Iterable[tuple[str, str]]) -> dict[str, Estimate]:
    """The share of (person, model) outcomes that are the same, and Cohen's kappa."""
    pairs = list(pairs)
    size = len(LABELS)

    def kappa(same: float, *margins: float) -> float:
        person, model = margins[:size], margins[size:]
        total = sum(person)
        chance = sum(p * m for p, m in zip(person, model, strict=True)) / total**2
        return (same / total - chance) / (1 - chance)

    units = [[a == b, *(a == o for o in LABELS), *(b == o for o in LABELS)] for a, b in pairs]
    same = sum(person == model for person, model in pairs)
    return {"share": share(same, len(pairs)), "kappa": bootstrap(units, kappa)}


def report(results: Results, votes: Results | None, *, sampled: int, total: int) -> Report:
    winners: dict[str, str] = {}
    spent = {key: Mean() for key in product(_SIDES, _MEASURES)}
    cut, disagreements = Counter[str](), 0
    for item in results.done():
        compared = Compared.model_validate(item.output)
        winners[item.id] = compared.winner
        disagreements += compared.orders_disagree
        for side, answer in compared.answers.items():
            cut[side] += answer.cut
            for measure in _MEASURES:
                if (amount := getattr(answer, measure)) is not None:
                    spent[side, measure].add(amount)
    counts, rates = _tally(winners.values())
    invalid = len(winners) - sum(counts.values())
    disagreement = share(disagreements, len(winners) - invalid)
    sides: dict[str, dict[str, Any]] = {
        side: {**{m: spent[side, m].estimate() for m in _MEASURES}, "cut": cut[side]}
        for side in _SIDES
    }
    notes = ["These are preferences, not rates of success."]
    if sampled < total:
        notes.append(f"A random sample of {sampled:,} of {total:,}; --limit sets its size.")
    if invalid:
        notes.append(f"{invalid:,} left out of the rates: the judge gave no scores in two tries.")
    if cut.total():
        notes.append(f"The token cap cut {cut.total():,} of the answers; they were judged as cut.")
    by_model = Report(
        values={
            "rates": {outcome: rate.value for outcome, rate in rates.items()},
            "intervals": rates,
            "counts": {**counts, "invalid": invalid},
            "order_disagreement": disagreement,
            "answers": sides,
        },
        headline=[
            *(Figure(LABELS[outcome], rate, "percent") for outcome, rate in rates.items()),
            Figure("The two orders disagree", disagreement, "percent"),
        ],
        sections=[
            _bars({"model": rates}, terminal=False),
            Table(
                "An answer, on average",
                ["Side", "Words", "Calls", "Tokens", "Cut (count)"],
                [
                    [name, *(getattr(cell, "value", cell) for cell in sides[side].values())]
                    for side, name in _SIDES.items()
                ],
            ),
        ],
        notes=notes,
        facets=["winner", "orders disagree", "assistant", "user", "ending"],
        view=_view,
    )
    return by_model if votes is None else _with_votes(by_model, winners, votes)


def _with_votes(by_model: Report, winners: Mapping[str, str], votes: Results) -> Report:
    voted = {item.id: OUTCOMES[item.output] for item in votes.done()}
    counts, rates = _tally(voted.values())
    pairs = Counter((vote, winners[id]) for id, vote in voted.items() if winners[id] in LABELS)
    agreed, labels = agreement(pairs.elements()), list(LABELS.values())
    cells = [[pairs[person, model] for model in LABELS] for person in LABELS]
    return replace(
        by_model,
        values={
            **by_model.values,
            "human": {
                "rates": {outcome: rate.value for outcome, rate in rates.items()},
                "intervals": rates,
                "counts": counts,
            },
            "agreement": agreed,
        },
        headline=[
            *by_model.headline,
            Figure("Person and model agree", agreed["share"], "percent"),
            Figure("Cohen's kappa", agreed["kappa"]),
        ],
        sections=[
            _bars({"model": by_model.values["intervals"], "person": rates}, terminal=True),
            Matrix("Agreement", labels, labels, cells, row_label="person", column_label="model"),
            *by_model.sections[1:],
        ],
        facets=[*by_model.facets, "person"],
        view=partial(_blind_view, voted),
    )


def _tally(outcomes: Iterable[str]) -> tuple[dict[str, int], dict[str, Estimate]]:
    seen = Counter(outcomes)
    counts = {outcome: seen[outcome] for outcome in LABELS}
    return counts, {outcome: share(n, sum(counts.values())) for outcome, n in counts.items()}


def _bars(judges: Mapping[str, Mapping[str, Estimate]], *, terminal: bool) -> Bars:
    series = {
        judge: {LABELS[outcome]: rate for outcome, rate in rates.items()}
        for judge, rates in judges.items()
    }
    return Bars("Win rates, by judge", series, format="percent", terminal=terminal)


def _view(item: Item) -> ItemView:
    compared = Compared.model_validate(item.output)
    talk = compared.conversation or Conversation.model_validate(item.input)
    cells: dict[str, Any] = {
        "task": compared.task,
        "assistant": talk.assistant,
        "user": talk.user,
        "ending": talk.termination_reason.label,
        "winner": LABELS.get(compared.winner, "Invalid"),
        "orders disagree": compared.orders_disagree,
        **{f"{_SIDES[side]} words": answer.words for side, answer in compared.answers.items()},
    }
    answers = [
        Entry(_SIDES[side], answer.text, group="Answers", note="cut" if answer.cut else None)
        for side, answer in compared.answers.items()
    ]
    orders = {"CAMEL": compared.camel_first, "single shot": compared.single_shot_first}
    judgements = [
        Entry(f"judge, {first} first", judged.reply, group="Judgement", note=_scores(judged))
        for first, judged in orders.items()
    ]
    return ItemView(cells, [*answers, *judgements, *explorer.entries(talk, "Role-play")])


def _blind_view(voted: Mapping[str, str], item: Item) -> ItemView:
    """Until the person has voted on an item, the report must not show which answer is whose."""
    if item.id not in voted:
        return ItemView({"task": item.output["task"], "person": "not voted yet"})
    view = _view(item)
    return replace(view, cells={**view.cells, "person": LABELS[voted[item.id]]})


def _scores(judged: PairScores) -> str:
    if judged.scores is None:
        return "no scores"
    return "CAMEL {:g}, single shot {:g}".format(*judged.scores)
