"""A live run's latest events, which all of its followers in this process share."""

from __future__ import annotations

import json
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, Self

import anyio
from pydantic import TypeAdapter

from orchestrator.events import Event
from orchestrator.plain import to_plain

TAIL_BYTES = 32 * 2**10  # a follower that is further behind reads the journal

_EVENT: TypeAdapter[Event] = TypeAdapter(Event)
# ASCII, since some clients also end a line at U+2028 and the like.
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False, allow_nan=False).encode


def dumps(data: Any) -> str:
    """One line of JSON. A number that is not finite becomes text, as browsers refuse it bare."""
    try:
        return _encode(data)
    except ValueError:
        return _encode(to_plain(data))


@dataclass(frozen=True, slots=True)
class Delivery:
    """An event as it is stored and sent."""

    id: int
    """Grows along a run, though not by one, and is the same in every process."""
    type: str
    data: str
    """The event as one line of JSON."""

    @classmethod
    def of(cls, id: int, event: Mapping[str, Any]) -> Self:
        """The delivery of an event that is given as JSON data."""
        return cls(id, event["type"], dumps(event))

    @property
    def event(self) -> Event:
        """The event as a model, whose messages are plain data."""
        return _EVENT.validate_python(json.loads(self.data))


class Tail:
    """Holds every committed event whose id is above `floor`. It does not know its followers."""

    def __init__(self, floor: int) -> None:
        self.floor = self.top = floor
        self.closed = False
        self.is_last = False
        """Whether the run ended for good with these events."""
        self._events: deque[Delivery] = deque()
        self._bytes = 0
        self._change: anyio.Event | None = None

    def add(self, events: Sequence[Delivery]) -> None:
        while self._bytes > TAIL_BYTES:
            oldest = self._events.popleft()
            self._bytes -= len(oldest.data)
            self.floor = oldest.id
        self._events += events
        self._bytes += sum(len(event.data) for event in events)
        self.top = events[-1].id
        self._wake()

    def after(self, id: int) -> list[Delivery]:
        return list(takewhile(lambda event: event.id > id, reversed(self._events)))[::-1]

    def close(self) -> None:
        self.closed = True
        self._wake()

    async def changed(self) -> None:
        self._change = self._change or anyio.Event()
        await self._change.wait()

    def _wake(self) -> None:
        if self._change is not None:
            self._change.set()
            self._change = None
