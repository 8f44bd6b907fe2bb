"""Output files that appear whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

StrPath = str | os.PathLike[str]


def open_output(path: Path, mode: str = "w", encoding: str = "utf-8") -> TextIO:
    # Half of a surrogate pair, which a cut reply can hold, becomes its JSON escape.
    file: Any = path.open(mode, encoding=encoding, errors="backslashreplace", newline="")
    return file  # type: ignore[no-any-return]


@contextmanager
def replacing(path: StrPath, encoding: str = "utf-8") -> Iterator[TextIO]:
    """A file that takes the place of `path` once it is complete and on disk."""
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.name}.part")
    try:
        with open_output(draft, encoding=encoding) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
