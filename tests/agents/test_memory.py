import pytest

from orchestrator import InputError
from orchestrator.nodes import TASK, Agent, Chat, Message, Summary, ToolRound, ToolUse, Window
from orchestrator.nodes.testing import ScriptedModel
from tests.agents.helpers import assert_calls_are_answered

pytestmark = pytest.mark.anyio


def history(pairs):
    chat = Chat("the task")
    for n in range(pairs):
        uses = [ToolUse(f"{n}-{i}", "look", "{}", f"result {n}-{i}") for i in range(3)]
        rounds = (ToolRound(tuple(uses[:2])), ToolRound(tuple(uses[2:])))
        chat = chat.add(Message("me", f"answer {n}", rounds=rounds)).say("you", f"question {n}")
    return chat


async def shown(chat, memory):
    llm = ScriptedModel("ok")
    result = await Agent("me", llm, memory=memory)(chat)
    assert result.previous is chat
    return llm.requests[-1]


async def test_trimming_to_any_length_keeps_the_task_and_calls_with_their_results():
    chat = history(6)
    policies = [Window(n) for n in range(1, 15)] + [Window(tokens=n) for n in range(1, 700, 7)]
    policies += [Summary(keep=n, every=1) for n in range(1, 15)]
    counts = set()
    for policy in policies:
        request = await shown(chat, policy)
        assert_calls_are_answered(request.turns)
        assert request.turns[0].text.startswith("the task")
        assert request.turns[-1].text.endswith("question 5")
        assert ("earlier message(s)" in request.text) == ("answer 0" not in request.text)
        counts.add(sum(turn.role == "tool" for turn in request.turns))
    assert counts == {0, 3, 6, 9, 12, 15, 18}


async def test_a_token_window_is_the_largest_that_fits():
    chat, llm = history(20), ScriptedModel("ok")
    by_length = [(await shown(chat, Window(n))).turns for n in range(1, 40)]
    for limit in (150, 400, 900):
        fitting = [turns for turns in by_length if await llm.count_tokens(turns) <= limit]
        assert (await shown(chat, Window(tokens=limit))).turns == fitting[-1]


async def test_the_newest_task_is_never_dropped():
    chat = history(2).say(TASK, "the new task").say("you", "one").say("you", "two")
    assert (await shown(chat, Window(1))).text == (
        "the task\n\n[5 earlier message(s) are left out.]\n\nthe new task\n\nyou: two"
    )


async def test_each_message_is_summarised_once_and_none_is_lost():
    notes = ScriptedModel(lambda turns: f"notes {len(notes.requests)}")
    llm = ScriptedModel("ok")
    agent = Agent("me", llm, memory=Summary(keep=3, every=4, model=notes))
    chat = Chat("task")
    for n in range(20):
        chat = await agent(chat.say("you", f"<{n}>").say("you", "secret", to="other"))
    read = "".join(request.text for request in [*notes.requests, llm.requests[-1]])
    assert [read.count(f"<{n}>") for n in range(20)] == [1] * 20
    assert "secret" not in read
    assert len(notes.requests) == 9
    assert "notes 8" in notes.requests[-1].text
    assert "notes 9" in llm.requests[-1].text


async def test_a_long_history_is_summarised_in_pieces_with_its_tool_results():
    notes = ScriptedModel("notes")
    await shown(history(20), Summary(keep=2, every=10, model=notes))
    assert [request.text.count("you: question") for request in notes.requests] == [5, 5, 9]
    assert "result 0-2" in notes.requests[0].text


@pytest.mark.parametrize("make", [Window, lambda: Window(0), lambda: Summary(keep=0)])
def test_a_policy_that_keeps_nothing_is_refused(make):
    with pytest.raises(InputError, match="1 or more"):
        make()
