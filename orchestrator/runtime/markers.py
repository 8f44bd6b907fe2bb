"""The fixed points of every graph."""

from enum import Enum
from typing import Final, Literal, TypeAlias


class Marker(Enum):
    START = "START"
    END = "END"
    DROP = "DROP"
    IDLE = "IDLE"

    def __repr__(self) -> str:
        return self.name


START: Final = Marker.START
"""Where a run's input enters a graph."""
END: Final = Marker.END
"""Where a graph's output leaves it. Exactly one message must arrive."""
DROP: Final = Marker.DROP
"""Ends a branch, as an edge's target or as what a node returns."""
IDLE: Final = Marker.IDLE
"""Sends `None` along its edge when a run falls quiet with no result and no open question."""

Drop: TypeAlias = Literal[Marker.DROP]
"""The type of `DROP`, for a node that returns it: `-> str | Drop`."""
