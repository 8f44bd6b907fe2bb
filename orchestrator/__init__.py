"""An engine for graphs of agents: declare a `Graph`, build it, and run the `Flow`."""

from orchestrator.errors import (
    AnswerError,
    GraphError,
    InputError,
    JournalError,
    MissingExtraError,
    NoOutputError,
    OrchestratorError,
    ReplayError,
    RunBusyError,
    RunError,
)
from orchestrator.flow import Flow
from orchestrator.graph.builder import Graph
from orchestrator.plain import to_plain
from orchestrator.runtime.batch import Batch, Item
from orchestrator.runtime.budget import Budget
from orchestrator.runtime.containers import chain, each, parallel
from orchestrator.runtime.context import Context
from orchestrator.runtime.crew import gather
from orchestrator.runtime.markers import DROP, END, IDLE, START, Drop
from orchestrator.runtime.node import Node, NodeLike, actor
from orchestrator.runtime.options import Retry, node
from orchestrator.runtime.policies import (
    Calls,
    Cost,
    Policy,
    Repeats,
    Says,
    Seconds,
    Signal,
    Steps,
    Tokens,
    When,
)
from orchestrator.runtime.question import Question
from orchestrator.runtime.result import Failure, Result, Stop
from orchestrator.runtime.usage import Price, Usage
from orchestrator.storable import storable
from orchestrator.trail import Trail

__all__ = [
    "DROP",
    "END",
    "IDLE",
    "START",
    "AnswerError",
    "Batch",
    "Budget",
    "Calls",
    "Context",
    "Cost",
    "Drop",
    "Failure",
    "Flow",
    "Graph",
    "GraphError",
    "InputError",
    "Item",
    "JournalError",
    "MissingExtraError",
    "NoOutputError",
    "Node",
    "NodeLike",
    "OrchestratorError",
    "Policy",
    "Price",
    "Question",
    "Repeats",
    "ReplayError",
    "Result",
    "Retry",
    "RunBusyError",
    "RunError",
    "Says",
    "Seconds",
    "Signal",
    "Steps",
    "Stop",
    "Tokens",
    "Trail",
    "Usage",
    "When",
    "actor",
    "chain",
    "each",
    "gather",
    "node",
    "parallel",
    "storable",
    "to_plain",
]
