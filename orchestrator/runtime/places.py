"""A limited number of places, given out in order of arrival.

They are anyio's capacity limiters. Its locks and semaphores search their queue for each waiter
that is cancelled, which makes cancelling a wide `each` quadratic.
"""

from __future__ import annotations

import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio


@asynccontextmanager
async def place_in(
    places: anyio.CapacityLimiter, timer: anyio.CancelScope | None = None
) -> AsyncIterator[None]:
    """Hold a place. A free one is taken without yielding, and `timer` stands still in a wait."""
    borrower = object()
    try:
        places.acquire_on_behalf_of_nowait(borrower)
    except anyio.WouldBlock:
        left = math.inf if timer is None else timer.deadline - anyio.current_time()
        if timer is not None:
            timer.deadline = math.inf
        try:
            await places.acquire_on_behalf_of(borrower)
        finally:
            if timer is not None and left < math.inf:
                timer.deadline = anyio.current_time() + left
    try:
        yield
    finally:
        places.release_on_behalf_of(borrower)
