import anyio
import pytest

from orchestrator import (
    DROP,
    END,
    START,
    Graph,
    InputError,
    ReplayError,
    Retry,
    RunError,
    Steps,
    actor,
    each,
    node,
    open_journal,
)
from tests.support.graphs import add_one, line, loop, step

pytestmark = pytest.mark.anyio


class Outage(Exception):
    def __init__(self, service, *, status):
        super().__init__(f"{service} is down")
        self.status = status


def asker(world, prompt="hello", after=str):
    async def ask(message, ctx):
        async def call(key):
            return world.pop(0)

        return after(await ctx.effect("model", call, request=prompt)), ctx.random.random()

    return ask


async def test_a_replay_runs_the_code_on_recorded_effects_and_writes_nothing(journal, database):
    recorded = await line(asker(["hi"])).run(0, journal=journal, run_id="r")
    before = database.sql("SELECT * FROM records")

    replayed = await line(asker([])).replay("r", journal=journal)

    assert (replayed.output, replayed.steps) == (recorded.output, 1)
    assert database.sql("SELECT * FROM records") == before


@pytest.mark.parametrize(
    ("changed", "difference"),
    [
        (line(asker([], prompt="edited")), "effect 'model' was not recorded with this request"),
        (line(asker([], after=str.upper)), r"it has the output \('HI'"),
        (line(asker([], after=int)), "it now fails with ValueError"),
        (line(asker([]), step("more")), r"targets \['more'\], not \['END'\]"),
    ],
)
async def test_a_replay_raises_at_the_first_difference(journal, changed, difference):
    await line(asker(["hi"])).run(0, journal=journal, run_id="r")

    with pytest.raises(ReplayError, match=f"at node 'ask'.*{difference}"):
        await changed.replay("r", journal=journal)


async def test_an_effect_that_is_no_longer_made_is_a_difference(journal):
    async def notify(message, ctx):
        await ctx.effect("mail", lambda key: add_one(0))

    await line(notify).run(0, journal=journal, run_id="r")

    with pytest.raises(ReplayError, match="no longer has the effect 'mail'"):
        await line(step("notify", lambda _: None)).replay("r", journal=journal)


async def test_failed_effects_timeouts_and_retries_replay_as_they_happened(journal):
    def flow(script, seen):
        async def call(key):
            return await script.pop(0)()

        async def careful(message, ctx):
            try:
                return await ctx.effect("call", call)
            except Outage as error:
                seen.append((str(error), error.status))
                raise

        return line(node(careful, timeout=0.5, retry=Retry(2, delay_seconds=0)))

    async def down():
        raise Outage("search", status=503)

    live, again = [], []
    await flow([down, anyio.sleep_forever, lambda: add_one(1)], live).run(
        0, journal=journal, run_id="r"
    )

    assert (await flow([], again).replay("r", journal=journal)).output == 2
    assert again == live == [("search is down", 503)]


async def test_a_replay_follows_the_recorded_order_of_arrival(journal):
    def flow(late):
        other_done = anyio.Event()

        async def branch(message, ctx):
            if ctx.node == late:
                await other_done.wait()
                await anyio.wait_all_tasks_blocked()
            other_done.set()
            return ctx.node

        async def note(seen, name):
            return seen + name, seen + name if seen else DROP

        a, b, log = node(branch, name="a"), node(branch, name="b"), actor(note, initial="")
        g = Graph("race")
        g.broadcast(START, [a, b])
        g.path(a, log, END)
        g.edge(b, log)
        return g.build()

    assert (await flow(late="a").run(0, journal=journal, run_id="r")).output == "ba"
    assert (await flow(late="b").replay("r", journal=journal)).output == "ba"


async def test_runs_that_did_not_complete_replay_as_far_as_they_went(journal):
    await line(loop(add_one)).run(0, journal=journal, run_id="stopped", until=Steps(3))
    failing = line(each(step("invert", lambda n: 1 / n)))
    with pytest.raises(RunError):
        await failing.run([1, 0], journal=journal, run_id="failed")

    stopped = await line(loop(add_one)).replay("stopped", journal=journal)
    assert (stopped.stop.kind, stopped.steps) == ("stopped", 3)
    with pytest.raises(ReplayError, match="output 2, not 1"):
        await line(loop(step("add_one", lambda n: n + 2))).replay("stopped", journal=journal)
    with pytest.raises(RunError, match=r"^node 'invert' failed: ZeroDivisionError"):
        await failing.replay("failed", journal=journal)


async def test_a_fork_runs_on_from_an_edited_step_and_leaves_the_original(journal):
    log = []
    flow = line(
        step("a", lambda n: n + 1, log), step("b", lambda n: n * 10, log), step("c", str, log)
    )
    await flow.run(1, journal=journal, run_id="r")
    log.clear()

    fork = await flow.fork("r", at=1, message=7, journal=journal)

    assert (fork.output, log) == ("70", ["b", "c"])
    assert (await flow.resume("r", journal=journal)).output == "20"
    async with open_journal(journal) as opened:
        await opened.delete("r")
    assert (await flow.replay(fork.run_id, journal=journal)).output == "70"
    with pytest.raises(InputError, match="has 3 steps"):
        await flow.fork(fork.run_id, at=3, journal=journal)


async def test_a_fork_at_an_item_does_that_items_effects_and_questions_again(journal):
    async def item(number, ctx):
        return await ctx.effect("add", lambda key: add_one(number)), await ctx.ask("Name?")

    flow = line(each(item, limit=1))
    await flow.run([1, 2], journal=journal, run_id="r", ask=lambda question: "old")

    fork = await flow.fork("r", at=1, message=50, journal=journal, ask=lambda question: "new")

    assert fork.output == [(2, "old"), (51, "new")]
