"""Each stage of a fine-tuning against the one before, judged on the held-out tasks."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from orchestrator import END, START, Flow, Graph, Result, to_plain
from orchestrator.cli import playable
from orchestrator.graphs.camel.judge import AnswerPair, PairVerdict, judge_both_orders
from orchestrator.graphs.camel.study import Json
from orchestrator.graphs.study import (
    Entry,
    Item,
    ItemView,
    Recipe,
    Report,
    Results,
    Study,
    StudyRun,
    Table,
)
from orchestrator.graphs.training import free_memory
from orchestrator.nodes import model

_OUTCOMES = {"draw": "draw", "a": "earlier", "b": "later", "invalid": "invalid"}


@playable
def build_answerer(llm: Json) -> Flow[str, str]:
    answering = model(**llm)

    async def answer(task: str) -> str:
        return (await answering.complete(task, temperature=0)).text.strip()

    g = Graph[str, str]("camel answer")
    g.path(START, answer, END)
    return g.build()


@playable
def build_judge(judge: Json) -> Flow[AnswerPair, PairVerdict]:
    return judge_both_orders(model(**judge))


def progression_study(
    models: Mapping[str, Json], tasks: Mapping[str, Sequence[str]], judge: Json
) -> Study:
    """`models` holds the arguments of `model()` by stage, in order. `tasks` are by domain."""
    questions = [
        {"id": f"{domain} {number}", "domain": domain, "task": task}
        for domain, listed in tasks.items()
        for number, task in enumerate(listed, 1)
    ]

    async def conduct(run: StudyRun) -> Report:
        answers = {}
        for number, (stage, llm) in enumerate(models.items()):
            answered = await run.stage(
                Recipe(build_answerer, llm=llm),
                questions,
                name=f"answers-{number}",
                id=lambda row: row["id"],
                message=lambda row: row["task"],
            )
            answers[stage] = {item.id: item.output for item in answered.done()}
            free_memory()
        pairs = [
            {**row, "stage": later, "earlier": answers[earlier][key], "later": answers[later][key]}
            for earlier, later in pairwise(models)
            for row in questions
            if (key := row["id"]) in answers[earlier] and key in answers[later]
        ]
        judged = await run.stage(
            Recipe(build_judge, judge=judge),
            pairs,
            id=lambda row: f"{row['stage']}: {row['id']}",
            message=lambda row: AnswerPair(row["task"], row["earlier"], row["later"]),
            record=_record,
        )
        return _report(judged, list(models)[1:], list(tasks))

    return Study("camel train", conduct, settings={"models": models, "judge": judge})


def _record(_: Json, result: Result[PairVerdict]) -> dict[str, Any]:
    return {"winner": _OUTCOMES[result.output.winner], "verdict": to_plain(result.output)}


def _report(judged: Results, stages: Sequence[str], domains: Sequence[str]) -> Report:
    seen = Counter((i.input["stage"], i.input["domain"], i.output["winner"]) for i in judged.done())
    counts = {
        stage: {d: {won: seen[stage, d, won] for won in _OUTCOMES.values()} for d in domains}
        for stage in stages
    }
    rows: list[list[Any]] = [
        [stage, d, *counts[stage][d].values()] for stage in stages for d in domains
    ]
    columns = ["Stage", "Tasks of", "Draws", "Earlier wins", "Later wins", "No verdict"]
    notes = ["These are a judge's preferences, not rates of success."]
    if invalid := sum(n for (*_, won), n in seen.items() if won == "invalid"):
        notes.append(f"The judge gave no scores for {invalid:,} pairs; name a stronger --judge.")
    return Report(
        values={"comparisons": counts},
        sections=[Table("Each stage against the one before", columns, rows)],
        notes=notes,
        facets=["stage", "domain", "winner"],
        view=_view,
    )


def _view(item: Item) -> ItemView:
    pair, verdict = item.input, item.output["verdict"]
    cells = {name: pair[name] for name in ("stage", "domain", "task")}
    said = [Entry(name, pair[name]) for name in ("task", "earlier", "later")]
    orders = {"earlier": verdict["a_first"], "later": verdict["b_first"]}
    said += [Entry(f"judge, {first} first", order["reply"]) for first, order in orders.items()]
    return ItemView({**cells, "winner": item.output["winner"]}, said)
