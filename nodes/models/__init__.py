"""Language models behind one interface. `model(spec)` makes one."""

from importlib import import_module
from typing import TYPE_CHECKING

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
_LAZY = {
    "rate_limits": "limiter",
    "DEFAULT_MODEL": "spec",
    "Endpoint": "endpoint",
    "Model": "base",
    "model": "spec",
}

if TYPE_CHECKING:
    from orchestrator.nodes.models.base import Model
    from orchestrator.nodes.models.endpoint import Endpoint
    from orchestrator.nodes.models.limiter import rate_limits
    from orchestrator.nodes.models.spec import DEFAULT_MODEL, model
else:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)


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
