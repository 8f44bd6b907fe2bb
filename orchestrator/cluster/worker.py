"""Carrying out runs. One run is one heartbeating activity, so its hops stay in this process."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from typing import Any

import anyio
from opentelemetry import context, propagate
from temporalio import activity
from temporalio.exceptions import ApplicationError
from temporalio.worker import Worker

from orchestrator.cli.setups import Setup
from orchestrator.cluster.allowances import Allowances
from orchestrator.cluster.catalog import Catalog
from orchestrator.cluster.client import Cluster
from orchestrator.cluster.workflow import ACTIVITY, Order, Receipt, RunWorkflow
from orchestrator.errors import JournalError, RunBusyError, RunError, describe
from orchestrator.journal import handover
from orchestrator.journal.postgres import lease_seconds
from orchestrator.journal.store import JournalUnavailableError, LeaseLostError, UnknownRunError
from orchestrator.nodes.models import rate_limits
from orchestrator.runtime.batch import is_fatal
from orchestrator.runtime.budget import Budget, Ledger
from orchestrator.runtime.crew import check_count
from orchestrator.runtime.run import Run
from orchestrator.tracing.logs import logger

_HEARTBEATS_PER_SILENCE = 4
_RETRY_SECONDS = 0.5
_LONGEST_REASON = 1000


@asynccontextmanager
async def serving(
    cluster: Cluster, *flows: Any, concurrency: int = 64, drain_seconds: float = 20
) -> AsyncIterator[None]:
    """Carry out the cluster's runs of `flows` for the length of the block, `concurrency` at once.

    `flows` are flows, `Setup`s and factories, or one `Catalog`. On leaving, no more runs are
    taken. Those that have not ended after `drain_seconds` go on with another worker.
    """
    check_count("concurrency", concurrency)
    catalog = flows[0] if len(flows) == 1 and isinstance(flows[0], Catalog) else Catalog(*flows)
    await cluster.has_workers()  # a wrong namespace or key gets a plain error here
    runs = _Runs(cluster, catalog)
    worker = Worker(
        cluster.temporal,
        task_queue=cluster.queue,
        workflows=[RunWorkflow],
        activities=[runs.carry_out],
        max_concurrent_activities=concurrency,
        # A cached workflow's next task would wait for this worker, even after its death.
        max_cached_workflows=0,
        disable_eager_activity_execution=True,
        max_heartbeat_throttle_interval=timedelta(
            seconds=lease_seconds() / _HEARTBEATS_PER_SILENCE
        ),
        graceful_shutdown_timeout=timedelta(seconds=drain_seconds),
    )
    async with runs.allowances.running(), worker:
        yield


def _is_unwanted() -> bool:
    details = activity.cancellation_details()
    return details is not None and details.cancel_requested


class _Runs:
    def __init__(self, cluster: Cluster, catalog: Catalog) -> None:
        self._journal, self._catalog = cluster.journal, catalog
        self.allowances = Allowances(cluster.journal)

    @activity.defn(name=ACTIVITY)
    async def carry_out(self, order: Order) -> Receipt:
        # The run has its own task and scope, so that it can save its state when it is cancelled.
        scope = anyio.CancelScope()
        task = asyncio.create_task(self._in_scope(order, scope))
        while not task.done():
            try:
                await asyncio.wait([task], timeout=order.silence_seconds / _HEARTBEATS_PER_SILENCE)
                if not task.done():
                    activity.heartbeat()
            except asyncio.CancelledError:
                scope.cancel()
        if scope.cancelled_caught and _is_unwanted():
            raise asyncio.CancelledError
        return task.result()

    async def _in_scope(self, order: Order, scope: anyio.CancelScope) -> Receipt:
        token = context.attach(propagate.extract(order.trace))
        try:
            with scope:
                return await self._attempt(order)
            return Receipt(handed_back=True)
        finally:
            context.detach(token)

    async def _attempt(self, order: Order) -> Receipt:
        try:
            setup = self._catalog.find(order.target, order.settings)
        except Exception as error:
            raise await self._refusal(order, describe(error), fatal=True) from None
        while True:
            try:
                await self._run(order, setup)
                return Receipt()
            except UnknownRunError as error:
                hint = "give the worker and the client the same journal"
                raise await self._refusal(order, f"{error}; {hint}", fatal=True) from None
            except Exception as error:
                cause = error.__cause__ if isinstance(error, RunError) else error
                if isinstance(error, RunError) and not self._is_interruption(error):
                    return Receipt(fatal=is_fatal(error))
                if isinstance(cause, LeaseLostError):
                    logger(run_id=order.run_id).warning("the run was taken over")
                    return Receipt(handed_back=True)
                if not isinstance(cause, RunBusyError | JournalUnavailableError):
                    raise await self._refusal(order, describe(error), fatal=False) from None
            await anyio.sleep(_RETRY_SECONDS)

    @staticmethod
    def _is_interruption(error: RunError) -> bool:
        """If a node raised one of these itself, the run has ended, and one more try sees that."""
        return isinstance(error.__cause__, LeaseLostError | JournalUnavailableError)

    async def _run(self, order: Order, setup: Setup) -> None:
        terms, flow = order.terms, setup.flow
        with (
            self.allowances.using(terms.allowance) as allowance,
            rate_limits(terms.rpm, terms.tpm, shared=allowance),
            self._catalog.guarding(order.settings),
        ):
            budget = Budget()
            budget.ledger = Ledger(terms.budget, pool=allowance)
            options = {"until": setup.until, "deps": setup.deps, "budget": budget}
            run = Run(flow, flow._plan, run_id=order.run_id, **options)
            await handover.carry_out(run, self._journal, order.limits, _is_unwanted)

    async def _refusal(self, order: Order, reason: str, *, fatal: bool) -> ApplicationError:
        reason = reason[:_LONGEST_REASON]
        logger(run_id=order.run_id).error("the run was refused", reason=reason)
        with suppress(JournalError):
            await self._journal.cancel(order.run_id, f"a worker refused it: {reason}")
        return ApplicationError(reason, fatal, non_retryable=True)
