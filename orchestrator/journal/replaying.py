"""Runs a flow's code against a stored run: the records give timing and effects, and check the rest.

An activation that was cut off has no record. Its branch ends there as if it had suspended, so a
run that stopped early is checked as far as it went.
"""

from __future__ import annotations

import reprlib
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable
from typing import Any

import anyio

from orchestrator.errors import JournalError, describe
from orchestrator.journal.encoding import digest_of
from orchestrator.journal.history import History
from orchestrator.journal.recorded_errors import read_error
from orchestrator.journal.recording import Recording
from orchestrator.journal.records import Log, Record
from orchestrator.runtime.activation import Activation, Scope
from orchestrator.runtime.plan import Edge
from orchestrator.runtime.recorder import Progress, Timing
from orchestrator.runtime.result import Result, Stop
from orchestrator.runtime.router import Router
from orchestrator.runtime.run import Run
from orchestrator.runtime.signals import Failed, Halt, Suspended, own_error

_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 200


class Difference(JournalError):
    """What a replay found."""


class Turns:
    """Lets one scope's activations finish in their recorded order."""

    def __init__(self, keys: list[str]) -> None:
        self._left = dict.fromkeys(keys)
        self._order = deque(keys)
        self._events: defaultdict[str | None, anyio.Event] = defaultdict(anyio.Event)

    async def wait(self, key: str | None) -> None:
        """Until `key` is next, or with None until all have finished."""
        if self._order and self._order[0] != key:
            await self._events[key].wait()

    def done(self, key: str) -> None:
        self._left.pop(key, None)
        while self._order and self._order[0] not in self._left:
            self._order.popleft()
        if event := self._events.pop(self._order[0] if self._order else None, None):
            event.set()


class Replaying(Recording):
    @property
    def replay(self) -> Timing:
        return self

    def __init__(self, run: Run, log: Log, history: History) -> None:
        super().__init__(run, log, history)
        self._turns: dict[str, Turns] = {}
        self._unused: defaultdict[str, dict[int, Record]] = defaultdict(dict)
        for outcomes in history.effects.values():
            for outcome in outcomes:
                self._unused[outcome["key"]][id(outcome)] = outcome

    def _differs(self, activation: Activation | None, problem: str) -> Halt:
        node = None if activation is None else activation.node.name
        place = "" if activation is None else f" at node {node!r} (activation {activation.key})"
        reason = f"the replay of run {self._owner.id!r} differs{place}: {problem}"
        return self._owner.halt(Stop("failed", reason, node), Difference(problem))

    def _fault(self, activation: Activation | None, doing: str, error: JournalError) -> Halt:
        return self._differs(activation, str(error))

    async def commit(self, activation: Activation) -> None:
        self._log.take()

    async def begin(self, run: Run) -> None:
        pass

    async def end(self, run: Run, result: Result[Any]) -> None:
        pass

    def progress(self, run: Run) -> Progress:
        return Progress(usage=super().progress(run).usage)

    def outcome(self, run: Run) -> Result[Any] | None:
        return super().outcome(run) if run.prefix else None

    def restore(self, router: Router) -> None:
        if records := self.history.scopes.get(router.prefix):
            with self._halting(router.parent, ""):
                self._check_input(router, next(iter(records.values())))

    def restore_items(self, scope: Scope, children: list[Activation]) -> list[Activation]:
        self._check_items(scope, children)
        if self.history.scopes.get(scope.prefix, {}).keys() - {child.key for child in children}:
            raise self._differs(scope.parent, "it has fewer items or parts than were recorded")
        return children

    def _last_part(self, activation: Activation | None) -> int:
        """The part of the run in which an activation last ran. Only that try is replayed."""
        while activation is not None:
            if (step := self.history.steps.get(activation.key)) is not None:
                return int(step["part"])
            activation = activation.scope.parent
        return len(self.history.parts)

    def _failure(self, activation: Activation) -> Record | None:
        failure = self.history.failures.get(activation.key)
        return failure if failure and failure["part"] == self._last_part(activation) else None

    def _ended(self, activation: Activation) -> bool:
        return activation.key in self.history.steps or self._failure(activation) is not None

    def _turns_of(self, scope: Scope) -> Turns:
        if scope.prefix not in self._turns:
            self._turns[scope.prefix] = Turns(list(self.history.scopes.get(scope.prefix, ())))
        return self._turns[scope.prefix]

    def starting(self, activation: Activation) -> None:
        if not (self._ended(activation) or activation.key in self.history.containing):
            raise Suspended
        super().starting(activation)

    def _first_attempt(self, activation: Activation, retries: list[Record]) -> int:
        part = self._last_part(activation)
        return max((retry["attempt"] for retry in retries if retry["part"] < part), default=0)

    def timed_out(self, activation: Activation) -> bool:
        this_try = self._last_part(activation), activation.attempt
        timeouts = self.history.timeouts.get(activation.key, ())
        return any((timeout["part"], timeout["attempt"]) == this_try for timeout in timeouts)

    def took(self, activation: Activation, edge: Edge) -> bool:
        record = self.history.scopes.get(activation.scope.prefix, {}).get(activation.key, {})
        return record.get("edge") == activation.scope.graph.plan.routes[edge.source].index(edge)

    async def await_turn(self, activation: Activation) -> None:
        if not self._ended(activation):
            raise Suspended
        if activation.key not in self.history.steps:
            await self._turns_of(activation.scope).wait(None)
        elif activation.scope.ordered:
            await self._turns_of(activation.scope).wait(activation.key)

    def decided(self, terminal: Activation) -> None:
        record = self.history.scopes.get(terminal.scope.prefix, {}).get(terminal.key)
        if record is not None:
            self._compare(terminal, record, self._route(terminal))
            self._turns_of(terminal.scope).done(terminal.key)

    def finished(self, activation: Activation, output: Any) -> None:
        key, record = activation.key, self.history.steps.get(activation.key)
        if record is None:
            raise self._differs(activation, "it failed when it was recorded, and now returns")
        with self._halting(activation, ""):
            self._compare(
                activation, record, self._decisions(activation, output, self._encoder), output
            )
        if key not in self.history.timeouts:
            for effect in self._unused.pop(key, {}).values():
                made = effect["part"] == record["part"] and "result" in effect
                if made and not effect.get("inner"):
                    raise self._differs(
                        activation, f"it no longer has the effect {effect['name']!r}"
                    )
        self._turns_of(activation.scope).done(key)

    def _compare(
        self, activation: Activation, record: Record, now: Record, output: Any = None
    ) -> None:
        if record["node"] != activation.node.name:
            raise self._differs(activation, f"the recorded node is {record['node']!r}")
        sends = [[to.name, message] for to, message in activation.sends] or None
        state = None if activation.new_state is None else activation.new_state[0]
        values = {"output": output, "sends": sends, "state": state, "to": now.get("to")}
        for field, value in values.items():
            if digest_of(now.get(field)) == digest_of(record.get(field)):
                continue
            recorded = record.get("to") if field == "to" else self.decode(record.get(field))
            if type(recorded) is not type(value) or recorded != value:
                what = "targets" if field == "to" else field
                raise self._differs(
                    activation,
                    f"it has the {what} {_brief.repr(value)}, not {_brief.repr(recorded)}",
                )

    async def interrupted(self, activation: Activation, error: BaseException) -> None:
        if not isinstance(error, Failed | Suspended):
            return
        if not self._ended(activation):
            if isinstance(error, Failed):
                raise Suspended
            return
        if isinstance(error, Suspended):
            asked = f" ({error.questions[0].prompt!r})" if error.questions else ""
            raise self._differs(
                activation, f"it does or asks something that was not recorded{asked}"
            )
        failure, cause = self._failure(activation), own_error(error)
        if (
            activation.key in self.history.steps
            or not failure
            or failure["error"] != type(cause).__name__
        ):
            raise self._differs(activation, f"it now fails with {describe(cause)}")
        await self._turns_of(activation.scope).wait(None)

    async def effect(
        self,
        activation: Activation,
        effect_id: str,
        name: str,
        call: Callable[[], Awaitable[Any]],
        result_type: Any,
        accept: Callable[[Any], object] | None,
    ) -> Any:
        outcome = self._next_outcome(activation, effect_id)
        if (outcome is None or "cancelled" in outcome) and not self._ended(activation):
            raise Suspended
        if outcome is None:
            raise self._differs(
                activation, f"its effect {name!r} was not recorded with this request"
            )
        if "cancelled" in outcome:  # by the node itself, which will now do so again
            await anyio.sleep_forever()
        if "error" in outcome:
            raise read_error(outcome["error"])
        with self._halting(activation, ""):
            result = self._knowing(result_type).decode(outcome["result"])
        if accept is not None:
            accept(result)
        return result

    def _next_outcome(self, activation: Activation, effect_id: str) -> Record | None:
        part, unused = self._last_part(activation), self._unused[activation.key]
        outcomes = self.history.effects.get(effect_id, [])
        timed_out = activation.key in self.history.timeouts  # those tries are not run again
        for outcome in outcomes:
            skipped = timed_out and "cancelled" in outcome
            if outcome["part"] == part and not skipped and unused.pop(id(outcome), None):
                return outcome
        usable = [it for it in outcomes if "result" in it and not it.get("rejected")]
        return usable[-1] if usable else None
