"""A function's signature and docstring, read as a tool's schema."""

from __future__ import annotations

import functools
import inspect
import json
from collections.abc import Callable
from types import SimpleNamespace
from typing import Annotated, Any, get_args, get_type_hints

import docstring_parser
from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, create_model
from pydantic.json_schema import GenerateJsonSchema

from orchestrator import Context
from orchestrator.errors import InputError
from orchestrator.nodes.tools.base import Arguments

KEY_PARAMETER = "idempotency_key"


class _Untitled(GenerateJsonSchema):
    """Titles only repeat the names, and every call would pay for them."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class Signature:
    """Which parameters of `fn` the model fills in, and how they are described and checked."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        source = _source(fn)
        self.name: str = getattr(source, "__name__", type(source).__name__)
        self.context_parameter: str | None = None
        self.takes_key = False
        fields: dict[str, Any] = {}
        # What a partial has bound is the program's choice, which the model must not override.
        bound = fn.keywords if isinstance(fn, functools.partial) else {}
        for name, parameter in inspect.signature(fn).parameters.items():
            if name in bound:
                continue
            if name == "self":
                raise InputError(
                    f"{self.name} is a method: pass it bound, as tool(obj.{self.name})"
                )
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise InputError(f"tool {self.name!r} has {parameter}, which a model cannot name")
            if name == KEY_PARAMETER:
                self.takes_key = True
                continue
            hint = Context if name == "ctx" else self._hint(parameter, source)
            if hint is Context or Context in get_args(hint):
                self.context_parameter = name
                continue
            default = ... if parameter.default is parameter.empty else parameter.default
            # Aliased, because pydantic reserves field names such as `json` and `_private`.
            fields[f"field_{len(fields)}"] = (Annotated[hint, Field(alias=name)], default)
        try:
            self._model: type[BaseModel] = create_model(
                self.name, __config__=ConfigDict(extra="forbid"), **fields
            )
            self.schema = self._model.model_json_schema(schema_generator=_Untitled)
        except PydanticUserError as error:
            raise InputError(
                f"tool {self.name!r} has a parameter that JSON cannot carry; use plain types, "
                "dataclasses or pydantic models, and reach other objects through ctx.deps"
            ) from error
        del self.schema["title"]
        self._names = {str(field.alias): name for name, field in self._model.model_fields.items()}

        docstring = docstring_parser.parse(inspect.getdoc(source) or "")
        self.description = (docstring.description or "").strip()
        for described in docstring.params:
            if described.description and described.arg_name in self._names:
                schema = self.schema["properties"][described.arg_name]
                schema.setdefault("description", described.description)

    def validate(self, arguments: Arguments) -> Arguments:
        values = self._model.model_validate_json(json.dumps(arguments))
        return {alias: getattr(values, name) for alias, name in self._names.items()}

    def _hint(self, parameter: inspect.Parameter, source: Any) -> Any:
        if parameter.annotation is parameter.empty:
            return Any
        # One at a time, so that `ctx` and the result may name types imported only for checkers.
        holder = SimpleNamespace(__annotations__={"value": parameter.annotation})
        scope = getattr(source, "__globals__", None) or vars(inspect.getmodule(source))
        try:
            return get_type_hints(holder, scope, include_extras=True)["value"]
        except NameError as error:
            raise InputError(
                f"tool {self.name!r} cannot resolve the type of {parameter.name!r} ({error}); "
                "define or import it at the top of the module"
            ) from error


def _source(fn: Callable[..., Any]) -> Any:
    """What holds the name and the docstring, under partials and decorators."""
    while isinstance(fn, functools.partial):
        fn = fn.func
    return inspect.unwrap(fn)
