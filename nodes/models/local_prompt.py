"""Prompts and grammars for a model in this process.

Few chat templates know tools, and those that do disagree. So tools are described in plain turns,
a call is one JSON object, and a grammar holds the model to it.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from typing import Any

from orchestrator.errors import InputError
from orchestrator.nodes.models import wire
from orchestrator.nodes.models.schema import OutputFormat, Schema
from orchestrator.nodes.models.types import Request, ToolCall, ToolSpec, Turn, instructed

# With free white space a small model can pad its JSON until the cap.
_JSON_OPTIONS = {
    "whitespace_flexible": False,
    "item_separator": ", ",
    "key_separator": ": ",
    "coerce_one_of": True,
    "lenient": True,
}
_TOOL_INSTRUCTION = """You can use these tools:
{tools}

Whenever a tool can help, reply with nothing but its call, and wait for the result.
For example, with a tool find_book, the request "Who wrote Emma?" gets this reply:
{{"tool": "find_book", "arguments": {{"title": "Emma"}}}}"""
_AFTER_RESULT = "That is the result. Answer in plain words now, unless you need another tool."
_UNSTATED_CONTEXT_TOKENS = 32_768
_ZERO_WIDTH_SPACE = "\u200b"


def context_tokens(config: Any) -> int:
    """How many tokens the model of this transformers config can hold."""
    return getattr(config.get_text_config(), "max_position_embeddings", _UNSTATED_CONTEXT_TOKENS)


def disarmer(tokenizer: Any) -> Callable[[list[dict[str, str]]], list[dict[str, str]]]:
    """What makes a template's own marks stay plain text inside a message."""
    special = [t.content for t in tokenizer.added_tokens_decoder.values() if t.special]
    marks = re.compile("|".join(map(re.escape, special)) or "(?!)")

    def disarm(mark: re.Match[str]) -> str:
        return mark[0][0] + _ZERO_WIDTH_SPACE + mark[0][1:]

    return lambda chat: [{**one, "content": marks.sub(disarm, one["content"])} for one in chat]


def messages(request: Request, output: OutputFormat | None) -> list[dict[str, str]]:
    """The request as system, user and assistant messages, with no role twice in a row."""
    turns = request.turns
    if any(turn.images for turn in turns):
        raise InputError("a local: model reads no images; serve a vision model and use openai:")
    if output is not None:
        turns = output.shown_in(turns)
    if request.tools:
        listed = "\n".join(json.dumps(wire.function(tool)) for tool in request.tools)
        turns = instructed(turns, _TOOL_INSTRUCTION.format(tools=listed))
    merged: list[dict[str, str]] = []
    for turn in turns:
        role, text = "user" if turn.role == "tool" else turn.role, _text(turn)
        if merged and merged[-1]["role"] == role:
            merged[-1]["content"] += f"\n\n{text}"
        else:
            merged.append({"role": role, "content": text})
    return merged


def _text(turn: Turn) -> str:
    if turn.role == "tool":
        return f"{turn.text}\n{_AFTER_RESULT}"
    calls = [
        json.dumps({"tool": call.name, "arguments": json.loads(wire.resendable(call.arguments))})
        for call in turn.tool_calls
    ]
    return "\n".join(filter(None, [turn.text, *calls]))


def grammar(request: Request, output: OutputFormat | None) -> str | None:
    """What the reply must be, in llguidance's Lark; None where it may be anything."""
    choice = request.settings.get("tool_choice", "auto")
    if choice not in ("auto", "required", "none"):
        raise InputError('for a local: model tool_choice is "auto", "required" or "none"')
    tools = () if choice == "none" else request.tools
    if output is None and not tools:
        return None
    rules = {f"call{index}": _call_rule(tool) for index, tool in enumerate(tools)}
    if not (tools and choice == "required"):
        rules["answer"] = _json_rule(output.schema) if output else r"/[^{\s](?s:.*)/"
    lines = [f"{name}: {rule}" for name, rule in rules.items()]
    return "\n".join([f"start: {' | '.join(rules)}", *lines])


def _json_rule(schema: Schema) -> str:
    return f"%json {json.dumps({**schema, 'x-guidance': _JSON_OPTIONS})}"


def _call_rule(tool: ToolSpec) -> str:
    arguments: dict[str, Any] = {"type": "object", **tool.parameters}
    if "properties" in arguments:
        arguments.setdefault("additionalProperties", False)
    shared = arguments.keys() & {"$defs", "definitions"}
    definitions: Schema = {key: arguments.pop(key) for key in shared}
    return _json_rule(
        {
            "type": "object",
            "properties": {"tool": {"const": tool.name}, "arguments": arguments},
            "required": ["tool", "arguments"],
            "additionalProperties": False,
            **definitions,
        }
    )


def tool_calls(text: str, tools: tuple[ToolSpec, ...]) -> tuple[ToolCall, ...]:
    """The call that a finished reply makes, if it makes one."""
    for tool in tools:
        opening = f'{{"tool": "{tool.name}", "arguments": '
        if text.startswith(opening):
            return wire.tool_calls([(None, tool.name, text.removeprefix(opening)[:-1])])
    return ()
