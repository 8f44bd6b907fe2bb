"""Every error that the package raises on purpose."""

from __future__ import annotations

from collections.abc import Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from orchestrator.runtime.result import Result


class OrchestratorError(Exception):
    """The base of our errors. Its text names the cause and, where there is one, the fix."""

    retryable = True
    """False when trying again cannot help, so `node(retry=)` gives up at once."""
    fatal = False
    """True when every other run would fail the same way, so a batch stops at once."""


class InputError(OrchestratorError, ValueError):
    """Bad usage or bad input."""

    retryable = False


class GraphError(InputError):
    """A graph that cannot run. `problems` lists every fault with its fix."""

    def __init__(self, graph: str, problems: Sequence[str]) -> None:
        super().__init__(graph, problems)
        self.graph, self.problems = graph, tuple(problems)

    def __str__(self) -> str:
        lines = "".join(f"\n  - {problem}" for problem in self.problems)
        return f"graph {self.graph!r} cannot be built:{lines}"


class RunError(OrchestratorError):
    """A run failed or stalled. `result` has the work so far, `__cause__` the node's own error."""

    def __init__(self, result: Result[Any]) -> None:
        super().__init__(result)
        self.result = result
        self.node = result.stop.node

    def __str__(self) -> str:
        return self.result.stop.reason


class ReplayError(RunError):
    """A replay differs from its recording."""


class NoOutputError(OrchestratorError):
    """`result.output` was read from a run that did not complete."""


class JournalError(OrchestratorError):
    """The journal cannot do what was asked."""

    retryable = False


class RunBusyError(JournalError):
    """The run has another owner, which is alive."""


class AnswerError(InputError):
    """An answer does not fit its question, or names no open question."""


class RecordedError(OrchestratorError):
    """Stands in for a recorded error whose class the journal does not rebuild."""


class MissingExtraError(InputError):
    """An optional dependency is not installed."""

    fatal = True


def require(*modules: str, extra: str) -> None:
    """Raise `MissingExtraError`, with the install command, unless `modules` can be imported."""
    if missing := [module for module in modules if find_spec(module) is None]:
        raise MissingExtraError(
            f"this needs {' and '.join(missing)}: in the project's folder, "
            f'run pip install ".[{extra}]" (the {extra!r} extra of agent-graph-orchestrator)'
        )


def describe(error: BaseException) -> str:
    """An error in one phrase. Ours explain themselves; others need their class."""
    text = str(error)
    if isinstance(error, OrchestratorError) and text:
        return text
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def problems(error: BaseException, most: int = 10) -> str:
    """A validation error in one line, without the values, which may be private."""
    from pydantic import ValidationError

    if not isinstance(error, ValidationError):
        return str(error)
    found = []
    for fault in error.errors()[:most]:
        place, text = ".".join(map(str, fault["loc"])), fault["msg"].removeprefix("Value error, ")
        found.append(f"{place}: {text}" if place else text)
    return "; ".join(found)


def sole(error: BaseException) -> BaseException:
    """The first real error inside any nesting of exception groups."""
    while isinstance(error, BaseExceptionGroup):
        error = (error.subgroup(Exception) or error).exceptions[0]
    return error
