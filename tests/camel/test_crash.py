"""A role-play whose process is killed halfway."""

import json
import subprocess
import threading
import urllib.request
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support import processes

KILLED_AT = 4
"""The request that is in flight: the user's second, after the specifier's and one round."""


@contextmanager
def relay(upstream, requests, halfway):
    """Logs each request and passes it on, but for one that it holds. Leaving turns it off."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    closing = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            requests.append(json.loads(body))
            if len(requests) == KILLED_AT:
                halfway.set()
                closing.wait()
                return
            url = upstream + self.path.removeprefix("/v1")
            sent = urllib.request.Request(url, body, {"Content-Type": "application/json"})
            with opener.open(sent) as answer:
                content, kind = answer.read(), answer.headers["Content-Type"]
            self.send_response(200)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", len(content))
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            closing.set()
            server.shutdown()


def kill_resume_replay(upstream, folder):
    def orchestrator(*args):
        ran = processes.run(*processes.COMMAND, *args, "--json")
        assert ran.returncode == 0, ran.stderr
        return json.loads(ran.stdout)

    requests, halfway = [], threading.Event()
    with relay(upstream, requests, halfway) as url:
        play = [
            "camel",
            "play",
            "Make soup",
            "--assistant",
            "Chef",
            "--user",
            "Host",
            "--seed",
            "1",
        ]
        caps = ["--max-messages", "5", "--max-tokens", "12"]
        command = [*processes.COMMAND, *play, *caps, "--model", f"openai:m@{url}", "--out", folder]
        with subprocess.Popen(command, env=processes.environment()) as process:
            try:
                assert halfway.wait(200), "the role-play ended before it was halfway"
            finally:
                process.kill()
        resumed = orchestrator("resume", folder)

    recorded, in_flight, later = (
        requests[: KILLED_AT - 1],
        requests[KILLED_AT - 1],
        requests[KILLED_AT:],
    )
    assert later[0] == in_flight
    assert not any(request in recorded for request in later)
    assert len(recorded) + len(later) == 1 + resumed["num_messages"]
    assert resumed["stop"]["kind"] == "completed" and resumed["num_messages"] >= 3
    assert orchestrator("replay", folder)["messages"] == resumed["messages"]


def test_resumes_without_repeating_a_recorded_request_and_replays_offline(server, tmp_path):
    kill_resume_replay(server.url, tmp_path / "run")


@pytest.mark.service
@pytest.mark.real_model
def test_the_same_against_llama_server(llama_url, tmp_path):
    kill_resume_replay(llama_url, tmp_path / "run")
