"""The client, with workers in this process."""

from dataclasses import dataclass

import anyio
import pytest

from orchestrator import (
    AnswerError,
    Budget,
    Calls,
    Cost,
    InputError,
    JournalError,
    RunError,
    Says,
    Steps,
    Tokens,
    each,
)
from orchestrator.cli import Setup
from orchestrator.cluster import Catalog, ClusterError, Target, connect, serving
from orchestrator.nodes import Chat, model, recall
from tests.support.graphs import add_one, call_model, line, loop, step
from tests.support.services import free_port

pytestmark = [pytest.mark.anyio, pytest.mark.service]


@dataclass(frozen=True)
class Parcel:
    text: str


async def history(cluster, run_id):
    fetched = await cluster.temporal.get_workflow_handle(
        f"{cluster.queue}/{run_id}"
    ).fetch_history()
    return b"".join(event.SerializeToString() for event in fetched.events)


async def test_a_large_typed_message_travels_through_the_journal_alone(cluster):
    async def double(parcel: Parcel) -> Parcel:
        return Parcel(parcel.text * 2)

    flow = line(double)
    run_id = await cluster.start(flow, Parcel("private " * 500_000))
    assert (await cluster.journal.info(run_id)).status == "queued"

    async with serving(cluster, flow):
        result = await cluster.result(flow, run_id)

    assert result.output == Parcel("private " * 1_000_000)
    assert len(seen := await history(cluster, run_id)) < 10_000
    assert b"private" not in seen


async def test_starting_twice_runs_once_and_another_input_is_refused(cluster):
    log = []
    flow = line(step("only", log=log))
    async with serving(cluster, flow):
        for _ in range(3):
            await cluster.start(flow, 1, run_id="r")
        assert (await cluster.run(flow, 1, run_id="r")).output == 1
        with pytest.raises(JournalError, match="another input"):
            await cluster.start(flow, 2, run_id="r")
    assert log == ["only"]


async def test_a_suspended_run_holds_no_worker_and_goes_on_with_its_answer(cluster):
    async def approve(amount, ctx):
        return amount and amount + await ctx.ask("How much more?", type=int)

    flow = line(approve)
    async with serving(cluster, flow, concurrency=1):
        waiting = await cluster.run(flow, 5)
        assert (await cluster.run(flow, 0)).output == 0
        [question] = waiting.stop.questions
        with pytest.raises(AnswerError):
            await cluster.answer(flow, waiting.run_id, {question.id: "plenty"})
        await cluster.answer(flow, waiting.run_id, {question.id: "2"})
        assert (await cluster.result(flow, waiting.run_id)).output == 7

        async with cluster.batch(flow, [1, 2], ask=lambda question: 10) as items:
            assert {item.result.output async for item in items} == {11, 12}


async def test_a_nodes_failure_is_not_retried_until_someone_resumes_it(cluster):
    log, fixed = [], []
    flow = line(step("first", log=log), step("fragile", lambda x: x if fixed else 1 / 0, log))
    async with serving(cluster, flow):
        with pytest.raises(RunError, match="division by zero") as raised:
            await cluster.run(flow, 1, run_id="r")
        assert (raised.value.node, log) == ("fragile", ["first", "fragile"])
        fixed.append(True)
        await cluster.resume(flow, "r")
        assert (await cluster.result(flow, "r")).output == 1
    assert log == ["first", "fragile", "fragile"]


@pytest.mark.parametrize("name", ["other", "os:system", "orchestrator.graphs.camel.study:nothing"])
async def test_a_worker_runs_only_what_it_was_started_with(cluster, name):
    flow, catalog = line(add_one), Catalog(line(add_one, name="served"))
    catalog.add_package("orchestrator.graphs.camel")
    async with serving(cluster, catalog):
        with pytest.raises(ClusterError, match=r"not started with .* it has served"):
            async with cluster.batch(flow, [1], target=Target(name, {"command": "true"})) as items:
                [item async for item in items]


async def test_cancelling_stops_a_running_or_a_queued_run_and_both_can_go_on(cluster):
    started, go, stopped = anyio.Event(), anyio.Event(), []

    async def slow(message):
        started.set()
        try:
            await go.wait()
        finally:
            stopped.append(message)
        return message

    flow = line(slow)
    await cluster.cancel(await cluster.start(flow, "queued", run_id="queued"))
    async with serving(cluster, flow):
        await cluster.start(flow, "running", run_id="running")
        await started.wait()
        await cluster.cancel("running")
        assert stopped == ["running"]
        go.set()
        for run_id in ("queued", "running"):
            assert (await cluster.result(flow, run_id)).stop.kind == "cancelled"
            await cluster.resume(flow, run_id)
            assert (await cluster.result(flow, run_id)).output == run_id
        await cluster.cancel("running")
        assert (await cluster.journal.info("running")).status == "completed"


async def test_leaving_a_batch_cancels_its_runs(cluster):
    started = anyio.Event()

    async def endless(message):
        started.set()
        await anyio.sleep_forever()

    flow = line(endless)
    async with serving(cluster, flow, concurrency=1):
        async with cluster.batch(flow, range(3)):
            await started.wait()
        assert {run.status for run in await cluster.journal.runs()} == {"cancelled"}


async def test_a_run_that_outlasts_the_drain_moves_to_another_worker(cluster):
    log, started = [], anyio.Event()

    async def slow(message):
        if not started.is_set():
            started.set()
            await anyio.sleep_forever()
        return message

    flow = line(step("first", log=log), slow)
    async with serving(cluster, flow, drain_seconds=0):
        await cluster.start(flow, 1, run_id="r")
        await started.wait()
    assert (await cluster.journal.info("r")).status == "queued"
    async with serving(cluster, flow):
        assert (await cluster.result(flow, "r")).output == 1
    assert log == ["first"]


async def test_a_clients_limits_hold_but_never_lift_the_workers(cluster):
    flow = loop(add_one)
    async with serving(cluster, Setup(flow, until=Steps(10))):
        assert (await cluster.run(flow, 0, until=Steps(3), run_id="r")).last == 3
        await cluster.resume(flow, "r", until=Steps(50))
        assert (await cluster.result(flow, "r")).last == 10
    with pytest.raises(InputError, match="cannot travel"):
        await cluster.start(flow, 0, until=Says("DONE"))


async def test_turns_of_a_conversation_follow_each_other(cluster):
    async def echo(chat: Chat) -> Chat:
        return chat.say("echo", chat.last.text)

    flow = line(recall, echo)
    async with serving(cluster, flow):
        await cluster.start(flow, "one", conversation="c")
        result = await cluster.run(flow, "two", conversation="c")
    assert [message.text for message in result.output] == ["one", "one", "two", "two"]


@pytest.mark.parametrize("limit", [Calls(9), Tokens(175), Cost(175e-6)], ids=repr)
async def test_one_budget_holds_across_workers_and_is_used_up(
    cluster, temporal_address, postgres, limit
):
    async def spend(message, ctx):
        return await call_model(ctx, price=(1, 1), wait=lambda: anyio.sleep(0.05))

    flow, budget = line(spend), Budget(limit)
    async with (
        connect(temporal_address, journal=postgres.location, queue=cluster.queue) as other,
        serving(cluster, flow, concurrency=4),
        serving(other, flow, concurrency=4),
        cluster.batch(flow, range(100), window=8, budget=budget) as items,
    ):
        results = [item.result async for item in items]

    assert budget.exhausted
    assert len(results) < 20
    assert sum(result.usage.calls for result in results) == budget.usage.calls == 9
    assert budget.usage.tokens == (180 if limit == Calls(9) else 175)


def test_a_clients_settings_cannot_send_the_workers_key_elsewhere(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "the-workers-key")
    made = {}

    def factory(host):
        made[host] = model(f"openai:any@https://{host}/v1").endpoint._key
        return line(add_one)

    catalog = Catalog(trusted_hosts=["Ours.invalid"])
    catalog.add(factory, "factory")
    for host in ("ours.invalid", "theirs.invalid"):
        catalog.find("factory", f'{{"host": "{host}"}}')

    assert made == {"ours.invalid": "the-workers-key", "theirs.invalid": None}


async def test_bad_addresses_get_plain_errors(temporal_address, postgres):
    async def use(address, journal=postgres.location, **options):
        async with connect(address, journal=journal, **options) as cluster:
            await cluster.has_workers()

    with pytest.raises(InputError, match="postgresql://"):
        await use(temporal_address, "runs.db")
    with pytest.raises(ClusterError, match=r"cannot reach Temporal at 127\.0\.0\.1"):
        await use(f"127.0.0.1:{free_port()}")
    with pytest.raises(ClusterError, match="missing"):
        await use(temporal_address, namespace="missing")


@pytest.mark.parametrize("limit", [Tokens(10_000), Cost(0.01)], ids=repr)
@pytest.mark.parametrize("cap", [10, 3000])
async def test_a_pooled_budget_holds_against_a_hidden_prompt(cluster, fake_openai, limit, cap):
    fake_openai.count_prompt = lambda body: 700
    llm = model(f"openai:fake@{fake_openai.url}", max_tokens=cap, price=(1, 1))

    async def ask(message):
        return (await llm.complete("Hi")).text

    flow, budget = line(each(ask)), Budget(limit)
    async with serving(cluster, flow), cluster.batch(flow, [[0] * 40], budget=budget) as items:
        [item async for item in items]

    assert budget.exhausted
    assert 9000 < fake_openai.tokens <= 10_000
