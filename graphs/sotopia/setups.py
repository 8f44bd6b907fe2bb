"""The flows that `resume`, `replay` and workers may make again from stored settings.

The command imports this module for its help too, so each factory imports its own parts.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from orchestrator import END, START, Flow, Graph
from orchestrator.cli import Setup, playable


@playable
def episode_setup(players: Sequence[str], **staff: Any) -> Setup:
    """One episode for these players, each a model spec or "human"."""
    from orchestrator.graphs.sotopia.ending import presented
    from orchestrator.graphs.sotopia.staff import Hired

    hired = Hired(staff)
    return presented(hired.episode_flow(players), hired.staff.dimensions, players)


@playable
def bench_flow(players: Mapping[str, str], **staff: Any) -> Flow[Any, Any]:
    """Plays an episode with whichever of `players`, specs by label, it names for its seats."""
    from orchestrator.graphs.sotopia.staff import Hired

    return Hired(staff).bench_flow(players)


@playable
def judging_flow(**staff: Any) -> Flow[Any, Any]:
    from orchestrator.graphs.sotopia.graph import judging
    from orchestrator.graphs.sotopia.staff import Hired

    return judging(Hired(staff).judge)


@playable
def keeping_flow() -> Flow[str, str]:
    """Does nothing: imported episodes pass through a study only to get its folder and report."""

    async def keep(episode_id: str) -> str:
        return episode_id

    g = Graph("sotopia-import")
    g.path(START, keep, END)
    return g.build()
