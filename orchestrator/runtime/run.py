"""One run of a flow, from its input to its result."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import anyio
from anyio.lowlevel import checkpoint

from orchestrator.errors import InputError, JournalError, RunError, describe
from orchestrator.runtime.activation import CURRENT, Activation
from orchestrator.runtime.budget import Budget, Ledger
from orchestrator.runtime.claims import claim, note_signal
from orchestrator.runtime.crew import Crew
from orchestrator.runtime.node import Node, Seats
from orchestrator.runtime.observers import Observers
from orchestrator.runtime.places import place_in
from orchestrator.runtime.plan import Plan
from orchestrator.runtime.policies import Policy, Seconds, Steps, split
from orchestrator.runtime.question import Question
from orchestrator.runtime.result import Result, Stop
from orchestrator.runtime.scheduler import Scheduler
from orchestrator.runtime.signals import Failed, Halt, Suspended
from orchestrator.runtime.signature import is_async
from orchestrator.runtime.threads import in_thread
from orchestrator.runtime.usage import NO_USAGE, Usage
from orchestrator.runtime.watch import Watch
from orchestrator.tracing import spans

if TYPE_CHECKING:
    from orchestrator.flow import Flow
    from orchestrator.runtime.recorder import Recorder
    from orchestrator.runtime.stream import Feed
    from orchestrator.tracing.tracer import RunTracer

HOPS_PER_YIELD = 32  # a turn of the event loop costs about ten hops
MAX_NAME = 500
COMPLETED = Stop("completed", "a message reached END")
CANCELLED = Stop("cancelled", "the run was cancelled")


class Run:
    """The state of one run. A run that is awaited inside a node has an `outer` one."""

    # A plain run never sets these, and thousands of runs may be alive at once.
    outer: Run | None = None
    caller: Activation | None = None
    prefix = ""
    recorder: Recorder | None = None
    shares_journal = False  # and so suspends its caller, as it cannot be resumed alone
    tracer: RunTracer | None = None
    observers: Observers | None = None
    streams: Sequence[Feed] = ()
    watches: Sequence[Watch] = ()
    threads: anyio.CapacityLimiter | None = None
    ask: Callable[[Question], Awaitable[Any]] | None = None
    conversation: str | None = None
    previous: Any = None
    earlier_spans: Sequence[Sequence[str]] = ()  # the trace and span ids of its earlier parts
    message: Any = None
    stop: Stop | None = None
    gated = False  # whether `admit` has anything to check
    capped = True  # whether graphs' max_steps apply
    over = False
    steps = 0
    fuel = HOPS_PER_YIELD
    _cause: BaseException | None = None
    _feed: Feed | None = None
    _watch: Watch | None = None
    _unwinding = 0
    _spent: Usage = NO_USAGE

    def __init__(
        self,
        flow: Flow[Any, Any],
        plan: Plan,
        *,
        until: Policy | None = None,
        deps: Any = None,
        run_id: str | None = None,
        ask: Callable[[Question], Any] | None = None,
        budget: Budget | None = None,
    ) -> None:
        check_name("run_id", run_id)
        self.flow, self.plan, self.deps, self._budget = flow, plan, deps, budget
        self.limits, self._rules = split(until)
        caller = CURRENT.get()
        if caller is not None and not caller.scope.run.over:
            outer = self.outer = caller.scope.run
            self.caller, self.gated, self.capped = caller, True, outer.capped
            self.streams, self.watches, self.threads = outer.streams, outer.watches, outer.threads
            self.ask, self.conversation = outer.ask, outer.conversation
            self.deps = outer.deps if deps is None else deps
            run_id = run_id or outer.id
        self.id: str = run_id or new_id()
        if ask is not None:
            self.ask = ask if is_async(ask) else partial(in_thread, ask)

    @property
    def root(self) -> Run:
        return self if self.outer is None else self.outer.root

    @property
    def replaying(self) -> bool:
        return self.recorder is not None and self.recorder.replay is not None

    @cached_property
    def seed(self) -> str:
        return self.id if self.outer is None else self.outer.seed

    @cached_property
    def nonce(self) -> str:
        """Makes idempotency keys differ between runs, even if a run's id is used again."""
        return new_id() if self.outer is None else self.outer.nonce

    @cached_property
    def ledger(self) -> Ledger:
        return Ledger(self.limits, self._spent)

    @cached_property
    def ledgers(self) -> Mapping[Ledger, Run]:
        """All that a call is charged to, outermost first, with the run that each can stop."""
        ledgers = {} if self.outer is None else dict(self.outer.ledgers)
        if self._budget is not None:
            ledgers.setdefault(self._budget.ledger, self)
        return ledgers | {self.ledger: self}

    @cached_property
    def budgeted(self) -> bool:
        return any(ledger.limits for ledger in self.ledgers)

    @cached_property
    def _seats(self) -> dict[Seats, anyio.CapacityLimiter]:
        return {}

    def stream_to(self, feed: Feed) -> None:
        self._feed = feed
        self.streams = (*self.streams, feed)

    def elapsed(self) -> float:
        return anyio.current_time() - self._began

    def halt(self, stop: Stop, cause: BaseException | None = None) -> Halt:
        """End the run for this reason, unless it has one. The caller raises what this gives."""
        if self.stop is None:
            self.stop, self._cause, self.gated = stop, cause, True
        return Halt(self.stop.reason)

    def raise_if_halted(self) -> None:
        if self.outer is not None:
            self.outer.raise_if_halted()
        if self.stop is not None:
            raise Halt(self.stop.reason)

    def admit(self, node: Node) -> None:
        """Let an activation start, or halt."""
        self.raise_if_halted()
        if node.leaf:
            self._check_step()
            outer = self.outer
            while outer is not None:
                outer.steps += 1
                outer = outer.outer

    def _check_step(self) -> None:
        if self.outer is not None:
            self.outer._check_step()
        if self.steps + 1 > self.limits.get("steps", math.inf):
            raise self.halt(Stop("stopped", Steps(self.limits["steps"]).reason))
        if self._watch is not None and self._watch.counts_steps:
            self._watch.enforce(before_step=True)

    async def breathe(self) -> None:
        """Let other tasks run, and let a cancellation in."""
        self.fuel = -1 if self._unwinding else HOPS_PER_YIELD
        await checkpoint()

    def unwind(self, change: int) -> None:
        """While branches are being cancelled every hop yields, so none of them starts a node."""
        self._unwinding += change
        self.fuel = -1

    @asynccontextmanager
    async def seat(self, activation: Activation) -> AsyncIterator[None]:
        seats = activation.node.seats
        assert seats is not None
        activation.seated = True
        holder = activation.scope.parent
        while holder is not None and holder.node.seats is not seats:
            holder = holder.scope.parent
        if holder is not None or self.replaying:  # waiting for our own caller would never end
            yield
            return
        limiters = self.root._seats
        if seats not in limiters:
            limiters[seats] = anyio.CapacityLimiter(seats.count)
        async with place_in(limiters[seats]):
            yield

    async def execute(self, message: Any) -> Result[Any]:
        self._prepare(message)
        scheduler = Scheduler(self.plan, self, self.caller, self.prefix, message)
        result = passing = output = None
        token = CURRENT.set(self.caller)
        try:
            if self._feed is not None:
                self._feed.run_started(self)
            if self.recorder is not None and not (result := self.recorder.outcome(self)):
                await self.recorder.begin(self)
            if result is None:
                output = await (
                    scheduler.execute() if self._watch is None else self._watched(scheduler)
                )
            if self.outer is not None:
                self.outer.raise_if_halted()
        except BaseException as error:
            passing = self._interpret(error)
        self.stop = result.stop if result else self.stop or COMPLETED
        result = result or self._result(self.stop, scheduler.last, output)
        try:
            if self.recorder is not None:
                result = await self._record_end(self.recorder, result)
        finally:
            self.over = True
            self._announce(result)
            CURRENT.reset(token)
        if passing is not None:
            if self.caller is not None:
                note_signal(self.caller, passing)
            raise passing
        if result.stop.kind in ("failed", "stalled"):
            raise RunError(result) from self._cause
        return result

    def _prepare(self, message: Any) -> None:
        self.message = message
        self._began = anyio.current_time()
        if self.caller is not None and self.recorder is None:
            self._nest(self.caller)
        if self.recorder is not None:
            progress = self.recorder.progress(self)
            self.steps, self._spent = progress.steps, progress.usage
            self._began -= progress.seconds
        rules = self._rules
        if self.limits.get("seconds", math.inf) < math.inf:
            rules = [*rules, Seconds(self.limits["seconds"])]
        if rules:
            self._watch = Watch(self, rules)
        if "steps" in self.limits or (self._watch is not None and self._watch.counts_steps):
            self.gated, self.capped = True, False
        if self.replaying:  # the records say where the run stopped
            self.limits, self._watch = {}, None
        if self._watch is not None:
            self.watches = (*self.watches, self._watch)
        self.tracer = spans.start_run(self)
        if self.recorder or self.tracer or self.streams or self.watches:
            self.observers = Observers(self)

    def _nest(self, caller: Activation) -> None:
        recorder = caller.scope.run.recorder
        identity = "" if recorder is None else recorder.fingerprint(caller, self.message)
        self.prefix = f"{caller.prefix}{claim(caller, 'run', self.plan.name, identity).id}!/"
        if recorder is not None:
            self.recorder, self.shares_journal = recorder.nested(self), True

    async def _watched(self, scheduler: Scheduler) -> Any:
        watch = self._watch
        assert watch is not None
        watch.enforce()
        if not watch.alarms:
            return await scheduler.execute()
        async with Crew(self) as crew:
            for policy in watch.alarms:
                crew.spawn(watch.alarm, policy)
            output = await scheduler.execute()
            crew.dismiss()
        return output

    def _interpret(self, error: BaseException) -> BaseException | None:
        """Set the run's stop from what ended it. Gives the error if it is not ours to keep."""
        if isinstance(error, Suspended):
            asking = ", ".join({repr(question.node): None for question in error.questions})
            self.halt(
                Stop("suspended", f"waiting for an answer to {asking}", None, error.questions)
            )
        elif isinstance(error, Failed):
            self.halt(error.stop, error.error)
        elif isinstance(error, Exception):
            self.halt(Stop("failed", describe(error)), error)
        elif self.stop is None or not isinstance(error, Halt):
            self.stop = self.stop or CANCELLED
            return error
        try:
            if self.outer is not None:
                self.outer.raise_if_halted()
        except Halt as outer_halt:  # the outer limit wins
            return outer_halt
        assert self.stop is not None
        return error if self.stop.kind == "suspended" and self.shares_journal else None

    def _result(self, stop: Stop, last: Any, output: Any) -> Result[Any]:
        usage = self.ledger.tally.total() if "ledger" in self.__dict__ else self._spent
        trace_id = None if self.tracer is None else self.tracer.trace_id
        return Result(self.id, stop, last, usage, self.steps, trace_id, output)

    async def _record_end(self, recorder: Recorder, result: Result[Any]) -> Result[Any]:
        try:
            with anyio.CancelScope(shield=True):
                await recorder.end(self, result)
        except JournalError as error:
            if result.stop.kind not in ("failed", "cancelled"):
                self._cause = error
                return replace(result, stop=Stop("failed", str(error)))
        return result

    def _announce(self, result: Result[Any]) -> None:
        if self.tracer is not None:
            self.tracer.finish(result, self._cause)
        if self._feed is not None:
            self._feed.run_finished(result)
        if "opentelemetry.metrics" in sys.modules:
            spans.measure_run(self, result)


def check_name(option: str, name: object) -> None:
    if name is None or (isinstance(name, str) and 0 < len(name) <= MAX_NAME and name.isprintable()):
        return
    raise InputError(
        f"{option}= must be printable text of 1 to {MAX_NAME} characters: {name!r:.80}"
    )


def new_id() -> str:
    return os.urandom(12).hex()
