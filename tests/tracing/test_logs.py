import json

from tests.support.processes import python

LOG = """
from orchestrator.tracing.logs import logger
log = logger(run_id="r1", node="writer")
log.debug("hidden")
log.info("seen\\x1b[2J\\nforged", size=3)
"""


def test_with_no_configuration_lines_go_to_stderr_as_text_and_nothing_global_changes():
    after = """
import logging, structlog
assert not structlog.is_configured() and not logging.root.handlers
"""
    done = python("-c", LOG + after)
    assert (done.returncode, done.stdout) == (0, "")
    [line] = done.stderr.splitlines()
    assert line.endswith(r"event='seen\x1b[2J\nforged' run_id='r1' node='writer' size=3")


def test_level_and_format_come_from_the_environment():
    done = python("-c", LOG, ORCHESTRATOR_LOG_LEVEL="Debug", ORCHESTRATOR_LOG_FORMAT="json")
    assert [json.loads(line)["level"] for line in done.stderr.splitlines()] == ["debug", "info"]


def test_the_hosts_logging_handlers_and_level_are_used():
    host = "import logging; logging.basicConfig(level='INFO', format='%(name)s|%(message)s')"
    [line] = python("-c", host + LOG).stderr.splitlines()
    assert line.startswith("orchestrator|event='seen")


def test_the_hosts_structlog_configuration_is_used_and_gets_trace_ids():
    host = """
import structlog
from opentelemetry.sdk.trace import TracerProvider
structlog.configure(processors=[structlog.processors.JSONRenderer()])
scope = TracerProvider().get_tracer("host").start_as_current_span("request")
print(f"{scope.__enter__().context.trace_id:032x}")
"""
    trace_id, *lines = python("-c", host + LOG).stdout.splitlines()
    assert [(line["trace_id"], line["node"]) for line in map(json.loads, lines)] == [
        (trace_id, "writer")
    ] * 2


def test_a_traceback_shows_no_variables_under_structlogs_own_renderer():
    host = "import structlog; structlog.configure(cache_logger_on_first_use=False)"
    failing = """
def send(key):
    raise ValueError("refused")
try:
    send("sk-" + "private")
except ValueError as error:
    log.error("failed", exc_info=error)
"""
    done = python("-c", host + LOG + failing)
    assert "ValueError: refused" in done.stdout
    assert "sk-private" not in done.stdout and not done.stderr
