"""What a newcomer gets wrong is refused early, in words that say what to write instead."""

import pytest
from pydantic import BaseModel

from orchestrator import (
    END,
    START,
    Context,
    Graph,
    GraphError,
    InputError,
    RunError,
    each,
    node,
    parallel,
)
from orchestrator.graphs.study import evaluate_sync
from orchestrator.nodes import Agent, handoffs
from orchestrator.nodes.testing import ScriptedModel
from tests.support.graphs import line


class State(BaseModel):
    count: int = 0


def echo(message):
    return message


def count(state: State) -> int:
    return state.count


def merge(left: str, right: str) -> str:
    return left + right


def agent(name="a", **options):
    return Agent(name, ScriptedModel(["Hello."]), **options)


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda: Graph(State), 'Graph[In, Out]("name")'),
        (lambda: line("echo"), "the node itself, not its name"),
        (lambda: line([echo, count]), "g.broadcast(src, [a, b]) or g.join([a, b], dst)"),
        (lambda: line(merge), "the outputs of a join come as one tuple"),
        (lambda: line(node(merge, retry=1)), "the outputs of a join come as one tuple"),
        (lambda: node(echo, pick="count"), "pick= takes a function of (message), not 'count'"),
        (lambda: node(echo, into=lambda result: 1), "(message, result), not one of (result)"),
        (lambda: node(echo, fallback=0), "fallback= takes a function of (message, error)"),
        (lambda: each(echo, over=[1, 2]), "over= takes a function of (message)"),
        (lambda: parallel(echo, into=lambda results: 1), "function of (message, results)"),
        (lambda: agent(system_message="Be kind."), "did you mean instructions=?"),
        (lambda: agent(system_prompt="Be kind."), "did you mean instructions=?"),
        (lambda: agent(output_type=State), "did you mean output=?"),
        (lambda: agent(response_format=State), "as output="),
        (lambda: agent(tools=echo), "tools=[...]"),
        (lambda: handoffs([agent()], routes={agent(): [agent("b")]}), "give agents' names"),
        (lambda: evaluate_sync(agent(), ["Hi"]), "g.path(START, it, END)"),
    ],
)
def test_a_mistake_is_refused_before_any_run(mistake, advice):
    with pytest.raises((InputError, GraphError)) as caught:
        mistake()
    assert advice in str(caught.value)


def test_a_phrase_as_a_condition_points_to_says():
    g = Graph("review")
    g.edge(START, echo)
    g.edge(echo, END, when="APPROVED")
    with pytest.raises(GraphError, match=r"when='APPROVED'.*Says"):
        g.build()


def test_a_context_may_have_any_name_and_any_annotation_that_fits():
    def typed(message: int, run: Context[str]) -> int:
        return message + len(run.deps)

    def vague(message: int, run: object) -> int:
        return message + 1

    assert line(typed, vague).run_sync(1, deps="ab").output == 4


@pytest.mark.parametrize(("returned", "given"), [(None, "None"), ({"count": 1}, "dict")])
def test_a_failure_says_when_the_message_was_not_of_the_annotated_type(returned, given):
    with pytest.raises(RunError, match=rf"\(it takes State, but was given {given}\)"):
        line(lambda state: returned, count).run_sync(State())


def test_a_failure_on_the_right_type_is_told_as_it_is():
    def divide(n: float) -> float:
        return 1 // n

    with pytest.raises(RunError) as caught:
        line(divide).run_sync(0)
    assert "it takes" not in str(caught.value)


def test_an_unknown_option_is_answered_with_the_known_ones():
    with pytest.raises(TypeError, match=r"no option thread_id=.*conversation"):
        line(echo).run_sync(1, thread_id="7")


def test_a_route_may_be_one_name():
    flow = handoffs([agent("desk"), agent("billing")], routes={"desk": "billing"})
    assert flow.to_networkx().has_edge("desk", "billing")


def test_a_script_resumes_with_no_event_loop(tmp_path):
    async def confirm(message, ctx):
        return await ctx.ask("Sure?", type=bool)

    flow, journal = line(confirm), tmp_path / "runs.db"
    waiting = flow.run_sync(None, journal=journal)
    answers = {waiting.stop.questions[0].id: "yes"}
    assert flow.resume_sync(waiting.run_id, journal=journal, answers=answers).output is True
