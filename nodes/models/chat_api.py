"""The Chat Completions format."""

from __future__ import annotations

import json
from typing import Any

from orchestrator.nodes.models import wire
from orchestrator.nodes.models.endpoint import Malformed
from orchestrator.nodes.models.refusals import Complaint
from orchestrator.nodes.models.schema import OutputFormat
from orchestrator.nodes.models.types import Finish, Reply, Request, TokenLogprob, Turn, legal_name
from orchestrator.nodes.models.wire import Count, Json, Logprob, Wire

PATH = "chat/completions"

_FINISHES: dict[str | None, Finish] = {
    "length": "length",
    "max_tokens": "length",
    "model_length": "length",
    "content_filter": "refusal",
}
_FAILURES = ("error", "abort", "insufficient_system_resource")


def body(request: Request, output: OutputFormat | None, cap_field: str, stream: bool) -> Json:
    """The request's fields. Only what was set is sent: a default or a null can cause a 400."""
    fields: Json = {"messages": [_message(turn) for turn in request.turns], **request.settings}
    if request.max_tokens is not None:
        fields[cap_field] = request.max_tokens
    if request.tools:
        fields["tools"] = [
            {"type": "function", "function": wire.function(tool)} for tool in request.tools
        ]
    if output is not None:
        schema = {"name": output.name, "schema": output.schema, "strict": output.strict}
        fields["response_format"] = {"type": "json_schema", "json_schema": schema}
    if request.logprobs is not None:
        fields |= {"logprobs": True, "top_logprobs": max(1, request.logprobs)}
    if stream:
        fields |= {"stream": True, "stream_options": {"include_usage": True}}
    return fields


def _message(turn: Turn) -> Json:
    message: Json = {"role": turn.role, "content": turn.text}
    if turn.images:
        message["content"] = [{"type": "text", "text": turn.text}] * bool(turn.text) + [
            {
                "type": "image_url",
                "image_url": {
                    "url": image.url,
                    **({"detail": image.detail} if image.detail else {}),
                },
            }
            for image in turn.images
        ]
    if turn.tool_calls:
        message["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": wire.resendable(call.arguments)},
            }
            for call in turn.tool_calls
        ]
    if turn.role == "tool":
        message["tool_call_id"] = turn.tool_call_id
    elif turn.name:
        message["name"] = legal_name(turn.name)
    return message


class _Function(Wire):
    name: str | None = None
    arguments: str | Json | None = None

    @property
    def text(self) -> str:
        given = self.arguments
        return json.dumps(given) if isinstance(given, dict) else given or ""


class _Call(Wire):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None


class _Part(Wire):
    text: str = ""


class _Message(Wire):
    content: str | list[_Part] | None = None
    refusal: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[_Call] | None = None
    function_call: _Function | None = None


class _Logprobs(Wire):
    content: list[Logprob] | None = None


class _Choice(Wire):
    message: _Message | None = None
    delta: _Message | None = None
    finish_reason: str | None = None
    logprobs: _Logprobs | None = None


class _Details(Wire):
    cached_tokens: Count = 0
    cache_write_tokens: Count = 0
    reasoning_tokens: Count = 0


class _Usage(Wire):
    prompt_tokens: Count = 0
    completion_tokens: Count = 0
    prompt_tokens_details: _Details | None = None
    completion_tokens_details: _Details | None = None


class _Completion(Wire):
    id: str | None = None
    model: str | None = None
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: Any = None


class Reader:
    """Builds one reply. A whole body is read as a stream of one event."""

    def __init__(self) -> None:
        self._text: list[str] = []
        self._refusal: list[str] = []
        self._reasoning: list[str] = []
        self._calls: list[tuple[str | None, str, list[str]]] = []
        self._places: dict[int | None, int] = {}
        self._logprobs: list[TokenLogprob] = []
        self._has_message = False
        self._finish: str | None = None
        self._usage: _Usage | None = None
        self._id: str | None = None
        self._model: str | None = None

    def whole(self, body: Any) -> Reply:
        self.event(body)
        if not self._has_message:
            raise Malformed("a reply with no message in it")
        return self._reply()

    def streamed(self) -> Reply:
        if self._finish is None:
            raise Malformed("a stream that ended before the reply did")
        return self._reply()

    def event(self, event: Any) -> str:
        completion = _Completion.model_validate(event)
        if completion.error or event.get("object") == "error":
            raise Complaint(event)
        self._id, self._model = completion.id or self._id, completion.model or self._model
        self._usage = completion.usage or self._usage
        if not completion.choices:
            return ""
        choice = completion.choices[0]
        self._finish = choice.finish_reason or self._finish
        if choice.logprobs and choice.logprobs.content:
            self._logprobs += [entry.plain() for entry in choice.logprobs.content]
        message = choice.delta or choice.message
        self._has_message = message is not None or self._finish == "content_filter"
        if message is None:
            return ""
        if message.refusal:
            self._refusal.append(message.refusal)
        if reasoning := message.reasoning or message.reasoning_content:
            self._reasoning.append(reasoning)
        legacy = [_Call(function=message.function_call)] if message.function_call else []
        for call in message.tool_calls or legacy:
            self._add_call(call, is_piece=choice.delta is not None)
        content = message.content or ""
        text = content if isinstance(content, str) else "".join(part.text for part in content)
        self._text.append(text)
        return text

    def _add_call(self, call: _Call, *, is_piece: bool) -> None:
        function = call.function or _Function()
        place = self._places.get(call.index) if is_piece else None
        if place is not None:
            known_id, name, arguments = self._calls[place]
            # Some servers give every call index 0, and tell them apart only by their ids.
            if not (function.name and call.id and known_id and call.id != known_id):
                arguments.append(function.text)
                self._calls[place] = known_id or call.id, name or function.name or "", arguments
                return
        self._places[call.index] = len(self._calls)
        self._calls.append((call.id, function.name or "", [function.text]))

    def _reply(self) -> Reply:
        if self._finish in _FAILURES:
            raise Malformed(f"a reply that it gave up on (finish_reason {self._finish!r})")
        text, thinking = wire.split_thinking("".join(self._text))
        calls = wire.tool_calls((id, name, "".join(parts)) for id, name, parts in self._calls)
        finish = _FINISHES.get(self._finish, "tool_calls" if calls else "stop")
        if self._refusal:
            text, finish = "".join(self._refusal), "refusal"
        usage = self._usage or _Usage()
        read, written = usage.prompt_tokens_details, usage.completion_tokens_details
        return Reply(
            text,
            calls,
            finish,
            usage.prompt_tokens,
            usage.completion_tokens,
            tuple(self._logprobs),
            cached_tokens=read.cached_tokens if read else 0,
            cache_write_tokens=read.cache_write_tokens if read else 0,
            reasoning_tokens=written.reasoning_tokens if written else 0,
            reasoning="".join(self._reasoning) or thinking,
            id=self._id,
            model=self._model,
        )
