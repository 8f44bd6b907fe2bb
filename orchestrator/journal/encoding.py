"""Values as typed JSON.

What JSON lacks is an object with one key that starts with "$". Long texts and the links of a
`Trail` are *definitions*: each is stored once, under a hash of its content, and is referred to by
that hash. So a step that adds to a long chat costs the new message alone.
"""

from __future__ import annotations

import dataclasses
import json
import math
from base64 import b64encode
from collections import Counter, OrderedDict, defaultdict, deque
from enum import Enum
from functools import cached_property, lru_cache
from hashlib import blake2b
from typing import Any

from orchestrator.errors import JournalError
from orchestrator.journal.classes import Classes, field_types, is_model, is_named_tuple, shared_name
from orchestrator.journal.scalars import FACTORIES, SCALARS
from orchestrator.trail import Trail

LONG_TEXT = 64  # characters; a reference and its key take about as many
MAX_NESTING = 100

_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False).encode


def _hash(text: str) -> str:
    digest = blake2b(text.encode(errors="surrogatepass"), digest_size=15).digest()
    return b64encode(digest).decode()


def digest_of(form: Any) -> str:
    return _hash("json " + _canonical(form))


class Definitions:
    """Those that a run can refer to, and those of them that are yet to be written."""

    def __init__(self, stored: dict[str, Any] | None = None) -> None:
        self.stored = {} if stored is None else stored
        self.known = set(self.stored)
        self.new: dict[str, Any] = {}

    def add(self, name: str, form: Any) -> None:
        if name not in self.known:
            self.known.add(name)
            self.new[name] = form

    def take_new(self) -> dict[str, Any]:
        new, self.new = self.new, {}
        return new


@lru_cache(maxsize=1024)
def shape_of(cls: type) -> dict[str, str]:
    """A class's field types as text, by which a later reader sees that one has changed."""
    return {name: repr(annotation) for name, annotation in field_types(cls).items()}


@lru_cache(maxsize=1024)
def stored_fields(cls: type) -> dict[str, dataclasses.Field[Any]]:
    return {f.name: f for f in dataclasses.fields(cls) if f.metadata.get("stored", True)}


class Encoder:
    """Without `classes` it only identifies values: it keeps nothing, and any class will do."""

    def __init__(
        self, classes: Classes | None = None, definitions: Definitions | None = None
    ) -> None:
        self._classes, self._definitions = classes, definitions
        self._names: dict[type, str] = {}

    def encode(self, value: Any, depth: int = 0) -> Any:
        kind = type(value)
        if kind is str:
            return (
                value
                if len(value) < LONG_TEXT
                else {"$text": self._define(_hash("text " + value), value)}
            )
        if value is None or kind is int or kind is bool or (kind is float and math.isfinite(value)):
            return value
        if (depth := depth + 1) > MAX_NESTING:
            raise JournalError(f"it contains itself, or nests more than {MAX_NESTING} deep")
        if kind is list:
            return [self.encode(item, depth) for item in value]
        if kind is dict and all(type(key) is str and key[:1] != "$" for key in value):
            return self._values(value, depth)
        if (scalar := SCALARS.get(kind)) is not None:
            return {scalar.tag: scalar.write(value)}
        if isinstance(value, Trail):
            return {"$trail": [self._name(kind), self._links(value, depth)]}
        return self._collection(value, depth) or self._instance(value, depth)

    def _values(self, mapping: dict[str, Any], depth: int) -> dict[str, Any]:
        return {key: self.encode(item, depth) for key, item in mapping.items()}

    def _define(self, name: str, form: Any) -> str:
        if self._definitions is not None:
            self._definitions.add(name, form)
        return name

    def _links(self, trail: Trail[Any], depth: int) -> str | None:
        new: list[Trail[Any]] = []
        link: Trail[Any] | None = trail
        while link is not None and not self._has(link._digest):
            new.append(link)
            link = link.previous
        for link in reversed(new):
            before = None if link.previous is None else link.previous._digest
            form = [before, self.encode(link.last, depth)]
            link._digest = self._define(link._digest or digest_of(form), form)
        return trail._digest

    def _has(self, name: str | None) -> bool:
        return name is not None and (self._definitions is None or name in self._definitions.known)

    def _collection(self, value: Any, depth: int) -> dict[str, Any] | None:
        kind = type(value)
        if kind in (dict, OrderedDict, Counter, defaultdict):
            form: Any = [[self.encode(k, depth), self.encode(v, depth)] for k, v in value.items()]
            if kind is defaultdict:
                factory = getattr(value.default_factory, "__name__", "")
                if FACTORIES.get(factory) is not value.default_factory:
                    raise JournalError(f"a defaultdict must make one of {', '.join(FACTORIES)}")
                form = [factory, form]
        elif kind in (tuple, set, frozenset, deque):
            form = [self.encode(item, depth) for item in value]
            if kind is deque:
                form = [form, value.maxlen]
            elif kind is not tuple:
                form.sort(key=_canonical)
        else:
            return None
        return {f"${kind.__name__.lower()}": form}

    def _instance(self, value: Any, depth: int) -> dict[str, Any]:
        cls = type(value)
        if isinstance(value, Enum):
            return {"$enum": [self._name(cls), self.encode(value.value, depth)]}
        if is_model(cls):
            fields, more = self._model_parts(value)
        elif dataclasses.is_dataclass(cls):
            fields, more = self._dataclass_parts(value)
        elif is_named_tuple(cls):
            fields, more = value._asdict(), {}
        else:
            return {"$other": self._by_pydantic(value, depth)}
        form = [self._name(cls), self._values(fields, depth)]
        more = {part: content for part, content in more.items() if content}
        return {"$object": [*form, self._values(more, depth)] if more else form}

    def _model_parts(self, model: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        declared = type(model).model_fields
        fields = {name: item for name, item in model.__dict__.items() if name in declared}
        if self._classes is None:  # so that adding a field with a default changes no identity
            changed = {k: v for k, v in fields.items() if not _is(v, declared[k].default)}
            return changed, {"extra": model.__pydantic_extra__}
        unset = [name for name in fields if name not in model.__pydantic_fields_set__]
        extra, private = model.__pydantic_extra__, model.__pydantic_private__
        return fields, {"unset": unset, "extra": extra, "private": private}

    def _dataclass_parts(self, value: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        cls: type = type(value)
        terse = self._classes is None or shared_name(cls) is not None
        fields = {}
        for name, field in stored_fields(cls).items():
            item = getattr(value, name, dataclasses.MISSING)
            if item is not dataclasses.MISSING and not (terse and _is(item, field.default)):
                fields[name] = item
        attributes = {
            name: item
            for name, item in getattr(value, "__dict__", {}).items()
            if name not in value.__dataclass_fields__
            and name != "__orig_class__"
            and not isinstance(getattr(cls, name, None), cached_property)
        }
        return fields, {"attributes": attributes}

    def _by_pydantic(self, value: Any, depth: int) -> list[Any]:
        """For a class that pydantic can write and read back, such as a URL or an address."""
        from pydantic import TypeAdapter

        cls = type(value)
        try:
            adapter = TypeAdapter(cls)
            form = adapter.dump_python(value, mode="json")
            back = adapter.validate_python(form)
            comes_back = type(back) is cls and bool(back == value)
        except Exception:
            comes_back = False
        if not comes_back:
            raise JournalError(
                f"a {cls.__qualname__} would not come back equal; use plain data, a dataclass or "
                "a pydantic model, and pass live objects as deps="
            )
        return [self._name(cls), self.encode(form, depth)]

    def _name(self, cls: type) -> str:
        if cls in self._names:
            return self._names[cls]
        name = shared_name(cls)
        if name is None and self._classes is not None:
            if (name := self._classes.name_of(cls)) is None:
                raise JournalError(
                    f"the class {cls.__qualname__} could not be read back, as the flow does not "
                    f"name it; annotate the node, or pass build(types=[{cls.__name__}])"
                )
            shape = [name, shape_of(cls)]
            self._define(f"class {digest_of(shape)}", shape)
        self._names[cls] = name or cls.__name__
        return self._names[cls]


def _is(value: Any, default: Any) -> bool:
    return value is default or (type(value) is type(default) and (value == default) is True)


def trail_name(trail: Trail[Any]) -> str:
    """The name under which a journal keeps this version of a trail."""
    return str(trail._digest or Encoder()._links(trail, 0))


def fingerprint(value: Any) -> str:
    """Equal for equal values, in any process. A trail costs only its links that are new."""
    return digest_of(Encoder().encode(value))
