"""The markup of scenarios and goals, read into passages that each know their audience.

An XML or HTML parser will not do: published goals hold a bare `&`, which the first refuses, and
the second repairs a broken tag by guessing, which can show what the tag was meant to hide.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Literal, get_args

from orchestrator import InputError

Hint = Literal["extra_info", "strategy_hint", "clarification_hint"]
HINTS: tuple[Hint, ...] = get_args(Hint)

_OPEN_TO_AGENTS = ("p", "root", *HINTS)
_ATTRIBUTE = re.compile(r"""([\w.:-]+)\s*=\s*("[^"<>]*"|'[^'<>]*'|[^\s"'<>/]+)""")
_TAG = re.compile(
    rf"<(?P<closing>/?)(?P<name>[^\W\d][\w.:-]*+)(?P<attributes>(?:\s++{_ATTRIBUTE.pattern})*+)"
    r"\s*+(?P<empty>/?)>"
)
_BROKEN_TAG = re.compile(
    rf"<!--|<\s*+/?\s*+(?:{'|'.join(HINTS)}|[\w.:-]++\s++viewer)\b", re.IGNORECASE
)


@dataclass(frozen=True, slots=True)
class Passage:
    """Text with no tags, the seats that may read it, and the kinds of hint that it is inside."""

    text: str
    seats: frozenset[int]
    hints: frozenset[str]


def passages(text: str, seats: int) -> list[Passage]:
    """Split `text` at its tags. Raises `InputError` for a broken tag or an unknown viewer."""
    found = []
    open_tags = [("", frozenset(range(seats)), frozenset[str]())]
    position = 0
    for tag in [*_TAG.finditer(text), None]:
        enclosing, audience, hints = open_tags[-1]
        plain = text[position : tag.start() if tag else None]
        if broken := _BROKEN_TAG.search(plain):
            raise InputError(f"{broken[0]!r} starts a tag that is not well formed")
        found.append(Passage(plain, audience, hints))
        if tag is None:
            break
        position, name = tag.end(), tag["name"].lower()
        if not tag["closing"]:
            readers = audience & _audience(name, tag["attributes"], seats)
            if not tag["empty"]:
                open_tags.append((name, readers, hints | {name}.intersection(HINTS)))
        elif name == enclosing:
            open_tags.pop()
        elif enclosing:
            raise InputError(f"<{enclosing}> is not closed before </{name}>")
        else:
            raise InputError(f"</{name}> closes no tag")
    if len(open_tags) > 1:
        name = open_tags[-1][0]
        raise InputError(f"<{name}> is never closed; add </{name}>")
    return found


def _audience(name: str, attributes: str, seats: int) -> frozenset[int]:
    audience = frozenset(range(seats) if name in _OPEN_TO_AGENTS else ())
    for key, value in _ATTRIBUTE.findall(attributes):
        if key.lower() == "viewer":
            viewers = {"environment": set[int](), **{f"agent_{n}": {n} for n in range(seats)}}
            viewer = value.strip("\"'“”").lower()
            if viewer not in viewers:
                raise InputError(f"unknown viewer {viewer!r}; use one of {', '.join(viewers)}")
            audience &= viewers[viewer]
        elif name in _OPEN_TO_AGENTS:
            # It may be a misspelt `viewer`, and then the text was meant to be hidden.
            raise InputError(f"<{name}> has the attribute {key!r}; the only one known is 'viewer'")
    return audience
