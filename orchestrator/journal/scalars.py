"""The standard library's values that JSON lacks, each as a tag and a plain form."""

from __future__ import annotations

from base64 import b64decode, b64encode
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

from orchestrator.runtime.markers import Marker


class Scalar(NamedTuple):
    tag: str
    write: Callable[[Any], Any]
    read: Callable[[Any], Any]


def _write_moment(moment: datetime) -> Any:
    zone = getattr(moment.tzinfo, "key", None)
    return moment.isoformat() if zone is None else [moment.isoformat(), zone]


def _read_moment(form: Any) -> datetime:
    if isinstance(form, str):
        return datetime.fromisoformat(form)
    return datetime.fromisoformat(form[0]).astimezone(ZoneInfo(form[1]))


def _base64(data: bytes) -> str:
    return b64encode(data).decode()


SCALARS: dict[type, Scalar] = {
    float: Scalar("$float", repr, float),  # only those that are not finite
    complex: Scalar("$complex", repr, complex),
    bytes: Scalar("$bytes", _base64, b64decode),
    bytearray: Scalar("$bytearray", _base64, lambda form: bytearray(b64decode(form))),
    datetime: Scalar("$datetime", _write_moment, _read_moment),
    date: Scalar("$date", date.isoformat, date.fromisoformat),
    time: Scalar("$time", time.isoformat, time.fromisoformat),
    timedelta: Scalar(
        "$timedelta", lambda it: [it.days, it.seconds, it.microseconds], lambda it: timedelta(*it)
    ),
    range: Scalar("$range", lambda it: [it.start, it.stop, it.step], lambda it: range(*it)),
    Decimal: Scalar("$decimal", str, Decimal),
    Fraction: Scalar("$fraction", lambda it: list(it.as_integer_ratio()), lambda it: Fraction(*it)),
    UUID: Scalar("$uuid", str, UUID),
    type(Path()): Scalar("$path", str, Path),
    PurePosixPath: Scalar("$posixpath", str, PurePosixPath),
    PureWindowsPath: Scalar("$windowspath", str, PureWindowsPath),
    Marker: Scalar("$marker", lambda marker: marker.value, Marker),
}
READERS = {scalar.tag: scalar.read for scalar in SCALARS.values()}
FACTORIES: dict[str, Any] = {"list": list, "dict": dict, "set": set, "int": int, "float": float}
"""What a stored `defaultdict` may make its missing values with."""
