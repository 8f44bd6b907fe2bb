"""One client's place in a run's events."""

from __future__ import annotations

from collections.abc import AsyncIterator, Collection
from contextlib import suppress
from typing import ClassVar, Self, get_args

import anyio

from orchestrator import events
from orchestrator.errors import InputError, JournalError
from orchestrator.journal.records import from_bytes
from orchestrator.service import reading
from orchestrator.service.job import UnavailableError
from orchestrator.service.lookout import Lookout
from orchestrator.service.tail import Delivery, Tail

TYPES = [kind.model_fields["type"].default for kind in get_args(get_args(events.Event)[0])]


class Subscription:
    """A run's events from some id on: `async for delivery in subscription`, or `sse()`.

    It goes on through suspensions and restarts, and ends when the run has. It needs no closing,
    and holds one page of events at most. The run does not know of it.
    """

    SSE_HEADERS: ClassVar[dict[str, str]] = {
        "Content-Type": "text/event-stream",
        "Cache-Control": "no-store",
        "X-Accel-Buffering": "no",  # or nginx holds events back
    }

    def __init__(
        self, lookout: Lookout, run_id: str, after: int | str | None, only: Collection[str] | None
    ) -> None:
        text = str(after or 0).strip()
        if not (text.isascii() and text.isdigit() and len(text) < 20):
            raise InputError(f"the last event's id must be a whole number, not {after!r:.40}")
        if only is not None and (isinstance(only, str) or not set(only) <= set(TYPES)):
            raise InputError(f"only= takes a list of these: {', '.join(TYPES)}; not {only!r:.80}")
        self._lookout, self._run_id = lookout, run_id
        self._cursor = int(text)
        self._only = None if only is None else frozenset(only)
        self._tail: Tail | None = None
        self._batch: list[Delivery] = []  # last first
        self._idle: reading.Page | None = None
        self._is_last = False

    async def open(self) -> Self:
        """Find its place in the run's events, and give itself."""
        tail = self._lookout.tails.get(self._run_id)
        if tail is not None and tail.floor <= self._cursor <= tail.top:
            self._tail = tail
        else:
            await self._catch_up()
        return self

    @property
    def ended(self) -> bool:
        """Whether the run is over and nothing is left. Answer 204 then, or a browser comes back."""
        return self._is_last and not self._batch

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Delivery:
        """Raises `UnavailableError` if the supervisor closes before the run ends."""
        await self._fill()
        if not self._batch:
            raise StopAsyncIteration
        return self._batch.pop()

    async def sse(self, *, keepalive_seconds: float = 15.0) -> AsyncIterator[bytes]:
        """The body of a server-sent events response. It also ends if the supervisor closes."""
        yield b"retry: 1000\n\n"
        with suppress(UnavailableError, JournalError):  # the client comes back, and is told why
            while not self.ended:
                with anyio.move_on_after(keepalive_seconds):
                    await self._fill()
                if self._batch:
                    yield self._frames()
                elif not self.ended:
                    yield b": keep-alive\n\n"

    def _frames(self) -> bytes:
        batch, self._batch = self._batch, []
        return "".join(f"id: {it.id}\ndata: {it.data}\n\n" for it in reversed(batch)).encode()

    async def _fill(self) -> None:
        """Wait for events or the end. Cancelling it loses nothing."""
        while not (self._batch or self._is_last):
            tail = self._tail = self._tail or self._lookout.tails.get(self._run_id)
            if tail is not None and tail.floor <= self._cursor:
                self._idle = None
                if fresh := tail.after(self._cursor):
                    self._take(fresh, fresh[-1].id)
                elif tail.closed:
                    self._tail, self._is_last = None, tail.is_last
                else:
                    await tail.changed()
                continue
            self._tail = None
            if self._lookout.closed:
                raise UnavailableError("the supervisor has closed; follow the run from another")
            if tail is None and self._idle is not None:
                await self._lookout.news(self._idle)
                self._idle = None
            else:
                await self._catch_up()

    async def _catch_up(self) -> None:
        after = self._cursor
        page = await self._lookout.page(self._run_id, after)
        if after >= page.size:
            raise InputError(f"run {self._run_id!r} has no event {after}")
        found = [Delivery.of(id, from_bytes(body)["event"]) for id, body in page.events]
        last = page.last_record
        if last is not None and not reading.is_announced(last):
            found += await self._ending(
                page.size - 1, is_recorded=from_bytes(last)["kind"] == "end"
            )
        self._take(found, found[-1].id if page.has_more else page.size - 1)
        self._is_last, self._idle = last is not None, None if page.has_more else page

    async def _ending(self, id: int, *, is_recorded: bool) -> list[Delivery]:
        """The last event of a run that was ended from outside, as by `journal.cancel`."""
        if is_recorded and self._cursor >= id:
            return []
        state = (await self._lookout.outcome(self._run_id)).state()
        if not reading.is_over(state.status):
            return []
        fields = state.model_dump(mode="json", exclude={"questions", "status"})
        event = events.RunFinished.model_validate(fields | {"kind": state.status})
        return [Delivery.of(id, event.model_dump())]

    def _take(self, found: list[Delivery], cursor: int) -> None:
        only = self._only
        self._batch = [it for it in reversed(found) if only is None or it.type in only]
        self._cursor = cursor
