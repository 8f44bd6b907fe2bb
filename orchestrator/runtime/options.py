"""`node()`: a name, retries, a time-out, a limit, a fallback, and adapters for a typed state."""

from __future__ import annotations

import random
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from typing import Any, TypedDict, Unpack, overload

import anyio
from anyio.lowlevel import checkpoint_if_cancelled

from orchestrator.errors import InputError
from orchestrator.runtime.activation import CURRENT, Activation
from orchestrator.runtime.crew import check_count
from orchestrator.runtime.markers import DROP
from orchestrator.runtime.node import (
    AsyncBody,
    Gives,
    Made,
    Node,
    NodeLike,
    PlainBody,
    Seats,
    Takes,
    as_node,
)
from orchestrator.runtime.signals import Failed, own_error, ungroup
from orchestrator.runtime.signature import annotations_of, check_callback
from orchestrator.runtime.threads import settled

_jitter = random.Random()  # our own, so that a user's seeded `random` is left as it was


@dataclass(frozen=True, slots=True)
class Retry:
    """Try again up to `times` times after an error of type `on`. The delay doubles each time."""

    times: int
    on: type[Exception] | tuple[type[Exception], ...] = Exception
    delay_seconds: float = 0.1
    max_delay_seconds: float = 30.0

    def __post_init__(self) -> None:
        check_count("retry", self.times, least=0)

    def covers(self, error: Exception, retries: int) -> bool:
        """Whether to try again after `error`, when `retries` have been made."""
        return retries < self.times and isinstance(error, self.on) and _retryable(error)

    def delay(self, retries: int) -> float:
        """Seconds to wait before the next try: at random, from half the back-off to all of it."""
        longest = min(self.delay_seconds * 2.0 ** min(retries, 32), self.max_delay_seconds)
        return _jitter.uniform(longest / 2, longest)


def _retryable(error: BaseException) -> bool:
    return getattr(error, "retryable", True)


class Wrapper(Node):
    """Runs its body within the same activation, so it adds no step, span or record."""

    def __init__(self, body: Node, *helpers: object) -> None:
        super().__init__(body.name, leaf=body.leaf, parts=[body])
        self.body = body
        self.seats, self.actor, self.operation = body.seats, body.actor, body.operation
        self.helpers, self.outline = helpers, body.outline

    @property
    def accepts(self) -> Any:
        return self.body.accepts


class Adapted(Wrapper):
    def __init__(
        self, body: Node, pick: Callable[[Any], Any] | None, into: Callable[[Any, Any], Any] | None
    ) -> None:
        super().__init__(body, pick, into)
        self._pick, self._into = pick, into

    async def start(self, activation: Activation, message: Any) -> Any:
        CURRENT.set(activation)
        picked = message if self._pick is None else await settled(self._pick(message))
        result = await self.body.start(activation, picked)
        activation.inner = activation.inner or (picked, result)
        if self._into is None or result is DROP:
            return result
        CURRENT.set(activation)
        return await settled(self._into(message, result))

    @property
    def accepts(self) -> Any:
        return self.body.accepts if self._pick is None else first_parameter(self._pick)

    @property
    def returns(self) -> Any:
        return self.body.returns if self._into is None else annotations_of(self._into)[1]


def first_parameter(fn: Callable[..., Any]) -> Any:
    return next(iter(annotations_of(fn)[0]), Any)


class Guarded(Wrapper):
    def __init__(
        self,
        body: Node,
        retry: Retry | None = None,
        timeout: float | None = None,
        fallback: Callable[[Any, Exception], Any] | None = None,
    ) -> None:
        super().__init__(body, fallback)
        self._retry, self._timeout, self._fallback = retry, timeout, fallback

    async def start(self, activation: Activation, message: Any) -> Any:
        run = activation.scope.run
        retries = 0
        while True:
            try:
                try:
                    if self._timeout is None:
                        return await self.body.start(activation, message)
                    return await self._timed(activation, message, self._timeout)
                except BaseExceptionGroup as group:
                    raise ungroup(group) from None
            except Exception as raised:
                run.raise_if_halted()
                if activation.signals:
                    raise activation.signal() from None
                await checkpoint_if_cancelled()  # then the error only came from its clean-up
                error = own_error(raised)
                retry = self._retry if self._retry and self._retry.covers(error, retries) else None
                if retry is None and not self._falls_back(error):
                    raise
                failure = Failed.of(raised, self.name)
            activation.begin_attempt()
            if run.observers is not None:
                run.observers.recovering(activation, error, retrying=retry is not None)
            if retry is None:
                return await self._fall_back(activation, message, failure)
            await anyio.sleep(0 if run.replaying else retry.delay(retries))
            retries += 1

    def _falls_back(self, error: Exception) -> bool:
        return self._fallback is not None

    async def _fall_back(self, activation: Activation, message: Any, failure: Failed) -> Any:
        assert self._fallback is not None
        CURRENT.set(activation)
        return await settled(self._fallback(message, own_error(failure)))

    async def _timed(self, activation: Activation, message: Any, seconds: float) -> Any:
        recorder = activation.scope.run.recorder
        if recorder is not None and (replay := recorder.replay) is not None:
            if not replay.timed_out(activation):
                return await self.body.start(activation, message)
        else:
            with anyio.move_on_after(seconds) as activation.timer:
                return await self.body.start(activation, message)
            if recorder is not None:
                recorder.note_timeout(activation)
        raise TimeoutError(f"it took more than timeout={seconds} seconds")

    @property
    def returns(self) -> Any:
        return self.body.returns if self._fallback is None else Any


class _Options(TypedDict, total=False):
    name: str | None
    retry: int | Retry | None
    timeout: float | None
    limit: int | None
    fallback: Callable[[Any, Exception], Any] | None


@overload
def node(
    body: AsyncBody[Gives],
    *,
    pick: Callable[[Takes], Any] | None = None,
    into: Callable[[Takes, Gives], Any] | None = None,
    **options: Unpack[_Options],
) -> Node[Takes, Made]: ...
@overload
def node(
    body: PlainBody[Gives],
    *,
    pick: Callable[[Takes], Any] | None = None,
    into: Callable[[Takes, Gives], Any] | None = None,
    **options: Unpack[_Options],
) -> Node[Takes, Made]: ...
def node(
    body: NodeLike,
    *,
    name: str | None = None,
    retry: int | Retry | None = None,
    timeout: float | None = None,
    limit: int | None = None,
    fallback: Callable[[Any, Exception], Any] | None = None,
    pick: Callable[[Any], Any] | None = None,
    into: Callable[[Any, Any], Any] | None = None,
) -> Node:
    """A new node that runs `body` with options.

    Args:
        name: Its name in the graph, in traces and in journals.
        retry: How many times to try again after an error, with back-off.
        timeout: Seconds for each try, after which it fails with `TimeoutError`.
        limit: How many of its activations may run at once in one run.
        fallback: `fallback(message, error)` gives the output after the last failure.
        pick: `pick(message)` gives what `body` gets.
        into: `into(message, result)` gives the output from what `body` gave.
    """
    check_count("limit", limit)
    check_callback("fallback", fallback, "message", "error")
    check_callback("pick", pick, "message")
    check_callback("into", into, "message", "result")
    if timeout is not None and not timeout > 0:
        raise InputError(f"timeout= must be more than 0 seconds, not {timeout!r}")
    made = copy(as_node(body))
    if name is not None:
        made.name = name
    if pick is not None or into is not None:
        made = Adapted(made, pick, into)
    if retry or timeout is not None or fallback is not None:
        retry = retry if retry is None or isinstance(retry, Retry) else Retry(retry)
        made = Guarded(made, retry, timeout, fallback)
    if limit is not None and (made.seats is None or limit < made.seats.count):
        made.seats = Seats(limit)
    return made
