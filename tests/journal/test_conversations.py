from datetime import timedelta

import anyio
import pytest

from orchestrator import InputError, JournalError, RunError, gather, open_journal, to_plain
from orchestrator.nodes import Chat
from tests.support.graphs import add_one, line

pytestmark = pytest.mark.anyio


async def echo(text, ctx):
    if text == "fail":
        raise ValueError
    if text == "ask":
        await ctx.ask("Sure?")
    await anyio.lowlevel.checkpoint()
    return (ctx.previous or Chat("hello")).say("user", text)


def texts(result):
    return [message.text for message in result.output][1:]


async def turn(journal, text, conversation="c", **options):
    return await line(echo).run(text, journal=journal, conversation=conversation, **options)


async def test_a_turn_continues_the_last_completed_one_of_its_own_conversation(journal):
    await turn(journal, "one")
    await turn(journal, "other", conversation="d")
    with pytest.raises(RunError):
        await turn(journal, "fail", run_id="failed")

    last = await turn(journal, "two")

    assert (
        texts(last)
        == texts(await line(echo).replay(last.run_id, journal=journal))
        == ["one", "two"]
    )
    with pytest.raises(JournalError, match="has had a later turn"):
        await line(echo).resume("failed", journal=journal)
    with pytest.raises(InputError, match="needs journal="):
        await turn(None, "lost")


async def test_turns_never_overlap_and_share_their_messages(journal, database):
    said = [str(number) * 200 for number in range(8)]

    await gather(lambda text: turn(journal, text), said)

    assert sorted(texts(await turn(journal, "end"))) == [*said, "end"]
    stored = b"".join(
        bytes(blob or b"")
        for row in database.sql("SELECT definitions, body FROM records")
        for blob in row
    )
    assert [stored.count(text.encode()) for text in said] == [1] * 8


async def test_a_suspended_turn_must_be_answered_or_cancelled_first(journal):
    await turn(journal, "ask", run_id="waiting")
    with pytest.raises(JournalError, match="waits for an answer in run 'waiting'"):
        await turn(journal, "next")

    async with open_journal(journal) as opened:
        await opened.cancel("waiting")

    assert texts(await turn(journal, "next")) == ["next"]


async def test_a_fork_of_a_turn_outlives_its_conversation(journal):
    await turn(journal, "one" * 50)
    await turn(journal, "two", run_id="second")
    fork = await line(echo).fork("second", at=0, message="edited", journal=journal)

    async with open_journal(journal) as opened:
        assert await opened.delete(conversation="c") == 2

    assert texts(await line(echo).resume(fork.run_id, journal=journal)) == ["one" * 50, "edited"]


async def test_runs_are_listed_read_and_pruned_without_their_flow(journal):
    await turn(journal, "one", run_id="first", tags={"user": 7})
    await turn(journal, "ask", run_id="waiting")
    await line(add_one).run(0, journal=journal, run_id="plain")

    async with open_journal(journal) as opened:
        first, waiting = await opened.read("first"), await opened.read("waiting")
        assert (first.info.tags, first.steps[0].targets) == ({"user": 7}, ["END"])
        assert to_plain(first.output)[-1] == {"sender": "user", "text": "one"}
        assert [question.prompt for question in waiting.questions] == ["Sure?"]
        with pytest.raises(JournalError, match="delete the whole conversation"):
            await opened.delete("first")
        assert await opened.prune(older_than=timedelta(days=1)) == 0
        assert await opened.prune(older_than=timedelta(0)) == 1
        assert [run.run_id for run in await opened.runs()] == ["waiting", "first"]
