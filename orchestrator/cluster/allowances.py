"""A budget and a pace that hold across all workers, kept in one row of the journal's database.

A worker sends all its waiting requests in one exchange. It writes its running totals and never a
change to them, so an exchange that is repeated counts nothing twice.
"""

from __future__ import annotations

import asyncio
import json
import math
import os
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, TypeVar

from orchestrator.errors import JournalError
from orchestrator.journal.journal import Journal
from orchestrator.journal.store import JournalUnavailableError, Store
from orchestrator.runtime.budget import SPENDING, Claim, Ledger, Loan
from orchestrator.runtime.usage import NO_USAGE, Usage

T = TypeVar("T")
_POLL_SECONDS = 0.05  # while others hold the room that a call waits for
_STALE_SECONDS = 1.0  # departures that were missed by more would all leave in one burst
_LAST_EXCHANGE_SECONDS = 5.0

Amounts = dict[str, float]


def _amounts(usage: Usage) -> Amounts:
    return {kind: getattr(usage, kind) for kind in SPENDING}


def _sum(*parts: Mapping[str, float], less: Usage = NO_USAGE) -> Amounts:
    return {k: sum(part.get(k, 0) for part in parts) - getattr(less, k) for k in SPENDING}


class _Row:
    """An allowance, locked until the transaction ends."""

    def __init__(self, store: Store, name: str) -> None:
        [[text, self.now]] = store.query(
            "INSERT INTO allowances VALUES (?, '{}') ON CONFLICT (name) DO UPDATE SET name = "
            "excluded.name RETURNING state, extract(epoch FROM clock_timestamp())::float8",
            name,
        )
        self.read_at = time.monotonic()
        self._store, self._name, self._state = store, name, json.loads(text)
        self.shares: dict[str, Amounts] = self._state.setdefault("shares", {})
        """What each worker has spent or reserved. The one named "" is for earlier spending."""
        self.holding: dict[str, int] = self._state.setdefault("holding", {})
        self.departures: dict[str, float] = self._state.setdefault("departures", {})

    def total(self) -> Amounts:
        return _sum(*self.shares.values())

    def save(self) -> None:
        self._state["updated"] = self.now
        sql = "UPDATE allowances SET state = ? WHERE name = ?"
        self._store.query(sql, json.dumps(self._state), self._name)


async def open_allowance(journal: Journal, name: str, spent: Usage) -> None:
    """Make sure that `spent` is counted, and drop the departures booked by cancelled runs."""

    def count(store: Store) -> None:
        row = _Row(store, name)
        missing = {kind: max(0, -over) for kind, over in _sum(row.total(), less=spent).items()}
        row.shares[""] = _sum(row.shares.get("", {}), missing)
        for model, due in row.departures.items():
            row.departures[model] = min(due, row.now + _STALE_SECONDS)
        row.save()

    await journal.worker.call(count, writes=True)


@dataclass
class _Requests:
    """One worker's side of an allowance."""

    claims: list[tuple[Mapping[str, float], Claim, asyncio.Future[Loan]]] = field(
        default_factory=list
    )
    bookings: list[tuple[str, float, asyncio.Future[float] | None]] = field(default_factory=list)
    before: Amounts | None = None
    """Its share when this object was made, once that is known."""
    since: Amounts = field(default_factory=dict)
    held: int = 0


def _exchange(
    name: str, me: str, asked: _Requests, store: Store
) -> tuple[Amounts, list[Loan], list[float]]:
    row = _Row(store, name)
    before = row.shares.get(me, {}) if asked.before is None else asked.before
    row.shares[me], row.holding[me] = _sum(before, asked.since), asked.held
    is_alive = cache(lambda who: who == me or store.is_alive(who.partition("/")[0]))
    loans = []
    for limits, claim, _ in asked.claims:
        total = row.total()
        spent = Usage(int(total["tokens"]), 0, total["cost"], int(total["calls"]))
        ledger = Ledger(limits, spent)
        room, kind = ledger.room(claim.prompt_tokens, claim.price, claim.samples)
        spare, _ = ledger.room(
            claim.prompt_tokens + claim.margin_tokens, claim.price, claim.samples
        )
        # What a dead worker held was lost in flight: it stays charged, and is not waited for.
        if spare < claim.cap and any(held and is_alive(who) for who, held in row.holding.items()):
            break
        loan = Loan(claim, int(min(room, claim.cap)), kind)
        loans.append(loan)
        if loan.cap >= 1:
            row.shares[me] = _sum(row.shares[me], _amounts(loan.usage))
            row.holding[me] += 1
    if not any(row.shares[me].values()) and not row.holding[me]:  # it only keeps pace
        del row.shares[me], row.holding[me]
    times = []
    for model, seconds, _ in asked.bookings:
        due = max(row.departures.get(model, -math.inf), row.now)
        row.departures[model] = due + seconds
        times.append(row.read_at + due - row.now)
    row.save()
    return before, loans, times


class Allowance:
    """What a worker's runs draw on. It serves as their budget's pool and their models' pace."""

    def __init__(self, changed: Callable[[], None]) -> None:
        self.requests = _Requests()
        self.unsent = False
        self._changed, self._loop = changed, asyncio.get_running_loop()

    async def borrow(self, limits: Mapping[str, float], claim: Claim) -> Loan:
        async def wait() -> Loan:
            reply: asyncio.Future[Loan] = self._loop.create_future()
            self.requests.claims.append((limits, claim, reply))
            self._touch()
            try:
                return await reply
            except asyncio.CancelledError:
                if not (reply.cancelled() or reply.exception()):
                    self._repay(reply.result(), None)
                raise

        return await self._at_home(wait)

    def repay(self, loan: Loan, charge: Usage | None) -> None:
        self._loop.call_soon_threadsafe(self._repay, loan, charge)

    def _repay(self, loan: Loan, charge: Usage | None) -> None:
        if loan.cap >= 1:
            mine = self.requests
            mine.since = _sum(mine.since, _amounts(charge or NO_USAGE), less=loan.usage)
            mine.held -= 1
            self._touch()

    async def depart(self, model: str, seconds: float) -> None:
        """Wait for a turn to call `model`, after which nobody does for `seconds`."""

        async def wait() -> None:
            due = -math.inf
            while time.monotonic() - due > _STALE_SECONDS:
                reply: asyncio.Future[float] = self._loop.create_future()
                self._book(model, seconds, reply)
                due = await reply
                await asyncio.sleep(due - time.monotonic())

        await self._at_home(wait)

    def delay(self, model: str, seconds: float) -> None:
        self._loop.call_soon_threadsafe(self._book, model, seconds, None)

    def _book(self, model: str, seconds: float, reply: asyncio.Future[float] | None) -> None:
        self.requests.bookings.append((model, seconds, reply))
        self._touch()

    def _touch(self) -> None:
        self.unsent = True
        self._changed()

    async def _at_home(self, wait: Callable[[], Awaitable[T]]) -> T:
        """A plain function's thread may call a model from an event loop of its own."""

        async def call() -> T:
            return await wait()

        if asyncio.get_running_loop() is self._loop:
            return await wait()
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(call(), self._loop))

    def send(self) -> _Requests:
        mine, self.unsent = self.requests, False
        mine.claims = [claim for claim in mine.claims if not claim[2].done()]
        return replace(mine, claims=list(mine.claims), bookings=list(mine.bookings))

    def receive(self, before: Amounts, loans: list[Loan], times: list[float]) -> None:
        mine = self.requests
        mine.before = before
        for loan, (_, _, reply) in zip(loans, mine.claims, strict=False):
            if loan.cap >= 1:
                mine.since, mine.held = _sum(mine.since, _amounts(loan.usage)), mine.held + 1
            if reply.done():
                self._repay(loan, None)
            else:
                reply.set_result(loan)
        for due, (_, _, booked) in zip(times, mine.bookings, strict=False):
            if booked is not None and not booked.done():
                booked.set_result(due)
        del mine.claims[: len(loans)], mine.bookings[: len(times)]

    def fail(self, error: JournalError) -> None:
        mine = self.requests
        replies: list[Any] = [reply for *_, reply in (*mine.claims, *mine.bookings)]
        mine.claims, mine.bookings = [], []
        for reply in replies:
            if reply is not None and not reply.done():
                reply.set_exception(error)


class Allowances:
    """All that one worker draws on. They share a transaction, in which they are locked in order."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._me = f"{journal.worker.store.owner}/{os.urandom(4).hex()}"
        self._open: dict[str, Allowance] = {}
        self._users: Counter[str] = Counter()
        self._changed = asyncio.Event()
        self._closing = False

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        task = asyncio.create_task(self._serve())
        try:
            yield
        finally:
            self._closing = True
            self._changed.set()
            with suppress(TimeoutError):
                await asyncio.wait_for(task, _LAST_EXCHANGE_SECONDS)

    @contextmanager
    def using(self, name: str) -> Iterator[Allowance]:
        if name not in self._open:
            self._open[name] = Allowance(self._changed.set)
        self._users[name] += 1
        try:
            yield self._open[name]
        finally:
            self._users[name] -= 1
            self._changed.set()

    async def _serve(self) -> None:
        while True:
            waiting = any(it.requests.claims for it in self._open.values())
            with suppress(TimeoutError):
                async with asyncio.timeout(_POLL_SECONDS if waiting else None):
                    await self._changed.wait()
            self._changed.clear()
            await self._exchange_all()
            for name, it in list(self._open.items()):
                if not (self._users[name] or it.unsent or it.requests.held):
                    del self._open[name], self._users[name]
            if self._closing and not self._open:
                return

    async def _exchange_all(self) -> None:
        due = {name: it for name, it in self._open.items() if it.unsent or it.requests.claims}
        if not due:
            return
        exchanges = {
            name: partial(_exchange, name, self._me, due[name].send()) for name in sorted(due)
        }
        try:
            replies = await self._journal.worker.call(
                lambda store: {name: call(store) for name, call in exchanges.items()}, writes=True
            )
        except JournalError as error:
            for allowance in due.values():
                allowance.unsent = True
                if not isinstance(error, JournalUnavailableError):
                    allowance.fail(error)
            await asyncio.sleep(_STALE_SECONDS)
            self._changed.set()
        else:
            for name, reply in replies.items():
                due[name].receive(*reply)
