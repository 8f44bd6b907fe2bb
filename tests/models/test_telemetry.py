"""Spans and metrics, in a process of their own since providers are global."""

import json
import os
import subprocess
import sys

import pytest

from tests.models.helpers import KEY
from tests.support.fake_openai import error

SCRIPT = """
import contextlib, json, sys
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider, export
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from tests.models.helpers import KEY, Pieces, asking, model

spans, reader, provider = InMemorySpanExporter(), InMemoryMetricReader(), TracerProvider()
provider.add_span_processor(export.SimpleSpanProcessor(spans))
trace.set_tracer_provider(provider)
metrics.set_meter_provider(MeterProvider([reader]))
llm = model("openai:fake", base_url=sys.argv[1], api_key=KEY, max_tokens=9, price=(1, 1))
for _ in range(2):
    with contextlib.suppress(Exception):
        asking(llm, stream=Pieces()).run_sync("private question")
found = [json.loads(span.to_json()) for span in spans.get_finished_spans()]
print(json.dumps([found, json.loads(reader.get_metrics_data().to_json())]))
"""


@pytest.mark.parametrize("capture", ["NO_CONTENT", "true"])
def test_a_call_is_a_client_span_under_its_node_with_metrics(fake_openai, capture):
    fake_openai.script("private answer", error(401, KEY))
    env = {**os.environ, "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": capture}
    printed = subprocess.check_output([sys.executable, "-c", SCRIPT, fake_openai.url], env=env)
    spans, metrics = json.loads(printed)

    good, bad = (span for span in spans if span["name"] == "chat fake")
    names = {span["context"]["span_id"]: span["name"] for span in spans}
    assert (names[good["parent_id"]], good["kind"]) == ("ask", "SpanKind.CLIENT")
    assert good["attributes"].items() >= {
        ("gen_ai.operation.name", "chat"),
        ("gen_ai.provider.name", "openai"),
        ("gen_ai.request.max_tokens", 9),
        ("gen_ai.usage.input_tokens", 5),
        ("gen_ai.usage.output_tokens", 2),
        ("server.address", "127.0.0.1"),
    }
    assert bad["attributes"]["error.type"].endswith("AuthError")
    assert KEY.encode() not in printed
    for text in (b"private question", b"private answer"):
        assert (text in printed) == (capture == "true")

    points = {
        metric["name"].removeprefix("gen_ai.client."): metric["data"]["data_points"]
        for scope in metrics["resource_metrics"][0]["scope_metrics"]
        for metric in scope["metrics"]
    }
    assert [point["sum"] for point in points["token.usage"]] == [5, 2]
    assert len(points["operation.duration"]) == 2
    assert points["operation.time_to_first_chunk"][0]["count"] == 1
