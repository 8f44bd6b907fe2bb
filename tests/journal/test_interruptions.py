"""What a run keeps when it is interrupted at an awkward moment."""

import anyio
import pytest

from orchestrator import Repeats, chain, node
from tests.support.graphs import line, loop, step

pytestmark = pytest.mark.anyio


async def person(message, ctx):
    return await ctx.ask("Well?")


async def answer_all(flow, journal, **options):
    result = await flow.run("task", journal=journal, run_id="r", **options)
    while result.stop.questions and result.steps < 10:
        answers = {question.id: "no" for question in result.stop.questions}
        result = await flow.resume("r", journal=journal, answers=answers, **options)
    return result


async def test_repeats_on_an_edge_counts_across_resumes(journal):
    flow = loop(person, done=Repeats(3))
    result = await answer_all(flow, journal)

    assert (result.stop.kind, result.steps) == ("completed", 3)
    assert (await flow.replay("r", journal=journal)).output == "no"


async def test_repeats_in_until_counts_across_resumes(journal):
    result = await answer_all(loop(person), journal, until=Repeats(3))

    assert (result.stop.kind, result.steps) == ("stopped", 3)


async def test_a_part_added_to_a_chain_before_the_one_that_waits_does_not_block_it(journal):
    first, asking, added = step("first"), line(person, name="asking"), step("added", str.upper)
    await line(chain(first, asking)).run("task", journal=journal, run_id="r")

    deployed = line(chain(first, added, asking))
    result = await deployed.resume("r", journal=journal, ask=lambda question: "yes")

    assert (result.output, result.steps) == ("yes", 2)


async def test_an_error_in_the_clean_up_of_a_cancelled_node_gets_no_fallback(journal):
    async def untidy(message):
        if scope.cancel_called:
            return "done"
        scope.cancel()
        try:
            await anyio.sleep_forever()
        finally:
            raise OSError("the connection is closed")

    flow = line(node(untidy, fallback=lambda message, error: "fell back"))
    with anyio.CancelScope() as scope:
        await flow.run("task", journal=journal, run_id="r")

    assert (await flow.resume("r", journal=journal)).output == "done"


async def test_an_effect_that_is_cancelled_while_it_is_committed_is_not_done_again(journal):
    keys = []

    async def buy(message, ctx):
        async def pay(key):
            keys.append(key)
            scope.cancel()
            return "paid"

        with anyio.CancelScope() as scope:
            return await ctx.effect("pay", pay)
        return await ctx.effect("pay", pay)

    assert (await line(buy).run(None, journal=journal)).output == "paid"
    assert len(keys) == 1
