"""Nodes that use asyncio's own tools."""

import asyncio

import pytest

from orchestrator import Calls, RunError, each, node
from tests.support.graphs import call_model, line

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def journal(tmp_path):
    return tmp_path / "runs.db"


async def ask_it(prompt, ctx):
    return await ctx.ask(prompt)


ASKER = line(ask_it, name="asker")


async def ask_nested(prompt, ctx):
    return (await ASKER.run(prompt)).output


@pytest.mark.parametrize("ask", [ask_it, ask_nested])
@pytest.mark.parametrize("use", [str, str.lower], ids=["returns", "raises"])
async def test_a_suspension_that_gather_swallows_still_suspends(journal, ask, use):
    async def survey(prompts, ctx):
        asking = (ask(prompt, ctx) for prompt in prompts)
        return [use(answer) for answer in await asyncio.gather(*asking, return_exceptions=True)]

    flow = line(node(survey, fallback=lambda message, error: "fell back"))
    waiting = await flow.run(["a", "b"], journal=journal, run_id="r")
    answers = {question.id: question.prompt * 2 for question in waiting.stop.questions}

    assert (await flow.resume("r", journal=journal, answers=answers)).output == ["aa", "bb"]


@pytest.mark.parametrize("in_effect", [False, True])
async def test_a_stop_that_gather_swallows_is_never_recorded_as_a_result(journal, in_effect):
    async def poll(message, ctx):
        async def call_all(key):
            calls = (call_model(ctx) for _ in range(3))
            return [str(reply) for reply in await asyncio.gather(*calls, return_exceptions=True)]

        return await (ctx.effect("poll", call_all) if in_effect else call_all(None))

    flow = line(poll)
    stopped = await flow.run("task", until=Calls(1), journal=journal, run_id="r")
    result = await flow.resume("r", journal=journal, until=Calls(3))

    assert stopped.last == "task"
    assert (result.output, result.usage.calls) == (["10"] * 3, 3)


@pytest.mark.parametrize("first_request", [None, "prompt"])
async def test_concurrent_tasks_get_their_own_effects_back(journal, first_request):
    saved = []

    async def work(count, ctx):
        turns = [asyncio.Event() for _ in range(count + 1)]
        turns[count].set()

        async def one(index):
            async def save(key):
                saved.append(index)
                turns[index].set()
                return index

            async def fetch(key):
                await turns[index + 1].wait()

            await ctx.effect("fetch", fetch, request=first_request)
            return await ctx.effect("save", save)

        results = await asyncio.gather(*map(one, range(count)))
        await ctx.ask("Go on?")
        return results

    flow = line(work)
    await flow.run(3, journal=journal, run_id="r")
    result = await flow.resume("r", journal=journal, ask=lambda question: "yes")

    assert (result.output, saved) == ([0, 1, 2], [2, 1, 0])


async def test_an_effect_tried_again_in_another_task_keeps_its_key(journal):
    keys = []

    async def pay(key):
        keys.append(key)
        if len(keys) == 1:
            raise ConnectionError

    async def persist(message, ctx):
        try:
            await asyncio.create_task(ctx.effect("pay", pay))
        except ConnectionError:
            await asyncio.create_task(ctx.effect("pay", pay))

    await line(persist).run(None, journal=journal)

    assert keys == [keys[0]] * 2


@pytest.mark.parametrize("wrap", [node, each])
async def test_awaiting_a_cancelled_task_fails_the_node_and_does_not_cancel_the_caller(wrap):
    async def careless(message):
        task = asyncio.create_task(asyncio.Event().wait())
        task.cancel()
        await task

    with pytest.raises(RunError, match="had been cancelled") as raised:
        await line(wrap(careless)).run([1, 2])

    assert raised.value.node == "careless"
