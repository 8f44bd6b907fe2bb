"""Studies as a user runs them: in a process of their own."""

import io
import json
import os
import signal
import subprocess
from collections import Counter
from contextlib import redirect_stdout

import pytest

from orchestrator import END, START, Graph
from orchestrator.cli import make_app
from orchestrator.graphs.study import (
    Bars,
    Figure,
    Lines,
    Matrix,
    Report,
    Study,
    StudyOptions,
    Table,
    share,
)
from orchestrator.graphs.study.command import study_command
from tests.support.processes import COMMAND, environment, python, run

ITEMS = int(os.environ.get("STUDY_TEST_ITEMS", 400))
CONCURRENCY = 16

FLOW = """
import os
from orchestrator import END, START, Graph
from orchestrator.nodes.testing import ScriptedModel

calls = open("calls.txt", "a", buffering=1)
llm = ScriptedModel(lambda turns: print(turns[-1].text, file=calls) or turns[-1].text)

async def draft(text: str) -> str:
    return (await llm.complete(text)).text

async def finish(text: str) -> str:
    if text == os.environ.get("STOP_AT"):
        os.kill(os.getpid(), int(os.environ["SIGNAL"]))
    print("noise")
    return (await llm.complete(text + "!")).text

def grade(row, output):
    return output == row["expected"]

graph = Graph("two calls")
graph.path(START, draft, finish, END)
flow = graph.build()
"""


@pytest.fixture
def command(tmp_path):
    (tmp_path / "mine.py").write_text(FLOW)
    rows = "".join(f"{n},{n}{'!' if n % 4 else '?'}\n" for n in range(ITEMS))
    (tmp_path / "cases.csv").write_text("input,expected\n" + rows)
    arguments = "run mine.py:flow --inputs cases.csv --score mine.py:grade"
    return [*COMMAND, *arguments.split()]


def test_a_study_killed_three_times_ends_with_each_item_exactly_once(command, tmp_path):
    def results():
        return (tmp_path / "out" / "results.jsonl").read_text().splitlines()

    command += ["--out", "out", "--json", "--concurrency", CONCURRENCY]
    finished = 0
    for quarter in (1, 2, 3):
        stop_at = str(quarter * ITEMS // 4)
        killed = run(*command, cwd=tmp_path, STOP_AT=stop_at, SIGNAL=str(int(signal.SIGKILL)))
        assert killed.returncode == -signal.SIGKILL, killed.stderr
        assert finished < len(results()) < ITEMS
        finished = len(results())
    last = run(*command, cwd=tmp_path)
    assert last.returncode == 0, last.stderr
    assert [json.loads(line)["output"] for line in results()] == [f"{n}!" for n in range(ITEMS)]
    summary = json.loads(last.stdout)
    assert (summary["items"], summary["failed"], summary["score"]) == (ITEMS, 0, 0.75)
    calls = Counter((tmp_path / "calls.txt").read_text().split())
    assert len(calls) == 2 * ITEMS
    assert calls.total() <= 2 * ITEMS + 3 * CONCURRENCY  # only calls in flight are made again


def test_ctrl_c_exits_with_130_and_the_same_command_resumes(command, tmp_path):
    command += ["--limit", "60", "--concurrency", "2"]
    stopped = run(*command, cwd=tmp_path, STOP_AT="20", SIGNAL=str(int(signal.SIGINT)))
    assert stopped.returncode == 130
    assert "same command resumes" in stopped.stderr
    assert "Traceback" not in stopped.stderr
    resumed = run(*command, "--fail-under", "0.8", cwd=tmp_path)
    assert resumed.returncode == 1
    assert "60 items: 60 done, 0 failed" in resumed.stdout
    assert "done earlier" in resumed.stdout
    assert "score is 0.75, under 0.8" in resumed.stdout
    refused = run(*command, "--out", *tmp_path.glob("studies/*"), "--seed", "1", cwd=tmp_path)
    assert (refused.returncode, refused.stdout) == (2, "")
    assert "seed was 42, now 1" in refused.stderr


def test_a_row_with_a_set_is_the_same_input_in_another_process(tmp_path):
    script = """
from pydantic import BaseModel
from orchestrator import END, START, Graph
from orchestrator.graphs.study import evaluate_sync
class Tagged(BaseModel):
    tags: set[str]
graph = Graph("count")
graph.path(START, lambda row: len(row.tags), END)
print(evaluate_sync(graph.build(), [Tagged(tags=set("abcdefgh"))], out="out").done_before)
"""
    runs = [python("-c", script, cwd=tmp_path, PYTHONHASHSEED=seed) for seed in "12"]
    assert [ran.stdout + ran.stderr for ran in runs] == ["0\n", "1\n"]


def test_a_terminal_gets_a_bar_with_rate_use_and_time_left(command, tmp_path):
    shown = subprocess.run(
        [*command, "--limit", "8", "--rpm", "900", "--concurrency", "1"],
        cwd=tmp_path,
        env=environment(TTY_COMPATIBLE="1", TTY_INTERACTIVE="1", TERM="xterm", COLUMNS="120"),
        capture_output=True,
        text=True,
    ).stderr
    assert all(part in shown for part in ("8/8", "/s", " tokens", " left")), shown


def test_a_study_command_takes_the_shared_options_and_prints_text_as_text(tmp_path):
    hostile = "[red]x\x1b[2J"
    app, graph = make_app(), Graph("echo")

    async def fail_on_two(number):
        if number == 2:
            raise ValueError(hostile)

    graph.path(START, fail_on_two, END)

    @app.command()
    @study_command
    def count(up_to: int, options: StudyOptions, seed: int = 7) -> Study:
        async def conduct(run):
            await run.stage(graph.build(), range(up_to))
            sections = [
                Table("Table", [hostile, "n"], [[hostile, options.seed]]),
                Bars("Bars", {"one": {"a": 0.5}, "two": {"b": None}}, format="percent"),
                Lines("Lines", {"one": [(2, 0.25), (1, 0.75)]}, x_label="samples"),
                Matrix("Matrix", ["r"], ["c"], [[1.5]], row_label="model", column_label="partner"),
            ]
            return Report(headline=[Figure(hostile, share(7, 10), "percent")], sections=sections)

        return Study("count", conduct)

    with redirect_stdout(io.StringIO()) as printed, pytest.raises(SystemExit) as exit:
        app(["9", "--limit", "4", "--out", str(tmp_path)])
    rows = [" ".join(line.split()) for line in printed.getvalue().splitlines()]
    assert exit.value.code == 1
    assert "\x1b" not in printed.getvalue()
    for row in [
        r"[red]x\x1b[2J 70.0% 39.7% to 89.2% 10",
        r"[red]x\x1b[2J 7",
        "a 50.0%",
        "b n/a",
        "1 0.75",
        r"model \ partner c",
        "4 items: 3 done, 1 failed",
    ]:
        assert row in rows
