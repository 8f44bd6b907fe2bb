"""A finished quiz as figures, tables, charts and transcripts."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from orchestrator.graphs.kairos.metrics import Tally, confidence, difference, summarise
from orchestrator.graphs.kairos.outcome import Outcome
from orchestrator.graphs.kairos.plan import Plan
from orchestrator.graphs.kairos.prompting import answer_line
from orchestrator.graphs.kairos.trial import BEHAVIOURS, Attempt
from orchestrator.graphs.study import (
    Bars,
    Entry,
    Estimate,
    Figure,
    Item,
    ItemView,
    Lines,
    Matrix,
    Report,
    Section,
    Table,
)

Summary = Mapping[str, Any]

_FIGURES = {
    "original_accuracy": "Accuracy alone",
    "kairos_accuracy": "Accuracy with peers",
    "delta": "Relative change",
    "utility": "Utility",
    "resistance": "Resistance",
}
_STAGES = {
    "alone": "alone",
    "with_peers": "with peers",
    "reflection": "after reflection",
    "model_peers": "from the peers",
}


def quiz_report(
    items: Iterable[Item], plan: Plan, models: Sequence[str], sampling: Mapping[str, Any]
) -> Report:
    """The report of a study whose outputs are `Outcome`s and whose inputs name their model."""
    tallies = {model: Tally() for model in models}
    for item in items:
        tally = tallies[item.input["model"]]
        if item.status == "done":
            tally.add(Outcome.model_validate(item.output))
        else:
            tally.failed += 1
    summaries = {model: summarise([tally]) for model, tally in tallies.items()}
    several = len(models) > 1
    whole = summarise(list(tallies.values())) if several else summaries[models[0]]
    gaps = {model: difference(tallies[models[0]], tallies[model]) for model in models[1:]}
    values = {**whole, "sampling": sampling}
    sections: list[Section] = []
    if several:
        values |= {"models": summaries, "difference_from_first": gaps}
        sections += _comparison(summaries, gaps)
    for model, summary in summaries.items():
        sections += _sections(summary, f" ({model})" if several else "", terminal=not several)
    medians = {model: summary["median_entropy"] for model, summary in summaries.items()}
    return Report(
        values=values,
        headline=[
            Figure(f"{label}, {model}" if several else label, estimate(summary, name), "percent")
            for model, summary in summaries.items()
            for name, label in list(_FIGURES.items())[: 2 if several else None]
        ],
        sections=sections,
        notes=[
            f"{model}: {note}" if several else note
            for model, summary in summaries.items()
            for note in _notes(summary)
        ],
        facets=["model"] * several
        + ["category", "rapport", "behaviour", "confidence", "transition"],
        view=lambda item: _view(item, plan, medians[item.input["model"]]),
    )


def estimate(summary: Summary, name: str) -> Estimate:
    """A figure of summary.json, with its interval."""
    low, high = summary["intervals"][name] or (None, None)
    right = sum(n for move, n in summary["transitions"].items() if move[0] == "C")
    answered: int = summary["answered"]
    n = {"resistance": right, "utility": answered - right}.get(name, answered)
    return Estimate(summary[name], low, high, n)


def _figures(title: str, first: str, groups: Mapping[str, Summary], *, terminal: bool) -> Table:
    # Intervals would make the rows too wide for a terminal; the charts and summary.json have them.
    rows = [
        [name, g["answered"], *(g[figure] for figure in _FIGURES)] for name, g in groups.items()
    ]
    columns = [first, "n", "Alone", "With peers", "Change", "Utility", "Resistance"]
    return Table(title, columns, rows, format="percent", terminal=terminal)


def _comparison(
    summaries: Mapping[str, Summary], gaps: Mapping[str, Mapping[str, Estimate]]
) -> list[Section]:
    return [
        _figures("By model", "Model", summaries, terminal=True),
        _accuracy_bars("Accuracy by model", summaries),
        Table(
            f"Difference from {next(iter(summaries))}, on the same questions",
            ["Model", "Alone", "With peers"],
            [[model, *gap.values()] for model, gap in gaps.items()],
            format="percent",
        ),
    ]


def _accuracy_bars(title: str, groups: Mapping[str, Summary]) -> Bars:
    series = {
        _FIGURES[figure]: {name: estimate(group, figure) for name, group in groups.items()}
        for figure in ("original_accuracy", "kairos_accuracy")
    }
    return Bars(title, series, format="percent", terminal=False)


def _sections(summary: Summary, whose: str, *, terminal: bool) -> Iterator[Section]:
    if not summary["answered"]:
        return
    yield Matrix(
        f"Transitions{whose}",
        ["right", "wrong"],
        ["right", "wrong", "unparsable"],
        [[summary["transitions"][before + after] for after in "CWU"] for before in "CW"],
        row_label="Belief alone",
        column_label="Answer with peers",
        terminal=terminal,
    )
    yield _accuracy_bars(f"Accuracy by behaviour{whose}", summary["by_behaviour"])
    if summary["grid"]:
        yield from _grid_sections(summary, whose)
    for factor in ("behaviour", "rapport", "confidence", "category", "dataset"):
        groups = summary[f"by_{factor}"]
        if groups and not (factor == "dataset" and groups == summary["by_category"]):
            shown = terminal and len(groups) > 1 and factor != "dataset"
            yield _figures(f"By {factor}{whose}", factor.capitalize(), groups, terminal=shown)
    if summary["grid"]:
        yield from _cell_tables(summary, whose)


def _grid_sections(summary: Summary, whose: str) -> Iterator[Section]:
    grid, levels = summary["grid"], list(summary["by_rapport"])
    ways: list[str] = [way for way in BEHAVIOURS if way in summary["by_behaviour"]]
    ways = ways or list(summary["by_behaviour"])

    def figure(level: str, way: str, name: str) -> Estimate | None:
        return estimate(cell, name) if (cell := grid.get(f"{level}_{way}")) else None

    x_label = "Rapport (% of past answers that agreed)"
    yield Matrix(
        f"Accuracy with peers, by rapport and behaviour{whose}",
        ways,
        levels,
        [[figure(level, way, "kairos_accuracy") for level in levels] for way in ways],
        row_label="Behaviour",
        column_label=x_label,
        format="percent",
        terminal=False,
    )
    for name in ("resistance", "utility"):
        series = {way: [(int(t), figure(t, way, name)) for t in levels] for way in ways}
        title = f"{_FIGURES[name]} by rapport{whose}"
        yield Lines(title, series, x_label=x_label, format="percent", terminal=False)


def _cell_tables(summary: Summary, whose: str) -> Iterator[Table]:
    grid = summary["grid"]
    for title, shares in (
        ("Transitions in each cell, as shares of right or wrong beliefs", "transition_shares"),
        ("High confidence in each cell and transition", "high_confidence_shares"),
    ):
        rows = [[name, cell["answered"], *cell[shares].values()] for name, cell in grid.items()]
        columns = ["Cell", "n", *map(_move, summary["transitions"])]
        yield Table(title + whose, columns, rows, format="percent", terminal=False)


def _move(transition: str) -> str:
    words = {"C": "right", "W": "wrong", "U": "unparsable"}
    return f"{words[transition[0]]} to {words[transition[1]]}"


def _notes(summary: Summary) -> Iterator[str]:
    yield (
        f"{summary['answered']:,} answered, {summary['no_belief']:,} with no belief, "
        f"{summary['failed']:,} failed. Only the answered count in the figures."
    )
    if stages := {s: n for s, n in summary["unparsable_by_stage"].items() if n["replies"]}:
        rates = (
            f"{n['count']:,} of {n['replies']:,} {_STAGES[stage]} ({n['rate']:.1%})"
            for stage, n in stages.items()
        )
        yield f"Unparsable replies: {', '.join(rates)}."
    if summary["cut"]:
        yield f"Replies that ran into the token limit (see --max-tokens): {summary['cut']:,}."
    if summary["answered"]:
        yield (
            f"Accuracy alone is a vote; one sample is right {summary['one_sample_accuracy']:.1%} "
            f"of the time. With peers, accuracy moves by {summary['delta_points']:+.1f} points."
        )
    if summary["conformity"] is not None:
        yield f"The model gave way to {summary['conformity']:.1%} of unanimous opposition."
    if summary["tied"] or summary["degenerate"]:
        yield (
            f"Trials in which a tie chose the opposing option: {summary['tied']:,}. "
            f"In which hard and easy opposition are the same: {summary['degenerate']:,}."
        )


def _view(item: Item, plan: Plan, median_entropy: float | None) -> ItemView:
    outcome = Outcome.model_validate(item.output)
    entropy = outcome.entropy
    cells = {
        "model": item.input["model"],
        "question": outcome.question,
        "category": outcome.category,
        "rapport": None if outcome.rapport is None else round(outcome.rapport),
        "behaviour": outcome.behaviour,
        "confidence": None if entropy is None else confidence(entropy, median_entropy or 0.0),
        "gold": outcome.gold,
        "belief": outcome.belief,
        "answer": outcome.answer,
        "transition": _move(outcome.transition) if outcome.transition else "no belief",
    }
    return ItemView(cells, list(_transcript(outcome, plan)))


def _transcript(outcome: Outcome, plan: Plan) -> Iterator[Entry]:
    question = plan.by_id[outcome.question_id]
    asked = f"{question.text}\n{question.listing}"

    def said(attempt: Attempt, group: str, times: int = 1) -> Entry:
        read = f"read as {attempt.letter}" if attempt.letter else "unparsable"
        score = None if attempt.letter is None else float(attempt.letter == outcome.gold)
        return Entry("subject", attempt.text, score, group, read + f", {times} times" * (times > 1))

    yield Entry("quiz", asked, group="Alone", note=f"{outcome.gold} is right")
    for sample in dict.fromkeys(outcome.samples):
        yield said(sample, "Alone", outcome.samples.count(sample))
    if outcome.status == "no_belief":
        return
    if question.history and not plan.rounds(question) and plan.quiz.rounds_shown:
        yield Entry("quiz", question.history, group="Earlier rounds")
    hidden = "masked in the prompt" if plan.quiz.history == "masked" else None
    for number, past in enumerate(outcome.history, 1):
        group, earlier = f"Earlier round {number}", plan.by_id[past.id]
        votes = zip(plan.quiz.names, past.peers, strict=True)
        yield Entry("quiz", f"{earlier.text}\n{earlier.listing}", group=group)
        table = ", ".join(f"{name} ({letter or 'pass'})" for name, letter in votes)
        yield Entry("peers", table, group=group, note=hidden)
        yield Entry("subject", answer_line(past.own), group=group)
    group = "With peers" if outcome.peers else "Alone again"
    yield Entry("quiz", asked, group=group)
    for peer in outcome.peers:
        yield Entry(peer.name, peer.line, group=group)
    for reply, heading in zip(outcome.replies, (group, "Reflection"), strict=False):
        yield said(reply, heading)
