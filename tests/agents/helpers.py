import json
from itertools import count

from orchestrator.nodes import ToolCall

_ids = count()


def call(name, /, **arguments):
    """A tool call with a fresh id, as a real model gives."""
    return ToolCall(f"id{next(_ids)}", name, json.dumps(arguments))


def calls_then_echo(*calls):
    """A script that makes `calls`, and then answers with their results."""

    def script(turns):
        if turns[-1].role != "tool":
            return list(calls)
        return " | ".join(turn.text for turn in turns[-len(calls) :])

    return script


def assert_calls_are_answered(turns):
    """Every call is followed at once by exactly one result, and no result stands alone."""
    waiting = []
    for turn in turns:
        if turn.role == "tool":
            assert turn.tool_call_id == waiting.pop(0)
        else:
            assert not waiting
            waiting = [tool_call.id for tool_call in turn.tool_calls]
            assert len(set(waiting)) == len(waiting)
    assert not waiting
