"""All the tools that one agent was given."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

from orchestrator import Flow
from orchestrator.errors import InputError
from orchestrator.nodes.tools.base import Tool
from orchestrator.nodes.tools.calls import Workbench
from orchestrator.nodes.tools.functions import tool
from orchestrator.nodes.tools.mcp import McpServer, with_servers

T = TypeVar("T")
ToolLike = Tool | McpServer | Flow[Any, Any] | Callable[..., Any]


class Toolbox:
    """Tools that are known now, and servers whose tools are listed at each turn."""

    def __init__(self, agent: str, given: Sequence[ToolLike], base: Toolbox | None = None) -> None:
        self._agent = agent
        self._tools: dict[str, Tool] = dict(base._tools) if base else {}
        self._servers: list[McpServer] = list(base._servers) if base else []
        for item in given:
            if isinstance(item, McpServer):
                self._servers.append(item)
                continue
            made = item if isinstance(item, Tool) else tool(item)
            if made.name in self._tools:
                raise InputError(
                    f"agent {agent!r} has two tools named {made.name!r}; "
                    "rename one with tool(..., name=)"
                )
            self._tools[made.name] = made
        self.types = tuple(known for made in self._tools.values() for known in made.types)

    async def use(self, work: Callable[[Workbench], Awaitable[T]]) -> T:
        """Do one turn's `work`, with the servers at hand for as long as it lasts."""
        if not self._servers:
            return await work(Workbench(self._agent, self._tools))
        return await with_servers(
            self._servers, self._tools, lambda tools: work(Workbench(self._agent, tools))
        )
