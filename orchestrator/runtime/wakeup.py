"""An event that another thread can set."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import anyio
from anyio.lowlevel import current_token


class Wakeup:
    """Made and awaited on an event loop, and set from any thread without blocking that thread."""

    __slots__ = ("_event", "_schedule")

    def __init__(self) -> None:
        self._event = anyio.Event()
        # anyio's own way in from a thread waits for the loop, which a journal's writer must not.
        loop: Any = current_token().native_token
        self._schedule = getattr(loop, "call_soon_threadsafe", None) or loop.run_sync_soon

    def set(self) -> None:
        with suppress(RuntimeError):  # the loop has closed, so nobody waits
            self._schedule(self._event.set)

    async def wait(self) -> None:
        await self._event.wait()
