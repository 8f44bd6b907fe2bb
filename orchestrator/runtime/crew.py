"""Concurrent work whose errors come out bare, never in an exception group."""

from __future__ import annotations

from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self, TypeVar

import anyio
from anyio.lowlevel import checkpoint, checkpoint_if_cancelled

from orchestrator.errors import InputError, OrchestratorError
from orchestrator.runtime.activation import CURRENT
from orchestrator.runtime.claims import claim, part_of, within
from orchestrator.runtime.question import Question
from orchestrator.runtime.signals import Halt, Suspended, ungroup

if TYPE_CHECKING:
    from orchestrator.runtime.run import Run

T = TypeVar("T")
R = TypeVar("R")

# Workers are added in rounds, one round a turn of the event loop. Items that wait all get a
# worker at once, in effect; quick items share a few, and a task costs more than a hop does.
HIRES_PER_TURN = 64


class Crew:
    """A task group that raises its first error, after cancelling and awaiting the other tasks."""

    def __init__(self, run: Run | None = None) -> None:
        self._root = None if run is None else run.root
        self._error: BaseException | None = None
        self._dismissed = False

    async def __aenter__(self) -> Self:
        self._group = anyio.create_task_group()
        await self._group.__aenter__()
        return self

    def spawn(self, work: Callable[..., Awaitable[object]], *args: object) -> None:
        self._group.start_soon(self._guard, work, args)

    def dismiss(self) -> None:
        """Cancel all the work, the body of the `async with` too."""
        if not self._dismissed:
            self._dismissed = True
            self._group.cancel_scope.cancel()
            if self._root is not None:
                self._root.unwind(+1)

    async def _guard(
        self, work: Callable[..., Awaitable[object]], args: tuple[object, ...]
    ) -> None:
        try:
            await work(*args)
        except BaseException as error:
            if not self._keep(error):
                raise

    def _keep(self, error: BaseException) -> bool:
        if isinstance(error, anyio.get_cancelled_exc_class()):
            return False
        if self._error is None or isinstance(error, Halt):
            self._error = error
        self.dismiss()
        return True

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> bool:
        if error is not None and self._keep(error):
            kind = error = traceback = None
        try:
            swallowed = await self._group.__aexit__(kind, error, traceback)
        finally:
            if self._dismissed and self._root is not None:
                self._root.unwind(-1)
        if error is not None and not swallowed:
            return False
        if self._error is not None:
            raise self._error
        await checkpoint_if_cancelled()  # the tasks may have been cancelled before we were
        if self._group.cancel_scope.cancel_called and not self._dismissed:
            # asyncio lets a task end in CancelledError by itself, which cancels its whole group.
            await checkpoint()
            raise OrchestratorError("a branch awaited something that had been cancelled")
        return True


async def spread(
    run: Run | None,
    items: Iterable[T],
    work: Callable[[T], Awaitable[object]],
    limit: int | None,
    enough: Callable[[], bool] | None = None,
) -> None:
    """Await `work` on every item at once, starting them in order, until there is `enough`.

    An item that suspends lets the others finish, and then the whole suspends.
    """
    waiting = deque(items)
    questions: list[Question] = []
    suspended = False
    root = None if run is None else run.root

    async def worker(crew: Crew | None) -> None:
        nonlocal suspended
        while waiting:
            if root is not None:
                root.fuel -= 1
                if root.fuel < 0:
                    await root.breathe()
                    if not waiting:
                        return
            try:
                await work(waiting.popleft())
            except Suspended as suspension:
                suspended = True
                questions.extend(suspension.questions)
            if enough is not None and enough():
                waiting.clear()
                if crew is not None:
                    crew.dismiss()

    vacancies = min(len(waiting), limit or len(waiting))
    if vacancies <= 1:
        await worker(None)
    else:
        async with Crew(run) as crew:
            while hires := min(HIRES_PER_TURN, vacancies, len(waiting)):
                vacancies -= hires
                for _ in range(hires):
                    crew.spawn(worker, crew)
                if vacancies:
                    await checkpoint()
    if suspended and not (enough is not None and enough()):
        raise Suspended(questions)


async def gather(
    fn: Callable[[T], Awaitable[R]],
    items: Iterable[T],
    *,
    limit: int | None = None,
    by_position: bool = True,
) -> list[R]:
    """Await `fn(item)` for all items at once, `limit` at a time, and give the results in order.

    The first error cancels the rest and is raised as it is. Inside a node, an item that asks a
    person lets the others finish, and each item's effects keep their place across a resume.
    With `by_position=False` they go by their request alone, so an item may move without repeating.
    """
    check_count("limit", limit)
    inputs = list(items)
    results: list[Any] = [None] * len(inputs)
    activation = CURRENT.get()
    name = "" if activation is None else claim(activation, "gather").id

    async def work(index: int) -> None:
        try:
            if activation is None:
                results[index] = await fn(inputs[index])
            else:
                with within(activation, f"{name}.{index}" if by_position else part_of(activation)):
                    results[index] = await fn(inputs[index])
        except BaseExceptionGroup as group:
            raise ungroup(group) from None

    run = None if activation is None else activation.scope.run
    await spread(run, range(len(inputs)), work, limit)
    return results


def check_count(name: str, value: int | None, least: int = 1) -> None:
    if value is not None and (not isinstance(value, int) or value < least):
        raise InputError(f"{name}= must be a whole number, {least} or more, not {value!r}")
