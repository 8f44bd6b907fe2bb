"""Flows from JSON settings, so that a resume, a replay or another process can make them again.

The commands import this module at start, so its own imports wait for first use.
"""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Any

from orchestrator.cli import Setup, options, playable

if TYPE_CHECKING:
    from orchestrator.graphs.magicore.roles import Roles
    from orchestrator.nodes import Model, Scorer
    from orchestrator.nodes.scorers import ScorerRole


def make_roles(
    *,
    model: dict[str, Any],
    settings: dict[str, Any],
    orm: str = "judge",
    prm: str = "judge",
    judge: str | None = None,
    reviewer: str | None = None,
    refiner: str | None = None,
) -> Roles:
    """`model` holds the options of `orchestrator.nodes.model`; the other models are specs.

    A scorer is "judge", "none", a reward model's spec, or `judge:` and a chat model's spec.
    """
    from orchestrator import nodes
    from orchestrator.graphs.magicore.roles import Roles
    from orchestrator.graphs.magicore.settings import Settings

    chosen = Settings(**settings)

    # Roles that name one model share its object, and so its rate limit.
    @cache
    def named(spec: str) -> Model:
        pace = {name: model.get(name) for name in ("rpm", "tpm")}
        other = {"spec": spec, "price": options.unlisted_price(spec, model.get("price")), **pace}
        given = model if spec == model["spec"] else other
        return nodes.model(**{**given, "max_tokens": chosen.max_tokens})

    @cache
    def judging(spec: str) -> Scorer:
        temperature = None if chosen.temperature is None else 0
        return nodes.JudgeScorer(named(spec), temperature=temperature, prompts=chosen.prompts)

    def scoring(spec: str, role: ScorerRole) -> Scorer | None:
        kind, _, rest = spec.strip().partition(":")
        if kind.lower() == "judge":
            return judging(rest or judge or model["spec"])
        return None if spec.strip().lower() == "none" else nodes.scorer(spec, role)

    return Roles(
        named(model["spec"]),
        orm=scoring(orm, "outcome"),
        prm=scoring(prm, "process"),
        reviewer=named(reviewer or model["spec"]),
        refiner=named(refiner or model["spec"]),
        settings=chosen,
    )


@playable
def magicore(**cast: Any) -> Setup:
    from orchestrator.graphs.magicore.graph import build_magicore
    from orchestrator.graphs.magicore.showing import render, summarize

    return Setup(build_magicore(make_roles(**cast)), summary=summarize, render=render)


@playable
def self_refine(*, chains: int, **cast: Any) -> Setup:
    from orchestrator.graphs.magicore.self_refine import build_self_refine

    return Setup(build_self_refine(make_roles(**cast), chains))
