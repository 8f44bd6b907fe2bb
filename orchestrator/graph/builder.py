"""Declaring a graph."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, Generic, TypeAlias, overload

from orchestrator.errors import GraphError, InputError
from orchestrator.flow import Flow
from orchestrator.runtime.crew import check_count
from orchestrator.runtime.markers import Marker
from orchestrator.runtime.node import AsyncBody, Gives, In, Node, NodeLike, PlainBody, as_node
from orchestrator.runtime.plan import BIN, ENTRY, EXIT, QUIET, TERMINALS, Edge, Join, Plan
from orchestrator.runtime.policies import Policy
from orchestrator.runtime.result import Out
from orchestrator.runtime.signature import identity_of, is_async, name_of

Point: TypeAlias = NodeLike | Marker
Condition: TypeAlias = Callable[[Any], object] | Policy


class Graph(Generic[In, Out]):
    """Nodes joined by edges. `Graph[In, Out]` gives its flow those types.

    If some cycle has no `max=` edge, a run fails after `max_steps` activations of this graph's
    own nodes. `None`, or `Steps` in `until`, replaces that cap.
    """

    def __init__(self, name: str, max_steps: int | None = 1000) -> None:
        if not isinstance(name, str):
            raise InputError(
                f'Graph() takes a name, not {name!r}; give types as Graph[In, Out]("name")'
            )
        check_count("max_steps", max_steps)
        self.name, self.max_steps = name, max_steps
        self._declared: dict[Hashable, Node] = {}
        self._bodies: list[object] = []  # kept alive, since `_declared` goes by their ids
        self._edges: list[Edge] = []
        self._channels: dict[Node, dict[Node, None]] = {}
        self._problems: list[str] = []

    @overload
    def edge(
        self,
        src: Marker,
        dst: Point,
        *,
        when: Condition | None = None,
        max: int | None = None,
        label: str | None = None,
    ) -> None: ...
    @overload
    def edge(
        self,
        src: AsyncBody[Gives],
        dst: Point,
        *,
        when: Callable[[Gives], object] | Policy | None = None,
        max: int | None = None,
        label: str | None = None,
    ) -> None: ...
    @overload
    def edge(
        self,
        src: PlainBody[Gives],
        dst: Point,
        *,
        when: Callable[[Gives], object] | Policy | None = None,
        max: int | None = None,
        label: str | None = None,
    ) -> None: ...
    def edge(
        self,
        src: Point,
        dst: Point,
        *,
        when: Condition | None = None,
        max: int | None = None,
        label: str | None = None,
    ) -> None:
        """An output takes the first of its node's edges that matches, in declared order.

        `when` is a predicate on the message, or a policy. After `max` uses in one run of this
        graph the edge is skipped. `label` is for drawings.
        """
        self.broadcast(src, [dst], when=when, max=max, label=label)

    def path(self, *points: Point) -> None:
        """Plain edges in a row."""
        if len(points) < 2:
            self._problems.append("path() needs at least two nodes, as in g.path(START, a, END)")
        for src, dst in pairwise(points):
            self.broadcast(src, [dst])

    def broadcast(
        self,
        src: Point,
        dsts: Sequence[Point],
        *,
        when: Condition | None = None,
        max: int | None = None,
        label: str | None = None,
    ) -> None:
        """One edge with several targets, which all get the message at once."""
        source, targets = self._source(src), tuple(map(self._target, dsts))
        place = f"the edge from {source.name!r}"
        if not targets:
            self._problems.append(f"{place} has no targets; name at least one, or DROP")
            return
        if max is not None and not (isinstance(max, int) and max >= 0):
            self._problems.append(f"{place} has max={max!r}; give a whole number, 0 or more")
        if isinstance(when, Policy):
            self._edges.append(Edge(source, targets, None, when, max, label))
            return
        if when is not None and (not callable(when) or is_async(when)):
            self._problems.append(
                f"{place} has when={name_of(when) if callable(when) else repr(when)}; give a plain "
                "(not async) predicate or a policy, such as Says(phrase)"
            )
        self._edges.append(Edge(source, targets, when, None, max, label))

    def join(self, srcs: Sequence[Point], dst: Point) -> None:
        """`dst` gets a tuple of the outputs of `srcs`, once all have come.

        For each source the join is an edge without a condition, so declare its other edges first.
        """
        join = Join(tuple(map(self._source, srcs)), self._target(dst))
        if not srcs or len(set(join.sources)) < len(srcs):
            self._problems.append(f"{join.name} can never fill; name each source once")
        for source in dict.fromkeys(join.sources):
            self._edges.append(Edge(source, (join.target,), join=join))

    def channel(self, src: Point, dst: Point) -> None:
        """Let `src` call `ctx.send(dst, message)`."""
        source = self._source(src)
        if source in (ENTRY, QUIET):
            self._problems.append(f"{source.name} cannot send on a channel; use an edge")
        self._channels.setdefault(source, {})[self._target(dst)] = None

    def build(self, *, types: Iterable[Any] = ()) -> Flow[In, Out]:
        """Check the graph and compile it. Raises one `GraphError` that lists every problem.

        `types` are classes that a journal must store and that no annotation names.
        """
        from orchestrator.graph.checks import Checks

        nodes = list(self._declared.values())
        routes: dict[Node, list[Edge]] = {node: [] for node in (ENTRY, QUIET, *nodes)}
        for edge in self._edges:
            routes.setdefault(edge.source, []).append(replace(edge))
        channels = {source: dict(targets) for source, targets in self._channels.items()}
        plan = Plan(self.name, self.max_steps, nodes, routes, channels, dict(self._declared))
        checks = Checks(plan)
        if problems := [*self._problems, *checks.problems()]:
            raise GraphError(self.name, list(dict.fromkeys(problems)))
        plan.loops = checks.unbounded_loops()
        return Flow(plan, types)

    def _source(self, point: Point) -> Node:
        node = self._node(point)
        if node in (EXIT, BIN):
            self._problems.append(f"nothing can leave {node.name}; remove that edge")
        return node

    def _target(self, point: Point) -> Node:
        node = self._node(point)
        if node in (ENTRY, QUIET):
            self._problems.append(f"nothing can lead to {node.name}; lead to a node instead")
        return node

    def _node(self, point: Point) -> Node:
        if isinstance(point, Marker):
            return TERMINALS[point]
        identity = identity_of(point)
        if identity not in self._declared:
            try:
                node = as_node(point)
            except InputError as error:
                self._problems.append(str(error))
                node = Node(point if isinstance(point, str) else name_of(point))
            self._declared[identity] = node
            self._bodies.append(point)
        return self._declared[identity]
