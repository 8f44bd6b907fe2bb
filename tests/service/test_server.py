"""examples/service.py under real uvicorn, with a fake model behind it."""

import asyncio
import json
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from pathlib import Path

import httpx2
import pytest

from tests.support import otlp
from tests.support.fake_openai import FakeOpenAI, prompt_text
from tests.support.processes import environment
from tests.support.services import answers, free_port
from tests.support.serving import is_a, of_type, texts

EXAMPLES = Path(__file__).parents[2] / "examples"


class Server:
    def __init__(self, journal, model, **settings):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        command = f"-m uvicorn service:app --host 127.0.0.1 --port {port} --log-level warning"
        self.process = subprocess.Popen(
            [sys.executable, *command.split(), "--timeout-graceful-shutdown", "1"],
            cwd=EXAMPLES,
            env=environment(
                JOURNAL=journal,
                ORCHESTRATOR_MODEL=f"openai:fake@{model.url}",
                ORCHESTRATOR_LEASE_SECONDS="2",
                **settings,
            ),
        )

    def kill(self):
        self.process.kill()
        self.process.wait()

    def wait_until_ready(self):
        while not answers(f"{self.url}/openapi.json"):
            assert self.process.poll() is None, "the server did not start"
            time.sleep(0.05)
        return self

    def call(self, method, path, user="ada", headers=(), **options):
        headers = {"X-User": user, **dict(headers)}
        return httpx2.request(method, self.url + path, headers=headers, timeout=60, **options)

    def start(self, task, **options):
        return (
            "/runs/" + self.call("POST", "/runs", json={"task": task}, **options).json()["run_id"]
        )

    def follow(self, run, seen=(), until=None, user="ada"):
        """`seen`, and the events after it."""
        seen = list(seen)
        headers = {"X-User": user} | ({"Last-Event-ID": str(seen[-1][0])} if seen else {})
        with httpx2.stream("GET", f"{self.url}{run}/events", headers=headers, timeout=60) as reply:
            assert reply.headers["Content-Type"] == "text/event-stream"
            for line in reply.iter_lines():
                if line.startswith("id: "):
                    id = int(line[4:])
                elif line.startswith("data: "):
                    seen.append((id, json.loads(line[6:])))
                    if until is not None and until(seen[-1][1]):
                        break
        return seen

    def approve(self, run, seen, **options):
        question = of_type(seen, "question_asked")[-1]["id"]
        reply = self.call("POST", f"{run}/answers", json={question: True}, **options)
        assert reply.status_code == 204


@pytest.fixture
def model():
    """Echoes its task, once `model.free` is set."""

    async def reply(body):
        server.asked.set()
        while not server.free.is_set():
            await asyncio.sleep(0.01)
        return "About " + prompt_text(body).splitlines()[-1]

    with FakeOpenAI(reply) as server:
        server.asked, server.free = threading.Event(), threading.Event()
        yield server


@pytest.fixture
def serve(model):
    with ExitStack() as stack:

        def serve(journal, **settings):
            server = Server(str(journal), model, **settings)
            stack.callback(server.kill)
            return server.wait_until_ready()

        yield serve


def test_the_client_gets_the_whole_result_from_a_server_that_is_killed_twice(journal, model, serve):
    server = serve(journal)
    run = server.start("tides")
    seen = server.follow(run, until=is_a("node_started"))
    assert model.asked.wait(60)
    server.kill()  # in the middle of the model's call

    model.free.set()
    server = serve(journal)
    seen = server.follow(run, seen, until=is_a("run_finished", kind="suspended"))
    server.kill()

    server = serve(journal)
    server.approve(run, seen)
    seen = server.follow(run, seen)

    assert seen == server.follow(run)
    assert [id for id, _ in seen] == sorted({id for id, _ in seen})
    assert [event["node"] for event in of_type(seen, "node_finished")] == ["writer", "publish"]
    assert texts(seen) == {"writer": "About tides"}
    assert seen[-1][1]["output"] == "ada published: About tides"
    assert server.call("GET", run).json()["output"] == "ada published: About tides"
    assert len(model.requests) == 2
    ended = server.call("GET", f"{run}/events", headers={"Last-Event-ID": str(seen[-1][0])})
    assert ended.status_code == 204


def test_a_server_told_to_stop_lets_a_call_in_flight_finish(file, model, serve):
    server = serve(file)
    run = server.start("tides")
    assert model.asked.wait(60)
    with httpx2.stream("GET", f"{server.url}{run}/events", headers={"X-User": "ada"}, timeout=60):
        server.process.terminate()
        while answers(f"{server.url}/openapi.json"):
            time.sleep(0.05)
        model.free.set()
        server.process.wait(60)
    assert serve(file).call("GET", run).json()["status"] == "suspended"
    assert len(model.requests) == 1


def test_replicas_follow_cancel_answer_and_take_over_each_others_runs(journal, model, serve):
    one, other = serve(journal), serve(journal)
    doomed, run = one.start("comets"), one.start("tides")
    seen = other.follow(run, until=is_a("node_started"))

    assert other.call("POST", f"{doomed}/cancel").status_code == 204
    assert one.follow(doomed)[-1][1]["kind"] == "cancelled"

    one.kill()
    model.free.set()
    seen = other.follow(run, seen, until=is_a("question_asked"))
    other.approve(run, seen)
    seen = other.follow(run, seen)
    assert seen == other.follow(run)
    assert seen[-1][1]["output"] == "ada published: About tides"
    assert other.call("GET", doomed).json()["status"] == "cancelled"


def test_callers_get_only_their_own_runs_in_their_own_traces(file, model, serve):
    model.free.set()
    trace_id, span_id = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
    with otlp.receiving() as collector:
        server = serve(file, OTEL_EXPORTER_OTLP_ENDPOINT=collector.url)
        runs = {
            "ada": server.start("tides", headers={"traceparent": f"00-{trace_id}-{span_id}-01"}),
            "ben": server.start("comets", user="ben"),
        }
        for method, path in [("GET", ""), ("GET", "/events"), ("POST", "/cancel")]:
            theirs = server.call(method, runs["ada"] + path, user="ben")
            unknown = server.call(method, "/runs/none" + path, user="ben")
            assert (theirs.status_code, theirs.json()) == (404, unknown.json())
        assert server.call("POST", runs["ada"] + "/answers", json={"x": 1}).status_code == 422

        for user, task, other in [("ada", "tides", "comets"), ("ben", "comets", "tides")]:
            seen = server.follow(runs[user], until=is_a("question_asked"), user=user)
            server.approve(runs[user], seen, user=user)
            seen = server.follow(runs[user], seen, user=user)
            assert seen[-1][1]["output"] == f"{user} published: About {task}"
            assert other not in json.dumps(seen)
        server.process.terminate()
        server.process.wait(30)

    parents = [
        (span.trace_id.hex(), span.parent_span_id.hex())
        for span in collector.spans
        if span.name == "invoke_workflow notes"
    ]
    assert len(parents) == 4
    assert [parent for parent in parents if parent[0] == trace_id] == [(trace_id, span_id)] * 2
