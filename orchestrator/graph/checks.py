"""What `build()` refuses. Each check reports only what is sure to be wrong."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import TypeAlias

import networkx as nx

from orchestrator.graph.typefit import misfits
from orchestrator.runtime.node import Node
from orchestrator.runtime.plan import BIN, ENTRY, EXIT, QUIET, TERMINALS, Edge, Join, Plan

Vertex: TypeAlias = Node | Join | Edge


class Checks:
    """Works on a graph in which each join and each broadcast is a vertex of its own."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._graph = self._draw(bounded_too=True)

    def _draw(self, *, bounded_too: bool) -> nx.DiGraph[Vertex]:
        plan = self._plan
        graph: nx.DiGraph[Vertex] = nx.DiGraph()
        graph.add_nodes_from(plan.nodes)
        graph.add_edge(ENTRY, QUIET)
        for edge in plan.edges():
            if bounded_too or edge.max is None:
                via: Vertex = edge.join or (edge if len(edge.targets) > 1 else edge.source)
                if via is not edge.source:
                    graph.add_edge(edge.source, via)
                graph.add_edges_from((via, target) for target in edge.targets)
        for source, receivers in plan.channels.items():
            graph.add_edges_from((source, receiver) for receiver in receivers)
        return graph

    def problems(self) -> Iterator[str]:
        yield from self._names()
        yield from self._ways_in()
        yield from self._ways_out()
        yield from self._hidden_edges()
        for join in self._plan.joins():
            yield from self._join(join)
        yield from misfits(self._plan)

    def unbounded_loops(self) -> dict[Node, list[str]]:
        loops: dict[Node, list[str]] = {}
        bounded = any(edge.max is not None for edge in self._plan.edges())
        for cycle in _cycles(self._draw(bounded_too=False)) if bounded else self._all_cycles:
            members = self._nodes_in(cycle)
            names = [node.name for node in members]
            loops |= dict.fromkeys(members, names)
        for edge in self._plan.routes[QUIET]:
            if edge.max is None:
                loops.setdefault(edge.targets[0], ["IDLE", *edge.target_names])
        return loops

    @cached_property
    def _all_cycles(self) -> list[set[Vertex]]:
        return list(_cycles(self._graph))

    @cached_property
    def _order(self) -> dict[Vertex, int]:
        return {node: index for index, node in enumerate(self._plan.nodes)}

    def _nodes_in(self, vertices: set[Vertex]) -> list[Node]:
        found = sorted(self._order[vertex] for vertex in vertices if vertex in self._order)
        return [self._plan.nodes[index] for index in found]

    def _names(self) -> Iterator[str]:
        names = Counter(node.name for node in (*self._plan.nodes, *TERMINALS.values()))
        for name, count in names.items():
            if count > 1:
                yield (
                    f"{count} different nodes are named {name!r}; rename one with "
                    "node(..., name=), or, if they are meant to be one, make it once and reuse it"
                )

    @cached_property
    def _dominators(self) -> dict[Vertex, Vertex]:
        """For each reachable vertex, the nearest one that every path to it passes."""
        return {**nx.immediate_dominators(self._graph, ENTRY), ENTRY: ENTRY}

    def _ways_in(self) -> Iterator[str]:
        if not self._plan.routes[ENTRY]:
            yield "nothing leaves START; add g.edge(START, first_node)"
            return
        reached = nx.descendants(self._graph, ENTRY)
        for node in self._plan.nodes:
            if node not in reached:
                yield f"node {node.name!r} is unreachable from START; add an edge or remove it"

    def _ways_out(self) -> Iterator[str]:
        plan, graph = self._plan, self._graph
        for node in plan.nodes:
            if not graph.out_degree(node):
                yield f"node {node.name!r} is a dead end; add an edge to a node, END or DROP"
        for cycle in self._all_cycles:
            leaves = any(after not in cycle for vertex in cycle for after in graph[vertex])
            if not leaves and cycle.isdisjoint(plan.channels):
                names = ", ".join(repr(node.name) for node in self._nodes_in(cycle))
                yield f"the cycle through {names} has no way out; add an edge from it to END"

    def _hidden_edges(self) -> Iterator[str]:
        for source, edges in self._plan.routes.items():
            first = next((edge for edge in edges if edge.unconditional), None)
            if first is not None:
                for edge in edges[edges.index(first) + 1 :]:
                    yield (
                        f"the edge from {source.name!r} to {_where(edge)} is hidden by the earlier "
                        f"unconditional one to {_where(first)}; give that one when= or max=, "
                        "declare it last, or use broadcast() to take both"
                    )

    def _join(self, join: Join) -> Iterator[str]:
        if not self._plan.routes[ENTRY]:
            return
        if missing := [source for source in join.sources if not self._can_precede(source, join)]:
            names = ", ".join(repr(node.name) for node in missing)
            yield f"{join.name} can never fill, as {names} cannot run before it; add a path there"
        elif self._most_branches(join) < len(join.sources):
            yield (
                f"{join.name} can never fill, as its sources are alternatives that never all run; "
                "start them with broadcast(), or replace the join with plain edges"
            )
        elif isinstance(fork := self._dominators[join], Edge) and fork in self._reach(fork, join):
            yield (
                f"{join.name} could mix laps, as the broadcast from {fork.source.name!r} can "
                "happen again without passing it; lead the loop back from after the join"
            )

    def _can_precede(self, source: Vertex, join: Join) -> bool:
        """Whether some path from START reaches one of a join's sources without passing the join."""
        dominators = self._dominators
        if source not in dominators:
            return False
        while source is not join and source is not dominators[join]:
            source = dominators[source]
        return source is not join

    def _reach(self, start: Vertex, without: Join) -> set[Vertex]:
        """What a message can reach after `start`, if it may not pass `without`."""
        successors = self._successors
        reached: set[Vertex] = set()
        arrivals: Counter[Join] = Counter()
        frontier = [start]
        while frontier:
            for vertex in successors[frontier.pop()]:
                if vertex in reached or vertex is without:
                    continue
                if isinstance(vertex, Join):
                    arrivals[vertex] += 1
                    if arrivals[vertex] < len(vertex.sources):
                        continue
                reached.add(vertex)
                frontier.append(vertex)
        return reached

    @cached_property
    def _successors(self) -> dict[Vertex, list[Vertex]]:
        return {vertex: list(after) for vertex, after in self._graph.adjacency()}

    def _most_branches(self, join: Join) -> float:
        """An upper bound on the messages that can be on their way to a join's first firing."""
        fork = self._dominators[join]
        if isinstance(fork, Edge) and len(fork.targets) >= len(join.sources):
            return len(fork.targets)
        others: nx.DiGraph[Vertex] = self._graph.subgraph(self._graph.nodes - {join})
        upstream: set[Vertex] = set().union(
            *nx.bfs_layers(others.reverse(copy=False), list(join.sources))
        )
        forks = [vertex for vertex in upstream if isinstance(vertex, Edge)]
        looping = set().union(*_cycles(others.subgraph(upstream)))
        unbounded = QUIET in upstream or not upstream.isdisjoint(self._plan.channels)
        if unbounded or not looping.isdisjoint(forks):
            return float("inf")
        branches = 1 + sum(sum(t in upstream for t in edge.targets) - 1 for edge in forks)
        while fork is not ENTRY:  # an earlier join that must be passed takes its share
            if isinstance(fork, Join):
                branches -= len(fork.sources) - 1
            fork = self._dominators[fork]
        return branches


def _cycles(graph: nx.DiGraph[Vertex]) -> Iterator[set[Vertex]]:
    for component in nx.strongly_connected_components(graph):
        member = next(iter(component))
        if (len(component) > 1 or graph.has_edge(member, member)) and member not in (EXIT, BIN):
            yield component


def _where(edge: Edge) -> str:
    return edge.join.name if edge.join else ", ".join(map(repr, edge.target_names))
