"""study.json: which study a folder holds, and the settings that its answers came from."""

from __future__ import annotations

import hashlib
import json
import secrets
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from orchestrator import to_plain
from orchestrator.errors import InputError
from orchestrator.graphs.study.reading.source import brief
from orchestrator.graphs.study.writing import write_json

VERSION = 1
MAIN_STAGE = "results"
PACE_SETTINGS = frozenset({"rpm", "tpm", "price"})
"""Keys, at any depth, that cannot change an answer."""
_ANY: TypeAdapter[Any] = TypeAdapter(Any)


def stage_path(folder: Path, stage: str) -> Path:
    return folder / "results.jsonl" if stage == MAIN_STAGE else folder / "stages" / f"{stage}.jsonl"


def digest(plain: object) -> str:
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()[:16]


def in_stable_order(value: object) -> Any:
    """`value` as plain data that is the same in every process, which a set's order is not."""
    return to_plain(_sets_sorted(_ANY.dump_python(value)))


def _sets_sorted(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _sets_sorted(part) for key, part in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(map(_sets_sorted, value), key=repr)
    return list(map(_sets_sorted, value)) if isinstance(value, list | tuple) else value


def without_pace(settings: Any) -> Any:
    if isinstance(settings, dict):
        return {key: without_pace(v) for key, v in settings.items() if key not in PACE_SETTINGS}
    return list(map(without_pace, settings)) if isinstance(settings, list) else settings


def refuse_changes(folder: Path, before: Any, now: Any) -> None:
    if changes := list(_changes(before, now, "")):
        raise InputError(
            f"{folder} holds results from other settings: {'; '.join(changes[:5])}. "
            "Use the same settings to resume it, or another folder (--out)"
        )


def _changes(before: Any, now: Any, name: str) -> Iterator[str]:
    if isinstance(before, dict) and isinstance(now, dict):
        for key in before | now:
            yield from _changes(before.get(key), now.get(key), f"{name}.{key}" if name else key)
    elif isinstance(before, list) and isinstance(now, list) and len(before) == len(now):
        for position, pair in enumerate(zip(before, now, strict=True)):
            yield from _changes(*pair, f"{name}[{position}]")
    elif before != now:
        yield f"{name} was {brief(before)}, now {brief(now)}"


@dataclass
class Manifest:
    study: str
    settings: dict[str, Any]
    id: str = field(default_factory=lambda: secrets.token_hex(4))
    """Starts each run's id, so that studies can share a journal."""
    stages: dict[str, Any] = field(default_factory=dict)
    """The settings of each stage that has started."""
    remembered: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def read(cls, folder: Path) -> Manifest | None:
        path = folder / "study.json"
        if not path.is_file():
            return None
        try:
            data = json.loads(path.read_bytes())
            if data["version"] <= VERSION:
                return cls(**{name: data[name] for name in cls.__dataclass_fields__})
        except (ValueError, TypeError, KeyError):
            raise InputError(f"{path} is damaged, or is not a study's") from None
        raise InputError(
            f"{folder} has format version {data['version']}, and this release reads up to "
            f"{VERSION}; upgrade to open it"
        )

    def write(self, folder: Path) -> None:
        write_json(folder / "study.json", {"version": VERSION, **vars(self)})
