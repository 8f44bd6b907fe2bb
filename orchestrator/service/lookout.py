"""Reads a flow's runs from the journal, and waits for news of those that run elsewhere."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import anyio
import anyio.to_thread

from orchestrator.flow import Flow
from orchestrator.journal.journal import Journal
from orchestrator.journal.store import RunInfo, Store
from orchestrator.runtime.places import place_in
from orchestrator.runtime.run import Run
from orchestrator.service import reading
from orchestrator.service.reading import Mark, Outcome, Page
from orchestrator.service.tail import Tail

T = TypeVar("T")
READS_AT_ONCE = 16  # they share the journal's thread, where a crowd would hold up runs' commits


@dataclass(slots=True)
class _Waiters:
    news: anyio.Event = field(default_factory=anyio.Event)
    count: int = 0


class Lookout:
    """One query looks after all who wait, however many they are."""

    def __init__(self, flow: Flow[Any, Any], journal: Journal) -> None:
        self._flow, self._worker = flow, journal.worker
        self._reads = anyio.CapacityLimiter(READS_AT_ONCE)
        self._waiting: dict[int, dict[Mark, _Waiters]] = {}
        self.tails: dict[str, Tail] = {}
        """Of the runs that this process is running."""
        self.closed = False

    async def _read(self, query: Callable[[Store], T]) -> T:
        async with place_in(self._reads):
            return await self._worker.call(query)

    async def info(self, run_id: str) -> RunInfo:
        return await self._read(partial(reading.info_of, self._flow.name, run_id))

    async def page(self, run_id: str, after: int, limit: int = reading.PAGE_EVENTS) -> Page:
        return await self._read(partial(reading.page, self._flow.name, run_id, after, limit))

    async def outcome(self, run_id: str) -> Outcome:
        stored = await self._read(partial(reading.whole, self._flow.name, run_id))
        run = Run(self._flow, self._flow._plan, run_id=run_id)
        return await anyio.to_thread.run_sync(Outcome.of, run, self._worker, *stored)

    async def news(self, page: Page) -> None:
        """Wait until the run may have moved on from `page`."""
        if self.closed:
            return
        number, mark = page.info.number, page.mark
        by_mark = self._waiting.setdefault(number, {})
        waiters = by_mark.setdefault(mark, _Waiters())
        waiters.count += 1
        try:
            await waiters.news.wait()
        finally:
            waiters.count -= 1
            if not waiters.count:
                del by_mark[mark]
                if not by_mark:
                    del self._waiting[number]

    def wake(self, number: int, unless: Mark | None = None) -> None:
        for mark, waiters in self._waiting.get(number, {}).items():
            if mark != unless:
                waiters.news.set()
                waiters.news = anyio.Event()

    async def look(self) -> None:
        if numbers := list(self._waiting):
            marks = await self._worker.call(partial(reading.marks, numbers))
            for number in numbers:
                self.wake(number, unless=marks.get(number))

    def close(self) -> None:
        self.closed = True
        for number in self._waiting:
            self.wake(number)
