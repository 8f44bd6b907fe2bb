"""Traces of real runs, as a collector receives them."""

import json
import socket

import pytest

from tests.support.otlp import attributes, receiving
from tests.support.processes import python

PRELUDE = """
import gc, logging, sys
import anyio
from opentelemetry import trace
from orchestrator import END, START, Calls, Graph, RunError, each, parallel, tracing
from orchestrator.nodes import Agent, Chat
from orchestrator.nodes.testing import ScriptedModel

logging.basicConfig(level="WARNING")
tracing.configure()
llm = ScriptedModel(lambda turns: "a private reply", name="toy")

def line(name, *nodes):
    graph = Graph(name)
    graph.path(START, *nodes, END)
    return graph.build()

async def first(chats):
    return chats[0]

panel = parallel(Agent("ann", llm), Agent("bob", llm), name="panel")
flow = line("outer", panel, first, line("inner", Agent("cat", llm)))
task = Chat("a private task")
"""
BACKENDS = pytest.mark.parametrize("backend", ["asyncio", "trio"])


@pytest.fixture
def collector():
    with receiving() as receiver:
        yield receiver


def traced(collector, body, backend="asyncio", **settings):
    """Run `body` as an async function's, in a process that must end with nothing on stderr."""
    main = "".join(f"    {line}\n" for line in body.splitlines())
    code = f"{PRELUDE}\nasync def main():\n{main}\nanyio.run(main, backend={backend!r})"
    done = python("-c", code, OTEL_EXPORTER_OTLP_ENDPOINT=collector.url, **settings)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def tree(spans, parent=b""):
    children = [span for span in spans if span.parent_span_id == parent]
    return sorted((span.name, tree(spans, span.span_id)) for span in children)


@BACKENDS
def test_parallel_agents_and_a_subgraph_give_one_tree_streamed_or_not(collector, backend):
    body = """
await flow.run(task)
async with flow.stream(task) as run:
    async for event in run:
        pass
"""
    traced(collector, body, backend)
    trace_ids = {span.trace_id for span in collector.spans}
    call = [("chat toy", [])]
    below = [("first", []), ("inner", [("cat", call)]), ("panel", [("ann", call), ("bob", call)])]
    assert len(trace_ids) == 2
    for trace_id in trace_ids:
        spans = {span.span_id: span for span in collector.spans if span.trace_id == trace_id}
        assert tree(spans.values()) == [("invoke_workflow outer", below)]
        for span in spans.values():
            parent = spans.get(span.parent_span_id, span)
            assert parent.start_time_unix_nano <= span.start_time_unix_nano
            assert span.end_time_unix_nano <= parent.end_time_unix_nano
        named = {span.name: span for span in spans.values()}
        assert [link.span_id for link in named["first"].links] == [named["panel"].span_id]
        assert attributes(named["chat toy"])["gen_ai.usage.output_tokens"] > 0
        assert attributes(named["invoke_workflow outer"])["orchestrator.stop.kind"] == "completed"


@BACKENDS
def test_an_abandoned_or_stopped_stream_ends_its_spans_and_leaves_the_callers(collector, backend):
    body = """
from opentelemetry.sdk.trace import SpanProcessor
started = []
class Starts(SpanProcessor):
    def on_start(self, span, parent_context=None):
        started.append(span.name)
trace.get_tracer_provider().add_span_processor(Starts())

with trace.get_tracer("host").start_as_current_span("request") as request:
    async with flow.stream(task) as run:
        async for event in run:
            assert trace.get_current_span() is request
            if event.type == "text_delta":
                break
        else:
            sys.exit("the stream was not abandoned")
    del run, event
    gc.collect()
    async with flow.stream(task, until=Calls(1)) as run:
        async for event in run:
            assert trace.get_current_span() is request
    assert run.result.stop.kind == "stopped"
    gc.collect()
    assert trace.get_current_span() is request
print(len(started))
"""
    assert int(traced(collector, body, backend)) == len(collector.spans)
    [(root, runs)] = tree(collector.spans)
    assert (root, [name for name, _ in runs]) == ("request", ["invoke_workflow outer"] * 2)


@pytest.mark.parametrize(("switch", "shown"), [("", False), ("NO_CONTENT", False), ("true", True)])
def test_prompts_replies_and_error_text_are_sent_only_when_asked_for(collector, switch, shown):
    body = """
async def check(chat):
    raise ValueError(chat.last.text)
try:
    await line("leaky", Agent("ann", llm), check).run(task)
except RunError:
    pass
"""
    traced(collector, body, OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=switch)
    sent = b"".join(body for *_, body in collector.requests)
    assert (b"private task" in sent, b"private reply" in sent) == (shown, shown)
    [failed] = [span for span in collector.spans if span.name == "check"]
    assert (failed.status.code, attributes(failed)["error.type"]) == (2, "ValueError")


def test_metrics_are_sent_when_they_have_an_endpoint(collector):
    endpoint = {"OTEL_EXPORTER_OTLP_METRICS_ENDPOINT": f"{collector.url}/v1/metrics"}
    steps = traced(collector, "print((await flow.run(task)).steps)", **endpoint)
    named = {metric.name: metric for metric in collector.metrics}
    [point] = named["orchestrator.steps"].sum.data_points
    assert point.as_int == int(steps) == 4
    assert attributes(point) == {
        "gen_ai.workflow.name": "outer",
        "orchestrator.stop.kind": "completed",
    }
    assert named["gen_ai.invoke_workflow.duration"].histogram.data_points[0].count == 1
    assert named["gen_ai.client.operation.duration"].histogram.data_points[0].count == 3
    assert "gen_ai.client.token.usage" in named


def test_a_run_and_its_exit_succeed_with_both_collectors_down():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        done = python(
            "-c",
            PRELUDE + "print(flow.run_sync(task).stop.kind)",
            OTEL_EXPORTER_OTLP_ENDPOINT=url,
            OTEL_METRICS_EXPORTER="otlp",
            OTEL_EXPORTER_OTLP_TIMEOUT="1000",
        )
    assert (done.returncode, done.stdout) == (0, "completed\n")
    assert "spans were dropped" in done.stderr
    assert "Traceback" not in done.stderr


def test_a_nodes_log_line_carries_its_run_node_and_span(collector):
    body = """
logging.basicConfig(level="INFO", stream=sys.stdout, format="%(message)s", force=True)
def note(text, ctx):
    ctx.log.info("here")
await line("logged", note).run("x", run_id="r1")
"""
    line = json.loads(traced(collector, body, ORCHESTRATOR_LOG_FORMAT="json"))
    [span] = [span for span in collector.spans if span.name == "note"]
    ids = {"trace_id": span.trace_id.hex(), "span_id": span.span_id.hex()}
    assert line == {"event": "here", "run_id": "r1", "node": "note", **ids}
