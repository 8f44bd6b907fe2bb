"""The exceptions that carry the end of a branch up to its run."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import anyio

from orchestrator.errors import OrchestratorError, describe
from orchestrator.runtime.question import Question
from orchestrator.runtime.result import Stop


class Halt(BaseException):
    """A run has been told to stop. Not an `Exception`, so error handling never sees it."""


class Suspended(BaseException):
    """This branch can go no further until `questions` are answered."""

    def __init__(self, questions: Sequence[Question] = ()) -> None:
        super().__init__()
        self.questions = tuple(questions)


class Failed(OrchestratorError):
    """A failure, with the node where it began."""

    def __init__(
        self,
        reason: str,
        node: str | None,
        error: Exception | None = None,
        kind: Literal["failed", "stalled"] = "failed",
    ) -> None:
        super().__init__(reason)
        self.stop = Stop(kind, reason, node)
        self.error = error

    @classmethod
    def of(cls, error: Exception, node: str, note: str = "") -> Failed:
        if isinstance(error, Failed):
            return error
        return cls(f"node {node!r} failed: {describe(error)}{note}", node, error)


def own_error(error: Exception) -> Exception:
    """The error as the node raised it."""
    return error.error if isinstance(error, Failed) and error.error is not None else error


def ungroup(error: BaseException) -> BaseException:
    """What matters most in an exception group that a node's own task group raised."""
    if not isinstance(error, BaseExceptionGroup):
        return error
    leaves = list(_leaves(error))
    for kind in (Halt, Exception):
        for leaf in leaves:
            if isinstance(leaf, kind):
                return leaf
    waits = [leaf for leaf in leaves if isinstance(leaf, Suspended)]
    questions = {question.id: question for wait in waits for question in wait.questions}
    return Suspended(list(questions.values())) if waits else error


def asyncio_task() -> asyncio.Task[Any] | None:
    """The running task, or None on trio."""
    try:
        return asyncio.current_task()
    except RuntimeError:
        return None


def is_stray(error: BaseException) -> bool:
    """Whether it is asyncio's cancellation of something that was awaited, and not of this task."""
    task = asyncio_task() if isinstance(error, asyncio.CancelledError) else None
    if task is None or task.cancelling():
        return False
    return anyio.current_effective_deadline() > -math.inf


def _leaves(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for member in error.exceptions:
            yield from _leaves(member)
    else:
        yield error
