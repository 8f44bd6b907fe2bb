"""Span attributes and metrics of a model call, named by the GenAI conventions."""

from __future__ import annotations

import json
import sys
from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

from orchestrator.nodes.models.types import Reply, Request, Turn
from orchestrator.tracing.spans import capture_content

if TYPE_CHECKING:
    from opentelemetry.metrics import Histogram

Attributes = dict[str, Any]

_SETTINGS = ("temperature", "top_p", "top_k", "seed", "frequency_penalty", "presence_penalty")
_SECONDS_BUCKETS = [0.01 * 2**power for power in range(14)]
_TOKEN_BUCKETS = [4**power for power in range(14)]


def request_attributes(identity: Attributes, request: Request, streamed: bool) -> Attributes:
    """What is known of a call before it is sent."""
    attributes = dict(identity)
    for name in _SETTINGS:
        if name in request.settings:
            attributes[f"gen_ai.request.{name}"] = request.settings[name]
    if request.max_tokens is not None:
        attributes["gen_ai.request.max_tokens"] = request.max_tokens
    if request.output is not None:
        attributes["gen_ai.output.type"] = "json"
    if streamed:
        attributes["gen_ai.request.stream"] = True
    if capture_content():
        attributes["gen_ai.input.messages"] = _json([_message(turn) for turn in request.turns])
    return attributes


def reply_attributes(reply: Reply, cost: float | None) -> Attributes:
    """What the reply adds."""
    optional = {
        "gen_ai.response.id": reply.id,
        "gen_ai.response.model": reply.model,
        "gen_ai.usage.cache_read.input_tokens": reply.cached_tokens,
        "gen_ai.usage.reasoning.output_tokens": reply.reasoning_tokens,
        "orchestrator.usage.estimated": reply.estimated,
        "orchestrator.usage.cost": cost,
    }
    attributes: Attributes = {name: value for name, value in optional.items() if value}
    attributes["gen_ai.response.finish_reasons"] = (reply.finish,)
    attributes["gen_ai.usage.input_tokens"] = reply.input_tokens
    attributes["gen_ai.usage.output_tokens"] = reply.output_tokens
    if capture_content():
        message = {**_message(reply.turn()), "finish_reason": reply.finish}
        attributes["gen_ai.output.messages"] = _json([message])
    return attributes


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _message(turn: Turn) -> Attributes:
    parts: list[Attributes] = []
    if turn.role == "tool":
        parts.append({"type": "tool_call_response", "id": turn.tool_call_id, "response": turn.text})
    elif turn.text:
        parts.append({"type": "text", "content": turn.text})
    parts += [{"type": "image"} for _ in turn.images]
    parts += [
        {"type": "tool_call", "id": call.id, "name": call.name, "arguments": call.arguments}
        for call in turn.tool_calls
    ]
    return {"role": turn.role, "parts": parts}


@cache
def _histogram(name: str, unit: str) -> Histogram:
    from opentelemetry.metrics import get_meter

    buckets = _SECONDS_BUCKETS if unit == "s" else _TOKEN_BUCKETS
    return get_meter("orchestrator").create_histogram(
        f"gen_ai.client.{name}", unit, explicit_bucket_boundaries_advisory=buckets
    )


def record_call(
    identity: Mapping[str, Any],
    outcome: Reply | Exception,
    seconds: float,
    first_text_seconds: float | None,
) -> None:
    """Record a finished call, if the host uses metrics at all."""
    if "opentelemetry.metrics" not in sys.modules:
        return
    if isinstance(outcome, Exception):
        identity = {**identity, "error.type": type(outcome).__name__}
    else:
        usage = _histogram("token.usage", "{token}")
        usage.record(outcome.input_tokens, {**identity, "gen_ai.token.type": "input"})
        usage.record(outcome.output_tokens, {**identity, "gen_ai.token.type": "output"})
    _histogram("operation.duration", "s").record(seconds, identity)
    if first_text_seconds is not None:
        _histogram("operation.time_to_first_chunk", "s").record(first_text_seconds, identity)
