"""What a set of episodes shows: summary.json's figures, and the report's tables and transcripts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from orchestrator.graphs.sotopia.actions import visible_moves
from orchestrator.graphs.sotopia.agreement import Ratings, agreement
from orchestrator.graphs.sotopia.dimensions import OVERALL, Dimension
from orchestrator.graphs.sotopia.episode import Episode
from orchestrator.graphs.sotopia.logs import Log
from orchestrator.graphs.sotopia.players import HUMAN
from orchestrator.graphs.sotopia.scores import (
    SUBSETS,
    Outcome,
    Performance,
    Role,
    matrix,
    performances,
    standings,
)
from orchestrator.graphs.sotopia.visibility import judge_view
from orchestrator.graphs.study import (
    Bars,
    Entry,
    Estimate,
    Figure,
    Item,
    ItemView,
    Matrix,
    Report,
    Table,
)

Scores = dict[str, dict[str, Estimate]]
"""By model, then by dimension."""
_HEADLINE = ("goal", OVERALL)


@dataclass(frozen=True)
class Hard:
    """A hard subset, and the episodes that it is scored on."""

    roles: Sequence[Role]
    outcomes: Sequence[Outcome]
    derived: bool = False
    """Whether it was chosen from our own results, and so is not the paper's list."""
    unknown: Sequence[str] = ()


@dataclass
class Findings:
    """Builds a study's report, one part at a time. `tested` narrows the models that are ranked."""

    outcomes: Sequence[Outcome]
    dimensions: Sequence[Dimension]
    tested: Collection[str] = ()
    values: dict[str, Any] = field(default_factory=dict)
    sections: list[Table | Bars | Matrix] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def report(
        self,
        view: Callable[[Item], ItemView],
        *,
        hard: Hard | None = None,
        ratings: Ratings | None = None,
    ) -> Report:
        self._add_counts()
        scores = self._add_scores()
        self._add_matrix()
        self._add_subsets()
        if hard:
            self._add_hard(hard)
        if ratings:
            self._add_agreement(
                ratings, [*self.outcomes, *(hard.outcomes if hard and hard.derived else ())]
            )
        headline = [
            Figure(label if len(scores) == 1 else f"{label}, {model}", own.get(key))
            for key, label in (("goal", "Goal"), (OVERALL, "Overall"))
            for model, own in scores.items()
        ]
        return Report(
            values=self.values,
            headline=headline,
            sections=self.sections,
            notes=self.notes,
            facets=["scenario", "players", "judgement", "ended"],
            view=view,
        )

    @property
    def _labels(self) -> dict[str, str]:
        return {**{one.key: one.label for one in self.dimensions}, OVERALL: "Overall"}

    def _ranked(self, outcomes: Sequence[Outcome]) -> list[Performance]:
        return [one for one in performances(outcomes) if one.model in (self.tested or [one.model])]

    def _scores(self, played: Sequence[Performance]) -> Scores:
        scores: Scores = {model: {} for model in sorted({one.model for one in played})}
        for key in self._labels:
            for model, estimate in standings(played, key).items():
                scores[model][key] = estimate
        return scores

    def _add_table(self, title: str, scores: Scores) -> None:
        scales = {one.key: f"{_name(one.key)} ({one.low} to {one.high})" for one in self.dimensions}
        rows = [
            [scales.get(key, label), *(own.get(key) for own in scores.values())]
            for key, label in self._labels.items()
        ]
        if scores:
            self.sections.append(Table(title, ["Dimension", *scores], rows))

    def _add_counts(self) -> None:
        counts = _counts(self.outcomes)
        judges = sorted({one.judge for one in self.outcomes if one.status == "scored"})
        self.values |= {"episodes": counts, "judges": judges}
        self.notes.append(
            "Episodes: {scored} scored, {missing} with no judgement, {failed} failed.".format(
                **counts
            )
            + (f" Judge: {', '.join(judges)}." if judges else "")
            + " Intervals are over scenarios."
        )

    def _add_scores(self) -> Scores:
        scores = self.values["scores"] = self._scores(self._ranked(self.outcomes))
        self._add_table("Scores", scores)
        series = {
            model: {_name(one.key): own.get(one.key) for one in self.dimensions}
            for model, own in scores.items()
        }
        if series:
            self.sections.append(Bars("Scores by dimension", series, terminal=False))
        return scores

    def _add_matrix(self) -> None:
        played = self._ranked(self.outcomes)
        models = sorted({one.model for one in played})
        partners = sorted({one.partner for one in played})
        self.values["matrix"] = {}
        for key in sorted(self._labels, key=lambda key: key not in _HEADLINE):
            cells = matrix(played, key)
            by_model = {m: {p: cells.get((m, p)) for p in partners} for m in models}
            self.values["matrix"][key] = by_model
            if len(cells) > 1:
                self.sections.append(
                    Matrix(
                        f"{_name(key)}: each model against each partner",
                        models,
                        partners,
                        [list(row.values()) for row in by_model.values()],
                        row_label="Model",
                        column_label="Partner",
                        terminal=key == "goal",
                    )
                )

    def _add_subsets(self) -> None:
        subsets = self.values["subsets"] = {
            name: self._scores(self._ranked([one for one in self.outcomes if word in one.codename]))
            for name, word in SUBSETS.items()
        }
        rows = [
            [name, model, own.get("goal"), own[OVERALL]]
            for name, scores in subsets.items()
            for model, own in scores.items()
        ]
        if rows:
            columns = ["Subset", "Model", "GOAL", "Overall"]
            self.sections.append(Table("Subsets", columns, rows, terminal=False))

    def _add_hard(self, hard: Hard) -> None:
        roles = set(hard.roles)
        scenarios = {scenario for scenario, _ in roles}
        outcomes = [one for one in hard.outcomes if one.scenario in scenarios]
        scores = self._scores([one for one in self._ranked(outcomes) if one.role in roles])
        self.values["hard"] = {
            "source": "derived" if hard.derived else "given",
            "roles": [{"env_id": scenario, "seat": seat} for scenario, seat in hard.roles],
            "unknown_ids": list(hard.unknown),
            "episodes": _counts(outcomes),
            "scores": scores,
        }
        self._add_table(f"Hard subset ({len(roles)} roles)", scores)
        if hard.derived and roles:
            self.notes.append(
                "The hard subset is this study's own, not the paper's: the roles with the lowest"
                " goal scores, listed in hard.csv and scored on fresh episodes."
            )
        if hard.unknown:
            self.notes.append(f"Unknown scenarios in the hard list: {', '.join(hard.unknown)}.")

    def _add_agreement(self, ratings: Ratings, outcomes: Sequence[Outcome]) -> None:
        played = performances(outcomes)
        groups = {
            "model": [one for one in played if one.model != HUMAN],
            "human": [one for one in played if one.model == HUMAN],
        }
        found = self.values["agreement"] = {}
        for kind, group in groups.items():
            by_key = {
                one.key: asdict(result)
                for one in self.dimensions
                if (result := agreement(group, ratings, one.key))
            }
            found[f"{kind}_seats"] = by_key
            columns = ["Dimension", "n", "Pearson", "p", "Spearman", "MSE", "Within 1 SD", "of"]
            rows = [[self._labels[key], *figures.values()] for key, figures in by_key.items()]
            if rows:
                title = f"The judge against the ratings, in seats played by a {kind}"
                self.sections.append(Table(title, columns, rows))
        judged = {(one.episode, one.seat, key) for one in played for key in one.scores}
        unmatched = self.values["unmatched_ratings"] = len(ratings.keys() - judged)
        if unmatched:
            self.notes.append(
                f"{unmatched} of {len(ratings)} rated items are left out, since no scored episode"
                " here has their id."
            )


def _name(key: str) -> str:
    """A dimension in words, for a reader who does not know the paper's short forms."""
    return key.replace("financial_and_material_benefits", "finance").replace("_", " ").capitalize()


def _counts(outcomes: Sequence[Outcome]) -> dict[str, int]:
    counts = Counter(outcome.status for outcome in outcomes)
    return {status: counts[status] for status in ("scored", "missing", "failed")}


def item_view(
    log: Log, dimensions: Sequence[Dimension], episode: Episode | None = None
) -> ItemView:
    """One episode's row and transcript. An imported log has no `episode`."""
    outcome, names = Outcome.of(log), log.names
    cells: dict[str, str | float | None] = {
        "scenario": outcome.codename or outcome.scenario,
        "players": " / ".join(outcome.players),
        "judgement": outcome.status,
        "turns": len(log.turns),
        "ended": ", ".join(episode.endings) if episode else None,
    }
    labels = {OVERALL: "Overall", **{one.key: one.label for one in dimensions}}
    for key in sorted(labels, key=lambda key: key not in _HEADLINE):
        cells |= {f"{labels[key]} {one.seat}": one.scores.get(key) for one in outcome.performances}

    if episode:
        entries = [Entry("environment", judge_view(episode.task).text, group="Setting")]
    else:
        entries = [
            Entry(sender, text.strip(), group="Setting", note=f"to {receiver}")
            for block in log.raw_messages[:1]
            for sender, receiver, text in block[: len(names)]
        ]
    entries += [
        Entry(names[move.seat], move.action.text, group="Scene", note=f"Turn #{index}")
        for index, moves in enumerate(log.turns)
        for move in visible_moves(moves)
    ]
    if episode and episode.judgement:
        entries += [
            Entry(
                f"{_name(one.key)}: {verdict.score}",
                verdict.reasoning,
                score=(verdict.score - one.low) / (one.high - one.low),
                group=f"The judge on {name}",
                note=f"from {one.low} to {one.high}",
            )
            for name, verdicts in zip(names, episode.judgement.verdicts, strict=True)
            for one in dimensions
            if (verdict := verdicts.get(one.key))
        ]
    elif text := log.failure or log.missing or log.reasoning:
        entries.append(Entry("environment" if log.failure else "judge", text, group="Outcome"))
    return ItemView(cells, entries)
