"""The flows from JSON settings, so that a worker or a replay can make them again."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from orchestrator.cli import playable

if TYPE_CHECKING:
    from orchestrator import Flow

Settings = Mapping[str, Any]


@playable
def build_flow(
    models: Sequence[Settings], peer_models: Sequence[Settings], quiz: Settings, beliefs_only: bool
) -> Flow[Any, Any]:
    """`quiz_flow` or `belief_flow`. A model that sits in several seats has one rate limit."""
    from orchestrator.graphs.kairos import Quiz, belief_flow, quiz_flow
    from orchestrator.nodes import model

    made = {settings["spec"]: model(**settings) for settings in (*peer_models, *models)}
    subjects, peers = ([made[each["spec"]] for each in side] for side in (models, peer_models))
    if beliefs_only:
        return belief_flow(subjects, Quiz(**quiz))
    return quiz_flow(subjects, Quiz(**quiz), peer_models=peers)
