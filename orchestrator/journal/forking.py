"""Which of a run's records a fork starts from."""

from __future__ import annotations

from collections.abc import Sequence

from orchestrator.errors import InputError
from orchestrator.journal.history import enclosing, owner_of
from orchestrator.journal.records import Record


def kept_records(records: Sequence[Record], run_id: str, at: int) -> tuple[list[Record], str, int]:
    """The records from before step `at` that are not its own; its key; and where they end."""
    steps = [position for position, record in enumerate(records) if record["kind"] == "step"]
    if not (isinstance(at, int) and -len(steps) <= at < len(steps)):
        raise InputError(
            f"run {run_id!r} has {len(steps)} steps, counted from 0, and no step {at!r}"
        )
    cut = steps[at]
    key = records[cut]["key"]

    last_word = {record["ticket"]: record for record in records if "ticket" in record}
    asked: set[str] = set()
    kept = []
    for record in records[:cut]:
        if record["kind"] == "event":
            continue
        if record["kind"] == "answer" and record["id"] not in asked:
            continue
        if "ticket" in record and last_word[record["ticket"]] is not record:
            continue  # a reservation: the call was not lost, though it may end after the cut
        if "key" in record and _is_of(record, key):
            continue
        if record["kind"] == "question":
            asked.add(record["question"]["id"])
        kept.append(record)
    return kept, key, cut


def _is_of(record: Record, key: str) -> bool:
    """Whether it is the work of the activation `key`, or the end of the whole run."""
    if record["key"] == key:
        return bool(record["kind"] != "edit")
    return record["key"] == "" or key in map(owner_of, enclosing(record["key"]))
