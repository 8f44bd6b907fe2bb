"""MAgICoRe: vote on easy questions; review and rewrite hard ones where the step scores are low."""

from typing import TYPE_CHECKING

from orchestrator.lazy import lazy_exports

if TYPE_CHECKING:
    from orchestrator.graphs.magicore.calibration import Calibration as Calibration
    from orchestrator.graphs.magicore.calibration import calibrate as calibrate
    from orchestrator.graphs.magicore.calibration import read_calibration as read_calibration
    from orchestrator.graphs.magicore.chains import Chain as Chain
    from orchestrator.graphs.magicore.chains import best_of_k as best_of_k
    from orchestrator.graphs.magicore.chains import majority_vote as majority_vote
    from orchestrator.graphs.magicore.chains import top_k as top_k
    from orchestrator.graphs.magicore.chains import weighted_vote as weighted_vote
    from orchestrator.graphs.magicore.data import Examples as Examples
    from orchestrator.graphs.magicore.gate import assess as assess
    from orchestrator.graphs.magicore.graph import build_magicore as build_magicore
    from orchestrator.graphs.magicore.roles import Roles as Roles
    from orchestrator.graphs.magicore.self_refine import build_self_refine as build_self_refine
    from orchestrator.graphs.magicore.self_refine import self_refined as self_refined
    from orchestrator.graphs.magicore.settings import Settings as Settings
    from orchestrator.graphs.magicore.state import Attempt as Attempt
    from orchestrator.graphs.magicore.state import Problem as Problem
    from orchestrator.graphs.magicore.state import Solved as Solved
    from orchestrator.graphs.magicore.study import eval_study as eval_study
else:
    _EXPORTS = {
        "calibration": ["Calibration", "calibrate", "read_calibration"],
        "chains": ["Chain", "best_of_k", "majority_vote", "top_k", "weighted_vote"],
        "data": ["Examples"],
        "gate": ["assess"],
        "graph": ["build_magicore"],
        "roles": ["Roles"],
        "self_refine": ["build_self_refine", "self_refined"],
        "settings": ["Settings"],
        "state": ["Attempt", "Problem", "Solved"],
        "study": ["eval_study"],
    }
    __getattr__, __dir__, __all__ = lazy_exports(__name__, _EXPORTS)
