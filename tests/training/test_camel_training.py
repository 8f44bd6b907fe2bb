"""`orchestrator camel train`, on sets that `camel generate` has written."""

from pathlib import Path

import pytest

from tests.camel.cast import Troupe
from tests.training.miniature import distance, lines

QUICK = ["--set", "learning_rate=0.01", "--set", "gradient_accumulation_steps=1", "--max-tokens", 6]


@pytest.fixture
def generated(command, fake_openai, monkeypatch):
    monkeypatch.setenv("ORCHESTRATOR_MODEL", f"openai:fake@{fake_openai.url}")
    fake_openai.reply = Troupe(judge=lambda texts: "5 5\nAlike.")
    for name in ("math", "ai-society"):
        assert command("camel", "generate", name, "--grid", "2x2x2", "--out", name).code == 0
    fake_openai.requests.clear()
    return fake_openai


def test_two_stages_are_trained_and_judged_on_tasks_held_out_of_both(generated, command, miniature):
    words = ["camel", "train", "math", "ai-society", "--model", miniature, "--out", "out", *QUICK]
    summary = command(*words, "--json").json
    first, second = summary["stages"].values()
    assert list(summary["stages"]) == ["+ ai-society", "+ math"]
    assert (first["examples"], second["examples"]) == (6, 12)
    for domain in ("ai-society", "math"):
        loss = second["held_out_loss"][domain]
        assert loss["before"] == pytest.approx(first["held_out_loss"][domain]["before"])
        assert loss["after"] < loss["before"]
    assert distance(first["model"], "out/model") > 0

    trained = {(row["id"], len(row["messages"])) for row in lines("out/2-math/train.jsonl")}
    tested = {(row["id"], len(row["messages"])) for row in lines("out/2-math/held_out.jsonl")}
    assert (len(tested), tested & trained) == (4, set())
    draws = {"draw": 2, "earlier": 0, "later": 0, "invalid": 0}
    assert summary["comparisons"]["+ math"] == {"ai-society": draws, "math": draws}
    assert len(generated.requests) == 2 * 4 * 2

    # Another judge needs no new training. This one dislikes whatever the base model wrote.
    [judged] = Path("out").glob("judged-*")
    poor = [item["output"] for item in lines(judged / "stages/answers-0.jsonl")]

    def judge(texts):
        one, other = (part.strip() for part in texts[0].split("===")[4:8:2])
        return " ".join("2" if answer in poor else "8" for answer in (one, other)) + "\nWhy."

    generated.reply = Troupe(judge=judge)
    ran = command(*words, "--judge", f"openai:strict@{generated.url}")
    assert ran.err.count("trained earlier") == 2
    assert "+ ai-society math 0 0 2 0" in " ".join(ran.out.split())


def test_sets_that_cannot_be_trained_on_are_refused(generated, command, weightless):
    def problem(*arguments):
        ran = command("camel", "train", *arguments, "--model", weightless, "--out", "out")
        assert (ran.code, Path("out").exists()) == (2, False)
        return ran.err

    assert "not a folder that `camel generate` has written" in problem("nowhere")
    assert "math has nothing left to train on" in problem("math", "--held-out", 8)
    assert "longer than max_length 9" in problem("math", "--set", "max_length=9")
    assert "names no model" in problem("math", "--judge", "gpt")
    Path("math/chat.jsonl").write_text("")
    assert "has no examples" in problem("math")
