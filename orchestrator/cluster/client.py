"""Starting, awaiting, answering and cancelling runs that workers carry out."""

from __future__ import annotations

import json
import os
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from inspect import isawaitable
from typing import Any
from weakref import WeakKeyDictionary

import anyio
from opentelemetry import propagate
from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client, WorkflowFailureError, WorkflowHandle
from temporalio.exceptions import ActivityError, ApplicationError

from orchestrator.cli.options import DEFAULT_QUEUE
from orchestrator.cluster.allowances import open_allowance
from orchestrator.cluster.catalog import Target
from orchestrator.cluster.temporal import ClusterError, NotFoundError, patiently, reach
from orchestrator.cluster.workflow import MAX_CRASHES, SIGNAL, WORKFLOW, Order, Receipt, Terms
from orchestrator.errors import (
    AnswerError,
    InputError,
    JournalError,
    OrchestratorError,
    RecordedError,
    RunBusyError,
    RunError,
)
from orchestrator.flow import Flow
from orchestrator.journal import handover
from orchestrator.journal.journal import Journal, is_postgres, open_journal
from orchestrator.journal.postgres import lease_seconds
from orchestrator.journal.sessions import Start
from orchestrator.journal.store import UNFINISHED
from orchestrator.runtime.batch import Batch
from orchestrator.runtime.budget import Budget
from orchestrator.runtime.effects import CALLBACK_TRIES
from orchestrator.runtime.node import In
from orchestrator.runtime.policies import LIMITS, Policy, split
from orchestrator.runtime.question import Question
from orchestrator.runtime.result import Out, Result
from orchestrator.runtime.run import Run, check_name, new_id
from orchestrator.runtime.usage import Usage
from orchestrator.tracing.spans import child_span

_CANCEL_SECONDS = 15.0  # that a cancelled caller waits for its run to stop
_POLL_SECONDS = 0.2
_ORDER_POLLS = 10  # for an order that another client is about to send


@asynccontextmanager
async def connect(
    temporal: str | None = None,
    *,
    journal: str | None = None,
    queue: str = DEFAULT_QUEUE,
    **options: Any,
) -> AsyncIterator[Cluster]:
    """Connect to Temporal at HOST:PORT and to a `postgresql://` journal, for `async with`.

    The defaults are TEMPORAL_ADDRESS and ORCHESTRATOR_JOURNAL. TLS, an API key and the namespace
    come from the SDK's other TEMPORAL_* variables, or from `options`, which go to
    `temporalio.client.Client.connect`.
    """
    journal = journal or os.environ.get("ORCHESTRATOR_JOURNAL")
    if not (isinstance(journal, str) and is_postgres(journal)):
        raise InputError("workers need a journal that all can reach: give a postgresql:// URL")
    check_name("queue", queue)
    client = await reach(temporal, options)
    async with open_journal(journal) as opened:
        yield Cluster(client, opened, queue)


@dataclass(frozen=True)
class _Errand:
    """One run, and all that its order needs."""

    run: Run
    target: Target
    terms: Terms


class Cluster:
    """A client. The `flow` that its methods take gives the messages' classes, and never runs here.

    `until` takes numeric limits only. Other policies, and `deps`, come from the worker's `Setup`.
    """

    def __init__(self, temporal: Client, journal: Journal, queue: str) -> None:
        self.temporal, self.journal, self.queue = temporal, journal, queue
        self._allowances: WeakKeyDictionary[Budget, str] = WeakKeyDictionary()

    async def start(
        self,
        flow: Flow[In, Any],
        message: In,
        *,
        run_id: str | None = None,
        until: Policy | None = None,
        conversation: str | None = None,
        tags: Mapping[str, Any] | None = None,
    ) -> str:
        """Queue a run, and give its id. It goes on whatever becomes of this process.

        With the id and the input of a stored run, it resumes that one, so it is safe to repeat.
        """
        errand = self._errand(flow, run_id or new_id(), until)
        await self._start(errand, Start(message, conversation, tags, True, {}))
        return errand.run.id

    async def result(self, flow: Flow[Any, Out], run_id: str) -> Result[Out]:
        """Wait until the run completes, stops, suspends or is cancelled. Any process may.

        Raises `RunError` if it fails, and `ClusterError` if no worker could carry it out.
        """
        return await self._await(self._errand(flow, run_id, None).run)

    async def run(self, flow: Flow[In, Out], message: In, **options: Any) -> Result[Out]:
        """`start` and `result`. As with `flow.run`, cancelling the caller cancels the run."""
        options["run_id"] = run_id = options.get("run_id") or new_id()
        async with self._bound_to_caller(run_id):
            return await self.result(flow, await self.start(flow, message, **options))

    async def answer(self, flow: Flow[Any, Any], run_id: str, answers: Mapping[str, Any]) -> None:
        """Answer a suspended run's questions by their ids, and queue it. Raises `AnswerError`."""
        await self._resume(self._errand(flow, run_id, None), answers)

    async def resume(
        self, flow: Flow[Any, Any], run_id: str, *, until: Policy | None = None
    ) -> None:
        """Queue a run that failed, stopped, crashed or was cancelled, wherever it began."""
        await self._resume(self._errand(flow, run_id, until), {})

    async def cancel(self, run_id: str) -> None:
        """Return once the run has stopped. It can be resumed. One that has ended is left alone."""
        workflow, asked = self._workflow(run_id), False
        while (info := await self.journal.info(run_id)).status in (*UNFINISHED, "suspended"):
            if not info.alive:
                try:
                    await self.journal.cancel(run_id)
                except JournalError:
                    if await self.journal.info(run_id) == info:  # no worker got in first
                        raise
                asked = True
                continue
            try:
                await patiently(workflow.cancel)
            except NotFoundError:
                if (await self.journal.info(run_id)).alive:
                    raise RunBusyError(f"run {run_id!r} is running, but on no worker") from None
            asked = True
            await anyio.sleep(_POLL_SECONDS)
        if asked:  # a request to cancel would wait for a worker, and swallow the next order
            with suppress(NotFoundError):
                await patiently(partial(workflow.terminate, reason="the run was cancelled"))

    def batch(
        self,
        flow: Flow[In, Out],
        inputs: Iterable[In] | AsyncIterable[In],
        *,
        window: int = 64,
        run_id: Callable[[int, Any], str] | None = None,
        tags: Mapping[str, Any] | None = None,
        answers: Callable[[str], Mapping[str, Any] | None] | None = None,
        ask: Callable[[Question], Any] | None = None,
        until: Policy | None = None,
        budget: Budget | None = None,
        rpm: float | None = None,
        tpm: float | None = None,
        allowance: str | None = None,
        target: Target | None = None,
    ) -> Batch[Out]:
        """`flow.batch` on the workers. `budget`, `rpm` and `tpm` hold for all of them together.

        Batches that name the same `allowance` share them, from any process. `target` says how
        workers make the flow, if not by its name. Leaving the block cancels unfinished runs.
        """
        limits = dict(budget.ledger.limits) if budget else {}
        if allowance is None and budget and limits:
            allowance = self._allowances.setdefault(budget, new_id())
        check_name("allowance", allowance)
        terms = Terms(allowance or self.queue, limits, rpm, tpm)
        self._errand(flow, "checked", until)  # bad options are one error, not one for each item
        opening, is_open = anyio.Lock(), allowance is None

        async def run(index: int, message: In) -> Result[Out]:
            nonlocal is_open
            async with opening:
                if not is_open:
                    spent = budget.usage if budget else Usage()
                    await open_allowance(self.journal, terms.allowance, spent)
                    is_open = True
            name = new_id() if run_id is None else run_id(index, message)
            errand = self._errand(flow, name, until)
            errand = replace(errand, target=target or errand.target, terms=terms)
            new = Start(message, None, tags, True, (answers and answers(name)) or {})
            async with self._bound_to_caller(name):
                return await self._see_through(errand, new, ask, budget or Budget())

        return Batch(inputs, window, run, budget)

    async def has_workers(self) -> bool:
        """Whether any worker has asked this queue for work in the last few minutes."""
        request = DescribeTaskQueueRequest(
            namespace=self.temporal.namespace,
            task_queue=TaskQueue(name=self.queue),
            task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
        )
        describe = self.temporal.workflow_service.describe_task_queue
        return bool((await patiently(partial(describe, request))).pollers)

    def _errand(self, flow: Flow[Any, Any], run_id: str, until: Policy | None) -> _Errand:
        if rules := split(until)[1]:
            raise InputError(
                f"{rules[0]!r} cannot travel to a worker, as only numeric limits can; "
                "start the worker with Setup(flow, until=...)"
            )
        run = Run(flow, flow._plan, run_id=run_id, until=until)
        return _Errand(run, Target(flow.name), Terms(self.queue))

    def _workflow(self, run_id: str) -> WorkflowHandle[Any, Receipt]:
        return self.temporal.get_workflow_handle(f"{self.queue}/{run_id}", result_type=Receipt)

    async def _start(self, errand: _Errand, new: Start) -> tuple[bool, Usage]:
        wanted, used = await handover.queue(errand.run, self.journal, new)
        if wanted:
            await self._order(errand)
        return wanted, used

    async def _resume(self, errand: _Errand, answers: Mapping[str, Any]) -> None:
        wanted, _ = await handover.queue_again(errand.run, self.journal, answers)
        if wanted:
            await self._order(errand)

    async def _order(self, errand: _Errand) -> None:
        run, target, trace = errand.run, errand.target, dict[str, str]()
        with child_span(f"start {run.plan.name}", {"orchestrator.run_id": run.id}, client=True):
            propagate.inject(trace)
            settings, silence = json.dumps(dict(target.settings)), lease_seconds()
            order = Order(run.id, target.name, settings, run.limits, errand.terms, trace, silence)
            await patiently(
                lambda: self.temporal.start_workflow(
                    WORKFLOW,
                    id=self._workflow(run.id).id,
                    task_queue=self.queue,
                    start_signal=SIGNAL,
                    start_signal_args=[order],
                )
            )

    async def _await(self, run: Run, *, ordered: bool = True) -> Result[Any]:
        for _ in range(_ORDER_POLLS):
            receipt = await self._receipt(run.id) if ordered else Receipt()
            if result := await handover.outcome(run, self.journal):
                break
            await anyio.sleep(_POLL_SECONDS)
        else:
            raise ClusterError(
                f"run {run.id!r} has not ended, and no worker of the queue {self.queue!r} has been "
                "asked to run it; resume it"
            )
        if result.stop.kind in ("failed", "stalled"):
            cause = RecordedError(result.stop.reason)
            cause.fatal = receipt.fatal
            raise RunError(result) from cause
        return result

    async def _receipt(self, run_id: str) -> Receipt:
        try:
            return await patiently(self._workflow(run_id).result)
        except NotFoundError:  # Temporal keeps a closed workflow for some days only
            pass
        except WorkflowFailureError as failure:
            cause = failure.cause.cause if isinstance(failure.cause, ActivityError) else None
            if isinstance(cause, ApplicationError):
                text = f"a worker cannot carry out run {run_id!r}: {cause.message}"
                raise ClusterError(text, fatal=any(cause.details)) from None
            if cause is not None and (await self.journal.info(run_id)).status in UNFINISHED:
                raise ClusterError(
                    f"run {run_id!r} was given up after {MAX_CRASHES} workers fell silent on it: "
                    "it may crash them or block their event loop"
                ) from None
        return Receipt()

    async def _see_through(
        self, errand: _Errand, new: Start, ask: Callable[[Question], Any] | None, budget: Budget
    ) -> Result[Any]:
        wanted, used = await self._start(errand, new)
        while True:
            try:
                result = await self._await(errand.run, ordered=wanted)
            except RunError as error:
                _count(budget, errand.run.plan.name, error.result, used)
                raise
            _count(budget, errand.run.plan.name, result, used)
            if ask is None or result.stop.kind != "suspended":
                return result
            await self._resume(errand, await _answers(ask, result.stop.questions))
            used = result.usage

    @asynccontextmanager
    async def _bound_to_caller(self, run_id: str) -> AsyncIterator[None]:
        try:
            yield
        except anyio.get_cancelled_exc_class():
            with anyio.move_on_after(_CANCEL_SECONDS, shield=True), suppress(OrchestratorError):
                await self.cancel(run_id)
            raise


def _count(budget: Budget, flow: str, result: Result[Any], before: Usage) -> None:
    """Bring the caller's own `Budget` up to date with what a run did on a worker."""
    ledger, now = budget.ledger, result.usage
    for model, usage in now.by_model.items():
        was = before.by_model.get(model, Usage()).as_dict()
        new = {name: count - was[name] for name, count in usage.as_dict().items()}
        ledger.tally.add(flow, model, Usage.from_dict(new))
    reasons = [LIMITS[kind](amount).reason for kind, amount in ledger.limits.items()]
    ledger.exhausted |= result.stop.kind == "stopped" and result.stop.reason in reasons


async def _answers(ask: Callable[[Question], Any], questions: Sequence[Question]) -> dict[str, Any]:
    answers = {}
    for question in questions:
        for tries in range(1, CALLBACK_TRIES + 1):
            given = await anyio.to_thread.run_sync(ask, question, abandon_on_cancel=True)
            try:
                answers[question.id] = question.parse(await given if isawaitable(given) else given)
                break
            except AnswerError as error:
                if tries == CALLBACK_TRIES:
                    raise
                question = replace(question, problem=str(error))
    return answers
