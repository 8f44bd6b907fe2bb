"""A chat as one agent's model reads it."""

from __future__ import annotations

from collections.abc import Sequence

from orchestrator.nodes.chat import TASK, Message, ToolRound
from orchestrator.nodes.models.types import ToolCall, Turn

# Some servers refuse two assistant turns in a row, or continue the last as if it were unfinished.
_CONTINUE = Turn("user", "Continue.")


def to_turns(messages: Sequence[Message], name: str) -> list[Turn]:
    """`messages`, all of which `name` may see, as turns that alternate and end with the user's.

    The agent's own are the assistant's. Those of others are the user's, and carry the speaker's
    name wherever it would otherwise be unclear who spoke.
    """
    group = len({message.sender for message in messages} - {TASK, name}) > 1
    turns: list[Turn] = []
    heard: list[Message] = []
    for message in messages:
        if message.sender != name:
            heard.append(message)
        elif message.text or message.rounds:
            turns.append(_user_turn(heard, group))
            heard.clear()
            for tool_round in message.rounds:
                turns += round_turns(tool_round)
            turns.append(Turn("assistant", message.text or "(no reply)"))
    turns.append(_user_turn(heard, group))
    return turns


def round_turns(tool_round: ToolRound, payload: str | None = None) -> list[Turn]:
    """A request for tools, and exactly one result for each call."""
    uses = tool_round.uses
    calls = tuple(ToolCall(use.id, use.name, use.arguments) for use in uses)
    turns = [Turn("assistant", tool_round.text, tool_calls=calls, payload=payload)]
    turns += (Turn("tool", use.result, tool_call_id=use.id, name=use.name) for use in uses)
    # Chat Completions takes images from the user alone.
    if images := tuple(image for use in uses for image in use.images):
        turns.append(Turn("user", "The tools returned these images.", images))
    return turns


def labelled(message: Message) -> str:
    """The text with its speaker, and a word on whether it is private or unfinished."""
    private = "" if message.to is None else " (privately)"
    flag = {"length": " [cut off]", "refusal": " [refused]", "empty": "[no reply]", None: ""}
    speaker = "" if message.sender == TASK else f"{message.sender}{private}: "
    return speaker + message.text + flag[message.flag]


def _user_turn(heard: Sequence[Message], group: bool) -> Turn:
    if not heard:
        return _CONTINUE
    only = heard[0]
    if len(heard) == 1 and not group and only.to is None and only.flag is None:
        return Turn("user", only.text, only.images)
    images = tuple(image for message in heard for image in message.images)
    return Turn("user", "\n\n".join(map(labelled, heard)), images)
