"""The two tables of a journal, and all that SQLite and Postgres do alike with them.

`runs` has a row for each run. `records` has a row for each record, whose id is the run's number
in the high bits and its position in the low ones: a run is one range, and needs no second index.
A store's methods block, and only its worker thread calls them.
"""

from __future__ import annotations

import json
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, TypeAlias

from orchestrator.errors import JournalError, RunBusyError

FORMAT = 1
POSITION_BITS = 32
UNFINISHED = ("queued", "running")
QUEUED = ("queued", "")  # a status and its reason

Row: TypeAlias = tuple[bytes | None, bytes]
"""A record's new definitions, and its body."""


class RunExistsError(JournalError):
    """The journal has a run with this id already."""


class UnknownRunError(JournalError):
    """The journal has no run with this id."""


class JournalUnavailableError(JournalError):
    """The journal's server cannot be reached. Its runs can be resumed once it is back."""

    fatal = True


class LeaseLostError(JournalError):
    """This process fell silent for too long, and another has taken its run."""


@dataclass(frozen=True, slots=True)
class RunInfo:
    """A stored run, in brief."""

    run_id: str
    flow: str
    status: str
    """Its stop's kind, "queued" for a worker, or "running". Running but not `alive`, it crashed."""
    reason: str
    created: datetime
    updated: datetime
    conversation: str | None
    tags: Mapping[str, Any]
    alive: bool
    """Whether a live process owns it now."""
    number: int = field(repr=False)


@dataclass(eq=False, slots=True)
class Lease:
    """The right to append to one run."""

    run_id: str
    number: int | None = None  # None until it is granted
    fence: int = 0  # grows with each owner
    position: int = 0  # of the next record
    error: JournalError | None = None  # once a write has failed no later one may leave a gap

    def lose(self) -> None:
        self.error = self.error or LeaseLostError(
            f"run {self.run_id!r} has been taken over, as this process was silent past its lease"
        )


@dataclass(slots=True)
class Write:
    lease: Lease
    rows: Sequence[Row] = ()
    status: tuple[str, str] | None = None  # and its reason
    release: bool = False


class Store(ABC):
    name: str
    """For messages. It holds no password."""
    owner: str
    """Stands for this store in the runs that it owns."""
    lock_rows = ""
    """What makes a SELECT lock its rows, where a write transaction does not lock them all."""

    def __init__(self) -> None:
        self.leases: dict[str, Lease] = {}

    @abstractmethod
    def open(self) -> None:
        """Connect, and make or check the tables."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def transaction(self, *, write: bool) -> AbstractContextManager[None]:
        """Commits durably at its end. Any fault of the database leaves it as a `JournalError`."""

    @abstractmethod
    def query(self, sql: str, *values: Any) -> list[Any]:
        """Run a statement whose placeholders are "?"."""

    @abstractmethod
    def insert(self, records: Sequence[tuple[int, bytes | None, bytes]]) -> None: ...

    @abstractmethod
    def announce(self) -> None:
        """Make sure that other processes can see that this owner is alive."""

    @abstractmethod
    def is_alive(self, owner: str) -> bool:
        """Whether another owner is."""

    def transact(
        self, work: Callable[[], None], leases: Sequence[Lease], *, write: bool, calls: bool
    ) -> None:
        """Do `work` in one transaction, which only appends unless it has `calls`.

        A store that loses its connection may do it again, with `leases` put back as they were.
        """
        with self.transaction(write=write):
            work()

    def tend(self) -> float | None:
        """Keep the leases alive. Gives the seconds until it must be called again, if ever."""
        return None

    def is_trusted(self) -> bool:
        """Whether no run can have been taken unnoticed. Any thread may ask."""
        return True

    def pulse(self, run_id: str) -> object:
        """Where an owner counts as alive for a while after its death: what changes if it lives."""
        return None

    def lock_conversation(self, conversation: str) -> None:  # noqa: B027
        """Keep others from starting a turn until the transaction ends."""

    def select(self, condition: str, *values: Any, lock: bool = False) -> list[RunInfo]:
        rows = self.query(
            "SELECT id, flow, status, reason, created, updated, conversation, tags, owner, number "
            f"FROM runs WHERE {condition} {self.lock_rows if lock else ''}",
            *values,
        )
        others = {row[8] for row in rows} - {None, self.owner}
        living = {owner for owner in others if self.is_alive(owner)}

        def info(row: Any) -> RunInfo:
            run_id, flow, status, reason, *times, conversation, tags, owner, number = row
            created, updated = (datetime.fromtimestamp(moment, UTC) for moment in times)
            alive = owner in living or (owner == self.owner and run_id in self.leases)
            known = conversation, json.loads(tags), alive, number
            return RunInfo(run_id, flow, status, reason, created, updated, *known)

        return [info(row) for row in rows]

    def info(self, run_id: str, *, lock: bool = False) -> RunInfo:
        if found := self.select("id = ?", run_id, lock=lock):
            return found[0]
        raise UnknownRunError(f"the journal {self.name} has no run {run_id!r}")

    def last_turn(self, conversation: str, *, completed: bool = False) -> RunInfo | None:
        status = "AND status = 'completed'" if completed else ""
        turns = self.select(f"conversation = ? {status} ORDER BY number DESC LIMIT 1", conversation)
        return turns[0] if turns else None

    def refuse_existing(self, run_id: str) -> None:
        if self.query("SELECT 1 FROM runs WHERE id = ?", run_id):
            raise RunExistsError(
                f"the journal {self.name} has a run {run_id!r} already; resume it, or choose "
                "another run_id"
            )

    def create(
        self, lease: Lease, flow: str, conversation: str | None, tags: str, rows: Sequence[Row]
    ) -> None:
        self.announce()
        now = time.time()
        made = self.query(
            "INSERT INTO runs (id, flow, status, reason, created, updated, conversation, tags, "
            "owner, fence) VALUES (?, ?, 'running', '', ?, ?, ?, ?, ?, 0) "
            "ON CONFLICT (id) DO NOTHING RETURNING number",
            *(lease.run_id, flow, now, now, conversation, tags, self.owner),
        )
        if not made:
            self.refuse_existing(lease.run_id)
        [[lease.number]] = made
        self.leases[lease.run_id] = lease
        self.append([Write(lease, rows)])

    def claim(self, lease: Lease, *, ended_too: bool = True) -> tuple[RunInfo, list[Row]]:
        """Take a run over, and give its records. A completed run is only read."""
        info = self.info(lease.run_id, lock=True)
        if info.status == "completed" or not (ended_too or info.status in UNFINISHED):
            return info, self.read(info)
        self._refuse_if_alive([info])
        if info.conversation is not None:
            self.lock_conversation(info.conversation)
            last = self.last_turn(info.conversation)
            if last is not None and last.number != info.number:
                raise JournalError(
                    f"run {info.run_id!r} cannot go on, as the conversation "
                    f"{info.conversation!r} has had a later turn, {last.run_id!r}; fork it instead"
                )
        rows = self.read(info)
        self.announce()
        [[lease.fence]] = self.query(
            "UPDATE runs SET owner = ?, status = ?, fence = fence + 1 WHERE number = ? "
            "RETURNING fence",
            self.owner,
            "running" if info.status == "queued" else info.status,
            info.number,
        )
        lease.number, lease.position = info.number, len(rows)
        if lease.run_id in self.leases:  # ours from before a pause, in which the run changed hands
            self.leases[lease.run_id].lose()
        self.leases[lease.run_id] = lease
        return info, rows

    def disown(self, run: RunInfo) -> None:
        """Keep a crashed run's owner from going on, should it only have been paused."""
        self.query("UPDATE runs SET owner = NULL, fence = fence + 1 WHERE number = ?", run.number)

    def append(self, writes: Sequence[Write]) -> None:
        records = []
        for write in writes:
            lease = write.lease
            if lease.number is None:
                continue
            if lease.error is None:
                first = lease.number << POSITION_BITS | lease.position
                records += [(first + index, *row) for index, row in enumerate(write.rows)]
                lease.position += len(write.rows)
            status = write.status
            if status is not None and lease.error is not None and status[0] != "failed":
                status = None
            if status is not None or write.release:
                self.mark(lease, status, write.release)
        if records:
            self.insert(records)

    def mark(self, lease: Lease, status: tuple[str, str] | None, release: bool) -> None:
        mine = "WHERE number = ? AND fence = ?", lease.number, lease.fence
        if status is not None:
            change = "UPDATE runs SET status = ?, reason = ?, updated = ? "
            self.query(change + mine[0], *status, time.time(), *mine[1:])
        if release:
            self.query("UPDATE runs SET owner = NULL " + mine[0], *mine[1:])

    def forget(self, lease: Lease) -> None:
        """After a release, even one that could not be written."""
        if self.leases.get(lease.run_id) is lease:
            del self.leases[lease.run_id]

    def read(self, run: RunInfo) -> list[Row]:
        first, last = _range(run)
        rows = self.query(
            "SELECT id, definitions, body FROM records WHERE id BETWEEN ? AND ? ORDER BY id",
            first,
            last,
        )
        if not rows or rows[-1][0] != first + len(rows) - 1:
            raise JournalError(f"run {run.run_id!r} in {self.name} is damaged: records are missing")
        return [(definitions, body) for _, definitions, body in rows]

    def read_whole(self, run_id: str) -> tuple[RunInfo, list[Row], list[bytes]]:
        info = self.info(run_id)
        return info, self.read(info), self.inherited(info)

    def last_record(self, run: RunInfo) -> bytes:
        body: bytes = self.query(
            "SELECT body FROM records WHERE id BETWEEN ? AND ? ORDER BY id DESC LIMIT 1",
            *_range(run),
        )[0][0]
        return body

    def inherited(self, turn: RunInfo, *, own_too: bool = False) -> list[bytes]:
        """The definitions of the turns before this one, which it may refer to."""
        if turn.conversation is None:
            return []
        rows = self.query(
            "SELECT definitions FROM runs JOIN records "
            f"ON records.id >= number << {POSITION_BITS} "
            f"AND records.id < (number + 1) << {POSITION_BITS} "
            "WHERE conversation = ? AND number < ? AND definitions IS NOT NULL",
            turn.conversation,
            turn.number + own_too,
        )
        return [definitions for [definitions] in rows]

    def delete(self, runs: Sequence[RunInfo]) -> int:
        self._refuse_if_alive(runs)
        self.remove(runs)
        return len(runs)

    def remove(self, runs: Sequence[RunInfo]) -> None:
        for run in runs:
            self.query("DELETE FROM records WHERE id BETWEEN ? AND ?", *_range(run))
            self.query("DELETE FROM runs WHERE number = ?", run.number)

    def prune_allowances(self, before: float) -> None:  # noqa: B027
        """Drop what workers counted for studies that have no run left, and were idle by then."""

    def _refuse_if_alive(self, runs: Sequence[RunInfo]) -> None:
        for run in runs:
            if run.alive:
                raise RunBusyError(
                    f"run {run.run_id!r} has an owner that is still running; wait for it to end"
                )


def _range(run: RunInfo) -> tuple[int, int]:
    return run.number << POSITION_BITS, ((run.number + 1) << POSITION_BITS) - 1


def check_format(name: str, version: int) -> None:
    if version > FORMAT:
        raise JournalError(
            f"the journal {name} has format {version}, newer than the {FORMAT} that this version "
            "reads; upgrade agent-graph-orchestrator"
        )
