"""Question files, in the shapes in which the usual maths benchmarks are published."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from pydantic import AliasChoices, BaseModel, Field

from orchestrator import InputError
from orchestrator.graphs.magicore.state import Problem
from orchestrator.graphs.study import read_rows
from orchestrator.nodes.answers import AnswerKind, answer_key, extract_answer

_OPTION_LABEL = re.compile(r"(?<!\S)\(?([A-Z])\)|^([A-Z])\.(?= )", re.MULTILINE)
_GOLD_NAMES = (
    "answer",
    "gold_answer",
    "gold",
    "final_answer",
    "ground_truth",
    "solution",
    "target",
)


class _Row(BaseModel):
    id: str | None = None
    question: str = Field(validation_alias=AliasChoices("question", "problem", "prompt", "input"))
    answer: Any = Field(validation_alias=AliasChoices(*_GOLD_NAMES))
    options: list[str] = Field([], validation_alias=AliasChoices("options", "choices"))


@dataclass(frozen=True, slots=True)
class Example:
    """A problem and its gold answer, which no model or scorer sees."""

    id: str
    problem: Problem
    gold: str


class Examples:
    """The questions of a JSON, JSON Lines, CSV, TSV or xlsx file, read anew at each iteration.

    A question with lettered options and a letter as its gold is a choice. The others ask for a
    number if every gold in the file is one, so the prompt tells nothing of a single answer.
    """

    def __init__(self, path: str | Path, kind: AnswerKind | None = None) -> None:
        self.path, self._kind = Path(path), kind
        self._rows = read_rows(path, _Row)

    def __iter__(self) -> Iterator[Example]:
        return self._read(self._kind or self._open_kind)

    @cached_property
    def _open_kind(self) -> AnswerKind:
        golds = (example.gold for example in self._read("math") if not example.problem.options)
        return "number" if all(isinstance(answer_key(g), Fraction) for g in golds) else "math"

    def _read(self, kind: AnswerKind) -> Iterator[Example]:
        for position, (place, row) in enumerate(self._rows.located(), start=1):
            try:
                problem, gold = self._posed(row, kind)
            except InputError as error:
                raise place.error(str(error)) from None
            yield Example(row.id or str(position), problem, gold)

    def _posed(self, row: _Row, kind: AnswerKind) -> tuple[Problem, str]:
        gold = self._gold_text(row.answer)
        if row.options:
            # JSON tells an index from an option's text by its type; a table cannot.
            indexed = type(row.answer) is int and self.path.suffix.lower().startswith(".json")
            return _with_options(row.question, row.options), _letter(gold, row.options, indexed)
        options = find_options(row.question)
        if kind == "choice" or (options and re.fullmatch(r"\(?[A-Za-z][).]?", gold)):
            return Problem(row.question, "choice", options), _letter(gold, options, False)
        gold = extract_answer(gold) or gold
        if answer_key(gold) is None:
            raise InputError(
                "the answer must be short (200 characters at most), or a worked solution that "
                "ends in \\boxed{...} or '#### ...'"
            )
        return Problem(row.question, kind), gold

    def _gold_text(self, answer: Any) -> str:
        if isinstance(answer, bool) or not isinstance(answer, str | int | float):
            found = "nothing" if answer is None else f"a {type(answer).__name__}"
            raise InputError(f"the answer must be text or a number, but is {found}")
        if answer_key(answer) is None and not isinstance(answer, str):
            raise InputError(f"the answer must be a finite number, not {answer}")
        text = answer.strip() if isinstance(answer, str) else str(answer).removesuffix(".0")
        if text.lower() in ("nan", "n/a", "null"):
            raise InputError(f"the answer is missing ({text})")
        if re.fullmatch(r"\(\d+(\.\d+)?\)|\d[\d,.]*-", text):
            raise InputError(f"the answer {text} is unclear; write a negative number as in -5")
        is_table = self.path.suffix.lower() not in (".json", ".jsonl", ".ndjson")
        comma = re.fullmatch(r"-?\d[\d.]*,\d+", text)
        if is_table and comma and not isinstance(answer_key(text), Fraction):
            raise InputError(
                f"the answer {text} could be a decimal or a list; write a decimal with a point, "
                "and a list with a space after each comma"
            )
        return text


def pose(question: str, kind: AnswerKind | None = None) -> Problem:
    """A question with no gold. By default it is a choice if it lists four or more options."""
    options = find_options(question)
    if kind == "choice" or (kind is None and len(options) >= 4):
        return Problem(question, "choice", options)
    return Problem(question, kind or "math")


def find_options(question: str) -> tuple[str, ...]:
    """The texts of the last run of options labelled `A)`, `(A)` or `A.`, then B, and so on."""
    runs: list[list[re.Match[str]]] = []
    for label in _OPTION_LABEL.finditer(question):
        position = ascii_uppercase.index(label[1] or label[2])
        if position == 0:
            runs.append([label])
        elif runs and position == len(runs[-1]):
            runs[-1].append(label)
    labels = max(reversed(runs), key=len, default=[])
    if len(labels) < 2:
        return ()
    texts = [question[one.end() : other.start()].strip() for one, other in pairwise(labels)]
    return (*texts, question[labels[-1].end() :].strip().partition("\n")[0].strip())


def _with_options(question: str, options: list[str]) -> Problem:
    if not 2 <= len(options) <= len(ascii_uppercase):
        raise InputError(f"a question needs 2 to 26 options, not {len(options)}")
    asked = Problem(question).question
    lines = [f"({letter}) {text}" for letter, text in zip(ascii_uppercase, options, strict=False)]
    return Problem("\n".join([asked, *lines]), "choice", tuple(options))


def _letter(gold: str, options: list[str] | tuple[str, ...], indexed: bool) -> str:
    if indexed:
        letter = ascii_uppercase[int(gold)] if 0 <= int(gold) < len(options) else None
    else:
        letter = extract_answer(gold.upper() if len(gold) == 1 else gold, "choice", options)
    if letter is None:
        raise InputError(f"the answer {gold[:40]!r} names none of the options; give its letter")
    return letter
