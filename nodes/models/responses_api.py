"""The Responses format, used without state on the server."""

from __future__ import annotations

import json
from typing import Any

from orchestrator.nodes.models import wire
from orchestrator.nodes.models.endpoint import Malformed
from orchestrator.nodes.models.refusals import Complaint
from orchestrator.nodes.models.schema import OutputFormat
from orchestrator.nodes.models.types import Finish, Reply, Request, Turn
from orchestrator.nodes.models.wire import Count, Json, Logprob, Wire

PATH = "responses"

# OpenAI refuses a smaller output cap, which a nearly spent budget may ask for.
SMALLEST_CAP = 16

_ENDINGS = ("response.completed", "response.incomplete", "response.failed")


def body(request: Request, output: OutputFormat | None, stream: bool) -> Json:
    """The request's fields. Without `store: false` the provider would keep the conversation."""
    items = [item for turn in request.turns for item in _items(turn)]
    fields: Json = {"input": items, "store": False, **request.settings}
    # This API has no seed, and a seed is never a promise.
    fields.pop("seed", None)
    if effort := fields.pop("reasoning_effort", None):
        fields["reasoning"] = {**fields.get("reasoning", {}), "effort": effort}
    if request.max_tokens is not None:
        fields["max_output_tokens"] = request.max_tokens
    include = list(fields.get("include", ()))
    if request.tools:
        fields["tools"] = [
            {"type": "function", **wire.function(tool), "strict": False} for tool in request.tools
        ]
    if output is not None:
        schema = {"name": output.name, "schema": output.schema, "strict": output.strict}
        fields["text"] = {**fields.get("text", {}), "format": {"type": "json_schema", **schema}}
    if request.logprobs is not None:
        fields["top_logprobs"] = request.logprobs
        include.append("message.output_text.logprobs")
    if include:
        fields["include"] = include
    if stream:
        fields["stream"] = True
    return fields


def _items(turn: Turn) -> list[Json]:
    if turn.payload is not None:
        return list(json.loads(turn.payload))
    content: str | list[Json] = turn.text
    if turn.images:
        content = [{"type": "input_text", "text": turn.text}] + [
            {"type": "input_image", "image_url": image.url, "detail": image.detail or "auto"}
            for image in turn.images
        ]
    if turn.role == "tool":
        return [{"type": "function_call_output", "call_id": turn.tool_call_id, "output": content}]
    calls: list[Json] = [
        {
            "type": "function_call",
            "call_id": call.id,
            "name": call.name,
            "arguments": wire.resendable(call.arguments),
        }
        for call in turn.tool_calls
    ]
    return calls if calls and not content else [{"role": turn.role, "content": content}, *calls]


class _Part(Wire):
    type: str = ""
    text: str = ""
    refusal: str = ""
    logprobs: list[Logprob] | None = None


class _Item(Wire):
    phase: str | None = None
    content: list[_Part] | None = None
    summary: list[_Part] | None = None
    call_id: str | None = None
    name: str = ""
    arguments: str = ""


class _Details(Wire):
    cached_tokens: Count = 0
    cache_write_tokens: Count = 0
    reasoning_tokens: Count = 0
    reason: str | None = None


class _Usage(Wire):
    input_tokens: Count = 0
    output_tokens: Count = 0
    input_tokens_details: _Details | None = None
    output_tokens_details: _Details | None = None


class _Response(Wire):
    id: str | None = None
    model: str | None = None
    status: str | None = None
    error: Any = None
    incomplete_details: _Details | None = None
    output: list[Json] | None = None
    usage: _Usage | None = None


class _Event(Wire):
    type: str = "error"
    delta: Any = None
    response: Json | None = None
    item: Json | None = None


class Reader:
    """Builds one reply. A stream's last event holds the whole response."""

    def __init__(self) -> None:
        self._final: Json | None = None
        self._done: list[Json] = []

    def event(self, event: Any) -> str:
        parsed = _Event.model_validate(event)
        if parsed.type == "error":
            raise Complaint(event)
        if parsed.type in _ENDINGS:
            self._final = parsed.response
        elif parsed.type == "response.output_item.done" and parsed.item:
            self._done.append(parsed.item)
        return str(parsed.delta or "") if parsed.type == "response.output_text.delta" else ""

    def streamed(self) -> Reply:
        if self._final is None:
            raise Malformed("a stream that ended before the reply did")
        return self.whole({**self._final, "output": self._done or self._final.get("output")})

    def whole(self, body: Any) -> Reply:
        response = _Response.model_validate(body)
        if response.error or response.status == "failed":
            raise Complaint(body)
        if response.output is None or response.status not in ("completed", "incomplete"):
            raise Malformed("a response that is not finished")
        output = response.output

        def items(kind: str) -> list[_Item]:
            return [_Item.model_validate(item) for item in output if item.get("type") == kind]

        messages = items("message")
        # A model may comment on its work before it answers; the comments are not the answer.
        answers = [item for item in messages if item.phase != "commentary"] or messages
        parts = [part for item in answers for part in item.content or ()]
        text, thinking = wire.split_thinking("".join(part.text for part in parts))
        refusal = "".join(part.refusal for part in parts)
        wanted = items("function_call")
        calls = wire.tool_calls((item.call_id, item.name, item.arguments) for item in wanted)
        finish: Finish = "refusal" if refusal else "tool_calls" if calls else "stop"
        if response.status == "incomplete":
            reason = (response.incomplete_details or _Details()).reason
            finish = "refusal" if reason == "content_filter" else "length"
        thoughts = [p.text for i in items("reasoning") for p in i.summary or i.content or ()]
        usage = response.usage or _Usage()
        read = usage.input_tokens_details or _Details()
        as_sent = [call.id for call in calls] == [item.call_id for item in wanted]
        return Reply(
            refusal or text,
            calls,
            finish,
            usage.input_tokens,
            usage.output_tokens,
            tuple(entry.plain() for part in parts for entry in part.logprobs or ()),
            cached_tokens=read.cached_tokens,
            cache_write_tokens=read.cache_write_tokens,
            reasoning_tokens=(usage.output_tokens_details or _Details()).reasoning_tokens,
            reasoning="\n".join(thoughts) or thinking,
            payload=json.dumps(output) if calls and as_sent else None,
            id=response.id,
            model=response.model,
        )
