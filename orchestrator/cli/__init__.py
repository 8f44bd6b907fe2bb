"""The `orchestrator` command, and what a graph's own subcommand builds on."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from orchestrator.cli import options
from orchestrator.cli.app import main, make_app
from orchestrator.cli.asking import ask_at_terminal
from orchestrator.cli.setups import Setup, factory_name, playable
from orchestrator.cli.terminal import count, note, print_json, printable, table

__all__ = [
    "Setup",
    "ask_at_terminal",
    "count",
    "main",
    "make_app",
    "note",
    "options",
    "play",
    "playable",
    "print_json",
    "printable",
    "table",
]


def play(
    factory: Callable[..., Any],
    settings: Mapping[str, Any],
    message: Any,
    *,
    out: Path | None = None,
    as_json: bool = False,
    max_cost: float | None = None,
    journal: str | None = None,
) -> None:
    """Run `factory(**settings)` on `message` as a command does, printing as it goes.

    `factory` is `@playable`. `settings` is JSON data, which is stored, so it must hold no key.
    Raises `RunError` if the run fails, and `typer.Exit(130)` if it is interrupted.
    """
    from orchestrator.cli.player import Player

    with Player(out=out, journal=journal, as_json=as_json, max_cost=max_cost) as player:
        tags = {"factory": factory_name(factory), "settings": dict(settings)}
        player.start(factory(**settings), message, tags=tags)
