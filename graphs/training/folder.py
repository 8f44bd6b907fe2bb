"""A training's output folder: one command at a time, and nothing in it overwritten."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from orchestrator.errors import InputError
from orchestrator.graphs.study import write_json
from orchestrator.graphs.study.manifest import refuse_changes
from orchestrator.graphs.study.runner import as_json

VERSION = 1
_MANIFEST = "training.json"
_LOCK = ".lock"


def fingerprint(rows: Iterable[object]) -> str:
    """A digest of some JSON data, by which a resumed training knows that it is the same."""
    whole = sha256()
    for row in rows:
        whole.update(json.dumps(row, sort_keys=True).encode())
    return whole.hexdigest()[:16]


def refuse_foreign(folder: Path) -> None:
    """Raise `InputError` unless `folder` is new, empty or a training's."""
    if not folder.exists() or (folder / _MANIFEST).is_file():
        return
    if not folder.is_dir() or any(path.name != _LOCK for path in folder.iterdir()):
        raise InputError(f"{folder} already holds other files; name a new folder with --out")


@contextmanager
def taking(folder: Path, settings: Mapping[str, Any]) -> Iterator[None]:
    """Hold `folder`. It is refused if it has a model or a checkpoint made with other settings."""
    refuse_foreign(folder)
    settings = as_json(dict(settings), "the settings of a training")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder / _LOCK, timeout=0).acquire()
    except Timeout:
        raise InputError(f"another command is training in {folder}") from None
    with held:
        # While nothing is trained, a setting that did not work can be put right in place.
        if _has_trained(folder):
            refuse_changes(folder, _stored_settings(folder / _MANIFEST), settings)
        else:
            write_json(folder / _MANIFEST, {"version": VERSION, "settings": settings})
        yield


def _has_trained(folder: Path) -> bool:
    # A log outlives a deleted model, and so does the evaluation, which is of that model alone.
    return any(any(folder.glob(place)) for place in ("model", "*/log.jsonl", "*/checkpoints/*"))


def _stored_settings(path: Path) -> Any:
    try:
        stored = json.loads(path.read_bytes())
        if stored["version"] <= VERSION:
            return stored["settings"]
    except (ValueError, TypeError, KeyError):
        raise InputError(f"{path} is damaged, or is not a training's") from None
    raise InputError(f"{path.parent} was made by a later release; upgrade to open it")
