"""Time each study's whole command, from its start to its report, in a process of its own.

With instant replies, each runs small and at ten times the size. With --paced, replies are slow,
and the wall time is set against the critical path: the calls that must wait for each other.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from benchmarks.figures import MAX_GROWTH, figure, growth, markdown
from benchmarks.studies.cases import CASES, Case
from tests.support.fake_openai import FakeOpenAI
from tests.support.processes import COMMAND, environment

MAX_RATIO, MAX_MEGABYTES = 1.2, 300
FEW = 5  # items in the run that measures what the command costs at any size


@dataclass(frozen=True)
class Cost:
    wall_seconds: float
    cpu_seconds: float
    megabytes: float


def measure(case: Case, items: int, latency_seconds: float = 0) -> Cost:
    with (
        tempfile.TemporaryDirectory() as name,
        FakeOpenAI(case.reply, latency=latency_seconds, log=False) as server,
    ):
        folder = Path(name)
        arguments = [*case.arguments(folder, items), "--limit", items, "--out", folder / "out"]
        arguments += ["--model", f"openai:fake@{server.url}", "--concurrency", case.concurrency]
        command = [*COMMAND, *map(str, arguments), "--json"]
        started = time.perf_counter()
        with subprocess.Popen(command, env=environment(), stdout=subprocess.PIPE) as study:
            printed = study.stdout.read().decode()
            _, status, used = os.wait4(study.pid, 0)
        wall = time.perf_counter() - started
    if status or json.loads(printed)["done"] != items or server.served < items * case.calls:
        sys.exit(f"{items} items are not done after {server.served} calls:\n{printed:.2000}")
    megabytes = used.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    return Cost(wall, used.ru_utime + used.ru_stime, megabytes)


def scaling(name: str) -> tuple[dict[str, str], bool]:
    case = CASES[name]
    sizes = (case.small, 10 * case.small)
    fixed, costs = measure(case, FEW), [measure(case, items) for items in sizes]
    small, large = (
        (cost.cpu_seconds - fixed.cpu_seconds) / (items - FEW) / case.calls
        for cost, items in zip(costs, sizes, strict=True)
    )
    row = {
        "Items": " and ".join(f"{items:,}" for items in sizes),
        "CPU s": " and ".join(figure(cost.cpu_seconds) for cost in costs),
        "Of which fixed": figure(fixed.cpu_seconds),
        "CPU ms/call": f"{figure(1000 * small)} and {figure(1000 * large)}",
        "Growth": growth(small, large),
        "Peak MB": " and ".join(figure(cost.megabytes) for cost in costs),
    }
    return row, large / small <= MAX_GROWTH and costs[1].megabytes <= MAX_MEGABYTES


def pacing(name: str) -> tuple[dict[str, str], bool]:
    case = CASES[name]
    items = case.waves * case.concurrency
    path = (case.lead_in + case.waves * case.depth) * case.latency_seconds
    cost = measure(case, items, case.latency_seconds)
    row = {
        "Items": f"{items:,}, {case.concurrency} at once",
        "Reply s": figure(case.latency_seconds),
        "Critical path s": figure(path),
        "Wall s": figure(cost.wall_seconds),
        f"Ratio (target {MAX_RATIO}x)": figure(cost.wall_seconds / path, "x"),
        f"Peak MB (target {MAX_MEGABYTES})": figure(cost.megabytes),
    }
    return row, cost.wall_seconds / path <= MAX_RATIO and cost.megabytes <= MAX_MEGABYTES


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--paced", action="store_true", help="up to a minute for each study")
    given = parser.parse_args()
    rows, verdicts = zip(*map(pacing if given.paced else scaling, given.studies), strict=True)
    body = [[name, *row.values()] for name, row in zip(given.studies, rows, strict=True)]
    print(markdown([["Study", *rows[0]], *body]))
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
