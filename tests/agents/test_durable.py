from datetime import date

import anyio
import pytest
from pydantic import BaseModel

from orchestrator import InputError, Retry, RunError, each, node, open_journal
from orchestrator.errors import AnswerError
from orchestrator.nodes import Agent, Approval, Chat, Human, Image, Summary, recall, tool
from orchestrator.nodes.models import ModelError
from orchestrator.nodes.testing import ScriptedModel
from tests.agents.helpers import assert_calls_are_answered, call, calls_then_echo
from tests.support.graphs import line

pytestmark = pytest.mark.anyio


class Leg(BaseModel):
    day: date
    between: tuple[str, str]


class Trip(BaseModel):
    legs: list[Leg]


TRIP = Trip(legs=[Leg(day=date(2027, 3, 1), between=("Oslo", "Rome"))])


@pytest.fixture
async def journal(tmp_path):
    async with open_journal(str(tmp_path / "runs.db")) as opened:
        yield opened


@pytest.fixture
def refunds():
    return []


@pytest.fixture
def refund(refunds):
    @tool(approve=True)
    async def refund(amount: int, currency: str = "EUR"):
        refunds.append((amount, currency))
        return f"refunded {amount}"

    return refund


def offline():
    return ScriptedModel([])


def clerk(refund, *amounts, instructions="Help."):
    llm = ScriptedModel(calls_then_echo(*(call("refund", amount=n) for n in amounts)))
    return Agent("clerk", llm, instructions, tools=[refund])


@pytest.mark.parametrize("fails_at", range(5))
async def test_resume_repeats_no_model_or_tool_call(journal, fails_at):
    ran = []

    async def look(n: int):
        ran.append(n)
        if n == 2:
            raise OSError("down")
        return n

    script = [[call("look", n=1), call("look", n=1), call("look", n=2)], call("look", n=3)]
    script += ["prose", "{}", TRIP]
    llm = ScriptedModel([*script[:fails_at], ModelError("down"), *script[fails_at:]])
    flow = line(Agent("a", llm, tools=[look], output=Trip))
    with pytest.raises(RunError):
        await flow.run("task", journal=journal, run_id="r")
    result = await flow.resume("r", journal=journal)
    assert (result.output.last.data, len(llm.requests), sorted(ran)) == (TRIP, 6, [1, 1, 2, 3])

    again = line(Agent("a", offline(), tools=[look], output=Trip))
    assert (await again.replay("r", journal=journal)).output == result.output
    assert len(ran) == 4


async def test_a_cancelled_call_runs_again_with_its_key_and_its_siblings_do_not(journal):
    keys, quick_done = [], anyio.Event()

    async def quick():
        keys.append("quick")

    async def marker():
        quick_done.set()

    async def slow(idempotency_key: str):
        keys.append(idempotency_key)
        if not scope.cancel_called:
            await quick_done.wait()
            scope.cancel()
            await anyio.sleep_forever()

    calls = [call("slow"), call("quick"), call("quick", bad=1), call("marker")]
    llm = ScriptedModel([calls, "done"])
    flow = line(Agent("a", llm, tools=[quick, slow, marker], max_parallel_tools=2))
    with anyio.CancelScope() as scope:
        await flow.run("task", journal=journal, run_id="r")
    result = await flow.resume("r", journal=journal)
    assert [use.failed for use in result.output.last.tool_uses] == [False, False, True, False]
    assert_calls_are_answered(llm.requests[-1].turns)
    assert (keys.count("quick"), len(keys), len(set(keys))) == (1, 3, 2)


async def test_everything_in_a_chat_comes_back_from_the_journal(journal):
    image = Image.from_bytes(b"png", "image/png")

    def photo():
        return image

    def build(llm):
        memory = Summary(keep=1, every=1)
        return line(Agent("a", llm, tools=[photo], output=Trip, memory=memory, to="b"))

    chat = Chat("task", images=[image]).say("b", "cut", flag="length").say("b", "go")
    first = await build(ScriptedModel(["notes", call("photo"), TRIP])).run(
        chat, journal=journal, run_id="r"
    )
    stored = (await build(offline()).resume("r", journal=journal)).output
    assert stored == first.output
    assert stored.last.data.legs[0].between == ("Oslo", "Rome")
    assert (stored.last.recap.text, stored.last.tool_uses[0].images) == ("notes", (image,))


@pytest.mark.parametrize(("options", "bad"), [({}, ""), ({"output": Trip, "repairs": 0}, "{}")])
async def test_resume_asks_again_for_a_rejected_reply(journal, options, bad):
    flow = line(Agent("a", ScriptedModel([bad, TRIP]), **options))
    with pytest.raises(RunError):
        await flow.run("task", journal=journal, run_id="r")
    result = await flow.resume("r", journal=journal)
    assert "Oslo" in result.output.last.text
    assert result.usage.calls == 2


@pytest.mark.parametrize(
    ("answer", "ran", "told"),
    [
        ("Yes", [(10, "EUR")], "refunded 10"),
        (True, [(10, "EUR")], "refunded 10"),
        (Approval.edit(amount=4), [(4, "EUR")], 'changed the arguments to {"amount": 4'),
        ({"decision": "edit", "arguments": {"currency": "NOK"}}, [(10, "NOK")], "NOK"),
        ("no: too much", [], "did not run. too much"),
        (Approval.reject(), [], "rejected"),
    ],
)
async def test_a_person_accepts_edits_or_rejects(journal, refund, refunds, answer, ran, told):
    agent = clerk(refund, 10)
    flow = line(agent)
    [question] = (await flow.run("task", journal=journal, run_id="r")).stop.questions
    assert question.payload["arguments"] == {"amount": 10, "currency": "EUR"}
    assert refunds == []
    result = await flow.resume("r", journal=journal, answers={question.id: answer})
    assert told in result.output.last.text
    assert (await flow.replay("r", journal=journal)).output == result.output
    assert (refunds, len(agent.model.requests)) == (ran, 2)


async def test_an_unusable_answer_runs_nothing_and_can_be_corrected(journal, refund, refunds):
    flow = line(clerk(refund, 10))
    [question] = (await flow.run("task", journal=journal, run_id="r")).stop.questions
    for unclear in ["maybe", "yes: but only half", "", 1, {}]:
        with pytest.raises(AnswerError):
            await flow.resume("r", journal=journal, answers={question.id: unclear})
    for edit in [Approval.edit(amount="lots"), Approval.edit(amont=1)]:
        result = await flow.resume("r", journal=journal, answers={question.id: edit})
        [question] = result.stop.questions
        assert "refund cannot take that" in question.problem
    assert refunds == []
    await flow.resume("r", journal=journal, answers={question.id: "yes"})
    assert refunds == [(10, "EUR")]


async def test_identical_calls_approved_out_of_order_replay_in_order(journal):
    receipts, second_ran, asked = iter(["first", "second"]), anyio.Event(), []

    async def pay():
        second_ran.set()
        return next(receipts)

    async def ask(question):
        asked.append(question)
        if len(asked) == 1:
            await second_ran.wait()
        return "yes"

    llm = ScriptedModel(calls_then_echo(call("pay"), call("pay")))
    flow = line(Agent("a", llm, tools=[tool(pay, approve=True)]))
    result = await flow.run("task", journal=journal, run_id="r", ask=ask)
    assert (await flow.replay("r", journal=journal)).output == result.output


async def test_approval_pauses_through_retries_and_error_handling(journal, refund, refunds):
    handled = []
    inner = clerk(refund, 10)
    boss = Agent("boss", ScriptedModel(calls_then_echo(call("clerk", task="pay"))), tools=[inner])
    guarded = node(boss, retry=Retry(3), fallback=lambda message, error: handled.append(error))
    flow = line(each(guarded, errors="collect"))
    paused = await flow.run(["task"], journal=journal, run_id="r")
    assert (paused.stop.kind, paused.usage.calls) == ("suspended", 2)

    result = await flow.resume("r", journal=journal, answers={paused.stop.questions[0].id: "yes"})
    assert (result.output[0].last.text, refunds, handled) == ("refunded 10", [(10, "EUR")], [])
    requests = boss.model.requests + inner.model.requests
    assert len(requests) == 4
    assert not any("Error" in request.text for request in requests)
    replayed = await flow.replay("r", journal=journal)
    assert (replayed.output, replayed.usage.calls) == (result.output, 4)


async def test_parallel_approvals_each_get_their_own_answer(journal, refund, refunds):
    flow = line(clerk(refund, 1, 2, 2, 3))
    result = await flow.run("task", journal=journal, run_id="r")
    assert len({question.id for question in result.stop.questions}) == 4
    questions = sorted(result.stop.questions, key=lambda q: -q.payload["arguments"]["amount"])
    for question, answer in zip(questions, ["yes", "no", "yes", "no"], strict=True):
        result = await flow.resume("r", journal=journal, answers={question.id: answer})
    assert (result.stop.kind, refunds) == ("completed", [(3, "EUR"), (2, "EUR")])


async def test_after_edited_prompts_only_the_arguments_shown_can_run(journal, refund, refunds):
    [shown] = (await line(clerk(refund, 10)).run("t", journal=journal, run_id="r")).stop.questions

    greedy = line(clerk(refund, 999, instructions="Be generous."))
    result = await greedy.resume("r", journal=journal, answers={shown.id: "yes"})
    [question] = result.stop.questions
    assert (question.payload["arguments"]["amount"], refunds) == (999, [])

    polite = line(clerk(refund, 10, instructions="Be polite."))
    assert (await polite.resume("r", journal=journal)).output.last.text == "refunded 10"
    assert refunds == [(10, "EUR")]


async def test_a_tool_that_ran_does_not_run_again_after_edited_prompts(journal, refund, refunds):
    llm = ScriptedModel([call("refund", amount=10), ModelError("down")])
    with pytest.raises(RunError):
        await line(Agent("clerk", llm, tools=[refund])).run(
            "task", journal=journal, run_id="r", ask=lambda question: "yes"
        )
    later = ScriptedModel([call("look"), [call("look"), call("refund", amount=10)], "Done."])
    edited = line(Agent("clerk", later, "Look first.", tools=[refund]))
    result = await edited.resume("r", journal=journal)
    assert (result.output.last.tool_uses[-1].result, refunds) == ("refunded 10", [(10, "EUR")])


async def test_approval_can_depend_on_the_validated_arguments(refund, refunds):
    async def pay(amount: int):
        return amount

    llm = ScriptedModel(calls_then_echo(call("pay", amount="5"), call("pay", amount="500")))
    agent = Agent("a", llm, tools=[tool(pay, approve=lambda given: given["amount"] > 50)])
    result = await line(agent).run("task", ask=lambda question: False)
    assert [use.failed for use in result.output.last.tool_uses] == [False, True]


async def test_with_nobody_to_ask_a_marked_tool_does_not_run(refund, refunds):
    boss = Agent(
        "boss", ScriptedModel(calls_then_echo(call("clerk", task="pay"))), tools=[clerk(refund, 1)]
    )
    for agent in (clerk(refund, 10), boss):
        with pytest.raises(RunError, match="ask="):
            await line(agent).run("task")
    with pytest.raises(InputError, match="in a flow"):
        await clerk(refund, 10)("task")
    assert refunds == []


async def test_a_person_answers_later_with_typed_data(journal):
    flow = line(Agent("a", ScriptedModel(["Where to?"])), Human("ada", output=Trip))
    [question] = (await flow.run("task", journal=journal, run_id="r")).stop.questions
    answers = {question.id: TRIP.model_dump(mode="json")}
    result = await flow.resume("r", journal=journal, answers=answers)
    assert (result.output.last.sender, result.output.last.data) == ("ada", TRIP)


async def test_recall_continues_each_conversation_apart(journal):
    flow = line(recall, line(recall, Agent("bot", ScriptedModel(lambda t: str(len(t))))))
    for text, conversation in [("one", "c1"), ("other", "c2"), ("one", "c1")]:
        result = await flow.run(text, journal=journal, conversation=conversation)
    assert [message.text for message in result.output] == ["one", "1", "one", "3"]


async def test_a_flow_used_as_a_tool_does_not_recall_the_callers_conversation(journal):
    expert = ScriptedModel("advice")
    inner = tool(line(recall, Agent("expert", expert)), name="consult")
    llm = ScriptedModel(calls_then_echo(call("consult", task="a question")))
    flow = line(recall, Agent("bot", llm, tools=[inner]))
    for text in ["my secret", "more"]:
        await flow.run(text, journal=journal, conversation="c")
    assert [request.text for request in expert.requests] == ["a question"] * 2


async def test_a_result_that_is_no_valid_text_is_escaped(journal):
    def files():
        return b"caf\xe9.txt".decode(errors="surrogateescape")

    def listing():
        return [files()]

    llm = ScriptedModel(calls_then_echo(call("files"), call("listing")))
    result = await line(Agent("a", llm, tools=[files, listing])).run("task", journal=journal)
    assert result.output.last.text.count(r"caf\udce9.txt") == 2


async def test_raising_max_rounds_lets_a_stopped_loop_go_on(journal):
    ran = []

    async def step():
        ran.append(1)

    llm = ScriptedModel([call("step"), call("step"), call("step"), "done"])
    with pytest.raises(RunError, match="max_rounds=2"):
        await line(Agent("a", llm, tools=[step], max_rounds=2)).run(
            "task", journal=journal, run_id="r"
        )
    result = await line(Agent("a", llm, tools=[step])).resume("r", journal=journal)
    assert (result.output.last.text, len(ran)) == ("done", 3)
