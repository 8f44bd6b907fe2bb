"""All that Temporal sees of a run. Messages, answers and results stay in the journal."""

from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy

WORKFLOW, ACTIVITY, SIGNAL = "orchestrator.run", "orchestrator.carry_out", "order"
MAX_CRASHES = 10
"""A run that has lost this many workers is taken to be what kills them."""


@dataclass(frozen=True)
class Terms:
    """What the runs that share an allowance may use together."""

    allowance: str
    budget: dict[str, Any] = field(default_factory=dict)
    rpm: float | None = None
    tpm: float | None = None


@dataclass(frozen=True)
class Order:
    run_id: str
    target: str
    settings: str
    """As JSON text, since Temporal's own encoding would sort the keys."""
    limits: dict[str, Any]
    terms: Terms
    trace: dict[str, str]
    silence_seconds: float
    """After which a worker counts as dead."""


@dataclass(frozen=True)
class Receipt:
    """A run's own failure is a receipt too, so Temporal does not retry it."""

    fatal: bool = False
    handed_back: bool = False


@workflow.defn(name=WORKFLOW, sandboxed=False)
class RunWorkflow:
    """Lasts while its run is queued or running. An answer to a suspended run starts a new one.

    Orders come as signals, so that one which arrives as the workflow ends is not lost.
    """

    def __init__(self) -> None:
        self._order: Order | None = None

    @workflow.signal(name=SIGNAL)
    def order(self, order: Order) -> None:
        self._order = order

    @workflow.run
    async def run(self) -> Receipt:
        await workflow.wait_condition(lambda: self._order is not None)
        receipt = Receipt()
        while order := self._order:
            self._order = None
            receipt = await workflow.execute_activity(
                ACTIVITY,
                order,
                result_type=Receipt,
                start_to_close_timeout=timedelta(days=365),
                heartbeat_timeout=timedelta(seconds=order.silence_seconds),
                retry_policy=RetryPolicy(backoff_coefficient=1, maximum_attempts=MAX_CRASHES),
                cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
            )
            if receipt.handed_back and workflow.cancellation_reason() is None:
                self._order = self._order or order
        return receipt
