"""SOTOPIA: characters pursue private goals in a social scene, and a judge scores them."""

from typing import TYPE_CHECKING

from orchestrator.lazy import lazy_exports

if TYPE_CHECKING:
    from orchestrator.graphs.sotopia.actions import Action as Action
    from orchestrator.graphs.sotopia.actions import Move as Move
    from orchestrator.graphs.sotopia.data import Profiles as Profiles
    from orchestrator.graphs.sotopia.data import load_dimensions as load_dimensions
    from orchestrator.graphs.sotopia.data import load_profiles as load_profiles
    from orchestrator.graphs.sotopia.dimensions import DIMENSIONS as DIMENSIONS
    from orchestrator.graphs.sotopia.dimensions import Dimension as Dimension
    from orchestrator.graphs.sotopia.episode import Episode as Episode
    from orchestrator.graphs.sotopia.episode import Judgement as Judgement
    from orchestrator.graphs.sotopia.episode import Verdict as Verdict
    from orchestrator.graphs.sotopia.graph import judging as judging
    from orchestrator.graphs.sotopia.graph import sotopia as sotopia
    from orchestrator.graphs.sotopia.judge import Judge as Judge
    from orchestrator.graphs.sotopia.logs import Log as Log
    from orchestrator.graphs.sotopia.logs import read_logs as read_logs
    from orchestrator.graphs.sotopia.players import HumanPlayer as HumanPlayer
    from orchestrator.graphs.sotopia.players import ModelPlayer as ModelPlayer
    from orchestrator.graphs.sotopia.players import Observation as Observation
    from orchestrator.graphs.sotopia.players import Player as Player
    from orchestrator.graphs.sotopia.players import ScriptedPlayer as ScriptedPlayer
    from orchestrator.graphs.sotopia.profiles import Character as Character
    from orchestrator.graphs.sotopia.profiles import Closeness as Closeness
    from orchestrator.graphs.sotopia.profiles import Scenario as Scenario
    from orchestrator.graphs.sotopia.profiles import Task as Task
    from orchestrator.graphs.sotopia.rules import Rules as Rules
    from orchestrator.graphs.sotopia.staff import Staff as Staff
    from orchestrator.graphs.sotopia.study import bench_study as bench_study
    from orchestrator.graphs.sotopia.study import import_study as import_study
    from orchestrator.graphs.sotopia.study import judge_study as judge_study
    from orchestrator.graphs.sotopia.visibility import View as View
    from orchestrator.graphs.sotopia.visibility import agent_view as agent_view
    from orchestrator.graphs.sotopia.visibility import judge_view as judge_view
else:
    _EXPORTS = {
        "actions": ["Action", "Move"],
        "data": ["Profiles", "load_dimensions", "load_profiles"],
        "dimensions": ["DIMENSIONS", "Dimension"],
        "episode": ["Episode", "Judgement", "Verdict"],
        "graph": ["judging", "sotopia"],
        "judge": ["Judge"],
        "logs": ["Log", "read_logs"],
        "players": ["HumanPlayer", "ModelPlayer", "Observation", "Player", "ScriptedPlayer"],
        "profiles": ["Character", "Closeness", "Scenario", "Task"],
        "rules": ["Rules"],
        "staff": ["Staff"],
        "study": ["bench_study", "import_study", "judge_study"],
        "visibility": ["View", "agent_view", "judge_view"],
    }
    __getattr__, __dir__, __all__ = lazy_exports(__name__, _EXPORTS)
