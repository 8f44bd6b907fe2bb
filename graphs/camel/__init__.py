"""CAMEL: an AI user instructs an AI assistant until a task is done."""

from typing import TYPE_CHECKING

from orchestrator.lazy import lazy_exports

if TYPE_CHECKING:
    from orchestrator.graphs.camel.compare import compare_study as compare_study
    from orchestrator.graphs.camel.compare import comparison as comparison
    from orchestrator.graphs.camel.data import read_conversations as read_conversations
    from orchestrator.graphs.camel.data import read_names as read_names
    from orchestrator.graphs.camel.graph import role_play as role_play
    from orchestrator.graphs.camel.judge import AnswerPair as AnswerPair
    from orchestrator.graphs.camel.judge import PairVerdict as PairVerdict
    from orchestrator.graphs.camel.judge import blind_vote as blind_vote
    from orchestrator.graphs.camel.judge import judge_both_orders as judge_both_orders
    from orchestrator.graphs.camel.lists import Listing as Listing
    from orchestrator.graphs.camel.lists import list_maker as list_maker
    from orchestrator.graphs.camel.records import Conversation as Conversation
    from orchestrator.graphs.camel.records import SolvedProblem as SolvedProblem
    from orchestrator.graphs.camel.rules import Flaw as Flaw
    from orchestrator.graphs.camel.rules import RoleType as RoleType
    from orchestrator.graphs.camel.rules import Termination as Termination
    from orchestrator.graphs.camel.settings import Settings as Settings
    from orchestrator.graphs.camel.state import RolePlay as RolePlay
    from orchestrator.graphs.camel.study import generate_study as generate_study
    from orchestrator.graphs.camel.training import train as train
else:
    _EXPORTS = {
        "compare": ["compare_study", "comparison"],
        "data": ["read_conversations", "read_names"],
        "graph": ["role_play"],
        "judge": ["AnswerPair", "PairVerdict", "blind_vote", "judge_both_orders"],
        "lists": ["Listing", "list_maker"],
        "records": ["Conversation", "SolvedProblem"],
        "rules": ["Flaw", "RoleType", "Termination"],
        "settings": ["Settings"],
        "state": ["RolePlay"],
        "study": ["generate_study"],
        "training": ["train"],
    }
    __getattr__, __dir__, __all__ = lazy_exports(__name__, _EXPORTS)
