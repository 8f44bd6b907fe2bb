from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import pytest

import orchestrator
from orchestrator import (
    DROP,
    END,
    IDLE,
    START,
    Drop,
    Graph,
    GraphError,
    InputError,
    Says,
    actor,
    chain,
    each,
    node,
)
from tests.support.graphs import line, step


def problems(g):
    with pytest.raises(GraphError) as raised:
        g.build()
    return raised.value.problems


def typed(accepts, returns):
    async def fn(message): ...

    fn.__annotations__ = {"message": accepts, "return": returns}
    return fn


def test_one_error_lists_every_problem_with_its_node():
    a, twin, stuck, island, x, y = map(step, ["a", "a", "stuck", "island", "x", "y"])
    g = Graph("wrong")
    g.edge(START, a)
    g.edge(a, x, when=bool)
    g.edge(a, stuck)
    g.edge(a, twin)
    g.edge(twin, END)
    g.edge(island, END)
    g.path(x, y, x)

    found = "\n".join(problems(g))

    for expected in (
        "2 different nodes are named 'a'",
        "'island' is unreachable",
        "'stuck' is a dead end",
        "cycle through 'x', 'y' has no way out",
        "from 'a' to 'a' is hidden",
    ):
        assert expected in found


def test_a_join_of_alternatives_is_refused_also_after_an_earlier_join():
    p, q, router, a, b, j = map(step, ["p", "q", "router", "a", "b", "j"])
    g = Graph("alternatives")
    g.broadcast(START, [p, q])
    g.join([p, q], router)
    g.edge(router, a, when=bool)
    g.edge(router, b)
    g.join([a, b], j)
    g.edge(j, END)

    [problem] = problems(g)
    assert "the join of a, b into j can never fill" in problem


def test_a_join_that_waits_for_its_own_result_is_refused():
    a, b, j = map(step, "abj")
    g = Graph("circular")
    g.edge(START, a)
    g.join([a, b], j)
    g.edge(j, END, when=bool)
    g.edge(j, b)

    assert "'b' cannot run before it" in problems(g)[0]


def test_a_loop_that_skips_its_join_is_refused():
    fork, a, b, j = map(step, ["fork", "a", "b", "j"])
    g = Graph("mixed")
    g.edge(START, fork)
    g.broadcast(fork, [a, b])
    g.edge(a, fork, max=1)
    g.join([a, b], j)
    g.edge(j, END)

    assert "could mix laps" in problems(g)[0]


def test_misuse_of_markers_and_values_that_are_not_nodes_are_named():
    async def predicate(message): ...

    async def three(one, two, three): ...

    a = step("a")
    g = Graph("misuse")
    g.edge(a, START, when=predicate)
    g.edge(END, "b")
    g.edge(a, three)

    found = "\n".join(problems(g))

    for expected in (
        "lead to START",
        "leave END",
        "'b' is not a node",
        "not async",
        "must take (message)",
        "nothing leaves START",
    ):
        assert expected in found


@dataclass
class Base: ...


class Derived(Base): ...


@pytest.mark.parametrize(
    ("given", "wanted", "fits"),
    [
        (int, str, False),
        (float, int, False),
        (None, int, False),
        (list[int], list[str], False),
        (tuple[int, int], tuple[int], False),
        (dict[str, int], dict[str, Base], False),
        (Literal["a"], int, False),
        (int | Drop, str, False),
        (int, float, True),
        (int, Any, True),
        (Any, int, True),
        (int | None, int, True),
        (Base, Derived, True),
        (Derived, Base, True),
        (list[int], Sequence[int], True),
        (Drop, str, True),
        ("NotDefinedAnywhere", int, True),
    ],
)
@pytest.mark.parametrize("combine", [line, lambda *nodes: line(chain(*nodes))])
def test_only_types_that_cannot_fit_are_refused(given, wanted, fits, combine):
    nodes = node(typed(Any, given), name="giver"), node(typed(wanted, Any), name="taker")
    if fits:
        assert combine(*nodes).name == "line"
    else:
        with pytest.raises(GraphError, match=r"'giver' gives .* but 'taker' takes"):
            combine(*nodes)


def test_types_are_checked_through_each_and_nested_flows():
    with pytest.raises(GraphError, match=r"gives list\[int\]"):
        line(each(typed(int, int)), line(typed(str, str), name="inner"))


def test_a_built_flow_does_not_change_with_its_graph():
    a = step("a")
    g = Graph("fixed")
    g.edge(START, a)
    g.edge(a, END, when=bool)
    flow = g.build()
    g.edge(a, DROP)

    assert "DROP" not in flow.to_networkx()
    assert "DROP" in g.build().to_networkx()


def test_an_actor_cannot_be_an_item_of_each():
    with pytest.raises(InputError, match="mailbox belongs to a graph"):
        each(actor(lambda state, message: (state, message)))


def test_drawings_show_every_kind_of_edge_and_keep_names_as_text():
    a, b = step('a"] --> <script>'), step("b")
    g = Graph("drawn")
    g.edge(START, a)
    g.edge(a, END, when=Says("OK"))
    g.edge(a, DROP, max=2)
    g.channel(a, b)
    g.edge(IDLE, b, label="nudge")
    g.edge(b, END)
    flow = g.build()

    drawing = flow.mermaid()

    assert all(part in drawing for part in ("Says('OK')", "max 2", "-.->", "nudge"))
    assert "<script>" not in drawing
    assert drawing.count("-->") == 5
    assert flow.to_networkx().number_of_edges() == 6


def test_every_public_name_exists():
    assert [name for name in orchestrator.__all__ if not hasattr(orchestrator, name)] == []
