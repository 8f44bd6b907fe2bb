"""The one way to cut a solution into steps, so that step i means the same everywhere."""

import re
from bisect import bisect_right
from itertools import pairwise

from orchestrator.nodes.models.wire import split_thinking

SPLITTER_VERSION = 1
"""Saved calibrations name it: another way to split gives other process scores."""

_NUMBERED = re.compile(r"^[ \t#*]{0,16}step[ \t]{0,4}\d", re.IGNORECASE | re.MULTILINE)
_CUTS = (re.compile(r"\n[ \t]*\n"), re.compile(r"\n"))
_DELIMITER = re.compile(r"\\\\|\\\$|\$\$|```|\\[\[\]]|\\(?:begin|end)(?=\{)")
_CLOSER = {"$$": "$$", "```": "```", r"\[": r"\]", r"\begin": r"\end"}


def split_steps(text: str) -> tuple[str, ...]:
    """The steps of a solution, less a leading `<think>` block.

    Cuts before each `Step N` line if there are two or more, else at blank lines, else at line
    ends; never inside display mathematics, a LaTeX environment or a code fence.
    """
    text, _ = split_thinking(text.replace("\r\n", "\n").replace("\r", "\n").strip())
    bounds = _block_bounds(text)

    def outside_blocks(pattern: re.Pattern[str]) -> list[int]:
        starts = (found.start() for found in pattern.finditer(text))
        return [start for start in starts if bisect_right(bounds, start) % 2 == 0]

    # The first `Step` line is no cut, so a preamble joins the first step.
    cuts = outside_blocks(_NUMBERED)[1:] or outside_blocks(_CUTS[0]) or outside_blocks(_CUTS[1])
    pieces = (text[start:end].strip() for start, end in pairwise([0, *cuts, len(text)]))
    return tuple(piece for piece in pieces if piece)


def _block_bounds(text: str) -> list[int]:
    """Where each closed block starts and ends, in order."""
    tokens = list(_DELIMITER.finditer(text))
    last = {token[0]: token.start() for token in tokens}
    bounds: list[int] = []
    opener, start, depth = "", 0, 0
    for token in tokens:
        if not depth:
            if token[0] in _CLOSER and last.get(_CLOSER[token[0]], -1) > token.start():
                opener, start, depth = token[0], token.start(), 1
        elif token[0] == _CLOSER[opener]:
            depth -= 1
            if not depth:
                bounds += [start, token.end()]
        elif token[0] == opener == r"\begin":
            depth += 1
    return bounds
