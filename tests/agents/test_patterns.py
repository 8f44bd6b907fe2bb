import anyio
import pytest

from orchestrator import InputError, RunError, Says
from orchestrator.nodes import (
    Agent,
    Chat,
    Human,
    debate,
    group_chat,
    handoffs,
    map_reduce,
    moderated_chat,
)
from orchestrator.nodes.testing import ScriptedModel
from tests.agents.helpers import call

pytestmark = pytest.mark.anyio


def agent(name, script=None, **options):
    return Agent(name, ScriptedModel(script or f"{name} speaks"), **options)


def senders(result):
    return "".join(message.sender[0] for message in result.output)[1:]


@pytest.mark.parametrize(("names", "rounds"), [("a", 1), ("a", 3), ("abc", 1), ("abc", 2)])
async def test_a_group_takes_turns(names, rounds):
    flow = group_chat([agent(name) for name in names], rounds=rounds)
    assert senders(await flow.run("task")) == names * rounds


async def test_a_person_can_end_a_group_chat():
    answers = iter(["Again.", "APPROVED"])
    flow = group_chat([agent("a"), Human("h"), agent("c")], rounds=9, done=Says("APPROVED"))
    assert senders(await flow.run("Say APPROVED", ask=lambda question: next(answers))) == "ahcah"


async def test_a_model_chooses_the_speakers_from_public_messages(tmp_path):
    chooser = ScriptedModel([{"speaker": name} for name in ["b", "nobody", "b", "a"]])
    speakers = [agent("a", description="Knows law."), agent("b", "secret", to="a")]
    flow = moderated_chat(speakers, chooser, turns=3)
    journal = str(tmp_path / "runs.db")
    result = await flow.run("task", journal=journal, run_id="r")
    assert senders(result) == "bba"
    assert "a: Knows law." in chooser.requests[0].text
    assert "secret" not in chooser.requests[-1].text
    assert (await flow.replay("r", journal=journal)).output == result.output


async def test_a_moderated_chat_ends_when_it_is_done():
    chooser = ScriptedModel('{"speaker": "a"}')
    flow = moderated_chat([agent("a", ["more", "DONE"]), agent("b")], chooser, done=Says("DONE"))
    assert senders(await flow.run("task")) == "aa"


async def test_the_next_turn_starts_with_the_last_agent(tmp_path):
    desk = agent(
        "desk", [[call("transfer_to_billing"), call("transfer_to_sales")], "Hello.", "Hi."]
    )
    billing = agent("billing", ["Paid.", "Still paid.", call("transfer_to_desk")])
    flow = handoffs([desk, agent("sales"), billing])
    options = {"journal": str(tmp_path / "runs.db"), "conversation": "c"}
    turns = [senders(await flow.run(text, **options)) for text in ["bill?", "sure?", "other"]]
    assert turns == ["db", "dbtb", "dbtbtbd"]
    assert "bill?" in billing.model.requests[0].text
    assert senders(await flow.run("a new conversation")) == "d"


async def test_routes_limit_who_may_be_handed_to():
    desk = agent("desk", [call("transfer_to_boss"), call("transfer_to_sales")])
    sales = agent("sales")
    result = await handoffs([desk, sales, agent("boss")], routes={"desk": ["sales"]}).run("hi")
    assert senders(result) == "ds"
    assert sales.model.requests[0].tools == ()


async def test_endless_handing_over_is_stopped():
    a = agent("a", lambda turns: call("transfer_to_b"))
    b = agent("b", lambda turns: call("transfer_to_a"))
    with pytest.raises(RunError, match="max_steps"):
        await handoffs([a, b]).run("task")


async def test_debaters_speak_at_once_and_read_the_earlier_rounds():
    con_started = anyio.Event()

    async def pro_says(turns):
        await con_started.wait()
        return f"pro {len(pro.model.requests)}"

    def con_says(turns):
        con_started.set()
        return f"con {len(con.model.requests)}"

    pro, con, judge = agent("pro", pro_says), agent("con", con_says), agent("judge")
    result = await debate([pro, con], judge, rounds=2).run("Cats?")
    assert senders(result) == "pctpcj"
    assert "pro 1" in con.model.requests[1].text
    assert "pro 2" not in con.model.requests[1].text
    assert "con 2" in judge.model.requests[0].text


@pytest.mark.parametrize(("count", "reductions"), [(1, 1), (4, 1), (50, 13 + 4 + 1)])
async def test_map_reduce_combines_every_item_in_order(count, reductions):
    def join(turns):
        return ",".join(line for line in turns[-1].text.splitlines() if line[:1].isdigit())

    reducer = agent("reducer", join)
    flow = map_reduce(agent("mapper", lambda t: t[-1].text), reducer, over=str.split, fan_in=4)
    numbers = [str(n) for n in range(count)]
    assert (await flow.run(" ".join(numbers))).output.last.text == ",".join(numbers)
    assert len(reducer.model.requests) == reductions


@pytest.mark.parametrize(
    ("message", "cause"), [("text", "over="), (Chat("x"), "over="), ([], "no")]
)
async def test_map_reduce_refuses_what_is_no_list_of_items(message, cause):
    with pytest.raises(RunError, match=cause):
        await map_reduce(agent("m"), agent("r")).run(message)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: group_chat([]), "one or more"),
        (lambda: group_chat([agent("a"), agent("a")]), "name of its own"),
        (lambda: debate([agent("a")], agent("j"), rounds=0), "rounds="),
        (lambda: map_reduce(agent("m"), agent("r"), fan_in=1), "fan_in="),
        (lambda: handoffs([agent("a")], routes={"a": ["biling"]}), "biling"),
    ],
)
def test_a_wrong_pattern_is_refused(make, cause):
    with pytest.raises(InputError, match=cause):
        make()
