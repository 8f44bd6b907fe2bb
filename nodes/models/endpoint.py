"""A server that takes JSON: its address, its key, and errors that never show the key."""

from __future__ import annotations

import inspect
import re
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any, TypeVar
from urllib.request import getproxies, proxy_bypass

import anyio
from pydantic import ValidationError
from pydantic_core import PydanticSerializationError, from_json, to_json

from orchestrator.errors import InputError
from orchestrator.nodes.models import tokens
from orchestrator.nodes.models.errors import (
    AuthError,
    BadResponseError,
    ModelError,
    ModelSetupError,
    ModelTimeoutError,
    ServerError,
    UnreachableError,
)
from orchestrator.nodes.models.limiter import Allowance, Limiter
from orchestrator.nodes.models.providers import (
    PROVIDERS,
    fits_header,
    is_loopback,
    may_have_key,
    parse_url,
    setting,
)
from orchestrator.nodes.models.refusals import Complaint, allowance
from orchestrator.nodes.models.transport import (
    Consumer,
    Response,
    Target,
    TransportError,
    current_pool,
)

Value = TypeVar("Value")
Key = str | Callable[[], str | Awaitable[str]]

MAX_REPLY_BYTES = 256 * 2**20
MAX_QUOTED_CHARACTERS = 400
# Shorter keys are placeholders such as "none", and hiding those would only garble the message.
_SHORTEST_SECRET = 6
_KEY_LIKE = re.compile(r"\bsk-[\w*.-]{6,}")
_END_SECONDS = 0.2
_UNKNOWN = Allowance()


class Malformed(Exception):
    """A 200 whose body is not what was asked for. Its text is ours, and safe to show."""


class Endpoint:
    """An OpenAI-style server, reached through the shared connection pool and a limiter.

    `base_url` and `api_key` default to the provider's environment variables. `api_key` may be a
    function, sync or async, which is called for each request. `timeout` is in seconds, for one try
    from start to end. `limits` are those of `Limiter`: `rpm`, `tpm`, `concurrency` and `retries`.
    """

    def __init__(
        self,
        base_url: str | None = None,
        *,
        provider: str = "openai",
        api_key: Key | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float = 600,
        name: str = "the server",
        limiter: Limiter | None = None,
        **limits: Any,
    ) -> None:
        known = PROVIDERS[provider]
        configured = setting(known.url_variable) or known.default_url
        if not (url := base_url or configured):
            raise InputError(f"{provider} needs an address: set {known.url_variable} or base_url=")
        if not timeout > 0:
            raise InputError(f"timeout must be above zero, not {timeout}")
        parts = parse_url(url)
        self.host = parts.hostname or ""
        self.port = parts.port or (443 if parts.scheme == "https" else 80)
        self._root = f"{parts.scheme}://{parts.netloc}"
        path = parts.path.rstrip("/").removesuffix("/chat/completions").removesuffix("/responses")
        self.base_url = self._root + (path or known.path)
        self._query = f"?{parts.query}" if parts.query else ""
        self.timeout = timeout
        self.limiter = limiter or Limiter(name=self.base_url, **limits)
        self.who = f"{name} at {self.base_url}"
        self.hosted = self.host.endswith(("api.openai.com", ".azure.com", ".azure.us"))
        """True for OpenAI's and Azure's own servers."""

        trusted = url == configured or is_loopback(self.host) or may_have_key(parts)
        self._key = api_key or (setting(known.key_variable) if trusted else None)
        self._key_fix = "pass the server's key as api_key="
        if not trusted and parts.scheme == "https":
            self._key_fix = f"start the worker with --trust-host {self.host}"
        if trusted and not api_key:
            self._key_fix = f"set {known.key_variable} to a valid key"
        self._given_headers = dict(headers or {})
        self._headers = {"Content-Type": "application/json", **self._given_headers}
        if provider == "openai" and self.hosted:
            for header, variable in (("Organization", "ORG_ID"), ("Project", "PROJECT_ID")):
                if value := setting(f"OPENAI_{variable}"):
                    self._headers.setdefault(f"OpenAI-{header}", value)
        self._secrets = [*self._given_headers.values(), *re.findall(r"=([^&]+)", self._query)]
        self._targets: dict[str, Target] = {}
        self._has_answered = False

    def __repr__(self) -> str:
        return f"Endpoint({self.base_url!r})"

    async def post(self, path: str, body: Mapping[str, Any]) -> Any:
        """POST `body` and give the parsed JSON reply, paced and retried as a model call is.

        `path` continues the base URL, or with a leading slash starts at the server's root.
        Raises `ModelError`.
        """
        content = encode(body)

        async def parse(response: Response) -> Any:
            value = parse_json(await read_body(response))
            if isinstance(value, dict) and value.get("error"):
                raise Complaint(value)
            return value

        async def attempt() -> Any:
            with await self.limiter.acquire(lambda: len(content) // tokens.BYTES_PER_TOKEN):
                return await self.exchange(path, content, parse)

        return await self.limiter.retrying(attempt)

    async def exchange(self, path: str, content: bytes, consume: Consumer[Value]) -> Value:
        """One request, with no pacing or retry. `consume` reads a successful response."""
        key = await self._current_key()
        headers = {"Authorization": f"Bearer {key}", **self._headers} if key else self._headers
        target = self._targets.get(path) or self._targets.setdefault(path, self._target(path))

        async def receive(response: Response) -> Value:
            self._has_answered = True
            self._follow(response.headers)
            if not 200 <= response.status < 300:
                body = await read_body(response)
                raise Complaint.from_http(response.status, response.headers, body)
            return await consume(response)

        pool = await current_pool()
        error: ModelError
        try:
            with anyio.move_on_after(self.timeout):
                return await pool.post(target, headers, content, receive)
            error = ModelTimeoutError(
                f"{self.who} gave no whole reply in {self.timeout:g} s; raise timeout= if need be"
            )
        except Complaint as complaint:
            error = complaint.to_error(self.who, self._quote(complaint.message, key), self._key_fix)
        except Malformed as fault:
            error = BadResponseError(f"{self.who} sent {fault}")
        except ValidationError as invalid:
            first = invalid.errors()[0]
            place = self._quote(".".join(map(str, first["loc"])) or "the body", key)
            error = BadResponseError(f"{self.who} sent a malformed reply ({place}: {first['msg']})")
        except TransportError as fault:
            error = self._broken(fault)
        # Raised outside the handlers, so that no traceback leads to the server's own words.
        raise error

    async def _current_key(self) -> str:
        key = self._key() if callable(self._key) else self._key
        if not isinstance(key, str | None) and inspect.isawaitable(key):
            key = await key
        key = (key or "").strip()
        if not key and self.hosted and not self._given_headers:
            raise AuthError(f"{self.who} needs a key; {self._key_fix}, or use a local: model")
        if not fits_header(key):
            raise AuthError(f"the key for {self.who} holds a stray character; {self._key_fix}")
        return key

    def _target(self, path: str) -> Target:
        url = self._root + path if path.startswith("/") else f"{self.base_url}/{path}"
        if not all(map(fits_header, self._headers.values())):
            raise ModelSetupError(f"a header for {self.who} holds a stray character")
        direct = is_loopback(self.host) or proxy_bypass(self.host)
        return Target(url + self._query, None if direct else getproxies().get(url.split(":")[0]))

    def _follow(self, headers: Mapping[str, str]) -> None:
        requests, tokens = allowance(headers, "requests"), allowance(headers, "tokens")
        if requests or tokens:
            project = allowance(headers, "project-tokens")
            if project and (project.remaining or 0) < ((tokens or _UNKNOWN).remaining or 0):
                tokens = project
            self.limiter.follow(requests or _UNKNOWN, tokens or _UNKNOWN)

    def _broken(self, fault: TransportError) -> ModelError:
        if fault.connected:
            return ServerError(f"the connection to {self.who} broke ({fault})")
        error = UnreachableError(
            f"cannot reach {self.who} ({fault}); start the server, or correct the address"
        )
        error.fatal = not self._has_answered
        return error

    def _quote(self, words: str, key: str) -> str:
        """A server's words as one short, printable line with no secret in it."""
        for secret in (key, *(part for value in self._secrets for part in value.split())):
            if len(secret) >= _SHORTEST_SECRET:
                words = words.replace(secret, "[hidden]")
        words = " ".join(_KEY_LIKE.sub("[hidden]", words[: 10 * MAX_QUOTED_CHARACTERS]).split())
        return "".join(filter(str.isprintable, words))[:MAX_QUOTED_CHARACTERS]


def encode(body: Mapping[str, Any]) -> bytes:
    """A request as JSON."""
    try:
        return to_json(body)
    except PydanticSerializationError as error:
        raise InputError(f"this request cannot be sent as JSON: {error}") from None


def parse_json(body: bytes) -> Any:
    """The JSON in a successful response."""
    try:
        return from_json(body)
    except ValueError:
        raise Malformed("a reply that is not JSON; check that the address is the API's") from None


async def read_body(response: Response) -> bytes:
    """All of a response."""
    pieces, size = [], 0
    while piece := await response.read():
        pieces.append(piece)
        size = _within_limit(size + len(piece))
    return b"".join(pieces)


async def read_events(response: Response, handle: Callable[[Any], Awaitable[None]]) -> None:
    """Pass the JSON of each server-sent event to `handle`, up to [DONE] or the end."""
    unfinished, data, size = bytearray(), list[bytes](), 0
    while True:
        piece = await response.read()
        size = _within_limit(size + len(piece))
        # At the end, a blank line delivers an event that the server left open.
        complete, newline, rest = (piece or b"\n\n").rpartition(b"\n")
        if newline:
            lines, unfinished = bytes(unfinished + complete).split(b"\n"), bytearray()
            for line in lines:
                field, _, value = line.partition(b":")
                # Older llama.cpp servers report a failure in a field named "error".
                if field == b"error":
                    raise Complaint(parse_json(value))
                if field == b"data":
                    data.append(value.strip())
                elif data and not line.strip():
                    event, data = b"\n".join(data), []
                    if event == b"[DONE]":
                        return await _await_end(response)
                    if event:
                        await handle(parse_json(event))
        unfinished += rest
        if not piece:
            return None


async def _await_end(response: Response) -> None:
    """Only a response read to its end frees its connection for reuse. The reply is whole anyway."""
    with anyio.move_on_after(_END_SECONDS), suppress(Exception):
        await response.read()


def _within_limit(size: int) -> int:
    if size > MAX_REPLY_BYTES:
        raise Malformed(f"more than {MAX_REPLY_BYTES >> 20} MiB in one reply")
    return size
