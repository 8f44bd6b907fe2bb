"""Any message as plain JSON data, for people and for other programs."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from orchestrator.errors import describe
from orchestrator.trail import Trail

Shorten: TypeAlias = Callable[[Trail[Any], Callable[[list[Any]], Any]], Any]


def to_plain(value: object, *, shorten: Shorten | None = None) -> Any:
    """`value` as lists, dicts and scalars. What JSON has no form for becomes its `repr`.

    A trail becomes a list, or `shorten(trail, dump_items)`.
    """
    from pydantic_core import to_jsonable_python

    return to_jsonable_python(
        value,
        bytes_mode="base64",
        inf_nan_mode="strings",
        fallback=partial(_unknown, shorten),
        context=shorten and {Trail: shorten},
    )


def _unknown(shorten: Shorten | None, value: object) -> object:
    if isinstance(value, Trail):
        return list(value) if shorten is None else shorten(value, list)
    return describe(value) if isinstance(value, BaseException) else repr(value)
