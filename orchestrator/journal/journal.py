"""Opening a journal, and listing, reading and deleting its runs."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from datetime import timedelta
from functools import partial
from pathlib import Path

import anyio

from orchestrator.errors import InputError, JournalError, require
from orchestrator.journal.history import write_stop
from orchestrator.journal.records import column_text, to_bytes
from orchestrator.journal.store import Lease, RunInfo, Store, Write
from orchestrator.journal.stored import StoredRun, stored_run
from orchestrator.journal.worker import Worker
from orchestrator.runtime.result import Stop

# Runs that are given the same path share a worker, and so share their commits.
_open: dict[tuple[int, str], Journal] = {}
_lock = threading.Lock()


class Journal:
    """An open journal. Any number of runs, tasks and threads may use it at once."""

    def __init__(self, store: Store) -> None:
        self.worker = Worker(store)
        self._users = 0

    async def runs(
        self,
        *,
        status: str | None = None,
        conversation: str | None = None,
        limit: int | None = None,
    ) -> list[RunInfo]:
        """The stored runs, newest first."""
        wanted = {"status": status, "conversation": conversation}
        wanted = {column: value for column, value in wanted.items() if value is not None}
        condition = " AND ".join(f"{column} = ?" for column in wanted) or "1 = 1"
        order = "ORDER BY number DESC" + ("" if limit is None else f" LIMIT {int(limit)}")
        return await self.worker.call(
            lambda it: it.select(f"{condition} {order}", *wanted.values())
        )

    async def info(self, run_id: str) -> RunInfo:
        """One run in brief. Raises `UnknownRunError` if there is none with this id."""
        return await self.worker.call(lambda store: store.info(run_id))

    async def read(self, run_id: str) -> StoredRun:
        """One run in full, as plain data."""
        whole = await self.worker.call(partial(Store.read_whole, run_id=run_id))
        return await anyio.to_thread.run_sync(stored_run, *whole)

    async def cancel(self, run_id: str, reason: str = "the run was cancelled") -> None:
        """Mark a suspended, queued or crashed run as cancelled. It can still be resumed."""

        def mark(store: Store) -> None:
            lease = Lease(run_id)
            if store.claim(lease)[0].status == "completed":
                raise JournalError(f"run {run_id!r} has completed, and cannot be cancelled")
            store.forget(lease)
            end = to_bytes(
                {"kind": "end", "key": "", "stop": write_stop(Stop("cancelled", reason))}
            )
            store.append([Write(lease, [(None, end)], ("cancelled", column_text(reason)), True)])

        await self.worker.call(mark, writes=True)

    async def delete(self, run_id: str | None = None, *, conversation: str | None = None) -> int:
        """Delete one run, or all turns of a conversation, and give how many runs that was."""
        if (run_id is None) == (conversation is None):
            raise InputError("delete() takes either a run's id or conversation=")

        def remove(store: Store) -> int:
            if run_id is None:
                return store.delete(store.select("conversation = ?", conversation, lock=True))
            run = store.info(run_id, lock=True)
            if run.conversation is not None and store.last_turn(run.conversation) != run:
                raise JournalError(
                    f"later turns of the conversation {run.conversation!r} use the messages of run "
                    f"{run_id!r}; delete the whole conversation instead"
                )
            return store.delete([run])

        return await self.worker.call(remove, writes=True)

    async def prune(self, *, older_than: timedelta) -> int:
        """Delete the runs that last changed that long ago, and give how many there were.

        Runs that are alive, or wait for an answer or a worker, stay. A conversation goes or stays
        as a whole.
        """
        before = time.time() - older_than.total_seconds()

        def remove(store: Store) -> int:
            waiting = "status IN ('suspended', 'queued')"
            old = store.select(f"updated <= ? AND NOT {waiting}", before, lock=True)
            old = [run for run in old if not run.alive]
            conversations = {run.conversation for run in old if run.conversation is not None}
            last_turns = {name: store.last_turn(name) for name in conversations}
            numbers = {run.number for run in old}
            ended = {None} | {
                n for n, last in last_turns.items() if last and last.number in numbers
            }
            deleted = store.delete([run for run in old if run.conversation in ended])
            store.prune_allowances(before)
            return deleted

        return await self.worker.call(remove, writes=True)


def is_postgres(place: str) -> bool:
    return place.startswith(("postgresql://", "postgres://"))


def _store_at(place: str) -> Store:
    if is_postgres(place):
        require("psycopg", extra="postgres")
        from orchestrator.journal.postgres import PostgresStore

        return PostgresStore(place)
    from orchestrator.journal.sqlite import SqliteStore

    return SqliteStore(Path(place))


@asynccontextmanager
async def open_journal(
    location: str | os.PathLike[str], *, create: bool = True
) -> AsyncIterator[Journal]:
    """Open the journal at a SQLite file's path or a `postgresql://` URL, for `async with`.

    With `create=False`, a file that does not exist is an error.
    """
    place = os.fspath(location)
    if not is_postgres(place):
        if "://" in place:
            scheme = place.partition("://")[0]
            raise InputError(f"a journal is a file's path or a postgresql:// URL, not {scheme}://")
        if place in ("", ":memory:"):
            raise InputError(f"a journal needs a file to outlive its process, not {place!r}")
        place = os.path.realpath(os.path.expanduser(place))  # noqa: PTH111
        if not (create or Path(place).exists()):
            raise JournalError(f"there is no journal at {place}")
    key = os.getpid(), place
    with _lock:
        if key not in _open:
            _open[key] = Journal(_store_at(place))
        journal = _open[key]
        journal._users += 1
        first = journal._users == 1
    try:
        if first:
            await journal.worker.call(lambda store: None)  # raises if it could not be opened
        yield journal
    finally:
        with _lock:
            journal._users -= 1
            if last := not journal._users:
                del _open[key]
        if last:
            with anyio.CancelScope(shield=True):
                await journal.worker.close()


def using(
    journal: Journal | str | os.PathLike[str], *, create: bool
) -> AbstractAsyncContextManager[Journal]:
    if isinstance(journal, Journal):
        return nullcontext(journal)
    if not isinstance(journal, str | os.PathLike):
        raise InputError("journal= takes a path, a URL, or what `async with open_journal()` gives")
    return open_journal(journal, create=create)
