"""Time this engine, its peers and the floors in fresh processes, in turn, and print the medians."""

import argparse
import json
import os
import platform
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.figures import MAX_GROWTH, figure, growth, markdown
from benchmarks.peers import tables
from benchmarks.peers.catalog import FLOOR, OURS, PEERS, WORKLOADS
from benchmarks.peers.tables import Cell, Results

ROOT = Path(__file__).resolve().parents[2]
HOME = Path(os.environ.get("PEERBENCH_HOME") or Path.home() / ".cache" / "peerbench")
CONTENDER = 1.5  # a peer further than this behind the best is not sampled again


def interpreter(engine: str, workload: str) -> str:
    if engine not in PEERS:
        return sys.executable
    special = HOME / f"{engine}.{workload}"
    return str((special if special.is_dir() else HOME / engine) / "bin" / "python")


def sample(engine: str, workload: str, n: int, timeout_seconds: float) -> Cell:
    harness = [interpreter(engine, workload), "-m", "benchmarks.peers.harness"]
    with tempfile.TemporaryDirectory(prefix="peerbench-") as scratch:
        try:
            child = subprocess.Popen(
                [*harness, engine, workload, "-n", str(n)],
                cwd=ROOT,
                env={**os.environ, "TMPDIR": scratch},
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                start_new_session=True,
            )
        except OSError as error:
            return {"status": "missing", "detail": f"{error} (setup.sh installs the peers)"}
        try:
            out, err = child.communicate(timeout=timeout_seconds)
        except subprocess.TimeoutExpired:
            return {"status": "timeout", "detail": f"over {timeout_seconds:g} s"}
        finally:
            if child.returncode is None:
                os.killpg(child.pid, signal.SIGKILL)
                child.communicate()
    if child.returncode:
        return {"status": "failed", "detail": err.strip()[-1000:]}
    return json.loads(out.splitlines()[-1])


def median(samples: list[Cell]) -> Cell:
    cell = dict(samples[-1])
    if "metrics" in cell:
        runs = cell["samples"] = [one["metrics"] for one in samples]
        cell["metrics"] = {key: statistics.median(run[key] for run in runs) for key in runs[0]}
    return cell


def contest(
    workload: str, n: int, engines: list[str], given: argparse.Namespace
) -> dict[str, Cell]:
    samples: dict[str, list[Cell]] = {engine: [] for engine in engines}
    for _ in range(given.repeat):
        for engine in engines:
            samples[engine].append(cell := {"n": n} | sample(engine, workload, n, given.timeout))
            if "detail" in cell:
                print(f"{engine} {workload}: {cell['detail']}", file=sys.stderr)
        cells = {engine: median(taken) for engine, taken in samples.items()}
        costs = tables.headlines(workload, cells)
        best = min((cost for engine, cost in costs.items() if engine in PEERS), default=0)
        engines = [e for e, cost in costs.items() if e not in PEERS or cost <= best * CONTENDER]
    return cells


def compare(given: argparse.Namespace) -> bool:
    """Print the tables. True if every engine that has a workload's feature ran it."""
    started = time.monotonic()
    results: Results = {}
    for name in given.workloads:
        print(f"{time.monotonic() - started:4.0f} s  {name}", file=sys.stderr)
        n = WORKLOADS[name].scaled(given.scale)
        results[name] = contest(name, n, [OURS, FLOOR, *given.peers], given)
    cells = [cell for row in results.values() for cell in row.values()]
    if given.json:
        print(json.dumps(results))
    else:
        pythons = ", ".join(sorted({cell["python"] for cell in cells if "python" in cell}))
        print(tables.summary(results), tables.details(results), sep="\n\n")
        print(
            f"\nPython {pythons} on {platform.system()} {platform.machine()}, {os.cpu_count()} "
            f"cores; scale {given.scale:g}; median of {given.repeat}; "
            f"{time.monotonic() - started:.0f} s in all."
        )
    return all(cell["status"] not in ("failed", "missing") for cell in cells)


def grow(given: argparse.Namespace) -> bool:
    """Print our cost a unit at two sizes. True if it grows in no workload."""
    rows, steady = [["Workload", "Unit", "Size", "Cost", "Size", "Cost", "Growth"]], True
    for name in given.workloads:
        workload = WORKLOADS[name]
        large = workload.scaled(10 * given.scale)
        if large < 20:
            continue
        row, costs = [name, workload.metrics[workload.headline]], []
        for n in (large // 10, large):
            costs.append(tables.headlines(name, contest(name, n, [OURS], given)).get(OURS))
            row += [f"{n:,}", figure(costs[-1])]
        rows.append([*row, growth(*costs) if all(costs) else "failed"])
        steady &= all(costs) and costs[1] / costs[0] <= MAX_GROWTH
    print(markdown(rows))
    return steady


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--scale", type=float, default=1, help="multiplies every size")
    parser.add_argument("--repeat", type=int, default=3)
    parser.add_argument("--timeout", type=float, default=90, help="seconds for each process")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--json", action="store_true", help="print JSON, with every sample")
    mode.add_argument("--growth", action="store_true", help="only this engine, at 1x and 10x")
    given = parser.parse_args()
    if min(given.scale, given.repeat, given.timeout) <= 0:
        parser.error("--scale, --repeat and --timeout must be positive")
    return 0 if (grow if given.growth else compare)(given) else 1


if __name__ == "__main__":
    sys.exit(main())
