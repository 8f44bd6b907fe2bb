"""Reading what users bring: lists of roles, tasks, and conversations."""

from __future__ import annotations

import heapq
import json
import re
import tarfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from hashlib import sha256
from operator import itemgetter
from os import PathLike
from pathlib import Path
from typing import Annotated

from pydantic import AliasChoices, BaseModel, Field, StringConstraints

from orchestrator import InputError
from orchestrator.errors import problems
from orchestrator.graphs.camel.records import Conversation
from orchestrator.graphs.study import read_results, read_rows, text_lines

MAX_LIST_BYTES = 10_000_000
MAX_RECORD_BYTES = 64_000_000

_TABLES = (".csv", ".tsv", ".xlsx", ".json", ".jsonl")
_ARCHIVES = (".tar.gz", ".tgz", ".tar")
_NUMBERED_LINE = re.compile(r"(\d{1,9})(?:[.):](?!\d)|\t)\s*(.*)")

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class _Name(BaseModel):
    name: Text = Field(
        validation_alias=AliasChoices(
            "name", "role", "assistant_role", "user_role", "language", "domain", "topic"
        )
    )
    number: int | None = Field(None, ge=1)


class TaskRow(BaseModel):
    """A task that is yet to be played. In the Code variant its roles are language and domain."""

    id: str | None = None
    task: Text = Field(validation_alias=AliasChoices("task", "idea"))
    assistant: Text = Field(
        validation_alias=AliasChoices("assistant", "assistant_role", "language")
    )
    user: Text = Field(validation_alias=AliasChoices("user", "user_role", "domain"))


def read_names(path: str | PathLike[str]) -> dict[int, str]:
    """Roles, languages, domains or topics, by the number that ids use.

    A text file has one a line, as `3. Chef` or as `Chef`. A table has a `name` column, and may have
    a `number` column. Without numbers, the position counts.
    """
    path = Path(path)
    found = _tabled_names(path) if path.suffix.lower() in _TABLES else _listed_names(path)
    names: dict[int, str] = {}
    for place, number, name in found:
        if number in names:
            raise InputError(f"{place}: number {number} is already that of {names[number]!r}")
        names[number] = name
    return names


def _tabled_names(path: Path) -> list[tuple[str, int, str]]:
    rows = list(read_rows(path, _Name).located())
    unnumbered = [place for place, row in rows if row.number is None]
    if 0 < len(unnumbered) < len(rows):
        raise unnumbered[0].error("other rows have a number, so give this one too", field="number")
    return [(str(place), row.number or n, row.name) for n, (place, row) in enumerate(rows, 1)]


def _listed_names(path: Path) -> list[tuple[str, int, str]]:
    try:
        if path.stat().st_size > MAX_LIST_BYTES:
            raise InputError(f"{path}: a list may take at most {MAX_LIST_BYTES:,} bytes")
        text = "".join(text_lines(path))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    lines = [
        (f"{path}, line {number}", line.strip(), _NUMBERED_LINE.fullmatch(line.strip()))
        for number, line in enumerate(text.splitlines(), 1)
        if line.strip()
    ]
    if not lines:
        raise InputError(f"{path}: the file is empty; write one name a line")
    first = next((index for index, (_, _, numbered) in enumerate(lines) if numbered), None)
    if first is None:
        return [(place, n, line.lstrip("-*• ")) for n, (place, line, _) in enumerate(lines, 1)]
    # Lines above item 1 are a title. Above any other number they may be items.
    opening = lines[first][2]
    found = []
    for place, _, numbered in lines[first if opening and int(opening[1]) == 1 else 0 :]:
        if not numbered or not numbered[2]:
            raise InputError(
                f"{place}: other lines are numbered, so write this one as in '3. Chef'"
            )
        found.append((place, int(numbered[1]), numbered[2]))
    return found


def read_tasks(path: str | PathLike[str]) -> Iterator[TaskRow]:
    """The rows of a table of tasks. One without an id gets its position."""
    seen: set[str] = set()
    for position, (place, row) in enumerate(read_rows(path, TaskRow).located(), 1):
        row.id = row.id or str(position)
        if row.id in seen:
            raise place.error(f"{row.id!r} is the id of an earlier row", field="id")
        seen.add(row.id)
        yield row


def read_conversations(path: str | PathLike[str]) -> Iterator[Conversation]:
    """The conversations in a generated set's folder, or a folder or archive of chat records."""
    return (read() for _, read in _conversation_readers(Path(path)))


def played_by(path: Path) -> str | None:
    """The model that generated the set in `path`, if that is known."""
    try:
        return str(json.loads((path / "summary.json").read_bytes())["settings"]["model"]["spec"])
    except (OSError, ValueError, KeyError, TypeError):
        return None


def sample(path: Path, size: int, seed: int) -> tuple[list[Conversation | TaskRow], int]:
    """`size` random conversations or rows of tasks from `path`, and how many it holds.

    A larger sample with the same seed begins with the smaller one.
    """
    total = 0

    def candidates() -> Iterator[tuple[str, Callable[[], Conversation | TaskRow]]]:
        nonlocal total
        played = path.is_dir() or path.name.lower().endswith(_ARCHIVES)
        tasks = () if played else ((str(row.id), row.model_copy) for row in read_tasks(path))
        for id, read in _conversation_readers(path) if played else tasks:
            total += 1
            yield sha256(ascii((seed, id)).encode()).hexdigest(), read

    chosen = [read() for _, read in heapq.nsmallest(size, candidates(), key=itemgetter(0))]
    if not chosen:
        raise InputError(f"{path} holds no conversations; make some with camel generate")
    return chosen, total


def _conversation_readers(path: Path) -> Iterator[tuple[str, Callable[[], Conversation]]]:
    """Each conversation's id and how to read it, which costs more and may not be needed."""
    if (path / "study.json").is_file():
        for item in read_results(path).done():
            if "specified_task" not in item.output:
                raise InputError(f"{path} is not the folder of an ai-society or code set")
            yield item.id, partial(Conversation.model_validate, item.output)
        return
    for place, content in _files(path) if path.is_dir() else _members(path):
        with _reading_record(place):
            record = json.loads(content)
            if not isinstance(record, dict):
                raise ValueError("it is not a JSON object")
        id = next((str(value) for key, value in record.items() if key.lower() == "id"), place)
        yield id, partial(_reading_record(place)(Conversation.from_chat_record), record)


@contextmanager
def _reading_record(place: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, RecursionError) as error:
        raise InputError(f"{place} is not a CAMEL chat record: {problems(error)}") from error


def _is_record(place: str, name: str, size: int) -> bool:
    # macOS leaves a hidden "._NAME" beside each file that it archives.
    wanted = name.lower().endswith(".json") and not Path(name).name.startswith(".")
    if wanted and size > MAX_RECORD_BYTES:
        raise InputError(f"{place}: a chat record may take at most {MAX_RECORD_BYTES:,} bytes")
    return wanted


def _files(folder: Path) -> Iterator[tuple[str, bytes]]:
    for file in sorted(folder.rglob("*")):
        if file.is_file() and _is_record(str(file), file.name, file.stat().st_size):
            yield str(file), file.read_bytes()


def _members(path: Path) -> Iterator[tuple[str, bytes]]:
    try:
        with tarfile.open(path) as archive:
            for member in archive:
                place = f"{member.name} in {path}"
                wanted = member.isfile() and _is_record(place, member.name, member.size)
                if wanted and (file := archive.extractfile(member)):
                    yield place, file.read()
    except (OSError, EOFError, zlib.error, tarfile.TarError) as error:
        reason = getattr(error, "strerror", None) or "it is damaged, or is not a tar archive"
        raise InputError(f"{path}: {reason}") from error
