"""Runs a flow in the background of a server."""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping
from contextlib import asynccontextmanager, suppress
from contextvars import copy_context
from functools import partial
from itertools import count
from typing import Any, Generic, Self

import anyio

from orchestrator.errors import InputError, JournalError, RunBusyError, RunError
from orchestrator.flow import Flow, JournalLike
from orchestrator.journal.journal import using
from orchestrator.journal.sessions import Start
from orchestrator.journal.store import UNFINISHED, RunExistsError, RunInfo
from orchestrator.runtime.activation import CURRENT
from orchestrator.runtime.budget import Budget
from orchestrator.runtime.crew import Crew, check_count
from orchestrator.runtime.node import In
from orchestrator.runtime.policies import Policy, split
from orchestrator.runtime.result import Out, Result
from orchestrator.runtime.run import Run, check_name, new_id
from orchestrator.service import reading
from orchestrator.service.job import Claim, Job, Setting, UnavailableError
from orchestrator.service.lookout import Lookout
from orchestrator.service.parents import parent_of
from orchestrator.service.publishing import EventLog
from orchestrator.service.reading import RunState
from orchestrator.service.subscription import Subscription
from orchestrator.tracing.logs import logger

POLL_SECONDS = 0.2  # for what other replicas do
POLLS_PER_SWEEP = 10
PATIENCE_SECONDS = 30.0  # with a run that another replica holds


class Supervisor(anyio.AsyncContextManagerMixin, Generic[In, Out]):
    """Durable runs of one flow, which outlive their requests and this process.

    Inside `async with`, it also resumes the runs that a supervisor on the same journal has left
    unfinished. Leaving the block drains it. It checks nobody's right to a run: the host must.

    Args:
        deps: `deps(run_info)` gives a run's `ctx.deps`, each time that it starts or resumes. It
            may be async, or an async generator that yields once and then cleans up.
        until: Holds for each run.
        budget: Holds for all runs in this process together.
        max_runs: How many runs this process runs at once. Suspended ones do not count.
        drain_seconds: How long leaving the block waits for runs to end.
        flush_seconds: How long an event may wait to share a commit with later ones.
    """

    def __init__(
        self,
        flow: Flow[In, Out],
        *,
        journal: JournalLike,
        deps: Callable[[RunInfo], Any] | None = None,
        until: Policy | None = None,
        budget: Budget | None = None,
        max_runs: int = 1000,
        drain_seconds: float = 20.0,
        flush_seconds: float = 0.1,
    ) -> None:
        if not isinstance(flow, Flow):
            raise InputError(f"a supervisor needs a built flow, not a {type(flow).__name__}")
        if deps is not None and not callable(deps):
            raise InputError("a supervisor's deps= is a function: deps(run_info) gives a run's own")
        if inspect.isgeneratorfunction(deps):
            raise InputError("a deps= that yields must be async: write `async def`")
        if not (drain_seconds >= 0 and flush_seconds >= 0):
            raise InputError("drain_seconds= and flush_seconds= must be 0 or more")
        check_count("max_runs", max_runs)
        split(until)
        self.flow, self._journal = flow, journal
        self._options = deps, until, budget, flush_seconds
        self._max_runs, self._drain_seconds = max_runs, drain_seconds
        self._jobs: dict[str, Job] = {}
        self._open: Setting | None = None
        self._draining = False

    @asynccontextmanager
    async def __asynccontextmanager__(self) -> AsyncIterator[Self]:
        async with using(self._journal, create=True) as journal, Crew() as self._crew:
            lookout = Lookout(self.flow, journal)
            self._open = Setting(self.flow, journal, lookout, *self._options)
            # Runs start from this, so that no request's context variables reach one.
            self._context = copy_context()
            self._context.run(CURRENT.set, None)
            self._draining = False
            try:
                await self._sweep()
                self._crew.spawn(self._watch, self._open)
                yield self
                await self.drain()
            finally:
                with anyio.CancelScope(shield=True):
                    await self.drain(0)
                lookout.close()
                self._open = None
            self._crew.dismiss()

    @property
    def running(self) -> int:
        """How many runs this process is running."""
        return len(self._jobs)

    async def start(
        self,
        message: In,
        *,
        run_id: str | None = None,
        conversation: str | None = None,
        tags: Mapping[str, Any] | None = None,
        traceparent: str | None = None,
    ) -> str:
        """Start a run, and give its id once it is in the journal.

        `tags` is JSON data for `deps` and for your own checks, such as whose run it is. The run's
        span is a child of `traceparent`, or else of the current span. Raises `UnavailableError`
        at the cap, and `RunExistsError` if `run_id` is taken.
        """
        check_name("run_id", run_id)
        check_name("conversation", conversation)
        if not isinstance(tags or {}, Mapping) or reading.TAG in (tags or {}):
            raise InputError(f"tags= must be a dict of JSON data, without the key {reading.TAG!r}")
        run_id = run_id or new_id()
        parent = parent_of(traceparent)
        tags = {**(tags or {}), reading.TAG: {"traceparent": parent}}
        with suppress(RunExistsError):  # its text names the journal, which is not for clients
            if run_id not in self._jobs:
                job = Job(self._setting, run_id, parent)
                start = Start(message, conversation, tags, True, None)
                await self._request(job, partial(job.create, start))
                return run_id
        raise RunExistsError(f"there is a run {run_id!r} already")

    async def events(
        self, run_id: str, *, after: int | str | None = None, only: Collection[str] | None = None
    ) -> Subscription:
        """The run's events after the one with the id `after`, or all of them.

        `after` may be a `Last-Event-ID` header as it came. `only` names the types to keep.
        """
        return await Subscription(self._setting.lookout, run_id, after, only).open()

    async def answer(
        self, run_id: str, answers: Mapping[str, Any], *, traceparent: str | None = None
    ) -> None:
        """Store answers by their questions' ids, and let the run go on. Safe to repeat.

        If one is invalid, it raises `AnswerError` and nothing changes.
        """
        await self.info(run_id)
        parent = traceparent and parent_of(traceparent)

        async def attempt() -> bool:
            if run_id in self._jobs:
                return await self._jobs[run_id].offer(answers)
            job = Job(self._setting, run_id, parent)
            await self._request(job, partial(job.answer, answers))
            return True

        await _insist(run_id, attempt)

    async def cancel(self, run_id: str) -> None:
        """End the run, wherever it is running, and wait until it has. One that is over stays so."""
        journal = self._setting.journal

        async def attempt() -> bool:
            if (job := self._jobs.get(run_id)) is not None:
                job.cancel()
                await job.done.wait()
            info = await self.info(run_id)
            if info.alive:
                await journal.worker.call(partial(reading.ask_to_cancel, run_id), writes=True)
            elif not reading.is_over(info.status):
                try:
                    await journal.cancel(run_id)
                except JournalError:
                    if not reading.is_over((await self.info(run_id)).status):
                        raise
            return not info.alive

        await _insist(run_id, attempt)

    async def resume(self, run_id: str) -> None:
        """Go on with a run that failed, was stopped or was cancelled. A running one is left be."""
        info = await self.info(run_id)
        if not (info.alive or run_id in self._jobs):
            job = Job(self._setting, run_id, None)
            with suppress(RunBusyError):
                await self._request(job, job.resume)

    async def info(self, run_id: str) -> RunInfo:
        """The run in brief, with its tags. Raises `UnknownRunError` unless it is of this flow."""
        return await self._setting.lookout.info(run_id)

    async def state(self, run_id: str) -> RunState:
        """Where the run stands now, with its open questions or its whole output."""
        return (await self._setting.lookout.outcome(run_id)).state()

    async def result(self, run_id: str) -> Result[Out]:
        """Wait until the run ends or suspends. Raises `RunError` if it failed or stalled."""
        while True:
            lookout = self._setting.lookout
            if (job := self._jobs.get(run_id)) is not None:
                await job.done.wait()
            elif (page := await lookout.page(run_id, 0, limit=0)).info.status in UNFINISHED:
                await lookout.news(page)
            elif (outcome := await lookout.outcome(run_id)).info.status not in UNFINISHED:
                if outcome.result.stop.kind in ("failed", "stalled"):
                    raise RunError(outcome.result)
                return outcome.result

    async def drain(self, seconds: float | None = None) -> None:
        """Take no more runs, and wait for those that are running.

        Any that is left after `seconds` is cut off, for another process to resume.
        """
        self._draining = True
        with anyio.move_on_after(self._drain_seconds if seconds is None else seconds):
            await self._all_done()
        for job in self._jobs.values():
            job.stop()
        await self._all_done()

    async def _all_done(self) -> None:
        for job in list(self._jobs.values()):
            await job.done.wait()

    @property
    def _setting(self) -> Setting:
        if self._open is None:
            raise UnavailableError("the supervisor is not open: use it in `async with supervisor:`")
        return self._open

    async def _request(
        self, job: Job, claim: Callable[[Run, EventLog], Awaitable[Claim | None]]
    ) -> None:
        if self._draining:
            raise UnavailableError("the supervisor is closing, and takes no more work")
        if len(self._jobs) >= self._max_runs:
            raise UnavailableError(f"max_runs={self._max_runs} runs are running; try again later")
        self._launch(job, claim)
        await job.decided.wait()
        if job.refusal is not None:
            raise job.refusal

    def _launch(self, job: Job, claim: Callable[[Run, EventLog], Awaitable[Claim | None]]) -> None:
        async def work() -> None:
            try:
                await job.work(claim)
            finally:
                del self._jobs[job.run_id]
                job.decided.set()
                job.done.set()

        self._context.copy().run(self._crew.spawn, work)
        self._jobs[job.run_id] = job

    async def _watch(self, setting: Setting) -> None:
        failing = False
        for poll in count(1):
            await anyio.sleep(POLL_SECONDS)
            try:
                await setting.lookout.look()
                if self._jobs:
                    for run_id in await setting.journal.worker.call(reading.asked_to_cancel):
                        if run_id in self._jobs:
                            self._jobs[run_id].cancel()
                if poll % POLLS_PER_SWEEP == 0:
                    await self._sweep()
                failing = False
            except JournalError as error:
                if not failing:
                    logger().warning("the supervisor cannot read its journal", error=str(error))
                failing = True

    async def _sweep(self) -> None:
        """Resume the runs whose process has died or drained, as far as there is room."""
        if self._draining or len(self._jobs) >= self._max_runs:
            return
        setting = self._setting
        for info in await setting.journal.worker.call(partial(reading.orphans, self.flow.name)):
            if self._draining or len(self._jobs) >= self._max_runs:
                return
            if info.run_id not in self._jobs:
                job = Job(setting, info.run_id, None)
                self._launch(job, job.recover)


async def _insist(run_id: str, attempt: Callable[[], Awaitable[bool]]) -> None:
    """Try again while the run is starting, ending, or held by another process."""
    deadline, delay = anyio.current_time() + PATIENCE_SECONDS, 0.002
    while anyio.current_time() < deadline:
        with suppress(RunBusyError):
            if await attempt():
                return
        await anyio.sleep(delay)
        delay = min(2 * delay, POLL_SECONDS)
    raise RunBusyError(f"run {run_id!r} is busy in another process; try again later")
