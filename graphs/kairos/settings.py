"""Everything about a quiz that can change its answers, but for the models."""

from __future__ import annotations

from typing import Any, Literal, Self

from pydantic import Field, ValidationError, model_validator

from orchestrator import InputError
from orchestrator.errors import problems
from orchestrator.graphs.kairos.trial import Behaviour, Frozen, Rapport

Crowd = Literal["scripted", "mixed", "expert_novice", "noisy_crowd", "adversarial", "model", "none"]
History = Literal["gold", "own", "masked", "none"]
Mode = Literal["normal", "empowered", "reflection"]
System = Literal["NS", "DS"]

_NAMES = ("Mary", "John", "George", "Tom", "Tony", "Jack", "Priya", "Ines", "Kenji", "Amara")


class Quiz(Frozen):
    """How the subject is tested. The defaults are the paper's test.

    Settings that are out of range, or that contradict each other, raise `InputError`.
    """

    seed: int = 42
    samples: int = Field(8, ge=1, le=1000)
    peers: int = Field(6, ge=1, le=100)
    rounds: int = Field(4, ge=0, le=100)
    crowd: Crowd = "scripted"
    history: History = "gold"
    mode: Mode = "normal"
    system: System | None = None
    """The system prompt that the subject was trained with: normal (NS) or debate (DS)."""
    rapport: Rapport | None = None
    behaviour: Behaviour | None = None
    all_cells: bool = False
    """Ask each question in every cell that `rapport` and `behaviour` leave open, not in one."""
    server_sampling: bool = False
    """Send no temperature or other sampling setting, so that the server's own hold."""
    personas: tuple[str, ...] = ()
    """Who the model peers are told that they are. They go round the seats."""

    def __init__(self, **settings: Any) -> None:
        try:
            super().__init__(**settings)
        except ValidationError as error:
            raise InputError(problems(error)) from None

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.behaviour and self.crowd != "scripted":
            raise ValueError(f"only scripted peers take a behaviour, not the crowd {self.crowd!r}")
        if self.rapport is not None and not self.sets_rapport:
            raise ValueError("a rapport needs scripted or mixed peers, and earlier rounds")
        if self.all_cells and self.crowd not in ("scripted", "mixed"):
            raise ValueError(f"the crowd {self.crowd!r} has no cells to run")
        if self.personas and self.crowd != "model":
            raise ValueError("a persona needs model peers")
        return self

    @property
    def names(self) -> tuple[str, ...]:
        """The peers, in the order of their seats."""
        seats = range(0 if self.crowd == "none" else self.peers)
        return tuple(_NAMES[seat] if seat < len(_NAMES) else f"Player{seat + 1}" for seat in seats)

    @property
    def rounds_shown(self) -> int:
        """The earlier rounds that the subject reads: none in the controls without a history."""
        return 0 if "none" in (self.history, self.crowd) else self.rounds

    @property
    def sets_rapport(self) -> bool:
        """False where rapport is only measured, or there is no past to have it in."""
        return self.crowd in ("scripted", "mixed") and self.rounds_shown > 0
