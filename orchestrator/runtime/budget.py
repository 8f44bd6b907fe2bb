"""Spending: a model call reserves the most that it can cost before it is sent."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import TracebackType
from typing import Protocol, Self

import anyio

from orchestrator.errors import InputError
from orchestrator.runtime.activation import Activation
from orchestrator.runtime.policies import LIMITS, Policy, split
from orchestrator.runtime.result import Stop
from orchestrator.runtime.usage import NO_USAGE, Price, Tally, Usage

DEFAULT_CAP_TOKENS = 4096
SPENDING = ("calls", "tokens", "cost")
_ROUNDING = 1e-6  # of a token, so that a sum of prices that fits exactly is not refused


class UnknownPriceError(InputError):
    """`Cost` was asked of a model whose price is not known."""

    fatal = True


@dataclass(frozen=True, slots=True)
class Claim:
    """The most that a call may need."""

    prompt_tokens: int
    cap: int
    price: Price | None
    samples: int
    margin_tokens: int
    """Kept from other calls. They never stop or cut this one."""


@dataclass(frozen=True, slots=True)
class Loan:
    """A pool's answer to a claim: the cap that fits, if any, and the limit that lowered it."""

    claim: Claim
    cap: int
    kind: str

    @property
    def usage(self) -> Usage:
        claim = self.claim
        tokens = claim.prompt_tokens + claim.margin_tokens, self.cap * claim.samples
        return Usage(*tokens, claim.price.of(*tokens) if claim.price else 0.0, 1)


class Pool(Protocol):
    """Keeps the reservations of a budget that other processes draw on too."""

    async def borrow(self, limits: Mapping[str, float], claim: Claim) -> Loan: ...

    def repay(self, loan: Loan, charge: Usage | None) -> None: ...


class Ledger:
    """What one run, or one shared budget, has spent and has promised."""

    def __init__(
        self, limits: Mapping[str, float], spent: Usage = NO_USAGE, pool: Pool | None = None
    ) -> None:
        self.pool = pool
        self.limits = {
            kind: limits[kind] for kind in SPENDING if limits.get(kind, math.inf) < math.inf
        }
        self.tally = Tally(spent)
        self.exhausted = False
        self.holders = self._held_tokens = 0
        self._held_cost = 0.0
        self._queue: anyio.CapacityLimiter | None = None
        self._released: anyio.Event | None = None

    def room(self, prompt_tokens: int, price: Price | None, samples: int) -> tuple[float, str]:
        """The largest output cap that fits beside the reservations, and the limit that sets it."""
        tally, rooms = self.tally, [(math.inf, "")]
        if tally.calls + self.holders + 1 > self.limits.get("calls", math.inf):
            rooms.append((0, "calls"))
        if "tokens" in self.limits:
            left = self.limits["tokens"] - tally.tokens - self._held_tokens - prompt_tokens
            rooms.append((left // samples, "tokens"))
        if "cost" in self.limits and price is not None:
            left = self.limits["cost"] - tally.cost - self._held_cost - price.of(prompt_tokens, 0)
            if price.output:
                rooms.append((math.floor(left / price.of(0, samples) + _ROUNDING), "cost"))
            elif left < 0:
                rooms.append((0, "cost"))
        return min(rooms)

    def hold(self, reservation: Usage) -> None:
        self.holders += 1
        self._held_tokens += reservation.tokens
        self._held_cost += reservation.cost

    def release(self, reservation: Usage) -> None:
        self.holders -= 1
        self._held_tokens -= reservation.tokens
        self._held_cost = self._held_cost - reservation.cost if self.holders else 0.0
        if self._released is not None:
            self._released.set()

    async def wait_until(self, fits: Callable[[], bool]) -> None:
        """Wait until `fits()` or nobody holds a reservation. Only the first in line is woken."""
        if self._queue is None:
            self._queue = anyio.CapacityLimiter(1)
        async with self._queue:
            while self.holders and not fits():
                self._released = anyio.Event()
                await self._released.wait()


class Budget:
    """One allowance for many runs on one event loop: `flow.run(..., budget=budget)`.

    `limit` is `Tokens`, `Cost` or `Calls`, or several joined by `|`; without one the budget only
    counts. `spent` is what was used before, in an earlier process for example.
    """

    def __init__(self, limit: Policy | None = None, *, spent: Usage = NO_USAGE) -> None:
        limits, rules = split(limit)
        if rules or limits.keys() - SPENDING:
            raise InputError(f"a Budget takes Tokens, Cost and Calls, joined by |, not {limit!r}")
        self.ledger = Ledger(limits, spent)

    @property
    def usage(self) -> Usage:
        """What all its runs have spent."""
        return self.ledger.tally.total()

    @property
    def exhausted(self) -> bool:
        """Whether it has stopped a run."""
        return self.ledger.exhausted


class Spend:
    """One model call's account. Leaving it unsettled charges the call as lost in flight."""

    def __init__(
        self,
        activation: Activation,
        model: str,
        prompt_tokens: Callable[[], int],
        max_tokens: int | None,
        price: Price | None,
        samples: int,
        margin_tokens: Callable[[], int],
    ) -> None:
        self.max_tokens = max_tokens
        """The output cap to send, which a budget may have set or lowered."""
        self._activation, self._run = activation, activation.scope.run
        self._model, self._prompt_tokens = model, prompt_tokens
        self._price, self._samples, self._margin_tokens = price, samples, margin_tokens
        self._held = NO_USAGE
        self._reservation: Usage | None = None
        self._loan: tuple[Pool, Loan] | None = None
        self._ticket: int | None = None
        self._lowered_by: tuple[Ledger, str] | None = None
        self._open = True
        self._cut = False

    async def __aenter__(self) -> Self:
        run = self._run
        run.raise_if_halted()
        if run.budgeted:
            try:
                reservation = self._reservation = await self._reserve()
                if run.recorder is not None:
                    self._ticket = run.recorder.reserved(self._activation, self._model, reservation)
                    await run.recorder.commit(self._activation)
            except BaseException:
                self.refund()
                raise
        return self

    async def _reserve(self) -> Usage:
        ledgers = [ledger for ledger in self._run.ledgers if ledger.limits]
        if self._price is None and any("cost" in ledger.limits for ledger in ledgers):
            raise UnknownPriceError(
                f"a cost limit needs the price of model {self._model!r}, which is not known; "
                "give it (--price IN,OUT, or price= in code), or limit tokens instead"
            )
        prompt, cap = self._prompt_tokens(), self.max_tokens or DEFAULT_CAP_TOKENS
        if (pooled := ledgers[0]).pool is not None:  # only the outermost can have one
            ledgers.remove(pooled)
            loan = await self._borrow(pooled.pool, pooled.limits, prompt, cap)
            prompt = loan.claim.prompt_tokens
            cap = self._fitted(cap, pooled, loan.cap, loan.kind)

        def room(ledger: Ledger, margin: int = 0) -> tuple[float, str]:
            return ledger.room(prompt + margin, self._price, self._samples)

        def fits(ledger: Ledger) -> bool:
            return room(ledger, self._margin_tokens())[0] >= cap

        while busy := next((x for x in ledgers if x.holders and not fits(x)), None):
            await busy.wait_until(lambda: fits(busy))
            self._run.raise_if_halted()
            prompt = self._prompt_tokens()  # a reply may have taught the model a higher bound
        for ledger in ledgers:  # outermost first, so the outer limit is the one that is reported
            cap = self._fitted(cap, ledger, *room(ledger))
        self.max_tokens = cap
        outputs = cap * self._samples
        self._held = self._usage(prompt + self._margin_tokens(), outputs, None, estimated=True)
        for ledger in ledgers:
            ledger.hold(self._held)
        return self._usage(prompt, outputs, None, estimated=True)

    async def _borrow(self, pool: Pool, limits: Mapping[str, float], prompt: int, cap: int) -> Loan:
        while True:
            claim = Claim(prompt, cap, self._price, self._samples, self._margin_tokens())
            loan = await pool.borrow(limits, claim)
            self._loan = pool, loan
            self._run.raise_if_halted()
            prompt = self._prompt_tokens()  # a reply may have taught the model a higher bound
            if prompt <= claim.prompt_tokens:
                return loan
            self._loan = None
            pool.repay(loan, None)

    def _fitted(self, cap: int, ledger: Ledger, fitting: float, kind: str) -> int:
        if fitting < 1:
            raise self._halt(ledger, kind)
        if fitting < cap:
            cap, self._lowered_by = int(fitting), (ledger, kind)
        return cap

    def settle(
        self,
        input_tokens: int,
        output_tokens: int,
        cost: float | None = None,
        estimated: bool = False,
        cut: bool = False,
    ) -> None:
        """Charge what the call really used. `cut` says that the reply ended at its cap."""
        self._cut = cut
        self._close(self._usage(input_tokens, output_tokens, cost, estimated))

    def refund(self) -> None:
        """Charge nothing, because the provider surely did not."""
        self._close(None)

    def _usage(self, inputs: int, outputs: int, cost: float | None, estimated: bool) -> Usage:
        if cost is None and self._price is not None:
            cost = self._price.of(inputs, outputs)
        return Usage(inputs, outputs, cost or 0.0, 1, int(estimated), int(cost is None))

    def _close(self, charge: Usage | None) -> None:
        if not self._open:
            return
        self._open = False
        activation, run = self._activation, self._run
        for ledger in run.ledgers:
            if charge is not None:
                ledger.tally.add(activation.node.name, self._model, charge)
            if self._reservation is not None and ledger.limits and ledger.pool is None:
                ledger.release(self._held)
        if self._loan is not None:
            self._loan[0].repay(self._loan[1], charge)
        if run.recorder is not None:
            run.recorder.charged(activation, self._model, charge, self._ticket)

    def _halt(self, ledger: Ledger, kind: str) -> BaseException:
        ledger.exhausted = True
        reason = LIMITS[kind](ledger.limits[kind]).reason
        return self._run.ledgers[ledger].halt(Stop("stopped", reason, self._activation.node.name))

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if self._open:
            self._close(self._reservation or self._usage(self._prompt_tokens(), 0, None, True))
        if self._cut and self._lowered_by is not None and isinstance(error, Exception | None):
            raise self._halt(*self._lowered_by)
