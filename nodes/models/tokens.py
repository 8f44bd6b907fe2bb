"""Token counts for models whose tokenizer we do not have."""

import json

from orchestrator.nodes.models.schema import json_schema
from orchestrator.nodes.models.types import Reply, Request, Turn

# What a server's chat template may add: a default system prompt, the marks around each turn,
# and its instructions for tools or a schema.
TEMPLATE_TOKENS = 64
TURN_TOKENS = 8
INSTRUCTION_TOKENS = 256

TYPICAL_IMAGE_TOKENS = 1_000
BYTES_PER_TOKEN = 4


def _size(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="replace"))


def _turn_bytes(turn: Turn) -> int:
    size = _size(turn.text)
    for call in turn.tool_calls:
        size += _size(call.id + call.name + call.arguments) + 4 * TURN_TOKENS
    return size + _size((turn.name or "") + (turn.tool_call_id or "") + (turn.payload or ""))


def prompt_bytes(request: Request) -> int:
    """The size of all text that the model reads, tools and schema included."""
    size = sum(map(_turn_bytes, request.turns))
    for tool in request.tools:
        size += len(json.dumps([tool.name, tool.description, dict(tool.parameters)]))
    if request.output is not None:
        # The schema may be both in our prompt and in the server's template.
        size += 2 * len(json.dumps(json_schema(request.output)))
    return size


def reply_bytes(reply: Reply) -> int:
    """The size of all text that the model wrote."""
    return _turn_bytes(reply.turn()) + _size(reply.reasoning)


def prompt_bound(request: Request, image_tokens: int) -> int:
    """A count that the server's does not exceed: no tokenizer makes two tokens of one byte."""
    return (
        prompt_bytes(request)
        + TEMPLATE_TOKENS
        + TURN_TOKENS * len(request.turns)
        + INSTRUCTION_TOKENS * (bool(request.tools) + (request.output is not None))
        + image_tokens * sum(len(turn.images) for turn in request.turns)
    )


def prompt_estimate(request: Request, bytes_per_token: int = BYTES_PER_TOKEN) -> int:
    """The likely count."""
    images = sum(len(turn.images) for turn in request.turns)
    return prompt_bytes(request) // bytes_per_token + 1 + TYPICAL_IMAGE_TOKENS * images
