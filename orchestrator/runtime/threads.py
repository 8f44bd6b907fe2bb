"""Calling users' functions, whether they are plain or async."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import anyio
import anyio.to_thread

from orchestrator.runtime.activation import CURRENT
from orchestrator.runtime.places import place_in


async def in_thread(fn: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
    """Call a plain function in a worker thread, which is abandoned if the call is cancelled."""
    activation = CURRENT.get()
    places = None if activation is None else activation.scope.run.threads
    places = places or anyio.to_thread.current_default_thread_limiter()
    # The place is held here, not by anyio: an abandoned thread would keep it, and a few dozen
    # that hang would starve every plain function of the host.
    async with place_in(places, None if activation is None else activation.timer):
        # In a list, since trio refuses a coroutine from a thread, and a lambda may well give one.
        [result] = await anyio.to_thread.run_sync(
            lambda: [fn(*args, **keywords)],
            abandon_on_cancel=True,
            limiter=anyio.CapacityLimiter(1),
        )
    return await settled(result)


async def settled(value: Any) -> Any:
    """What a user's function gave, whether it was plain or async."""
    return await value if inspect.isawaitable(value) else value
