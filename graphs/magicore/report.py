"""What a study found: summary.json, and the report's tables, charts and transcripts."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from pydantic import TypeAdapter

from orchestrator.cli import count
from orchestrator.graphs.magicore.calibration import Calibration
from orchestrator.graphs.magicore.methods import VOTES, right_by_samples, sample_sizes
from orchestrator.graphs.magicore.settings import Settings
from orchestrator.graphs.magicore.showing import transcript
from orchestrator.graphs.magicore.state import Attempt
from orchestrator.graphs.study import (
    Entry,
    Estimate,
    Figure,
    Item,
    ItemView,
    Lines,
    Report,
    Results,
    Section,
    Table,
    change_in_share,
    share,
)
from orchestrator.nodes import same_answer

LABELS = {
    "single": "Single chain",
    "self_consistency": "Self-consistency",
    "best_of_k": "Best of k",
    "weighted_self_consistency": "Weighted self-consistency",
    "magicore": "MAgICoRe",
    "self_refine": "Self-refine",
}
_MAIN = ("single", *VOTES, "magicore")
_SPENT = ("samples", "calls", "input_tokens", "output_tokens", "scorer_calls", "scorer_tokens")
_ATTEMPT = TypeAdapter(Attempt)


def attempt_of(item: Item) -> Attempt:
    """The chains and gates that an item of a study holds."""
    return _ATTEMPT.validate_python(item.output["attempt"])


@dataclass
class _Tally:
    """One method over all questions. One that failed is not right, and is never left out."""

    errors: int
    done: int = 0
    sums: Counter[str] = field(default_factory=Counter)

    def add(self, graded: dict[str, Any]) -> None:
        self.done += 1
        self.sums.update({name: int(graded[name]) for name in ("right", *_SPENT)})
        self.sums["abstentions"] += graded["answer"] is None
        self.sums["tokens"] += sum(graded[name] for name in _SPENT if name.endswith("_tokens"))

    def share(self, hits: int) -> Estimate:
        return share(hits, self.done + self.errors) if self.done else Estimate(None)

    @property
    def accuracy(self) -> Estimate:
        return self.share(self.sums["right"])

    def mean(self, name: str) -> float | None:
        return self.sums[name] / self.done if self.done else None

    def as_dict(self) -> dict[str, Any]:
        return {
            "questions": self.done + self.errors,
            "right": self.sums["right"],
            "accuracy": self.accuracy,
            "abstentions": self.sums["abstentions"],
            "errors": self.errors,
            **{f"mean_{name}": self.mean(name) for name in (*_SPENT, "tokens")},
        }


def _tallies(results: Results, names: Sequence[str]) -> dict[str, _Tally]:
    tallies = {name: _Tally(results.counts.failed) for name in names}
    for item in results.done():
        for name, tally in tallies.items():
            tally.add(item.output["methods"][name])
    return tallies


class Findings:
    """The figures of a study, gathered from its results without holding them in memory."""

    def __init__(self, results: Results, settings: Settings, fingerprint: dict[str, Any]) -> None:
        self._settings, self._fingerprint = settings, fingerprint
        self._methods = _tallies(results, _MAIN)
        self._magicore = self._methods["magicore"]
        self._self_refine: Results | None = None
        self._equal: dict[str, _Tally] = {}
        self._equal_samples = 0
        self._sizes = sample_sizes(settings.samples)
        self._right_by_size: Counter[tuple[str, int]] = Counter()
        self._by_round: dict[int, Counter[str]] = defaultdict(Counter)
        self._routes: dict[str, Counter[str]] = {"easy": Counter(), "hard": Counter()}
        self._counts: Counter[str] = Counter()
        self._gains: Counter[int] = Counter()
        self._calibration: Calibration | None = None
        self._first_drop, self._pending = "", results.counts.pending
        for item in results.done():
            self._add(item)

    @property
    def mean_calls(self) -> float:
        return self._magicore.mean("calls") or 0

    def add_self_refine(self, results: Results) -> None:
        self._self_refine = results
        self._methods |= _tallies(results, ["self_refine"])

    def add_equal_calls(self, results: Results, samples: int) -> None:
        self._equal, self._equal_samples = _tallies(results, list(VOTES)), samples

    def report(self) -> Report:
        gain = change_in_share(self._gains[1], self._gains[-1], self._magicore.accuracy.n)
        hard = share(self._routes["hard"]["questions"], self._magicore.done)
        return Report(
            values=self._values(gain, hard),
            headline=[
                *(Figure(LABELS[n], t.accuracy, "percent") for n, t in self._methods.items()),
                Figure("Gain over self-consistency", gain, "percent"),
                Figure("Hard questions", hard, "percent"),
            ],
            sections=self._sections(),
            notes=self._notes(),
            facets=["route", "right", "refining", "rounds"],
            view=self._view,
        )

    def _add(self, item: Item) -> None:
        attempt, gold = attempt_of(item), item.input["gold"]
        for name, rights in right_by_samples(attempt, gold, self._sizes).items():
            self._right_by_size.update(
                (name, n) for n, r in zip(self._sizes, rights, strict=True) if r
            )
        made = Counter([c.round for c in attempt.chains] + [lost.round for lost in attempt.dropped])
        samples = 0
        for round in range(self._settings.iterations + 1):
            samples += made[round]
            gate = attempt.gates[min(round, len(attempt.gates) - 1)]
            self._by_round[round].update(right=int(same_answer(gate.answer, gold)), samples=samples)
        methods = item.output["methods"]
        self._routes["hard" if item.output["hard"] else "easy"].update(
            questions=1,
            before=int(methods["weighted_self_consistency"]["right"]),
            after=int(methods["magicore"]["right"]),
        )
        self._gains[methods["magicore"]["right"] - methods["self_consistency"]["right"]] += 1
        self._counts.update(
            {_effect(methods): 1},
            chains=len(attempt.chains),
            dropped=len(attempt.dropped),
            cut=sum(chain.finish == "length" for chain in attempt.chains),
            uncalibrated=int(attempt.calibration is None),
        )
        self._calibration = self._calibration or attempt.calibration
        self._first_drop = self._first_drop or next((lost.error for lost in attempt.dropped), "")

    def _values(self, gain: Estimate, hard: Estimate) -> dict[str, Any]:
        methods, rounds = self._methods, self._by_round.values()
        values = {
            "accuracy": {name: tally.accuracy.value for name, tally in methods.items()},
            "samples": {name: tally.sums["samples"] for name, tally in methods.items()},
            "tokens": {name: tally.sums["tokens"] for name, tally in methods.items()},
            "methods": {name: tally.as_dict() for name, tally in methods.items()},
            "gain_over_self_consistency": gain,
            "accuracy_by_iteration": [self._magicore.share(r["right"]).value for r in rounds],
            "accuracy_by_samples": {
                name: {str(size): accuracy.value for size, accuracy in self._curve(name)}
                for name in VOTES
            },
            "hard_share": hard.value,
            **{
                route: {
                    "questions": counts["questions"],
                    "accuracy_before": share(counts["before"], counts["questions"]).value,
                    "accuracy": share(counts["after"], counts["questions"]).value,
                }
                for route, counts in self._routes.items()
            },
            "fixed": self._counts["fixed"],
            "broken": self._counts["broken"],
            "dropped_chains": self._counts["dropped"],
            "cut_chains": self._counts["cut"],
            "calibration": asdict(self._calibration) if self._calibration else "none",
            "uncalibrated_questions": self._counts["uncalibrated"],
            "scorers": {role: self._scorer(role) for role in ("outcome", "process")},
        }
        if self._equal:
            tallies = {name: tally.as_dict() for name, tally in self._equal.items()}
            values["equal_calls"] = {"samples": self._equal_samples, "methods": tallies}
        return values

    def _scorer(self, role: str) -> Any:
        return self._fingerprint[f"{role} scorer"]

    def _curve(self, name: str) -> list[tuple[float, Estimate]]:
        return [(n, self._magicore.share(self._right_by_size[name, n])) for n in self._sizes]

    def _sections(self) -> list[Section]:
        done, accuracy = self._magicore.done, self._magicore.share
        if not done:
            return []
        rounds = self._by_round
        curves = {LABELS[name]: self._curve(name) for name in VOTES}
        for name, tally in self._equal.items():
            if self._equal_samples > self._settings.samples:
                curves[LABELS[name]].append((self._equal_samples, tally.accuracy))
        by_samples = {r["samples"] / done: accuracy(r["right"]) for r in rounds.values()}
        curves[LABELS["magicore"]] = list(by_samples.items())
        labelled = {LABELS[name]: tally for name, tally in self._methods.items()}
        labelled |= {f"{LABELS[name]}, equal calls": tally for name, tally in self._equal.items()}
        return [
            Table(
                "Methods, with their mean use for one question",
                ["method", "accuracy", "no answer", "samples", "calls", "scorer calls", "tokens"],
                [
                    [
                        label,
                        tally.accuracy.value,
                        tally.sums["abstentions"],
                        *map(tally.mean, ("samples", "calls", "scorer_calls")),
                        round(tally.mean("tokens") or 0),
                    ]
                    for label, tally in labelled.items()
                ],
                format=["number", "percent", "number", "number", "number", "number", "number"],
            ),
            Lines(
                "Accuracy against samples",
                curves,
                x_label="samples for one question",
                format="percent",
                terminal=False,
            ),
            Lines(
                "Accuracy against iterations",
                {LABELS["magicore"]: [(n, accuracy(r["right"])) for n, r in rounds.items()]},
                x_label="rounds of refining",
                format="percent",
            ),
            Table(
                "Easy and hard questions",
                ["route", "questions", "right before refining", "right after"],
                [
                    [route, c["questions"], c["before"], c["after"]]
                    for route, c in self._routes.items()
                ],
            ),
        ]

    def _notes(self) -> list[str]:
        counts, notes = self._counts, []
        scorers = [self._scorer("outcome"), self._scorer("process")]
        if self._magicore.done:
            notes.append(
                f"Refining fixed {count(counts['fixed'], 'answer')} and broke {counts['broken']}."
            )
        if any(scorer and scorer["kind"] == "JudgeScorer" for scorer in scorers):
            notes.append("A model as judge stands in for the paper's trained reward models.")
        if None in scorers:
            notes.append("This is a variant with one scorer; the paper uses both.")
        if counts["uncalibrated"]:
            notes.append(
                f"{count(counts['uncalibrated'], 'question')} had no calibration, so the gate "
                "tested only confidence and may have refined more."
            )
        if self._magicore.errors:
            notes.append(
                f"Counted as not right: {count(self._magicore.errors, 'failed question')}."
            )
        if self._pending and self._magicore.done:
            notes.append(
                f"Left out: {count(self._pending, 'unfinished question')}. Easy ones finish "
                "first, so these figures may be too high."
            )
        if counts["dropped"]:
            notes.append(
                f"Dropped {count(counts['dropped'], 'chain')}; the first: {self._first_drop}"
            )
        if counts["cut"]:
            notes.append(
                f"{counts['cut']:,} of {counts['chains']:,} chains were cut by --max-tokens."
            )
        return notes

    def _view(self, item: Item) -> ItemView:
        output, methods = item.output, dict(item.output["methods"])
        question, gold = item.input["problem"]["question"], item.input["gold"]
        entries = [Entry("question", question, note=f"gold answer: {gold}")]
        entries += transcript(attempt_of(item))
        baseline = self._self_refine.get(item.id) if self._self_refine else None
        if baseline and baseline.status == "done":
            methods |= baseline.output["methods"]
            entries += transcript(attempt_of(baseline), "Self-refine chain")
        cells = {
            "question": question,
            "gold": gold,
            "answer": output["answer"],
            "right": output["right"],
            "route": "hard" if output["hard"] else "easy",
            "rounds": output["rounds"],
            "refining": _effect(methods),
            **{name: graded["right"] for name, graded in methods.items() if name != "magicore"},
        }
        return ItemView(cells, entries)


def _effect(methods: dict[str, Any]) -> str:
    """What refining did to the weighted vote, which is the answer before any round."""
    before, after = methods["weighted_self_consistency"]["right"], methods["magicore"]["right"]
    return "no change" if before == after else "fixed" if after else "broken"
