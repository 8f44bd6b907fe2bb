"""One run in the background, from its claim in the journal to its release."""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import anyio

from orchestrator.errors import (
    AnswerError,
    JournalError,
    OrchestratorError,
    RunBusyError,
    RunError,
    describe,
)
from orchestrator.flow import Flow
from orchestrator.journal import sessions
from orchestrator.journal.history import History, write_stop
from orchestrator.journal.journal import Journal
from orchestrator.journal.store import JournalUnavailableError, RunInfo, UnknownRunError
from orchestrator.runtime.budget import Budget
from orchestrator.runtime.crew import Crew
from orchestrator.runtime.policies import Policy
from orchestrator.runtime.result import Stop
from orchestrator.runtime.run import Run
from orchestrator.runtime.signature import is_async
from orchestrator.runtime.threads import in_thread
from orchestrator.service import reading
from orchestrator.service.parents import under
from orchestrator.service.publishing import Course, EventLog, Publishing
from orchestrator.tracing.logs import logger

if TYPE_CHECKING:
    from orchestrator.service.lookout import Lookout

MAX_FRUITLESS_PARTS = 5  # a run that kills its process must not do so for ever
RECOVERY_SECONDS = 10.0
TURN_POLL_SECONDS = 0.1


class UnavailableError(OrchestratorError):
    """The supervisor is at its cap, or is closing. Try again later, or on another replica."""


@dataclass(frozen=True, slots=True)
class Setting:
    """What all runs of a supervisor share."""

    flow: Flow[Any, Any]
    journal: Journal
    lookout: Lookout
    deps: Callable[[RunInfo], Any] | None
    until: Policy | None
    budget: Budget | None
    flush_seconds: float


@dataclass(frozen=True, slots=True)
class Claim:
    """A run that is ours to go on with."""

    info: RunInfo
    recording: Publishing
    start: sessions.Start | None = None


class Job:
    def __init__(self, setting: Setting, run_id: str, traceparent: str | None) -> None:
        self._setting, self.run_id, self._traceparent = setting, run_id, traceparent
        # Only the supervisor ends a job, so that the host's own cancellation cannot fail a run.
        self._scope = anyio.CancelScope(shield=True)
        self.decided, self.done = anyio.Event(), anyio.Event()
        self.refusal: Exception | None = None
        """Why the caller's request was not carried out, once that is `decided`."""
        self._course = Course()
        self._recording: Publishing | None = None
        self._crew: Crew | None = None
        self._stopping = False

    async def work(self, claim: Callable[[Run, EventLog], Awaitable[Claim | None]]) -> None:
        try:
            with self._scope:
                await self._part(claim)
                while self._course.goes_on and not self._stopping:
                    self._course = Course()
                    await self._part(self.recover)
        except Exception as error:
            if self.decided.is_set():
                logger(run_id=self.run_id).error("a run has failed", exc_info=error)
            else:
                self.refusal = error
        if not self.decided.is_set():
            self.refusal = self.refusal or UnavailableError("the run was stopped before it began")

    def cancel(self) -> None:
        self._course.cancelled = True
        self.stop()

    def stop(self) -> None:
        """Cut the run off. If it has its `deps`, their clean-up is left to finish."""
        self._stopping = True
        if self._crew is None:
            self._scope.cancel()
        else:
            self._crew.dismiss()

    async def offer(self, answers: Mapping[str, Any]) -> bool:
        """Store answers in the run as it runs. False if it is just starting or ending."""
        recording = self._recording
        if recording is None or recording.course.over or recording.log.released:
            return False
        recording.accept(sessions.checked_answers(recording.history, answers))
        await recording.log.commit()
        return True

    # The ways to come by a run

    async def create(self, start: sessions.Start, run: Run, log: EventLog) -> Claim:
        if start.conversation is not None:
            await _await_recovery(log, start.conversation)
        record = await sessions.create_run(run, log, start)
        info = await log.worker.call(lambda store: store.info(run.id))
        return self._claim(run, log, info, History([record]), start)

    async def answer(self, answers: Mapping[str, Any], run: Run, log: EventLog) -> Claim | None:
        info, history = await sessions.take_over(run, log)
        accepted = sessions.checked_answers(history, answers)
        if not accepted:  # a request that was sent twice
            return None
        if reading.is_over(info.status):
            raise AnswerError(f"run {run.id!r} waits for no answer: its status is {info.status}")
        claim = self._claim(run, log, info, history)
        claim.recording.accept(accepted)
        await log.commit(("running", ""))
        return claim

    async def resume(self, run: Run, log: EventLog) -> Claim | None:
        info, history = await sessions.take_over(run, log)
        if log.released:  # it has completed
            return None
        claim = self._claim(run, log, info, history)
        await log.commit(("running", ""))
        return claim

    async def recover(self, run: Run, log: EventLog) -> Claim | None:
        """Take over a run that was cut off, unless another process is quicker."""
        self.decided.set()
        try:
            info, history = await sessions.take_over(run, log, ended_too=False)
        except (RunBusyError, UnknownRunError, JournalUnavailableError):
            return None
        except JournalError as error:
            await sessions.give_back(log)
            await _give_up(log, error)
            raise
        if log.released:
            return None
        claim = self._claim(run, log, info, history)
        if history.fruitless_parts >= MAX_FRUITLESS_PARTS:
            problem = OrchestratorError(
                f"it was cut off {history.fruitless_parts} times in a row with no work done, and "
                "may be what stops its process"
            )
            await _fail(log, problem)
            raise problem
        return claim

    def _claim(
        self,
        run: Run,
        log: EventLog,
        info: RunInfo,
        history: History,
        start: sessions.Start | None = None,
    ) -> Claim:
        lookout = self._setting.lookout
        lookout.tails[run.id] = log.open_tail()
        lookout.wake(info.number)
        return Claim(info, Publishing(run, log, history, self._course), start)

    # Running

    async def _part(self, take: Callable[[Run, EventLog], Awaitable[Claim | None]]) -> None:
        setting = self._setting
        flow = setting.flow
        run = Run(flow, flow._plan, run_id=self.run_id, until=setting.until, budget=setting.budget)
        log = EventLog(setting.journal.worker, self.run_id)
        try:
            claim = await take(run, log)
            if claim is not None:
                self.decided.set()
                await self._run(run, claim)
        finally:
            self._recording = self._crew = None
            await sessions.give_back(log)
            setting.lookout.tails.pop(self.run_id, None)
            log.tail.close()
        self.decided.set()

    async def _run(self, run: Run, claim: Claim) -> None:
        recording = claim.recording
        stored_parent = claim.info.tags.get(reading.TAG, {}).get("traceparent")
        try:
            with under(self._traceparent or stored_parent):
                async with _deps(self._setting.deps, claim.info) as run.deps, Crew() as crew:
                    self._recording, self._crew = recording, crew
                    # In a task of its own, so that a node's CancelledError ends at the crew.
                    crew.spawn(self._execute, run, claim, crew)
                    await recording.publisher.pump(self._setting.flush_seconds)
        except Exception as error:
            if not (recording.log.released or isinstance(error, RunError)):
                await _fail(recording.log, error)
            elif self._course.cut_off and not self._stopping:  # by a node's own CancelledError
                await _give_up(recording.log, error)
            raise

    async def _execute(self, run: Run, claim: Claim, crew: Crew) -> None:
        run.stream_to(claim.recording.publisher)
        if claim.start is None:
            await sessions.execute(run, claim.recording, claim.info.conversation, {})
        else:
            sessions.attach(run, claim.recording, claim.info.conversation)
            await run.execute(claim.start.message)
        crew.dismiss()


async def _await_recovery(log: EventLog, conversation: str) -> None:
    """A turn that is between owners is about to go on, and a new turn would end it for good."""
    look = partial(reading.unfinished_turn, conversation)
    patience = RECOVERY_SECONDS
    while patience > 0 and (turn := await log.worker.call(look)) is not None:
        patience = RECOVERY_SECONDS if turn.alive else patience - TURN_POLL_SECONDS
        await anyio.sleep(TURN_POLL_SECONDS)


async def _give_up(log: EventLog, error: Exception) -> None:
    """`_fail`, for a run that is not ours."""
    mark = partial(reading.give_up, log.lease.run_id, describe(error))
    await log.worker.call(mark, writes=True)


async def _fail(log: EventLog, error: Exception) -> None:
    stop = Stop("failed", f"the run cannot go on: {describe(error)}")
    log.note({"kind": "end", "key": "", "stop": write_stop(stop)})
    with anyio.CancelScope(shield=True), suppress(JournalError):
        await log.commit((stop.kind, stop.reason), release=True)


@asynccontextmanager
async def _deps(make: Callable[[RunInfo], Any] | None, info: RunInfo) -> AsyncIterator[Any]:
    if make is None:
        yield None
    elif inspect.isasyncgenfunction(make):
        async with asynccontextmanager(make)(info) as deps:
            yield deps
    else:
        yield await (make(info) if is_async(make) else in_thread(make, info))
