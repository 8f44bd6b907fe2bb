import json
import shlex
import signal
from subprocess import DEVNULL, PIPE, Popen

import pytest

from tests.support.fake_openai import error
from tests.support.processes import COMMAND, environment

TEA = shlex.quote('{"item": "tea", "count": 2}')


def test_in_a_pipe_the_conversation_is_printed_once_and_nothing_else(cli, server):
    server.script("A draft.", "Too short.", "A draft.", "APPROVED")
    done = cli(f"run flows.py:essay tides --model openai:fake@{server.url}")
    assert done.stdout == (
        "writer\n  A draft.\n\ncritic\n  Too short.\n\nwriter\n  A draft.\n\ncritic\n  APPROVED\n\n"
    )
    assert done.stderr == ""


def test_json_is_alone_on_stdout_and_is_what_out_keeps(cli, tmp_path):
    done = cli(f"run flows.py:orders {TEA} --json --out o")
    assert (done.data["output"], done.data["stop"]["kind"]) == (4, "completed")
    assert "noise" in done.stderr
    assert json.loads((tmp_path / "o/result.json").read_text()) == done.data
    [trace] = json.loads((tmp_path / "o/trace.json").read_text())["data"]
    assert trace["traceID"] == done.data["trace_id"]
    names = [span["operationName"] for span in trace["spans"]]
    assert names == ["invoke_workflow orders", "double", "check"]


def test_json_stays_valid_with_a_child_process_and_a_nan(cli, tmp_path):
    source = "from flows import *\nflow = line('f', lambda _: os.system('echo hi') + float('nan'))"
    (tmp_path / "odd.py").write_text(source)
    done = cli("run odd.py:flow x --json")
    assert done.data["output"] == "NaN"
    assert done.stderr == "hi\n"


def test_a_run_that_never_starts_leaves_out_free(cli, tmp_path):
    cli("run flows.py:parrot x --out o --run-id ''", code=2)
    cli("run flows.py:parrot x --out o")
    assert (tmp_path / "o/result.json").exists()


def test_a_reader_that_leaves_stops_the_run_which_is_kept(cli, tmp_path):
    (tmp_path / "mute.py").write_text(
        "from flows import *\nasync def idle(chat): await anyio.sleep_forever()\n"
        "flow = line('f', greet, idle)"
    )
    command = [*COMMAND, "run", "mute.py:flow", "x", "--out", "o"]
    with Popen(command, cwd=tmp_path, env=environment(), stdout=PIPE, stderr=PIPE) as process:
        process.stdout.close()
        assert b"Traceback" not in process.stderr.read()
    assert process.returncode == 1
    assert json.loads((tmp_path / "o/result.json").read_text())["stop"]["kind"] == "stopped"


def test_an_existing_out_is_refused_and_left_as_it_was(cli, tmp_path):
    cli("run flows.py:parrot first --out o")
    before = {path: path.read_bytes() for path in (tmp_path / "o").iterdir() if path.is_file()}
    assert "o already holds" in cli("run flows.py:parrot second --out o", code=2).stderr
    assert {path: path.read_bytes() for path in before} == before


def test_bad_input_is_found_before_out_is_made(cli, tmp_path):
    assert "not a valid Order" in cli("run flows.py:orders tea --out o", code=2).stderr
    assert "needs an INPUT" in cli("run flows.py:orders --out o", code=2).stderr
    assert not (tmp_path / "o").exists()


def test_a_failure_is_one_line_that_names_the_node(cli, tmp_path):
    (tmp_path / "broken").touch()
    done = cli(f"run flows.py:orders {TEA} --json", code=1)
    assert (done.data["stop"]["node"], done.data["output"]) == ("check", None)
    assert done.data["last"] == {"item": "tea", "count": 4}
    [_, line] = done.stderr.splitlines()
    assert "check" in line
    assert "KeyError: 'price'" in line


def test_the_env_file_gives_the_key_which_is_in_no_output_or_file(cli, server, tmp_path):
    server.script("A draft.", error(401, "Incorrect API key provided: sk-sesame-12345"))
    settings = f"\ufeffOPENAI_API_KEY=sk-sesame-12345\r\nOPENAI_BASE_URL={server.url}\r\n"
    (tmp_path / "keys.env").write_text(settings, encoding="utf-8")
    done = cli("run flows.py:essay x --model openai:fake --env-file keys.env --out o", code=1)
    assert server.headers[0]["Authorization"] == "Bearer sk-sesame-12345"
    files = b"".join(path.read_bytes() for path in (tmp_path / "o").rglob("*") if path.is_file())
    assert "sesame" not in done.stdout + done.stderr + files.decode("latin-1")


def test_a_limit_stops_the_run_and_says_so(cli, server):
    done = cli(f"run flows.py:essay x --model openai:fake@{server.url} --max-steps 3 --json")
    assert (done.data["stop"]["kind"], done.data["output"]) == ("stopped", None)
    assert len(done.data["last"]) - 1 == len(server.requests) == 3
    assert "stopped: " in done.stderr


def test_model_options_reach_the_files_models(cli, server, tmp_path):
    source = "from flows import *\nflow = line('f', Agent('poet', model()))"
    (tmp_path / "poem.py").write_text(source)
    options = f"--model openai:fake@{server.url} --max-tokens 17 --price 1000000,1000000"
    assert cli(f"run poem.py:flow x {options} --json").data["usage"]["cost"] == server.tokens
    assert 17 in server.requests[0].values()


def test_text_stays_text(cli):
    hostile = "[bold]a[/] :smile: \x1b]0;title\x07 é\rb\n\nhost"
    done = cli("run flows.py:parrot -", input=hostile)
    assert done.stdout == "echo\n  [bold]a[/] :smile: \\x1b]0;title\\x07 é\\rb\n\n  host\n\n"


def test_piped_answers_are_checked_and_asked_again(cli):
    done = cli("run flows.py:one x", input="several\n7\n")
    assert done.stdout == "7\n"
    assert "How many?" in done.stderr
    assert "got no answer" in cli("run flows.py:one x", code=2).stderr


def test_the_users_own_nodes_and_graphs_modules_are_theirs(cli, tmp_path):
    (folder := tmp_path / "my project").mkdir()
    (folder / "nodes.py").write_text("""
from orchestrator.nodes import Chat
def count(chat: Chat) -> int:
    return len(chat.task)
""")
    (folder / "graphs.py").write_text("""
from nodes import count
from orchestrator import END, START, Graph
graph = Graph("mine")
graph.path(START, count, END)
flow = graph.build()
""")
    assert cli("run 'my project/graphs.py' four").stdout == "4\n"


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("x = 1\ny = x / 0", "mine.py, line 2: ZeroDivisionError"),
        ("def (", "SyntaxError"),
        ("from flows import orders", "has no 'flow'; its flows are orders"),
        ("flow = 3", "name a flow, a graph"),
        ("from orchestrator import *\nflow = Graph('g')\nflow.edge(START, len)", "cannot be built"),
    ],
)
def test_a_wrong_file_is_explained(cli, tmp_path, source, cause):
    (tmp_path / "mine.py").write_text(source)
    assert cause in cli("draw mine.py:flow", code=2).stderr


def test_draw_prints_mermaid(cli):
    out = cli("draw flows:orders").stdout
    assert out.startswith("flowchart")
    assert "double" in out


@pytest.mark.parametrize(
    ("flow", "number"),
    [("party", signal.SIGINT), ("party", signal.SIGTERM), ("stuck", signal.SIGINT)],
)
def test_an_interrupt_keeps_the_conversation_so_far(cli, tmp_path, flow, number):
    (tmp_path / "hang").touch()
    command = [*COMMAND, "run", f"flows.py:{flow}", "hello", "--out", "o", "--json"]
    pipes = {"stdin": DEVNULL, "stdout": PIPE, "stderr": PIPE, "text": True}
    with Popen(command, cwd=tmp_path, env=environment(), **pipes) as process:
        try:
            next(line for line in process.stderr if "waiting" in line)
            process.send_signal(number)
            out, err = process.communicate(timeout=60)
        finally:
            process.kill()
    assert process.returncode == 130
    assert [message["text"] for message in json.loads(out)["last"]] == ["hello", "Welcome."]
    assert json.loads((tmp_path / "o/result.json").read_text()) == json.loads(out)
    assert "the command was interrupted" in (tmp_path / "o/report.html").read_text()
    if flow == "party":
        (tmp_path / "hang").unlink()
        hint = err.splitlines()[-1].partition("to go on: orchestrator ")[2]
        assert cli(hint).stdout == "guest\n  Thanks.\n\n"


def test_inputs_make_it_a_study(cli, tmp_path):
    (tmp_path / "rows.csv").write_text("item,count\ntea,1\njam,5\nham,9\n")
    done = cli("run flows.py:orders --inputs rows.csv --limit 2 --out s --json")
    assert (done.data["items"], done.data["failed"]) == (2, 0)
    results = (tmp_path / "s/results.jsonl").read_text().splitlines()
    assert sorted(json.loads(line)["output"] for line in results) == [2, 10]


@pytest.mark.parametrize("how", ["x", "--inputs rows.jsonl --out study"])
def test_an_interrupt_that_lands_on_a_worker_thread_stops_the_command(cli, tmp_path, how):
    (tmp_path / "rows.jsonl").write_text('{"input": "x"}')
    (tmp_path / "odd.py").write_text("""
import signal, threading, time
from flows import line

def block(message):
    time.sleep(0.2)  # for the loop to fall asleep
    signal.pthread_kill(threading.get_ident(), signal.SIGINT)
    threading.Event().wait()

flow = line("f", block)
""")
    cli(f"run odd.py:flow {how}", code=130)
