"""The one thread that talks to a store. All jobs that wait at once share a transaction."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import partial
from itertools import groupby
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from orchestrator.errors import JournalError, describe
from orchestrator.journal.store import Lease, Store, Write
from orchestrator.runtime.wakeup import Wakeup

T = TypeVar("T")
MAX_GROUP = 2000  # jobs, so that one commit keeps other processes waiting only briefly


class Job:
    """A call may refuse with a `JournalError`, but only before it has changed anything."""

    __slots__ = ("error", "lease", "result", "wakeup", "work", "writes")

    def __init__(
        self, work: Write | Callable[[Store], Any] | None, writes: bool, lease: Lease | None = None
    ) -> None:
        self.work, self.writes, self.lease = work, writes, lease
        self.wakeup = Wakeup()
        self.result: Any = None
        self.error: JournalError | None = None


class Worker:
    """A job is queued before its caller first waits, so jobs run in order, even if cancelled."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._jobs: SimpleQueue[Job] = SimpleQueue()
        self._closing = False
        self._lock = threading.Lock()
        threading.Thread(target=self._serve, name="journal", daemon=True).start()

    async def call(
        self, work: Callable[[Store], T], *, writes: bool = False, lease: Lease | None = None
    ) -> T:
        result: T = await self._submit(Job(work, writes, lease))
        return result

    async def write(self, write: Write) -> None:
        await self._submit(Job(write, True, write.lease))

    async def close(self) -> None:
        await self._submit(Job(None, False))

    async def _submit(self, job: Job) -> Any:
        with self._lock:
            if self._closing:
                raise JournalError(f"the journal {self.store.name} is closed")
            self._closing = job.work is None
            self._jobs.put(job)
        await job.wakeup.wait()
        if job.error is not None:
            raise job.error
        return job.result

    def _serve(self) -> None:
        unopened = None
        try:
            self.store.open()
        except Exception as error:
            unopened = self._as_ours(error)
        while True:
            try:
                jobs = [self._jobs.get(timeout=self.store.tend())]
            except Empty:
                continue
            while len(jobs) < MAX_GROUP and not self._jobs.empty():
                jobs.append(self._jobs.get())
            closing = jobs.pop() if jobs[-1].work is None else None
            if jobs:
                self._finish(jobs, unopened or self._transact(jobs))
            if closing is not None:
                try:
                    self.store.close()
                finally:
                    closing.wakeup.set()
                return

    def _transact(self, jobs: list[Job]) -> JournalError | None:
        leases = [job.lease for job in jobs if job.lease is not None]
        write = any(job.writes for job in jobs)
        calls = not all(isinstance(job.work, Write) for job in jobs)
        try:
            self.store.transact(partial(self._do, jobs), leases, write=write, calls=calls)
        except Exception as error:
            return self._as_ours(error)
        return None

    def _do(self, jobs: list[Job]) -> None:
        for appending, group in groupby(jobs, lambda job: isinstance(job.work, Write)):
            if appending:
                self.store.append([job.work for job in group if isinstance(job.work, Write)])
            else:
                for job in group:
                    self._call(job)

    def _call(self, job: Job) -> None:
        assert callable(job.work)
        try:
            job.result, job.error = job.work(self.store), None
        except JournalError as refusal:
            job.error = refusal

    def _finish(self, jobs: list[Job], fault: JournalError | None) -> None:
        for job in jobs:
            if job.lease is not None:
                job.lease.error = job.lease.error or fault
            if isinstance(job.work, Write):
                job.error = job.work.lease.error
                if job.work.release:
                    self.store.forget(job.work.lease)
            else:
                job.error = fault or job.error
            job.wakeup.set()

    def _as_ours(self, error: Exception) -> JournalError:
        if isinstance(error, JournalError):
            return error
        ours = JournalError(f"the journal {self.store.name} cannot be used: {describe(error)}")
        ours.__cause__ = error
        return ours
