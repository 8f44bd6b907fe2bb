"""`configure()` sets global providers, so each test has a process of its own."""

import json
import socket
import sys
from subprocess import PIPE, Popen

import pytest

from tests.support.otlp import receiving
from tests.support.processes import environment, python

SPANS = """
import sys
from opentelemetry import trace
from orchestrator.tracing import configure

tracing = configure()
assert configure() is tracing
tracer = trace.get_tracer("test")
for number in range(int(sys.argv[1])):
    tracer.start_span(str(number)).end()
print(tracing.exporting, tracing.dropped, flush=True)
"""


@pytest.fixture
def collector():
    with receiving() as receiver:
        yield receiver


def send(count, url, **settings):
    settings |= {"OTEL_EXPORTER_OTLP_ENDPOINT": url, "ORCHESTRATOR_LOG_FORMAT": "json"}
    done = python("-c", SPANS, count, **settings)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stderr.splitlines()]


def burst(count, collector, **settings):
    """End `count` spans while the collector takes none; it recovers as the process exits."""
    collector.open.clear()
    env = environment(
        OTEL_EXPORTER_OTLP_ENDPOINT=collector.url,
        OTEL_EXPORTER_OTLP_TIMEOUT="280",
        ORCHESTRATOR_LOG_FORMAT="json",
        **settings,
    )
    command = [sys.executable, "-c", SPANS, str(count)]
    with Popen(command, env=env, stdout=PIPE, stderr=PIPE, text=True) as process:
        dropped = int(process.stdout.readline().split()[1])
        collector.open.set()
        return dropped, [json.loads(line) for line in process.stderr]


def test_spans_are_sent_at_exit_as_the_variables_say_and_metrics_are_not(collector):
    log = send(3, collector.url, OTEL_SERVICE_NAME="shop", OTEL_EXPORTER_OTLP_HEADERS="x-team=a")
    assert log == []
    assert [span.name for span in collector.spans] == ["0", "1", "2"]
    assert collector.resources[0]["service.name"] == "shop"
    assert {(path, headers["x-team"]) for path, headers, _ in collector.requests} == {
        ("/v1/traces", "a")
    }


def test_a_burst_of_100_000_spans_arrives_whole(collector):
    assert burst(100_000, collector) == (0, [])
    assert len({span.name for span in collector.spans}) == len(collector.spans) == 100_000


def test_spans_past_the_capacity_are_counted_and_logged(collector):
    dropped, log = burst(1000, collector, OTEL_BSP_MAX_QUEUE_SIZE="600")
    assert (dropped, len(collector.spans)) == (400, 600)
    assert [line["event"] for line in log] == ["the span queue is full", "spans were dropped"]
    assert log[-1]["count"] == 400


def test_a_collector_that_is_down_costs_one_log_line():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        [line] = send(700, url, OTEL_EXPORTER_OTLP_TIMEOUT="1000")
    assert (line["count"], line["cause"]) == (700, "it cannot be reached")


def test_a_collector_that_never_answers_does_not_hold_up_the_exit(collector):
    collector.open.clear()
    [line] = send(5, collector.url, OTEL_EXPORTER_OTLP_TIMEOUT="1000")
    assert (line["count"], line["cause"]) == (5, "it does not answer")


def test_a_refusal_is_named_without_the_key(collector):
    collector.status = 401
    log = send(5, collector.url, OTEL_EXPORTER_OTLP_HEADERS="authorization=sesame")
    assert log[-1]["count"] == 5
    assert "401" in log[-1]["cause"]
    assert "sesame" not in str(log)


@pytest.mark.parametrize(
    "setting", [{"OTEL_SDK_DISABLED": "true"}, {"OTEL_TRACES_EXPORTER": "none"}]
)
def test_export_can_be_turned_off(collector, setting):
    assert send(5, collector.url, **setting) == []
    assert collector.requests == []


def test_with_no_variable_nothing_is_set_up_or_imported():
    code = """
import sys
from orchestrator.tracing import configure
assert not configure().exporting
assert not [name for name in sys.modules if name.startswith("opentelemetry.sdk")]
"""
    done = python("-c", code)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ({"OTEL_TRACES_EXPORTER": "zipkin"}, "must be otlp, console or none"),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "127.0.0.1"}, "must start with http"),
        ({"OTEL_EXPORTER_OTLP_PROTOCOL": "http/json"}, "must be http/protobuf or grpc"),
        ({"OTEL_BSP_MAX_QUEUE_SIZE": "many"}, "has a bad value"),
    ],
)
def test_a_bad_variable_is_named(collector, setting, cause):
    done = python("-c", SPANS, 1, **{"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, **setting})
    assert "InputError" in done.stderr.splitlines()[-1]
    assert cause in done.stderr.splitlines()[-1]
