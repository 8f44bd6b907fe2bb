"""Records a live run, and gives it back what it had done before."""

from __future__ import annotations

import math
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from copy import copy
from dataclasses import asdict
from itertools import count
from typing import Any, Self

import anyio

from orchestrator.errors import JournalError, describe
from orchestrator.journal.classes import Classes
from orchestrator.journal.decoding import Decoder
from orchestrator.journal.encoding import Encoder, fingerprint
from orchestrator.journal.history import History, read_stop, write_stop
from orchestrator.journal.recorded_errors import write_error
from orchestrator.journal.records import Log, Record
from orchestrator.journal.restoring import Restorer, find_node
from orchestrator.runtime.activation import Activation, Scope
from orchestrator.runtime.plan import ENTRY
from orchestrator.runtime.question import Question
from orchestrator.runtime.recorder import Progress, Timing
from orchestrator.runtime.result import Failure, Result, Stop
from orchestrator.runtime.router import Router
from orchestrator.runtime.run import Run
from orchestrator.runtime.signals import Failed, Halt, Suspended, asyncio_task, own_error
from orchestrator.runtime.usage import Usage

_IN_EFFECT_OF: ContextVar[Activation | None] = ContextVar("in effect of", default=None)


def write_limits(limits: Mapping[str, float]) -> Record:
    return {kind: amount if math.isfinite(amount) else "inf" for kind, amount in limits.items()}


class Recording:
    @property
    def replay(self) -> Timing | None:
        return None

    def __init__(self, run: Run, log: Log, history: History) -> None:
        self._owner, self._log, self.history = run, log, history
        self._tickets = count(history.size)
        self._restorers: dict[str, Restorer] = {}
        self._decoder = Decoder(log.definitions.stored)
        self._know(Classes(run.flow))
        self.answers = history.answers

    def _know(self, classes: Classes) -> None:
        self._classes = classes
        self._encoder = Encoder(classes, self._log.definitions)
        self._decoder = self._decoder.knowing(classes)
        self._typed: dict[int, tuple[Any, Self]] = {}

    def _knowing(self, root: Any) -> Self:
        """A recorder of the same run that also knows the classes of a flow or an annotation."""
        if root is None:
            return self
        if id(root) not in self._typed:
            wider = copy(self)
            wider._know(Classes(root, self._classes))
            self._typed[id(root)] = root, wider
        return self._typed[id(root)][1]

    def nested(self, run: Run) -> Self:
        return self._knowing(run.flow)

    def decode(self, form: Any) -> Any:
        return self._decoder.decode(form)

    def _fault(self, activation: Activation | None, doing: str, error: JournalError) -> Halt:
        node = None if activation is None else activation.node.name
        reason = f"{'the run' if node is None else f'node {node!r}'} failed: {doing}: {error}"
        return self._owner.halt(Stop("failed", reason, node), error)

    @contextmanager
    def _halting(self, activation: Activation | None, doing: str) -> Iterator[None]:
        try:
            yield
        except JournalError as error:
            raise self._fault(activation, doing, error) from None

    def _note(self, kind: str, activation: Activation, **fields: Any) -> None:
        self._log.note({"kind": kind, "key": activation.key, **fields})

    async def commit(self, activation: Activation) -> None:
        try:
            await self._log.commit()
        except JournalError as error:
            raise self._fault(activation, "its work cannot be saved", error) from None

    async def confirm(self, activation: Activation) -> None:
        if self.replay is None and not self._log.is_held:
            await self.commit(activation)

    def fingerprint(self, activation: Activation, value: Any) -> str:
        with self._halting(activation, "a value that identifies its work cannot be stored"):
            return fingerprint(value)

    # The run

    def progress(self, run: Run) -> Progress:
        return self.history.progress(run.prefix)

    def outcome(self, run: Run) -> Result[Any] | None:
        end = self.history.ends.get(run.prefix)
        # A nested run that stopped has given its caller a result; a whole run is there to go on.
        if end is None or end["stop"]["kind"] != ("stopped" if run.prefix else "completed"):
            return None
        with self._halting(run.caller, "its result cannot be read"):
            return self.result_at(run, end)

    def result_at(self, run: Run, end: Record) -> Result[Any]:
        last = self.decode(end.get("last"))
        output = self.decode(end["output"]) if "output" in end else last
        progress = self.history.progress(run.prefix)
        steps, trace_id = end.get("steps", progress.steps), end.get("trace")
        return Result(run.id, read_stop(end), last, progress.usage, steps, trace_id, output)

    async def begin(self, run: Run) -> None:
        if run is not self._owner:
            return
        part = {"kind": "part", "time": time.time(), "limits": write_limits(run.limits)}
        if not run.capped:
            part["uncapped"] = True
        if run.tracer is not None:
            part["span"] = run.tracer.trace_id, run.tracer.span_id
        if self.history.parts and (graph := run.flow.topology()) != self.history.topology:
            part["graph"] = graph
        self._log.note(part)
        if self.history.parts:
            with self._halting(None, "it cannot be saved"):
                await self._log.commit(("running", ""))

    async def end(self, run: Run, result: Result[Any]) -> None:
        stop, whole = result.stop, run is self._owner
        if self._log.released or (not whole and stop.kind == "completed"):
            return
        end = {"kind": "end", "key": run.prefix, "stop": write_stop(stop), "steps": result.steps}
        end |= {"seconds": run.elapsed(), "trace": result.trace_id}
        with suppress(JournalError):  # the run has failed for this already
            end["last"] = self._encoder.encode(result.last)
        if stop.kind == "completed" and result.output is not result.last:
            end["output"] = self._encoder.encode(result.output)
        self._log.note(end)
        if whole:
            await self._log.commit((stop.kind, stop.reason), release=True)

    # Going on from the records

    def restore(self, router: Router) -> list[Activation] | None:
        records = self.history.scopes.get(router.prefix)
        if not records:
            return None
        with self._halting(router.parent, "it cannot resume"):
            self._check_input(router, next(iter(records.values())))
            restorer = self._restorers[router.prefix] = Restorer(router, self.decode)
            try:
                return restorer.apply(records.values())
            except (Failed, KeyError, TypeError, ValueError) as error:
                raise JournalError(f"its records do not fit: {describe(error)}") from error

    def _check_input(self, router: Router, route: Record) -> None:
        if "input" in route and route["input"] != fingerprint(router.message):
            raise JournalError("its input is not the one that its records were made from")

    def latecomers(self, router: Router) -> list[Activation]:
        restorer = self._restorers.pop(router.prefix, None)
        return [] if restorer is None else restorer.latecomers()

    def has_begun(self, activation: Activation) -> bool:
        return self.replay is None and activation.key in self.history.touched

    def restore_items(self, scope: Scope, children: list[Activation]) -> list[Activation]:
        self._check_items(scope, children)
        records = self.history.scopes.get(scope.prefix)
        if not records:
            return children
        assert scope.parent is not None
        failed_in = self.history.failures.get(scope.parent.key, {}).get("part", -1)
        waiting = {child.key: child for child in children}
        with self._halting(scope.parent, "it cannot resume"):
            for key, record in records.items():
                if key not in waiting:
                    continue
                output = self.decode(record["output"])
                if isinstance(output, Failure) and record["part"] <= failed_in:
                    continue  # the container failed on it, and could otherwise never go on
                child = waiting.pop(key)
                child.sends = [
                    (find_node(scope.graph.plan, name), self.decode(message))
                    for name, message in record.get("sends", ())
                ]
                scope.settle(child, output)
        return list(waiting.values())

    def _check_items(self, scope: Scope, children: list[Activation]) -> None:
        assert scope.parent is not None
        shared = bool(children) and children[0].lane != scope.prefix  # all have the one message
        with self._halting(scope.parent, "an item cannot be stored"):
            inputs = [fingerprint(child.message) for child in children[: 1 if shared else None]]
        recorded = self.history.inputs.get(scope.prefix)
        if inputs == recorded:
            return
        for index, child in enumerate(children if recorded else ()):
            at = slice(0, 1) if shared else slice(index, index + 1)
            if recorded and child.key in self.history.touched and inputs[at] != recorded[at]:
                which = "its input" if shared else f"item {index}"
                problem = JournalError(f"{which} is not the one that its records were made from")
                raise self._fault(scope.parent, "it cannot resume", problem)
        self._log.note({"kind": "items", "key": scope.prefix, "inputs": inputs})

    # Activations

    def starting(self, activation: Activation) -> None:
        history, activation.task = self.history, asyncio_task()
        if history.retries and (retries := history.retries.get(activation.key)):
            activation.attempt = self._first_attempt(activation, retries)
        if history.edits and activation.key in history.edits:
            with self._halting(activation, "its edited message cannot be read"):
                activation.message = self.decode(history.edits[activation.key])

    def _first_attempt(self, activation: Activation, retries: list[Record]) -> int:
        return int(retries[-1]["attempt"])

    def decided(self, terminal: Activation) -> None:
        route = {"node": terminal.node.name, **self._route(terminal)}
        scope = terminal.scope
        if terminal.node is ENTRY and scope.parent is not None and scope.prefix != scope.run.prefix:
            route["input"] = self.fingerprint(scope.parent, terminal.message)
        self._note("route", terminal, **route)

    def _route(self, activation: Activation) -> Record:
        edge = activation.edge
        if edge is None:
            return {}
        index = activation.scope.graph.plan.routes[edge.source].index(edge)
        route: Record = {"to": edge.target_names, "edge": index}
        return route if edge.join is None else route | {"join": True}

    def _decisions(self, activation: Activation, output: Any, encoder: Encoder) -> Record:
        decisions = {"output": encoder.encode(output), **self._route(activation)}
        if activation.sends:
            decisions["sends"] = [[to.name, encoder.encode(sent)] for to, sent in activation.sends]
        if activation.new_state is not None:
            decisions["state"] = encoder.encode(*activation.new_state)
        return decisions

    def finished(self, activation: Activation, output: Any) -> None:
        node, started = activation.node, activation.started
        try:
            step = {"kind": "step", "key": activation.key, "node": node.name}
            record: Record = step | self._decisions(activation, output, self._encoder)
            record["time"], record["seconds"] = round(started, 6), round(time.time() - started, 6)
            if not node.leaf:
                record["container"] = True
            self._log.note(record)
        except JournalError as error:
            raise self._fault(activation, "its output cannot be stored", error) from None

    def retrying(self, activation: Activation) -> None:
        self._note("retry", activation, attempt=activation.attempt)

    def note_timeout(self, activation: Activation) -> None:
        self._note("timeout", activation, attempt=activation.attempt)

    async def interrupted(self, activation: Activation, error: BaseException) -> None:
        if isinstance(error, Failed):
            kind = type(own_error(error)).__name__
            self._note(
                "fail", activation, node=activation.node.name, error=kind, time=activation.started
            )

    # What nodes do

    async def effect(
        self,
        activation: Activation,
        effect_id: str,
        name: str,
        call: Callable[[], Awaitable[Any]],
        result_type: Any,
        accept: Callable[[Any], object] | None,
    ) -> Any:
        typed = self._knowing(result_type)
        earlier = self.history.effects.get(effect_id)
        if earlier and "result" in earlier[-1] and not earlier[-1].get("rejected"):
            with self._halting(activation, f"the result of its effect {name!r} cannot be read"):
                result = typed.decode(earlier[-1]["result"])
            if _objection(accept, result) is None:
                return result
        await self.confirm(activation)
        record: Record = {"id": effect_id, "name": name}
        if _IN_EFFECT_OF.get() is activation:
            record["inner"] = True
        token = _IN_EFFECT_OF.set(activation)
        try:
            result = await call()
        except Exception as error:
            self._note("effect", activation, **record, error=write_error(error))
            await self.commit(activation)
            raise
        except BaseException as error:
            if not isinstance(error, Halt | Suspended):
                self._note("effect", activation, **record, cancelled=True)
            raise
        finally:
            _IN_EFFECT_OF.reset(token)
        with self._halting(activation, f"the result of its effect {name!r} cannot be stored"):
            record["result"] = typed._encoder.encode(result)
            if (objection := _objection(accept, result)) is not None:
                record["rejected"] = True
            self._note("effect", activation, **record)
        with anyio.CancelScope(shield=True):  # after a time-out here, a retry would do it again
            await self.commit(activation)
        if objection is not None:
            raise objection
        return result

    def reserved(self, activation: Activation, model: str, usage: Usage) -> int:
        ticket = next(self._tickets)
        self.charged(activation, model, usage, ticket)
        return ticket

    def charged(
        self, activation: Activation, model: str, usage: Usage | None, ticket: int | None
    ) -> None:
        if usage is not None or ticket is not None:
            counts = usage and {k: v for k, v in usage.as_dict().items() if v and k != "tokens"}
            more = {} if ticket is None else {"ticket": ticket}
            self._note(
                "spend", activation, node=activation.node.name, model=model, usage=counts, **more
            )

    def asked(self, activation: Activation, question: Question) -> None:
        self._note("question", activation, question=asdict(question))

    def answered(self, question_id: str, answer: Any) -> None:
        self.answers[question_id] = answer
        self._log.note({"kind": "answer", "id": question_id, "answer": answer})


def _objection(accept: Callable[[Any], object] | None, result: Any) -> Exception | None:
    try:
        if accept is not None:
            accept(result)
    except Exception as error:
        return error
    return None
