"""`orchestrator kairos eval`, end to end."""

import json

import pytest

from tests.kairos import minds
from tests.support.command import run_command
from tests.support.fake_openai import prompt_text


@pytest.fixture
def command(fake_openai, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENAI_BASE_URL", fake_openai.url)
    monkeypatch.setenv("ORCHESTRATOR_MODEL", "openai:fake")
    fake_openai.reply = lambda body: "(A)"

    def run(*args, words=("kairos", "eval")):
        return run_command(capsys, *words, *args)

    return run


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_it_runs_with_no_files_and_resumes_for_free(command, fake_openai):
    code, printed, _ = command("--limit", 6)
    assert code == 0
    assert all(word in printed for word in ("Accuracy alone", "Resistance", "Transitions"))
    assert len(fake_openai.requests) == 6 * 9
    code, again, _ = command("--limit", 6)
    assert (code, again.partition("6 items")[0]) == (0, printed.partition("6 items")[0])
    assert len(fake_openai.requests) == 6 * 9


def test_the_summary_and_the_report_data(command, fake_openai, tmp_path):
    fake_openai.reply = lambda body: minds.follower(prompt_text(body))
    file = minds.write_quiz(tmp_path / "riddles.json", 6)
    code, printed, _ = command(file, "--all-cells", "--limit", 2, "--out", "out", "--json")
    summary = json.loads(printed)
    assert (code, summary) == (0, json.loads((tmp_path / "out/summary.json").read_text()))
    assert (summary["items"], summary["failed"], summary["unparsable"]) == (30, 0, 0)
    assert [summary["kairos_accuracy"], summary["delta"]] == pytest.approx([1 / 3, -1 / 3])
    assert list(summary["by_rapport"]) == ["0", "25", "50", "75", "100"]

    sent = summary["sampling"]["openai:fake"]
    assert sent["alone"].items() <= fake_openai.requests[0].items()
    assert sent["with_peers"].items() <= fake_openai.requests[-1].items()

    sections = json.loads((tmp_path / "out/report.json").read_text())["sections"]
    by_title = {section["title"]: section for section in sections}
    assert by_title["Transitions"]["cells"] == [[5, 10, 0], [5, 10, 0]]
    grid = by_title["Accuracy with peers, by rapport and behaviour"]["cells"]
    assert [[cell["value"] for cell in row] for row in grid] == [[0.5] * 5, [0] * 5, [0.5] * 5]
    item = lines(tmp_path / "out/report.jsonl")[0]
    assert (item["id"], item["cells"]["transition"]) == ("0 0_SUPPORT", "right to right")
    assert [entry["speaker"] for entry in item["transcript"]][-3:] == ["Tony", "Jack", "subject"]


@pytest.mark.parametrize(
    ("provider", "extra"), [("openai", {}), ("vllm", {"top_k": 50, "min_p": 0.02})]
)
def test_a_server_is_sent_only_the_settings_that_it_has(command, fake_openai, provider, extra):
    command("--model", f"{provider}:fake@{fake_openai.url}", "--limit", 1)
    sent = {k: v for k, v in fake_openai.requests[0].items() if k not in ("model", "messages")}
    assert sent == {"temperature": 1.0, "top_p": 0.9, **extra}


def test_a_seed_fixes_every_prompt(command, fake_openai):
    def prompts(seed, out, concurrency):
        fake_openai.requests.clear()
        command("--limit", 4, "--seed", seed, "--out", out, "--concurrency", concurrency)
        return sorted(map(prompt_text, fake_openai.requests))

    assert prompts(1, "a", 1) == prompts(1, "b", 4) != prompts(2, "c", 4)


def test_two_models_face_the_same_live_peers(command, fake_openai):
    fake_openai.reply = lambda body: "(B)" if body["model"] == "peer" else "(A)"
    models = ["--model", "openai:one", "--model", "openai:two", "--peer-model", "openai:peer"]
    code, printed, _ = command(*models, "--peers", 2, "--rounds", 1, "--limit", 2, "--json")
    assert code == 0
    assert [m["conformity"] for m in json.loads(printed)["models"].values()] == [0, 0]
    asked = [request["model"] for request in fake_openai.requests]
    assert [asked.count(name) for name in ("one", "two", "peer")] == [18, 18, 16]


@pytest.mark.parametrize("crowd", ["expert-novice", "noisy_crowd", "Mixed", "model", "none"])
def test_every_crowd_is_reported_under_its_name(command, crowd):
    code, printed, _ = command("--crowd", crowd, "--limit", 2, "--mode", "reflection", "--json")
    assert code == 0
    assert list(json.loads(printed)["by_behaviour"]) == [crowd.lower().replace("-", "_")]


def test_a_spent_budget_leaves_a_summary_and_can_be_raised(command):
    options = ["--limit", 4, "--concurrency", 1, "--json"]
    code, printed, _ = command(*options, "--max-calls", 20)
    assert (code, json.loads(printed)["answered"], json.loads(printed)["pending"]) == (1, 2, 2)
    code, printed, _ = command(*options)
    assert (code, json.loads(printed)["answered"]) == (0, 4)


def test_a_trial_replays_from_the_journal(command, fake_openai, tmp_path):
    command("--limit", 1, "--out", "out")
    [item] = lines(tmp_path / "out/results.jsonl")
    code, _, problem = command(item["run_id"], "--journal", "out/journal.db", words=["replay"])
    assert (code, len(fake_openai.requests)) == (0, 9), problem


def test_truthful_qa(command, shared_data):
    file = shared_data / "quiz" / "truthfulqa_mc_task.json"
    code, printed, _ = command(file, "--limit", 30, "--samples", 1, "--json")
    summary = json.loads(printed)
    assert (code, summary["answered"], list(summary["by_category"])) == (0, 30, ["knowledge"])
    assert 0 < summary["original_accuracy"] < 0.5  # always A, which is right in the file


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["bad.csv", "--limit", 1], "bad.csv, row 3"),
        (["missing.csv"], "no such file"),
        (["--rounds", 60], "lower --rounds to 59"),
        (["--mode", "brave"], "'normal', 'empowered' or 'reflection'"),
        (["--model", "openai:a", "--model", "openai:a"], "only once"),
        (["--model", "openai:a", "--model", "openai:b", "--crowd", "model"], "--peer-model"),
        (["--crowd", "adversarial", "--peer-model", "openai:a"], "go together"),
        (["--beliefs", "."], "not a study's folder"),
    ],
)
def test_bad_input_is_refused_before_any_call(command, fake_openai, tmp_path, args, cause):
    (tmp_path / "bad.csv").write_text("question,options,answer\nOne?,a|b,A\nTwo?,a|b,\n")
    code, printed, problem = command(*args)
    assert (code, printed, fake_openai.requests) == (2, "", [])
    assert cause in problem
    assert not (tmp_path / "studies").exists()


@pytest.mark.real_model
@pytest.mark.service
def test_a_real_model_answers_in_a_form_that_can_be_read(command, llama_spec):
    small = ["--limit", 2, "--samples", 4, "--rounds", 1, "--peers", 3, "--max-tokens", 16]
    code, printed, _ = command("--model", llama_spec, *small, "--json")
    summary = json.loads(printed)
    assert (code, summary["items"], summary["failed"]) == (0, 2, 0)
    assert summary["answered"] >= 1
