"""Where messages go in one run of one graph.

Nothing here waits. A live run and a resume both change the state only through `advance`, so the
records of a run, applied in order, rebuild its joins, mailboxes and counts exactly.
"""

from __future__ import annotations

import reprlib
from collections import deque
from copy import deepcopy
from typing import TYPE_CHECKING, Any

from orchestrator.errors import InputError, describe
from orchestrator.runtime.activation import Activation, Scope, label
from orchestrator.runtime.markers import DROP
from orchestrator.runtime.node import Node
from orchestrator.runtime.plan import BIN, ENTRY, EXIT, QUIET, Edge, Join, Plan
from orchestrator.runtime.signals import Failed
from orchestrator.runtime.signature import identity_of, name_of
from orchestrator.runtime.watch import Watch

if TYPE_CHECKING:
    from orchestrator.runtime.run import Run


class Mailbox:
    __slots__ = ("busy", "queue", "state")

    def __init__(self, state: Any) -> None:
        self.state = state
        self.busy = False
        self.queue: deque[Activation] = deque()


class Router(Scope):
    ordered = True
    finisher: str | None = None  # the node whose message reached END
    output: Any = None
    count = 0  # of this graph's own activations

    def __init__(
        self, plan: Plan, run: Run, parent: Activation | None, prefix: str, message: Any
    ) -> None:
        super().__init__(run, parent, prefix)
        self.plan = plan
        self.message = self.last = message
        self._routes = plan.routes
        self._uses: dict[Edge | Node, int] = {}  # of edges with max=, of joins by target, of IDLE
        self._state: dict[Any, Any] = {}  # mailboxes by actor, and watches by edge
        self.slots: dict[Join, dict[Node, tuple[Any, Any]]] = {}

    @property
    def graph(self) -> Router:
        return self

    def entry(self) -> Activation:
        return Activation(self, ENTRY, self.message, self.prefix, 0)

    def quiet(self) -> Activation:
        lane = f"{self.prefix}{label('idle', self.use(QUIET))}."
        return Activation(self, QUIET, None, lane, 0)

    def settle(self, activation: Activation, output: Any) -> list[Activation]:
        if output is DROP:
            return self.advance(activation, output, None)
        node = activation.node
        if node is not QUIET:
            self.last = output
        for edge in self._routes[node]:
            if edge.stateful and not self._is_open(edge, activation, output):
                continue
            when = edge.when
            try:
                if when is not None and not when(output):
                    continue
            except Exception as error:
                place = f"when= on the edge {node.name} -> {', '.join(edge.target_names)}"
                raise Failed(f"{place} failed: {describe(error)}", node.name, error) from error
            return self.advance(activation, output, edge)
        if node is QUIET or (output is None and not self._routes[node]):
            return self.advance(activation, DROP, None)
        raise Failed(self._unmatched(node, output), node.name)

    def advance(self, sender: Activation, output: Any, edge: Edge | None) -> list[Activation]:
        """Apply a finished activation's decisions, and give the activations that may now start."""
        sender.edge = edge
        if edge is not None and edge.direct is not None and not sender.sends:
            return [Activation(self, edge.direct, output, sender.lane, sender.hop + 1, sender.span)]
        ready: list[Activation] = []
        if sender.node.actor is not None:
            mailbox = self._mailbox(sender.node)
            if sender.new_state is not None:
                [mailbox.state] = sender.new_state
            mailbox.busy = False
            self._serve(mailbox, ready)
        deliveries = list(sender.sends)
        if edge is not None:
            if edge.max is not None:
                self.use(edge)
            if edge.join is None:
                deliveries += [(target, output) for target in edge.targets]
            else:
                self._fill(edge.join, sender, output, ready)
        for index, (target, message) in enumerate(deliveries):
            if len(deliveries) == 1:
                lane, hop = sender.lane, sender.hop + 1
            else:
                lane, hop = self.branch_lane(sender, index), 0
            self.deliver(sender, Activation(self, target, message, lane, hop, sender.span), ready)
        return ready

    def branch_lane(self, sender: Activation, branch: object) -> str:
        return f"{self.prefix}{label(sender.key, branch)}."

    def deliver(self, sender: Activation, arrival: Activation, ready: list[Activation]) -> None:
        target, name = arrival.node, sender.node.name
        if target is EXIT:
            if self.finisher is not None:
                raise Failed(
                    f"a second message reached END, from {name!r} after one from "
                    f"{self.finisher!r}; join the branches, or end one at DROP",
                    name,
                )
            self.finisher, self.output = name, arrival.message
        elif target.actor is not None:
            mailbox = self._mailbox(target)
            mailbox.queue.append(arrival)
            self._serve(mailbox, ready)
        elif target is not BIN:
            ready.append(arrival)

    def _mailbox(self, node: Node) -> Mailbox:
        if node not in self._state:
            assert node.actor is not None
            self._state[node] = Mailbox(deepcopy(node.actor.initial))
        mailbox: Mailbox = self._state[node]
        return mailbox

    def _serve(self, mailbox: Mailbox, ready: list[Activation]) -> None:
        if mailbox.queue and not mailbox.busy:
            mailbox.busy = True
            mailbox.queue[0].state = mailbox.state
            ready.append(mailbox.queue.popleft())

    def _fill(self, join: Join, sender: Activation, output: Any, ready: list[Activation]) -> None:
        slots = self.slots.setdefault(join, {})
        if sender.node in slots:
            name = sender.node.name
            raise Failed(
                f"{join.name} got a second message from {name!r} while it waited for "
                f"{self._lacking(join)}",
                name,
            )
        slots[sender.node] = output, sender.span
        if len(slots) == len(join.sources):
            self.fire(join, sender, ready)

    def fire(self, join: Join, sender: Activation, ready: list[Activation]) -> None:
        slots = self.slots.pop(join)
        outputs, spans = zip(*(slots[s] for s in join.sources if s in slots), strict=True)
        # Named by its lap, not by a sender, since which branch comes last is a matter of timing.
        lane = f"{self.prefix}{label('join', join.target.name, self.use(join.target))}."
        self.deliver(sender, Activation(self, join.target, outputs, lane, 0, list(spans)), ready)

    def use(self, what: Edge | Node) -> int:
        self._uses[what] = uses = self._uses.get(what, 0) + 1
        return uses

    def _is_open(self, edge: Edge, activation: Activation, output: Any) -> bool:
        if edge.max is not None and self._uses.get(edge, 0) >= edge.max:
            return False
        if edge.policy is None:
            return True
        recorder = self.run.recorder
        if recorder is not None and recorder.replay is not None and edge.policy.volatile:
            return recorder.replay.took(activation, edge)
        return self._watch(edge).matches(activation, output)

    def _watch(self, edge: Edge) -> Watch:
        if edge not in self._state:
            assert edge.policy is not None
            self._state[edge] = Watch(self.run, [edge.policy])
        watch: Watch = self._state[edge]
        return watch

    def recall(self, activation: Activation, output: Any, taken: Edge | None) -> None:
        """Show a recorded output to the policies that saw it when it was new."""
        for watch in self.run.watches if activation.node.leaf else ():
            watch.recall(activation, output)
        for edge in self._routes[activation.node]:
            if edge.policy is not None:
                self._watch(edge).recall(activation, output)
            if edge is taken:
                break

    def channel(self, sender: Activation, receiver: object) -> Node:
        plan = self.plan
        name = receiver if isinstance(receiver, str) else name_of(receiver)
        # By name as well, so that a node can name a function that the graph holds in a wrapper.
        target = plan.declared.get(identity_of(receiver)) or plan.by_name.get(name)
        if target is None or target not in plan.channels.get(sender.node, ()):
            raise InputError(
                f"there is no channel from {sender.node.name!r} to {name!r}; "
                f"declare it with g.channel({sender.node.name}, {name})"
            )
        return target

    def _unmatched(self, node: Node, output: Any) -> str:
        used_up = "".join(
            f"; the edge to {', '.join(edge.target_names)} has had its max={edge.max} uses"
            for edge in self._routes[node]
            if edge.max is not None and self._uses.get(edge, 0) >= edge.max
        )
        shown = f" {reprlib.repr(output)}" if isinstance(output, int | float | None) else ""
        return (
            f"no edge from {node.name!r} matched its {type(output).__name__} output{shown}"
            f"{used_up}; add a last edge without when=, or return DROP"
        )

    def _lacking(self, join: Join) -> str:
        return ", ".join(repr(s.name) for s in join.sources if s not in self.slots[join])

    def result(self) -> Any:
        """The message at END, once nothing runs or waits."""
        stalled = f"graph {self.plan.name!r} stalled"
        if self.slots:
            lacks = [f"{join.name} never got {self._lacking(join)}" for join in self.slots]
            target = next(iter(self.slots)).target.name
            raise Failed(f"{stalled}: {'; '.join(lacks)}", target, kind="stalled")
        if self.finisher is None:
            raise Failed(f"{stalled}: no message reached END", None, kind="stalled")
        return self.output
