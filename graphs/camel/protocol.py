"""Reading the tokens that the two agents steer by. Text inside fenced code is never a token."""

from __future__ import annotations

import re
from dataclasses import dataclass

DONE = "<CAMEL_TASK_DONE>"

# Models also open a fence after a label and close it before "Next request.", on the same line.
_FENCED = re.compile(
    r"""(?P<ticks>`{3,}+) (?: [^\n]*?(?P=ticks) | .*?(?: ^[ \t]*+(?P=ticks) | (?P=ticks)$ | \Z ) )
      | ^[ \t]*+(?P<tildes>~{3,}+) .*? (?: ^[ \t]*+(?P=tildes) | \Z )""",
    re.DOTALL | re.MULTILINE | re.VERBOSE,
)
_CODE = "\0"
_MARKS = r"[ \t#*_+•-]*+(?:\d{1,3}[.)][ \t*_]*+)?"
_LABEL = re.compile(
    rf"^{_MARKS}(instruction|input|solution)[*_ ]*+:(?:[*_]++(?!\S))?[ \t]*+",
    re.IGNORECASE | re.MULTILINE,
)
_TOKEN = r"<?CAMEL\\?_TASK\\?_DONE>?"
_DONE = re.compile(_TOKEN)
_DONE_LINE = re.compile(rf"^[ \t#*_`+•-]*+{_TOKEN}[ \t\r*_`.!]*+$", re.MULTILINE)
# In lower case, within a line, the words are only the end of a sentence.
_CLOSING = re.compile(r"[*_]{0,3}(?:\bN|(?<=\n)n)(?i:ext request)[.:!*_\s]*+\Z")
_NOTHING = re.compile(r"[*_`\"']*+none[*_`\"'.]*+", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Instruction:
    """What a user message asks for. `input` is empty where there is none."""

    text: str
    input: str = ""
    preface: str = ""
    """What the user wrote before the instruction."""

    @property
    def with_input(self) -> str:
        return f"{self.text}\n{self.input}".strip()


def has_code(message: str) -> bool:
    return _FENCED.search(message) is not None


def read_instruction(message: str) -> Instruction | None:
    """The instruction in `message`, or None if it has no instruction line."""
    labels = _labels(message)
    start = next((label for label in labels if _is(label, "instruction")), None)
    if start is None:
        return None
    preface = message[: start.start()].strip()
    for label in labels:
        if _is(label, "input") and label.start() > start.start():
            given = message[label.end() :].strip()
            text = message[start.end() : label.start()].strip()
            return Instruction(text, "" if _NOTHING.fullmatch(given) else given, preface)
    return Instruction(message[start.end() :].strip(), "", preface)


def instruction_lines(message: str) -> list[str]:
    """The text of every instruction line, each up to the next label."""
    labels = _labels(message)
    ends = [*(label.start() for label in labels[1:]), len(message)]
    return [
        message[label.end() : end].strip()
        for label, end in zip(labels, ends, strict=False)
        if _is(label, "instruction")
    ]


def signals_done(message: str) -> bool:
    """Whether a user message declares the task done, and does not merely mention the token."""
    prose = _mask_code(message)
    if _DONE_LINE.search(prose):
        return True
    return _DONE.search(prose) is not None and read_instruction(message) is None


def opens_with_solution(message: str) -> bool:
    label = _LABEL.match(message.lstrip())
    return label is not None and _is(label, "solution")


def closes_with_next_request(message: str) -> bool:
    return _CLOSING.search(_mask_code(message)) is not None


def solution(message: str) -> str:
    """An assistant message less its opening `Solution:` and its closing `Next request.`"""
    message = message.strip()
    if closing := _CLOSING.search(_mask_code(message)):
        message = message[: closing.start()]
    label = _LABEL.match(message)
    return (message[label.end() :] if label and _is(label, "solution") else message).strip()


def body(message: str) -> str:
    """A message less all its protocol tokens, `Input: None` among them."""
    message = solution(message)
    prose = _mask_code(message)
    cuts = [token.span() for token in _DONE.finditer(prose)]
    for label in _LABEL.finditer(prose):
        nothing = _NOTHING.match(prose, label.end()) if _is(label, "input") else None
        alone = nothing and prose[nothing.end() : nothing.end() + 1] in ("", "\r", "\n")
        cuts.append((label.start(), nothing.end() if nothing and alone else label.end()))
    kept, position = [], 0
    for start, end in sorted(cuts):
        kept.append(message[position:start])
        position = end
    return "".join([*kept, message[position:]]).strip()


def _labels(message: str) -> list[re.Match[str]]:
    return list(_LABEL.finditer(_mask_code(message)))


def _is(label: re.Match[str], name: str) -> bool:
    return label[1].lower() == name


def _mask_code(message: str) -> str:
    """`message` with its code blanked out at the same length, so that positions still agree."""
    return _FENCED.sub(lambda code: _CODE * len(code[0]), message)
