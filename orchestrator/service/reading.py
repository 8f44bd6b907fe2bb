"""What a supervisor asks of its journal. Functions that take a store run in the store's thread."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from orchestrator.events import Message
from orchestrator.journal.encoding import Definitions
from orchestrator.journal.history import History
from orchestrator.journal.recording import Recording
from orchestrator.journal.records import Log, column_text, from_bytes
from orchestrator.journal.sessions import load_records
from orchestrator.journal.store import (
    POSITION_BITS,
    UNFINISHED,
    Lease,
    Row,
    RunInfo,
    Store,
    UnknownRunError,
)
from orchestrator.journal.worker import Worker
from orchestrator.runtime.question import Question
from orchestrator.runtime.result import Result
from orchestrator.runtime.run import Run
from orchestrator.service.publishing import EVENT_PREFIX

PAGE_EVENTS = 128
PAGE_BYTES = 64 * 2**10  # or one event that is larger
TAG = "supervisor"
"""Marks the runs that a supervisor started, which alone are resumed unasked."""
CANCELLING = "a caller has asked to cancel it"
"""The `reason` of a running run, by which one replica tells another."""

_FIRST = f"(number << {POSITION_BITS})"
_SIZE = (
    f"(SELECT max(id) FROM records WHERE id >= {_FIRST} AND id < ((number + 1) << {POSITION_BITS}))"
    f" - {_FIRST} + 1"
)


class RunState(BaseModel):
    """Where a run stands, ready to be sent as JSON."""

    model_config = ConfigDict(frozen=True)

    run_id: str
    status: str = Field(description='"running", or the kind of its stop.')
    reason: str
    output: Message = Field(description="None unless the run completed.")
    questions: list[Question] = Field(description="Those that wait for an answer.")
    usage: dict[str, Any]


class Mark(NamedTuple):
    """Changes whenever a run has news."""

    status: str
    size: int


@dataclass(frozen=True, slots=True)
class Page:
    info: RunInfo
    size: int
    events: Sequence[tuple[int, bytes]]
    has_more: bool
    last_record: bytes | None
    """Given only if the run is over, and no event follows these."""

    @property
    def mark(self) -> Mark:
        return Mark(self.info.status, self.size)


def is_over(status: str) -> bool:
    return status not in (*UNFINISHED, "suspended")


def info_of(flow: str, run_id: str, store: Store) -> RunInfo:
    """The error is for clients, so it does not say where the journal is."""
    found = store.select("id = ? AND flow = ?", run_id, flow) if run_id.isprintable() else []
    if not found:
        raise UnknownRunError(f"there is no run {run_id!r:.80} of {flow!r}")
    return found[0]


def marks(numbers: Collection[int], store: Store) -> dict[int, Mark]:
    listed = ", ".join(map(str, numbers))
    rows = store.query(f"SELECT number, status, {_SIZE} FROM runs WHERE number IN ({listed})")
    return {number: Mark(status, size) for number, status, size in rows}


def page(flow: str, run_id: str, after: int, limit: int, store: Store) -> Page:
    # The status is read first: if it says that the run is over, all its records are there.
    info = info_of(flow, run_id, store)
    sizes = store.query(f"SELECT {_SIZE} FROM runs WHERE number = ?", info.number)
    size, first = (sizes and sizes[0][0]) or 0, info.number << POSITION_BITS
    among = f"FROM records WHERE id > ? AND id <= ? AND substr(body, 1, {len(EVENT_PREFIX)}) = ?"
    start = first + min(after, size)
    lengths = store.query(
        f"SELECT id, length(body) {among} ORDER BY id LIMIT {limit}",
        *(start, first + size - 1, EVENT_PREFIX),
    )
    rows = []
    if lengths:
        totals = list(accumulate(length for _, length in lengths))
        end = lengths[max(0, bisect(totals, PAGE_BYTES) - 1)][0]
        rows = store.query(f"SELECT id, body {among} ORDER BY id", start, end, EVENT_PREFIX)
    has_more = len(rows) < len(lengths) or len(rows) == limit
    last = store.last_record(info) if size and is_over(info.status) and not has_more else None
    return Page(info, size, [(id - first, body) for id, body in rows], has_more, last)


def is_announced(last_record: bytes) -> bool:
    """Whether the run's end came with an event, as it does only from a supervisor."""
    return bool(from_bytes(last_record).get("announced"))


def orphans(flow: str, store: Store) -> list[RunInfo]:
    running = store.select("status = 'running' AND flow = ? ORDER BY number", flow)
    return [run for run in running if TAG in run.tags and not run.alive]


def unfinished_turn(conversation: str, store: Store) -> RunInfo | None:
    last = store.last_turn(conversation)
    return last if last is not None and last.status == "running" and TAG in last.tags else None


def ask_to_cancel(run_id: str, store: Store) -> None:
    store.query(
        "UPDATE runs SET reason = ? WHERE id = ? AND status = 'running'", CANCELLING, run_id
    )


def asked_to_cancel(store: Store) -> list[str]:
    rows = store.query("SELECT id FROM runs WHERE status = 'running' AND reason = ?", CANCELLING)
    return [run_id for [run_id] in rows]


def give_up(run_id: str, reason: str, store: Store) -> None:
    """Fail a run that has no owner and cannot go on, so that nobody waits for it."""
    info = store.info(run_id, lock=True)
    if info.status == "running" and not info.alive:
        change = "UPDATE runs SET status = 'failed', reason = ? WHERE number = ?"
        store.query(change, column_text(reason), info.number)


def whole(flow: str, run_id: str, store: Store) -> tuple[RunInfo, list[Row], list[bytes]]:
    info = info_of(flow, run_id, store)
    return info, store.read(info), store.inherited(info)


@dataclass(frozen=True, slots=True)
class Outcome:
    """A stored run, with its messages as the flow's own classes."""

    info: RunInfo
    result: Result[Any]
    questions: list[Question]

    @classmethod
    def of(
        cls, run: Run, worker: Worker, info: RunInfo, rows: list[Row], inherited: list[bytes]
    ) -> Outcome:
        log = Log(worker, Lease(run.id), Definitions())
        rows = [row for row in rows if not row[1].startswith(EVENT_PREFIX)]
        history = History(load_records(run, log, info, rows, inherited))
        # A run that failed because its journal did, or that is still running, has no end.
        end = history.ends.get("")
        if end is None or end["stop"]["kind"] != info.status:
            end = {
                "stop": {"kind": info.status, "reason": info.reason, "node": None, "questions": []}
            }
        result = Recording(run, log, history).result_at(run, end)
        return cls(info, result, [] if is_over(info.status) else list(history.open.values()))

    def state(self) -> RunState:
        stop = self.result.stop
        return RunState(
            run_id=self.info.run_id,
            status=self.info.status,
            reason=stop.reason,
            output=self.result.output if stop.kind == "completed" else None,
            questions=self.questions,
            usage=self.result.usage.as_dict(),
        )
