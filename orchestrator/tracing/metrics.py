"""Metrics of whole runs, on the host's meter provider. With none set, they are not recorded."""

from functools import cache

from opentelemetry import metrics

# The SDK's default buckets suit milliseconds.
SECONDS_BUCKETS = (0.01, 0.05, 0.1, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600, 1800, 3600)


@cache
def _instruments() -> tuple[metrics.Histogram, metrics.Counter]:
    meter = metrics.get_meter("orchestrator")
    duration = meter.create_histogram(
        "gen_ai.invoke_workflow.duration",
        unit="s",
        description="How long runs took.",
        explicit_bucket_boundaries_advisory=SECONDS_BUCKETS,
    )
    steps = meter.create_counter("orchestrator.steps", unit="{step}", description="Steps taken.")
    return duration, steps


def run_finished(flow: str, kind: str, seconds: float, steps: int) -> None:
    """Count a run that has ended. Ids stay out of the attributes, which must have few values."""
    duration, step_count = _instruments()
    attributes = {"gen_ai.workflow.name": flow, "orchestrator.stop.kind": kind}
    duration.record(seconds, attributes)
    step_count.add(steps, attributes)
