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
END: Final = Marker.END
DROP: Final = Marker.DROP
IDLE: Final = Marker.IDLE

Drop: TypeAlias = Literal[Marker.DROP]
"""The type of `DROP`, for a node that returns it: `-> str | Drop`."""
