"""HTTP for model calls: one connection pool for each event loop, closed when its loop ends.

On asyncio that is aiohttp, at a fraction of httpx's CPU. On trio it is httpx.
"""

from __future__ import annotations

import asyncio
import atexit
import os
import ssl
from collections import defaultdict, deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing, suppress
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from io import BytesIO
from random import Random
from time import monotonic
from typing import TYPE_CHECKING, Protocol, TypeVar
from urllib.parse import urlsplit

import anyio
from anyio.lowlevel import current_token

from orchestrator.nodes.models.providers import is_loopback
from orchestrator.runtime.places import place_in

if TYPE_CHECKING:
    import httpx2

Value = TypeVar("Value")

CONNECT_SECONDS = 15
# Servers commonly drop an idle connection after five seconds; reusing it then would race.
IDLE_SECONDS = 4
# A local server whose accept queue is full drops new connections. After a second the system tries
# them all again at once, which leaves most half open for minutes; so we try sooner, and apart.
_LOCAL_CONNECT_SECONDS = (0.5, 0.9)
_jitter = Random()


class TransportError(Exception):
    """No whole HTTP reply came. If `connected` is False, the request was never sent."""

    def __init__(self, reason: str, *, connected: bool) -> None:
        super().__init__(reason)
        self.connected = connected


@dataclass(frozen=True, slots=True)
class Target:
    """Where a request goes."""

    url: str
    proxy: str | None


@dataclass(slots=True)
class Response:
    """A reply whose body is still to come: `read()` gives the next piece, and b"" at the end."""

    status: int
    headers: Mapping[str, str]
    read: Callable[[], Awaitable[bytes]]


Consumer = Callable[[Response], Awaitable[Value]]


class Pool(Protocol):
    async def post(
        self, target: Target, headers: Mapping[str, str], body: bytes, consume: Consumer[Value]
    ) -> Value:
        """Send, and give `await consume(response)`. Redirects are not followed."""

    async def close(self) -> None: ...


def _most_connections() -> int:
    """Half of the files that the process may open. More callers wait for a connection."""
    try:
        import resource
    except ImportError:
        return 1000
    return max(0, resource.getrlimit(resource.RLIMIT_NOFILE)[0]) // 2 or 100_000


@cache
def _tls() -> ssl.SSLContext:
    import httpx2

    return httpx2.create_ssl_context()


def _reason(error: BaseException) -> str:
    """The system's own words where there are any: a library's may quote the request."""
    cause: BaseException | None = error
    reason = type(error).__name__
    while cause is not None:
        if isinstance(cause, ssl.SSLError):
            reason = str(getattr(cause, "verify_message", None) or getattr(cause, "reason", reason))
        elif isinstance(cause, OSError) and cause.errno:
            reason = os.strerror(cause.errno) if cause.errno > 0 else cause.strerror or reason
        grouped = cause.exceptions[0] if isinstance(cause, BaseExceptionGroup) else None
        cause = grouped or cause.__cause__ or cause.__context__
    return reason


@lru_cache(maxsize=256)
def _is_local(url: str) -> bool:
    parts = urlsplit(url)
    return parts.scheme == "http" and is_loopback(parts.hostname)


class _AiohttpPool:
    def __init__(self) -> None:
        import aiohttp

        self._faults, self._no_answer = aiohttp.ClientError, aiohttp.ConnectionTimeoutError
        self._timeout = aiohttp.ClientTimeout
        self._unsent = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                limit=_most_connections(), keepalive_timeout=IDLE_SECONDS
            ),
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    async def post(
        self, target: Target, headers: Mapping[str, str], body: bytes, consume: Consumer[Value]
    ) -> Value:
        local = target.proxy is None and _is_local(target.url)
        seconds_left: float = CONNECT_SECONDS
        while True:
            seconds = _jitter.uniform(*_LOCAL_CONNECT_SECONDS) if local else seconds_left
            try:
                async with self._session.post(
                    target.url,
                    # aiohttp warns of large bytes, which it would write in one piece.
                    data=body if len(body) < 2**20 else BytesIO(body),
                    headers=headers,
                    proxy=target.proxy,
                    ssl=_tls() if target.url.startswith("https") else True,
                    allow_redirects=False,
                    timeout=self._timeout(total=None, sock_connect=seconds),
                ) as reply:
                    read = reply.content.readany
                    return await consume(Response(reply.status, reply.headers, read))
            except self._faults as error:
                seconds_left -= seconds
                if isinstance(error, self._no_answer) and seconds_left > 0:
                    continue
                connected = not isinstance(error, self._unsent)
                fault = TransportError(_reason(error), connected=connected)
            # Raised outside the handler, since aiohttp's error holds the request's headers.
            raise fault

    async def close(self) -> None:
        await self._session.close()


class _HttpxPool:
    """A client for each connection, since httpx scans all of a client's connections per request."""

    def __init__(self) -> None:
        self._places = anyio.CapacityLimiter(_most_connections())
        self._idle: dict[Target, deque[tuple[httpx2.AsyncClient, float]]] = defaultdict(deque)

    async def _take(self, target: Target) -> httpx2.AsyncClient:
        import httpx2

        idle = self._idle[target]
        while idle and idle[0][1] < monotonic() - IDLE_SECONDS:
            await idle.popleft()[0].aclose()
        if idle:
            return idle.pop()[0]
        timeout = httpx2.Timeout(None, connect=CONNECT_SECONDS)
        return httpx2.AsyncClient(
            timeout=timeout, proxy=target.proxy, verify=_tls(), trust_env=False
        )

    async def post(
        self, target: Target, headers: Mapping[str, str], body: bytes, consume: Consumer[Value]
    ) -> Value:
        import httpx2

        async with place_in(self._places):
            client = await self._take(target)
            try:
                client.cookies.clear()
                request = client.build_request("POST", target.url, headers=headers, content=body)
                async with aclosing(await client.send(request, stream=True)) as reply:
                    pieces = reply.aiter_bytes()
                    try:
                        read = partial(anext, pieces, b"")
                        return await consume(Response(reply.status_code, reply.headers, read))
                    finally:
                        # aclose() would leave httpcore's inner generator to warn in trio's
                        # collector. A cancelled read unwinds them all.
                        with anyio.move_on_after(0), suppress(httpx2.RequestError):
                            async for _ in pieces:
                                pass
            except httpx2.RequestError as error:
                unsent = isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout)
                fault = TransportError(_reason(error), connected=not unsent)
            finally:
                self._idle[target].append((client, monotonic()))
        raise fault

    async def close(self) -> None:
        for idle in self._idle.values():
            for client, _ in idle:
                await client.aclose()


_pools: dict[object, tuple[Pool, AsyncGenerator[None]]] = {}


async def _lifetime(loop: object, pool: Pool) -> AsyncGenerator[None]:
    """An event loop closes its open generators as it ends, which is the only such hook it has."""
    try:
        yield
    finally:
        del _pools[loop]
        with anyio.CancelScope(shield=True):
            await pool.close()


async def current_pool() -> Pool:
    """The pool of the running event loop."""
    loop = current_token().native_token
    if loop not in _pools:
        pool = _AiohttpPool() if isinstance(loop, asyncio.AbstractEventLoop) else _HttpxPool()
        lifetime = _lifetime(loop, pool)
        _pools[loop] = pool, lifetime
        await anext(lifetime)
    return _pools[loop][0]


@atexit.register
def _close_forgotten_pools() -> None:
    """A host that drives a loop by hand may never shut its generators down."""
    for loop, (_, lifetime) in list(_pools.items()):
        if isinstance(loop, asyncio.AbstractEventLoop) and not loop.is_running():
            closing = lifetime.aclose()
            if loop.is_closed():
                asyncio.run(closing)
            else:
                loop.run_until_complete(closing)
