"""Whether a value of one annotated type can be of another. What is not known to clash fits."""

from __future__ import annotations

from collections.abc import Mapping
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, is_typeddict

from orchestrator.runtime.markers import Marker

_WIDER: dict[type, tuple[type, ...]] = {float: (int,), complex: (int, float)}


def may_fit(given: Any, wanted: Any) -> bool:
    """False only if no value of type `given` is of type `wanted`."""
    if given is wanted:
        return True
    messages = [one for one in _members(given) if one is not Marker]  # DROP goes nowhere
    return not messages or any(
        _overlap(one, other) for one in messages for other in _members(wanted)
    )


def _members(annotation: Any) -> list[Any]:
    origin = get_origin(annotation)
    if origin in (Union, UnionType):
        return [member for part in get_args(annotation) for member in _members(part)]
    if origin is Literal:
        return [type(value) for value in get_args(annotation)]
    return [NoneType if annotation is None else annotation]


def _overlap(given: Any, wanted: Any) -> bool:
    one, other = _class_of(given), _class_of(wanted)
    if one is None or other is None:
        return True
    if not (issubclass(one, (other, *_WIDER.get(other, ()))) or issubclass(other, one)):
        return False
    items, wanted_items = get_args(given), get_args(wanted)
    if not (items and wanted_items) or one not in (list, set, frozenset, tuple, dict):
        return True
    if one is tuple and other is tuple and ... not in (*items, *wanted_items):
        return len(items) == len(wanted_items) and all(map(may_fit, items, wanted_items))
    if issubclass(other, Mapping):
        return all(map(may_fit, items, wanted_items))
    return may_fit(items[0], wanted_items[0])


def _class_of(annotation: Any) -> type | None:
    """The class that values must be instances of, if the annotation is that simple."""
    cls = get_origin(annotation) or annotation
    if is_typeddict(cls) or hasattr(cls, "__total__"):
        return dict
    if cls is Any or not isinstance(cls, type) or getattr(cls, "_is_protocol", False):
        return None
    generic = getattr(cls, "__pydantic_generic_metadata__", None)
    return generic["origin"] or cls if generic else cls
