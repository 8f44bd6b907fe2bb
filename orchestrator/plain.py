"""Any message as plain JSON data, for people and for other programs."""

import json
import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from orchestrator.errors import describe
from orchestrator.trail import Trail

Shorten: TypeAlias = Callable[[Trail[Any], Callable[[list[Any]], Any]], Any]


def to_plain(
    value: object,
    *,
    shorten: Shorten | None = None,
    non_finite: Callable[[float], Any] = json.dumps,
) -> Any:
    """`value` as lists, dicts and scalars. What JSON has no form for becomes its `repr`.

    A trail becomes a list, or `shorten(trail, dump_items)`. NaN and the infinities become "NaN",
    "Infinity" and "-Infinity", or `non_finite(number)`.
    """
    from pydantic_core import to_jsonable_python

    plain = to_jsonable_python(
        value,
        bytes_mode="base64",
        fallback=partial(_unknown, shorten),
        context=shorten and {Trail: shorten},
    )
    return _finite(plain, non_finite)


def _finite(plain: Any, non_finite: Callable[[float], Any]) -> Any:
    """pydantic's `inf_nan_mode` applies only to the text that it writes itself."""
    if isinstance(plain, dict):
        return {key: _finite(item, non_finite) for key, item in plain.items()}
    if isinstance(plain, list):
        return [_finite(item, non_finite) for item in plain]
    return non_finite(plain) if isinstance(plain, float) and not math.isfinite(plain) else plain


def _unknown(shorten: Shorten | None, value: object) -> object:
    if isinstance(value, Trail):
        return list(value) if shorten is None else shorten(value, list)
    return describe(value) if isinstance(value, BaseException) else repr(value)
