"""Carrying out a model's tool calls, so that every call gets exactly one result."""

from __future__ import annotations

import asyncio
import json
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace
from hashlib import sha256
from typing import Any

import anyio
from pydantic_core import from_json

from orchestrator import Context, gather, to_plain
from orchestrator.errors import JournalError, ReplayError, RunError, describe, problems, sole
from orchestrator.nodes.chat import ToolUse
from orchestrator.nodes.models.types import Image, ToolCall, legal_name
from orchestrator.nodes.tools.approval import ask_approval
from orchestrator.nodes.tools.base import Arguments, Tool, ToolResult
from orchestrator.tracing.spans import capture_content, child_span

MAX_RESULT_CHARACTERS = 200_000


class Workbench:
    """The tools of one agent, for one turn."""

    def __init__(self, agent: str, tools: Mapping[str, Tool]) -> None:
        self._agent, self._tools = agent, tools
        self._ids: set[str] = set()
        self._seen: dict[tuple[str, str], int] = {}
        self.specs = [tool.spec for tool in tools.values()]

    async def call(self, calls: Sequence[ToolCall], width: int) -> tuple[ToolUse, ...]:
        """Run one reply's calls, `width` at a time. Results are in the order of the calls."""
        identified = [self._identified(call) for call in calls]
        # A model that is asked again may make the same call in another round or place.
        return tuple(await gather(self._use, identified, limit=width, by_position=False))

    def final(self, uses: Sequence[ToolUse]) -> ToolUse | None:
        """The first of `uses` that ends the turn, if any does."""
        return next((use for use in uses if not use.failed and self._tools[use.name].final), None)

    def _identified(self, call: ToolCall) -> ToolCall:
        """Some servers repeat an id or give none, and then a result could answer the wrong call."""
        number = len(self._ids)
        while not call.id or call.id in self._ids:
            call, number = replace(call, id=f"call_{number}"), number + 1
        self._ids.add(call.id)
        return call

    async def _use(self, call: ToolCall) -> ToolUse:
        def refused(text: str, arguments: str = call.arguments) -> ToolUse:
            # An invented name goes back in the history, where providers check it too.
            return ToolUse(call.id, legal_name(call.name) or "_", arguments, text, failed=True)

        try:
            arguments = from_json(call.arguments.strip() or "{}", allow_inf_nan=False)
            if not isinstance(arguments, dict):
                raise ValueError("expected an object")
        except ValueError as error:
            # Some servers refuse a history that holds broken JSON.
            return refused(f"Error: the arguments are not a JSON object ({error}).", "{}")
        call = replace(call, arguments=call.arguments.strip() or "{}")
        tool = self._tools.get(call.name)
        if tool is None:
            known = ", ".join(self._tools)
            return refused(f"Error: there is no tool {call.name!r}. The tools are: {known}.")
        try:
            values = tool.validate(arguments)
        except ValueError as error:
            return refused(f"Error: bad arguments: {problems(error)}.", call.arguments)

        # Counted before any wait, so identical calls keep their order whichever is approved first.
        asked = tool.name, _digest(arguments)
        self._seen[asked] = occurrence = self._seen.get(asked, 0) + 1
        ctx, note = Context.current(), ""
        if tool.approve(values) if callable(tool.approve) else tool.approve:
            arguments = tool.with_defaults(arguments)
            approval = await ask_approval(ctx, self._agent, tool, arguments)
            if approval.decision == "reject":
                text = f"A person rejected this call, so it did not run. {approval.reason}"
                return refused(text.strip(), call.arguments)
            if approval.arguments:
                arguments |= approval.arguments
                note = f"A person changed the arguments to {_json(arguments)}. Result: "
            values, call = tool.validate(arguments), replace(call, arguments=_json(arguments))

        async def run(key: str) -> ToolResult:
            return await _traced(tool, call, values, key)

        if ctx is None:
            result = await run(uuid.uuid4().hex)
        else:
            # Known by its arguments, not its id, which changes when a model is asked again. They
            # are in the name, so that a retry finds the result even in a run with no journal.
            result = await ctx.effect(f"tool {tool.name} {_digest(arguments)} {occurrence}", run)
        text = result.text if tool.final else note + result.text
        return ToolUse(call.id, call.name, call.arguments, text, result.failed, result.images)


async def _traced(tool: Tool, call: ToolCall, values: Arguments, key: str) -> ToolResult:
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": tool.name,
        "gen_ai.tool.call.id": call.id,
        "gen_ai.tool.type": "function",
    }
    with child_span(f"execute_tool {tool.name}", attributes) as span:
        result, error_type = await _attempt(tool, values, key)
        if span is not None:
            if result.failed:
                from opentelemetry.trace import StatusCode

                span.set_attribute("error.type", error_type)
                span.set_status(StatusCode.ERROR)
            if capture_content():
                span.set_attribute("gen_ai.tool.call.arguments", call.arguments)
                span.set_attribute("gen_ai.tool.call.result", result.text)
    return result


async def _attempt(tool: Tool, values: Arguments, key: str) -> tuple[ToolResult, str]:
    """The tool's result, and the kind of error in case it failed.

    A failure is a result like any other: the model reads it, so a resumed run must find it again.
    """
    try:
        with anyio.move_on_after(tool.timeout_seconds):
            return _as_result(await tool.run(values, key)), "ToolError"
        kind = "TimeoutError"
        text = f"cancelled after {tool.timeout_seconds} seconds; it may or may not have acted"
    except asyncio.CancelledError:
        task = asyncio.current_task()
        if task is None or task.cancelling():
            raise
        # Not this task, but one that the tool was waiting for.
        kind, text = "CancelledError", "the call was cancelled; it may or may not have acted"
    except Exception as error:
        if _ends_the_run(error):
            raise
        cause = sole(error)
        kind, text = type(cause).__name__, describe(cause)
    return ToolResult(_sendable(f"Error: {text}"), failed=True), kind


def _ends_the_run(error: BaseException | None) -> bool:
    """Whether no choice of the model's could help, as with a bad key or a full disk."""
    if isinstance(error, JournalError | ReplayError) or getattr(error, "fatal", False) is True:
        return True
    return isinstance(error, RunError) and _ends_the_run(error.__cause__)


def _as_result(value: object) -> ToolResult:
    if isinstance(value, ToolResult):
        return replace(value, text=_sendable(value.text), images=tuple(value.images))
    if isinstance(value, Image):
        return ToolResult("The image follows.", (value,))
    if value is None:
        return ToolResult("Done.")
    if isinstance(value, str):
        return ToolResult(_sendable(value) or '""')
    try:
        return ToolResult(_sendable(_json(to_plain(value))))
    except ValueError:
        # The tool has acted, and an error here would have the model call it again.
        return ToolResult(_sendable(str(value)))


def _sendable(text: str) -> str:
    # A file name may hold bytes that are no Unicode, and a provider would refuse the whole request.
    text = text.encode(errors="backslashreplace").decode()
    extra = len(text) - MAX_RESULT_CHARACTERS
    if extra <= 0:
        return text
    return f"{text[:MAX_RESULT_CHARACTERS]}\n[Cut: {extra} more characters. Ask for less.]"


def _digest(arguments: Arguments) -> str:
    return sha256(json.dumps(arguments, sort_keys=True).encode()).hexdigest()[:32]


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
