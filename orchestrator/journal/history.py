"""A run's records, indexed for a resume or a replay."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from orchestrator.journal.records import Record
from orchestrator.runtime.question import Question
from orchestrator.runtime.recorder import Progress
from orchestrator.runtime.result import Stop
from orchestrator.runtime.usage import Tally, Usage


def scope_of(key: str) -> str:
    return key[: key.rfind("/") + 1]


def enclosing(key: str) -> Iterator[str]:
    """The prefixes of the scopes that a key lies in, innermost first."""
    while key := scope_of(key):
        yield key
        key = key[:-1]


def owner_of(prefix: str) -> str:
    """The key of the activation that a scope runs inside."""
    scope = scope_of(prefix[:-1])
    if prefix.endswith("!/"):
        return owner_of(scope)
    return scope + prefix[len(scope) : -1].partition("~")[0]


def write_stop(stop: Stop) -> Record:
    return asdict(stop)


def read_stop(end: Record) -> Stop:
    stop = end["stop"]
    questions = tuple(Question(**question) for question in stop["questions"])
    return Stop(stop["kind"], stop["reason"], stop["node"], questions)


class History:
    """A *part* is one stretch of running, from the start or a resume. Each record gets its part."""

    def __init__(self, records: Sequence[Record]) -> None:
        self.size = len(records)
        self.start: Record = {}
        self.parts: list[Record] = []
        self.limits: dict[str, float] = {}
        self.topology: dict[str, Any] = {}
        self.steps: dict[str, Record] = {}
        self.scopes: defaultdict[str, dict[str, Record]] = defaultdict(dict)
        """Steps, and the routes of START and IDLE, by scope and key, in order of decision."""
        self.touched: set[str] = set()
        """The keys of the activations that have a record, or have one inside them."""
        self.containing: set[str] = set()
        self.inputs: dict[str, list[str]] = {}
        self.edits: dict[str, Any] = {}
        self.retries: defaultdict[str, list[Record]] = defaultdict(list)
        self.timeouts: defaultdict[str, list[Record]] = defaultdict(list)
        self.failures: dict[str, Record] = {}
        self.effects: defaultdict[str, list[Record]] = defaultdict(list)
        self.charges: dict[int, Record] = {}
        self.questions: dict[str, Question] = {}
        self.open: dict[str, Question] = {}
        self.answers: dict[str, Any] = {}
        self.ends: dict[str, Record] = {}
        self.sent_trails: set[str] = set()
        """The names of the trails that stored events have carried."""
        self.fruitless_parts = 0
        """How many parts have begun since the last piece of work or the last orderly end."""
        self._seconds = self._clock = 0.0
        self._steps: Counter[str] = Counter()
        self._tallies: defaultdict[str, Tally] = defaultdict(Tally)
        for position, record in enumerate(records):
            self._take(position, record)
        self._add_up()
        self.input, self.seed, self.nonce = (self.start[k] for k in ("input", "seed", "nonce"))

    def _take(self, position: int, record: Record) -> None:
        record["part"] = len(self.parts)
        key = record.get("key", "")
        if record["kind"] in ("step", "answer", "end") or "result" in record:
            self.fruitless_parts = 0
        match record["kind"]:
            case "event":
                self.sent_trails.update(record.get("trails", ()))
            case "start":
                self.start = record
                self._take_settings(record)
            case "part":
                self.parts.append(record)
                self.fruitless_parts += 1
                self._take_settings(record)
                self.ends.pop("", None)
                self._clock = record["time"]
            case "step" | "route":
                self._take_step(key, record)
            case "items":
                self.inputs[key] = record["inputs"]
                return
            case "edit":
                self.edits[key] = record["message"]
                return
            case "retry":
                self.retries[key].append(record)
            case "timeout":
                self.timeouts[key].append(record)
            case "fail":
                self.failures[key] = record
            case "effect":
                self.effects[record["id"]].append(record)
            case "spend":
                self.charges[record.get("ticket", -position)] = record
            case "question":
                question = Question(**record["question"])
                self.questions[question.id] = self.open[question.id] = question
            case "answer":
                self.answers[record["id"]] = record["answer"]
                self.open.pop(record["id"], None)
            case "end":
                self._take_end(key, record)
                return
        if key:
            self.touched.add(key)
            self.touched.update(map(owner_of, enclosing(key)))

    def _take_settings(self, record: Record) -> None:
        self.limits |= {
            kind: float(x) if isinstance(x, str) else x for kind, x in record["limits"].items()
        }
        self.topology = record.get("graph", self.topology)

    def _take_step(self, key: str, record: Record) -> None:
        scope = self.scopes[scope_of(key)]
        scope.pop(key, None)  # a quorum's loser that was tried again
        scope[key] = record
        self.containing.update(map(owner_of, enclosing(key)))
        if record["kind"] == "step":
            self.steps[key] = record
            finished = record["time"] + record["seconds"]
            self._seconds += max(0.0, finished - self._clock)
            self._clock = max(self._clock, finished)

    def _take_end(self, prefix: str, record: Record) -> None:
        stop = read_stop(record)
        self.ends[prefix] = record
        if not prefix:
            self._seconds = record.get("seconds", self._seconds)
            if stop.kind == "suspended":
                self.open = {question.id: question for question in stop.questions}

    def _add_up(self) -> None:
        for key, record in self.steps.items():
            if not record.get("container"):
                self._steps.update(_runs_around(key))
        for record in self.charges.values():
            if record["usage"] is not None:
                usage = Usage.from_dict(record["usage"])
                for prefix in _runs_around(record["key"]):
                    self._tallies[prefix].add(record["node"], record["model"], usage)

    def progress(self, prefix: str = "") -> Progress:
        """Of the whole run, or of the nested run with this prefix."""
        seconds = self.ends.get(prefix, {}).get("seconds", 0.0) if prefix else self._seconds
        tally = self._tallies.get(prefix) or Tally()
        return Progress(self._steps[prefix], seconds, tally.total())


def _runs_around(key: str) -> list[str]:
    return ["", *(prefix for prefix in enclosing(key) if prefix.endswith("!/"))]
