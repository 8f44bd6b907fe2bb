import anyio
import pytest

from orchestrator import DROP, END, IDLE, START, Graph, NoOutputError, RunError, actor, each, node
from tests.support.graphs import add_one, line, loop, step

pytestmark = pytest.mark.anyio


def gated(name, event):
    async def wait(message):
        await event.wait()
        return name

    return node(wait, name=name)


async def test_an_output_takes_the_first_edge_that_matches_and_has_uses_left():
    log = []
    work, again = step("work", lambda n: n + 1, log), step("again", log=log)
    g = Graph("first")
    g.edge(START, work)
    g.edge(work, END, when=lambda n: n > 99)
    g.edge(work, again, max=2)
    g.edge(work, END)
    g.edge(again, work)

    result = await g.build().run(0)

    assert (result.output, result.steps, result.stop.kind) == (3, 5, "completed")
    assert log == ["work", "again", "work", "again", "work"]


async def test_none_is_an_ordinary_message():
    assert (await line(step("a"), step("b")).run(None)).output is None


@pytest.mark.parametrize("slow", ["short", "long"])
async def test_a_join_fires_once_with_both_values_however_long_each_branch_is(slow):
    log, other_done = [], anyio.Event()

    def end_of(branch):
        return (
            gated(branch, other_done)
            if branch == slow
            else step(branch, lambda _: other_done.set() or branch)
        )

    short, long, one, two = end_of("short"), end_of("long"), step("one"), step("two")
    j = step("j", log=log)
    g = Graph("uneven")
    g.broadcast(START, [short, one])
    g.path(one, two, long)
    g.join([short, long], j)
    g.edge(j, END)

    assert (await g.build().run(0)).output == ("short", "long")
    assert log == ["j"]


@pytest.mark.parametrize("choice", ["a", "b"])
async def test_alternatives_meet_by_plain_edges(choice):
    log = []
    router, a, b, j, after = (step(name, log=log) for name in ("router", "a", "b", "j", "after"))
    g = Graph("choice")
    g.edge(START, router)
    g.edge(router, a, when=lambda it: it == "a")
    g.edge(router, b)
    g.path(a, j, after, END)
    g.edge(b, j)

    assert (await g.build().run(choice)).output == choice
    assert log == ["router", choice, "j", "after"]


@pytest.mark.parametrize("size", [0, 1, 50])
async def test_a_join_waits_for_an_inner_map_of_any_size(size):
    plain, mapped, log = step("plain", len), each(add_one), []
    j = step("j", log=log)
    g = Graph("outer")
    g.broadcast(START, [plain, mapped])
    g.join([plain, mapped], j)
    g.edge(j, END)

    assert (await g.build().run(range(size))).output == (size, list(range(1, size + 1)))
    assert log == ["j"]


async def test_each_lap_of_a_join_holds_only_its_own_values():
    firings, quick_done = [], [anyio.Event() for _ in range(3)]

    def branch(index):
        async def run(lap):
            if lap % 2 == index:
                await quick_done[lap].wait()
            quick_done[lap].set()
            return index, lap

        return node(run, name=f"branch{index}")

    fork, branches = step("fork"), [branch(0), branch(1)]
    j = step("j", lambda pair: firings.append(pair) or len(firings))
    g = Graph("laps")
    g.edge(START, fork)
    g.broadcast(fork, branches)
    g.join(branches, j)
    g.edge(j, fork, max=2)
    g.edge(j, END)

    await g.build().run(0)

    assert firings == [((0, lap), (1, lap)) for lap in range(3)]


async def test_a_node_with_two_back_edges_runs_once_for_each_arrival():
    log = []
    head, left, right = (step(name, log=log) for name in ("head", "left", "right"))
    g = Graph("back")
    g.edge(START, head)
    g.edge(head, left, max=1)
    g.edge(head, right, max=1)
    g.edge(head, END)
    g.edge(left, head)
    g.edge(right, head)

    await g.build().run(0)

    assert log == ["head", "left", "head", "right", "head"]


async def test_a_half_filled_join_stalls_and_names_what_never_came():
    a, b, j = step("a"), step("b", lambda _: DROP), step("j")
    g = Graph("half")
    g.broadcast(START, [a, b, END])
    g.join([a, b], j)
    g.edge(j, DROP)

    with pytest.raises(RunError, match="into j never got 'b'") as raised:
        await g.build().run(0)

    assert raised.value.result.stop.kind == "stalled"
    with pytest.raises(NoOutputError):
        _ = raised.value.result.output


async def test_a_second_message_for_a_filled_slot_fails():
    p, q, a, b = step("p"), step("q"), step("a"), gated("b", anyio.Event())
    g = Graph("twice")
    g.broadcast(START, [p, q, b])
    g.edge(p, a)
    g.edge(q, a)
    g.join([a, b], END)

    with pytest.raises(RunError, match="second message from 'a'"):
        await g.build().run(0)


async def test_a_run_needs_exactly_one_message_at_end():
    a, b = step("a"), step("b")
    g = Graph("two")
    g.broadcast(START, [a, b])
    g.edge(a, END)
    g.edge(b, END)

    with pytest.raises(RunError, match="second message reached END"):
        await g.build().run(0)
    with pytest.raises(RunError, match="no message reached END"):
        await line(step("a", lambda _: DROP)).run(0)


async def test_no_matching_edge_and_a_broken_predicate_name_the_node():
    for when, message in ((bool, "no edge from 'a' matched"), (len, "when= on the edge a -> END")):
        a = step("a")
        g = Graph("picky")
        g.edge(START, a)
        g.edge(a, END, when=when)
        with pytest.raises(RunError, match=message) as raised:
            await g.build().run(0)
        assert raised.value.node == "a"


async def test_there_is_no_barrier_between_branches():
    event = anyio.Event()
    slow, first, second = gated("slow", event), step("first"), step("second", lambda _: event.set())
    g = Graph("free")
    g.broadcast(START, [slow, first])
    g.edge(first, second)
    g.join([slow, second], END)

    assert (await g.build().run(0)).output == ("slow", None)


async def test_one_flow_serves_many_runs_that_share_nothing():
    async def collect(seen, message, ctx):
        await anyio.lowlevel.checkpoint()
        seen.append(ctx.deps)
        return seen, list(seen)

    collector = actor(collect, initial=[])
    g = Graph("shared")
    g.edge(START, collector)
    g.edge(collector, collector, max=2)
    g.edge(collector, END)
    flow, outputs = g.build(), {}

    async def run(number):
        outputs[number] = (await flow.run(None, deps=number)).output

    async with anyio.create_task_group() as group:
        for number in range(100):
            group.start_soon(run, number)
    await run(100)

    assert outputs == {number: [number] * 3 for number in range(101)}


async def test_an_endless_loop_fails_at_the_cap_and_a_long_chain_does_not():
    with pytest.raises(RunError, match=r"max_steps=1000 in the loop through add_one") as raised:
        await loop(add_one).run(0)
    assert raised.value.result.last == 1000

    chain = line(*(node(add_one, name=f"n{i}") for i in range(1500)))
    assert (await chain.run(0)).output == 1500


async def test_an_actor_handles_one_message_at_a_time_in_order_of_arrival():
    async def total(seen, message):
        await anyio.lowlevel.checkpoint()
        return [*seen, message], seen if message is None else DROP

    def spray(count, ctx):
        for number in range(count):
            ctx.send(total, number)
        return DROP

    summer = actor(total, initial=[])
    g = Graph("mail")
    g.edge(START, spray)
    g.channel(spray, summer)
    g.edge(IDLE, summer, max=1)
    g.edge(summer, END)

    assert (await g.build().run(100)).output == list(range(100))


async def test_sends_of_a_failed_try_are_never_delivered():
    tries, got = [], []

    async def flaky(message, ctx):
        tries.append(message)
        ctx.send("sink", len(tries))
        if len(tries) == 1:
            raise ValueError

    sender, sink = node(flaky, retry=1), step("sink", got.append)
    g = Graph("resend")
    g.path(START, sender, END)
    g.channel(sender, sink)
    g.edge(sink, DROP)

    await g.build().run(0)

    assert got == [2]


async def test_items_of_each_send_on_the_channels_of_their_container():
    async def item(number, ctx):
        ctx.send("sink", number)

    got = []
    mapped, sink = each(item), step("sink", got.append)
    g = Graph("items")
    g.path(START, mapped, END)
    g.channel(mapped, sink)
    g.edge(sink, DROP)

    await g.build().run([1, 2, 3])

    assert sorted(got) == [1, 2, 3]


async def test_a_send_needs_a_declared_channel():
    async def sender(message, ctx):
        ctx.send("b", message)

    with pytest.raises(RunError, match="no channel from 'sender' to 'b'"):
        await line(sender, step("b")).run(0)


async def test_idle_fires_until_its_uses_are_spent_and_is_capped_without_them():
    def flow(**options):
        first, nudge = step("first", lambda _: DROP), step("nudge", lambda _: DROP)
        g = Graph("idle", max_steps=20)
        g.path(START, first, END)
        g.edge(IDLE, nudge, **options)
        g.edge(nudge, END)
        return g.build()

    with pytest.raises(RunError, match="stalled") as raised:
        await flow(max=3).run(0)
    assert raised.value.result.steps == 4
    with pytest.raises(RunError, match="max_steps=20"):
        await flow().run(0)
