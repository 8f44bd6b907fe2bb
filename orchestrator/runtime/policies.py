"""Rules that end a run (`until=`) or choose an edge (`when=`). They hold no state of any run."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import anyio

from orchestrator.errors import InputError
from orchestrator.runtime.phrases import stands_alone
from orchestrator.runtime.signature import is_async, name_of
from orchestrator.runtime.wakeup import Wakeup

if TYPE_CHECKING:
    from orchestrator.runtime.watch import Watch


class Policy:
    """Policies combine with `|` (either) and `&` (both at once)."""

    volatile = False
    """True if it reads more than outputs, so that a replay cannot work it out again."""

    def check(self, watch: Watch) -> str | None:
        """The reason, if the policy holds now."""
        raise NotImplementedError

    def alternatives(self) -> Iterator[Policy]:
        """The policies that `|` has joined, any one of which is enough."""
        yield self

    def leaves(self) -> Iterator[Policy]:
        """Every single policy in it, under `|` and `&` alike."""
        yield self

    def __or__(self, other: Policy) -> Policy:
        return Either(self, other) if isinstance(other, Policy) else NotImplemented

    def __and__(self, other: Policy) -> Policy:
        return Both(self, other) if isinstance(other, Policy) else NotImplemented

    def __bool__(self) -> bool:
        raise InputError("combine policies with | and &, not with `or` and `and`")


class Pair(Policy):
    def __init__(self, first: Policy, second: Policy) -> None:
        self.first, self.second = first, second
        self.volatile = first.volatile or second.volatile

    def leaves(self) -> Iterator[Policy]:
        yield from self.first.leaves()
        yield from self.second.leaves()


class Either(Pair):
    def check(self, watch: Watch) -> str | None:
        return self.first.check(watch) or self.second.check(watch)

    def alternatives(self) -> Iterator[Policy]:
        yield from self.first.alternatives()
        yield from self.second.alternatives()

    def __repr__(self) -> str:
        return f"({self.first!r} | {self.second!r})"


class Both(Pair):
    def check(self, watch: Watch) -> str | None:
        first = self.first.check(watch)
        second = first and self.second.check(watch)
        return second and f"{first}, and {second}"

    def __repr__(self) -> str:
        return f"({self.first!r} & {self.second!r})"


@dataclass(frozen=True, repr=False)
class Limit(Policy):
    """A number that a run may reach. A journal stores it with the run."""

    amount: float
    kind: ClassVar[str]
    volatile = True

    def __post_init__(self) -> None:
        if not (isinstance(self.amount, int | float) and self.amount >= 0):
            raise InputError(f"{type(self).__name__}() needs a number, 0 or more: {self.amount!r}")

    def check(self, watch: Watch) -> str | None:
        return self.reason if self._used(watch) >= self.amount else None

    def _used(self, watch: Watch) -> float:
        used: float = getattr(watch.run.ledger.tally, self.kind)
        return used

    @property
    def reason(self) -> str:
        return f"{self!r}: the limit on {self.kind} was reached"

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.amount})"


class Steps(Limit):
    """Stops before a step that would be one too many. A step is one function's activation."""

    kind = "steps"

    def _used(self, watch: Watch) -> float:
        return watch.run.steps if watch.before_step else -1


class Calls(Limit):
    """Stops before a model call that would be one too many."""

    kind = "calls"


class Tokens(Limit):
    """Stops before a model call that could take the run past this many tokens."""

    kind = "tokens"


class Cost(Limit):
    """Stops before a model call that could take the run past this many US dollars."""

    kind = "cost"


class Seconds(Limit):
    """Stops after this much running time. Time spent suspended or dead does not count."""

    kind = "seconds"

    def _used(self, watch: Watch) -> float:
        return watch.run.elapsed()

    async def wait(self, watch: Watch) -> None:
        """Return once the run has had its time."""
        while (left := self.amount - watch.run.elapsed()) > 0:
            await anyio.sleep(max(left, 1e-6))


LIMITS = {limit.kind: limit for limit in (Steps, Calls, Tokens, Cost, Seconds)}


class Says(Policy):
    """Holds when a node has just said `phrase`, in a string or in a chat's last message.

    The phrase must stand alone as a line, as a sentence or after a colon, Markdown aside, and
    letter case counts. A compiled pattern is searched for as it is. `by` is a speaker or its name.
    """

    def __init__(self, phrase: str | re.Pattern[str], *, by: object = None) -> None:
        if isinstance(phrase, str) and not (phrase := phrase.strip()):
            raise InputError("Says() needs a phrase")
        self.phrase = phrase
        self.by = by if by is None or isinstance(by, str) else name_of(by)

    def check(self, watch: Watch) -> str | None:
        said = watch.said.get(self.by)
        if said is None:
            return None
        speaker, text = said
        phrase = self.phrase
        found = stands_alone(phrase, text) if isinstance(phrase, str) else phrase.search(text)
        return f"{self!r}: said by {speaker}" if found else None

    def __repr__(self) -> str:
        return f"Says({self.phrase!r}{'' if self.by is None else f', by={self.by!r}'})"


@dataclass(frozen=True)
class Repeats(Policy):
    """Holds when one node gives the same output `times` times in a row, or all say the same."""

    times: int

    def __post_init__(self) -> None:
        if not (isinstance(self.times, int) and self.times >= 2):
            raise InputError(f"Repeats() needs a whole number, 2 or more: {self.times!r}")

    def check(self, watch: Watch) -> str | None:
        return f"{self!r}: {watch.node} repeated it" if watch.streak >= self.times else None

    def __repr__(self) -> str:
        return f"Repeats({self.times})"


class When(Policy):
    """Holds when `predicate` is true of the latest output, at any depth."""

    def __init__(self, predicate: Callable[[Any], object]) -> None:
        if not callable(predicate) or is_async(predicate):
            raise InputError(f"When() needs a plain function, not {predicate!r}")
        self.predicate = predicate

    def check(self, watch: Watch) -> str | None:
        return f"{self!r}: true of the output of {watch.node}" if self in watch.true else None

    def __repr__(self) -> str:
        return f"When({name_of(self.predicate)})"


class Signal(Policy):
    """Holds once `set()` is called, from any task or thread, and until `clear()` is."""

    volatile = True

    def __init__(self, reason: str = "it was set") -> None:
        self._reason = reason
        self._set = False
        self._lock = threading.RLock()  # re-entrant, for a call from a signal handler
        self._waiters: set[Wakeup] = set()

    def set(self) -> None:
        """Stop the runs that watch this signal. Safe from any task or thread."""
        with self._lock:
            self._set = True
            for waiter in list(self._waiters):
                waiter.set()

    def clear(self) -> None:
        """Let later runs go on."""
        self._set = False

    def is_set(self) -> bool:
        """Whether `set` has been called since the last `clear`."""
        return self._set

    def check(self, watch: Watch) -> str | None:
        return f"{self!r}: {self._reason}" if self._set else None

    async def wait(self, watch: Watch) -> None:
        """Return once the signal is set."""
        while not self._set:
            wakeup = Wakeup()
            try:
                with self._lock:
                    self._waiters.add(wakeup)
                if not self._set:
                    await wakeup.wait()
            finally:
                with self._lock:
                    self._waiters.discard(wakeup)

    def __repr__(self) -> str:
        return "Signal()"


def split(until: Policy | None) -> tuple[dict[str, float], list[Policy]]:
    """The numeric limits that hold on their own, by kind, and all the other alternatives."""
    limits: dict[str, float] = {}
    rules: list[Policy] = []
    if until is not None:
        if not isinstance(until, Policy):
            raise InputError(f"until= takes a policy such as Steps(10) or When(fn), not {until!r}")
        for policy in until.alternatives():
            if isinstance(policy, Limit):
                limits[policy.kind] = min(policy.amount, limits.get(policy.kind, policy.amount))
            else:
                rules.append(policy)
    return limits, rules
