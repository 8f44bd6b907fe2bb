"""Brings a graph's run to where its records end, by applying their decisions in order."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from orchestrator.errors import JournalError
from orchestrator.journal.records import Record
from orchestrator.runtime.activation import Activation
from orchestrator.runtime.markers import DROP
from orchestrator.runtime.node import Node
from orchestrator.runtime.plan import ENTRY, QUIET, Edge, Plan
from orchestrator.runtime.router import Router


def find_node(plan: Plan, name: str) -> Node:
    if name in plan.by_name:
        return plan.by_name[name]
    # A container's default name lists its parts, and so changes when it gains one.
    kind, _, listed = name.removesuffix(")").partition("(")
    parts = set(listed.split(", "))
    grown = [
        node
        for node in plan.nodes
        if node.name.startswith(f"{kind}(")
        and parts <= set(node.name[len(kind) + 1 : -1].split(", "))
    ]
    if len(grown) == 1:
        return grown[0]
    raise misfit(plan, f"they name the node {name!r}, which it does not have")


def misfit(plan: Plan, problem: str) -> JournalError:
    return JournalError(
        f"graph {plan.name!r} no longer fits the run's records: {problem}; "
        "resume with a graph that does, or start a new run"
    )


class Restorer:
    """It follows the recorded targets, so nodes and edges may have been added since."""

    def __init__(self, router: Router, decode: Callable[[Any], Any]) -> None:
        self._router, self._plan, self._decode = router, router.plan, decode
        self._pending: dict[str, Activation] = {}
        self._late: dict[Edge, list[tuple[Activation, Activation]]] = {}

    def apply(self, records: Iterable[Record]) -> list[Activation]:
        router = self._router
        for record in records:
            activation = self._activation(record)
            if record["kind"] == "route":
                output = activation.message
            else:
                router.count += 1
                output = self._decode(record["output"])
                if output is not DROP:
                    router.last = output
            if "state" in record:
                activation.new_state = (self._decode(record["state"]),)
            activation.sends = [
                (find_node(self._plan, name), self._decode(message))
                for name, message in record.get("sends", ())
            ]
            edge = self._edge(activation, record, output) if "to" in record else None
            router.recall(activation, output, edge)
            self._hold(router.advance(activation, output, edge))
        return list(self._pending.values())

    def latecomers(self) -> list[Activation]:
        ready: list[Activation] = []
        for branches in self._late.values():
            for sender, branch in branches:
                self._router.deliver(sender, branch, ready)
        self._late.clear()
        return ready

    def _hold(self, ready: Iterable[Activation]) -> None:
        for activation in ready:
            self._pending[activation.key] = activation

    def _activation(self, record: Record) -> Activation:
        router, key = self._router, record["key"]
        node = find_node(self._plan, record["node"])
        if node is ENTRY:
            return router.entry()
        if node is QUIET:
            return router.quiet()
        if key not in self._pending:
            if join := next((join for join in router.slots if join.target is node), None):
                self._late.clear()  # it fired before the join had the sources that it lacks
                ready: list[Activation] = []
                router.fire(join, router.entry(), ready)
                self._hold(ready)
            else:
                self._hold(self.latecomers())
        activation = self._pending.pop(key, None)
        if activation is None or activation.node is not node:
            raise misfit(self._plan, f"nothing leads to their activation of {node.name!r}")
        return activation

    def _edge(self, sender: Activation, record: Record, output: Any) -> Edge:
        router, joining = self._router, record.get("join", False)
        targets = tuple(find_node(self._plan, name) for name in record["to"])
        edges = self._plan.routes[sender.node]
        likely = edges[record["edge"] : record["edge"] + 1]
        alike = [edge for edge in (*likely, *edges) if (edge.join is not None) == joining]
        if same := next((edge for edge in alike if edge.targets == targets), None):
            self._late.pop(same, None)
            return same
        if joining:
            raise misfit(
                self._plan, f"{sender.node.name!r} no longer joins into {record['to'][0]!r}"
            )
        wider = next((edge for edge in alike if set(edge.targets) >= set(targets)), None)
        if wider is not None:
            self._late[wider] = [
                (
                    sender,
                    Activation(router, added, output, router.branch_lane(sender, added.name), 0),
                )
                for added in wider.targets
                if added not in targets
            ]
        # The edge that stands in its place now has had this use, if it counts them.
        for successor in [wider] if wider else [e for e in likely if e.max is not None]:
            router.use(successor)
        return Edge(sender.node, targets)
