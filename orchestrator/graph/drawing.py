"""A graph as data, as Mermaid and as networkx."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from orchestrator.runtime.node import Node
from orchestrator.runtime.plan import TERMINALS, Edge, Plan
from orchestrator.runtime.signature import name_of

if TYPE_CHECKING:
    import networkx as nx

_SHAPES = {"terminal": "([{}])", "actor": "[({})]", "flow": "[[{}]]", "container": "[[{}]]"}
_ARROWS = {"edge": "-->", "broadcast": "-->", "join": "==>", "channel": "-.->"}


def topology(plan: Plan) -> dict[str, Any]:
    """`nodes` have a `name` and a `kind`; `edges` have a `source`, `target`, `kind` and `label`."""
    edges = [
        {
            "source": edge.source.name,
            "target": name,
            "kind": _edge_kind(edge),
            "label": _label(edge),
        }
        for edge in plan.edges()
        for name in edge.target_names
    ] + [
        {"source": source.name, "target": receiver.name, "kind": "channel", "label": ""}
        for source, receivers in plan.channels.items()
        for receiver in receivers
    ]
    used = {edge[end] for edge in edges for end in ("source", "target")}
    entry, *others = [node for node in TERMINALS.values() if node.name in used]
    nodes = [_described(node) for node in (entry, *plan.nodes, *others)]
    return {"name": plan.name, "nodes": nodes, "edges": edges}


def _described(node: Node) -> dict[str, str]:
    described = {"name": node.name, "kind": _node_kind(node)}
    if node.outline is not None and node.outline != node.name:
        described["outline"] = node.outline
    return described


def _node_kind(node: Node) -> str:
    if node in TERMINALS.values():
        return "terminal"
    if node.actor is not None:
        return "actor"
    kinds: dict[str | None, str] = {"invoke_agent": "agent", "invoke_workflow": "flow"}
    return kinds.get(node.operation, "function" if node.leaf else "container")


def _edge_kind(edge: Edge) -> str:
    return "join" if edge.join else "broadcast" if len(edge.targets) > 1 else "edge"


def _label(edge: Edge) -> str:
    if edge.label is not None:
        return edge.label
    parts = ["join"] if edge.join else []
    if edge.policy is not None:
        parts.append(repr(edge.policy))
    if edge.when is not None:
        parts.append(name_of(edge.when).replace("<lambda>", "when"))
    if edge.max is not None:
        parts.append(f"max {edge.max}")
    return ", ".join(parts)


def mermaid(graph: Mapping[str, Any]) -> str:
    ids = {node["name"]: f"n{index}" for index, node in enumerate(graph["nodes"])}
    lines = ["flowchart TD"]
    for node in graph["nodes"]:
        shape = _SHAPES.get(node["kind"], "[{}]")
        text = _quoted(*(node[part] for part in ("name", "outline") if part in node))
        lines.append(f"    {ids[node['name']]}{shape.format(text)}")
    for edge in graph["edges"]:
        text = f"|{_quoted(edge['label'])}|" if edge["label"] else ""
        lines.append(
            f"    {ids[edge['source']]} {_ARROWS[edge['kind']]}{text} {ids[edge['target']]}"
        )
    return "\n".join(lines)


def _quoted(*lines: str) -> str:
    """Mermaid reads HTML, Markdown and directives even inside quotes, but not its own entities."""
    safe = (re.sub(r"[^\w .,()'?!=+/-]", lambda it: f"#{ord(it[0])};", line) for line in lines)
    return f'"{"<br/>".join(safe)}"'


def to_networkx(graph: Mapping[str, Any]) -> nx.MultiDiGraph[str]:
    import networkx as nx

    result: nx.MultiDiGraph[str] = nx.MultiDiGraph(name=graph["name"])
    for node in graph["nodes"]:
        result.add_node(node["name"], kind=node["kind"])
    for edge in graph["edges"]:
        result.add_edge(edge["source"], edge["target"], kind=edge["kind"], label=edge["label"])
    return result
