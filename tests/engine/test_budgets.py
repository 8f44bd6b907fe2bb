import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator import Budget, Calls, Cost, RunError, Steps, Tokens, Usage, each, node
from tests.support.graphs import call_model, line, loop

pytestmark = pytest.mark.anyio


def caller(name="caller", **call):
    async def run(message, ctx):
        return await call_model(ctx, **call)

    return node(run, name=name)


@pytest.mark.parametrize("until", [Calls(5), Tokens(100), Cost(5 * 30 / 1e6)])
async def test_parallel_branches_reserve_before_they_wait(until):
    started = []

    async def wait():
        started.append(1)
        await anyio.lowlevel.checkpoint()

    result = await line(each(caller(price=(1, 2), wait=wait))).run(range(8), until=until)

    assert (len(started), result.stop.kind, result.usage.tokens, result.usage.estimated) == (
        5,
        "stopped",
        100,
        0,
    )
    assert repr(until) in result.stop.reason


@given(st.integers(0, 600), st.lists(st.tuples(*[st.integers(1, 40)] * 3), max_size=20))
async def test_no_mix_of_calls_spends_more_than_the_limit(limit, calls):
    async def one(call, ctx):
        return await call_model(ctx, prompt=call[0], cap=call[1], reply=call[2])

    result = await line(each(one)).run(calls, until=Tokens(limit))

    assert result.usage.tokens <= limit
    if sum(prompt + cap for prompt, cap, _ in calls) <= limit:
        assert result.stop.kind == "completed"


async def test_one_call_under_a_limit_of_one_completes():
    result = await line(caller(price=(1, 2))).run(0, until=Calls(1))

    assert result.output == 10
    assert (
        result.usage.by_node["caller"] == result.usage.by_model["m"] == Usage(10, 10, 30 / 1e6, 1)
    )


async def test_a_call_waits_for_reservations_that_end_up_unspent():
    result = await line(each(caller(cap=80, reply=1))).run(range(5), until=Tokens(100))

    assert result.output == [1] * 5


async def test_a_lowered_cap_stops_the_run_only_if_it_cuts_the_reply():
    assert (await line(caller(cap=None, reply=5)).run(0, until=Tokens(30))).output == 5
    cut = await line(caller(cap=None, reply=50)).run(0, until=Tokens(30))

    assert (cut.stop.kind, cut.usage.tokens, cut.last) == ("stopped", 30, 0)


async def test_a_call_lost_in_flight_stays_charged():
    lost = node(caller(wait=anyio.sleep_forever), timeout=0.01, fallback=lambda *_: None)

    usage = (await line(lost).run(0, until=Tokens(100))).usage

    assert (usage.tokens, usage.estimated) == (20, 1)


async def test_cost_needs_a_known_price():
    with pytest.raises(RunError, match="price of model 'm'"):
        await line(caller()).run(0, until=Cost(1))


async def test_the_outer_limit_ends_a_parent_that_restarts_its_child():
    child, stops = loop(caller()), []

    async def parent(message):
        while True:
            stops.append((await child.run(message, until=Calls(2))).stop.reason)

    result = await line(parent).run(0, until=Calls(6))

    assert "Calls(6)" in result.stop.reason
    assert (result.usage.calls, len(stops)) == (6, 2)


async def test_a_budget_under_and_or_on_an_edge_only_reads_the_totals():
    assert (await loop(caller()).run(0, until=Calls(2) & Steps(4))).usage.calls == 4
    assert (await loop(caller(), done=Tokens(50)).run(0)).usage.tokens == 60


async def test_one_budget_holds_over_a_batch():
    budget = Budget(Calls(10), spent=Usage(calls=3))

    async with line(caller()).batch(range(10**9), window=4, budget=budget) as items:
        kinds = [item.result.stop.kind async for item in items]

    assert (kinds.count("completed"), budget.usage.calls, budget.exhausted) == (7, 10, True)


async def test_a_call_that_has_waited_reserves_the_bound_that_is_known_by_then():
    bound = 10

    async def learning(message, ctx):
        nonlocal bound
        async with ctx.spend("m", prompt_tokens=lambda: bound, max_tokens=90) as call:
            await anyio.wait_all_tasks_blocked()
            bound = 60
            call.settle(60, 1)

    result = await line(each(learning)).run([1, 2], until=Tokens(100))

    assert (result.stop.kind, result.usage.tokens) == ("stopped", 61)
