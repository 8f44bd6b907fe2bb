"""An engine for graphs of agents: declare a `Graph`, build it, and run the `Flow`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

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

if TYPE_CHECKING:
    from orchestrator.journal.journal import Journal, open_journal
    from orchestrator.journal.store import RunExistsError, RunInfo, UnknownRunError
    from orchestrator.journal.stored import StoredRun, StoredStep
    from orchestrator.runtime.stream import Stream
    from orchestrator.service.job import UnavailableError
    from orchestrator.service.reading import RunState
    from orchestrator.service.subscription import Subscription
    from orchestrator.service.supervisor import Supervisor
    from orchestrator.service.tail import Delivery
else:
    # A program that uses neither a journal nor events does not wait for their imports.
    _LATE = {
        "Journal": "journal.journal",
        "open_journal": "journal.journal",
        "RunExistsError": "journal.store",
        "RunInfo": "journal.store",
        "UnknownRunError": "journal.store",
        "StoredRun": "journal.stored",
        "StoredStep": "journal.stored",
        "Stream": "runtime.stream",
        "Delivery": "service.tail",
        "RunState": "service.reading",
        "Subscription": "service.subscription",
        "Supervisor": "service.supervisor",
        "UnavailableError": "service.job",
    }

    def __getattr__(name: str) -> Any:
        if name not in _LATE:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_LATE[name]}"), name)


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
    "Delivery",
    "Drop",
    "Failure",
    "Flow",
    "Graph",
    "GraphError",
    "InputError",
    "Item",
    "Journal",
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
    "RunExistsError",
    "RunInfo",
    "RunState",
    "Says",
    "Seconds",
    "Signal",
    "Steps",
    "Stop",
    "StoredRun",
    "StoredStep",
    "Stream",
    "Subscription",
    "Supervisor",
    "Tokens",
    "Trail",
    "UnavailableError",
    "UnknownRunError",
    "Usage",
    "When",
    "actor",
    "chain",
    "each",
    "gather",
    "node",
    "open_journal",
    "parallel",
    "storable",
    "to_plain",
]
