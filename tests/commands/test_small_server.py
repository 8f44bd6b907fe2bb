import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anyio

from orchestrator import gather
from orchestrator.nodes import model

CALLS = 300


def test_a_burst_gets_through_a_server_whose_accept_queue_holds_five():
    served = []

    class Echo(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            served.append(text := body["messages"][0]["content"])
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [{"message": {"content": text}}]}).encode())

        def log_message(self, *_):
            pass

    prompts = [f"call {number}" for number in range(CALLS)]
    with ThreadingHTTPServer(("127.0.0.1", 0), Echo) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        llm = model(f"openai:echo@http://127.0.0.1:{server.server_port}/v1")
        try:
            replies = anyio.run(gather, llm.complete, prompts)
        finally:
            server.shutdown()
    assert [reply.text for reply in replies] == prompts
    assert sorted(served) == sorted(prompts)
