"""Who can take a seat: a model, a person or a script. Each gets an `Observation` and no more."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Protocol, runtime_checkable

from pydantic import StringConstraints

from orchestrator import Context, Trail, storable
from orchestrator.graphs.sotopia.actions import (
    NOTHING,
    Action,
    ActionType,
    action_form,
    one_of,
    takes_argument,
)
from orchestrator.nodes import Model, Prompts, Turn, structured

PROMPTS = Prompts(Path(__file__).parent / "prompts")
HUMAN = "human"


@storable
@dataclass(frozen=True, slots=True)
class Observation:
    """What an agent knows when it is its turn."""

    seat: int
    name: str
    seen: Trail[str]
    """Its private context, then the text of each turn so far."""
    allowed: tuple[ActionType, ...]
    acted: int
    """How many turns it has had."""

    @property
    def turn(self) -> int:
        """The turn to be played, counted from 1."""
        return len(self.seen)

    def render(self, prompts: Prompts, template: str) -> str:
        """What this agent has seen, in the words of `template`."""
        context, *history = self.seen
        return prompts.render(
            template,
            name=self.name,
            context=context,
            history="".join(history),
            index=len(history),
            allowed=self.allowed,
        )


@storable
@dataclass(frozen=True, slots=True)
class Mishap:
    """An agent could not act. This is never taken for a chosen `none`."""

    seat: int
    reason: str


@runtime_checkable
class Player(Protocol):
    """Chooses one seat's actions. It keeps no state, since many episodes share it."""

    @property
    def name(self) -> str:
        """What logs and reports call it."""

    async def act(self, observation: Observation, ctx: Context) -> Action:
        """Choose one of `observation.allowed`."""


@dataclass(frozen=True)
class ModelPlayer:
    """A model in a seat. An invalid reply goes back to it a bounded number of times."""

    model: Model
    temperature: float | None = 1.0
    max_tokens: int | None = None
    prompts: Prompts = PROMPTS

    @property
    def name(self) -> str:
        """The model's name."""
        return self.model.name

    async def act(self, observation: Observation, ctx: Context) -> Action:
        """Ask the model for one of the allowed actions."""
        turns = [
            Turn("system", observation.render(self.prompts, "agent")),
            Turn("user", observation.render(self.prompts, "turn")),
        ]
        return await structured(
            self.model,
            turns,
            action_form(observation.allowed),
            temperature=self.temperature,
            max_tokens=self.max_tokens,
            stream=False,  # a person in another seat must not see a move before its turn closes
        )


@dataclass(frozen=True)
class HumanPlayer:
    """A person in a seat, who is asked for an action type and then for its argument."""

    name: str = HUMAN
    prompts: Prompts = PROMPTS

    async def act(self, observation: Observation, ctx: Context) -> Action:
        """Ask the person for an action type, and then for its argument."""
        question = observation.render(self.prompts, "human")
        action_type = await ctx.ask(question, type=one_of(observation.allowed))
        argument = ""
        if takes_argument(action_type):
            verb = "say" if action_type == "speak" else "do"
            argument = await ctx.ask(f"What does {observation.name} {verb}?", type=_SOME_TEXT)
        return Action(action_type=action_type, argument=argument)


@dataclass(frozen=True)
class ScriptedPlayer:
    """Takes these actions in order, and then does nothing. A string is spoken."""

    actions: Sequence[Action | str]
    name: str = "script"

    async def act(self, observation: Observation, ctx: Context) -> Action:
        """The next action of the script, and nothing after its end."""
        if observation.acted >= len(self.actions):
            return NOTHING
        action = self.actions[observation.acted]
        return Action(action_type="speak", argument=action) if isinstance(action, str) else action


_SOME_TEXT: Any = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
