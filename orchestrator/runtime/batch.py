"""Many runs of one flow, a bounded number at a time."""

from __future__ import annotations

from collections.abc import AsyncIterable, Awaitable, Callable, Iterable
from dataclasses import dataclass
from itertools import count
from types import TracebackType
from typing import Any, Generic, Self

import anyio
from anyio.lowlevel import checkpoint_if_cancelled

from orchestrator.errors import InputError, RunError
from orchestrator.runtime.budget import Budget
from orchestrator.runtime.crew import Crew, check_count
from orchestrator.runtime.result import Out, Result


@dataclass(frozen=True, slots=True)
class Item(Generic[Out]):
    """One finished run of a batch. It has either a `result` or an `error`."""

    index: int
    input: Any
    result: Result[Out] | None
    error: Exception | None
    """Usually a `RunError`, whose own `.result` holds the work so far."""


def is_fatal(error: BaseException | None) -> bool:
    """Whether every other run would fail in the same way."""
    while isinstance(error, RunError):
        error = error.__cause__
    return getattr(error, "fatal", False)


class Batch(Generic[Out]):
    """`async with flow.batch(inputs) as items: async for item in items: ...`.

    Items come in the order in which they finish. At most `window` inputs are drawn and not yet
    read. A failed run is an item. A fatal error, such as a bad key, is given as an item too, and
    then raised; so is an error from the inputs, once the runs before it are read. When the budget
    is used up, no more inputs are drawn.
    """

    def __init__(
        self,
        inputs: Iterable[Any] | AsyncIterable[Any],
        window: int,
        run: Callable[[int, Any], Awaitable[Result[Out]]],
        budget: Budget | None,
    ) -> None:
        check_count("window", window)
        self._inputs, self._window, self._run, self._budget = inputs, window, run, budget
        self._error: Exception | None = None

    async def __aenter__(self) -> Self:
        self._places = anyio.Semaphore(self._window, fast_acquire=True)
        self._send, self._receive = anyio.create_memory_object_stream[Item[Out]](self._window)
        self._crew = await Crew().__aenter__()
        self._crew.spawn(self._draw)
        return self

    async def _draw(self) -> None:
        with self._send:
            async with Crew() as runs:
                try:
                    await self._start_runs(runs)
                except Exception as error:
                    self._error = error

    async def _start_runs(self, runs: Crew) -> None:
        inputs, end = self._inputs, object()
        source: Any = aiter(inputs) if isinstance(inputs, AsyncIterable) else iter(inputs)
        for index in count():
            await self._places.acquire()
            if self._budget is not None and self._budget.exhausted:
                return
            message = (
                await anext(source, end) if hasattr(source, "__anext__") else next(source, end)
            )
            if message is end:
                return
            runs.spawn(self._run_one, runs, index, message)

    async def _run_one(self, runs: Crew, index: int, message: Any) -> None:
        try:
            item = Item(index, message, await self._run(index, message), None)
        except Exception as error:
            item = Item(index, message, None, error)
            if is_fatal(error):
                self._error = self._error or error
                runs.dismiss()
        self._send.send_nowait(item)

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> bool:
        with self._receive, self._send:
            self._crew.dismiss()
            return await self._crew.__aexit__(kind, error, traceback)

    def __aiter__(self) -> Self:
        if not hasattr(self, "_crew"):
            raise InputError("a batch needs a block: async with flow.batch(...) as items: ...")
        return self

    async def __anext__(self) -> Item[Out]:
        try:
            item = await self._receive.receive()
        except anyio.EndOfStream:
            error, self._error = self._error, None
        else:
            self._places.release()
            return item
        await checkpoint_if_cancelled()  # so that a cancellation is not taken for the end
        raise error or StopAsyncIteration
