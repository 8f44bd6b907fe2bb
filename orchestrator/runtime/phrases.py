"""Whether a text says a phrase, as opposed to mentioning it."""

import re

_EMPHASIS = "*_`~"
_REACH = 80  # characters looked at on each side, so a text full of the phrase costs linear time
_OPENING = re.compile(rf"(^[\s>#+•{_EMPHASIS}-]*|[.!?][\"')\]{_EMPHASIS}]*\s|:)[\s{_EMPHASIS}]*$")
_CLOSING = re.compile(rf"[{_EMPHASIS}]*(\s*$|[.!]+[{_EMPHASIS}]*(\s|$))")


def stands_alone(phrase: str, text: str) -> bool:
    """True if `phrase` is a whole line, a whole sentence or all that follows a colon."""
    for found in re.finditer(re.escape(phrase), text):
        start, end = found.span()
        before = text[max(0, start - _REACH) : start].rpartition("\n")[2]
        after = text[end : end + _REACH].partition("\n")[0]
        closed = _CLOSING.match(after) or (phrase[-1] in ".!?" and after[:1].isspace())
        if closed and _OPENING.search(before):
            return True
    return False
