"""Supervisors come and go at random, while clients follow and answer through any of them."""

import json
import random
from contextlib import suppress

import anyio
import pytest

from orchestrator import Supervisor, UnavailableError, each, node, open_journal
from tests.support.graphs import line
from tests.support.serving import everything, of_type, texts

pytestmark = pytest.mark.anyio
RUNS, STEPS = 8, 6


async def speak(message, ctx):
    for word in "abc":
        await ctx.emit_text(word)
        await anyio.sleep(ctx.random.random() / 200)
    return message


async def ask(item, ctx):
    await anyio.sleep(ctx.random.random() / 100)
    return await ctx.ask(f"Item {item}?", type=int, payload=item)


FLOW = line(*(node(speak, name=f"speak {n}") for n in range(STEPS)), each(ask))


@pytest.mark.parametrize("seed", range(2))
async def test_every_client_gets_exactly_the_stored_events(journal, seed, monkeypatch):
    monkeypatch.setattr("orchestrator.service.job.MAX_FRUITLESS_PARTS", 10**6)
    chance, replicas, seen = random.Random(seed), [], {}

    async def replica():
        while True:
            async with Supervisor(FLOW, journal=shared, drain_seconds=0, flush_seconds=0) as runs:
                replicas.append(runs)
                await anyio.sleep(chance.random() / 10)
                replicas.remove(runs)

    async def through_any(call):
        while True:
            with suppress(UnavailableError):
                if replicas:
                    return await call(chance.choice(replicas))
            await anyio.sleep(0.001)

    async def client(run_id):
        mine = seen[run_id] = []

        async def follow(runs):
            async for delivery in await runs.events(run_id, after=mine and mine[-1][0]):
                mine.append((delivery.id, event := json.loads(delivery.data)))
                if delivery.type == "question_asked":
                    answers = {event["id"]: 10 * event["payload"]}
                    await through_any(lambda any, answers=answers: any.answer(run_id, answers))

        await through_any(follow)

    async with open_journal(journal) as shared:
        async with Supervisor(FLOW, journal=shared, drain_seconds=0) as runs:
            started = [await runs.start([1, 2, 3]) for _ in range(RUNS)]
        async with anyio.create_task_group() as servers:
            servers.start_soon(replica)
            servers.start_soon(replica)
            async with anyio.create_task_group() as clients:
                for run_id in started:
                    clients.start_soon(client, run_id)
            servers.cancel_scope.cancel()
        async with Supervisor(FLOW, journal=shared) as runs:
            for run_id in started:
                assert seen[run_id] == await everything(runs, run_id)

    for events in seen.values():
        assert len(of_type(events, "run_started")) > 1
        finished = [event["activation"] for event in of_type(events, "node_finished")]
        assert len(finished) == len(set(finished)) == STEPS + 4
        assert texts(events) == {f"speak {n}": "abc" for n in range(STEPS)}
        assert events[-1][1]["output"] == [10, 20, 30]
