"""In a process of its own, because OpenTelemetry's global provider can be set only once."""

import json

import pytest

from tests.support.processes import python

PROGRAM = """
import json
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from orchestrator.nodes import Agent, ToolCall, group_chat
from orchestrator.nodes.testing import ScriptedModel

exporter, provider = InMemorySpanExporter(), TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(exporter))
trace.set_tracer_provider(provider)

def look(key: str):
    return {"private": "private value"}[key]

calls = [ToolCall("good", "look", '{"key": "private"}')]
calls += [ToolCall("bad", "look", '{"key": "private?"}')]
clerk = Agent("clerk", ScriptedModel([calls, "done"]), tools=[look])
group_chat([clerk], rounds=1).run_sync("task")
print(json.dumps([json.loads(span.to_json()) for span in exporter.get_finished_spans()]))
"""


@pytest.mark.parametrize("capture", [False, True])
def test_each_tool_call_is_a_span_under_its_agent(capture):
    switch = {"OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": str(capture)}
    printed = python("-c", PROGRAM, **switch).stdout
    spans = json.loads(printed)
    [agent] = [span for span in spans if span["name"] == "clerk"]
    tools = {
        span["attributes"]["gen_ai.tool.call.id"]: span
        for span in spans
        if span["name"] == "execute_tool look"
    }
    assert agent["attributes"]["gen_ai.operation.name"] == "invoke_agent"
    assert {span["parent_id"] for span in tools.values()} == {agent["context"]["span_id"]}
    assert tools["good"]["status"]["status_code"] != "ERROR"
    assert tools["bad"]["status"]["status_code"] == "ERROR"
    assert tools["bad"]["attributes"]["error.type"] == "KeyError"
    assert ("private" in printed) == capture
