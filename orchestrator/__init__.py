"""An engine for graphs of agents."""

from orchestrator.errors import InputError, OrchestratorError
from orchestrator.storable import storable
from orchestrator.trail import Trail

__all__ = ["InputError", "OrchestratorError", "Trail", "storable"]
