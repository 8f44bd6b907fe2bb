"""SOTOPIA: characters pursue private goals in a social scene, and a judge scores them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from orchestrator.graphs.sotopia.actions import Action, Move
    from orchestrator.graphs.sotopia.data import Profiles, load_dimensions, load_profiles
    from orchestrator.graphs.sotopia.dimensions import DIMENSIONS, Dimension
    from orchestrator.graphs.sotopia.episode import Episode, Judgement, Verdict
    from orchestrator.graphs.sotopia.graph import judging, sotopia
    from orchestrator.graphs.sotopia.judge import Judge
    from orchestrator.graphs.sotopia.logs import Log, read_logs
    from orchestrator.graphs.sotopia.players import (
        HumanPlayer,
        ModelPlayer,
        Observation,
        Player,
        ScriptedPlayer,
    )
    from orchestrator.graphs.sotopia.profiles import Character, Closeness, Scenario, Task
    from orchestrator.graphs.sotopia.rules import Rules
    from orchestrator.graphs.sotopia.staff import Staff
    from orchestrator.graphs.sotopia.study import bench_study, import_study, judge_study
    from orchestrator.graphs.sotopia.visibility import View, agent_view, judge_view

_EXPORTS = {
    "actions": ("Action", "Move"),
    "data": ("Profiles", "load_dimensions", "load_profiles"),
    "dimensions": ("DIMENSIONS", "Dimension"),
    "episode": ("Episode", "Judgement", "Verdict"),
    "graph": ("judging", "sotopia"),
    "judge": ("Judge",),
    "logs": ("Log", "read_logs"),
    "players": ("HumanPlayer", "ModelPlayer", "Observation", "Player", "ScriptedPlayer"),
    "profiles": ("Character", "Closeness", "Scenario", "Task"),
    "rules": ("Rules",),
    "staff": ("Staff",),
    "study": ("bench_study", "import_study", "judge_study"),
    "visibility": ("View", "agent_view", "judge_view"),
}

__all__ = [
    "DIMENSIONS",
    "Action",
    "Character",
    "Closeness",
    "Dimension",
    "Episode",
    "HumanPlayer",
    "Judge",
    "Judgement",
    "Log",
    "ModelPlayer",
    "Move",
    "Observation",
    "Player",
    "Profiles",
    "Rules",
    "Scenario",
    "ScriptedPlayer",
    "Staff",
    "Task",
    "Verdict",
    "View",
    "agent_view",
    "bench_study",
    "import_study",
    "judge_study",
    "judge_view",
    "judging",
    "load_dimensions",
    "load_profiles",
    "read_logs",
    "sotopia",
]


def __getattr__(name: str) -> Any:
    # Loaded on first use, since the command imports this package just to print its help.
    for module, names in _EXPORTS.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
