"""Scores for a solution and for each of its steps, from reward models or from a judge."""

from orchestrator.nodes.scorers.base import (
    Scorer,
    ScorerError,
    ScorerRole,
    ScorerSetupError,
    SolutionScore,
    sigmoid,
)
from orchestrator.nodes.scorers.judge import JudgeScorer
from orchestrator.nodes.scorers.local import LocalScorer
from orchestrator.nodes.scorers.spec import scorer
from orchestrator.nodes.scorers.steps import SPLITTER_VERSION, split_steps
from orchestrator.nodes.scorers.vllm import VllmScorer

__all__ = [
    "SPLITTER_VERSION",
    "JudgeScorer",
    "LocalScorer",
    "Scorer",
    "ScorerError",
    "ScorerRole",
    "ScorerSetupError",
    "SolutionScore",
    "VllmScorer",
    "scorer",
    "sigmoid",
    "split_steps",
]
