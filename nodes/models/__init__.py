"""Language models behind one interface. `model(spec)` makes one."""

from typing import TYPE_CHECKING

from orchestrator.lazy import lazy_exports
from orchestrator.nodes.models.errors import (
    AuthError,
    BadResponseError,
    ContextOverflowError,
    ModelError,
    ModelSetupError,
    ModelTimeoutError,
    QuotaError,
    RateLimitError,
    ServerError,
    UnreachableError,
)
from orchestrator.nodes.models.types import (
    Image,
    Reply,
    Request,
    TokenLogprob,
    ToolCall,
    ToolSpec,
    Turn,
)

# A chat needs only the types above, so the rest loads on first use.
if TYPE_CHECKING:
    from orchestrator.nodes.models.base import Model
    from orchestrator.nodes.models.endpoint import Endpoint
    from orchestrator.nodes.models.limiter import rate_limits
    from orchestrator.nodes.models.spec import DEFAULT_MODEL, model
else:
    _EXPORTS = {
        "base": ["Model"],
        "endpoint": ["Endpoint"],
        "limiter": ["rate_limits"],
        "spec": ["DEFAULT_MODEL", "model"],
    }
    __getattr__, __dir__, _ = lazy_exports(__name__, _EXPORTS)

__all__ = [
    "DEFAULT_MODEL",
    "AuthError",
    "BadResponseError",
    "ContextOverflowError",
    "Endpoint",
    "Image",
    "Model",
    "ModelError",
    "ModelSetupError",
    "ModelTimeoutError",
    "QuotaError",
    "RateLimitError",
    "Reply",
    "Request",
    "ServerError",
    "TokenLogprob",
    "ToolCall",
    "ToolSpec",
    "Turn",
    "UnreachableError",
    "model",
    "rate_limits",
]
