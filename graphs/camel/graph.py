"""The role-play of Li et al. (2023). A node in brackets is optional.

idea, roles -> [specifier] -> [planner] -> kickoff -> user
user      -> [critic] -> user gate      -> assistant, or the end
assistant -> [critic] -> assistant gate -> user, or the end
the end   -> [extractor]
"""

from __future__ import annotations

from typing import Any

from orchestrator import END, START, Flow, Graph
from orchestrator.graphs.camel.agents import Extractor, Gate, Kickoff, Planner, Speaker, Specifier
from orchestrator.graphs.camel.critics import HumanCritic, ModelCritic
from orchestrator.graphs.camel.rules import RoleType
from orchestrator.graphs.camel.settings import Settings
from orchestrator.graphs.camel.state import RolePlay, ended
from orchestrator.nodes import Model


def role_play(
    model: Model, settings: Settings | None = None, *, critic_model: Model | None = None
) -> Flow[RolePlay, RolePlay]:
    """The flow from `RolePlay.begin(...)` to a finished role-play. The critic defaults to `model`.

    Each end rule completes the run, with its reason in `output.ending`. A model's failure fails
    it, so that it can be resumed; the transcript so far is then in `error.result.last`.
    """
    settings = settings or Settings()
    specifier = [Specifier(model, settings)] if settings.specify else []
    planner = [Planner(model, settings)] if settings.plan else []
    user, assistant = (Speaker(model, settings, side) for side in RoleType)
    user_critic, assistant_critic = (_critic(critic_model or model, settings, s) for s in RoleType)
    user_gate, assistant_gate = (Gate(settings, side) for side in RoleType)
    the_end: Any = Extractor(model, settings) if settings.extract else END

    # The gates bound the loop.
    g = Graph[RolePlay, RolePlay]("camel", max_steps=None)
    g.path(START, *specifier, *planner, Kickoff(settings), user)

    g.path(user, *user_critic, user_gate)
    g.edge(user_gate, the_end, when=ended, label="done, no instruction, limit")
    g.edge(user_gate, assistant, label="instruction")

    g.path(assistant, *assistant_critic, assistant_gate)
    g.edge(assistant_gate, the_end, when=ended, label="role flip, limit")
    g.edge(assistant_gate, user, label="solution")

    if settings.extract:
        g.edge(the_end, END)
    return g.build()


def _critic(model: Model, settings: Settings, side: RoleType) -> list[HumanCritic | ModelCritic]:
    if settings.critic == "human":
        return [HumanCritic(settings, side)]
    return [ModelCritic(model, settings, side)] if settings.reviewed else []
