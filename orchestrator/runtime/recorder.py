"""What the runtime needs of a journal. `orchestrator.journal` fills it, to record or to replay."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from orchestrator.runtime.usage import NO_USAGE, Usage

if TYPE_CHECKING:
    from orchestrator.runtime.activation import Activation, Scope
    from orchestrator.runtime.plan import Edge
    from orchestrator.runtime.question import Question
    from orchestrator.runtime.result import Result
    from orchestrator.runtime.router import Router
    from orchestrator.runtime.run import Run


@dataclass(frozen=True, slots=True)
class Progress:
    """How far a run had come before."""

    steps: int = 0
    seconds: float = 0.0
    usage: Usage = NO_USAGE


class Recorder(Protocol):
    """Plain methods note a record; `commit` makes all noted so far durable.

    A fault of the journal halts the run, so that no retry or fallback carries on unsaved.
    """

    @property
    def replay(self) -> Timing | None:
        """None in a live run."""

    @property
    def answers(self) -> Mapping[str, Any]: ...

    def nested(self, run: Run) -> Recorder:
        """The recorder for a run that is awaited inside a node."""

    def progress(self, run: Run) -> Progress: ...

    def outcome(self, run: Run) -> Result[Any] | None:
        """The run's result, if it has one that stands."""

    async def begin(self, run: Run) -> None: ...

    async def end(self, run: Run, result: Result[Any]) -> None: ...

    async def commit(self, activation: Activation) -> None: ...

    async def confirm(self, activation: Activation) -> None:
        """Halt the run if another process has taken it over."""

    def restore(self, router: Router) -> list[Activation] | None:
        """Apply a graph's records and give what had not finished; None if it has no records."""

    def latecomers(self, router: Router) -> list[Activation]:
        """Branches that were added to a fork after it was recorded, and that a join waits for."""

    def has_begun(self, activation: Activation) -> bool:
        """Whether an earlier part of the run has recorded anything of it."""

    def restore_items(self, scope: Scope, children: list[Activation]) -> list[Activation]:
        """Settle a container's recorded children, and give the others."""

    def decided(self, terminal: Activation) -> None:
        """START or IDLE has taken an edge."""

    def starting(self, activation: Activation) -> None: ...

    def finished(self, activation: Activation, output: Any) -> None: ...

    def retrying(self, activation: Activation) -> None: ...

    def note_timeout(self, activation: Activation) -> None: ...

    async def interrupted(self, activation: Activation, error: BaseException) -> None: ...

    def fingerprint(self, activation: Activation, value: Any) -> str: ...

    async def effect(
        self,
        activation: Activation,
        effect_id: str,
        name: str,
        call: Callable[[], Awaitable[Any]],
        result_type: Any,
        accept: Callable[[Any], object] | None,
    ) -> Any: ...

    def reserved(self, activation: Activation, model: str, usage: Usage) -> int:
        """Gives a ticket, with which `charged` replaces the reservation."""

    def charged(
        self, activation: Activation, model: str, usage: Usage | None, ticket: int | None
    ) -> None: ...

    def asked(self, activation: Activation, question: Question) -> None: ...

    def answered(self, question_id: str, answer: Any) -> None: ...


class Timing(Protocol):
    """What a replay takes from the records, since it cannot work it out again."""

    async def await_turn(self, activation: Activation) -> None: ...

    def timed_out(self, activation: Activation) -> bool: ...

    def took(self, activation: Activation, edge: Edge) -> bool: ...
