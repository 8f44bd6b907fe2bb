"""What every kind of tool has in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from orchestrator.errors import InputError, OrchestratorError
from orchestrator.nodes.models.types import MAX_NAME_LENGTH, Image, ToolSpec, legal_name
from orchestrator.storable import storable

Arguments = dict[str, Any]
Approve = bool | Callable[[Arguments], bool]


class ToolError(OrchestratorError):
    """Raise this in a tool to tell the model what went wrong, in exactly these words."""


@storable
@dataclass(frozen=True, slots=True)
class ToolResult:
    """What the model is told. A tool may return one to give text and images together."""

    text: str
    images: tuple[Image, ...] = ()
    failed: bool = False


class Tool(ABC):
    """Something that a model can call. Make one with `tool`, or subclass this."""

    types: tuple[type[Any], ...] = ()
    """Classes that a journal must know while this tool runs."""

    def __init__(
        self,
        spec: ToolSpec,
        *,
        approve: Approve = False,
        final: bool = False,
        timeout_seconds: float | None = None,
    ) -> None:
        if not spec.name or spec.name != legal_name(spec.name):
            raise InputError(
                f"{spec.name!r} cannot name a tool: use up to {MAX_NAME_LENGTH} ASCII letters, "
                "digits, '_' and '-', with tool(..., name=)"
            )
        if timeout_seconds is not None and timeout_seconds <= 0:
            raise InputError(f"tool {spec.name!r} needs timeout_seconds above 0, or None")
        self.spec, self.name = spec, spec.name
        self.approve, self.final, self.timeout_seconds = approve, final, timeout_seconds

    @abstractmethod
    def validate(self, arguments: Arguments) -> Arguments:
        """The model's JSON arguments as `run` takes them. Raises `ValueError` if they are wrong."""

    @abstractmethod
    async def run(self, arguments: Arguments, idempotency_key: str) -> object:
        """Do the work. The value, or any error, goes to the model."""

    def with_defaults(self, arguments: Arguments) -> Arguments:
        """`arguments`, and the values that the tool would use for those left out."""
        return arguments

    def __repr__(self) -> str:
        return f"<tool {self.name}>"
