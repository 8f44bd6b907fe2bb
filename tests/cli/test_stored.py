import json
import shlex
import threading
from subprocess import DEVNULL, Popen

import anyio
import pytest

from orchestrator import END, START, Graph, open_journal
from tests.support.fake_openai import Fault
from tests.support.processes import COMMAND, environment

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


def test_a_killed_role_play_resumes_from_its_folder_and_replays_offline(cli, server, tmp_path):
    stuck = threading.Event()

    def reply(body):
        if len(server.requests) == 3:
            stuck.set()
            return Fault("hang")
        return f"Instruction: step {len(server.requests)}"

    server.reply = reply
    line = f"camel play x --assistant A --user B --out o --model openai:fake@{server.url}"
    command = [*COMMAND, *line.split(), "--max-messages", "2"]
    with Popen(command, cwd=tmp_path, env=environment(), stdout=DEVNULL) as process:
        reached = stuck.wait(100)
        process.kill()
    assert reached
    assert "crashed" in cli("runs o").stdout
    resumed = cli("resume o --json").data
    assert resumed["stop"]["kind"] == "completed"
    assert [server.requests.count(request) for request in server.requests[:3]] == [1, 1, 2]
    asked = len(server.requests)
    assert cli("replay o --json").data["output"] == resumed["output"]
    assert len(server.requests) == asked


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


def test_fork_does_not_guess_which_chat_a_step_got(cli, tmp_path):
    source = "from flows import *\nflow = line('f', greet, parallel(echo, wait))"
    (tmp_path / "wide.py").write_text(source)
    cli("run wide.py:flow x --out o")
    [at] = [step["index"] for step in cli("show o --json").data["steps"] if step["node"] == "echo"]
    fork = f"fork o --flow wide.py:flow --at {at} --json --message"
    assert "whole chat" in cli(f"{fork} hello", code=2).stderr
    chat = cli("show o --step 0 --json").data["output"]
    chat[0]["text"] = "edited"
    echoed, _ = cli(f"{fork} -", input=json.dumps(chat, indent=2)).data["output"]
    assert [message["text"] for message in echoed] == ["edited", "Welcome.", "edited"]
    assert len(cli("runs o --json").data["runs"]) == 2


def test_a_conversation_lasts_across_commands_and_is_deleted_whole(cli, tmp_path):
    source = "from flows import *\nfrom orchestrator.nodes import recall\n"
    (tmp_path / "bot.py").write_text(source + "flow = line('bot', recall, greet)")
    turn = "run bot.py:flow --journal runs.db --conversation c7"
    cli(f"{turn} one")
    assert cli(f"{turn} two").stdout == "host\n  Welcome.\n\n"
    assert len(cli(f"{turn} three --json").data["output"]) == 6
    assert cli("delete --journal runs.db --conversation c7").stdout == "deleted 3 runs\n"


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
