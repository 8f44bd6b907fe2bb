"""Typed JSON back into values. Nothing is imported or called because a record names it."""

from __future__ import annotations

import dataclasses
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Collection, Mapping
from enum import Enum
from functools import cached_property
from typing import Any

from orchestrator.errors import JournalError, describe
from orchestrator.journal.classes import Classes, field_types, is_model, is_named_tuple
from orchestrator.journal.encoding import shape_of, stored_fields
from orchestrator.journal.scalars import FACTORIES, READERS
from orchestrator.trail import Trail

_COLLECTIONS: dict[str, Callable[[Any], Any]] = {
    "$tuple": tuple,
    "$set": set,
    "$frozenset": frozenset,
    "$deque": lambda form: deque(*form),
    "$dict": dict,
    "$ordereddict": OrderedDict,
    "$counter": lambda pairs: Counter(dict(pairs)),
    "$defaultdict": lambda form: defaultdict(FACTORIES.get(form[0]), form[1]),
}


class Decoder:
    """Without `classes`, an instance becomes a dict of its fields, and any trail a `Trail`."""

    def __init__(self, definitions: Mapping[str, Any], classes: Classes | None = None) -> None:
        self._definitions, self._classes = definitions, classes
        self._trails: dict[tuple[type, str], Trail[Any]] = {}
        self._changed: dict[str, Collection[str]] = {}

    def knowing(self, classes: Classes) -> Decoder:
        """One for other classes, whose chats share their messages with this one's."""
        other = Decoder(self._definitions, classes)
        other._trails = self._trails
        return other

    def decode(self, form: Any) -> Any:
        try:
            return self._read(form)
        except JournalError:
            raise
        except Exception as error:
            raise JournalError(f"a stored value cannot be read: {describe(error)}") from error

    def _read(self, form: Any) -> Any:
        if type(form) is list:
            return [self._read(item) for item in form]
        if type(form) is not dict:
            return form
        tag = next(iter(form), "")
        if tag[:1] != "$":
            return {key: self._read(item) for key, item in form.items()}
        content = form[tag]
        if tag == "$text":
            return str(self._definitions[content])
        if tag == "$trail":
            return self._trail(*content)
        if tag in READERS:
            return READERS[tag](content)
        if tag in _COLLECTIONS:
            if self._classes is None and tag in ("$set", "$frozenset"):
                return self._read(content)  # its members may now be dicts
            return self._collection(tag, self._read(content))
        name, body, *more = self._read(content)
        if self._classes is None:
            return body
        cls = self._class(name)
        if tag == "$object":
            return self._object(cls, name, body, more[0] if more else {})
        if tag == "$enum" and issubclass(cls, Enum):
            return cls(body)
        if tag == "$other":
            from pydantic import TypeAdapter

            return TypeAdapter(cls).validate_python(body)
        raise JournalError(f"a stored {tag} does not fit the class {name}")

    def _collection(self, tag: str, content: Any) -> Any:
        try:
            return _COLLECTIONS[tag](content)
        except TypeError:
            if self._classes is None:  # its keys were instances, which are dicts here
                return content
            raise

    def _class(self, name: str) -> type[Any]:
        assert self._classes is not None
        cls = self._classes.find(name)
        if cls is None:
            raise JournalError(
                f"the journal holds a {name}, a class that the flow does not name; annotate a "
                "node with it, or pass it in build(types=[...])"
            )
        return cls

    def _trail(self, name: str, last: str) -> Trail[Any]:
        cls = Trail if self._classes is None else self._class(name)
        if not issubclass(cls, Trail):
            raise JournalError(f"a stored trail does not fit the class {name}")
        missing: dict[str, None] = {}
        digest = last
        while digest is not None and (cls, digest) not in self._trails:
            if digest in missing:
                raise JournalError("a stored trail is damaged: it leads back to itself")
            missing[digest] = None
            digest = self._definitions[digest][0]
        trail = self._trails.get((cls, digest))
        for digest in reversed(missing):
            item = self._read(self._definitions[digest][1])
            trail = self._trails[cls, digest] = cls.of([item]) if trail is None else trail.add(item)
            if self._classes is not None:
                trail._digest = digest
        return self._trails[cls, last]

    def _object(self, cls: Any, name: str, fields: dict[str, Any], more: dict[str, Any]) -> Any:
        # Constructors and validators ran when the value was made, and could change it again.
        for field in self._changed_fields(cls, name):
            if field in fields:
                fields[field] = _refit(fields[field], field_types(cls)[field], name, field)
        if is_model(cls):
            return _model(cls, name, fields, more)
        if is_named_tuple(cls):
            defaults = cls._field_defaults
            _check_fields(name, fields, cls._fields, set(cls._fields) - defaults.keys())
            return tuple.__new__(cls, [(defaults | fields)[field] for field in cls._fields])
        if isinstance(cls, type) and dataclasses.is_dataclass(cls):
            return _dataclass(cls, name, fields, more)
        raise JournalError(f"a stored object does not fit the class {name}")

    @cached_property
    def _shapes(self) -> list[Any]:
        return [form for key, form in self._definitions.items() if key.startswith("class ")]

    def _changed_fields(self, cls: type, name: str) -> Collection[str]:
        if name not in self._changed:
            self._changed[name] = {
                field
                for stored_name, shape in self._shapes
                if stored_name == name
                for field, annotation in shape.items()
                if shape_of(cls).get(field, annotation) != annotation
            }
        return self._changed[name]


def _refit(value: Any, annotation: Any, name: str, field: str) -> Any:
    from pydantic import TypeAdapter, ValidationError

    try:
        return TypeAdapter(annotation).validate_python(value, strict=True)
    except ValidationError as error:
        raise JournalError(
            f"the class {name} has changed since it was stored: the stored {field!r}, a "
            f"{type(value).__name__}, does not fit its new type"
        ) from error


def _check_fields(
    name: str, stored: Collection[str], declared: Collection[str], required: Collection[str]
) -> None:
    problems = [f"it no longer has the field {f!r}" for f in stored if f not in declared]
    problems += [f"its new field {f!r} has no default" for f in required if f not in stored]
    if problems:
        raise JournalError(
            f"the class {name} has changed since it was stored: {'; '.join(problems)}"
        )


def _model(cls: Any, name: str, fields: dict[str, Any], more: dict[str, Any]) -> Any:
    declared = cls.model_fields
    _check_fields(name, fields, declared, [f for f, info in declared.items() if info.is_required()])
    extra = more.get("extra", {} if cls.model_config.get("extra") == "allow" else None)
    given = fields.keys() - more.get("unset", ()) | set(extra or ())
    for field, info in declared.items():
        if field not in fields:
            fields[field] = info.get_default(call_default_factory=True, validated_data=fields)
    model = cls.__new__(cls)
    model.__setstate__(
        {
            "__dict__": {field: fields[field] for field in declared},
            "__pydantic_fields_set__": given,
            "__pydantic_extra__": extra,
            "__pydantic_private__": more.get("private", {} if cls.__private_attributes__ else None),
        }
    )
    return model


def _dataclass(cls: Any, name: str, fields: dict[str, Any], more: dict[str, Any]) -> Any:
    required = []
    for field in dataclasses.fields(cls):
        if field.name in fields:
            continue
        if field.default is not dataclasses.MISSING:
            more.setdefault("attributes", {})[field.name] = field.default
        elif field.default_factory is not dataclasses.MISSING:
            more.setdefault("attributes", {})[field.name] = field.default_factory()
        elif field.init:
            required.append(field.name)
    _check_fields(name, fields, stored_fields(cls), required)
    value = object.__new__(cls)
    for attribute, item in (more.get("attributes", {}) | fields).items():
        if attribute.startswith("__"):
            raise JournalError(f"a stored {name} is damaged: it sets {attribute}")
        object.__setattr__(value, attribute, item)
    return value
