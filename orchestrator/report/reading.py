"""What each step of a run added: its messages, its new texts, and its output in brief.

Steps pass on much of what they were given. Only what is new is read, so a long chat costs its
length once, and not once for each step.
"""

from __future__ import annotations

import json
import math
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from orchestrator.plain import to_plain
from orchestrator.report.page import MAX_TEXT_CHARACTERS, clipped
from orchestrator.trail import Trail
from orchestrator.wording import count

_PROSE_CHARACTERS = 40  # a shorter text inside a value is a name or a setting
_COLLECTION_ITEMS = 1000
_INPUT_TEXTS = 2  # an input with more is folded, or it would push the first step off the screen
FLAGS = {"length": "cut by the token cap", "refusal": "refused", "empty": "empty"}


@dataclass
class Reading:
    """`said` has a page's cards: a `text`, and a `speaker` if it is a message."""

    said: list[dict[str, Any]] = field(default_factory=list)
    value: str = ""
    """The whole, as JSON in which a chat stands as its length."""


class Reader:
    """Reads a run's values in the order in which they were made."""

    def __init__(self, value_characters: int) -> None:
        self._value_characters = value_characters
        self._versions: set[int] = set()
        self._authors: dict[tuple[str, str], str | None] = {}
        self._texts: set[str] = set()
        self._tasks: set[tuple[str, str]] = set()
        self._node: str | None = None
        self._is_input = False
        self._said: list[dict[str, Any]] = []
        self._prose: list[tuple[str, str]] = []

    def read_input(self, value: Any) -> Reading:
        self._is_input = True
        reading = self.read(value)
        self._is_input = False
        if isinstance(value, str):
            self._tasks.add(("task", value))
        if sum("field" in card for card in reading.said) > _INPUT_TEXTS:
            reading.said = [card for card in reading.said if "field" not in card]
        return reading

    def read(self, value: Any, node: str | None = None, *, called: bool = False) -> Reading:
        """`node` names a leaf that gave the value, and `called` is whether it called a model."""
        self._node, self._said, self._prose = node, [], []
        outline = self._outline(value, "", called)
        spoke = bool(self._said)
        for path, text in self._prose:
            if text not in self._texts:
                self._texts.add(text)
                if not spoke:
                    self._said.append({"field": path, "text": clipped(text)})
        return Reading(self._said, clipped(_dumps(outline), self._value_characters))

    def _outline(self, value: Any, path: str, called: bool) -> Any:
        if isinstance(value, str):
            if len(value) >= _PROSE_CHARACTERS or (value and not path):
                self._prose.append((path, value))
            return clipped(value, self._value_characters)
        if value is None or (isinstance(value, int | float) and abs(value) < math.inf):
            return value
        if isinstance(value, Trail):
            return self._trail(value, path, called)
        if isinstance(value, dict):
            outline = {
                str(key): self._outline(item, f"{path}.{key}" if path else str(key), called)
                for key, item in islice(value.items(), _COLLECTION_ITEMS)
            }
            more = len(value) - _COLLECTION_ITEMS
            return outline | {"…": count(more, "more key")} if more > 0 else outline
        if isinstance(value, list | tuple):
            skipped = max(0, len(value) - _COLLECTION_ITEMS)
            return self._items(value[skipped:], skipped, path, called)
        return to_plain(value)

    def _items(self, items: Any, skipped: int, path: str, called: bool) -> list[Any]:
        earlier = [f"({count(skipped, 'earlier item')})"] if skipped else []
        numbered = enumerate(items, skipped)
        return earlier + [self._outline(item, f"{path}[{n}]", called) for n, item in numbered]

    def _trail(self, trail: Trail[Any], path: str, called: bool) -> Any:
        new = []
        version: Trail[Any] | None = trail
        while version is not None and id(version) not in self._versions:
            self._versions.add(id(version))
            new.append(version.last)
            version = version.previous
        new.reverse()
        if not all(map(_is_message, [trail.last, *new])):
            return self._items(new, len(trail) - len(new), path, called)
        # Branches that say the same thing after the same past share one stored version.
        if not new and called and trail.last["sender"] == self._node:
            new = [trail.last]
        for message in new:
            # A merge or a view repeats what others said. A node that repeats itself is shown.
            key = message["sender"], message["text"]
            first = key not in self._authors
            author = self._authors.setdefault(key, self._node)
            if first or self._is_input or (message is new[-1] and self._spoke(author, key[0])):
                # A task that was given as text has been shown as the input.
                if key not in self._tasks:
                    self._said.append(_card(message))
                self._texts.add(message["text"])
        return f"(a chat of {count(len(trail), 'message')})"

    def _spoke(self, first_author: str | None, sender: str) -> bool:
        return self._node is not None and self._node in (first_author, sender)


def result_text(value: Any) -> str | None:
    """A run's output for a reader: a chat's last message, a text as it is, and else None."""
    if isinstance(value, Trail) and _is_message(value.last):
        value = value.last["text"]
    return clipped(value) if isinstance(value, str) else None


def whole(value: Any) -> str:
    """A value as indented JSON, in which a chat stands as its length."""
    outline = Reader(MAX_TEXT_CHARACTERS)._outline(value, "", False)
    return clipped(json.dumps(outline, ensure_ascii=False, indent=2))


def value_characters(steps: int) -> int:
    """How much of each step's output is kept, so that all of them take about 20 MB at most."""
    return min(MAX_TEXT_CHARACTERS, math.ceil(20_000_000 / max(1, steps)))


def _dumps(outline: Any) -> str:
    return json.dumps(outline, ensure_ascii=False)


def _is_message(item: Any) -> bool:
    return isinstance(item, dict) and all(isinstance(item.get(k), str) for k in ("sender", "text"))


def _card(message: dict[str, Any]) -> dict[str, Any]:
    card: dict[str, Any] = {"speaker": message["sender"], "text": clipped(message["text"])}
    notes = []
    if (to := message.get("to")) is not None:
        names = ", ".join(map(str, to)) if isinstance(to, list | tuple) else str(to)
        notes.append(f"privately, to {names or 'no one'}")
    if isinstance(images := message.get("images"), list | tuple) and images:
        notes.append(count(len(images), "image"))
    details = {
        "notes": notes,
        "flag": FLAGS.get(str(flag := message.get("flag")), flag and str(flag)),
        "data": None if message.get("data") is None else whole(message["data"]),
        "rounds": _tool_rounds(message.get("rounds")),
    }
    return card | {name: detail for name, detail in details.items() if detail}


def _tool_rounds(rounds: Any) -> list[dict[str, Any]]:
    """Another program's messages may use the name `rounds` for something else."""
    return [
        {
            "text": clipped(str(one.get("text", ""))),
            "uses": [
                {part: clipped(str(use.get(part, ""))) for part in ("name", "arguments", "result")}
                | {"failed": bool(use.get("failed"))}
                for use in one["uses"]
            ],
        }
        for one in (rounds if isinstance(rounds, list | tuple) else ())
        if isinstance(one, dict) and "uses" in one
    ]
