"""An engine for graphs of agents: declare a `Graph`, build it, and run the `Flow`."""

from typing import TYPE_CHECKING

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
from orchestrator.lazy import lazy_exports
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
    from orchestrator.journal.stored import StoredEffect, StoredRun, StoredStep
    from orchestrator.runtime.stream import Stream
    from orchestrator.service.job import UnavailableError
    from orchestrator.service.reading import RunState
    from orchestrator.service.subscription import Subscription
    from orchestrator.service.supervisor import Supervisor
    from orchestrator.service.tail import Delivery
else:
    # A program that uses neither a journal nor events does not wait for their imports.
    __getattr__, __dir__, _ = lazy_exports(
        __name__,
        {
            "journal.journal": ["Journal", "open_journal"],
            "journal.store": ["RunExistsError", "RunInfo", "UnknownRunError"],
            "journal.stored": ["StoredEffect", "StoredRun", "StoredStep"],
            "runtime.stream": ["Stream"],
            "service.job": ["UnavailableError"],
            "service.reading": ["RunState"],
            "service.subscription": ["Subscription"],
            "service.supervisor": ["Supervisor"],
            "service.tail": ["Delivery"],
        },
    )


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
    "StoredEffect",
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
