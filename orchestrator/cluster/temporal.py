"""Reaching Temporal, and outlasting its restarts."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from functools import cache
from typing import Any, TypeVar

from temporalio.client import Client
from temporalio.envconfig import ClientConfig
from temporalio.runtime import LoggingConfig, Runtime, TelemetryConfig
from temporalio.service import RPCError, RPCStatusCode

from orchestrator.errors import InputError, OrchestratorError

T = TypeVar("T")
OUTAGE_SECONDS = 120.0
_PAUSE_SECONDS = 0.5
_LONGEST_FAILING_CALL_SECONDS = 30.0

_PASSING = {
    RPCStatusCode.ABORTED,
    RPCStatusCode.CANCELLED,
    RPCStatusCode.DEADLINE_EXCEEDED,
    RPCStatusCode.INTERNAL,
    RPCStatusCode.RESOURCE_EXHAUSTED,
    RPCStatusCode.UNAVAILABLE,
    RPCStatusCode.UNKNOWN,
}


class ClusterError(OrchestratorError):
    """Temporal cannot be used, or no worker could carry a run out."""

    def __init__(self, text: str, *, fatal: bool = False) -> None:
        super().__init__(text)
        self.fatal = fatal


class NotFoundError(ClusterError):
    """Temporal has no such workflow, or no such namespace."""


@cache
def quiet_runtime() -> Runtime:
    """The SDK's default one logs each retry of each waiting run while the server restarts."""
    return Runtime(telemetry=TelemetryConfig(logging=LoggingConfig("off")))


async def reach(address: str | None, options: dict[str, Any]) -> Client:
    """Connect as the SDK's TEMPORAL_* variables and profiles say, with `options` over them."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        raise InputError("Temporal's SDK runs on asyncio only") from None
    try:
        settings: dict[str, Any] = {**ClientConfig.load_client_connect_config(), **options}
    except (RuntimeError, OSError) as error:
        raise InputError(f"Temporal's settings cannot be read: {error}") from None
    address = settings["target_host"] = address or settings.get("target_host")
    if not address or "@" in address or "://" in address:
        raise InputError("name Temporal's address as HOST:PORT, or set TEMPORAL_ADDRESS")
    try:
        return await Client.connect(**settings)
    except (RuntimeError, ValueError) as error:
        cause = str(error).partition("\n")[0]  # a stack trace may follow
        raise ClusterError(f"cannot reach Temporal at {address}: {cause}", fatal=True) from None


async def patiently(call: Callable[[], Awaitable[T]]) -> T:
    """Await `call()`, which must be safe to repeat, through a restart of the server."""
    down_since = math.inf
    while True:
        started = time.monotonic()
        try:
            return await call()
        except RPCError as error:
            now = time.monotonic()
            was_up = now - started > _LONGEST_FAILING_CALL_SECONDS
            down_since = now if was_up else min(down_since, now)
            if error.status not in _PASSING or now - down_since > OUTAGE_SECONDS:
                kind = NotFoundError if error.status == RPCStatusCode.NOT_FOUND else ClusterError
                raise kind(f"Temporal cannot be used: {error}", fatal=True) from None
        await asyncio.sleep(_PAUSE_SECONDS)
