"""How a run ended, and what it gave."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Generic, Literal, TypeAlias

from typing_extensions import TypeVar

from orchestrator.errors import NoOutputError
from orchestrator.runtime.question import Question
from orchestrator.runtime.usage import Usage
from orchestrator.storable import storable

Out = TypeVar("Out", default=Any, covariant=True)
StopKind: TypeAlias = Literal["completed", "stopped", "suspended", "failed", "stalled", "cancelled"]


@dataclass(frozen=True, slots=True)
class Stop:
    """Why a run ended. Only journals, events and spans see the kind "cancelled"."""

    kind: StopKind
    reason: str
    node: str | None = None
    """The node that failed, or whose output made a policy fire."""
    questions: tuple[Question, ...] = ()


@dataclass(frozen=True, slots=True)
class Result(Generic[Out]):
    """What a run gave."""

    run_id: str
    stop: Stop
    last: Any
    """The latest output of the top graph's own nodes, else the input."""
    usage: Usage
    steps: int
    trace_id: str | None
    """The run's trace, in hex, if it was traced."""
    _output: Any = field(repr=False)

    @property
    def output(self) -> Out:
        """The message that reached END. Raises `NoOutputError` unless the run completed."""
        if self.stop.kind != "completed":
            raise NoOutputError(
                f"the run has no output, as it {self.stop.kind}: {self.stop.reason}; "
                "result.last holds the work so far"
            )
        output: Out = self._output
        return output


@storable
@dataclass(frozen=True, slots=True)
class Failure:
    """Stands in the slot of an item that failed under `errors="collect"`."""

    node: str
    kind: str
    """The name of the error's class."""
    message: str
    error: Exception | None = field(
        default=None, compare=False, repr=False, metadata={"stored": False}
    )
    """The error itself; None when the failure was read from a journal."""
