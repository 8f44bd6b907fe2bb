"""The classes that a flow's values may have. A journal's names are looked up only here."""

from __future__ import annotations

import dataclasses
import inspect
import sys
from collections.abc import Iterable, Iterator, Mapping
from enum import Enum
from types import CodeType
from typing import Any, get_args, get_origin
from weakref import WeakKeyDictionary

from orchestrator.runtime.node import Node
from orchestrator.runtime.signature import annotations_of, closure_of, function_of, resolve
from orchestrator.storable import STORABLE, storable_name
from orchestrator.trail import Trail

_FOUND: WeakKeyDictionary[Node, dict[str, type]] = WeakKeyDictionary()


def is_model(cls: type) -> bool:
    return hasattr(cls, "__pydantic_fields__") and hasattr(cls, "model_construct")


def is_named_tuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields")


def is_structured(cls: type) -> bool:
    """Whether its instances are stored part by part."""
    return (
        dataclasses.is_dataclass(cls)
        or is_model(cls)
        or is_named_tuple(cls)
        or issubclass(cls, Enum | Trail)
    )


def field_types(cls: type) -> dict[str, Any]:
    if is_model(cls):
        fields: Mapping[str, Any] = getattr(cls, "__pydantic_fields__")  # noqa: B009
        return {name: field.annotation for name, field in fields.items()}
    return {
        name: resolve(annotation, getattr(sys.modules.get(base.__module__), "__dict__", {}), {})
        for base in reversed(cls.__mro__)
        for name, annotation in inspect.get_annotations(base).items()
    }


def shared_name(cls: type) -> str | None:
    """The name of a class that is marked `@storable`."""
    name = storable_name(cls)
    return name if STORABLE.get(name) is cls else None


class Classes:
    """Classes go by their bare name, so that moving one to another module loses no run."""

    def __init__(self, root: Any, outer: Classes | None = None) -> None:
        """`root` is a flow, or the annotation of an effect's result."""
        self._root, self._outer = root, outer
        self._by_name = _FOUND.get(root, {}) if isinstance(root, Node) else {}

    def find(self, name: str) -> type | None:
        return self._lookup(name, search=False) or self._lookup(name, search=True)

    def _lookup(self, name: str, search: bool) -> type | None:
        if search:  # on a miss only; a subclass may have been defined since the last time
            self._by_name = _discover(self._root)
            if isinstance(self._root, Node):
                _FOUND[self._root] = self._by_name
        found = STORABLE.get(name) or self._by_name.get(name)
        return found or (None if self._outer is None else self._outer._lookup(name, search))

    def name_of(self, cls: type) -> str | None:
        if name := shared_name(cls):
            return name
        for search in (False, True):
            for name in (cls.__name__, _full_name(cls)):
                if self._lookup(name, search) is cls:
                    return name
        return None


def _full_name(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


def _discover(root: Any) -> dict[str, type]:
    named: list[type] = []
    seen: dict[int, Any] = {}
    waiting = [root]
    for subclasses_too in (False, True):  # named classes first, as they have the better claim
        while waiting:
            item = waiting.pop()
            if id(item) in seen:
                continue
            seen[id(item)] = item
            waiting += _mentioned_by(item)
            if isinstance(item, type) and get_origin(item) is None:
                named.append(item)
                if subclasses_too:
                    waiting += _subclasses(item)
        if not subclasses_too:
            declared = len(named)
            waiting = [subclass for cls in named for subclass in _subclasses(cls)]
    classes = {_full_name(cls): cls for cls in reversed(named)}
    classes |= {cls.__name__: cls for cls in reversed(named)}
    for cls in named[:declared]:  # a bare name that two of them have means neither
        if classes.get(cls.__name__, cls) is not cls:
            del classes[cls.__name__]
    return classes


def _subclasses(cls: type) -> list[type]:
    is_library_base = cls.__module__.partition(".")[0] in ("pydantic", "enum") or cls is Trail
    return type.__subclasses__(cls) if is_structured(cls) and not is_library_base else []


def _mentioned_by(item: Any) -> Iterator[Any]:
    if isinstance(item, Node):
        yield from (*item.parts, *item.helpers)
        if item.actor is not None:
            yield from _classes_in(item.actor.initial)
    elif (origin := get_origin(item)) is not None:
        yield origin
        yield from (type(arg) if isinstance(arg, Enum) else arg for arg in get_args(item))
    elif isinstance(item, type):
        if is_structured(item) or hasattr(item, "__total__"):
            yield from field_types(item).values()
    elif type(item).__name__ in ("TypeAliasType", "NewType"):
        yield getattr(item, "__value__", None) or item.__supertype__
    elif callable(item):
        parameters, result = annotations_of(item)
        yield from (*parameters, result, *_declared_types(item), *_used_by(item))


def _declared_types(item: Any) -> Iterable[Any]:
    declared = getattr(item, "types", ()) if hasattr(type(item), "__call__") else ()  # noqa: B004
    return declared if isinstance(declared, tuple | list | set | frozenset) else ()


def _used_by(fn: Any) -> Iterator[Any]:
    """The flows and agents that a function calls, and the types that it may pass to `ask`.

    They must be known before it runs, since a resume reads its output without running it.
    """
    function = inspect.unwrap(function_of(fn))
    if not hasattr(function, "__code__"):
        return
    names = set(_names_in(function.__code__))
    used = [function.__globals__.get(name) for name in names] + list(closure_of(function).values())
    for value in used:
        if isinstance(value, type):
            if not names.isdisjoint(("ask", "effect")):
                yield value
        elif isinstance(value, Node) or hasattr(type(value), "operation"):
            yield value


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _classes_in(value: Any) -> Iterator[type]:
    yield type(value)
    if isinstance(value, dict | list | tuple | set | frozenset):
        for part in value.items() if isinstance(value, dict) else value:
            yield from _classes_in(part)
