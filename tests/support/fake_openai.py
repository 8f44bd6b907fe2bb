"""An OpenAI-compatible server on loopback, for tests and benchmarks.

    with FakeOpenAI(reply=lambda body: "hello") as server:
        model("openai:fake", base_url=server.url)

A reply is a string, a `Say`, a `Raw` or a `Fault`. `server.script(a, b)` queues replies that come
before those of `server.reply(body)`. A word counts as one token.
"""

import argparse
import asyncio
import contextlib
import inspect
import json
import re
import sys
import threading
import time
from collections import deque
from dataclasses import dataclass, field
from typing import Any

import pytest
from aiohttp import web


@dataclass
class Say:
    """A well-formed reply. `tool_calls` holds (name, arguments) or (name, arguments, id)."""

    text: str | None = None
    tool_calls: tuple = ()
    finish: str | None = "auto"
    refusal: str | None = None
    usage: bool | dict = True
    logprobs: dict | None = None
    """The likeliest tokens at each place, with their log-probabilities."""


@dataclass
class Raw:
    """Any status, headers and body. A list is sent as server-sent events."""

    body: Any = ""
    status: int = 200
    headers: dict = field(default_factory=dict)


@dataclass
class Fault:
    """ "drop", "garbage", "hang", "drip", or "break" after sending the events in `sent`."""

    kind: str
    sent: tuple = ()


def error(status, message="no", *, code=None, type=None, param=None, headers=None):
    """An error as OpenAI words it."""
    body = {"error": {"message": message, "type": type, "param": param, "code": code}}
    return Raw(body, status, headers or {})


def instance(schema, root=None):
    """A small value that fits a JSON Schema."""
    root = root or schema
    if "$ref" in schema:
        return instance(root["$defs"][schema["$ref"].rpartition("/")[2]], root)
    if "const" in schema:
        return schema["const"]
    if "enum" in schema:
        return schema["enum"][0]
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return None if {"type": "null"} in options else instance(options[0], root)
    match schema.get("type"):
        case "object":
            return {k: instance(v, root) for k, v in schema.get("properties", {}).items()}
        case "array":
            return [instance(schema["items"], root) for _ in range(schema.get("minItems", 0))]
        case "integer" | "number":
            low = schema.get("minimum", schema.get("exclusiveMinimum", 0) + 1)
            return min(low, schema.get("maximum", low))
        case "boolean":
            return True
        case "null":
            return None
    return "text".ljust(schema.get("minLength", 0), "x")[: schema.get("maxLength")]


def default_reply(body):
    """A valid instance where a schema is asked for, and otherwise a fixed sentence."""
    wanted = body.get("response_format", {}).get("json_schema") or body.get("text", {}).get(
        "format"
    )
    return json.dumps(instance(wanted["schema"])) if wanted else "This is a reply."


def prompt_text(body):
    """All text of a request's messages."""
    parts = []
    for message in body.get("messages") or body.get("input") or ():
        content = message.get("content") or message.get("output") or ""
        parts += [content] if isinstance(content, str) else [p.get("text", "") for p in content]
    return "\n".join(parts)


class FakeOpenAI:
    """Serves Chat Completions and Responses from its own thread. Other paths need a `Raw` reply.

    `requests` holds each body; `paths`, `headers` and `times` go with it. `tokens` is the server's
    own count of what it has charged. `rpm` is enforced over any one second, and `refused` counts
    the requests over it.
    """

    def __init__(self, reply=default_reply, *, latency=0.0, rpm=None, key=None, log=True, tls=None):
        self.reply, self.latency, self.rpm, self.key, self.log = reply, latency, rpm, key, log
        self.tls = tls
        self.count_prompt = lambda body: len(prompt_text(body).split()) + 3
        self.requests, self.paths, self.headers, self.times = [], [], [], []
        self.connections = set()
        self.tokens = self.served = self.refused = self.active = self.most_active = 0
        self._queued, self._admitted = deque(), deque()

    def script(self, *replies):
        self._queued.extend(replies)

    def __enter__(self):
        ready = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve(ready)), daemon=True)
        self._thread.start()
        assert ready.wait(30), "the fake server did not start"
        return self

    def __exit__(self, *exception):
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()

    async def _serve(self, ready):
        self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        app = web.Application(client_max_size=2**28)
        app.router.add_post("/{path:.*}", self._handle)
        runner = web.AppRunner(
            app, access_log=None, shutdown_timeout=0.01, handler_cancellation=True
        )
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, backlog=4096, ssl_context=self.tls).start()
        self.url = f"{'https' if self.tls else 'http'}://127.0.0.1:{runner.addresses[0][1]}/v1"
        ready.set()
        await self._stop.wait()
        # A polite TLS close would wait for a client whose loop may be waiting for this thread.
        for connection in runner.server.connections:
            if connection.transport:
                connection.transport.abort()
        await runner.cleanup()

    async def _handle(self, request):
        body = await request.json()
        if self.log:
            self.requests.append(body)
            self.paths.append(request.path_qs)
            self.headers.append(request.headers)
            self.times.append(time.monotonic())
            self.connections.add(request.transport.get_extra_info("peername"))
        self.active += 1
        self.most_active = max(self.most_active, self.active)
        try:
            return await self._send(request, await self._answer(request, body))
        finally:
            self.active -= 1

    async def _answer(self, request, body):
        given = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if self.key and given != self.key:
            return error(401, f"Incorrect API key provided: {given}", code="invalid_api_key")
        limits = self._admit() if self.rpm else {}
        if "retry-after-ms" in limits:
            return error(429, "Rate limit reached", code="rate_limit_exceeded", headers=limits)
        reply = self._queued.popleft() if self._queued else self.reply
        if callable(reply):
            reply = reply(body)
        if inspect.isawaitable(reply):
            reply = await reply
        if isinstance(reply, str | Say):
            said = Say(reply) if isinstance(reply, str) else reply
            reply = Raw(self._render(said, body, request.path), headers=limits)
        if self.latency:
            await asyncio.sleep(self.latency)
        return reply

    def _admit(self):
        now, window = time.monotonic(), self._admitted
        while window and window[0] <= now - 1:
            window.popleft()
        headers = {"x-ratelimit-limit-requests": str(self.rpm)}
        if len(window) >= self.rpm / 60:
            self.refused += 1
            headers["retry-after-ms"] = f"{(window[0] + 1 - now) * 1000:.0f}"
        else:
            window.append(now)
        headers["x-ratelimit-remaining-requests"] = str(int(self.rpm / 60) - len(window))
        headers["x-ratelimit-reset-requests"] = f"{window[-1] + 1 - now:.3f}s"
        return headers

    def _render(self, say, body, path):
        fields = ("max_tokens", "max_completion_tokens", "max_output_tokens")
        cap = next((body[name] for name in fields if name in body), None)
        words = re.findall(r"\s*\S+|\s+", say.text or "")
        finish = say.finish if say.finish != "auto" else "tool_calls" if say.tool_calls else "stop"
        if cap is not None and len(words) > cap:
            words, finish = words[:cap], "length"
        counts = self.count_prompt(body), len(words) or 1
        self.tokens += sum(counts)
        self.served += 1
        calls = [
            (
                name,
                args if isinstance(args, str) else json.dumps(args),
                *given,
                f"c{self.served}_{i}",
            )
            for i, (name, args, *given) in enumerate(say.tool_calls)
        ]
        render = _response if path.endswith("/responses") else _completion
        return render(say, body, words, [call[:3] for call in calls], finish, counts)

    async def _send(self, request, reply):
        if isinstance(reply, Fault):
            return await _misbehave(request, reply)
        if isinstance(reply.body, list):
            text, kind = "".join(map(_event, reply.body)), "text/event-stream"
        elif isinstance(reply.body, dict):
            text, kind = json.dumps(reply.body), "application/json"
        else:
            text, kind = reply.body, "text/html"
        return web.Response(
            text=text, status=reply.status, headers=reply.headers, content_type=kind
        )


def _event(data):
    return f"data: {data if isinstance(data, str) else json.dumps(data)}\n\n"


def chunk(finish=None, **delta):
    """One event of a streamed chat completion."""
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def _logprobs(say, body, words):
    if "top_logprobs" not in body and not body.get("logprobs"):
        return None
    top = [{"token": token, "logprob": value} for token, value in (say.logprobs or {}).items()]
    return [{"token": word, "logprob": -0.5, "top_logprobs": top} for word in words]


def _completion(say, body, words, calls, finish, counts):
    usage = {
        "prompt_tokens": counts[0],
        "completion_tokens": counts[1],
        "total_tokens": sum(counts),
    }
    usage = usage if say.usage is True else say.usage or None
    head = {"id": "chatcmpl-1", "created": 1, "model": body["model"]}
    logprobs = {"content": entries} if (entries := _logprobs(say, body, words)) else None
    if not body.get("stream"):
        text = None if say.text is None else "".join(words)
        message = {"role": "assistant", "content": text, "refusal": say.refusal}
        if calls:
            message["tool_calls"] = [
                {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
                for name, arguments, id in calls
            ]
        choice = {"index": 0, "message": message, "finish_reason": finish, "logprobs": logprobs}
        return {**head, "object": "chat.completion", "choices": [choice], "usage": usage}
    events = [chunk(role="assistant", refusal=say.refusal), *(chunk(content=w) for w in words)]
    for index, (name, arguments, id) in enumerate(calls):
        function = {"name": name, "arguments": arguments[:3]}
        events.append(chunk(tool_calls=[{"index": index, "id": id, "function": function}]))
    for index, (_, arguments, _) in enumerate(calls):
        events.append(
            chunk(tool_calls=[{"index": index, "function": {"arguments": arguments[3:]}}])
        )
    events.append(chunk(finish))
    events[-1]["choices"][0]["logprobs"] = logprobs
    if usage and body.get("stream_options", {}).get("include_usage"):
        events.append({"choices": [], "usage": usage})
    return [*({**head, "object": "chat.completion.chunk", **event} for event in events), "[DONE]"]


def _response(say, body, words, calls, finish, counts):
    output = [{"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"}]
    if say.refusal or words:
        text = {"type": "output_text", "text": "".join(words), "annotations": []}
        text["logprobs"] = _logprobs(say, body, words) or []
        part = {"type": "refusal", "refusal": say.refusal} if say.refusal else text
        output.append({"type": "message", "id": "msg_1", "role": "assistant", "content": [part]})
    output += [
        {"type": "function_call", "call_id": id, "name": name, "arguments": arguments}
        for name, arguments, id in calls
    ]
    reason = {"length": "max_output_tokens", "content_filter": "content_filter"}.get(finish)
    usage = {"input_tokens": counts[0], "output_tokens": counts[1]}
    response = {
        "id": "resp_1",
        "model": body["model"],
        "status": "incomplete" if reason else "completed",
        "incomplete_details": reason and {"reason": reason},
        "error": None,
        "output": output,
        "usage": usage if say.usage is True else say.usage or None,
    }
    if not body.get("stream"):
        return response
    deltas = [{"type": "response.output_text.delta", "delta": word} for word in words]
    return [*deltas, {"type": f"response.{response['status']}", "response": response}]


async def _misbehave(request, fault):
    response = web.StreamResponse()
    if fault.kind == "hang":
        await asyncio.Event().wait()
    if fault.kind == "garbage":
        request.transport.write(b"this is not HTTP\r\n\r\n")
    if fault.kind in ("drip", "break"):
        response.content_type = "text/event-stream" if fault.sent else "application/json"
        await response.prepare(request)
        await response.write("".join(map(_event, fault.sent)).encode())
        await asyncio.sleep(0.05)
    with contextlib.suppress(ConnectionError):
        while fault.kind == "drip":
            await response.write(b"\n")
            await asyncio.sleep(0.02)
    if request.transport:
        request.transport.close()
    return response


@pytest.fixture
def fake_openai():
    with FakeOpenAI() as server:
        yield server


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Print the URL, and serve until stdin closes.")
    parser.add_argument("--latency", type=float, default=0.0)
    parser.add_argument("--rpm", type=int)
    with FakeOpenAI(**vars(parser.parse_args()), log=False) as running:
        print(running.url, flush=True)
        sys.stdin.read()
    print(json.dumps({"served": running.served, "refused": running.refused}))
