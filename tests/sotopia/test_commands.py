"""The commands, end to end, against a loopback server."""

import csv
import io
import json
import re
import shutil

import pytest

from orchestrator.graphs.sotopia.data import SAMPLES
from orchestrator.graphs.study import write_csv
from tests.sotopia.scenes import judgement, speech
from tests.support import processes
from tests.support.command import run_command
from tests.support.fake_openai import default_reply, error, prompt_text


def is_judge(body):
    return "You are the judge" in prompt_text(body)


def by_words(body):
    """An agent says its model's name. The judge gives "big" 9 for its goal, and others 3."""
    if not is_judge(body):
        return speech(body["model"])
    said = dict(re.findall(r'^\[(seat_\d+)\] .* said: "(.*)"$', prompt_text(body), re.MULTILINE))
    seats = re.findall(r'as "(seat_\d+)"', prompt_text(body))
    verdicts = (judgement(1, goal=9 if said.get(seat) == "big" else 3) for seat in seats)
    return json.dumps({s: json.loads(v)["seat_0"] for s, v in zip(seats, verdicts, strict=True)})


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.fixture
def server(fake_openai, monkeypatch, tmp_path):
    fake_openai.reply = by_words
    monkeypatch.setenv("OPENAI_BASE_URL", fake_openai.url)
    monkeypatch.setenv("OPENAI_API_KEY", "test")
    monkeypatch.setenv("ORCHESTRATOR_MODEL", "openai:small")
    monkeypatch.chdir(tmp_path)
    return fake_openai


@pytest.fixture
def run(server, capsys):
    def run(command, code=0):
        """Gives the JSON that was printed, or else all the text."""
        ended, out, err = run_command(capsys, *command.split())
        assert ended == code, err
        return json.loads(out) if "--json" in command else out + err

    return run


def test_play_needs_no_files_and_prints_the_scene_and_scores(run, server):
    printed = run("sotopia play")
    assert len(server.requests) == 21
    assert printed.count("Osric Puddlefoot\n  small") == 10
    assert re.search(r"goal +0 to 10 +3 +WHY", printed)
    assert "Ended after 20 turns: the turn limit." in printed


def test_a_played_episode_replays_exports_and_is_judged_again(run, server, tmp_path):
    seats = "--model openai:big --model openai:small --model openai:small --judge openai:j"
    scene = "--scenario festival --order simultaneous --max-turns 2"
    result = run(f"sotopia play {scene} {seats} --out a --json")
    assert [scores["goal"] for scores in result["scores"]] == [9, 3, 3]
    run("replay a")
    run("sotopia export a log.jsonl")
    [log] = lines(tmp_path / "log.jsonl")
    assert log["experiment_model_name_pairs"] == ["j", "big", "small", "small"]
    assert "exists already" in run("sotopia export a log.jsonl", 2)
    assert len(server.requests) == 7

    server.reply = lambda body: judgement(3, goal=1)
    summary = run("sotopia judge log.jsonl --judge openai:harsh --out b --json")
    assert (summary["judges"], summary["scores"]["big"]["goal"]["value"]) == (["harsh"], 1)
    assert lines(tmp_path / "b" / "episodes.jsonl")[0]["raw_messages"] == log["raw_messages"]
    assert len(server.requests) == 8


def test_play_fails_on_a_missing_judgement_and_keeps_the_transcript(run, server):
    server.reply = lambda body: judgement(secret=3) if is_judge(body) else speech("Hi")
    result = run("sotopia play --max-turns 2 --json", 1)
    assert (result["scores"], len(result["output"]["turns"])) == (None, 2)


def test_a_person_at_the_terminal_is_shown_nothing_private(server):
    server.reply = lambda body: by_words(body).replace("WHY", "She slept through a storm.")
    done = processes.run(
        *processes.COMMAND,
        *("sotopia", "play", "--human", "1", "--model", f"openai:small@{server.url}"),
        input="shout\naction\nopens [bold]his purse\nleave\n",
    )
    screen = done.stdout + done.stderr
    assert done.returncode == 0, screen
    assert "never learned to swim" in screen
    assert "[action] opens [bold]his purse" in done.stdout
    assert "storm" not in screen
    assert "60 crowns" not in screen


def test_bench_plays_each_task_once_and_a_second_time_calls_no_model(run, server, tmp_path):
    command = "sotopia bench --max-turns 3 --out a"
    summary = run(f"{command} --json")
    assert (summary["items"], summary["failed"], len(server.requests)) == (4, 0, 16)
    assert summary["scores"]["small"]["goal"] == {"value": 3, "low": 3, "high": 3, "n": 4}
    assert summary["subsets"]["cooperative"]["small"]["goal"]["n"] == 1

    (tmp_path / "r.csv").write_text("episode,seat,goal\ntelescope-1:small+small,1,5\n")
    again = run(f"{command} --ratings r.csv --json")
    assert again["agreement"]["model_seats"]["goal"]["mean_squared_error"] == 4
    assert run("sotopia import a --json")["matrix"] == summary["matrix"]
    run("sotopia bench --max-turns 4 --out a", 2)
    run(f"replay {lines(tmp_path / 'a/results.jsonl')[0]['run_id']} --journal a/journal.db")
    assert len(server.requests) == 16
    assert run(f"{command} --repeats 2 --json")["items"] == 8
    assert len(server.requests) == 32


def test_bench_reads_the_published_files(run, shared_data):
    summary = run(f"sotopia bench --profiles {shared_data / 'sotopia'} --max-turns 1 --json")
    assert (summary["items"], summary["episodes"]["scored"]) == (225, 225)


def test_several_models_give_a_matrix_and_a_hard_subset_on_fresh_episodes(run, tmp_path):
    models = "--model openai:big --model openai:small --judge openai:j --max-turns 3"
    summary = run(f"sotopia bench {models} --hard-size 1 --out a --json")
    cells = summary["matrix"]["goal"]
    assert {m: {p: cell["value"] for p, cell in row.items()} for m, row in cells.items()} == {
        "big": {"big": 9, "small": 9},
        "small": {"big": 3, "small": 3},
    }
    assert summary["items"] == 3 * 4 + 8
    hard = summary["hard"]
    assert (hard["source"], hard["roles"]) == ("derived", [{"env_id": "crossing", "seat": 0}])
    assert (hard["episodes"]["scored"], hard["scores"]["big"]["goal"]["value"]) == (4, 9)
    assert "each model against each partner" in run(f"sotopia bench {models} --hard-size 1 --out a")

    listed = "--hard a/hard.csv --subset hard --model openai:big --partner openai:small"
    summary = run(f"sotopia bench {listed} --judge openai:j --max-turns 2 --out b --json")
    assert [item["id"] for item in lines(tmp_path / "b/results.jsonl")] == ["crossing-1:big+small"]
    assert list(summary["hard"]["scores"]) == ["big"]


def test_a_missing_judgement_is_judged_on_resume_without_playing_again(run, server, tmp_path):
    command = "sotopia bench --limit 1 --max-turns 2 --out a --json"
    server.reply = lambda body: "no idea" if is_judge(body) else speech("Hi")
    summary = run(command, 1)
    assert (summary["failed"], summary["episodes"]["missing"], summary["scores"]) == (1, 1, {})
    [log] = lines(tmp_path / "a/episodes.jsonl")
    assert (log["rewards"], len(log["raw_messages"])) == ([], 3)

    server.reply, server.requests[:] = by_words, []
    assert run(command)["episodes"] == {"scored": 1, "missing": 0, "failed": 0}
    assert [is_judge(body) for body in server.requests] == [True]


def test_a_failed_episode_is_played_on_from_its_last_turn(run, server):
    command = "sotopia bench --limit 1 --max-turns 4 --out a --json"
    server.script(speech("One"), speech("Two"), "bad", "bad", "bad")
    assert run(command, 1)["episodes"] == {"scored": 0, "missing": 0, "failed": 1}
    server.requests.clear()
    assert run(command)["episodes"]["scored"] == 1
    assert len(server.requests) == 3
    assert 'said: "Two"' in prompt_text(server.requests[0])


def test_a_person_plays_the_benchmark_through_the_file_of_questions(run, tmp_path):
    command = "sotopia bench --model human --partner openai:big --limit 1 --out a --json"
    assert run(command)["waiting"] == 1
    file = tmp_path / "a" / "questions.csv"
    [row] = csv.DictReader(io.StringIO(file.read_text("utf-8-sig")))
    assert "lamp unlit" in str(row)
    assert "swim" not in str(row)
    write_csv(file, [row | {"answer": "leave"}])
    assert run(command)["matrix"]["goal"]["human"]["big"]["value"] == 3


def test_a_spent_budget_keeps_finished_episodes_and_the_rest_resumes(run, server):
    command = "sotopia bench --max-turns 2 --concurrency 1 --out a --json"
    assert run(f"{command} --max-calls 4", 1)["episodes"] == {
        "scored": 1,
        "missing": 0,
        "failed": 0,
    }
    assert run(command)["episodes"]["scored"] == 4
    assert len(server.requests) == 12


def test_a_bad_key_stops_the_benchmark_at_once(run, server):
    server.reply = lambda body: error(401, "Incorrect API key", code="invalid_api_key")
    assert "key" in run("sotopia bench --concurrency 1", 1)
    assert len(server.requests) == 1


def test_own_dimensions_and_prompts_reach_the_models(run, server, tmp_path):
    server.reply = default_reply
    (tmp_path / "own.csv").write_text("key,low,high,description\nTact,2,5,Were they tactful?\n")
    (tmp_path / "turn.jinja").write_text("Your go, {{ name }}.")
    summary = run("sotopia bench --limit 1 --max-turns 1 --dimensions own.csv --prompts . --json")
    assert summary["scores"]["small"]["tact"]["value"] == 2
    assert prompt_text(server.requests[0]).endswith("Your go, Wren Tallowmere.")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("bench --profiles broken", r"env_agent_combo_storages\.jsonl, \w+ 1.*no character"),
        ("bench --ratings r.csv", r"r\.csv, \w+ 2.*outside the range"),
        ("bench --profiles nowhere", "no folder"),
        ("bench --model openai:a --model openai:b", "--judge"),
        ("bench --subset hard", "--hard"),
        ("bench --subset competitive", "nothing to play"),
        ("bench --model human", "--partner"),
        ("play --human 2", "seat from 0 to 1"),
        ("play --scenario festival --model openai:a --model human", "3 seats"),
        ("play --action dance", "--action dance"),
        ("play --max-turns 5000", "--max-turns"),
    ],
)
def test_bad_input_is_refused_before_any_model_call(run, server, tmp_path, arguments, cause):
    people = shutil.copytree(SAMPLES, tmp_path / "broken") / "agent_profiles.jsonl"
    people.write_text(people.read_text().replace('"wren"', '"robin"'))
    (tmp_path / "broken" / "relationship_profiles.jsonl").unlink()
    (tmp_path / "r.csv").write_text("episode,seat,goal\ne,0,11\n")
    assert re.search(cause, run(f"sotopia {arguments}", 2))
    assert server.requests == []


@pytest.mark.service
@pytest.mark.real_model
def test_a_real_model_plays_and_judges(run, llama_spec):
    small = "--max-turns 2 --temperature 0 --max-tokens 200 --reason-length 20"
    result = run(f"sotopia play --model {llama_spec} {small} --json")
    assert result["output"]["turns"]
    assert all(-25 / 7 <= scores["overall_score"] <= 40 / 7 for scores in result["scores"])
