"""Finds edges whose annotated types cannot fit. What is not known to clash passes."""

from __future__ import annotations

from collections.abc import Iterator
from types import GenericAlias
from typing import Any, get_origin

from orchestrator.runtime.context import Context
from orchestrator.runtime.fitting import may_fit
from orchestrator.runtime.node import Function, Node
from orchestrator.runtime.plan import Plan
from orchestrator.runtime.signature import annotations_of


def misfits(plan: Plan) -> Iterator[str]:
    for edge in plan.edges():
        if edge.join is None:
            for target in edge.targets:
                yield from _misfit(f"node {edge.source.name!r}", edge.source.returns, target)
    for join in plan.joins():
        outputs = GenericAlias(tuple, tuple(source.returns for source in join.sources))
        yield from _misfit(join.name, outputs, join.target)
    inside = list(plan.nodes)
    while inside:
        node = inside.pop()
        if node.operation != "invoke_workflow":  # a flow was checked when it was built
            inside += node.parts
        if isinstance(node, Function) and node.context_passing == "position":
            wanted = annotations_of(node.fn)[0][node.arity]
            if not may_fit(Context, wanted):
                yield (
                    f"node {node.name!r} takes {_show(wanted)} after its message, where it gets "
                    "the run's Context; the outputs of a join come as one tuple"
                )
        for first, second in node.handovers():
            yield from _misfit(f"in {node.name}, {first.name!r}", first.returns, second)


def _misfit(sender: str, given: Any, target: Node) -> Iterator[str]:
    if given is not Any and not may_fit(given, wanted := target.accepts):
        yield (
            f"{sender} gives {_show(given)}, but {target.name!r} takes the type {_show(wanted)}; "
            "correct an annotation, or adapt the message with node(..., pick=, into=)"
        )


def _show(annotation: Any) -> str:
    plain = isinstance(annotation, type) and get_origin(annotation) is None
    return annotation.__name__ if plain else str(annotation).replace("typing.", "")
