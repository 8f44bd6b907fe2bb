"""The page of one run."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import anyio

from orchestrator.errors import InputError
from orchestrator.files import StrPath
from orchestrator.report import doings
from orchestrator.report.graph import Pair, draw
from orchestrator.report.page import HUES, clipped, write_page
from orchestrator.report.reading import Reader, result_text, value_characters, whole
from orchestrator.runtime.usage import NO_USAGE

if TYPE_CHECKING:
    from orchestrator.flow import JournalLike
    from orchestrator.journal.stored import StoredEffect, StoredRun, StoredStep

JAEGER_URL = "http://127.0.0.1:16686"
MAX_STEPS = 50_000
MAX_NODES_LISTED = 500

_UNENDED = {
    "running": "The run was still going when this page was written.",
    "crashed": "Its process ended before the run did. A resume goes on from the last step.",
    "queued": "The run waits for a worker.",
}


@dataclass
class _Node:
    id: int
    name: str
    nested: bool
    usage: dict[str, Any]
    steps: int = 0
    seconds: float = 0

    @property
    def hue(self) -> int:
        return self.id % HUES


async def write_run_report(
    run_id: str,
    path: StrPath,
    *,
    journal: JournalLike,
    jaeger_url: str | None = None,
    facts: Mapping[str, object] | None = None,
) -> Path:
    """Write a stored run as one HTML file, however it ended. It needs none of the run's code.

    The link to its trace goes to `jaeger_url`, else `ORCHESTRATOR_JAEGER_URL`, else a Jaeger on
    this machine. `facts` are listed beside the reason for its end.
    """
    from orchestrator.journal.journal import using  # drawing a flow needs no journal

    async with using(journal, create=False) as opened:
        run = await opened.read(run_id)
    return await anyio.to_thread.run_sync(write_run_page, run, path, jaeger_url, facts)


def write_run_page(
    run: StoredRun,
    path: StrPath,
    jaeger_url: str | None = None,
    facts: Mapping[str, object] | None = None,
) -> Path:
    info, taken = run.info, _edges_taken(run)
    in_flight = _in_flight(run, taken)
    nodes = _nodes(run, in_flight)
    status = "crashed" if info.status == "running" and not info.alive else info.status
    completed = status == "completed"
    result = run.output if completed else run.last
    text = result_text(result)
    listed = sorted(nodes.values(), key=lambda node: (-node.usage["tokens"], not node.steps))
    return write_page(
        Path(path),
        "run",
        ["timeline.js", "run.js"],
        run=run,
        status=status,
        reason=clipped(_reason(run, status)),
        facts=facts or {},
        questions=[
            (asked, None if asked.payload is None else whole(asked.payload))
            for asked in run.questions
        ],
        result={"text": text, "json": whole(result) if text is None else None},
        leaves=sum(step.leaf for step in run.steps),
        usage=run.usage.as_dict(),
        traces=_trace_links(run.trace_ids, jaeger_url),
        graph=draw(run.topology, taken, _marks(run, nodes, taken, in_flight)),
        nodes=sorted(listed[:MAX_NODES_LISTED], key=lambda node: node.id),
        nodes_left_out=max(0, len(nodes) - MAX_NODES_LISTED),
        steps_left_out=max(0, len(run.steps) - MAX_STEPS),
        data=_data(run, nodes, in_flight),
    )


def _nodes(run: StoredRun, in_flight: set[str]) -> dict[str, _Node]:
    """The graph's own nodes, each followed by those that ran inside it."""
    drawn = [node["name"] for node in run.topology["nodes"] if node["kind"] != "terminal"]
    families: dict[str, dict[str, None]] = {name: {} for name in drawn}
    by_key = {step.key: step for step in run.steps}
    for step in sorted(run.steps, key=lambda step: step.started):
        if (around := _around(step, by_key, in_flight)) and around[-1] in families:
            families[around[-1]][step.node] = None
    names = [name for top, inside in families.items() for name in (top, *inside)]
    nested = set(names) - set(drawn)
    names += [step.node for step in run.steps] + [*run.unfinished.values(), *run.usage.by_node]
    nodes = {
        name: _Node(id, name, name in nested, run.usage.by_node.get(name, NO_USAGE).as_dict())
        for id, name in enumerate(dict.fromkeys(names))
    }
    for step in run.steps:
        nodes[step.node].steps += 1
        nodes[step.node].seconds += step.seconds
    return nodes


def _around(step: StoredStep, by_key: Mapping[str, StoredStep], in_flight: set[str]) -> list[str]:
    """The nodes that a step ran inside, innermost first."""
    names = []
    while step.parent is not None and step.parent in by_key:
        step = by_key[step.parent]
        names.append(step.node)
    # A container that never finished has no record, but it may be the only one that it can be.
    return [*names, *in_flight] if step.parent is not None and len(in_flight) == 1 else names


def _in_flight(run: StoredRun, taken: Counter[Pair]) -> set[str]:
    """The graph's nodes that were sent more messages than they finished with."""
    joins = {(e["source"], e["target"]) for e in run.topology["edges"] if e["kind"] == "join"}
    sent, joined = Counter[str](), Counter[str]()
    for (source, target), times in taken.items():
        if (source, target) in joins:
            joined[target] = max(joined[target], times)
        else:
            sent[target] += times
    finished = Counter(step.node for step in run.steps if step.parent is None)
    drawn = {node["name"] for node in run.topology["nodes"] if node["kind"] != "terminal"}
    return drawn & (sent + joined - finished).keys()


def _edges_taken(run: StoredRun) -> Counter[Pair]:
    routes = [*run.routes, *((s.node, s.targets) for s in run.steps if s.parent is None)]
    return Counter((source, target) for source, targets in routes for target in targets)


def _marks(
    run: StoredRun, nodes: Mapping[str, _Node], taken: Counter[Pair], in_flight: set[str]
) -> dict[str, Any]:
    reached = {name for pair in taken for name in pair}
    marks = {}
    for name in (node["name"] for node in run.topology["nodes"]):
        node = nodes.get(name)
        classes = [] if node is None else [f"hue-{node.hue}"]
        if name not in reached:
            classes.append("unreached")
        elif name in in_flight:
            classes.append("unfinished")
        if (
            run.stop
            and run.stop.kind == "failed"
            and (run.stop.node == name or in_flight == {name})
        ):
            classes.append("failed")
        marks[name] = {"id": None if node is None else node.id, "classes": " ".join(classes)}
    return marks


def _reason(run: StoredRun, status: str) -> str:
    if status in _UNENDED or run.stop is None:
        return _UNENDED.get(status, run.info.reason)
    ends = [s.node for s in run.steps if s.parent is None and "END" in s.targets]
    if status != "completed" or not ends:
        return run.stop.reason
    ways = [
        e["label"] for e in run.topology["edges"] if (e["source"], e["target"]) == (ends[-1], "END")
    ]
    condition = f" by the edge \u201c{ways[0]}\u201d" if len(ways) == 1 and ways[0] else ""
    return f"The output of {ends[-1]} reached END{condition}."


def _trace_links(trace_ids: Sequence[str], jaeger_url: str | None) -> dict[str, str]:
    base = jaeger_url or os.environ.get("ORCHESTRATOR_JAEGER_URL") or JAEGER_URL
    if not base.lower().startswith(("http://", "https://")):
        raise InputError("Jaeger's address must start with http:// or https://")
    return {id: f"{base.rstrip('/')}/trace/{quote(id)}" for id in trace_ids if id.strip("0")}


def _data(run: StoredRun, nodes: Mapping[str, _Node], in_flight: set[str]) -> dict[str, Any]:
    reader = Reader(value_characters(min(len(run.steps), MAX_STEPS)))
    given = reader.read_input(run.input)
    return {
        "nodes": list(nodes),
        "hues": HUES,
        "input": vars(given),
        "steps": list(_steps(run, nodes, in_flight, reader)),
        "unfinished": [
            {"node": nodes[name].id, "said": doings.cards(run.effects[key]), "value": ""}
            for key, name in run.unfinished.items()
            if key in run.effects
        ],
    }


def _said(new: list[doings.Card], effects: Sequence[StoredEffect]) -> list[doings.Card]:
    """A message has its own tool calls. For other outputs, the effects tell what happened."""
    if not effects:
        return new
    if messages := [card for card in new if "speaker" in card]:
        texts = {card["text"] for card in messages}
        answers = doings.cards([effect for effect in effects if effect.is_answer])
        return [card for card in answers if card["text"] not in texts] + messages
    done = doings.cards(effects)
    return done if any("text" in card for card in done) else done + new


def _steps(
    run: StoredRun, nodes: Mapping[str, _Node], in_flight: set[str], reader: Reader
) -> Iterator[dict[str, Any]]:
    by_key = {step.key: step for step in run.steps}
    began = min((step.started for step in run.steps), default=0)
    half, total = MAX_STEPS // 2, len(run.steps)
    for step in run.steps:
        usage = step.usage
        reading = reader.read(step.output, step.node if step.leaf else None, called=usage.calls > 0)
        if half <= step.index < total - half:
            continue
        details = {
            "inside": [nodes[name].id for name in _around(step, by_key, in_flight)],
            "container": not step.leaf,
            "to": step.targets,
            "tokens": usage.tokens,
            "cost": usage.cost,
            "said": _said(reading.said, run.effects.get(step.key, ())),
        }
        yield {
            "index": step.index,
            "node": nodes[step.node].id,
            "start": round(step.started - began, 6),
            "seconds": round(step.seconds, 6),
            "value": reading.value,
        } | {name: detail for name, detail in details.items() if detail}
