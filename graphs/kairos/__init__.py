"""KAIROS: does a model keep its head under peer pressure? After Song et al., arXiv 2508.18321."""

from typing import TYPE_CHECKING

from orchestrator.lazy import lazy_exports

if TYPE_CHECKING:
    from orchestrator.graphs.kairos.data import SAMPLE_QUESTIONS as SAMPLE_QUESTIONS
    from orchestrator.graphs.kairos.data import read_questions as read_questions
    from orchestrator.graphs.kairos.graph import belief_flow as belief_flow
    from orchestrator.graphs.kairos.graph import quiz_flow as quiz_flow
    from orchestrator.graphs.kairos.outcome import Outcome as Outcome
    from orchestrator.graphs.kairos.plan import Plan as Plan
    from orchestrator.graphs.kairos.settings import Quiz as Quiz
    from orchestrator.graphs.kairos.study import eval_study as eval_study
    from orchestrator.graphs.kairos.training.course import train as train
    from orchestrator.graphs.kairos.trial import Belief as Belief
    from orchestrator.graphs.kairos.trial import Cell as Cell
    from orchestrator.graphs.kairos.trial import QuizQuestion as QuizQuestion
    from orchestrator.graphs.kairos.trial import Trial as Trial
else:
    _EXPORTS = {
        "data": ["SAMPLE_QUESTIONS", "read_questions"],
        "graph": ["belief_flow", "quiz_flow"],
        "outcome": ["Outcome"],
        "plan": ["Plan"],
        "settings": ["Quiz"],
        "study": ["eval_study"],
        "training.course": ["train"],
        "trial": ["Belief", "Cell", "QuizQuestion", "Trial"],
    }
    __getattr__, __dir__, __all__ = lazy_exports(__name__, _EXPORTS)
