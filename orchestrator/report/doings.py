"""What a step did on its way to its output: model replies, tool calls, effects and answers."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from orchestrator.report.page import clipped
from orchestrator.report.reading import FLAGS, whole

if TYPE_CHECKING:
    from orchestrator.journal.stored import StoredEffect

Card = dict[str, Any]


def cards(effects: Sequence[StoredEffect]) -> list[Card]:
    """A card for each reply or answer, with the calls that came before it."""
    made: list[Card] = []
    uses: list[dict[str, Any]] = []

    def close(card: Card) -> None:
        made.append(card | {"rounds": [{"text": "", "uses": uses[:]}]} if uses else card)
        uses.clear()

    for effect in effects:
        result = effect.result
        if effect.is_answer:
            close({"asked": clipped(effect.name), "speaker": "answer", "text": _text(result)})
        elif effect.name == "model" and isinstance(result, dict):
            calls = result.get("tool_calls", ())
            if result.get("text") or not calls:
                flag = FLAGS.get(result.get("finish", "")) or (effect.rejected and "not accepted")
                close({"text": _readable(str(result.get("text", ""))), "flag": flag or ""})
            uses += [_use(call["name"], call["arguments"]) for call in calls]
        elif effect.name.startswith("tool "):
            _add_result(uses, effect)
        else:
            uses.append(_use(effect.name, "") | _outcome(effect, result))
    if uses:
        close({})
    return made


def _use(name: str, arguments: str) -> dict[str, Any]:
    return {"name": name, "arguments": clipped(arguments), "result": "", "failed": False}


def _outcome(effect: StoredEffect, result: Any) -> dict[str, Any]:
    failed = effect.error is not None
    return {"result": _text(effect.error if failed else result), "failed": failed, "ended": True}


def _add_result(uses: list[dict[str, Any]], effect: StoredEffect) -> None:
    """Results come as they finish, so one of several open calls to a tool stands on its own."""
    name = effect.name.split()[1]
    given = effect.result if isinstance(effect.result, dict) else {"text": effect.result}
    outcome = _outcome(effect, given.get("text", ""))
    outcome["failed"] |= bool(given.get("failed"))
    waiting = [use for use in uses if use["name"] == name and "ended" not in use]
    if len(waiting) == 1:
        waiting[0] |= outcome
    else:
        uses.append(_use(name, "…") | outcome)


def _text(value: Any) -> str:
    return clipped(value) if isinstance(value, str) else whole(value)


def _readable(reply: str) -> str:
    """A structured reply as indented lines, which read better than JSON."""
    try:
        value = json.loads(reply, parse_float=str, parse_int=str)
        return clipped("\n".join(_lines(value, "")) if value and isinstance(value, dict) else reply)
    except (ValueError, RecursionError):
        return clipped(reply)


def _lines(value: dict[str, Any], indent: str) -> Iterator[str]:
    for name, item in value.items():
        if item and isinstance(item, dict):
            yield f"{indent}{name}:"
            yield from _lines(item, indent + "    ")
        elif item and isinstance(item, list) and all(isinstance(one, str) for one in item):
            yield f"{indent}{name}: {', '.join(item)}"
        else:
            text = item if isinstance(item, str) else json.dumps(item, ensure_ascii=False)
            yield f"{indent}{name}: {text}"
