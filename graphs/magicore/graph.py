"""MAgICoRe (Chen, Prasad, Saha, Stengel-Eskin and Bansal, 2024) as a graph.

solver -> score (x k) -> gate --easy, or out of rounds--> vote
                          ^ \\--hard--> reviewer -> refiner -> score (x k) -> merge --+
                          +----------------------------------------------------------+
"""

from orchestrator import END, START, Flow, Graph, chain, each
from orchestrator.graphs.magicore.pool import Pool, Task, is_hard, vote
from orchestrator.graphs.magicore.roles import Roles
from orchestrator.graphs.magicore.state import Solved


def build_magicore(roles: Roles) -> Flow[Task, Solved]:
    """A flow from a question (text, a `Problem`, or an `Attempt` with a calibration) to its answer.

    With `iterations=0` it is weighted self-consistency.
    """
    pool = Pool(roles.settings)
    gate, merge = pool.gate, pool.merge
    solve = each(
        chain(roles.solver, roles.score),
        over=pool.to_sample,
        into=pool.with_samples,
        errors="collect",
        name="solve",
    )
    refine = each(
        chain(roles.reviewer, roles.refiner, roles.score),
        over=pool.to_refine,
        into=pool.with_rewrites,
        errors="collect",
        name="refine",
    )

    g: Graph[Task, Solved] = Graph("magicore")
    g.path(START, solve, gate)
    g.edge(gate, refine, when=is_hard, max=roles.settings.iterations, label="hard")
    g.path(refine, merge, gate)
    g.edge(gate, vote, label="easy, or out of rounds")
    g.edge(vote, END)
    return g.build()
