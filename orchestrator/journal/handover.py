"""A run that one process queues, another carries out, and any can read the result of.

A run is carried out only while its status says that it is wanted. So an order that is delivered
twice, or late, does nothing.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, cast

from orchestrator.journal import sessions
from orchestrator.journal.encoding import Definitions
from orchestrator.journal.history import History, write_stop
from orchestrator.journal.journal import Journal
from orchestrator.journal.recording import Recording
from orchestrator.journal.records import Log
from orchestrator.journal.store import (
    QUEUED,
    UNFINISHED,
    JournalUnavailableError,
    Lease,
    RunExistsError,
    RunInfo,
    Store,
)
from orchestrator.runtime.result import Result, Stop, StopKind
from orchestrator.runtime.run import Run, check_name
from orchestrator.runtime.usage import NO_USAGE, Usage


async def queue(run: Run, journal: Journal, new: sessions.Start) -> tuple[bool, Usage]:
    """Store a new run, or queue the one with its id again. Gives what `queue_again` does."""
    check_name("conversation", new.conversation)
    with suppress(RunExistsError):
        async with sessions.session(run, journal) as log:
            await sessions.create_run(run, log, new)
            await log.commit(QUEUED, release=True)
            return True, NO_USAGE
    return await queue_again(run, journal, new.answers or {}, expected=[new.message])


async def queue_again(
    run: Run, journal: Journal, answers: Mapping[str, Any], expected: Sequence[Any] = ()
) -> tuple[bool, Usage]:
    """Gives whether the run has more to do, and what it has used so far."""
    info, stored = await _read(run, journal)
    history = stored.history
    sessions.check_input(run, history, expected)
    accepted = sessions.checked_answers(history, answers)
    if info.status != "completed" and (accepted or info.status not in UNFINISHED):
        async with sessions.session(run, journal) as log:
            info, history = await sessions.take_over(run, log)
            if not log.released:
                recording = Recording(run, log, history)
                for question_id, answer in sessions.checked_answers(history, answers).items():
                    recording.answered(question_id, answer)
                await log.commit(QUEUED, release=True)
    return info.status != "completed", history.progress().usage


async def carry_out(
    run: Run, journal: Journal, limits: Mapping[str, float], is_unwanted: Callable[[], bool]
) -> None:
    """Run it if it is wanted. If this is cancelled it is queued again, unless `is_unwanted()`.

    `limits` replace the stored ones, and none goes above those that `run` has.
    """

    def stays_queued(status: str) -> bool:
        outage = isinstance(log.lease.error, JournalUnavailableError)
        return outage or (status == "cancelled" and not is_unwanted())

    async with sessions.session(run, journal) as log:
        info, history = await sessions.take_over(run, log, ended_too=False)
        if log.released:
            return
        log.stays_queued = stays_queued
        asked = run.limits | history.limits | dict(limits)
        run.limits = {kind: min(asked[kind], run.limits.get(kind, math.inf)) for kind in asked}
        await sessions.execute(run, Recording(run, log, history), info.conversation, {})


async def outcome(run: Run, journal: Journal) -> Result[Any] | None:
    """How the run has ended, however that was, or None if it has not."""
    info, stored = await _read(run, journal)
    if info.status in UNFINISHED:
        return None
    # A run that could not be written to has its end in its row alone.
    stop = Stop(cast(StopKind, info.status), info.reason)
    end = stored.history.ends.get("") or {"stop": write_stop(stop)}
    result = stored.result_at(run, {"last": stored.history.input} | end)
    return result if result.stop.kind == stop.kind else replace(result, stop=stop)


async def _read(run: Run, journal: Journal) -> tuple[RunInfo, Recording]:
    log = Log(journal.worker, Lease(run.id), Definitions())
    info, rows, inherited = await journal.worker.call(partial(Store.read_whole, run_id=run.id))
    history = History(sessions.load_records(run, log, info, rows, inherited))
    return info, Recording(run, log, history)
