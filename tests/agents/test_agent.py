import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from orchestrator import InputError, RunError, Says, node
from orchestrator.events import TextDelta
from orchestrator.nodes import (
    Agent,
    Chat,
    FlaggedReplyError,
    Human,
    Image,
    InvalidOutputError,
    Reply,
    answer,
    group_chat,
    structured,
    to_turns,
)
from orchestrator.nodes.testing import ScriptedModel
from tests.agents.helpers import call
from tests.support.graphs import line

pytestmark = pytest.mark.anyio

FLAWED = {
    "length": Reply("Half a sen", finish="length"),
    "refusal": Reply("I cannot.", finish="refusal"),
    "empty": Reply(" \n"),
}


class Score(BaseModel):
    value: int = Field(le=10)


def look():
    return "seven"


def prompt(llm, index=-1):
    return [(turn.role, turn.text) for turn in llm.requests[index].turns]


async def test_an_agent_reads_its_own_words_as_the_assistants():
    llm = ScriptedModel("second draft")
    chat = Chat("Write.").say("writer", "draft").say("critic", "Too short.")
    result = await Agent("writer", llm, "Be brief.", temperature=0, top_p=0.5)(chat)
    assert result == chat.say("writer", "second draft")
    assert prompt(llm) == [
        ("system", "Be brief."),
        ("user", "Write."),
        ("assistant", "draft"),
        ("user", "Too short."),
    ]
    assert llm.requests[0].settings == {"temperature": 0, "top_p": 0.5}


async def test_in_a_group_speakers_are_named_and_secrets_are_kept():
    llm, seen = ScriptedModel("ok"), []

    def instructions(chat):
        seen.extend(message.text for message in chat)
        return ""

    chat = Chat("Go.").say("a", "one").say("a", "secret", to="b").say("b", "psst", to="me")
    result = await Agent("me", llm, instructions, to="b")(chat)
    assert prompt(llm) == [("user", "Go.\n\na: one\n\nb (privately): psst")]
    assert seen == ["Go.", "one", "psst"]
    assert result.last.to == ("b",)


@given(st.lists(st.tuples(st.sampled_from(["me", "a", "b"]), st.sampled_from(["", "x"]))))
def test_turns_alternate_and_end_with_the_user(said):
    chat = Chat("task")
    for sender, text in said:
        chat = chat.say(sender, text)
    roles = [turn.role for turn in to_turns(list(chat), "me")]
    assert roles == ["user", *["assistant", "user"] * (len(roles) // 2)]


async def test_instructions_may_be_async_and_read_ctx():
    async def instructions(chat, ctx):
        return f"Serve {ctx.deps} on {chat.task}."

    llm = ScriptedModel("ok")
    await line(Agent("a", llm, instructions)).run("tides", deps="Ada")
    assert prompt(llm)[0] == ("system", "Serve Ada on tides.")


async def test_images_reach_the_model():
    llm, image = ScriptedModel("two cats"), Image.from_bytes(b"png", "image/png")
    await Agent("a", llm)(Chat("What is it?", images=[image]).say("b", "And?", images=[image]))
    assert llm.requests[0].turns[0].images == (image, image)


async def test_a_stop_phrase_in_the_task_does_not_end_the_run():
    llm = ScriptedModel(["I am not FINISHED yet", "Nor am I.", "FINISHED"])
    flow = group_chat([Agent("ann", llm), Agent("bob", llm)])
    result = await flow.run(Chat("When you agree, reply: FINISHED"), until=Says("FINISHED"))
    assert (result.stop.kind, len(result.last)) == ("stopped", 4)
    assert "FINISHED" in result.stop.reason
    assert "ann" in result.stop.reason


@pytest.mark.parametrize("flag", FLAWED)
@pytest.mark.parametrize("options", [{}, {"output": Score}, {"tools": [look]}])
async def test_a_flawed_reply_raises_or_is_kept_with_its_flag(flag, options):
    llm = ScriptedModel(lambda turns: FLAWED[flag])
    with pytest.raises(RunError) as caught:
        await line(Agent("a", llm, **options)).run("task")
    assert caught.value.__cause__.flag == flag
    assert len(llm.requests) == 1

    kept = (await line(Agent("a", llm, keep_flagged=True, **options)).run("task")).output.last
    assert (kept.flag, kept.text, kept.data) == (flag, FLAWED[flag].text, None)


async def test_the_tool_calls_of_a_cut_reply_do_not_run():
    ran = []

    def act():
        ran.append(1)

    llm = ScriptedModel([Reply(tool_calls=(call("act"),), finish="length")])
    with pytest.raises(FlaggedReplyError, match="max_tokens"):
        await Agent("a", llm, tools=[act])("task")
    assert not ran


async def test_a_retry_asks_again_after_a_flawed_reply():
    agent = Agent("a", ScriptedModel(["", "an answer"]))
    result = await line(node(agent, retry=1)).run("task")
    assert (result.output.last.text, result.usage.calls) == ("an answer", 2)


@pytest.mark.parametrize("reply", [*FLAWED.values(), call("not_offered")])
async def test_answer_never_passes_on_a_flawed_reply(reply):
    with pytest.raises(FlaggedReplyError):
        await answer(ScriptedModel([reply]), "task")


async def test_invalid_output_goes_back_with_its_faults():
    llm = ScriptedModel(["no JSON", {"value": 11}, '```json\n{"value": 7}\n```'])
    chat = await Agent("a", llm, "Rate it.", output=Score)("task")
    assert (len(chat), chat.last.data) == (2, Score(value=7))
    assert '"maximum":10' in prompt(llm)[0][1]
    assert "value: Input should be less than or equal to 10" in prompt(llm)[-1][1]
    assert [request.output for request in llm.requests] == [Score] * 3


@pytest.mark.parametrize("repairs", [0, 3])
async def test_repairs_are_bounded_and_the_error_leaves_the_reply_out(repairs):
    llm = ScriptedModel('{"value": "private"}')
    with pytest.raises(InvalidOutputError, match=r"no valid Score.*value: Input") as caught:
        await structured(llm, "task", Score, repairs=repairs)
    assert len(llm.requests) == repairs + 1
    assert "private" not in str(caught.value)


async def test_a_check_of_your_own_is_repaired_too():
    checked = []

    def even(score):
        checked.append(score.value)
        if score.value % 2:
            raise ValueError("it must be even")

    llm = ScriptedModel([{"value": 3}, {"value": 4}])
    assert await structured(llm, "task", Score, check=even, repairs=1) == Score(value=4)
    assert "it must be even" in prompt(llm)[-1][1]
    assert checked == [3, 4]


async def test_tools_and_a_schema_are_never_sent_together():
    llm = ScriptedModel([call("look"), "It is seven.", {"value": 7}])
    chat = await Agent("a", llm, tools=[look], output=Score)("task")
    assert (chat.last.data, chat.last.tool_uses[0].result) == (Score(value=7), "seven")
    assert [(len(r.tools), r.output) for r in llm.requests] == [(1, None), (1, None), (0, Score)]


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("task", {}, "another name"),
        ("", {}, "name"),
        ("a", {"model": "openai:x"}, "model object"),
        ("a", {"output": list[int]}, "pydantic model"),
        ("a", {"max_rounds": 0}, "max_rounds"),
        ("a", {"instruction": "Be brief."}, "did you mean instructions="),
    ],
)
def test_a_wrong_agent_is_refused_when_it_is_made(name, options, cause):
    with pytest.raises(InputError, match=cause):
        Agent(name, **{"model": ScriptedModel("x"), **options})


async def test_a_message_that_is_no_chat_names_the_fix():
    with pytest.raises(InputError, match=r"got dict.*pick="):
        await Agent("a", ScriptedModel("x"))({"task": "x"})


async def test_a_person_is_shown_what_they_missed_and_may_see():
    asked = []

    def ask(question):
        asked.append(question)
        return "APPROVED"

    chat = Chat("old").say("ed", "mine").say("a", "hidden", to="b").say("a", "new draft")
    result = await line(Human("ed", "Well?")).run(chat, ask=ask)
    assert result.output == chat.say("ed", "APPROVED")
    assert asked[0].prompt == "a: new draft\n\nWell?"


async def test_a_stream_withdraws_output_that_was_invalid():
    llm, shown = ScriptedModel(["not JSON at all", {"value": 7}]), ""
    async with line(Agent("a", llm, output=Score)).stream("task") as run:
        async for event in run:
            if isinstance(event, TextDelta):
                shown = event.text if event.restart else shown + event.text
    assert shown == '{"value":7}'
