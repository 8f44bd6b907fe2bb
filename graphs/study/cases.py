"""The cases of an evaluation: which part of a row the flow gets, and which its scorer."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel, ConfigDict, create_model
from typing_extensions import is_typeddict

from orchestrator import Trail
from orchestrator.cli.loading import convert
from orchestrator.errors import InputError
from orchestrator.graphs.study.manifest import in_stable_order
from orchestrator.graphs.study.reading.fields import Fields, RowMaker
from orchestrator.graphs.study.reading.rows import read_rows
from orchestrator.graphs.study.reading.source import Place, Record, brief

TEXT_COLUMNS = ("input", "prompt", "question", "task", "text")
_ROWS_SEEN_FOR_COLUMNS = 1000


class Cases:
    """Checked rows, from a file or from values. A value that is not a dict is its own message."""

    def __init__(
        self, source: Any, message_type: Any, row_model: type[BaseModel] | None, limit: int | None
    ) -> None:
        self._wanted, self._row_model = message_type, row_model
        self._source: Any = list(islice(source, limit)) if isinstance(source, Iterator) else source
        self._file = None
        if isinstance(source, str | os.PathLike):
            self._file = read_rows(source, _loose_model(message_type, row_model))
        first = [row for _, row in islice(self._rows(), _ROWS_SEEN_FOR_COLUMNS)]
        if not first:
            raise InputError("there are no inputs")
        self.columns = dict.fromkeys(self._file.columns() if self._file else ())
        self.columns |= {key: None for row in first if isinstance(row, dict) for key in row}
        if not any(isinstance(row, dict) and "id" in row for row in first):
            self.columns.pop("id", None)
        self.classes = list({type(row) for row in first} - {dict})
        self.column = self._message_column() if self.columns else None

    def _rows(self) -> Iterator[tuple[Place | None, Any]]:
        if self._file:
            for place, row in self._file.located():
                yield place, in_stable_order(row.model_dump(exclude_unset=True))
        else:
            values = self._source if isinstance(self._source, Iterable) else self._source()
            yield from ((None, row) for row in values)

    def _message_column(self) -> str | None:
        """The column that holds the message, or None if the message is the whole row."""
        fields = _field_types(self._wanted)
        if "input" in self.columns and "input" not in fields:
            return "input"
        if fields or _takes_rows(self._wanted):
            return None
        others = [name for name in self.columns if name != "id"]
        if len(found := [name for name in TEXT_COLUMNS if name in others] or others) == 1:
            return str(found[0])
        where = f"{self._file.path}: " if self._file else ""
        raise InputError(
            f"{where}cannot tell which of {', '.join(map(brief, found[:12]))} the flow takes; "
            "name that column 'input'"
        )

    def check(self, limit: int | None) -> None:
        """Raise `InputError` for the first row that the flow or the scorer cannot take."""
        maker = RowMaker(self._row_model, Fields(self._row_model)) if self._row_model else None
        for number, (place, row) in enumerate(islice(self._rows(), None if self._file else limit)):
            if maker and place:
                maker.make(Record(place, row))
            try:
                self.message(row)
                if "id" in self.columns and isinstance(row, dict) and row.get("id") is None:
                    raise InputError("it has no 'id', though other rows do")
            except InputError as error:
                where = place or f"input {number + 1}"
                raise InputError(f"{where}: {error}") from None

    def __iter__(self) -> Iterator[Any]:
        return (row for _, row in self._rows())

    def message(self, row: Any) -> Any:
        if not isinstance(row, dict):
            return convert(row, self._wanted) if isinstance(row, str) else row
        if self.column is None:
            return convert(row, self._wanted)
        if row.get(self.column) is None:
            raise InputError(f"field {self.column!r} is empty")
        return convert(row[self.column], self._wanted)

    def for_scorer(self, row: Any) -> Any:
        """The row with None for its empty cells, which a model's defaults fill instead."""
        return self.columns | row if isinstance(row, dict) and not self._row_model else row


def _options(annotation: Any) -> tuple[Any, ...]:
    return get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)


def _takes_text(annotation: Any) -> bool:
    return any(isinstance(k, type) and issubclass(k, str | Trail) for k in _options(annotation))


def _takes_rows(annotation: Any) -> bool:
    kinds = (get_origin(kind) or kind for kind in _options(annotation))
    return any(
        kind in (Any, object) or (isinstance(kind, type) and issubclass(kind, Mapping | BaseModel))
        for kind in kinds
    )


def _field_types(annotation: Any) -> dict[str, Any]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        fields = annotation.model_fields
        return {key: fields[name].annotation for key, name in Fields(annotation).field_of.items()}
    if dataclasses.is_dataclass(annotation) or is_typeddict(annotation):
        return get_type_hints(annotation)
    return {}


def _loose_model(message_type: Any, row_model: type[BaseModel] | None) -> type[BaseModel]:
    """A model that takes any row, and reads the cells whose types the flow or scorer declares."""
    types: dict[str, Any] = {"input": Any, "id": Any}
    if _takes_text(message_type):
        types |= dict.fromkeys(TEXT_COLUMNS, str)
    elif not (_takes_rows(message_type) or _field_types(message_type)):
        types["input"] = message_type
    types |= _field_types(message_type) | _field_types(row_model)
    fields: dict[str, Any] = {name: (kind, None) for name, kind in types.items()}
    return create_model("Row", __config__=ConfigDict(extra="allow"), **fields)
