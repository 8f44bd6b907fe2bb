"""Find the final answer in a model's text, or abstain."""

import re
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from string import ascii_uppercase
from typing import Literal, get_args

from orchestrator.errors import InputError
from orchestrator.nodes.answers.keys import (
    CHANGES_THE_VALUE,
    MAX_ANSWER_CHARS,
    answer_key,
    same_answer,
    without_markup,
)

AnswerKind = Literal["math", "number", "choice"]

# What is read after a marker. With it, and a cap on the markers tried, parsing costs the same
# whatever the length of the text.
_WINDOW_CHARS = 1000
_MARKERS_TRIED = 32

_BOX = re.compile(r"\\(?:boxed|fbox)(?![a-zA-Z])")
_MARKER = re.compile(
    r"""(?P<line>^[ ]{0,8}(?-i:A:|\#\#\#\#(?!\#)))
    | \banswer[*_"'\ ]{0,6}
      (?: :
        | is\b(?![ ](?:correct|right|valid|consistent|reasonable|verified|confirmed)\b)[*_\ ]{0,4}:?
        | (?P<bracket>(?=[`$]{0,2}\([a-z]\))) )
    | \bfinal[ ]answer[*_\ ]{0,4}\r?$""",
    re.VERBOSE | re.IGNORECASE | re.MULTILINE,
)
_SENTENCE_END = re.compile(
    r"(?<=[^\s.])[.!][*$]{0,2} +(?=[A-Z])|,? (?:because|since|which)\b|, (?:as|so)\b"
)
_RETRACTION = re.compile(r"(?:not|wrong|incorrect|unknown|unclear)\b", re.IGNORECASE)
_PLACEHOLDER = re.compile(r"[.?_…]+|\\[lc]?dots")
_NUMERAL = re.compile(
    r"-?(?:\\frac\{\d+\}\{\d+\}|(?:\d+(?:,\d{3})*(?:\.\d+)?|\.\d+)(?:/\d+)?)", re.ASCII
)
_PROSE = re.compile(r"(?:[^\W\d_]|[ ,.'!:*])*")
_LETTER = re.compile(
    r"""[\s:"'`*]*(?:(?i:option|choice|letter)\s+)?[*]*
    (?: [(\[]\s*(?P<bracketed>[A-Za-z])\s*[)\]]
      | (?P<marked>[A-Z])(?=[*"'`]*(?:$|[).:,;/!]|\s+(?:-|\(|(?:or|and|because|since|is)\b)))\)?
      | (?P<bare>[B-HJ-Z])(?=\s+\w)      # "A" and "I" before a word are English
      | (?P<small>[a-z])(?:\)|$) )""",
    re.VERBOSE,
)
_ALTERNATIVE = re.compile(r"""[\s*"'`]*(?:(?:,\s*)?(?:or|and)\b|[,/&]|(?=\([A-Z]\)))""")
_BRACKETED = re.compile(r"(?<!\w)\(?[A-Z]\)")


def extract_answer(
    text: str,
    kind: AnswerKind = "math",
    options: Sequence[str] | Mapping[str, str] | None = None,
) -> str | None:
    """The final answer that `text` states, or None: an abstention.

    The answer is the last `\\boxed{...}`, else what follows the last marker ("answer is",
    "Answer:", or `####` or `A:` at the start of a line). It is never guessed from a stray number
    or letter. For the kind "number", what follows a marker must hold exactly one number.

    For the kind "choice", or with `options` (texts lettered from A, or a map from letter to text),
    the result is a capital letter. A reply that is only a letter or an option's text counts too.
    """
    if kind not in get_args(AnswerKind):
        raise InputError(f"unknown kind of answer {kind!r}: use 'math', 'number' or 'choice'")
    text = without_thinking(text)
    block = _answer_block(text)
    if kind == "choice" or options:
        return _choice(text if block is None else block, _lettered(options))
    if block is not None:
        text = f"Answer: {block}"
    if box := _last_box(text):
        answer = _box_content(text, box.end())
        answer = answer and (_number_in_prose(answer) or answer)
    else:
        answer = _stated(text, kind)
    key = answer_key(answer)
    return None if key is None or _PLACEHOLDER.fullmatch(str(key)) else answer


def without_thinking(text: str) -> str:
    """`text` less its `<think>` blocks. One that is not closed runs to the end."""
    first, *rest = text.split("<think>")
    # Some chat templates open the block themselves, so the reply holds only its end.
    return first.rpartition("</think>")[2] + "".join(p.partition("</think>")[2] for p in rest)


def _answer_block(text: str) -> str | None:
    content, closed, _ = text.partition("<answer>")[2].partition("</answer>")
    return content if closed else None


def _last_box(text: str) -> re.Match[str] | None:
    return next(iter(deque(_BOX.finditer(text), maxlen=1)), None)


def _box_content(text: str, start: int) -> str | None:
    window = text[start : start + _WINDOW_CHARS].lstrip()
    if not window.startswith("{"):
        return digit[0] if (digit := re.match(r"\d+(?=\$|\.?\s|\.?$)", window)) else None
    depth = 0
    for token in re.finditer(r"\\.|[{}]", window):
        depth += {"{": 1, "}": -1}.get(token[0], 0)
        if not depth:
            content = window[1 : token.start()].strip()
            return content if 0 < len(content) <= MAX_ANSWER_CHARS else None
    return None


def _statements(text: str) -> Iterator[tuple[re.Match[str], str]]:
    """Each marker with the line that it introduces, the last first."""
    for marker in reversed(deque(_MARKER.finditer(text), maxlen=_MARKERS_TRIED)):
        window = text[marker.end() : marker.end() + _WINDOW_CHARS]
        lines = [line for line in window.splitlines() if line.strip("*_:$\\[] \t")]
        line = lines[0].strip() if lines else ""
        if "#" in marker[0] and _is_heading(line, followed=len(lines) > 1):
            continue
        if not marker[0].rstrip("*_ ").lower().endswith("is") or _continues(window, line):
            yield marker, line


def _is_heading(line: str, *, followed: bool) -> bool:
    """`####` also starts a Markdown heading."""
    if re.match(r"\W*step\b|\d+\. \w", line, re.IGNORECASE):
        return True
    return followed and not isinstance(answer_key(line), Fraction)


def _continues(window: str, line: str) -> bool:
    """Whether `line` ends the sentence "the answer is", rather than starting another."""
    return "\n" not in window[: window.find(line)] or not re.match(r"[A-Z][a-z]* \w", line)


def _stated(text: str, kind: AnswerKind) -> str | None:
    line = next((line for marker, line in _statements(text) if marker["bracket"] is None), "")
    answer = _undressed(_SENTENCE_END.split(line, maxsplit=1)[0])
    if len(answer) > MAX_ANSWER_CHARS or _RETRACTION.match(answer):
        return None
    if isinstance(answer_key(answer), Fraction):
        return answer
    if number := _number_in_prose(answer):
        return number
    plain = without_markup(answer)
    if kind == "number":
        return answer if len(_NUMERAL.findall(plain)) == 1 else None
    is_sentence = len(re.findall(r"(?<!\S)[a-zA-Z]{2,}(?!\S)", plain)) > 4
    return None if is_sentence or not any(map(str.isalnum, plain)) else answer


def _undressed(answer: str) -> str:
    answer = answer.strip("*_`\"': \t").removesuffix(".").strip("*_`\"' ,;")
    if wrapped := re.fullmatch(r"\$\$?([^$]+)\$\$?|\\[(\[](.+)\\[)\]]", answer):
        return (wrapped[1] or wrapped[2]).strip()
    return answer


def _number_in_prose(answer: str) -> str | None:
    """The one number of a phrase such as "about 18 eggs"."""
    plain = without_markup(answer)
    before, *after = _NUMERAL.split(plain)
    if len(after) != 1 or not re.search(r"[^\W\d_]{2}.* \**$", before):
        return None
    if not _PROSE.fullmatch(before) or re.search(r"\b(?:than|least|most|over|under)\b", before):
        return None
    number = plain[len(before) :].replace("*", "")
    if CHANGES_THE_VALUE.search(before) or not isinstance(answer_key(number), Fraction):
        return None
    return number


def _lettered(options: Sequence[str] | Mapping[str, str] | None) -> dict[str, str]:
    if not options:
        return dict.fromkeys(ascii_uppercase, "")
    if isinstance(options, Mapping):
        return {letter.upper(): text for letter, text in options.items()}
    if len(options) > len(ascii_uppercase):
        raise InputError(f"{len(options)} options cannot be lettered from A to Z")
    return dict(zip(ascii_uppercase, options, strict=False))


def _choice(text: str, options: dict[str, str]) -> str | None:
    letters = _chosen_letters(text, options)
    return letters[0] if len(letters) == 1 and letters[0] in options else None


def _chosen_letters(text: str, options: dict[str, str]) -> list[str]:
    if box := _last_box(text):
        if letters := _named(_box_content(text, box.end()) or "", options):
            return letters
        text = text[box.end() :]
    for marker, line in _statements(text):
        if marker["line"] != "A:" and (letters := _named(line, options)):
            return letters
    text = text.strip()
    if box or not text:
        return []
    opening = _LETTER.match(plain := without_markup(text[:_WINDOW_CHARS]))
    if opening and re.match(r"(?i:option )?\(?[A-Z](?:[).]|$)|(?i:option) [A-Z]:", plain):
        brackets = {found[0][-2] for found in _BRACKETED.finditer(text)}
        letters = _opening_letters(plain)
        if brackets <= set(letters):
            return letters
    return _options_with_text(text, options)


def _named(statement: str, options: dict[str, str]) -> list[str]:
    """The letters that a statement opens with, else those of the options that it quotes."""
    plain = without_markup(statement)
    opening = _LETTER.match(plain)
    quoted = _options_with_text(statement, options)
    if quoted and not (opening and (opening["bracketed"] or opening["marked"])):
        return quoted
    return _opening_letters(plain)


def _opening_letters(text: str) -> list[str]:
    """The letter that opens `text`, and the alternative to it if one follows at once."""
    first = _LETTER.match(text)
    if not first or not first.lastgroup:
        return []
    letters = {first[first.lastgroup].upper()}
    joint = _ALTERNATIVE.match(text, first.end())
    if joint and (second := _LETTER.match(text, joint.end())) and second.lastgroup:
        letters.add(second[second.lastgroup].upper())
    return sorted(letters)


def _options_with_text(text: str, options: dict[str, str]) -> list[str]:
    def bare(words: str) -> str:
        return words.strip().removesuffix(".").casefold()

    said = bare(text)
    exact = [letter for letter, option in options.items() if option and bare(option) == said]
    return exact or [letter for letter, option in options.items() if _same_option(text, option)]


def _same_option(text: str, option: str) -> bool:
    """Keys ignore units, but "5 years" does not quote the option "5 days"."""
    if not same_answer(text, option):
        return False
    units = [re.findall(r"(?<![\\a-z])[a-z]+", without_markup(t).lower()) for t in (text, option)]
    return not all(units) or units[0] == units[1]
