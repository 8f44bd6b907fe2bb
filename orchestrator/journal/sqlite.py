"""A journal in one SQLite file."""

from __future__ import annotations

import os
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from orchestrator.errors import JournalError
from orchestrator.journal.store import FORMAT, Store, check_format

APPLICATION_ID = int.from_bytes(b"AGOJ")
BUSY_SECONDS = 60

_SCHEMA = (
    """CREATE TABLE runs (
        number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, flow TEXT NOT NULL,
        status TEXT NOT NULL, reason TEXT NOT NULL, created REAL NOT NULL, updated REAL NOT NULL,
        conversation TEXT, tags TEXT NOT NULL, owner TEXT, fence INTEGER NOT NULL)""",
    "CREATE INDEX turns ON runs (conversation) WHERE conversation IS NOT NULL",
    "CREATE INDEX running ON runs (number) WHERE status = 'running'",
    "CREATE TABLE records (id INTEGER PRIMARY KEY, definitions BLOB, body BLOB NOT NULL)",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT}",
)


class SqliteStore(Store):
    """An owner is alive while it holds a lock file, which the system frees when it dies."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path, self.name = path, str(path)
        self.owner = os.urandom(8).hex()
        self._lock: FileLock | None = None
        self._db: sqlite3.Connection | None = None

    def open(self) -> None:
        with self._translated():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._db = sqlite3.connect(self.path, timeout=BUSY_SECONDS, isolation_level=None)
            if self._is_blank():
                self.query("PRAGMA page_size = 8192")  # wastes less room on messages of a few KB
                with self.transaction(write=True):
                    for statement in _SCHEMA if self._is_blank() else ():
                        self.query(statement)
            self._use_wal()
            self.query("PRAGMA synchronous = FULL")
            self.query("PRAGMA secure_delete = ON")
            # A log that is reused soon is overwritten in place, which syncs faster than growing.
            self.query("PRAGMA wal_autocheckpoint = 100")

    def _is_blank(self) -> bool:
        [[application, version, tables]] = self.query(
            "SELECT *, (SELECT count(*) FROM sqlite_master) "
            "FROM pragma_application_id, pragma_user_version"
        )
        if application == APPLICATION_ID:
            check_format(self.name, version)
        elif application or tables:
            raise JournalError(f"{self.name} is not a journal: it is another program's database")
        return not tables

    def _use_wal(self) -> None:
        deadline = time.monotonic() + BUSY_SECONDS
        while True:
            try:
                self.query("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:  # this one does not wait for other openers
                if error.sqlite_errorname != "SQLITE_BUSY" or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    def close(self) -> None:
        if self._db is not None:
            self._db.close()
        if self._lock is not None:
            self._lock.release()
            Path(self._lock.lock_file).unlink(missing_ok=True)

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            if getattr(error, "sqlite_errorname", "") == "SQLITE_NOTADB":
                raise JournalError(f"{self.name} is not a journal") from error
            hint = " (is the disk full?)" if "I/O" in str(error) else ""
            raise JournalError(f"the journal {self.name} cannot be used: {error}{hint}") from error

    @contextmanager
    def transaction(self, *, write: bool) -> Iterator[None]:
        assert self._db is not None
        with self._translated(), self._db:
            self._db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            yield

    def query(self, sql: str, *values: Any) -> list[Any]:
        assert self._db is not None
        return self._db.execute(sql, values).fetchall()

    def insert(self, records: Sequence[tuple[int, bytes | None, bytes]]) -> None:
        assert self._db is not None
        self._db.executemany("INSERT INTO records VALUES (?, ?, ?)", records)

    def _lock_of(self, owner: str) -> FileLock:
        return FileLock(f"{self.path}-owner-{owner}", blocking=False, thread_local=False)

    def announce(self) -> None:
        if self._lock is None:
            lock = self._lock_of(self.owner)
            lock.acquire()
            self._lock = lock

    def is_alive(self, owner: str) -> bool:
        lock = self._lock_of(owner)
        if not (owner.isalnum() and Path(lock.lock_file).exists()):
            return False
        try:
            # It waits a moment, since another process may hold a dead owner's lock to look too.
            with lock.acquire(timeout=0.02, poll_interval=0.005, blocking=True), suppress(OSError):
                Path(lock.lock_file).unlink()
        except Timeout:
            return True
        return False
