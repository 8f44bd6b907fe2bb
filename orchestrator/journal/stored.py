"""A stored run as plain data, for commands and reports, which do not have its flow."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from orchestrator.journal.decoding import Decoder
from orchestrator.journal.history import History, owner_of, read_stop, scope_of
from orchestrator.journal.records import Record, read_definitions
from orchestrator.journal.schema import read_records
from orchestrator.journal.store import Row, RunInfo
from orchestrator.runtime.markers import DROP
from orchestrator.runtime.question import Question
from orchestrator.runtime.result import Stop
from orchestrator.runtime.usage import NO_USAGE, Usage


@dataclass(frozen=True, slots=True)
class StoredStep:
    """A finished activation."""

    index: int
    """What `flow.fork(at=)` takes."""
    node: str
    key: str
    parent: str | None
    """The key of the activation that it ran inside."""
    started: float
    """Seconds since 1970."""
    seconds: float
    output: Any
    targets: Sequence[str]
    """Where its output and its sends went."""
    usage: Usage
    leaf: bool


@dataclass(frozen=True, slots=True)
class StoredEffect:
    """An effect's outcome, or a question's answer."""

    name: str
    """For an answer, the question's prompt."""
    result: Any
    error: str | None = None
    rejected: bool = False
    is_answer: bool = False


@dataclass(frozen=True, slots=True)
class StoredRun:
    """An instance is a dict of its fields here, less those of ours that are at their default.

    A chat is a `Trail` of such dicts, which the steps share; `to_plain` makes lists of it.
    """

    info: RunInfo
    input: Any
    output: Any
    """None unless the run completed."""
    last: Any
    stop: Stop | None
    """None if the run is running, or has crashed."""
    usage: Usage
    seconds: float
    questions: Sequence[Question]
    """Those that are open."""
    topology: Mapping[str, Any]
    routes: Sequence[tuple[str, Sequence[str]]]
    """Where START and IDLE sent the top graph's messages."""
    trace_ids: Sequence[str]
    steps: Sequence[StoredStep]
    effects: Mapping[str, Sequence[StoredEffect]]
    """By the key of their activation, in order."""
    unfinished: Mapping[str, str]
    """The node of each activation that spent, asked or failed, and did not finish, by its key."""


def stored_run(info: RunInfo, rows: Sequence[Row], inherited: Sequence[bytes]) -> StoredRun:
    records = read_records(rows)
    history = History(records)
    decode = Decoder(read_definitions([*inherited, *(row[0] for row in rows)]).stored).decode
    usages: defaultdict[str, Usage] = defaultdict(lambda: NO_USAGE)
    for charge in history.charges.values():
        usages[charge["key"]] += Usage.from_dict(charge["usage"] or {})

    def step(index: int, record: Record) -> StoredStep:
        key, output = record["key"], decode(record["output"])
        return StoredStep(
            index,
            record["node"],
            key,
            owner_of(scope_of(key)) if "/" in key else None,
            record["time"],
            record["seconds"],
            None if output is DROP else output,
            [*record.get("to", ()), *(name for name, _ in record.get("sends", ()))],
            usages[key],
            not record.get("container"),
        )

    finished = [record for record in records if record["kind"] == "step"]
    top = history.scopes.get("", {}).values()
    outputs = (decode(record["output"]) for record in reversed(top) if "output" in record)
    last = next((output for output in outputs if output is not DROP), decode(history.input))
    end, progress = history.ends.get(""), history.progress()
    completed = end is not None and info.status == "completed"
    effects, active = _doings(records, decode)
    finished_keys = {record["key"] for record in finished}
    return StoredRun(
        info,
        decode(history.input),
        decode(end.get("output", end.get("last"))) if end and completed else None,
        last,
        None if end is None else read_stop(end),
        progress.usage,
        progress.seconds,
        [] if completed else list(history.open.values()),
        history.topology,
        [(record["node"], record["to"]) for record in top if record["kind"] == "route"],
        [part["span"][0] for part in history.parts if "span" in part],
        [step(index, record) for index, record in enumerate(finished)],
        effects,
        {key: node for key, node in active.items() if key not in finished_keys},
    )


def _doings(
    records: Sequence[Record], decode: Callable[[Any], Any]
) -> tuple[dict[str, list[StoredEffect]], dict[str, str]]:
    """By key: an activation's effects and answers, and its node if it spent, asked or failed."""
    effects: dict[str, list[StoredEffect]] = {}
    nodes: dict[str, str] = {}
    asked: dict[str, tuple[str, str]] = {}
    for record in records:
        key, kind = record.get("key", ""), record["kind"]
        if kind in ("spend", "fail"):
            nodes[key] = record["node"]
        elif kind == "question":
            question = record["question"]
            nodes[key], asked[question["id"]] = question["node"], (key, question["prompt"])
        elif kind == "answer" and record["id"] in asked:
            key, prompt = asked[record["id"]]
            answer = StoredEffect(prompt, record["answer"], is_answer=True)
            effects.setdefault(key, []).append(answer)
        elif kind == "effect" and not record.get("cancelled"):
            error, rejected = record.get("error", {}).get("text"), record.get("rejected", False)
            effect = StoredEffect(record["name"], decode(record.get("result")), error, rejected)
            effects.setdefault(key, []).append(effect)
    return effects, nodes
