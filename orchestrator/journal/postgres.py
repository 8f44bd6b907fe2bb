"""A journal in Postgres, which many machines share.

An owner is alive while it renews its row in `owners`. Taking a run over raises the run's fence,
and a write lands only if it names the current fence, so an owner that wakes late writes nothing.
"""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import count
from typing import Any

import psycopg

from orchestrator.errors import InputError, JournalError
from orchestrator.journal.postgres_setup import Address, Connection, prepare_tables
from orchestrator.journal.store import (
    POSITION_BITS,
    JournalUnavailableError,
    Lease,
    RunInfo,
    Store,
    Write,
)

LEASE_SECONDS = 10.0
OUTAGE_SECONDS = 60.0
"""How long a write waits for a server that has gone, before its run fails."""
STUDY_ALLOWANCE = "study:"
"""Before a study's id, names its allowance. The ids of its runs begin with that id and a dash."""
_RECONNECT_SECONDS = 0.2
_RENEWALS_PER_LEASE = 5
_TRUSTED_SHARE = 0.9  # of a lease, so that a call which is let through starts inside it

# One statement for a whole group of writes. Sending it twice changes nothing.
_APPEND = f"""
WITH held AS MATERIALIZED (
    SELECT number, fence FROM runs
    WHERE number = ANY(%(numbers)b::bigint[]) AND (number, fence) IN (
        SELECT * FROM unnest(%(numbers)b::bigint[], %(fences)b::bigint[]))
    FOR NO KEY UPDATE
), added AS (
    INSERT INTO records
    SELECT * FROM unnest(%(ids)b::bigint[], %(definitions)b::bytea[], %(bodies)b::bytea[]) new (id)
    WHERE id >> {POSITION_BITS} IN (SELECT number FROM held)
    ON CONFLICT DO NOTHING
), marked AS (
    UPDATE runs SET
        status = coalesce(new.status, runs.status), reason = coalesce(new.reason, runs.reason),
        updated = CASE WHEN new.status IS NULL THEN updated ELSE %(now)b END,
        owner = CASE WHEN new.release THEN NULL ELSE owner END
    FROM held JOIN unnest(
        %(numbers)b::bigint[], %(fences)b::bigint[], %(statuses)b::text[], %(reasons)b::text[],
        %(releases)b::boolean[]) new (number, fence, status, reason, release) USING (number, fence)
    WHERE runs.number = ANY(%(numbers)b::bigint[]) AND runs.number = held.number
        AND owner = %(owner)s AND (new.release OR new.status IS NOT NULL)
)
SELECT number, fence FROM held
"""

_RENEW = """
INSERT INTO owners VALUES ('{owner}', clock_timestamp() + interval '{seconds:f} seconds', {commits})
ON CONFLICT (id) DO UPDATE
SET expires = excluded.expires, commits = greatest(owners.commits, excluded.commits)
RETURNING commits
"""

_PRUNE_ALLOWANCES = f"""
DELETE FROM allowances WHERE (state::json ->> 'updated')::float8 <= ? AND name IN (
    SELECT name FROM allowances WHERE starts_with(name, '{STUDY_ALLOWANCE}')
    EXCEPT SELECT '{STUDY_ALLOWANCE}' || split_part(id, '-', 1) FROM runs)
"""


def lease_seconds() -> float:
    """How long an owner that has fallen silent keeps its runs."""
    text = os.environ.get("ORCHESTRATOR_LEASE_SECONDS") or LEASE_SECONDS
    with suppress(ValueError):
        if 1 <= float(text) <= 3600:
            return float(text)
    raise InputError(f"ORCHESTRATOR_LEASE_SECONDS must be a number from 1 to 3600, not {text!r}")


def _now() -> float:
    # Unlike the monotonic clock, this one goes on while the machine is suspended.
    boot_clock = getattr(time, "CLOCK_BOOTTIME", None)
    return time.monotonic() if boot_clock is None else time.clock_gettime(boot_clock)


@lru_cache(maxsize=256)
def _placeholders(sql: str) -> str:
    return sql.replace("?", "%s")


@dataclass(slots=True)
class _Mark:
    status: str | None = None
    reason: str | None = None
    release: bool = False


class PostgresStore(Store):
    """Writes are gathered, and sent as one statement before the next read or the commit."""

    lock_rows = "FOR NO KEY UPDATE"

    def __init__(self, url: str) -> None:
        super().__init__()
        self._address = Address(url)
        self.name, self.owner = self._address.name, os.urandom(8).hex()
        self._lease_seconds = lease_seconds()
        self._connection: Connection | None = None
        self._marks: dict[Lease, _Mark] = {}
        self._records: list[tuple[int, bytes | None, bytes]] = []
        self._unreleased: set[Lease] = set()
        self._commits = 0
        self._in_doubt = self._announced = False
        self._down_since = math.inf
        self._trusted_until = self._next_renewal = -math.inf

    # The connection

    def open(self) -> None:
        try:
            prepare_tables(self._connected(), self.name)
        except psycopg.Error as error:
            raise self._fault(error) from None

    def close(self) -> None:
        if self._connection is None:
            return
        if self._announced:
            with suppress(psycopg.Error):  # then the lease runs out by itself
                self._connection.execute(
                    "DELETE FROM owners WHERE id IN (SELECT id FROM owners WHERE id = %s "
                    "OR expires < now() - interval '1 day' FOR UPDATE SKIP LOCKED)",
                    [self.owner],
                )
        self._disconnect()

    def _connected(self) -> Connection:
        if self._connection is None:
            # A paused owner's locks are gone before its lease is.
            self._connection = self._address.connect(idle_seconds=self._lease_seconds / 2)
        return self._connection

    def _disconnect(self) -> None:
        if self._connection is not None:
            self._connection.close()
        self._connection = None

    def _is_passing(self, error: psycopg.Error) -> bool:
        """A lost connection, a deadlock, or a server that has just become a standby."""
        lost = self._connection is None or self._connection.closed
        return lost or (error.sqlstate or "").startswith(("40", "25006"))

    def _fault(self, error: psycopg.Error) -> JournalError:
        # The error itself is not chained, as it carries the connection's settings.
        kind = JournalUnavailableError if self._is_passing(error) else JournalError
        cause = " ".join((error.diag.message_primary or str(error)).split())
        return kind(f"the journal {self.name} cannot be used: {cause}")

    # Transactions

    def transact(
        self, work: Callable[[], None], leases: Sequence[Lease], *, write: bool, calls: bool
    ) -> None:
        before = [(lease, replace(lease), self.leases.get(lease.run_id)) for lease in leases]
        self._in_doubt = False
        for tries in count():
            try:
                if not self._landed():
                    self._restore(before)
                    if calls:
                        super().transact(work, leases, write=write, calls=calls)
                    else:  # one statement is a transaction, and one round trip
                        work()
                        self._flush()
                self._down_since = math.inf
                return
            except psycopg.Error as error:
                fault = self._fault(error)
                self._disconnect()
            self._down_since = min(self._down_since, _now())
            passing = isinstance(fault, JournalUnavailableError)
            if not passing or _now() - self._down_since > OUTAGE_SECONDS:
                self._down_since = self._down_since if passing else math.inf
                self._unreleased.update(it for it in leases if it.number is not None)
                raise fault
            time.sleep(_RECONNECT_SECONDS if tries else 0)

    def _landed(self) -> bool:
        """Whether a commit that got no reply went through. The owner's row waits for its end."""
        landed = self._in_doubt and self._renew() == self._commits
        self._in_doubt = False
        return landed

    def _restore(self, before: Sequence[tuple[Lease, Lease, Lease | None]]) -> None:
        self._marks, self._records = {}, []
        for lease, was, holder in before:
            lease.number, lease.fence, lease.position = was.number, was.fence, was.position
            if holder is not lease:
                self.forget(lease)

    @contextmanager
    def transaction(self, *, write: bool) -> Iterator[None]:
        connection = self._connected()
        if write:
            self._commits += 1
            connection.execute(f"BEGIN; {self._renewal(self._commits)}", prepare=False)
        else:
            connection.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", prepare=False)
        try:
            yield
            self._flush()
        except BaseException as error:
            if not isinstance(error, psycopg.Error):
                self._disconnect()
            raise
        self._in_doubt = write
        connection.commit()
        self._in_doubt = False

    def query(self, sql: str, *values: Any) -> list[Any]:
        if not sql.startswith("INSERT"):  # which reads nothing that a waiting write changes
            self._flush()
        try:
            cursor = self._connected().execute(_placeholders(sql), values, binary=True)
        except (psycopg.DataError, UnicodeError) as error:
            if getattr(error, "sqlstate", None):
                raise
            # Nothing was sent, so the other jobs of this transaction are unharmed.
            raise JournalError(f"the journal {self.name} cannot hold this name: {error}") from None
        return cursor.fetchall() if cursor.pgresult and cursor.pgresult.nfields else []

    def append(self, writes: Sequence[Write]) -> None:
        for write in writes:
            if write.lease.number is not None and write.lease not in self._marks:
                self._marks[write.lease] = _Mark()
        super().append(writes)

    def mark(self, lease: Lease, status: tuple[str, str] | None, release: bool) -> None:
        mark = self._marks[lease]
        mark.status, mark.reason = status or (mark.status, mark.reason)
        mark.release |= release

    def insert(self, records: Sequence[tuple[int, bytes | None, bytes]]) -> None:
        self._records += records

    def _flush(self) -> None:
        marks, records = self._marks, self._records
        if not marks:
            return
        self._marks, self._records = {}, []
        columns = {
            "numbers": [lease.number for lease in marks],
            "fences": [lease.fence for lease in marks],
            "statuses": [mark.status for mark in marks.values()],
            "reasons": [mark.reason for mark in marks.values()],
            "releases": [mark.release for mark in marks.values()],
            "ids": [record[0] for record in records],
            "definitions": [record[1] for record in records],
            "bodies": [record[2] for record in records],
            "now": time.time(),
            "owner": self.owner,
        }
        held = set(self._connected().execute(_APPEND, columns, prepare=True, binary=True))
        for lease in marks:
            if (lease.number, lease.fence) not in held:
                lease.lose()

    # Leases

    def _renewal(self, commits: int) -> str:
        self._announced = True
        return _RENEW.format(owner=self.owner, seconds=self._lease_seconds, commits=commits)

    def _renew(self) -> int:
        """Extend the lease, and give the number of this owner's last transaction that landed."""
        [[commits]] = self._connected().execute(self._renewal(0)).fetchall()
        return int(commits)

    def announce(self) -> None:
        """Each transaction that can take a run has begun with a renewal."""

    def tend(self) -> float | None:
        if not (self.leases or self._unreleased):
            return None
        if (started := _now()) >= self._next_renewal:
            try:
                self._renew()
                self._confirm_leases()
            except psycopg.Error:
                self._disconnect()
                self._next_renewal = _now() + _RECONNECT_SECONDS
            else:
                self._down_since = math.inf
                self._trusted_until = started + self._lease_seconds * _TRUSTED_SHARE
                self._next_renewal = started + self._lease_seconds / _RENEWALS_PER_LEASE
        return max(0.0, self._next_renewal - _now())

    def _confirm_leases(self) -> None:
        """After a lapse, find the runs that were taken. Give back those whose release failed."""
        ended = {it for it in self._unreleased if self.leases.get(it.run_id) is not it}
        self._records, self._marks = [], {lease: _Mark(release=True) for lease in ended}
        if not self.is_trusted():
            self._marks |= {lease: _Mark() for lease in self.leases.values()}
        self._flush()
        self._unreleased -= ended

    def is_trusted(self) -> bool:
        return _now() < self._trusted_until

    def is_alive(self, owner: str) -> bool:
        sql = "SELECT 1 FROM owners WHERE id = ? AND expires > clock_timestamp()"
        return bool(self.query(sql, owner))

    def pulse(self, run_id: str) -> object:
        return self.query(
            "SELECT owner, expires FROM runs JOIN owners ON owners.id = owner "
            "WHERE runs.id = ? AND owner <> ?",
            run_id,
            self.owner,
        )

    def info(self, run_id: str, *, lock: bool = False) -> RunInfo:
        """A run with a live owner is not locked, so asking for it never holds that owner up."""
        if lock and (free := self.select("id = ? AND owner IS NULL", run_id, lock=True)):
            return free[0]
        info = super().info(run_id)
        return super().info(run_id, lock=True) if lock and not info.alive else info

    def lock_conversation(self, conversation: str) -> None:
        self.query("SELECT pg_advisory_xact_lock(hashtextextended(?, 0))", conversation)

    def remove(self, runs: Sequence[RunInfo]) -> None:
        self.query(
            "WITH gone AS (DELETE FROM runs WHERE number = ANY(?::bigint[]) RETURNING number) "
            f"DELETE FROM records USING gone WHERE id >= number << {POSITION_BITS} "
            f"AND id < (number + 1) << {POSITION_BITS}",
            [run.number for run in runs],
        )

    def prune_allowances(self, before: float) -> None:
        self.query(_PRUNE_ALLOWANCES, before)
