"""A flow's graph as SVG. Graphviz places boxes of given sizes, and never sees a name or a label."""

from __future__ import annotations

import threading
import unicodedata
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from markupsafe import Markup

from orchestrator.report.page import shortened, templates

MAX_NODES, MAX_EDGES = 200, 400
_LABELLED_EDGES = 60  # past this, labels crowd the picture and take long to place
_POINTS_AN_INCH = 72
_MARGIN = 10
_graphviz = threading.Lock()  # it keeps global state

Pair = tuple[str, str]


@dataclass
class _Box:
    name: str
    kind: str
    label: str
    caption: str
    width: float
    height: float
    x: float = 0
    y: float = 0


@dataclass
class _Arrow:
    """All the edges from one node to another."""

    kind: str
    conditions: list[str] = field(default_factory=list)
    times: int = 0
    label: str = ""
    label_at: complex = 0
    line: str = ""
    head: str = ""


def flow_html(topology: Mapping[str, Any]) -> str:
    """`flow.topology()` as a picture for a notebook, in the colour of the text around it."""
    # The classes keep a notebook from typesetting what stands between two dollar signs.
    frame = Markup('<div class="tex2jax_ignore mathjax_ignore" style="overflow: auto">{}</div>')
    return str(frame.format(draw(topology)))


def draw(
    topology: Mapping[str, Any],
    taken: Counter[Pair] | None = None,
    marks: Mapping[str, Mapping[str, Any]] | None = None,
) -> Markup:
    """For a run, `taken` counts each edge's uses, and `marks` has each node's id and classes."""
    boxes = {node["name"]: _box(node) for node in topology["nodes"]}
    arrows: dict[Pair, _Arrow] = {}
    for edge in topology["edges"]:
        arrow = arrows.setdefault((edge["source"], edge["target"]), _Arrow(edge["kind"]))
        arrow.conditions += filter(None, [edge["label"]])
    if len(boxes) > MAX_NODES or len(arrows) > MAX_EDGES:
        return Markup(
            '<p class="empty">This graph has {:,} nodes and {:,} edges. '
            "Up to {} nodes and {} edges are drawn.</p>"
        ).format(len(boxes), len(arrows), MAX_NODES, MAX_EDGES)
    for pair, arrow in arrows.items():
        arrow.times = taken[pair] if taken else 0
        if len(arrows) <= _LABELLED_EDGES:
            times = f" \u00d7{arrow.times:,}" if arrow.times > 1 else ""
            arrow.label = (shortened(" or ".join(arrow.conditions), 26) + times).strip()
    width, height = _place(boxes, arrows)
    template = templates().get_template("graph.svg.jinja")
    size = {"width": round(width + 2 * _MARGIN), "height": round(height + 2 * _MARGIN)}
    return Markup(
        template.render(name=topology["name"], boxes=boxes, arrows=arrows, marks=marks, **size)
    )


def _box(node: Mapping[str, str]) -> _Box:
    name, kind = node["name"], node["kind"]
    label = shortened(name, 28)
    if kind == "terminal":
        return _Box(name, kind, label, "", _width(label, 11) + 24, 22)
    caption = shortened(node.get("outline", "" if kind in ("function", "container") else kind), 34)
    width = max(64, _width(label, 13), _width(caption, 10.5)) + 26
    return _Box(name, kind, label, caption, width, 42 if caption else 32)


def _width(text: str, font_size: float) -> float:
    """In a monospaced font, whichever the reader has."""
    cells = sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)
    return 0.61 * font_size * cells


def _place(boxes: Mapping[str, _Box], arrows: Mapping[Pair, _Arrow]) -> tuple[float, float]:
    """Give each box and arrow its position, and return the size of the whole."""
    import pygraphviz

    ids = {name: f"n{index}" for index, name in enumerate(boxes)}
    with _graphviz:
        graph = pygraphviz.AGraph(directed=True, strict=False, ranksep=0.3, nodesep=0.3)
        if len(arrows) > _LABELLED_EDGES:
            graph.graph_attr.update(ranksep=0.5, nslimit=2, mclimit=0.3)
        for name, box in boxes.items():
            size = {"width": box.width / _POINTS_AN_INCH, "height": box.height / _POINTS_AN_INCH}
            graph.add_node(ids[name], label="", shape="box", fixedsize="true", **size)
        for (source, target), arrow in arrows.items():
            graph.add_edge(ids[source], ids[target], arrowsize=0.7, **_room_for(arrow.label))
        graph.layout("dot")
        _, _, width, height = map(float, graph.graph_attr["bb"].split(","))

        def point(text: str) -> complex:
            x, y = map(float, text.split(",")[-2:])
            return complex(x + _MARGIN, height - y + _MARGIN)

        for name, box in boxes.items():
            centre = point(graph.get_node(ids[name]).attr["pos"])
            box.x, box.y = centre.real, centre.imag
        for (source, target), arrow in arrows.items():
            placed = graph.get_edge(ids[source], ids[target]).attr
            tip, start, *curve = map(point, placed["pos"].split())
            side = (tip - curve[-1]) * 0.5j
            arrow.line = f"M{_points(start)} C{_points(*curve)}"
            arrow.head = _points(tip, curve[-1] + side, curve[-1] - side)
            if arrow.label:
                arrow.label_at = point(placed["lp"])
    return width, height


def _room_for(label: str) -> dict[str, str]:
    if not label:
        return {}
    size = f'WIDTH="{_width(label, 11) + 12:.0f}" HEIGHT="16"'
    return {"label": f'<<TABLE BORDER="0" FIXEDSIZE="TRUE" {size}><TR><TD></TD></TR></TABLE>>'}


def _points(*points: complex) -> str:
    return " ".join(f"{point.real:.1f},{point.imag:.1f}" for point in points)
