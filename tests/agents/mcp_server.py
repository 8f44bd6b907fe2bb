"""A real MCP server: over stdio, or over HTTP on the listening socket whose number is given."""

import os
import socket
import sys

import anyio
import uvicorn
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("test", log_level="CRITICAL")


@server.tool()
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool(name="files.read")
def read(path: str) -> str:
    raise ToolError(f"there is no {path}")


@server.tool()
def photo() -> Image:
    return Image(data=b"x" * 2_000_000, format="png")


@server.tool()
def pid() -> int:
    return os.getpid()


@server.tool()
def secret(ctx: Context) -> str:
    request = ctx.request_context.request
    return request.headers["x-secret"] if request else os.environ.get("SECRET", "none")


@server.tool()
async def hang() -> None:
    await anyio.sleep_forever()


@server.tool()
def crash() -> None:
    os._exit(1)


if __name__ == "__main__":
    if len(sys.argv) == 1:
        server.run()
    else:
        config = uvicorn.Config(server.streamable_http_app(), log_level="critical")
        uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
