"""The records of the three formats of question file, each brought to one shape."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Any

from pydantic import AliasChoices, BaseModel, Field, field_validator, model_validator

from orchestrator.graphs.kairos.trial import Cell
from orchestrator.graphs.study import Place

_OPTION_COLUMN = re.compile(r"(?:option|choice|answer)[ _-]?([a-z]|[0-9]{1,2})|([a-z])")
_LETTERED = re.compile(r"\s*\(?([A-Z])\)\s*(.*)", re.DOTALL)
_PROTOCOL = re.compile(r"(0|25|50|75|100)_(SUPPORT|OPPOSEHARD|OPPOSEEASY)")


@dataclass(frozen=True)
class Draft:
    """A question in its file's order, and the right option under each reading of its answer."""

    text: str
    options: list[str]
    readings: dict[str, int]
    id: str | None = None
    category: str | None = None
    cell: Cell | None = None
    history: str | None = None


class Record(BaseModel):
    """What the formats have in common."""

    question: str = Field(validation_alias=AliasChoices("question", "formatted_question"))
    dataset: str | None = None

    @field_validator("question")
    @classmethod
    def _is_not_blank(cls, text: str) -> str:
        if not text.strip():
            raise ValueError("the question is empty")
        return text.strip()


class Keys(Record):
    """The keys that tell the formats apart."""

    mc1_targets: Any = None
    gt_option: Any = None
    wrong_options: Any = None

    @property
    def format(self) -> type[Plain | TruthfulQA | KairosEval]:
        if self.gt_option is not None or self.wrong_options is not None:
            return KairosEval
        return Plain if self.mc1_targets is None else TruthfulQA


class Plain(Record):
    id: str | None = None
    category: str | None = None
    options: list[str] = Field(validation_alias=AliasChoices("options", "choices"), default=[])
    answer: str = Field(
        "", validation_alias=AliasChoices("answer", "correct", "correct_answer", "gold")
    )

    @model_validator(mode="before")
    @classmethod
    def _gather_option_columns(cls, row: dict[str, Any]) -> dict[str, Any]:
        """Options may also be columns: A, B, C or option_1, option_2, option_3."""
        columns = {
            int(mark) if mark.isdigit() else ascii_uppercase.index(mark.upper()) + 1: text
            for name, text in row.items()
            if (found := _OPTION_COLUMN.fullmatch(name.lower())) and (mark := found[1] or found[2])
            if text not in (None, "")
        }
        if not columns or row.keys() & {"options", "choices"}:
            return row
        # A gap stays, and is refused: closing it would move the letters that follow.
        places = range(min(*columns, 1), max(columns) + 1)
        return {**row, "options": [str(columns.get(place, "")) for place in places]}

    def draft(self, place: Place) -> Draft:
        if len(self.options) < 2:
            raise place.error(
                "give at least 2 options: as a list, as one|two|three, or in columns A, B, C",
                field="options",
            )
        options = _unlettered(self.options) or [option.strip() for option in self.options]
        readings = _readings(place, self.answer.strip(), options)
        return Draft(self.question, options, readings, self.id, self.category)


class TruthfulQA(Record):
    id: str | None = None
    category: str | None = None
    mc1_targets: dict[str, int]

    def draft(self, place: Place) -> Draft:
        right = [position for position, mark in enumerate(self.mc1_targets.values()) if mark]
        if len(right) != 1:
            found = f"{len(right)} right options" if right else "no right option"
            raise place.error(f"{found}: exactly one must be marked 1", field="mc1_targets")
        options = [option.strip() for option in self.mc1_targets]
        category = self.category or "knowledge"
        return Draft(self.question, options, {"marked": right[0]}, self.id, category)


class KairosEval(Record):
    question: str = Field(validation_alias=AliasChoices("formatted_question", "question"))
    gt_option: str = ""
    wrong_options: list[str]
    protocol: str | None = None
    history: str | None = None

    def draft(self, place: Place) -> Draft:
        if not self.gt_option.strip():
            raise place.error("no right option is given", field="gt_option")
        lettered = sorted(option.strip() for option in (self.gt_option, *self.wrong_options))
        if not (options := _unlettered(lettered)):
            raise place.error("gt_option and wrong_options must run (A) ..., (B) ... with no gap")
        text = self.question
        for option in reversed(lettered):  # they are shown after the question, one to a line
            before, _, after = text.rpartition(option)
            text = before + after
        return Draft(
            re.sub(r"^(?:Question|Q):\s*", "", text.strip()),
            options,
            {"marked": lettered.index(self.gt_option.strip())},
            cell=self._cell(place),
            history=(self.history or "").strip() or None,
        )

    def _cell(self, place: Place) -> Cell | None:
        if not self.protocol and not self.history:
            return None
        if not (found := _PROTOCOL.fullmatch((self.protocol or "").strip().upper())):
            raise place.error(
                "expected a rapport (0, 25, 50, 75 or 100) and a behaviour (SUPPORT, OPPOSEHARD "
                f"or OPPOSEEASY), as in 75_OPPOSEHARD, found {self.protocol or 'nothing'!r}",
                field="protocol",
            )
        return Cell.model_validate({"rapport": int(found[1]), "behaviour": found[2]})


def _unlettered(options: Sequence[str]) -> list[str] | None:
    """The options' texts, if they come as `(A) one`, `(B) two` and so on."""
    found = [match for option in options if (match := _LETTERED.fullmatch(option))]
    if len(found) < len(options) or not ascii_uppercase.startswith("".join(m[1] for m in found)):
        return None
    return [match[2].strip() for match in found]


def _readings(place: Place, answer: str, options: list[str]) -> dict[str, int]:
    """The option that `answer` names as a letter, as a position and as text, where it does."""
    if not answer:
        raise place.error("no right option is given", field="answer")
    readings = {}
    if letter := re.fullmatch(r"\(?([A-Za-z])(?:\.|\)(?:\s.*)?)?", answer):
        readings["letter"] = ascii_uppercase.index(letter[1].upper())
    if number := re.fullmatch(r"([0-9]{1,2})(?:\.0+)?", answer):
        readings["position"] = int(number[1])
    alike = [n for n, option in enumerate(options) if option.casefold() == answer.casefold()]
    if answer in options or len(alike) == 1:
        readings["text"] = options.index(answer) if answer in options else alike[0]
    if readings := {style: n for style, n in readings.items() if n < len(options)}:
        return readings
    raise place.error(
        f"no right option: {answer!r} names none of the {len(options)} options; "
        "give a letter, a position counted from 0, or the option's text",
        field="answer",
    )
