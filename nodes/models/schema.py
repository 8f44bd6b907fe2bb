"""An output type as the JSON Schema that a model is held to."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from pydantic import BaseModel, PydanticUserError, RootModel, TypeAdapter, create_model

from orchestrator.errors import InputError
from orchestrator.nodes.models.types import Reply, Turn, instructed, legal_name

Schema = dict[str, Any]

# Strict mode takes these keywords and formats, and schemas up to these sizes.
_STRICT_KEYWORDS = {
    *("type", "title", "description", "enum", "const", "anyOf", "$defs", "$ref"),
    *("properties", "required", "additionalProperties", "items", "minItems", "maxItems"),
    *("pattern", "format", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
    *("multipleOf", "minLength", "maxLength"),
}
_STRICT_FORMATS = {
    *(None, "date-time", "time", "date", "duration"),
    *("email", "hostname", "ipv4", "ipv6", "uuid"),
}
_MAX_PROPERTIES, _MAX_ENUM_VALUES, _MAX_DEPTH, _MAX_CHARACTERS = 5_000, 1_000, 10, 120_000
_NOTES = ("default", "examples", "discriminator", "deprecated")


@lru_cache(maxsize=512)
def json_schema(output: Any) -> Schema:
    """The schema of any type that pydantic can validate. Callers must not change it."""
    try:
        return TypeAdapter(output).json_schema()
    except PydanticUserError as error:
        raise InputError(f"output={output!r} has no JSON Schema; use a pydantic model") from error


@dataclass(frozen=True, slots=True)
class OutputFormat:
    """A schema whose root is an object, as servers require. Other types go under "value"."""

    name: str
    schema: Schema
    strict: bool
    wrapped: bool

    def shown_in(self, turns: tuple[Turn, ...]) -> tuple[Turn, ...]:
        """For a server that enforces the schema unseen: say it, unless the caller has."""
        if turns[0].role == "system" and "JSON" in turns[0].text:
            return turns
        schema = json.dumps(self.schema, ensure_ascii=False, separators=(",", ":"))
        return instructed(turns, f"Answer with a JSON object that fits this schema:\n{schema}")

    def unwrap(self, reply: Reply) -> Reply:
        """The reply as JSON of the caller's own type. Invalid text is left for the caller."""
        if not self.wrapped or reply.finish != "stop":
            return reply
        try:
            value = json.loads(reply.text)["value"]
        except (ValueError, LookupError, TypeError, RecursionError):
            return reply
        return replace(reply, text=json.dumps(value, ensure_ascii=False))


@lru_cache(maxsize=512)
def output_format(output: Any) -> OutputFormat:
    """The strict form of `output`, or its plain schema where strict mode cannot express it."""
    from openai import pydantic_function_tool

    json_schema(output)
    is_model = isinstance(output, type) and issubclass(output, BaseModel)
    wrapped = not is_model or issubclass(output, RootModel)
    root: type[BaseModel] = create_model("Output", value=(output, ...)) if wrapped else output
    name = legal_name(root.__name__)
    schema = dict(pydantic_function_tool(root)["function"]["parameters"])
    for part in _parts(schema):
        for keyword in _NOTES:
            part.pop(keyword, None)
    strict = _is_strict(schema)
    return OutputFormat(name, schema if strict else json_schema(root), strict, wrapped)


def _children(schema: Schema) -> list[Schema]:
    items = [schema["items"]] if isinstance(schema.get("items"), dict) else []
    return [*schema.get("properties", {}).values(), *schema.get("anyOf", ()), *items]


def _parts(schema: Schema) -> Iterator[Schema]:
    yield schema
    for child in (*_children(schema), *schema.get("$defs", {}).values()):
        yield from _parts(child)


def _depth(root: Schema) -> int:
    """Levels of nested objects. A recursive reference adds none."""
    known: dict[str, int] = {}

    def measure(schema: Schema) -> int:
        if reference := schema.get("$ref"):
            if reference not in known:
                known[reference] = 0
                name = reference.rpartition("/")[2]
                known[reference] = measure(root.get("$defs", {}).get(name, {}))
            return known[reference]
        return ("properties" in schema) + max(map(measure, _children(schema)), default=0)

    return measure(root)


def _is_strict(schema: Schema) -> bool:
    parts = list(_parts(schema))
    names = [name for part in parts for name in part.get("properties", ())]
    values = [str(value) for part in parts for value in part.get("enum", ())]
    return (
        all(
            part.keys() <= _STRICT_KEYWORDS
            and not part.keys().isdisjoint({"type", "anyOf", "$ref"})
            and part.get("format") in _STRICT_FORMATS
            and not part.get("additionalProperties")
            for part in parts
        )
        and len(names) <= _MAX_PROPERTIES
        and len(values) <= _MAX_ENUM_VALUES
        and sum(map(len, names + values)) <= _MAX_CHARACTERS
        and _depth(schema) <= _MAX_DEPTH
    )
