"""A connection to an MCP server that is made on first use, and again after it breaks.

The client must be entered and left by one task, and a network error tears that task down. So a task
of its own holds it, and tool calls only borrow it.
"""

from __future__ import annotations

import math
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import TYPE_CHECKING, TypeVar

import anyio
from anyio.abc import TaskGroup, TaskStatus

from orchestrator.errors import OrchestratorError, describe, sole

if TYPE_CHECKING:
    from mcp import Client

T = TypeVar("T")
Connect = Callable[[], AbstractAsyncContextManager["Client"]]

_CLOSING_SECONDS = 10
_URL = re.compile(r"https?://\S+")


class McpError(OrchestratorError):
    """An MCP server could not be reached, or did not answer."""


class Link:
    def __init__(self, name: str, connect: Connect, seconds: float, tasks: TaskGroup) -> None:
        self._name, self._connect, self._seconds, self._tasks = name, connect, seconds, tasks
        self._connecting = anyio.Lock()
        self._client: Client | None = None
        self._release = anyio.Event()
        self._scope = anyio.CancelScope()

    async def request(self, send: Callable[[Client], Awaitable[T]]) -> T:
        """Send one request. It is never repeated, because the server may have acted on it."""
        from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

        client = await self._connected()
        try:
            with anyio.fail_after(self._seconds):
                return await send(client)
        except Exception as error:
            lost = isinstance(error, ConnectionClosedError | SessionNotFoundError)
            if lost and client is self._client:
                self.close()
            raise self._error("failed, and may or may not have acted", error) from None

    def close(self) -> None:
        self._client = None
        self._release.set()
        self._scope.deadline = anyio.current_time() + _CLOSING_SECONDS

    async def _connected(self) -> Client:
        async with self._connecting:
            if self._client is not None:
                return self._client
            try:
                with anyio.fail_after(self._seconds):
                    client: Client = await self._tasks.start(self._hold)
            except Exception as error:
                raise self._error("could not be reached", error) from None
            return client

    async def _hold(self, task_status: TaskStatus[Client]) -> None:
        client = None
        self._release = release = anyio.Event()
        self._scope = anyio.CancelScope(deadline=math.inf)
        try:
            with self._scope:
                async with self._connect() as client:
                    self._client = client
                    task_status.started(client)
                    await release.wait()
        except Exception:
            # Once connected, the requests in flight get the error, and the next one reconnects.
            if client is None:
                raise
        finally:
            if self._client is client:
                self._client = None

    def _error(self, what: str, error: Exception) -> McpError:
        cause = sole(error)
        # A URL may hold a key, which is also why the client's own error is not kept as the cause.
        why = _URL.sub("its URL", describe(cause))
        if isinstance(cause, TimeoutError):
            why = f"no answer within timeout_seconds={self._seconds}"
        return McpError(f"MCP server {self._name!r} {what}: {why}")


@asynccontextmanager
async def linked(name: str, connect: Connect, seconds: float) -> AsyncIterator[Link]:
    """A link that is closed when the block ends. The block's own error leaves it unwrapped."""
    raised: BaseException | None = None
    async with anyio.create_task_group() as tasks:
        link = Link(name, connect, seconds, tasks)
        try:
            yield link
        except anyio.get_cancelled_exc_class():
            raise
        except BaseException as error:
            raised = error
        link.close()
    if raised is not None:
        raise raised
