"""The command, and a flow in a notebook."""

import json
import sys
from html import unescape
from xml.etree import ElementTree

import pytest

from orchestrator import END, START, Graph, node
from tests.report.samples import HOSTILE, briefing, command, line, stored
from tests.support.processes import environment

FLOWS = """
from orchestrator import END, START, Graph

async def invert(n: int, ctx) -> float:
    return await ctx.ask("Which?", type=float) if n < 0 else 1 / n

async def relay(n: int) -> int:
    return n

graph = Graph("inverse")
graph.path(START, relay, invert, END)
"""


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "flows.py").write_text(FLOWS)


def status(path):
    return path.read_text().partition('<span class="status ')[2].partition('"')[0]


@pytest.mark.parametrize(
    ("arguments", "ending"), [("4", "completed"), ("0", "failed"), ("4 --max-steps 1", "stopped")]
)
def test_out_keeps_a_page_however_the_run_ends(tmp_path, arguments, ending):
    command("run", "flows.py:graph", "--out", "out", *arguments.split())
    assert status(tmp_path / "out/report.html") == ending


def test_a_resume_writes_the_page_again(tmp_path):
    command("run", "flows.py:graph", "--out", "out", "--", "-1")
    assert status(tmp_path / "out/report.html") == "suspended"
    assert command("resume", "out", "--flow", "flows.py:graph", "--answer", "2") == 0
    assert status(tmp_path / "out/report.html") == "completed"


def test_the_command_writes_a_stored_run_and_replaces_no_other_page(tmp_path, capsys):
    stored(briefing(0), "Tides?", tmp_path)
    stored(line("other", node(str, name="show")), 1, tmp_path)
    for _ in range(2):
        assert command("report", "brief", "--journal", "runs.db") == 0
    assert command("report", "other", "--journal", "runs.db") == 2
    assert "pass --out" in capsys.readouterr().err
    assert "APPROVED" in (tmp_path / "report.html").read_text()

    for out, path in (("a/b.html", "a/b.html"), ("pages", "pages/report.html")):
        assert command("report", "other", "--journal", "runs.db", "--out", out, "--json") == 0
        assert json.loads(capsys.readouterr().out) == {"report": path}
        assert status(tmp_path / path) == "completed"
    assert command("report", "brief", "--journal", "runs.db", "--jaeger", "javascript:1") == 2


def test_the_command_writes_a_study_again(tmp_path, capsys):
    (tmp_path / "cases.csv").write_text("input\n1\n2\n")
    assert command("run", "flows.py:graph", "--inputs", "cases.csv", "--out", "out") == 0
    page = tmp_path / "out/report.html"
    first = page.read_bytes()
    page.unlink()
    assert command("report", "out") == 0
    assert page.read_bytes() == first

    (tmp_path / "out/report.jsonl").write_text("{")
    assert command("report", "out") == 2
    assert "damaged" in capsys.readouterr().err
    assert page.read_bytes() == first


def test_a_flow_shows_as_its_graph_with_names_as_text():
    picture = line("odd", node(str, name=HOSTILE), node(str, name="$x$ 猫"))._repr_html_()
    tree = ElementTree.fromstring(picture)
    assert [title.text for title in tree.iterfind(".//g[rect]/title")] == [
        "START",
        HOSTILE,
        "$x$ 猫",
        "END",
    ]
    assert {element.tag for element in tree.iter()} == {
        *("div", "svg", "g", "title", "path", "polygon", "rect", "text")
    }


def test_a_dense_graph_is_drawn_and_a_vast_one_is_described():
    graph, speakers = Graph("dense"), [node(str, name=f"s{n}") for n in range(19)]
    graph.edge(START, speakers[0])
    for speaker in speakers:
        for other in speakers:
            graph.edge(speaker, other, when=bool, max=1)
        graph.edge(speaker, END)
    assert graph.build()._repr_html_().count("<path") == 19 * 20 + 1
    vast = line("vast", *(node(str, name=f"n{n}") for n in range(300)))
    assert "302 nodes and 301 edges" in vast._repr_html_()


NOTEBOOK = """
from orchestrator import END, START, Graph
from orchestrator.nodes import Agent
from orchestrator.nodes.testing import ScriptedModel

graph = Graph("greeting")
graph.path(START, Agent("host", ScriptedModel("<b>Welcome</b>")), END)
flow = graph.build()
flow
"""


def test_in_a_real_kernel_a_flow_is_drawn_and_can_be_awaited(tmp_path):
    manager = pytest.importorskip("jupyter_client.manager")
    quiet = environment(IPYTHONDIR=str(tmp_path), JUPYTER_RUNTIME_DIR=str(tmp_path))
    kernel = manager.KernelManager(ip="127.0.0.1")
    kernel.kernel_spec.argv[0] = sys.executable
    kernel.start_kernel(env=quiet)
    client, shown = kernel.client(), []

    def take(message):
        if message["msg_type"] == "execute_result":
            shown.append(message["content"]["data"]["text/html"])

    try:
        client.start_channels()
        client.wait_for_ready(120)
        for cell in (NOTEBOOK, "(await flow.run('Hello', journal='runs.db')).output"):
            reply = client.execute_interactive(cell, output_hook=take, timeout=120)
            assert reply["content"]["status"] == "ok", reply["content"]
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)
    graph, chat = shown
    assert "<svg" in graph and ">host</text>" in graph
    assert "<b>Welcome</b>" in unescape(chat) and "<b>Welcome" not in chat
