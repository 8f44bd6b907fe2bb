import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import anyio
import pytest

from orchestrator import InputError, RunError, each
from orchestrator.nodes import Agent, McpError, McpServer, tool
from orchestrator.nodes.testing import ScriptedModel
from tests.agents.helpers import call, calls_then_echo
from tests.support.graphs import line
from tests.support.services import free_port

pytest.importorskip("mcp")
pytestmark = pytest.mark.anyio
asyncio_only = pytest.mark.parametrize("anyio_backend", ["asyncio"])

SERVER = Path(__file__).with_name("mcp_server.py")


@contextmanager
def http_server():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        number, port = listener.fileno(), listener.getsockname()[1]
        process = subprocess.Popen([sys.executable, SERVER, str(number)], pass_fds=[number])
    try:
        yield f"http://127.0.0.1:{port}/mcp"
    finally:
        process.kill()
        process.wait()


@pytest.fixture(scope="module")
def url():
    with http_server() as address:
        yield address


async def uses_of(tools, *calls):
    agent = Agent("a", ScriptedModel([*calls, "done"]), tools=tools)
    return (await line(agent).run("task")).output.last.tool_uses


def assert_ended(pid):
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid), 0)


@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_a_servers_tools_are_called(transport, url):
    if transport == "stdio":
        server = McpServer.stdio(sys.executable, SERVER, env={"SECRET": "s3"}, name="my")
    else:
        server = McpServer.http(url, headers={"x-secret": "s3"}, name="my")
    ours, theirs, bad, failed, photo, secret, pid = await uses_of(
        [server, tool(lambda: "ours", name="add")],
        [call("add"), call("my_add", a=1, b=2), call("my_add", a="x")],
        [call("files_read", path="a.txt"), call("photo"), call("secret"), call("pid")],
    )
    assert (ours.result, theirs.result, secret.result) == ("ours", "3", "s3")
    assert (bad.failed, failed.failed, theirs.failed) == (True, True, False)
    assert "there is no a.txt" in failed.result
    assert photo.images[0].url.startswith("data:image/png;base64,eHh4")
    if transport == "stdio":
        assert_ended(pid.result)


@asyncio_only
async def test_an_open_server_is_shared_and_comes_back_after_a_crash():
    async with McpServer.stdio(sys.executable, SERVER) as server:
        agent = Agent("a", ScriptedModel(calls_then_echo(call("pid"))), tools=[server])
        chats = (await line(each(agent)).run(["task"] * 10)).output
        [first] = {chat.last.text for chat in chats}
        crashed, second = await uses_of([server], call("crash"), call("pid"))
        assert crashed.failed
        assert "may or may not have acted" in crashed.result
        assert second.result != first
    assert_ended(second.result)


async def test_a_call_that_hangs_times_out_and_the_server_stays_usable(url):
    await uses_of([McpServer.http(url)])  # waits for the server to start
    hung, added = await uses_of(
        [McpServer.http(url, timeout_seconds=1)], call("hang"), call("add", a=1, b=1)
    )
    assert "timeout_seconds=1" in hung.result
    assert added.result == "2"


@asyncio_only
async def test_an_http_server_that_dies_gives_errors_to_the_model():
    with http_server() as address:
        uses = await uses_of([McpServer.http(address)], call("crash"), call("pid"))
    assert [use.failed for use in uses] == [True, True]


async def test_approval_suspends_and_replay_needs_no_server(url, tmp_path):
    def build(address):
        server = McpServer.http(address, only=["add", "pid"], approve=["add"])
        return line(Agent("a", llm, tools=[server]))

    llm = ScriptedModel(calls_then_echo(call("add", a=1, b=2)))
    journal = str(tmp_path / "runs.db")
    [question] = (await build(url).run("task", journal=journal, run_id="r")).stop.questions
    result = await build(url).resume("r", journal=journal, answers={question.id: "yes"})
    assert result.output.last.text == "3"
    assert [(spec.name, spec.description) for spec in llm.requests[0].tools] == [
        ("add", "Add two numbers."),
        ("pid", ""),
    ]
    replayed = await build(f"http://127.0.0.1:{free_port()}/mcp").replay("r", journal=journal)
    assert (replayed.output, len(llm.requests)) == (result.output, 2)


async def test_a_misspelt_name_under_approve_is_refused(url):
    with pytest.raises(RunError, match="has no tool ad; it has add") as caught:
        await uses_of([McpServer.http(url, approve=["ad"])])
    assert isinstance(caught.value.__cause__, InputError)


@pytest.mark.parametrize("fault", ["no command", "exits", "no listener", "wrong path"])
async def test_a_server_that_cannot_be_reached_fails_in_one_line_with_no_key(fault, url):
    server = {
        "no command": McpServer.stdio(SERVER.with_name("missing"), "--key=hush", name="my"),
        "exits": McpServer.stdio(sys.executable, "-c", "'hush'", name="my"),
        "no listener": McpServer.http(f"http://127.0.0.1:{free_port()}/?key=hush", name="my"),
        "wrong path": McpServer.http(f"{url}/hush?key=hush", name="my"),
    }[fault]
    with pytest.raises(RunError, match="MCP server 'my' could not be reached") as caught:
        await uses_of([server])
    assert isinstance(caught.value.__cause__, McpError)
    assert "hush" not in str(caught.value)
    assert "\n" not in str(caught.value)


async def test_cancelling_the_run_ends_the_servers_process():
    pids = []

    async def script(turns):
        if turns[-1].role != "tool":
            return call("pid")
        pids.append(turns[-1].text)
        scope.cancel()
        return await anyio.sleep_forever()

    agent = Agent("a", ScriptedModel(script), tools=[McpServer.stdio(sys.executable, SERVER)])
    with anyio.CancelScope() as scope:
        await line(agent).run("task")
    assert_ended(*pids)


async def test_a_key_that_ends_in_a_line_break_works_and_a_broken_one_is_not_quoted():
    with http_server() as url:
        server = McpServer.http(url, headers={"Authorization": "Bearer hunter2\n"})
        assert (await Agent("a", ScriptedModel("ok"), tools=[server])("Hi")).last.text == "ok"
        with pytest.raises(InputError, match="stray character") as refused:
            McpServer.http(url, headers={"Authorization": "Bearer hunter2\nmore"})
    assert "hunter2" not in str(refused.value)
