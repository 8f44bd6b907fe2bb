import json
from itertools import count

import anyio
import pytest
from pydantic import TypeAdapter

from orchestrator import OrchestratorError, Retry, RunError, each, node
from orchestrator.events import Event
from tests.support.graphs import add_one, leaves_no_task, line, loop, step

pytestmark = pytest.mark.anyio


async def test_events_tell_the_whole_run_and_round_trip_as_json():
    tries = count()

    def flaky(number, ctx):
        ctx.emit({"from": "a thread"})
        return [number / next(tries)]

    flow = line(node(flaky, retry=Retry(1, delay_seconds=0)), each(add_one))
    async with flow.stream(1) as run:
        events = [event async for event in run]

    assert [(event.type, getattr(event, "node", None)) for event in events] == [
        ("run_started", None),
        ("node_started", "flaky"),
        ("emitted", "flaky"),
        ("node_failed", "flaky"),
        ("emitted", "flaky"),
        ("node_finished", "flaky"),
        ("node_started", "each(add_one)"),
        ("node_started", "add_one"),
        ("node_finished", "add_one"),
        ("node_finished", "each(add_one)"),
        ("run_finished", None),
    ]
    assert events[7].parent == events[6].activation
    assert run.result.output == events[-1].output == [2]
    adapter = TypeAdapter(Event)
    assert [adapter.validate_json(event.model_dump_json()) for event in events] == events
    assert "node_started" in json.dumps(adapter.json_schema())


async def test_a_slow_reader_holds_the_run_back_and_leaving_ends_it():
    log = []
    flow = loop(step("spin", log=log), max_steps=None)

    async with leaves_no_task(), flow.stream(0) as run:
        await anext(run)
        await anyio.wait_all_tasks_blocked()

    assert 0 < len(log) < 64


async def test_a_failure_is_raised_after_its_events():
    kinds = []
    with pytest.raises(RunError, match="ZeroDivisionError"):
        async with line(step("bad", lambda n: 1 / n)).stream(0) as run:
            async for event in run:
                kinds.append(event.type)

    assert kinds[-2:] == ["node_failed", "run_finished"]
    assert run.result.stop.kind == "failed"


async def test_the_readers_own_error_comes_out_bare():
    for block in (loop(add_one, max_steps=None).stream(0), line(add_one).batch(count())):
        with pytest.raises(KeyError):
            async with leaves_no_task(), block:
                raise KeyError


async def test_a_batch_draws_its_inputs_only_as_items_are_read():
    drawn = count()

    async with leaves_no_task(), line(add_one).batch(drawn, window=8) as items:
        first = await anext(items)
        await anyio.wait_all_tasks_blocked()

    assert first.result.output == first.index + 1
    assert next(drawn) == 9


async def test_a_failed_run_is_an_item_and_bad_inputs_lose_no_result():
    async def inputs():
        for number in range(3):
            yield number
        raise KeyError("bad row")

    seen = {}
    with pytest.raises(KeyError, match="bad row"):
        async with line(step("invert", lambda n: 1 / n)).batch(inputs()) as items:
            async for item in items:
                seen[item.index] = type(item.error) if item.error else item.result.output

    assert seen == {0: RunError, 1: 1.0, 2: 0.5}


async def test_a_fatal_error_ends_the_batch_at_once():
    class BadKey(OrchestratorError):
        fatal = True

    async def call(number):
        if number == 2:
            raise BadKey("the key is wrong")
        await anyio.sleep_forever()

    with pytest.raises(RunError, match="the key is wrong"):
        async with (
            leaves_no_task(),
            line(each(call, errors="collect")).batch([n] for n in count()) as items,
        ):
            async for item in items:
                assert item.index == 2


async def test_a_cancellation_is_never_taken_for_the_end_of_a_stream():
    async def hang(message):
        await anyio.sleep_forever()

    ended = False
    with anyio.CancelScope() as scope:
        async with line(hang).stream(0) as run:
            scope.cancel()
            with anyio.CancelScope(shield=True):  # the run sees the cancellation first
                await anyio.wait_all_tasks_blocked()
            async for _ in run:
                pass
            ended = True

    assert scope.cancelled_caught
    assert not ended
