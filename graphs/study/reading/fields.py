"""Matching a file's names to a model's fields, and making rows."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, Generic, TypeVar

from pydantic import AliasChoices, AliasPath, BaseModel, ValidationError
from pydantic.fields import FieldInfo

from orchestrator.errors import InputError
from orchestrator.graphs.study.reading.cells import Cells, Convert, refuse_spreadsheet_error
from orchestrator.graphs.study.reading.source import Place, Record, brief

Row = TypeVar("Row", bound=BaseModel)


@lru_cache(maxsize=1024)
def _bare(name: str) -> str:
    return re.sub(r"[\W_]+", "", name).casefold()


def _snake_case(name: str) -> str:
    return re.sub(r"\W+", "_", name.lower()).strip("_") or name


def _aliases(name: str, field: FieldInfo) -> list[str]:
    alias = field.validation_alias or name
    choices = alias.choices if isinstance(alias, AliasChoices) else [alias]
    return [str(choice.path[0]) if isinstance(choice, AliasPath) else choice for choice in choices]


class Fields:
    """The names that a model accepts, whatever their letter case and spacing."""

    def __init__(self, model: type[BaseModel]) -> None:
        fields = model.model_fields
        self.field_of = {key: name for name in fields for key in _aliases(name, fields[name])}
        self.names = [_aliases(name, field)[0] for name, field in fields.items()]
        self.required = {name for name, field in fields.items() if field.is_required()}
        self._keys = {_bare(name): key for name, key in zip(fields, self.names, strict=True)}
        self._keys |= {_bare(key): key for key in self.field_of}

    def key(self, name: object) -> str | None:
        """The model's own spelling of `name`, if it knows it."""
        if not isinstance(name, str) or len(name) > 200:
            return None
        return name if name in self.field_of else self._keys.get(_bare(name))

    def count(self, names: Iterable[object]) -> int:
        return len(self._named(names))

    def cover(self, names: Iterable[object]) -> bool:
        """Whether there are required fields, and `names` has them all."""
        return bool(self.required) and self.required <= self._named(names)

    def lead(self, names: Iterable[object]) -> bool:
        """Whether `names` has the model's first field."""
        return bool(self.names) and self.field_of[self.names[0]] in self._named(names)

    def _named(self, names: Iterable[object]) -> set[str]:
        return {self.field_of[key] for key in map(self.key, names) if key}

    def column_keys(self, header: Sequence[Any], place: Place) -> list[str | None]:
        """The key for each column's values. A column with no name has none."""
        keys: dict[str, int] = {}
        for position, name in enumerate(header):
            if name is None:
                continue
            key = self.key(name) or _snake_case(str(name))
            if key in keys and key in self.field_of:
                raise place.error("two columns have this name; rename or delete one", key)
            keys[f"{key}_{position + 1}" if key in keys else key] = position
        by_position = {position: key for key, position in keys.items()}
        return [by_position.get(position) for position in range(len(header))]


class RowMaker(Generic[Row]):
    """Validates the records of one reading of a file."""

    def __init__(self, model: type[Row], fields: Fields) -> None:
        self._model, self._fields = model, fields
        self._keeps_extras = model.model_config.get("extra") == "allow"
        cells = Cells()
        self._converters: dict[str, Convert] = {
            key: cells.converter(model.model_fields[name].annotation)
            for key, name in fields.field_of.items()
        }

    def make(self, record: Record) -> Row:
        values = self._values(record)
        try:
            return self._model.model_validate(values)
        except ValidationError as error:
            raise self._explained(error, record, values) from None

    def _values(self, record: Record) -> dict[str, Any]:
        given = record.value
        if not isinstance(given, dict):
            if len(self._fields.required) > 1 or not self._fields.names or given is None:
                raise record.place.error(f"expected an object with fields, found {brief(given)}")
            keys = (
                key for key, name in self._fields.field_of.items() if name in self._fields.required
            )
            given = {next(keys, self._fields.names[0]): given}
        values = {}
        for name, value in given.items():
            key = self._fields.key(name)
            if key is None or (key != name and key in given):
                key = name
            elif key in values:
                raise record.place.error("given twice, in different spellings", key)
            convert = self._converters.get(key)
            if (
                value is None
                and convert
                and self._fields.field_of[key] not in self._fields.required
            ):
                continue
            try:
                if record.columns and (convert or self._keeps_extras):
                    refuse_spreadsheet_error(value)
                values[key] = convert(value) if convert and value is not None else value
            except ValueError as error:
                raise record.place.error(str(error), key) from None
        return values

    def _explained(
        self, error: ValidationError, record: Record, values: dict[str, Any]
    ) -> InputError:
        first = error.errors(include_url=False)[0]
        field = ".".join(map(str, first["loc"])) or None
        message = first["msg"].removeprefix("Value error, ")
        if first["type"] != "missing":
            found = f", found {brief(first['input'])}" if field else ""
            return record.place.error(message[:1].lower() + message[1:] + found, field)
        if len(first["loc"]) > 1:
            return record.place.error("missing", field)
        names = record.columns or list(values)
        wanted = self._fields.field_of.get(field or "")
        if any(self._fields.field_of.get(self._fields.key(n) or "") == wanted for n in names):
            return record.place.error("the cell is empty", field)
        have = ", ".join(map(brief, names[:12])) or "nothing"
        if record.columns:
            return MissingColumnError(
                f"{record.place}, field {field!r}: there is no such column; the header has {have}"
            )
        return record.place.error(f"missing; the row has {have}", field)


class MissingColumnError(InputError):
    """A fault of the whole file, which need not be reported for each row."""
