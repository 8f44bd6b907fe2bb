"""Any message as plain JSON data, for people and for other programs."""

from typing import Any

from orchestrator.errors import describe
from orchestrator.trail import Trail


def to_plain(value: object) -> Any:
    """`value` as lists, dicts and scalars. What JSON has no form for becomes its `repr`."""
    from pydantic_core import to_jsonable_python

    return to_jsonable_python(value, bytes_mode="base64", inf_nan_mode="strings", fallback=_unknown)


def _unknown(value: object) -> object:
    if isinstance(value, Trail):
        return list(value)
    return describe(value) if isinstance(value, BaseException) else repr(value)
