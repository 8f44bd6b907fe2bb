"""A generated dataset's files: the published formats, and two for fine-tuning."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

from orchestrator.graphs.camel.records import (
    ChatTurns,
    Conversation,
    SolvedProblem,
    training_record,
)
from orchestrator.graphs.camel.rules import Flaw
from orchestrator.graphs.study import Results, write_json, write_jsonl

CHAT_FILE = "chat.jsonl"
"""`{"id", "messages": [{"role", "content"}]}` a line, which most trainers read."""
PAPER_FILE = "conversations.jsonl"
"""The same as `{"id", "conversations": [{"from", "value"}]}`, which the paper's trainer reads."""


def write_conversations(
    folder: Path, dataset: str, results: Results, drop: Collection[Flaw]
) -> dict[str, Any]:
    """Write a role-play set, and give the summary's entries about it."""

    def conversations() -> Iterator[Conversation]:
        return (Conversation.model_validate(item.output) for item in results.done())

    def examples() -> Iterator[tuple[str, ChatTurns]]:
        for talk in conversations():
            if not any(flag in drop for flag in talk.flags):
                yield str(talk.id), talk.chat_turns()

    name = dataset.replace("-", "_")
    for talk in conversations():
        _write_once(folder / f"{name}_chat" / f"{talk.id}.json", talk.chat_record)
    instructions = f"{name}_instructions.json"
    records = (record for talk in conversations() for record in talk.instruction_records())
    write_json(folder / instructions, records)
    return _write_examples(folder, examples, [f"{name}_chat/", instructions])


def write_problems(folder: Path, results: Results, drop: Collection[Flaw]) -> dict[str, Any]:
    """Write Math or Science, and give the summary's entries about it."""

    def problems() -> Iterator[tuple[str, SolvedProblem]]:
        return ((item.id, SolvedProblem.model_validate(item.output)) for item in results.done())

    def examples() -> Iterator[tuple[str, ChatTurns]]:
        for id, solved in problems():
            if not (solved.cut and Flaw.CUT in drop):
                yield id, solved.chat_turns()

    subjects = set()
    for id, solved in problems():
        subject, _, number = id.partition("_")
        subjects.add(f"{subject}/")
        _write_once(folder / subject / f"{number}.json", solved.published_record)
    return _write_examples(folder, examples, sorted(subjects))


def _write_once(path: Path, record: Callable[[], object]) -> None:
    # A finished item never changes, and its file appears whole or not at all.
    if not path.exists():
        write_json(path, record())


def _write_examples(
    folder: Path, examples: Callable[[], Iterator[tuple[str, ChatTurns]]], others: list[str]
) -> dict[str, Any]:
    count = 0

    def chats() -> Iterator[dict[str, Any]]:
        nonlocal count
        for id, turns in examples():
            if turns:
                count += 1
                yield {"id": id, "messages": turns}

    write_jsonl(folder / CHAT_FILE, chats())
    write_jsonl(folder / PAPER_FILE, (training_record(id, t) for id, t in examples() if t))
    return {"files": [*others, CHAT_FILE, PAPER_FILE], "training_examples": count}
