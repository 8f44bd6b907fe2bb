"""A study's peak memory at 1,000 and at 100,000 items, each in a process of its own.

    python -m benchmarks.study_memory [ITEMS ...]

Each study reads a JSON Lines file, journals and scores every item, writes its files and is then
run again, which finds everything done.
"""

import json
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

from orchestrator import END, START, Graph
from orchestrator.graphs.study import evaluate_sync

TARGET_GROWTH = 1.25


async def shout(text: str) -> str:
    return text.upper()


async def grade(row: dict[str, str], output: str) -> bool:
    return output.endswith(row["expected"])


def measure(items: int) -> tuple[float, float, float]:
    """Peak megabytes, and CPU seconds for the study and for running it again."""
    graph: Graph[str, str] = Graph("shout")
    graph.path(START, shout, END)
    seconds = []
    with TemporaryDirectory() as folder:
        cases = Path(folder, "cases.jsonl")
        with cases.open("w") as file:
            for number in range(items):
                row = {"input": f"{'word ' * 40}{number}", "expected": str(number)}
                file.write(json.dumps(row) + "\n")
        for _ in range(2):
            started = time.process_time()
            summary = evaluate_sync(
                graph.build(),
                cases,
                score=grade,
                out=Path(folder, "out"),
                concurrency=64,
                progress=False,
            )
            seconds.append(time.process_time() - started)
            assert (summary["done"], summary["score"]) == (items, 1)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (2**20 if sys.platform == "darwin" else 2**10), seconds[0], seconds[1]


def main() -> None:
    sizes = [int(argument) for argument in sys.argv[1:]] or [1_000, 100_000]
    peaks = []
    print(f"{'items':>8} {'peak MB':>8} {'CPU µs/item':>12} {'again µs/item':>14}")
    for items in sizes:
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            peak, first, again = process.submit(measure, items).result()
        peaks.append(peak)
        print(f"{items:8,} {peak:8.1f} {first / items * 1e6:12,.0f} {again / items * 1e6:14,.0f}")
    print(f"growth in memory: {peaks[-1] / peaks[0]:.2f}x (target: at most {TARGET_GROWTH}x)")


if __name__ == "__main__":
    main()
