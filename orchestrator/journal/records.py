"""Records as bytes, and the log that a run appends them to. `schema` lists their kinds."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from orchestrator.errors import JournalError
from orchestrator.journal.encoding import Definitions
from orchestrator.journal.store import QUEUED, Lease, Row, Write
from orchestrator.journal.worker import Worker

Record: TypeAlias = dict[str, Any]
MAX_RECORD_BYTES = 256 * 2**20

_dumps = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode


def to_bytes(data: Any) -> bytes:
    try:
        written = _dumps(data).encode(errors="surrogatepass")
    except ValueError as error:  # an integer with thousands of digits
        raise JournalError(str(error)) from error
    if len(written) > MAX_RECORD_BYTES:
        raise JournalError(f"one record can take at most {MAX_RECORD_BYTES // 2**20} MB")
    return written


def from_bytes(data: bytes) -> Record:
    try:
        record = json.loads(data)
    except (ValueError, TypeError, RecursionError) as error:
        raise JournalError(f"a record is damaged: {error}") from error
    if not isinstance(record, dict):
        raise JournalError("a record is damaged: it is not a JSON object")
    return record


def read_definitions(blobs: Iterable[bytes | None]) -> Definitions:
    stored: dict[str, Any] = {}
    for blob in blobs:
        if blob is not None:
            stored |= from_bytes(blob)
    return Definitions(stored)


def column_text(text: str) -> str:
    """Text that any database takes. The record beside it has the exact text."""
    return text[:2000].encode(errors="replace").decode().replace("\0", " ")


class Log:
    """One run's records that are not yet handed to the worker."""

    def __init__(self, worker: Worker, lease: Lease, definitions: Definitions) -> None:
        self.worker, self.lease, self.definitions = worker, lease, definitions
        self.released = False
        self.stays_queued: Callable[[str], bool] | None = None
        """On a worker: whether an end of this kind leaves the run for another worker."""
        self._rows: list[Row] = []

    def note(self, record: Record) -> None:
        body = to_bytes(record)
        new = self.definitions.take_new()
        try:
            self._rows.append((to_bytes(new) if new else None, body))
        except JournalError:
            self.definitions.known -= new.keys()
            raise

    @property
    def is_held(self) -> bool:
        """Whether the run is surely still ours. If not, a commit finds out."""
        return self.lease.error is None and self.worker.store.is_trusted()

    def take(self) -> list[Row]:
        rows, self._rows = self._rows, []
        return rows

    async def commit(self, status: tuple[str, str] | None = None, *, release: bool = False) -> None:
        if self.released:
            raise JournalError(f"run {self.lease.run_id!r} has ended, and can record no more")
        self.released = release
        if status and self.stays_queued is not None and self.stays_queued(status[0]):
            status = QUEUED
        status = status and (status[0], column_text(status[1]))
        await self.worker.write(Write(self.lease, self.take(), status, release))
