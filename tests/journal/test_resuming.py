import json
from collections import Counter

import anyio
import pytest
from hypothesis import given, settings

from orchestrator import (
    DROP,
    END,
    START,
    Calls,
    Graph,
    JournalError,
    Retry,
    RunBusyError,
    RunError,
    Seconds,
    Steps,
    Tokens,
    When,
    actor,
    chain,
    each,
    node,
    open_journal,
    parallel,
)
from tests.support.graphs import add_one, call_model, leaves_no_task, line, loop, step
from tests.support.random_graphs import Builder, programs, timings

pytestmark = pytest.mark.anyio


def broken_until(fixed, name="fragile", log=None):
    return step(name, lambda message: message if fixed else 1 / 0, log)


@settings(max_examples=25)
@given(tree=programs(max_leaves=4), delays=timings)
async def test_a_journal_cut_after_any_record_resumes_to_the_same_result(database, tree, delays):
    async with open_journal(database.location) as journal:
        whole = Builder(delays)
        result = await whole.flow(tree).run(7, journal=journal)
        run_id = result.run_id
        [[number]] = database.sql("SELECT number FROM runs WHERE id = ?", run_id)
        span = "BETWEEN ? AND ?", number << 32, (number + 1 << 32) - 1
        rows = database.sql(
            f"SELECT id, body FROM records WHERE id {span[0]} ORDER BY id", *span[1:]
        )
        records = [json.loads(body) for _, body in rows]

        for kept in range(len(rows) - 1, 0, -1):
            database.sql("DELETE FROM records WHERE id BETWEEN ? AND ?", rows[kept][0], span[2])
            database.sql("UPDATE runs SET status = 'running' WHERE id = ?", run_id)
            done = Counter(it["kind"] for it in records[:kept] if not it.get("container"))
            rest = Builder(delays[::-1])

            resumed = await rest.flow(tree).resume(run_id, journal=journal)

            assert (resumed.output, resumed.steps) == (result.output, result.steps)
            assert rest.calls <= whole.calls
            assert rest.calls.total() == whole.calls.total() - done["step"]
            assert rest.effects <= whole.effects
            assert rest.effects.total() == whole.effects.total() - done["effect"]
            assert (await rest.flow(tree).replay(run_id, journal=journal)).output == result.output


async def test_a_failed_run_goes_on_from_the_node_that_failed(journal):
    log, fixed = [], []
    flow = line(step("first", log=log), broken_until(fixed, log=log))
    with pytest.raises(RunError):
        await flow.run(1, journal=journal, run_id="r")
    fixed.append(True)

    assert (await flow.resume("r", journal=journal)).output == 1
    assert (await flow.resume("r", journal=journal)).output == 1
    assert log == ["first", "fragile", "fragile"]


async def test_a_half_filled_join_fires_once_with_each_input_once(journal):
    log = []
    a, b, j = step("a", lambda _: "a", log), step("b", lambda _: "b", log), step("j", log=log)
    g = Graph("half")
    g.broadcast(START, [a, b])
    g.join([a, b], j)
    g.edge(j, END)
    await g.build().run(0, journal=journal, run_id="r", until=When(lambda it: it in ("a", "b")))

    assert (await g.build().resume("r", journal=journal)).output == ("a", "b")
    assert sorted(log) == ["a", "b", "j"]


async def test_a_second_visit_to_a_map_does_its_own_work(journal):
    flow = loop(each(add_one), done=lambda numbers: numbers[0] == 3)
    await flow.run([0, 10], journal=journal, run_id="r", until=Steps(3))

    result = await flow.resume("r", journal=journal, until=Steps(99))

    assert (result.output, result.steps) == ([3, 13], 6)


@pytest.mark.parametrize("body", [lambda it: it, lambda it: line(it, name="inner")])
async def test_items_in_another_order_never_get_each_others_results(journal, body):
    async def work(number, ctx):
        return await ctx.effect("work", lambda key: add_one(number)) / number

    await anyio.lowlevel.checkpoint()
    with pytest.raises(RunError):
        await line(each(body(work), limit=1, name="map")).run([0, 1], journal=journal, run_id="r")

    with pytest.raises(
        RunError, match="node 'map' failed: it cannot resume: item 0 is not the one"
    ):
        await line(each(body(work), over=reversed, name="map")).resume("r", journal=journal)


async def test_a_resume_follows_recorded_decisions_and_winners(journal):
    fixed, log = [], []

    def flow(prefers):
        async def racer(number):
            log.append(number)
            return number if number == prefers else await anyio.sleep_forever()

        race = each(racer, quorum=1, into=lambda _, won: won if fixed else 1 / 0)
        router, left, right = step("router"), chain(race, name="left"), step("right")
        g = Graph("decided")
        g.edge(START, router)
        g.edge(router, left, when=lambda _: prefers == 1)
        g.edge(router, right)
        g.edge(left, END)
        g.edge(right, END)
        return g.build()

    with pytest.raises(RunError):
        await flow(prefers=1).run([0, 1], journal=journal, run_id="r")
    fixed.append(log.clear())

    assert ((await flow(prefers=0).resume("r", journal=journal)).output, log) == ([1], [])


async def test_collected_failures_are_tried_again_only_if_their_container_failed(journal):
    fixed = []
    flow = line(each(broken_until(fixed), errors="collect", into=lambda _, results: sum(results)))
    with pytest.raises(RunError, match="TypeError"):
        await flow.run([1, 2], journal=journal, run_id="r")
    fixed.append(True)

    assert (await flow.resume("r", journal=journal)).output == 3
    assert (await flow.replay("r", journal=journal)).output == 3


async def test_an_effect_is_done_once_and_a_failed_one_again_under_its_key(journal):
    keys, outcomes = [], iter([OSError("down"), "paid"])

    async def pay(key):
        keys.append(key)
        if isinstance(outcome := next(outcomes), Exception):
            raise outcome
        return outcome

    def flow(divisor):
        async def order(message, ctx):
            return await ctx.effect("pay", pay), 1 / divisor

        return line(node(order, retry=Retry(2, delay_seconds=0)))

    with pytest.raises(RunError, match="ZeroDivisionError"):
        await flow(0).run(0, journal=journal, run_id="r")

    assert (await flow(1).resume("r", journal=journal)).output == ("paid", 1)
    assert len(keys) == 2 and len(set(keys)) == 1


async def test_a_changed_request_is_a_new_effect(journal):
    def flow(prompt, divisor):
        async def asker(message, ctx):
            reply = await ctx.effect("model", lambda key: add_one(prompt), request=prompt)
            return reply / divisor

        return line(asker)

    with pytest.raises(RunError):
        await flow(1, 0).run(0, journal=journal, run_id="r")

    assert (await flow(5, 1).resume("r", journal=journal)).output == 6


async def test_limits_and_spending_hold_across_a_resume(journal):
    async def caller(number, ctx):
        await call_model(ctx)
        return number + 1

    flow = loop(caller)
    await flow.run(0, journal=journal, run_id="r", until=Calls(2) | Tokens(100))

    same = await flow.resume("r", journal=journal)
    more = await flow.resume("r", journal=journal, until=Calls(50))

    assert (same.last, same.usage.calls, more.last, more.usage.by_node["caller"].tokens) == (
        2,
        2,
        5,
        100,
    )


async def test_time_between_parts_does_not_count(journal, database):
    flow = line(step("a"), step("b"))
    await flow.run(0, journal=journal, run_id="r", until=Seconds(600) | Steps(1))
    for row_id, body in database.sql("SELECT id, body FROM records"):
        record = json.loads(body)
        if "time" in record:
            a_day_ago = json.dumps(record | {"time": record["time"] - 86400}).encode()
            database.sql("UPDATE records SET body = ? WHERE id = ?", a_day_ago, row_id)

    assert (await flow.resume("r", journal=journal, until=Steps(2))).stop.kind == "completed"


async def test_a_nested_run_goes_on_inside_and_one_that_stopped_stays_stopped(journal):
    log, fixed = [], []
    counting = loop(step("count", lambda n: n + 1, log))
    fragile = line(step("before", log=log), broken_until(fixed))

    async def outer(number):
        counted = await counting.run(number, until=When(lambda n: n == 2))
        return (await fragile.run(counted.last)).output

    with pytest.raises(RunError):
        await line(outer).run(0, journal=journal, run_id="r")
    fixed.append(True)

    assert (await line(outer).resume("r", journal=journal)).output == 2
    assert log == ["count", "count", "before"]
    assert (await line(outer).replay("r", journal=journal)).output == 2


@pytest.mark.parametrize("how", ["scope", "stream"])
async def test_a_cancelled_run_is_recorded_and_resumes(journal, how):
    async def count(number, ctx):
        if number == 5 and ctx.deps is not None:
            ctx.deps.cancel()
            await anyio.sleep_forever()
        return number + 1

    flow = line(loop(count, done=lambda n: n == 9))
    async with open_journal(journal) as opened, leaves_no_task():
        with anyio.CancelScope() as scope:
            if how == "scope":
                await flow.run(0, journal=opened, run_id="r", deps=scope)
            else:
                async with flow.stream(0, journal=opened, run_id="r", deps=scope) as run:
                    async for _ in run:
                        pass
        info = await opened.info("r")

    assert (info.status, info.alive) == ("cancelled", False)
    async with flow.stream(resume="r", journal=journal) as run:
        assert len([e async for e in run if e.type == "node_finished" and e.leaf]) == 4
    assert run.result.output == 9


async def test_a_run_has_one_owner_and_one_id(journal):
    started, release = anyio.Event(), anyio.Event()

    async def hold(message):
        started.set()
        await release.wait()

    flow = line(hold)
    async with anyio.create_task_group() as group:
        group.start_soon(lambda: flow.run(0, journal=journal, run_id="r"))
        await started.wait()
        with pytest.raises(RunBusyError):
            await flow.resume("r", journal=journal)
        with pytest.raises(JournalError, match="has a run 'r' already"):
            await flow.run(0, journal=journal, run_id="r")
        release.set()

    with pytest.raises(JournalError, match="no run 'other'"):
        await flow.resume("other", journal=journal)
    with pytest.raises(JournalError, match="another input"):
        await flow.run_or_resume(1, journal=journal, run_id="r")


async def test_a_graph_that_no_longer_fits_is_refused_and_changes_nothing(journal):
    await line(step("a"), step("b")).run(0, journal=journal, run_id="r", until=Steps(1))

    with pytest.raises(JournalError, match="name the node 'b', which it does not have"):
        await line(step("a"), step("c")).resume("r", journal=journal)
    with pytest.raises(JournalError, match="graph 'line', not of 'other'"):
        await line(step("a"), step("b"), name="other").resume("r", journal=journal)
    assert (
        await line(step("a"), step("b")).resume("r", journal=journal, until=Steps(2))
    ).output == 0


async def test_added_nodes_branches_and_parts_never_block_a_resume(journal):
    async def approve(message, ctx):
        return await ctx.ask("Go?")

    def flow(*added):
        branches = [
            step("a", lambda _: "a"),
            approve,
            *(step(name, lambda _: "new") for name in added),
        ]
        both = parallel(step("p", len), *(step(name, len) for name in added))
        g = Graph("deployed")
        fork = step("fork")
        g.path(START, *(step(f"before {name}") for name in added), fork)
        g.broadcast(fork, branches)
        g.join(branches, both)
        g.edge(both, END)
        return g.build()

    [question] = (await flow().run(0, journal=journal, run_id="r")).stop.questions

    result = await flow("c").resume("r", journal=journal, answers={question.id: "yes"})

    assert result.output == (3, 3)


async def test_many_runs_share_one_journal(journal):
    async def keep(total, number):
        return total + number, total + number if total >= 2 else DROP

    keeper = actor(keep, initial=0)
    g = Graph("many")
    g.broadcast(START, [keeper] * 3)
    g.edge(keeper, END)

    async with open_journal(journal) as opened:
        async with g.build().batch([1] * 1000, window=1000, journal=opened) as items:
            assert [item.result.output async for item in items] == [3] * 1000
        assert len(await opened.runs(status="completed")) == 1000
