"""The tools of MCP servers, over stdio and streamable HTTP."""

from __future__ import annotations

import json
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypedDict, TypeVar, Unpack
from urllib.parse import urlsplit

from orchestrator import Context
from orchestrator.errors import InputError, require
from orchestrator.nodes.models.providers import fits_header
from orchestrator.nodes.models.types import MAX_NAME_LENGTH, Image, ToolSpec, legal_name
from orchestrator.nodes.tools.base import Arguments, Tool, ToolResult
from orchestrator.nodes.tools.mcp_link import Connect, Link, McpError, linked

if TYPE_CHECKING:
    from mcp import Client
    from mcp.types import CallToolResult

T = TypeVar("T")

_MAX_PAGES = 1000
_MAX_EVENT_BYTES = 64 * 2**20  # the client's own 1 MiB is less than one screenshot


class McpOptions(TypedDict, total=False):
    name: str
    only: Collection[str]
    approve: bool | Collection[str]
    timeout_seconds: float


class McpServer:
    """An MCP server, for `Agent(tools=[...])`. Make one with `stdio` or `http`.

    An agent connects when its turn first needs the server, and disconnects when the turn ends.
    Inside `async with server:` all turns share one connection, which is made again if it breaks.

    Args:
        name: For errors and the journal, and to tell apart tools that have the same name.
        only: The tools to offer. By default, all.
        approve: The tools that need a person's approval, or True for all.
        timeout_seconds: For connecting, and for each request.
    """

    def __init__(
        self,
        connect: Connect,
        *,
        name: str,
        only: Collection[str] | None = None,
        approve: bool | Collection[str] = False,
        timeout_seconds: float = 60,
    ) -> None:
        require("mcp", extra="mcp")
        self.name, self.timeout_seconds, self._connect = name, timeout_seconds, connect
        self._only = None if only is None else _names(only)
        self._approve = approve if isinstance(approve, bool) else _names(approve)
        self._held: tuple[AbstractAsyncContextManager[Link], Link] | None = None

    @classmethod
    def stdio(
        cls,
        command: str | os.PathLike[str],
        *args: str | os.PathLike[str],
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        **options: Unpack[McpOptions],
    ) -> Self:
        """A server run as a child process, with no shell.

        Of our environment it gets only HOME, LOGNAME, PATH, SHELL, TERM and USER, and then `env`.
        """

        def connect() -> Client:
            from mcp import Client, StdioServerParameters

            return Client(
                StdioServerParameters(
                    command=os.fspath(command),
                    args=[os.fspath(argument) for argument in args],
                    env=dict(env or {}),
                    cwd=None if cwd is None else os.fspath(cwd),
                )
            )

        options.setdefault("name", Path(command).name)
        return cls(connect, **options)

    @classmethod
    def http(
        cls, url: str, *, headers: Mapping[str, str] | None = None, **options: Unpack[McpOptions]
    ) -> Self:
        """A server at `url`, over streamable HTTP."""
        address = urlsplit(url)
        if address.scheme not in ("http", "https") or not address.hostname:
            raise InputError("an MCP server's URL starts with http:// or https://, then a host")
        # A key read from a file ends in a line break, and the client's error would quote it.
        sent = {name: value.strip() for name, value in (headers or {}).items()}
        for name, value in sent.items():
            if not fits_header(value):
                raise InputError(f"the MCP server's header {name!r} holds a stray character")

        @asynccontextmanager
        async def connect() -> AsyncIterator[Client]:
            import httpx2
            from mcp import Client
            from mcp.client.streamable_http import streamable_http_client

            # No time-out here: each request has ours.
            async with httpx2.AsyncClient(headers=sent, timeout=None) as http:
                transport = streamable_http_client(
                    url, http_client=http, max_sse_event_size=_MAX_EVENT_BYTES
                )
                async with Client(transport) as client:
                    yield client

        options.setdefault("name", address.hostname)
        return cls(connect, **options)

    async def __aenter__(self) -> Self:
        if self._held is not None:
            raise InputError(f"MCP server {self.name!r} is open already")
        holder = linked(self.name, self._connect, self.timeout_seconds)
        self._held = holder, await holder.__aenter__()
        return self

    async def __aexit__(self, *raised: Any) -> None:
        assert self._held is not None
        (holder, _), self._held = self._held, None
        await holder.__aexit__(*raised)

    def __repr__(self) -> str:
        return f"<MCP server {self.name}>"

    async def _tools(self, link: Link, taken: Mapping[str, Tool]) -> dict[str, Tool]:
        """`taken`, and this server's tools under names that are legal and free."""

        async def fetch(key: str = "") -> str:
            listed = await link.request(_list_tools)
            marked = set() if isinstance(self._approve, bool) else self._approve
            # A misspelt name under approve= would let the real tool run unasked.
            if unknown := (marked | (self._only or set())) - {name for name, _, _ in listed}:
                raise InputError(
                    f"MCP server {self.name!r} has no tool {', '.join(sorted(unknown))}; "
                    f"it has {', '.join(name for name, _, _ in listed)}"
                )
            return json.dumps([t for t in listed if self._only is None or t[0] in self._only])

        # An effect, so that a replay needs no server and a resumed run sends the same request.
        ctx = Context.current()
        listing = await (fetch() if ctx is None else ctx.effect(f"tools of {self.name}", fetch))
        tools = dict(taken)
        for remote, description, schema in json.loads(listing):
            name, number = legal_name(remote), 1
            while not name or name in tools:
                suffix = f"_{number}" if number > 1 else ""
                name = legal_name(f"{self.name}_{remote}")[: MAX_NAME_LENGTH - len(suffix)] + suffix
                number += 1
            approve = self._approve if isinstance(self._approve, bool) else remote in self._approve
            spec = ToolSpec(name, description, {"properties": {}} | schema)
            tools[name] = _McpTool(spec, remote, link, approve)
        return tools


async def with_servers(
    servers: Sequence[McpServer],
    tools: Mapping[str, Tool],
    work: Callable[[Mapping[str, Tool]], Awaitable[T]],
) -> T:
    """Do `work` with `tools` and those of all the `servers`."""
    if not servers:
        return await work(tools)
    server, *rest = servers
    if server._held is not None:
        return await with_servers(rest, await server._tools(server._held[1], tools), work)
    async with linked(server.name, server._connect, server.timeout_seconds) as link:
        return await with_servers(rest, await server._tools(link, tools), work)


class _McpTool(Tool):
    def __init__(self, spec: ToolSpec, remote_name: str, link: Link, approve: bool) -> None:
        super().__init__(spec, approve=approve)
        self._remote_name, self._link = remote_name, link

    def validate(self, arguments: Arguments) -> Arguments:
        return arguments  # the server checks them, and its verdict goes to the model

    async def run(self, arguments: Arguments, idempotency_key: str) -> object:
        name = self._remote_name
        return _as_result(await self._link.request(lambda c: c.call_tool(name, arguments)))


async def _list_tools(client: Client) -> list[tuple[str, str, dict[str, Any]]]:
    found: dict[str, tuple[str, str, dict[str, Any]]] = {}
    cursors: list[str | None] = [None]
    while len(cursors) <= _MAX_PAGES:
        page = await client.list_tools(cursor=cursors[-1])
        found |= {t.name: (t.name, t.description or "", t.input_schema) for t in page.tools}
        if page.next_cursor in cursors:
            return list(found.values())
        cursors.append(page.next_cursor)
    raise McpError(f"its list of tools did not end after {_MAX_PAGES} pages")


def _as_result(result: CallToolResult) -> ToolResult:
    texts, images = [], []
    for block in result.content:
        if block.type == "text":
            texts.append(block.text)
        elif block.type == "image":
            images.append(Image(f"data:{block.mime_type};base64,{block.data}"))
        elif block.type == "resource_link":
            texts.append(f"[A link to the resource {block.uri}]")
        elif block.type == "resource" and hasattr(block.resource, "text"):
            texts.append(block.resource.text)
        else:
            texts.append(f"[Binary {block.type} content is left out.]")
    if not texts and result.structured_content is not None:
        texts.append(json.dumps(result.structured_content, ensure_ascii=False))
    text = "\n".join(texts) or ("The image follows." if images else "No content.")
    return ToolResult(text, tuple(images), bool(result.is_error))


def _names(names: Collection[str]) -> set[str]:
    return {names} if isinstance(names, str) else set(names)
