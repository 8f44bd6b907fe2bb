"""A graph's routing tables, compiled once and shared by all its runs."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from orchestrator.runtime.markers import DROP, END, IDLE, START, Marker
from orchestrator.runtime.node import Node
from orchestrator.runtime.policies import Policy

TERMINALS: Mapping[Marker, Node] = {marker: Node(marker.name) for marker in Marker}
ENTRY, EXIT, BIN, QUIET = (TERMINALS[marker] for marker in (START, END, DROP, IDLE))


@dataclass(frozen=True, eq=False)
class Join:
    sources: tuple[Node, ...]
    target: Node

    @property
    def name(self) -> str:
        return f"the join of {', '.join(s.name for s in self.sources)} into {self.target.name}"


@dataclass(eq=False, slots=True)
class Edge:
    source: Node
    targets: tuple[Node, ...]
    when: Callable[[Any], object] | None = None
    policy: Policy | None = None
    max: int | None = None
    label: str | None = None
    join: Join | None = None
    """Set when the edge fills its source's slot of a join into its one target."""
    stateful: bool = field(init=False)
    direct: Node | None = None
    """Its one target, when taking the edge does nothing but start that node."""

    def __post_init__(self) -> None:
        self.stateful = self.policy is not None or self.max is not None

    @property
    def unconditional(self) -> bool:
        return self.when is None and not self.stateful

    @property
    def target_names(self) -> list[str]:
        return [target.name for target in self.targets]


@dataclass(eq=False)
class Plan:
    name: str
    max_steps: int | None
    nodes: list[Node]
    routes: dict[Node, list[Edge]]
    """Each node's edges in declared order, and those of START and IDLE."""
    channels: dict[Node, dict[Node, None]]
    """The receivers that each node may send to, as an ordered set."""
    declared: dict[Hashable, Node]
    """The nodes by the identity of what the user passed for them."""
    loops: Mapping[Node, list[str]] = field(default_factory=dict)
    """For each node on a cycle that no `max=` bounds, the names of the nodes on it."""

    def __post_init__(self) -> None:
        self.by_name = {node.name: node for node in (*self.nodes, *TERMINALS.values())}
        for edge in self.edges():
            source, target = edge.source, edge.targets[0]
            lone = len(edge.targets) == 1 and edge.join is None and edge.max is None
            sends = source in self.channels or source.actor is not None
            if lone and not sends and target.actor is None and target not in (EXIT, BIN):
                edge.direct = target

    def edges(self) -> Iterator[Edge]:
        return (edge for edges in self.routes.values() for edge in edges)

    def joins(self) -> list[Join]:
        return list({edge.join: None for edge in self.edges() if edge.join is not None})
