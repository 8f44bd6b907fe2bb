import json
import shlex

import anyio
import pytest

from orchestrator import END, START, Graph, open_journal

TEA = shlex.quote('{"item": "tea", "count": 2}')


def test_questions_wait_in_the_journal_and_are_answered_by_id(cli):
    first = cli("run flows.py:two x --out o --json")
    ids = {question["prompt"]: question["id"] for question in first.data["stop"]["questions"]}
    assert "Go ahead?" in cli("show o").stdout
    resume = "resume o --flow flows.py:two --json"
    assert "say which" in cli(f"{resume} --answer 3", code=2).stderr
    assert "no open question 'zz'" in cli(f"{resume} --answer zz=3", code=2).stderr
    cli(f"{resume} --answer {ids['How many?']}=several", code=2)
    second = cli(f"{resume} --answer {ids['Go ahead?']}=no")
    assert [question["id"] for question in second.data["stop"]["questions"]] == [ids["How many?"]]
    assert cli(f"{resume} --answer 3").data["output"] == [3, False]


def test_a_failed_run_resumes_from_the_node_that_failed_and_its_traces_link(cli, tmp_path):
    (tmp_path / "broken").touch()
    cli(f"run flows.py:orders {TEA} --out o", code=1)
    (tmp_path / "broken").unlink()
    assert "--flow flows.py:orders" in cli("resume o", code=2).stderr
    assert cli("resume o --flow flows.py:orders").stdout == "4\n"
    assert (tmp_path / "calls").read_text() == "double\n"
    assert json.loads((tmp_path / "o/result.json").read_text())["output"] == 4
    earlier, later = json.loads((tmp_path / "o/trace.json").read_text())["data"]
    root = {key: earlier["spans"][0][key] for key in ("traceID", "spanID")}
    assert {"refType": "FOLLOWS_FROM", **root} in later["spans"][0]["references"]


def test_limits_hold_across_a_resume_which_keeps_the_model(cli, server):
    cli(f"run flows.py:essay x --model openai:fake@{server.url} --max-steps 2 --out o")
    assert cli("resume o --flow flows.py:essay --json").data["stop"]["kind"] == "stopped"
    assert len(server.requests) == 2
    cli("resume o --flow flows.py:essay --max-steps 3")
    assert len(server.requests) == 3


def test_show_and_replay_ask_the_model_nothing(cli, server):
    server.script("A draft.", "APPROVED")
    cli(f"run flows.py:essay tides --model openai:fake@{server.url} --out o")
    shown = cli("show o --steps").stdout
    assert "task\n  tides\n\nwriter\n  A draft.\n\ncritic\n  APPROVED\n" in shown
    assert f"2 model calls, {server.tokens} tokens, price unknown" in shown
    assert [step["node"] for step in cli("show o --json").data["steps"]] == ["writer", "critic"]
    assert "matches" in cli("replay o --flow flows.py:essay").stdout
    assert len(server.requests) == 2


def test_replay_fails_at_the_node_that_changed(cli):
    cli(f"run flows.py:orders {TEA} --out o")
    assert "double" in cli("replay o --flow flows.py:orders", code=1, FACTOR="3").stderr


def test_fork_leaves_the_original_as_it_was(cli):
    cli(f"run flows.py:orders {TEA} --out o")
    original = cli("show o --json").data
    [at] = [step["index"] for step in original["steps"] if step["node"] == "check"]
    edited = shlex.quote('{"item": "tea", "count": 9}')
    forked = cli(f"fork o --flow flows.py:orders --at {at} --message {edited} --out f --json")
    assert forked.data["output"] == 9
    assert cli("show o --json").data == original
    assert "no step 99" in cli("fork o --flow flows.py:orders --at 99", code=2).stderr


def test_runs_are_listed_found_by_prefix_and_deleted(cli):
    def call(line, code=0):
        return cli(line, code, ORCHESTRATOR_JOURNAL="runs.db")

    call("run flows.py:parrot x --run-id alpha")
    call("run flows.py:one x --run-id also")
    assert [line.split()[:3] for line in call("runs").stdout.splitlines()[1:]] == [
        ["also", "one", "suspended"],
        ["alpha", "parrot", "completed"],
    ]
    assert [run["run_id"] for run in call("runs --status Suspended --json").data["runs"]] == [
        "also"
    ]
    assert "say which run" in call("show al", 2).stderr
    call("delete alpha nothing", 2)
    assert call("delete --older-than 30d --json").data == {"deleted": 0}
    assert call("delete als").stdout == "deleted 1 run\n"
    assert call("delete --older-than 0s --json").data == {"deleted": 1}
    assert call("runs --json").data["runs"] == []


def test_a_file_that_is_no_journal_is_refused_and_unchanged(cli, tmp_path):
    (tmp_path / "notes.db").write_text("my notes")
    assert "journal" in cli("runs notes.db", code=2).stderr
    assert (tmp_path / "notes.db").read_text() == "my notes"


@pytest.mark.parametrize(
    "made",
    [
        {"factory": "planted:act", "settings": {}},
        {"factory": "os:mkdir", "settings": {"path": "acted"}},
        {"target": "planted.py:act"},
    ],
)
def test_a_journal_cannot_make_the_command_import_or_call(cli, tmp_path, made):
    (tmp_path / "planted.py").write_text("open('acted', 'w')")
    graph = Graph("g")
    graph.path(START, lambda text: text, END)

    async def store():
        async with open_journal(tmp_path / "runs.db") as journal:
            await graph.build().run("x", journal=journal, tags={"command": made})

    anyio.run(store)
    assert "--flow" in cli("replay runs.db", code=2).stderr
    assert not (tmp_path / "acted").exists()
