"""Values as people type them, turned into what a field's type needs."""

from __future__ import annotations

import json
import math
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence, Set
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import partial
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel

from orchestrator.graphs.study.reading.source import brief

Convert = Callable[[Any], Any]

_SPREADSHEET_ERROR = re.compile(r"#(N/A|(DIV/0|VALUE|REF|NUM|NULL|SPILL|UNCALCULATED)!|NAME\?)")
_EXPONENT = r"([eE][+-]?\d{1,3})?"
_SPELLINGS = {
    ".": re.compile(r"[+-]?([1-9]\d{0,2}([, ']\d{3})+|\d*)(\.\d*)?" + _EXPONENT),
    ",": re.compile(r"[+-]?([1-9]\d{0,2}([. ']\d{3})+|\d*)(,\d+)?" + _EXPONENT),
}
_DATES = (
    *("%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d.%m.%Y", "%Y/%m/%d", "%Y-%m-%d"),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y"),
)
_TIMES = ("", " %H:%M", " %H:%M:%S")


class Cells:
    """Converts the values of one file. What it cannot improve it leaves for pydantic to judge."""

    def __init__(self) -> None:
        self._decimal_mark: str | None = None

    def converter(self, annotation: Any) -> Convert:
        """A function for this type's values, which raises ValueError on an ambiguous one."""
        kinds = _alternatives(annotation)
        if all(kind in (int, float, Decimal) for kind in kinds):
            return partial(self._number, whole=kinds == [int])
        if len(kinds) > 1:
            return _text if str in kinds and not {int, float} & set(kinds) else _unchanged
        [kind] = kinds
        origin, arguments = get_origin(kind) or kind, get_args(kind)
        if origin is Literal:
            return partial(_choice, {_fold(option): option for option in arguments})
        if not isinstance(origin, type):
            return _unchanged
        if issubclass(origin, Enum):
            names = {_fold(member.name): member for member in origin}
            return partial(_choice, names | {_fold(member.value): member for member in origin})
        if origin is str:
            return _text
        if issubclass(origin, date):
            return _date
        if issubclass(origin, Mapping | BaseModel):
            return _object
        if issubclass(origin, Sequence | Set) and origin is not bytes:
            alike = len({*arguments} - {...}) == 1
            return partial(_list, self.converter(arguments[0]) if alike else _unchanged)
        return _unchanged

    def _number(self, value: Any, *, whole: bool) -> Any:
        if isinstance(value, bool) or (isinstance(value, float) and not math.isfinite(value)):
            raise ValueError(f"expected a number, found {value}")
        if not isinstance(value, str):
            return value
        text = unicodedata.normalize("NFKC", value).replace("\u2212", "-").strip()
        readings = {
            mark: Decimal(re.sub(rf"[^\deE+\-{mark}]", "", text).replace(",", "."))
            for mark, spelling in _SPELLINGS.items()
            if spelling.fullmatch(text) and re.match(r"[+-]?[.,]?\d", text)
        }
        if not readings or re.search("[²³¹⁰-₉]", value):
            raise ValueError(f"expected a number, found {brief(value)}")
        number = readings[self._mark(readings, text, whole)]
        if not math.isfinite(number):
            raise ValueError(f"{brief(value)} is too large")
        return int(number) if number == int(number) else str(number)

    def _mark(self, readings: dict[str, Decimal], text: str, whole: bool) -> str:
        """The decimal mark of `text`. One file keeps to one, so 1.234 has one meaning in it."""
        if len(readings) == 1:
            [mark] = readings
        elif readings["."] == readings[","]:
            return "."
        elif self._decimal_mark:
            mark = self._decimal_mark
        elif ("," if whole else ".") in text:  # the count 1,234 and the measure 1.234
            mark = "."
        elif whole and readings["."] % 1:
            mark = ","
        else:
            raise ValueError(
                f"{text!r} could be {readings['.']} or {readings[',']}; "
                "write it with a decimal point and no thousands separator"
            )
        if self._decimal_mark not in (None, mark):
            raise ValueError(
                f"{text!r} has {mark!r} as its decimal mark, but earlier numbers were read with "
                f"{self._decimal_mark!r}; write all numbers with no thousands separator, one way"
            )
        self._decimal_mark = mark
        return mark


def refuse_spreadsheet_error(value: object) -> None:
    if isinstance(value, str) and _SPREADSHEET_ERROR.fullmatch(value):
        if value == "#UNCALCULATED!":
            raise ValueError("this formula has no saved value; open the workbook and save it")
        raise ValueError(f"the cell holds the spreadsheet error {value}")


def _alternatives(annotation: Any) -> list[Any]:
    origin = get_origin(annotation)
    if origin is Annotated:
        return _alternatives(get_args(annotation)[0])
    if origin in (Union, UnionType):
        options = [option for option in get_args(annotation) if option is not NoneType]
        return [kind for option in options for kind in _alternatives(option)]
    return [annotation]


def _unchanged(value: Any) -> Any:
    return value


def _text(value: Any) -> Any:
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e16:
        return str(int(value))
    if isinstance(value, datetime) and value.time() == time():
        return str(value.date())
    return str(value) if isinstance(value, int | float | date | time | timedelta) else value


def _fold(value: Any) -> str:
    return re.sub(r"[\s_]+|(?<=\w)-", " ", str(_text(value)).strip().casefold())


def _choice(options: dict[str, Any], value: Any) -> Any:
    return options.get(_fold(value), value)


def _date(value: Any) -> Any:
    if isinstance(value, int | float) or (isinstance(value, str) and value.isdigit()):
        raise ValueError(f"{brief(value)} is a number; write the date as YYYY-MM-DD")
    if not isinstance(value, str) or re.match(r"\d{4}-\d\d-\d\d", value):
        return value
    readings = set()
    for spelling in (day + hour for day in _DATES for hour in _TIMES):
        with suppress(ValueError):
            readings.add(datetime.strptime(value, spelling))
    if len(readings) != 1:
        problem = "could have the day or the month first" if readings else "is not a date"
        raise ValueError(f"{brief(value)} {problem}; write it as YYYY-MM-DD")
    return readings.pop()


def _object(value: Any) -> Any:
    return _parsed(value) if isinstance(value, str) and value.startswith("{") else value


def _list(convert: Convert, value: Any) -> Any:
    if isinstance(value, str):
        if value.startswith("[") and value.endswith("]"):
            value = _parsed(value)
        else:
            parts = value.split("\n" if "\n" in value else "|")
            value = [part.strip() for part in parts if part.strip()]
    elif isinstance(value, int | float | date):
        value = [value]
    return [convert(item) for item in value] if isinstance(value, list | tuple) else value


def _parsed(text: str) -> Any:
    """A cell of JSON, or of the Python literals that pandas writes."""
    import ast

    with suppress(ValueError, RecursionError):
        return json.loads(text)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        # numpy writes ['a' 'b'], which Python would read as the one text 'ab'.
        if not re.search(r"""['"]\s+['"]""", text):
            return ast.literal_eval(text)
    raise ValueError(f"{brief(text)} is not valid JSON")
