"""Messages as plain data in which a trail, such as a chat, holds only what is new."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from orchestrator.errors import JournalError
from orchestrator.journal.encoding import trail_name
from orchestrator.plain import to_plain
from orchestrator.trail import Trail


class SentTrails:
    """The versions of trails that a run's events have carried."""

    def __init__(self, names: set[str]) -> None:
        self._names = names

    def assume(self, message: Any) -> None:
        """Count the trails in `message` as sent."""
        self._render(message, self._mention)

    def render(self, message: Any) -> tuple[Any, list[str]]:
        """`message` as plain data, and the names of the versions that it is the first to carry."""
        return self._render(message, self._shorten)

    def _render(self, message: Any, shorten: Callable[..., Any]) -> tuple[Any, list[str]]:
        new: dict[str, None] = {}
        try:
            plain = to_plain(message, shorten=partial(shorten, new))
        except Exception:  # a class's own serializer, or a cycle: no reason to fail the run
            return f"<a {type(message).__name__} that has no JSON form>", []
        self._names.update(new)
        return plain, list(new)

    def _mention(self, new: dict[str, None], trail: Trail[Any], dump_items: object) -> None:
        new[trail_name(trail)] = None

    def _shorten(
        self, new: dict[str, None], trail: Trail[Any], dump_items: Callable[[list[Any]], Any]
    ) -> Any:
        try:
            name = trail_name(trail)
        except JournalError:  # it was emitted, and holds what a journal cannot
            return dump_items(list(trail))
        items = []
        base: Trail[Any] | None = trail
        # Not those in `new`: a client may read the parts of one event in any order.
        while base is not None and trail_name(base) not in self._names:
            items.append(base.last)
            base = base.previous
        if items:
            new[name] = None
        return {
            "$trail": name,
            "after": None if base is None else trail_name(base),
            "start": len(trail) - len(items),
            "items": dump_items(items[::-1]),
        }
