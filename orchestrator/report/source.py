"""A stored run together with its effects, which only a report reads."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import partial
from typing import TYPE_CHECKING, Any

import anyio

from orchestrator.journal.decoding import Decoder
from orchestrator.journal.journal import using
from orchestrator.journal.records import read_definitions
from orchestrator.journal.schema import read_records
from orchestrator.journal.store import Row, RunInfo, Store
from orchestrator.journal.stored import StoredRun, stored_run

if TYPE_CHECKING:
    from orchestrator.flow import JournalLike


@dataclass(frozen=True, slots=True)
class StoredEffect:
    """An effect's outcome, or a question's answer."""

    name: str
    """For an answer, the question's prompt."""
    result: Any
    error: str | None = None
    rejected: bool = False
    is_answer: bool = False


@dataclass(frozen=True, slots=True)
class FullRun(StoredRun):
    effects: Mapping[str, Sequence[StoredEffect]]
    """By the key of their activation, in order."""
    unfinished: Mapping[str, str]
    """The node of each activation that spent, asked or failed, and did not finish, by its key."""


async def read_run(run_id: str, journal: JournalLike) -> FullRun:
    async with using(journal, create=False) as opened:
        whole = await opened.worker.call(partial(Store.read_whole, run_id=run_id))
    return await anyio.to_thread.run_sync(_full_run, *whole)


def _full_run(info: RunInfo, rows: Sequence[Row], inherited: Sequence[bytes]) -> FullRun:
    run = stored_run(info, rows, inherited)
    decode = Decoder(read_definitions([*inherited, *(row[0] for row in rows)]).stored).decode
    effects: dict[str, list[StoredEffect]] = {}
    nodes: dict[str, str] = {}
    asked: dict[str, tuple[str, str]] = {}
    for record in read_records(rows):
        key, kind = record.get("key", ""), record["kind"]
        if kind in ("spend", "fail"):
            nodes[key] = record["node"]
        elif kind == "question":
            question = record["question"]
            nodes[key], asked[question["id"]] = question["node"], (key, question["prompt"])
        elif kind == "answer" and record["id"] in asked:
            key, prompt = asked[record["id"]]
            answer = StoredEffect(prompt, record["answer"], is_answer=True)
            effects.setdefault(key, []).append(answer)
        elif kind == "effect" and not record.get("cancelled"):
            error, rejected = record.get("error", {}).get("text"), record.get("rejected", False)
            effect = StoredEffect(record["name"], decode(record.get("result")), error, rejected)
            effects.setdefault(key, []).append(effect)
    finished = {step.key for step in run.steps}
    return FullRun(
        **{field.name: getattr(run, field.name) for field in fields(run)},
        effects=effects,
        unfinished={key: node for key, node in nodes.items() if key not in finished},
    )
