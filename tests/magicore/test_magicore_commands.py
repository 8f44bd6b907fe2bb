"""Both commands from end to end, against a loopback server."""

import json
import re
from collections import Counter

import pytest

from tests.support.command import run_command
from tests.support.fake_openai import Raw, error, prompt_text

# For each question: the four samples, and what every rewrite answers. The judge likes 7 and 9.
PLAYS = {
    "easy": ([7, 7, 7, 1], None),
    "outvoted": ([1, 1, 1, 7], None),
    "fixable": ([1, 2, 3, 4], 7),
    "breakable": ([6, 2, 3, 4], 9),
}
GOLD = {"easy": 7, "outvoted": 7, "fixable": 7, "breakable": 6}


class Actor:
    def __init__(self):
        self.drawn = Counter()

    def __call__(self, body):
        prompt = prompt_text(body)
        question = re.search(r"Q-(\w+) ?\d*", prompt)
        samples, rewritten = PLAYS[question[1]]
        if "response_format" in body:
            rating = {"7": 10, "9": 10, "6": 3}.get(re.search(r"boxed\{(\d)", prompt)[1], 2)
            return json.dumps({"step_ratings": [10, rating], "answer_rating": rating})
        if prompt.startswith("Review"):
            return "Step 2 slips."
        if prompt.startswith("Rewrite"):
            return f"Step 1: again\n\nStep 2: \\boxed{{{rewritten or 1}}}"
        self.drawn[question[0]] += 1
        return f"Step 1: think\n\nStep 2: \\boxed{{{samples[(self.drawn[question[0]] - 1) % 4]}}}"


@pytest.fixture
def server(fake_openai, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ORCHESTRATOR_MODEL", f"openai:fake@{fake_openai.url}")
    fake_openai.reply = Actor()
    rows = [{"question": f"Q-{name}", "gold_answer": gold} for name, gold in GOLD.items()]
    (tmp_path / "q.json").write_text(json.dumps(rows))
    return fake_openai


@pytest.fixture
def command(server, capsys):
    def run(*args, code=0):
        ran = run_command(capsys, *args)
        assert ran.code == code, ran.err
        return ran.json if "--json" in args and ran.out else ran

    return run


SOLVE = ("magicore", "solve", "--samples", 4)
EVAL = ("magicore", "eval", "q.json", "--samples", 4, "--iterations", 2, "--out", "study")


def test_solve_prints_its_way_to_the_answer(command):
    printed = command(*SOLVE, "Q-fixable")
    assert re.search(r"gate: hard.*gate: easy.*Step 2 slips.*Answer: 7", printed.out, re.DOTALL)
    assert printed.err.count("calibration: none") == 1


def test_solve_gives_json_and_a_run_that_replays(command, server):
    result = command(*SOLVE, "Q-fixable", "--json", "--out", "run")
    assert [result[key] for key in ("answer", "hard", "rounds", "stop_reason")] == [
        "7",
        True,
        1,
        "easy",
    ]
    assert result["usage"]["calls"] == len(server.requests) == 20
    command("replay", "run")
    assert len(server.requests) == 20


def test_solve_uses_reward_models_and_a_model_for_each_role(command, server):
    actor = server.reply

    def reply(body):
        if "use_activation" not in body:
            return actor(body)
        return Raw({"data": [{"index": 0, "probs": [0], "data": [[0.1, 0.9], [0.7, 0.3]]}]})

    server.reply, at = reply, f"@{server.url}"
    scorers = ("--orm", f"vllm:orm{at}", "--prm", f"vllm:qwen-prm{at}", "--iterations", 1)
    command(*SOLVE, "Q-fixable", *scorers, "--reviewer", f"openai:critic{at}", "--server-sampling")
    assert Counter(body["model"] for body in server.requests) == {
        "fake": 8,
        "critic": 4,
        "orm": 8,
        "qwen-prm": 8,
    }
    assert not any("temperature" in body or "top_p" in body for body in server.requests)


def test_a_solve_that_the_budget_stops_has_no_answer(command):
    result = command(*SOLVE, "Q-fixable", "--json", "--price", "1000,1000", "--max-cost", 0.01)
    assert (result["answer"], result["stop_reason"]) == (None, "stopped")


@pytest.mark.parametrize(
    ("args", "complaint"),
    [
        ([" "], "question is empty"),
        (["Q", "--orm", "none", "--prm", "none"], "needs an outcome scorer"),
        (["Q", "--orm", "skywork"], "names no scorer"),
        (["Q", "--iterations", -1], "iterations must be"),
        (["Q", "--calibration", "gone.json"], "cannot read the calibration"),
    ],
)
def test_bad_usage_costs_nothing(command, server, args, complaint):
    assert complaint in command(*SOLVE, *args, code=2).err
    assert not server.requests


def test_eval_reports_every_method_from_the_same_samples(command, server, tmp_path):
    summary = command(*EVAL, "--json")
    accuracy = summary["accuracy"]
    assert list(accuracy) == [
        "single",
        "self_consistency",
        "best_of_k",
        "weighted_self_consistency",
        "magicore",
    ]
    assert [accuracy[name] for name in list(accuracy)[2:]] == [0.75, 0.75, 0.75]
    assert (summary["items"], summary["failed"], summary["fixed"], summary["broken"]) == (
        4,
        0,
        1,
        1,
    )
    assert summary["easy"] == {"questions": 2, "accuracy_before": 1, "accuracy": 1}
    assert summary["hard"] == {"questions": 2, "accuracy_before": 0.5, "accuracy": 0.5}
    assert summary["accuracy_by_iteration"] == [0.75] * 3
    assert summary["accuracy_by_samples"]["self_consistency"]["4"] == accuracy["self_consistency"]
    assert list(summary["samples"].values()) == [4, 16, 16, 16, 24]
    assert sum(server.reply.drawn.values()) == 16
    assert summary["tokens"]["magicore"] == summary["usage"]["tokens"] == server.tokens
    assert summary["calibration"] == "none"
    assert summary == json.loads((tmp_path / "study/summary.json").read_text())

    report = json.loads((tmp_path / "study/report.json").read_text())
    charts = [section["title"] for section in report["sections"] if section["kind"] == "lines"]
    assert charts == ["Accuracy against samples", "Accuracy against iterations"]
    fixed = json.loads((tmp_path / "study/report.jsonl").read_text().splitlines()[2])
    assert (fixed["cells"]["refining"], fixed["cells"]["route"]) == ("fixed", "hard")
    steps = [e["score"] for e in fixed["transcript"] if e["speaker"] in ("solver", "refiner")]
    assert steps == [1, 0.2] * 4 + [1, 1] * 4


def test_eval_resumes_and_more_baselines_cost_only_their_own_calls(command, server):
    command(*EVAL, "--limit", 2)
    assert "MAgICoRe" in command(*EVAL).out
    before = len(server.requests)
    assert before == 4 * 8 + 2 * 12
    summary = command(*EVAL, "--self-refine", "--equal-calls", "--json")
    assert summary["accuracy"]["self_refine"] == 0.25
    assert summary["methods"]["self_refine"]["mean_calls"] == 5
    assert summary["equal_calls"]["samples"] == summary["methods"]["magicore"]["mean_calls"] == 8
    assert summary["equal_calls"]["methods"]["best_of_k"]["mean_samples"] == 8
    assert len(server.requests) - before == 4 * 4 + 4 * 4 * 2
    assert "threshold" in command(*EVAL, "--threshold", 0.7, code=2).err


def test_no_request_holds_the_gold(command, server, tmp_path):
    (tmp_path / "q.json").write_text(json.dumps([{"question": "Q-fixable", "answer": "x+424242"}]))
    command(*EVAL, "--self-refine")
    assert not any("424242" in prompt_text(body) for body in server.requests)


def test_a_batch_calibrates_and_the_file_serves_one_question(command, tmp_path):
    rows = [{"question": f"Q-{name} {n}", "answer": 7} for n in range(8) for name in PLAYS]
    (tmp_path / "q.json").write_text(json.dumps(rows))
    summary = command(*EVAL, "--json")
    mean = (4 * 2 + 11 * 0.4 + 0.6) / 16
    assert summary["calibration"]["mean"] == pytest.approx(mean)
    assert (summary["calibration"]["chains"], summary["uncalibrated_questions"]) == (128, 0)
    saved = (*SOLVE, "Q-fixable", "--calibration", "study/calibration.json")
    assert command(*saved, "--json")["output"]["attempt"]["gates"][0]["z"] < 0
    assert "another sampling" in command(*saved, "--temperature", 0.1, code=2).err
    command(*saved, "--temperature", 0.1, "--force-calibration")


def test_a_failed_question_is_counted_and_then_retried(command, server):
    actor = server.reply
    server.reply = lambda body: error(400) if "Q-easy" in prompt_text(body) else actor(body)
    summary = command(*EVAL, "--json", code=1)
    assert (summary["items"], summary["failed"], summary["accuracy"]["magicore"]) == (4, 1, 0.5)
    assert summary["methods"]["magicore"]["errors"] == 1
    server.reply = actor
    summary = command(*EVAL, "--json")
    assert (summary["failed"], summary["accuracy"]["magicore"]) == (0, 0.75)


def test_a_study_that_the_budget_stops_reports_no_score_and_goes_on_later(command, server):
    summary = command(*EVAL, "--max-calls", 10, "--json", code=1)
    assert (summary["accuracy"]["magicore"], summary["items"]) == (None, 4)
    assert command(*EVAL, "--json")["accuracy"]["magicore"] == 0.75


@pytest.mark.service
@pytest.mark.real_model
def test_both_commands_on_a_real_model(command, llama_spec, tmp_path):
    small = ("--model", llama_spec, "--samples", 1, "--iterations", 1, "--gate", "always")
    small += ("--max-tokens", 80, "--json")
    chains = command("magicore", "solve", "What is 3 + 4?", *small)["output"]["attempt"]["chains"]
    assert chains[0]["text"] and chains[0]["step_scores"]
    (tmp_path / "one.csv").write_text("question,answer\nWhat is 3 + 4?,7\n")
    summary = command("magicore", "eval", "one.csv", *small, "--iterations", 0)
    assert (summary["done"], summary["samples"]["magicore"]) == (1, 1)
