"""Starting, resuming, replaying and forking a durable run."""

from __future__ import annotations

import json
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import anyio

from orchestrator.errors import (
    AnswerError,
    InputError,
    JournalError,
    ReplayError,
    RunBusyError,
    RunError,
)
from orchestrator.journal.classes import Classes
from orchestrator.journal.encoding import Definitions, Encoder, fingerprint
from orchestrator.journal.forking import kept_records
from orchestrator.journal.history import History, read_stop
from orchestrator.journal.journal import using
from orchestrator.journal.recording import Recording, write_limits
from orchestrator.journal.records import Log, Record, from_bytes, read_definitions
from orchestrator.journal.replaying import Difference, Replaying
from orchestrator.journal.restoring import find_node
from orchestrator.journal.schema import read_records
from orchestrator.journal.store import Lease, Row, RunExistsError, RunInfo, Store
from orchestrator.runtime.result import Result, Stop
from orchestrator.runtime.run import CANCELLED, Run, check_name, new_id

if TYPE_CHECKING:
    from orchestrator.flow import JournalLike

TURN_POLL_SECONDS = (0.005, 0.25)  # the first wait for another turn, and the longest
OWNER_POLL_SECONDS = 0.25


@dataclass(frozen=True)
class Start:
    message: Any
    conversation: str | None
    tags: Mapping[str, Any] | None
    named: bool
    """Whether the caller chose the run's id."""
    answers: Mapping[str, Any] | None
    """Not None if a run with this id is to be resumed."""


@asynccontextmanager
async def session(
    run: Run, journal: JournalLike, *, named: bool = True, create: bool = False
) -> AsyncIterator[Log]:
    """A log for the run, whose lease is given back however the block ends."""
    if not named and run.outer is not None:
        run.id = new_id()
    async with using(journal, create=create) as opened:
        log = Log(opened.worker, Lease(run.id), Definitions())
        try:
            yield log
        finally:
            await give_back(log)


async def give_back(log: Log) -> None:
    """Release the run, if its end has not, and drop what was not committed."""
    if not log.released:
        log.take()
        with anyio.CancelScope(shield=True), suppress(JournalError):
            await log.commit(release=True)


async def start(run: Run, journal: JournalLike, new: Start) -> Result[Any]:
    check_name("conversation", new.conversation)
    async with session(run, journal, named=new.named, create=True) as log:
        try:
            record = await create_run(run, log, new)
        except RunExistsError:
            if new.answers is None:
                raise
            return await _go_on(run, log, new.answers, expected=[new.message])
        attach(run, Recording(run, log, History([record])), new.conversation)
        return await run.execute(new.message)


async def create_run(run: Run, log: Log, new: Start) -> Record:
    try:
        tags = json.dumps(dict(new.tags or {}))
    except (TypeError, ValueError) as error:
        raise InputError(f"tags= must be JSON data: {error}") from error
    record = {"kind": "start", "seed": run.id, "nonce": new_id(), "graph": run.flow.topology()}
    record["limits"] = write_limits(run.limits)
    while True:
        after = None
        if new.conversation is not None:
            after, inherited, previous = await _await_turn(log, new.conversation)
            log.definitions = read_definitions(inherited)
            record["previous"] = previous
        try:
            record["input"] = Encoder(Classes(run.flow), log.definitions).encode(new.message)
            record["identity"] = fingerprint(new.message)
            log.note(record)
        except JournalError as error:
            raise JournalError(
                f"the input of {run.plan.name!r} cannot be stored: {error}"
            ) from None
        insert = partial(_insert, run, log.lease, new.conversation, after, tags, log.take())
        if await log.worker.call(insert, writes=True, lease=log.lease):
            return record


def _insert(
    run: Run,
    lease: Lease,
    conversation: str | None,
    after: RunInfo | None,
    tags: str,
    rows: Sequence[Row],
    store: Store,
) -> bool:
    if conversation is not None:
        store.lock_conversation(conversation)
        if store.last_turn(conversation) != after:  # another turn got in first
            return False
        if after is not None and after.status == "running":
            if store.info(after.run_id, lock=True) != after:  # its owner has just woken
                return False
            store.disown(after)
    store.create(lease, run.plan.name, conversation, tags, rows)
    return True


async def _await_turn(log: Log, conversation: str) -> tuple[RunInfo | None, list[bytes], Any]:
    """Once no turn is running: the last turn, all definitions, and the last completed output."""

    def look(store: Store) -> tuple[RunInfo | None, list[bytes], Any] | None:
        store.refuse_existing(log.lease.run_id)
        last = store.last_turn(conversation)
        if last is None:
            return None, [], None
        if last.alive or last.status == "queued":
            return None
        if last.status == "suspended":
            raise JournalError(
                f"the conversation {conversation!r} waits for an answer in run {last.run_id!r}; "
                "resume that run, or cancel it (orchestrator cancel, or journal.cancel() in code)"
            )
        completed = store.last_turn(conversation, completed=True)
        end = {} if completed is None else from_bytes(store.last_record(completed))
        return last, store.inherited(last, own_too=True), end.get("output", end.get("last"))

    delay, longest = TURN_POLL_SECONDS
    while (found := await log.worker.call(look)) is None:
        await anyio.sleep(delay)
        delay = min(2 * delay, longest)
    return found


def attach(run: Run, recording: Recording, conversation: str | None) -> None:
    history = recording.history
    run.recorder, run.conversation = recording, conversation or history.start.get("conversation")
    run.seed, run.nonce = history.seed, history.nonce
    run.limits = history.limits | run.limits
    run.previous = recording.decode(history.start.get("previous"))
    run.earlier_spans = [part["span"] for part in history.parts if "span" in part]


def load_records(
    run: Run, log: Log, info: RunInfo, rows: Sequence[Row], inherited: list[bytes]
) -> list[Record]:
    if info.flow != run.plan.name:
        raise JournalError(
            f"run {info.run_id!r} is a run of the graph {info.flow!r}, not of {run.plan.name!r}"
        )
    log.definitions = read_definitions([*inherited, *(definitions for definitions, _ in rows)])
    return read_records(rows)


async def resume(run: Run, journal: JournalLike, answers: Mapping[str, Any]) -> Result[Any]:
    async with session(run, journal) as log:
        return await _go_on(run, log, answers)


async def _go_on(
    run: Run, log: Log, answers: Mapping[str, Any], expected: Sequence[Any] = ()
) -> Result[Any]:
    info, history = await take_over(run, log)
    check_input(run, history, expected)
    return await execute(run, Recording(run, log, history), info.conversation, answers)


async def take_over(run: Run, log: Log, *, ended_too: bool = True) -> tuple[RunInfo, History]:
    """Where a dead owner's lease outlives it, wait until the lease is renewed or runs out."""

    def claim(store: Store) -> tuple[RunInfo, list[Row], list[bytes]]:
        info, rows = store.claim(log.lease, ended_too=ended_too)
        return info, rows, store.inherited(info)

    first = None
    while True:
        try:
            info, rows, inherited = await log.worker.call(claim, writes=True, lease=log.lease)
            break
        except RunBusyError:
            pulse = await log.worker.call(lambda store: store.pulse(run.id))
            if not pulse or pulse != (first := first or pulse):
                raise
        await anyio.sleep(OWNER_POLL_SECONDS)
    log.released = log.lease.number is None  # it was only read
    return info, History(load_records(run, log, info, rows, inherited))


def check_input(run: Run, history: History, expected: Sequence[Any]) -> None:
    if any(fingerprint(message) != history.start["identity"] for message in expected):
        raise JournalError(f"run {run.id!r} was started with another input; choose another run_id")


async def execute(
    run: Run, recording: Recording, conversation: str | None, answers: Mapping[str, Any]
) -> Result[Any]:
    """Everything that can be refused is, before anything is written."""
    history = recording.history
    accepted = checked_answers(history, answers)
    attach(run, recording, conversation)
    message = recording.decode(history.input)
    if history.ends.get("", {}).get("stop", {}).get("kind") == "completed":
        recording.result_at(run, history.ends[""])
    else:
        for record in history.scopes.get("", {}).values():
            for name in (record["node"], *record.get("to", ())):
                find_node(run.plan, name)
    for question_id, answer in accepted.items():
        recording.answered(question_id, answer)
    return await run.execute(message)


def checked_answers(history: History, answers: Mapping[str, Any]) -> dict[str, Any]:
    still_open = ", ".join(f"{q.id} ({q.brief})" for q in history.open.values()) or "none"
    if not isinstance(answers, Mapping):
        raise AnswerError(f"answers= maps question ids to answers; the open ones: {still_open}")
    accepted = {}
    for question_id, given in answers.items():
        if question_id in history.open:
            accepted[question_id] = history.open[question_id].parse(given)
        elif question_id not in history.answers:
            raise AnswerError(
                f"no open question has the id {question_id!r}; the open ones: {still_open}"
            )
        elif history.questions[question_id].parse(given) != history.answers[question_id]:
            raise AnswerError(f"question {question_id} has been given another answer already")
    return accepted


async def _read(log: Log, run_id: str) -> tuple[RunInfo, list[Row], list[bytes]]:
    return await log.worker.call(partial(Store.read_whole, run_id=run_id))


async def replay(run: Run, journal: JournalLike) -> Result[Any]:
    async with session(run, journal) as log:
        log.released = True
        info, rows, inherited = await _read(log, run.id)
    history = History(load_records(run, log, info, rows, inherited))
    replaying = Replaying(run, log, history)
    attach(run, replaying, info.conversation)
    run.limits, run.ask = {}, None
    run.capped = not (history.parts and history.parts[-1].get("uncapped"))
    end = history.ends.get("")
    recorded = CANCELLED if end is None else read_stop(end)
    failed = recorded.kind in ("failed", "stalled")
    try:
        result = await run.execute(replaying.decode(history.input))
    except RunError as error:
        if failed and not isinstance(error.__cause__, Difference):
            raise
        raise ReplayError(error.result) from error.__cause__
    if (result.stop.kind, recorded.kind) == ("suspended", "completed"):
        reason = f"the replay of run {run.id!r} differs: it does more than was recorded"
        raise ReplayError(replace(result, stop=Stop("failed", reason)))
    result = replace(result, stop=recorded, steps=(end or {}).get("steps", result.steps))
    if failed:
        raise RunError(result)
    return result


async def fork(
    run: Run, journal: JournalLike, source: str, at: int, edit: Sequence[Any], *, named: bool
) -> Result[Any]:
    async with session(run, journal, named=named) as log:
        info, rows, inherited = await _read(log, source)
        records = load_records(run, log, info, rows, inherited)
        kept, key, cut = kept_records(records, source, at)
        kept[0] |= {"nonce": new_id(), "forked": [source, at], "conversation": info.conversation}
        # It has copies of all that it refers to, so that the source can be deleted.
        needed = read_definitions([*inherited, *(definitions for definitions, _ in rows[:cut])])
        log.definitions = Definitions()
        for name, form in needed.stored.items():
            log.definitions.add(name, form)
        encoder = Encoder(Classes(run.flow), log.definitions)
        kept += [{"kind": "edit", "key": key, "message": encoder.encode(it)} for it in edit]
        log.definitions.stored = needed.stored | log.definitions.new
        for record in kept:
            log.note(record)
        insert = partial(_insert, run, log.lease, None, None, json.dumps(info.tags), log.take())
        await log.worker.call(insert, writes=True, lease=log.lease)
        return await execute(run, Recording(run, log, History(kept)), None, {})
