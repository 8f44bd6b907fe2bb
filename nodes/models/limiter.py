"""One pace for all callers of a model, and the retries that go through it."""

from __future__ import annotations

import math
import random
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from time import monotonic
from typing import Protocol, TypeVar
from weakref import WeakValueDictionary

import anyio
from anyio.lowlevel import current_token

from orchestrator import Context
from orchestrator.errors import InputError
from orchestrator.nodes.models.errors import ModelError, RateLimitError
from orchestrator.runtime.places import place_in

Value = TypeVar("Value")

MAX_WAIT_SECONDS = 120
"""A server that asks for a longer wait has run out of quota, not of rate."""

# Requests reach the server with some jitter, so the pace stays just under its limit.
_HEADROOM = 0.985
# Timers fire late. So much of a delay is made up for, which bounds the size of a burst.
_CATCH_UP_SECONDS = 0.03
_FIRST_BACKOFF_SECONDS, _LAST_BACKOFF_SECONDS = 0.5, 8.0
# A call that is refused this often while others pass will never be served.
_MOST_EXCUSED = 20
# The gap between calls after a refusal: it doubles with each one, and shrinks with each success.
_FIRST_GAP_SECONDS, _LAST_GAP_SECONDS, _GAP_DECAY = 0.005, 2.0, 0.98


class SharedPace(Protocol):
    """One schedule of calls for many processes."""

    async def depart(self, model: str, seconds: float) -> None:
        """Wait for a turn to call `model`, after which nobody does for `seconds`."""

    def delay(self, model: str, seconds: float) -> None: ...


_shared: ContextVar[SharedPace | None] = ContextVar("shared pace", default=None)
_imposed: ContextVar[tuple[float, float]] = ContextVar("rates", default=(math.inf, math.inf))


@contextmanager
def rate_limits(
    rpm: float | None = None, tpm: float | None = None, *, shared: SharedPace | None = None
) -> Iterator[None]:
    """Hold each model called from this block to these rates, where its own are higher.

    With `shared`, a model's rates hold for all processes that use that pace together.
    """
    _check_positive(rpm=rpm, tpm=tpm)
    outer_rpm, outer_tpm = _imposed.get()
    token = _imposed.set((min(rpm or math.inf, outer_rpm), min(tpm or math.inf, outer_tpm)))
    sharing = _shared.set(shared or _shared.get())
    try:
        yield
    finally:
        _shared.reset(sharing)
        _imposed.reset(token)


def _check_positive(**limits: float | None) -> None:
    for name, value in limits.items():
        if value is not None and not value > 0:
            raise InputError(f"{name} must be above zero, not {value}")


@dataclass(frozen=True, slots=True)
class Allowance:
    """What a server says of one of its limits. `reset_seconds` is the time until it is full."""

    limit: float | None = None
    remaining: float | None = None
    reset_seconds: float | None = None


class _Gate:
    """The callers on one event loop: those in flight, and the queue for the next departure."""

    def __init__(self, concurrency: int) -> None:
        self.slots = anyio.CapacityLimiter(concurrency)
        self.queue = anyio.CapacityLimiter(1)


class Limiter:
    """Spaces calls evenly within `rpm` requests and `tpm` tokens a minute, first come first served.

    It also follows the limits that a server reports, and holds everyone back after a refusal.
    Rates hold across threads and event loops; `concurrency` holds for each loop.
    """

    def __init__(
        self,
        *,
        rpm: float | None = None,
        tpm: float | None = None,
        concurrency: int = 1000,
        retries: int = 4,
        name: str | None = None,
    ) -> None:
        self.name = name
        """Limiters of other processes with this name share its rates, under a shared pace."""
        _check_positive(rpm=rpm, tpm=tpm, concurrency=concurrency)
        if retries < 0:
            raise InputError(f"retries cannot be negative: {retries}")
        self.rpm, self.tpm, self.concurrency, self.retries = rpm, tpm, concurrency, retries
        self._rpm, self._tpm = rpm or math.inf, tpm or math.inf
        self._next_request = self._next_tokens = self._paused_until = self._last_paced = -math.inf
        self._gap = 0.0
        self._successes = 0
        self._lock = threading.Lock()
        # A gate lives only while a caller holds it, so a finished loop is not kept alive.
        self._gates: WeakValueDictionary[object, _Gate] = WeakValueDictionary()

    async def acquire(self, tokens: Callable[[], int]) -> _Slot:
        """Wait until a call of `tokens()` may leave. Make the call inside `with` the result."""
        loop = current_token().native_token
        gate = self._gates.get(loop)
        if gate is None:
            gate = self._gates[loop] = _Gate(self.concurrency)
        slot = _Slot(gate)
        try:
            gate.slots.acquire_on_behalf_of_nowait(slot)
        except anyio.WouldBlock:
            await gate.slots.acquire_on_behalf_of(slot)
        try:
            if self._gap or min(self._rates()) < math.inf or self._is_paused():
                async with place_in(gate.queue):
                    while wait := self._depart(tokens):
                        await anyio.sleep(wait)
                await self._depart_with_others(tokens)
            # The wait may have been long, and a run that was lost meanwhile must spend no more.
            if (ctx := Context.current()) is not None:
                await ctx.confirm()
        except BaseException:
            gate.slots.release_on_behalf_of(slot)
            raise
        return slot

    async def _depart_with_others(self, tokens: Callable[[], int]) -> None:
        shared, (rpm, tpm) = _shared.get(), self._rates()
        if shared is not None and self.name is not None and min(rpm, tpm) < math.inf:
            minutes = max(1 / rpm, tokens() / tpm if tpm < math.inf else 0)
            await shared.depart(self.name, 60 * minutes / _HEADROOM)

    def _rates(self) -> tuple[float, float]:
        rpm, tpm = _imposed.get()
        return min(rpm, self._rpm), min(tpm, self._tpm)

    def _is_paused(self) -> bool:
        return self._paused_until > monotonic()

    def _depart(self, tokens: Callable[[], int]) -> float:
        """Take the next departure and give 0, or give the seconds until it is due."""
        with self._lock:
            now = monotonic()
            due = max(self._next_request, self._next_tokens, self._paused_until)
            if due > now:
                self._last_paced = now
                return due - now
            start = due if now - self._last_paced < 1 else now
            start = max(start, now - _CATCH_UP_SECONDS)
            rpm, tpm = self._rates()
            self._next_request = start + max(60 / (rpm * _HEADROOM), self._gap)
            if tpm < math.inf:
                self._next_tokens = start + 60 * tokens() / (tpm * _HEADROOM)
            return 0

    def charge(self, tokens: int) -> None:
        """Count tokens that a call used beyond those it declared."""
        seconds = 60 * max(0, tokens) / self._rates()[1]
        with self._lock:
            self._next_tokens += seconds
        if seconds and self.name is not None and (shared := _shared.get()) is not None:
            shared.delay(self.name, seconds)

    def follow(self, requests: Allowance, tokens: Allowance) -> None:
        """Take in the limits that came with a reply. The caller's own limits are never raised."""
        with self._lock:
            now = monotonic()
            if requests.limit:
                self._rpm = min(self.rpm or math.inf, requests.limit)
            if tokens.limit:
                # One long prompt is worth many seconds, so nobody waits while there is plenty.
                plenty = (tokens.remaining or 0) > tokens.limit / 2
                self._tpm = min(self.tpm or math.inf, math.inf if plenty else tokens.limit)
            for allowance in (requests, tokens):
                # At full pace an empty allowance is expected, and refills as fast as we use it.
                expected = allowance.limit and now - self._last_paced < 1
                wait = allowance.reset_seconds or 0
                if allowance.remaining == 0 and not expected and wait <= MAX_WAIT_SECONDS:
                    self._paused_until = max(self._paused_until, now + wait)

    def _hold_back(self, seconds: float) -> None:
        with self._lock:
            # Calls that were already in flight are refused together, which is one signal.
            if not self._is_paused():
                self._gap = min(max(2 * self._gap, _FIRST_GAP_SECONDS), _LAST_GAP_SECONDS)
            self._paused_until = max(self._paused_until, monotonic() + seconds)

    async def retrying(self, attempt: Callable[[], Awaitable[Value]]) -> Value:
        """Await `attempt()` until it succeeds, fails for good or has used up the retries.

        A refusal for rate uses up none while other calls get through: it is a place in a queue.
        A wait that the server asks for holds back every caller.
        """
        failures = excused = 0
        while True:
            successes = self._successes
            try:
                value = await attempt()
            except ModelError as error:
                if not error.transient:
                    raise
                throttled = isinstance(error, RateLimitError)
                wait = _backoff(failures) if error.wait_seconds is None else error.wait_seconds
                if for_all := throttled or error.wait_seconds is not None:
                    self._hold_back(wait)
                if throttled and self._successes > successes and excused < _MOST_EXCUSED:
                    excused += 1
                else:
                    failures += 1
                # A server that has never answered is more likely misnamed than busy.
                if failures > (min(1, self.retries) if error.fatal else self.retries):
                    raise
                if not for_all:
                    await anyio.sleep(wait)
            else:
                self._successes += 1
                if self._gap:
                    self._gap = self._gap * _GAP_DECAY if self._gap > _FIRST_GAP_SECONDS / 5 else 0
                return value


class _Slot:
    """A place among the calls in flight."""

    __slots__ = ("_gate",)

    def __init__(self, gate: _Gate) -> None:
        self._gate = gate

    def __enter__(self) -> None:
        return None

    def __exit__(self, *error: object) -> None:
        self._gate.slots.release_on_behalf_of(self)


def _backoff(failures: int) -> float:
    seconds = min(_FIRST_BACKOFF_SECONDS * 2.0 ** min(failures, 10), _LAST_BACKOFF_SECONDS)
    return seconds * random.uniform(0.75, 1)
