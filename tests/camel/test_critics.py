import pytest

from orchestrator.graphs.camel import Conversation, Settings, Termination, role_play
from orchestrator.nodes.models import ContextOverflowError
from tests.camel.cast import DONE, Cast, begin, played

pytestmark = pytest.mark.anyio

ORDERS = [f"Instruction: Make dish {letter}.\nInput: None" for letter in "ABC"]
ANSWERS = [f"Solution: Recipe {letter}. Next request." for letter in "XYZ"]


def cast(*critic):
    return Cast(user=ORDERS, assistant=ANSWERS, critic=critic or ["1"])


def typing(*answers):
    asked, remaining = [], iter(answers)

    def ask(question):
        asked.append(question.prompt)
        return next(remaining)

    return asked, {"ask": ask}


async def test_only_the_critics_pick_reaches_the_agents():
    model = cast("Option 2, because 3 is vague")
    talk = Conversation.of(await played(model, critic="model", max_messages=4))
    assert [m.content for m in talk.messages] == [m.choice.proposals[1] for m in talk.messages]
    picks = {message.content for message in talk.messages}
    assert len(picks) < 5
    for request in model.calls["user"] + model.calls["assistant"]:
        heard = {turn.text for turn in request.turns} & {*ORDERS, *ANSWERS}
        assert heard <= picks and "vague" not in request.text
        assert request.settings["temperature"] == 0.8
    assert talk.calls == len(model.requests) == 1 + 4 * (3 + 1)


async def test_after_two_unusable_replies_the_pick_is_random_and_seeded():
    async def pick(seed=None, run_id=None):
        model = cast("7", "no idea")
        play = await played(
            model, run={"run_id": run_id}, critic="model", max_messages=1, seed=seed
        )
        choice = play.messages[0].data.choice
        assert choice.fallback and len(model.calls["critic"]) == 2
        retry = model.calls["critic"][1].turns[-1].text
        assert "did not begin with a number" in retry and ORDERS[2] in retry
        return choice.picked

    by_seed = [await pick(seed=seed) for seed in range(12)]
    assert by_seed == [await pick(seed=seed) for seed in range(12)]
    assert set(by_seed) == {1, 2, 3}
    assert len({await pick(run_id="same") for _ in range(6)}) == 1


async def test_one_critic_remembers_its_last_six_messages_from_both_sides():
    model = cast(*(f"1 reason{n}" for n in range(5)))
    await played(model, critic="model", max_messages=5)
    turns = model.calls["critic"][-1].turns
    assert [turn.text for turn in turns[2:-1:2]] == ["1 reason1", "1 reason2", "1 reason3"]
    assert "from the assistant (Chef)" in turns[1].text and "from the user (Host)" in turns[3].text


async def test_a_critic_whose_memory_overflows_does_without_it():
    model = cast("1", ContextOverflowError("too long"), "3")
    play = await played(model, critic="model", max_messages=2)
    assert play.messages[1].data.choice.picked == 3
    assert len(model.calls["critic"][-1].turns) == 2


async def test_a_model_critic_is_skipped_with_one_proposal():
    model = cast()
    await played(model, critic="model", proposals=1, max_messages=2)
    assert len(model.requests) == 3


async def test_a_person_is_asked_again_after_bad_input_and_can_stop():
    asked, run = typing("2", "9", "4")
    play = await played(cast(), run=run, critic="human", proposals=2)
    assert play.ending is Termination.HUMAN_STOP
    [kept] = play.messages
    assert kept.text == kept.data.choice.proposals[1]
    assert ["not on the menu" in prompt for prompt in asked] == [False, False, True]


async def test_a_typed_message_passes_the_gate_like_any_other():
    _, run = typing("3", "Instruction: Stir.\\nInput: soup", "1", "3", DONE)
    talk = Conversation.of(await played(cast(), run=run, critic="human", proposals=2))
    assert talk.termination_reason is Termination.DONE
    assert talk.messages[0].choice.picked is None
    assert [(r["instruction"], r["input"]) for r in talk.instruction_records()] == [
        ("Stir.", "soup")
    ]


async def test_a_person_can_answer_later_with_no_proposal_drawn_again(tmp_path):
    model, journal = cast(), str(tmp_path / "j.db")
    flow = role_play(model, Settings(critic="human", max_messages=1))
    result = await flow.run(begin(), journal=journal, run_id="r")
    for answer in ("nine", "0", "3"):
        [question] = result.stop.questions
        result = await flow.resume("r", journal=journal, answers={question.id: answer})
    assert result.output.messages[0].data.choice.picked == 3
    assert len(model.requests) == 1 + 3
