import asyncio
import threading
from functools import partial

import anyio
import pytest

from orchestrator import (
    DROP,
    END,
    START,
    Context,
    Failure,
    Graph,
    InputError,
    Retry,
    RunError,
    chain,
    each,
    gather,
    node,
    parallel,
)
from tests.support.graphs import add_one, leaves_no_task, line, loop, step

pytestmark = pytest.mark.anyio
AT_ONCE = Retry(2, delay_seconds=0)


async def odd_fails(number):
    if number % 2:
        raise ValueError(f"odd {number}")
    return number


class Gauge:
    def __init__(self):
        self.now = self.most = 0

    async def __call__(self, message):
        self.now += 1
        self.most = max(self.most, self.now)
        await anyio.wait_all_tasks_blocked() if message == 0 else await anyio.lowlevel.checkpoint()
        self.now -= 1
        return message


async def test_any_callable_is_a_node():
    class Doubler:
        name = "doubler"

        async def __call__(self, number, ctx):
            return number * 2

        def method(self, number, *, ctx):
            return number + len(ctx.node)

    def scaled(number, factor=3):
        return number * factor

    doubler = Doubler()
    g = Graph("kinds")
    g.path(START, doubler, doubler.method)
    g.path(
        doubler.method,
        scaled,
        node(partial(scaled, factor=10), name="ten"),
        lambda n: add_one(n),
        str,
        END,
    )

    assert (await g.build().run(1)).output == "241"


async def test_a_plain_function_runs_in_a_thread_with_its_context():
    def where(message):
        return threading.get_ident(), Context.current().node

    thread, name = (await line(where).run(0)).output

    assert (thread != threading.get_ident(), name, Context.current()) == (True, "where", None)


async def test_a_thread_that_times_out_is_abandoned():
    release = threading.Event()
    blocked = node(lambda _: release.wait(), timeout=0.01, fallback=lambda _, error: type(error))

    assert (await line(blocked).run(0)).output is TimeoutError
    release.set()


async def test_a_failure_names_the_node_and_has_its_own_error_as_cause():
    async def grouped(number):
        async with anyio.create_task_group() as group:
            group.start_soon(odd_fails, number)

    flow = line(step("first", lambda n: [n]), each(line(grouped, name="inner")))

    with pytest.raises(RunError, match="node 'grouped' failed: ValueError: odd 1") as raised:
        await flow.run(1)

    assert type(raised.value.__cause__) is ValueError
    assert raised.value.result.last == [1]


async def test_retries_add_no_steps_and_the_fallback_gets_the_last_error():
    log = []
    failing = step(
        "f", lambda n: 1 / n, log, retry=AT_ONCE, fallback=lambda n, error: (n, type(error))
    )

    result = await line(failing).run(0)

    assert (result.output, len(log), result.steps) == ((0, ZeroDivisionError), 3, 1)


@pytest.mark.parametrize(
    ("error", "retry"), [(InputError("no"), AT_ONCE), (KeyError(), Retry(2, on=OSError))]
)
async def test_errors_that_a_retry_does_not_cover_fail_at_once(error, retry):
    log = []

    async def fail(message):
        log.append(message)
        raise error

    with pytest.raises(RunError):
        await line(node(fail, retry=retry)).run(0)
    assert log == [0]


def test_retries_back_off_and_each_try_has_its_own_timeout():
    trio = pytest.importorskip("trio")
    starts = []

    async def hang(message):
        starts.append(anyio.current_time())
        await anyio.sleep_forever()

    async def main():
        with pytest.raises(RunError, match="timeout=10"):
            await line(node(hang, timeout=10, retry=Retry(2, delay_seconds=4))).run(0)

    trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))

    assert 12 <= starts[1] - starts[0] <= 14 <= starts[2] - starts[1] <= 18


async def test_pick_and_into_adapt_a_function_or_a_flow_to_a_state():
    def on(field, body):
        return node(
            body, name=field, pick=lambda it: it[field], into=lambda it, new: it | {field: new}
        )

    result = await line(on("a", add_one), on("b", line(add_one, name="inner"))).run(
        {"a": 1, "b": 5}
    )

    assert (result.output, result.steps) == ({"a": 2, "b": 6}, 2)


@pytest.mark.parametrize(
    "limited", [lambda it: each(it, limit=8), lambda it: each(node(it, limit=8))]
)
async def test_a_limit_caps_what_runs_at_once(limited):
    gauge = Gauge()

    assert (await line(limited(gauge)).run(range(500))).output == list(range(500))
    assert gauge.most == 8


async def test_without_a_limit_all_items_run_at_once():
    arrived, everyone = [], anyio.Event()

    async def meet(number):
        arrived.append(number)
        if len(arrived) == 1000:
            everyone.set()
        await everyone.wait()
        return number

    assert (await line(each(meet)).run(range(1000))).output == arrived == list(range(1000))


async def test_collect_puts_a_failure_in_its_slot():
    [zero, one] = (
        await line(each(chain(odd_fails, step("after")), errors="collect")).run([0, 1])
    ).output

    assert (zero, one, type(one.error)) == (
        0,
        Failure("odd_fails", "ValueError", "odd 1"),
        ValueError,
    )


async def test_a_quorum_gives_the_first_to_succeed_and_cancels_the_rest():
    cancelled = []

    async def vote(number):
        if number == 0:
            try:
                await anyio.sleep_forever()
            finally:
                cancelled.append(number)
        return await odd_fails(number)

    async with leaves_no_task():
        assert (await line(each(vote, quorum=2)).run([0, 1, 2, 4])).output == [2, 4]
        with pytest.raises(RunError, match="cannot reach quorum=3") as raised:
            await line(each(vote, quorum=3)).run([0, 1, 3, 4])

    assert cancelled == [0, 0]
    assert type(raised.value.__cause__) is ValueError


async def test_parallel_chain_and_drop():
    evens = step("evens", lambda n: DROP if n % 2 else n)
    flow = line(
        parallel(each(chain(evens, add_one)), step("count", len), into=lambda m, both: (m, *both))
    )

    assert (await flow.run([1, 2, 4])).output == ([1, 2, 4], [3, 5], 3)


async def test_each_does_not_take_a_string_for_its_letters():
    with pytest.raises(RunError, match="needs a list of items, and got str"):
        await line(each(add_one)).run("abc")


async def test_a_failure_cancels_its_siblings_before_they_start_another_node():
    log, failing = [], anyio.Event()

    async def fail(message):
        await anyio.wait_all_tasks_blocked()
        failing.set()
        raise ValueError

    async def wait(message):
        await failing.wait()

    later = step("later", log=log)
    g = Graph("siblings")
    g.broadcast(START, [fail, wait])
    g.edge(wait, later)
    g.join([fail, later], END)

    async with leaves_no_task():
        with pytest.raises(RunError):
            await g.build().run(0)
    assert log == []


async def test_cancelling_the_caller_ends_everything_even_a_loop_that_never_waits():
    cleaned = []

    async def hold(message):
        try:
            await anyio.sleep_forever()
        finally:
            cleaned.append(message)

    async def spin(number, ctx):
        if number == 100:
            ctx.deps.cancel()
        return number + 1

    flow = line(parallel(hold, loop(spin, max_steps=None)))
    async with leaves_no_task():
        with anyio.CancelScope() as scope:
            await flow.run(0, deps=scope)

    assert (scope.cancelled_caught, cleaned) == (True, [0])


def test_a_branch_that_asyncio_cancels_by_itself_is_a_failure_not_a_gap():
    async def item(number):
        future = asyncio.get_running_loop().create_future()
        future.cancel() if number else future.set_result(0)
        return await future

    with pytest.raises(RunError, match="had been cancelled"):
        line(each(item)).run_sync([0, 1])


async def test_nested_runs_from_many_threads_do_not_starve_each_other():
    inner = line(lambda number: number + 1, name="inner")

    def outer(number):
        return inner.run_sync(number).output

    result = await line(each(outer)).run(range(60))

    assert (result.output, result.steps) == (list(range(1, 61)), 120)


async def test_nesting_has_a_limit_with_a_clear_error():
    flow = line(add_one)
    for _ in range(99):
        flow = line(flow)
    assert (await flow.run(0)).output == 1
    with pytest.raises(RunError, match="at most 100 deep"):
        await line(line(flow)).run(0)


async def test_gather_keeps_order_and_raises_bare_errors():
    assert await gather(add_one, [1, 2, 3], limit=2) == [2, 3, 4]
    with pytest.raises(ValueError, match="odd"):
        await gather(odd_fails, [0, 1, 2])


async def test_random_is_seeded_by_run_and_activation():
    async def draw(message, ctx):
        return ctx.random.random(), Context.current().random.random()

    flow = line(each(draw))
    one, same, other = [(await flow.run([0, 0], run_id=name)).output for name in "aab"]

    assert one == same
    assert len({*one[0], *one[1], *other[0]}) == 6


def test_run_sync_works_twice_but_not_inside_a_loop():
    flow = line(add_one)
    assert [flow.run_sync(n).output for n in (1, 2)] == [2, 3]

    async def inside():
        flow.run_sync(1)

    with pytest.raises(InputError, match=r"use await flow\.run"):
        asyncio.run(inside())
