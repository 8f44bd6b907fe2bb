"""Whose turn it is, and when an episode ends."""

from __future__ import annotations

from collections.abc import Sequence
from random import Random
from typing import Literal

from pydantic import ConfigDict, Field, field_validator

from orchestrator import storable
from orchestrator.graphs.sotopia.actions import ACTION_TYPES, ActionType, Moves, visible_moves
from orchestrator.graphs.sotopia.markup import Hint
from orchestrator.graphs.sotopia.profiles import Record

Order = Literal["round-robin", "simultaneous", "random"]
Ending = Literal["length", "left", "stale"]

MAX_TURNS = 1000


@storable
class Rules(Record):
    """The settings of an episode. The defaults are the benchmark's."""

    model_config = ConfigDict(extra="forbid")

    order: Order = "round-robin"
    max_turns: int = Field(default=20, ge=1, le=MAX_TURNS)
    max_stale_turns: int | None = Field(default=None, ge=0)
    """Turns in a row that may pass with no action: 2, or in round-robin the seats less one."""
    actions: tuple[ActionType, ...] = Field(default=ACTION_TYPES, min_length=1)
    hidden_hints: tuple[Hint, ...] = ()
    omniscient: bool = False
    """Gives every agent the judge's view, secrets and goals included."""
    seed: int = 0
    """With the episode's id, this fixes a random order."""

    @field_validator("actions")
    @classmethod
    def _in_fixed_order(cls, actions: tuple[ActionType, ...]) -> tuple[ActionType, ...]:
        return tuple(action for action in ACTION_TYPES if action in actions)

    def on_turn(self, episode_id: str, turns: Sequence[Moves], seats: int) -> list[int]:
        """The seats that act after `turns`."""
        present = still_present(turns, seats)
        if self.order == "simultaneous":
            return present
        if self.order == "random":
            return [Random(f"{self.seed}:{episode_id}:{len(turns)}").choice(present)]
        last = turns[-1][-1].seat if turns else -1
        return [next((seat for seat in present if seat > last), present[0])]

    def endings(self, turns: Sequence[Moves], seats: int) -> tuple[Ending, ...]:
        """Every end rule that holds after `turns`; none while the episode goes on."""
        patience = self.max_stale_turns
        if patience is None:
            patience = max(2, seats - 1) if self.order == "round-robin" else 2
        holds: dict[Ending, bool] = {
            "length": len(turns) >= self.max_turns,
            "left": len(still_present(turns, seats)) < 2,
            "stale": len(turns) > patience and not any(map(visible_moves, turns[-patience - 1 :])),
        }
        return tuple(ending for ending in holds if holds[ending])


def still_present(turns: Sequence[Moves], seats: int) -> list[int]:
    """The seats that have not left."""
    left = {move.seat for moves in turns for move in moves if move.action.action_type == "leave"}
    return [seat for seat in range(seats) if seat not in left]
