from dataclasses import dataclass
from datetime import date
from typing import Any, Literal

import pytest
from pydantic import BaseModel

from orchestrator.cli.loading import convert
from orchestrator.errors import InputError
from orchestrator.nodes import Chat


class Order(BaseModel):
    item: str
    count: int


@dataclass
class Draft:
    topic: str
    laps: int = 0


@pytest.mark.parametrize(
    ("wanted", "given", "expected"),
    [
        (Any, "42", "42"),
        (str, '{"a": 1}', '{"a": 1}'),
        (str | int, "007", "007"),
        (int, "42", 42),
        (int | None, "null", None),
        (float, "1e3", 1000.0),
        (bool, "Yes", True),
        (date, "2026-03-01", date(2026, 3, 1)),
        (Literal["a", "1"], "1", "1"),
        (list[int], "[1, 2]", [1, 2]),
        (Chat, "{not json", Chat("{not json")),
        (Order, '{"item": "tea", "count": 2}', Order(item="tea", count=2)),
        (Order, {"item": "tea", "count": "2"}, Order(item="tea", count=2)),
        (Draft, "tides", Draft("tides")),
        (Draft, "1984", Draft("1984")),
        (Draft, '{"topic": "tides", "laps": 1}', Draft("tides", 1)),
    ],
)
def test_input_becomes_the_annotated_type(wanted, given, expected):
    converted = convert(given, wanted)
    assert (type(converted), converted) == (type(expected), expected)


@pytest.mark.parametrize(
    ("wanted", "given", "cause"),
    [
        (int, "many", "not a valid int"),
        (int, "true", "not a valid int"),
        (Order, "tea", "a JSON object with item, count"),
        (Order, '{"item": "tea"}', "count: Field required"),
        (Draft, "{topic: tides}", "not valid JSON"),
        (list[Any], "[" * 10_000, "not a valid list"),
        (type("Opaque", (), {}), "x", "cannot be made from text"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_input_that_cannot_fit_is_refused_with_the_cause(wanted, given, cause):
    with pytest.raises(InputError, match=cause):
        convert(given, wanted)
