import json
from pathlib import Path

import pytest

from tests.camel.cast import DONE, Troupe
from tests.support import processes
from tests.support.fake_openai import error

PLAY = ("camel", "play", "Make soup", "--assistant", "Chef", "--user", "Host")


def test_play_prints_each_message_once_and_why_it_ended(command, server):
    server.reply = Troupe(
        assistant=lambda texts: "Solution: I will [bold]soon\x1b[2J. Next request."
    )
    ran = command(*PLAY, "--plan", "--extract")
    assert ran.code == 0, ran.err
    for text in ("Specified: Make soup", "1. Start", "Do step 1.", "Do step 2.", "thorough answer"):
        assert ran.out.count(text) == 1
    assert ran.out.count("I will [bold]soon") == 2 and "\x1b" not in ran.out
    assert f"5 messages: user said done ({DONE}). Failure modes: flake reply 2." in ran.out


def test_play_with_a_model_critic_as_json(command, server):
    ran = command(*PLAY, "--critic", "model", "--judge", f"openai:picky@{server.url}", "--json")
    result = ran.json
    assert (ran.code, result["termination_reason"], result["num_messages"]) == (0, DONE, 5)
    assert (result["original_task"], result["specified_task"]) == (
        "Make soup",
        "Specified: Make soup",
    )
    assert {message["choice"]["picked"] for message in result["messages"]} == {2}
    assert [body["model"] for body in server.requests].count("picky") == 5
    assert result["usage"]["calls"] == len(server.requests) == 1 + 5 * 4


def test_a_critics_pick_is_printed_even_when_it_repeats_an_earlier_message(command, server):
    server.reply = Troupe(assistant=lambda texts: "Solution: The same. Next request.")
    assert command(*PLAY, "--critic", "model").out.count("The same.") == 2


def test_a_person_is_the_critic_at_the_terminal(server, tmp_path):
    ran = processes.run(
        *processes.COMMAND, *PLAY, "--critic", "human", "--proposals", 2, "--json",
        "--model", f"openai:fake@{server.url}", input="1\n9\n4\n", cwd=tmp_path,
    )  # fmt: skip
    result = json.loads(ran.stdout)
    assert (ran.returncode, result["termination_reason"], result["num_messages"]) == (
        0,
        "human_stop",
        1,
    )
    assert "not on the menu" in ran.stderr


def test_a_failed_play_keeps_its_transcript_then_resumes_and_replays(command, server, tmp_path):
    troupe = Troupe()
    server.reply = lambda body: error(400, "no") if len(server.requests) == 4 else troupe(body)
    assert command(*PLAY, "--out", "run").code == 1
    kept = json.loads((tmp_path / "run" / "result.json").read_text())
    assert (kept["termination_reason"], kept["num_messages"]) == ("error", 2)
    assert command("resume", "run", "--json").json["termination_reason"] == DONE
    assert command("replay", "run").code == 0
    assert len(server.requests) == 6 + 1


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ((*PLAY, "--proposals", 2), "need a critic"),
        ((*PLAY, "--criteria", "wit"), "--critic model"),
        ((*PLAY[:2], " ", *PLAY[3:]), "task is empty"),
        (("camel", "generate", "math", "--grid", "2x2"), "three sizes"),
        (("camel", "generate", "math", "--grid", "2x0x2"), "from 1 to"),
        (("camel", "generate", "science", "--subject", "art"), "physics"),
        (("camel", "generate", "code", "--languages", "none.txt"), "none.txt"),
        (("camel", "compare", "empty"), "no conversations"),
    ],
)
def test_bad_usage_names_its_cause_and_calls_no_model(command, server, args, cause):
    Path("empty").mkdir()
    ran = command(*args)
    assert (ran.code, server.requests) == (2, [])
    assert cause in ran.err
