"""How a command describes its run, so that another process can make the same flow again."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from rich.console import RenderableType

    from orchestrator import Flow, Result


@dataclass(frozen=True)
class Setup:
    """A flow, with what its runs need and how to present them."""

    flow: Flow[Any, Any]
    until: Any = None
    deps: Any = None
    summary: Callable[[Result[Any]], Mapping[str, Any]] | None = None
    """More keys for `--json` and result.json. It also gets runs that did not complete."""
    render: Callable[[Result[Any]], RenderableType | None] | None = None
    """What to print at the end, in place of the output. A string is printed as plain text."""
    problem: Callable[[Result[Any]], str | None] | None = None
    """Why a completed run still counts as failed, if it does. The command then exits with 1."""


Factory = TypeVar("Factory", bound=Callable[..., Any])

FACTORIES: dict[str, Callable[..., Any]] = {}


def playable(factory: Factory) -> Factory:
    """Mark `factory(**settings) -> Flow | Setup` as one that `resume` and `replay` may call.

    It must be defined in, or imported by, the module of an installed command. A journal can pick
    one of these by name, and can never make the command import or call anything else.
    """
    FACTORIES[factory_name(factory)] = factory
    return factory


def factory_name(factory: Callable[..., Any]) -> str:
    return f"{factory.__module__}:{factory.__qualname__}"
