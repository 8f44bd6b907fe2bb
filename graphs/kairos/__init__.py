"""KAIROS: does a model keep its head under peer pressure? After Song et al., arXiv 2508.18321."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from orchestrator.graphs.kairos.data import SAMPLE_QUESTIONS, read_questions
    from orchestrator.graphs.kairos.graph import belief_flow, quiz_flow
    from orchestrator.graphs.kairos.outcome import Outcome
    from orchestrator.graphs.kairos.plan import Plan
    from orchestrator.graphs.kairos.settings import Quiz
    from orchestrator.graphs.kairos.study import eval_study
    from orchestrator.graphs.kairos.training.course import train
    from orchestrator.graphs.kairos.trial import Belief, Cell, QuizQuestion, Trial

__all__ = [
    "SAMPLE_QUESTIONS",
    "Belief",
    "Cell",
    "Outcome",
    "Plan",
    "Quiz",
    "QuizQuestion",
    "Trial",
    "belief_flow",
    "eval_study",
    "quiz_flow",
    "read_questions",
    "train",
]

# Loaded on first use, so that `orchestrator kairos --help` does not pay for them.
_MODULES = {
    **dict.fromkeys(("SAMPLE_QUESTIONS", "read_questions"), "data"),
    **dict.fromkeys(("belief_flow", "quiz_flow"), "graph"),
    **dict.fromkeys(("Belief", "Cell", "QuizQuestion", "Trial"), "trial"),
    "Outcome": "outcome",
    "Plan": "plan",
    "Quiz": "settings",
    "eval_study": "study",
    "train": "training.course",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
