"""What every system's commands promise alike, against the simplest of servers."""

import json
import signal
import subprocess
import threading

import pytest

from tests.support.fake_openai import Fault, error
from tests.support.processes import COMMAND, environment

STUDIES = [
    "camel generate ai-society --grid 2x1x1",
    "camel compare",
    "magicore eval sums.csv --samples 4",
    "sotopia bench --max-turns 2",
    "kairos eval",
]


@pytest.mark.parametrize("study", STUDIES)
def test_a_study_keeps_what_it_prints_and_resumes_for_free(study, command, server, tmp_path):
    summary = command(f"{study} --limit 2").data
    assert (summary["items"], summary["failed"]) == (2, 0)
    [folder] = (tmp_path / "studies").iterdir()
    assert json.loads((folder / "summary.json").read_bytes()) == summary
    assert len((folder / "results.jsonl").read_bytes().splitlines()) == 2
    assert (folder / "report.html").exists()

    calls = len(server.requests)
    assert command(f"{study} --limit 2 --concurrency 1 --rpm 6000").data["items"] == 2
    assert len(server.requests) == calls


def test_a_bad_key_still_gives_the_summary_and_is_never_shown(command, server, tmp_path):
    key = "sk-open-sesame-0123456789"
    server.reply = lambda body: error(401, f"Incorrect API key provided: {key}")
    (tmp_path / "keys.env").write_text(f"OPENAI_API_KEY={key}\n")
    done = command("kairos eval --limit 2 --env-file keys.env --out out", code=1)
    assert (done.data["items"], done.data["done"]) == (2, 0)
    assert "refused access" in done.data["stopped"] and "refused access" in done.stderr
    kept = b"".join(file.read_bytes() for file in (tmp_path / "out").iterdir())
    assert key not in done.stdout + done.stderr + kept.decode("latin-1")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("kairos eval missing.csv", "no such file"),
        ("sotopia bench --no-such-option", "No such option"),
        ("magicore eval sums.csv --model openai:a --model=openai:b", "takes one model"),
        ("sotopia bench --model openai:a --model openai:b", "--judge"),
    ],
)
def test_bad_usage_is_one_json_object_and_costs_nothing(line, cause, command, server):
    done = command(line, code=2)
    assert cause in done.data["error"] and cause in done.stderr
    assert not server.requests


@pytest.mark.parametrize("line", ["camel play T --assistant A --user B", "kairos eval --limit 1"])
def test_a_cost_limit_with_no_price_is_bad_usage(line, command, server):
    assert "--price IN,OUT" in command(f"{line} --max-cost 1", code=2).stderr
    assert not server.requests


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_study_prints_one_json_object(stop, server, tmp_path):
    asked = threading.Event()
    server.reply = lambda body: asked.set() or Fault("hang")
    line = [*COMMAND, "kairos", "eval", "--model", f"openai:plain@{server.url}", "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(line, cwd=tmp_path, env=environment(), text=True, **pipes) as process:
        assert asked.wait(120)
        process.send_signal(stop)
        printed, said = process.communicate(timeout=120)
    assert (process.returncode, json.loads(printed)) == (130, {"error": "interrupted"})
    assert "The same command resumes" in said


def test_failures_are_among_the_items_and_are_told_on_stderr(command, server):
    server.reply = lambda body: "No list here."
    done = command("camel generate ai-society --limit 2", code=1)
    assert (done.data["items"], done.data["failed"]) == (2, 2)
    assert "wrote no list" in done.stderr


@pytest.mark.parametrize("line", ["sotopia play --max-turns 1", "magicore solve 9+9? --samples 4"])
def test_the_price_of_a_free_model_does_not_hide_the_cost_of_the_judge(line, command):
    done = command(f"{line} --price 0,0 --judge openai:gpt-4o-mini --max-cost 5")
    by_model = done.data["usage"]["by_model"]
    assert by_model["plain"]["cost"] == 0 < by_model["gpt-4o-mini"]["cost"]


def test_price_reaches_a_judge_that_has_none(command):
    done = command("magicore solve 9+9? --samples 4 --price 1,1 --judge openai:other --max-cost 5")
    assert done.data["usage"]["by_model"]["other"]["cost"] > 0


def test_cancelling_a_waiting_run_frees_its_conversation(command, tmp_path):
    (tmp_path / "flow.py").write_text(
        "from orchestrator import END, START, Graph\n"
        "g = Graph('asking')\n"
        "async def confirm(text, ctx): return await ctx.ask('Sure?')\n"
        "g.path(START, confirm, END)\n"
    )
    turn = "run flow.py:g hello --journal runs.db --conversation c7"
    waiting = command(turn).data["run_id"]
    assert "orchestrator cancel" in command(turn, code=2).data["error"]
    assert command(f"cancel {waiting[:8]} --journal runs.db").data == {"cancelled": waiting}
    assert command(turn).data["stop"]["kind"] == "suspended"


def test_no_gain_on_two_questions_is_not_called_certain(command):
    gain = command("magicore eval sums.csv --samples 4").data["gain_over_self_consistency"]
    assert gain["low"] < gain["value"] == 0 < gain["high"]


def test_scores_of_0_and_1_get_the_interval_of_a_share(command, tmp_path):
    (tmp_path / "flow.py").write_text(
        "from orchestrator import END, START, Graph\n"
        "g = Graph('echo')\n"
        "def echo(row): return row\n"
        "g.path(START, echo, END)\n"
        "def score(row, output): return 1.0\n"
    )
    score = command("run flow.py:g --inputs sums.csv --score flow.py:score").data["scores"]["score"]
    assert (score["value"], score["low"]) == (1, pytest.approx(0.3424, abs=1e-4))
