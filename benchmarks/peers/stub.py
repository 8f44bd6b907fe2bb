"""An OpenAI-compatible chat server on loopback: prints its URL, and serves until stdin closes.

It is bare so that it leaves the cores to the engine. Its replies depend on the request, so a client
that drops or repeats part of a conversation, or a tool's result, fails the workload's check.
"""

import asyncio
import json
import sys
from typing import Any

TOOL_ROUNDS = 4
TOKENS = [f"word{n} " for n in range(200)]
BOAT = {"name": "Tern", "masts": 2, "crew": ["Ada", "Bo", "Cy"]}
USAGE = {"prompt_tokens": 10, "completion_tokens": 3, "total_tokens": 13}


def envelope(kind: str, choices: list[Any], **more: Any) -> bytes:
    head = {"id": "chatcmpl-1", "created": 1_700_000_000, "model": "gpt-4o-mini-2024-07-18"}
    return json.dumps({**head, "object": kind, "choices": choices, **more}).encode()


def whole(content: str | None, finish: str = "stop", **more: Any) -> bytes:
    message = {"role": "assistant", "content": content, **more}
    choice = {"index": 0, "message": message, "finish_reason": finish}
    body = envelope("chat.completion", [choice], usage=USAGE)
    head = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
    return head % len(body) + body


def streamed() -> bytes:
    def chunk(finish: str | None = None, **delta: str) -> bytes:
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return envelope("chat.completion.chunk", [choice])

    data = [chunk(role="assistant"), *(chunk(content=token) for token in TOKENS), chunk("stop")]
    data += [envelope("chat.completion.chunk", [], usage=USAGE), b"[DONE]"]
    events = [b"data: %s\n\n" % one for one in data]
    head = (
        b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
    )
    return head + b"".join(b"%x\r\n%s\r\n" % (len(event), event) for event in [*events, b""])


STREAMED = streamed()


def use_tool(messages: list[Any]) -> bytes:
    """Have the tool add 1 to its own last result, and in the end say that result."""
    results = [message["content"] for message in messages if message["role"] == "tool"]
    total = int(results[-1]) if results else 0
    if len(results) == TOOL_ROUNDS:
        return whole(str(total))
    function = {"name": "add", "arguments": json.dumps({"a": total, "b": 1})}
    call = {"id": f"call_{len(results)}", "type": "function", "function": function}
    return whole(None, "tool_calls", tool_calls=[call])


def respond(request: bytes) -> bytes:
    body = json.loads(request)
    if body.get("stream"):
        return STREAMED
    if body.get("tools"):
        return use_tool(body["messages"])
    if body.get("response_format"):
        return whole(json.dumps(BOAT))
    return whole(f"reply #{request.count(b'reply #') + 1}")


async def serve(latency_seconds: float) -> None:
    async def handle(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while True:
                head = (await reader.readuntil(b"\r\n\r\n")).lower()
                length = head.partition(b"\r\ncontent-length:")[2].partition(b"\r\n")[0]
                request = await reader.readexactly(int(length))
                await asyncio.sleep(latency_seconds)
                writer.write(respond(request))
        except (asyncio.IncompleteReadError, asyncio.CancelledError, ConnectionError, ValueError):
            writer.close()

    server = await asyncio.start_server(handle, "127.0.0.1", 0, backlog=4096)
    print(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1", flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(serve(float(sys.argv[1])))
