import pytest

from orchestrator import Calls, InputError
from orchestrator.errors import RunError
from orchestrator.graphs.camel import Conversation, Flaw, Settings, Termination, role_play
from orchestrator.nodes import Reply
from orchestrator.nodes.models import ContextOverflowError, ModelError
from orchestrator.nodes.testing import ScriptedModel
from tests.camel.cast import ANSWER, DONE, ORDER, Cast, begin, part_of, played

pytestmark = pytest.mark.anyio

FLIP = "Instruction: Send me your budget.\nInput: None"
MISS = "Hmm."


def outcome(play):
    talk = Conversation.of(play)
    return talk.termination_reason, len(talk.messages), talk.chat_record()["num_messages"]


@pytest.mark.parametrize(
    ("user", "assistant", "expected", "assistant_calls"),
    [
        ([DONE], [ANSWER], (DONE, 1, 1), 0),
        ([ORDER, DONE], [ANSWER], (DONE, 3, 3), 1),
        (
            [f"Instruction: Add tests, then I will send {DONE}.\nInput: None", DONE],
            [ANSWER],
            (DONE, 3, 3),
            1,
        ),
        (["Thanks!"], ["You are welcome!"], ("user_no_instruct_threshold", 5, 4), 2),
        ([""], [ANSWER], ("user_no_instruct_threshold", 5, 4), 2),
        ([MISS, MISS, ORDER, MISS, MISS, DONE], [ANSWER], (DONE, 11, 11), 5),
        (
            [ORDER, "Instruction: Write a menu."],
            [ANSWER, FLIP],
            ("assistant_instruct_threshold", 4, 2),
            2,
        ),
        ([ORDER, DONE], [f"Solution: {DONE}\n```\nInstruction: MOV\n```"], (DONE, 3, 3), 1),
        ([ORDER, DONE], [ORDER], (DONE, 3, 3), 1),
        ([ORDER], [ANSWER], ("max_num_messages", 40, 40), 20),
        ([ORDER], [ANSWER] * 19 + [FLIP], ("assistant_instruct_threshold", 40, 38), 20),
    ],
)
async def test_end_rules(user, assistant, expected, assistant_calls):
    cast = Cast(user=user, assistant=assistant)
    assert outcome(await played(cast)) == expected
    assert len(cast.calls["assistant"]) == assistant_calls


async def test_endless_thanks_is_flagged_from_the_fourth_message():
    talk = Conversation.of(await played(Cast(user=["Thanks!"], assistant=["You are welcome!"])))
    assert [m.index for m in talk.messages if Flaw.ENDLESS_THANKS in m.flags] == [4, 5]


async def test_flawed_answers_are_flagged_and_counted_and_the_run_goes_on():
    answers = [
        ORDER,
        "Solution: I will draft the plan soon. Next request.",
        Reply("Solution: Apple", finish="length"),
        Reply("I cannot.", finish="refusal"),
    ]
    talk = Conversation.of(await played(Cast(assistant=answers), max_messages=8))
    echo, flake, cut, refusal = (message.flags for message in talk.messages[1::2])
    assert Flaw.REPEATED_INSTRUCTION in echo
    assert flake == [Flaw.FLAKE_REPLY]
    assert cut == [Flaw.CUT, Flaw.NO_NEXT_REQUEST]
    assert refusal == [Flaw.REFUSAL, Flaw.NO_SOLUTION_LABEL, Flaw.NO_NEXT_REQUEST]
    assert talk.termination_reason is Termination.MESSAGE_CAP
    assert list(talk.failure_modes.values()) == [0, 1, 1, 0]


@pytest.mark.parametrize(
    ("size", "expected"),
    [(100, ("RoleType.ASSISTANT: max_tokens_exceeded", 1, 0)), (99, (DONE, 3, 3))],
)
async def test_a_prompt_as_large_as_the_context_is_not_sent(size, expected):
    class Measured(Cast):
        async def count_tokens(self, turns):
            return size if part_of(turns[0].text) == "assistant" else 10

    cast = Measured(user=[ORDER, DONE])
    assert outcome(await played(cast, context_tokens=100)) == expected
    assert len(cast.calls["assistant"]) == (size < 100)


async def test_a_providers_overflow_is_the_token_rule_also_in_a_replay(tmp_path):
    cast, journal = Cast(user=[ORDER, ContextOverflowError("too long")]), str(tmp_path / "j.db")
    play = await played(cast, run={"journal": journal, "run_id": "r"})
    assert outcome(play) == ("RoleType.USER: max_tokens_exceeded", 2, 2)
    assert (await role_play(ScriptedModel([])).replay("r", journal=journal)).output == play


async def test_a_failure_keeps_the_transcript_and_resumes_without_doubling_a_turn(tmp_path):
    cast = Cast(user=[ORDER, ORDER, DONE], assistant=[ANSWER, ModelError("down"), ANSWER])
    flow, journal = role_play(cast), str(tmp_path / "j.db")
    with pytest.raises(RunError) as failure:
        await flow.run(begin(), journal=journal, run_id="r")
    talk = Conversation.of_result(failure.value.result)
    assert (talk.termination_reason, len(talk.messages)) == ("error", 3)
    assert outcome((await flow.resume("r", journal=journal)).output) == (DONE, 5, 5)
    assert cast.calls["assistant"][1].turns == cast.calls["assistant"][2].turns


async def test_a_budget_keeps_the_transcript():
    talk = Conversation.of_result(await role_play(Cast()).run(begin(), until=Calls(4)))
    assert (talk.termination_reason, len(talk.messages), talk.calls) == ("stopped", 3, 4)


async def test_each_agent_has_its_own_view_even_under_one_role_name():
    cast = Cast(user=[ORDER, DONE])
    await played(cast, begin(user="Chef"))
    user, assistant = cast.calls["user"][-1].turns, cast.calls["assistant"][-1].turns
    assert [turn.role for turn in user] == ["system", "user", "assistant", "user"]
    assert [turn.text for turn in user[2:]] == [ORDER, ANSWER]
    assert [(turn.role, turn.text) for turn in assistant[1:]] == [("user", ORDER)]


async def test_the_specified_task_and_the_plan_replace_the_idea():
    task = "Bake {{ user }} and {pie} {% raw %}."
    cast = Cast(specifier=[task], planner=["1. Mix\n2. Bake"], user=[ORDER, DONE])
    play = await played(cast, plan=True)
    [specifier], [planner] = cast.calls["specifier"], cast.calls["planner"]
    assert all(text in specifier.text for text in ("Make dessert", "Chef", "Host", "50 words"))
    assert task in planner.text and "Chef" not in planner.text
    for side in ("user", "assistant"):
        system = cast.calls[side][0].turns[0].text
        assert f"{task}\n1. Mix\n2. Bake" in system and "Make dessert" not in system
    assert (play.idea, play.task, play.plan) == ("Make dessert", task, "1. Mix\n2. Bake")
    assert [r.settings["temperature"] for r in cast.requests] == [1.0, 0.2, 0.2, 0.2, 0.2]


async def test_without_the_specifier_the_idea_is_the_task():
    cast = Cast(user=[DONE])
    assert (await played(cast, specify=False)).task == "Make dessert"
    assert len(cast.requests) == 1


async def test_a_refused_task_is_not_played():
    with pytest.raises(RunError, match="refused"):
        await played(Cast(specifier=[Reply("No.", finish="refusal")]))


async def test_the_code_variant_names_language_and_domain_and_demands_code():
    cast = Cast(user=[ORDER, DONE])
    await played(cast, begin(assistant="Rust", user="Biology", code=True))
    for part in ("specifier", "user", "assistant"):
        prompt = cast.calls[part][0].turns[0].text
        assert "writes Rust" in prompt and "in Biology" in prompt
    assert "includes Rust code" in cast.calls["assistant"][0].text


async def test_a_folder_of_prompts_replaces_only_those_that_it_has(tmp_path):
    (tmp_path / "kickoff.jinja").write_text("Begin!")
    cast = Cast(user=[DONE])
    await played(cast, prompts_folder=str(tmp_path))
    assert cast.calls["user"][0].turns[1].text == "Begin!"


async def test_the_extractor_tells_speakers_apart_by_side():
    cast = Cast(user=[ORDER, DONE], extractor=["A salad."])
    play = await played(cast, begin(user="Chef"), extract=True)
    assert cast.calls["extractor"][0].turns[1].text == (
        f"Task: Cook a fruit salad.\n\nUser (Chef):\n{ORDER}\n\nAssistant (Chef):\n{ANSWER}"
    )
    assert (play.solution, outcome(play)) == ("A salad.", (DONE, 3, 3))


async def test_a_transcript_too_long_for_the_extractor_is_rewritten_in_parts():
    cast = Cast(assistant=[f"Solution: part{n}" for n in range(5)])

    def reply(turns):
        if part_of(turns[0].text) != "extractor":
            return cast._script(turns)
        parts = [word for word in turns[1].text.split() if word.startswith("part")]
        return " ".join(parts) if len(parts) <= 2 else ContextOverflowError("too long")

    play = await played(ScriptedModel(reply), extract=True, max_messages=10)
    assert play.solution.split() == [f"part{n}" for n in range(5)]


async def test_nothing_is_extracted_if_the_assistant_never_spoke():
    assert (await played(Cast(user=[DONE]), extract=True)).solution == ""


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"proposals": 3}, "need a critic"),
        ({"critic": "robot"}, "model"),
        ({"critic": "model", "proposals": 0}, "proposals"),
        ({"max_messages": 0}, "max_messages"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, cause):
    with pytest.raises(InputError, match=cause):
        Settings(**settings)
