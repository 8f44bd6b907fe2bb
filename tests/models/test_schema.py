import json
from pathlib import Path
from typing import Annotated, Any, Literal

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field, RootModel, TypeAdapter, create_model

from orchestrator.nodes.models import Reply
from orchestrator.nodes.models.schema import output_format
from orchestrator.nodes.models.wire import ThinkingFilter, split_thinking
from tests.support.fake_openai import instance


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = Field(9, ge=1, le=9)


class Dog(BaseModel):
    kind: Literal["dog"]
    default: str | None = None


class Tree(BaseModel):
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]
    favourite: Cat = Field(description="A reference with a sibling.")
    children: list["Tree"] = []


def objects(schema):
    if isinstance(schema, dict):
        if schema.get("type") == "object":
            yield schema
        schema = list(schema.values())
    for child in schema if isinstance(schema, list) else ():
        yield from objects(child)


@pytest.mark.parametrize(
    "output", [Cat, Dog, Tree, list[Cat], Cat | Dog, int, RootModel[list[str]]]
)
def test_a_strict_schema_follows_the_rules_and_means_the_same(output):
    form = output_format(output)
    assert form.strict and form.schema["type"] == "object"
    for part in objects(form.schema):
        assert part["additionalProperties"] is False
        assert part["required"] == list(part["properties"])
    assert not any(word in json.dumps(form.schema) for word in ("oneOf", "allOf", '"default": 9'))
    value = instance(form.schema)
    jsonschema.validate(value, form.schema)
    TypeAdapter(output).validate_json(form.unwrap(Reply(json.dumps(value))).text)


def nested(levels):
    inner = nested(levels - 1) if levels > 1 else int
    return create_model(f"Level{levels}", inner=(inner, ...))


@pytest.mark.parametrize(
    "field",
    [dict[str, int], Any, tuple[int, str], set[int], Path, nested(10), Literal[tuple(range(1001))]],
)
def test_what_strict_mode_cannot_say_is_sent_whole_and_not_strict(field):
    output = create_model("Loose", field=(field, ...))
    form = output_format(output)
    assert not form.strict and form.schema == output.model_json_schema()


@given(st.lists(st.sampled_from(["<think>", "</think>", "<", "/", "think", ">", " ", "\n", "a"])))
def test_streamed_text_is_the_final_text_wherever_it_is_split(pieces):
    visible = ThinkingFilter()
    shown = "".join(map(visible.feed, pieces)) + visible.flush()
    assert shown == split_thinking("".join(pieces))[0]
