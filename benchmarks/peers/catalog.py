"""The workloads' sizes, metrics and targets. docs/performance.md says what each one does."""

from dataclasses import dataclass

PEERS = ("langgraph", "autogen", "maf", "pydantic-graph", "burr")
OURS, FLOOR = "ours", "floor"


@dataclass(frozen=True)
class Workload:
    size: int
    metrics: dict[str, str]
    """Each metric's label. Engines are ranked by the first."""
    target: float | None = 1
    """Times faster than the best peer."""
    largest: int = 10**9

    @property
    def headline(self) -> str:
        return next(iter(self.metrics))

    def scaled(self, scale: float) -> int:
        return min(self.largest, max(2, round(self.size * scale)))


def cpu(unit: str) -> dict[str, str]:
    return {"cpu_us": f"CPU µs/{unit}"}


WORKLOADS = {
    "hop": Workload(10_000, cpu("hop"), 30),
    "history": Workload(2_000, cpu("hop"), 30),
    "fanout": Workload(10_000, cpu("item"), 5),
    "concurrent": Workload(2_000, cpu("hop") | {"wall_s": "wall s", "rss_kb": "KB/run"}, 10),
    "traced": Workload(5_000, cpu("hop") | {"spans": "spans"}, 2.5),
    "durable": Workload(1_000, {"wall_us": "wall µs/hop", **cpu("hop"), "disk_kb": "disk KB"}, 5),
    "llm": Workload(100, cpu("call") | {"wall_s": "wall s"}, 4),
    "import": Workload(2, {"wall_ms": "wall ms", "cpu_ms": "CPU ms"}, None, largest=2),
    "sync": Workload(3_000, cpu("hop")),
    "nested": Workload(30, cpu("level"), largest=90),
    "actors": Workload(5_000, cpu("message")),
    "build": Workload(1_000, cpu("node")),
    "events": Workload(3_000, cpu("hop")),
    "tokens": Workload(20, cpu("token")),
    "tools": Workload(40, cpu("call")),
    "structured": Workload(40, cpu("call")),
    "resume": Workload(500, {"wall_us": "wall µs/stored hop", **cpu("stored hop")}),
    "crowd": Workload(4, cpu("call")),
}
