"""How a model call fails."""

from orchestrator.errors import OrchestratorError


class ModelError(OrchestratorError):
    """A model call failed. Its text is one line, and never holds a key."""

    retryable = False
    transient = False
    """True when the model itself tries the call again."""
    charged = False
    """True when the provider may have done the work, so that a budget keeps the reservation."""
    status: int | None = None
    """The HTTP status, if the server sent one."""
    wait_seconds: float | None = None
    """How long the server asked us to wait."""


class ModelSetupError(ModelError):
    """A wrong model name, address or setting: every call would fail in the same way."""

    fatal = True


class AuthError(ModelSetupError):
    """The key is missing or was refused."""


class QuotaError(ModelError):
    """The account has run out of money, or of requests for a long time."""

    fatal = True


class ContextOverflowError(ModelError):
    """The prompt is too large for the model."""


class ServerError(ModelError):
    """The server failed, or the connection broke."""

    retryable = transient = charged = True


class UnreachableError(ServerError):
    """No connection could be made. It is fatal if this server has never answered."""

    charged = False


class RateLimitError(ServerError):
    """The server refused the call as one too many."""

    charged = False


class ModelTimeoutError(ServerError):
    """The reply was not complete in time."""


class BadResponseError(ServerError):
    """The server claimed success, but what it sent is not a whole reply."""
