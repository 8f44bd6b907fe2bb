"""CAMEL's studies against a loopback server with fixed latency: wall time over critical path.

The critical path is the longest chain of calls that must wait for each other, with every item in
flight at once. Then the same study runs at two sizes with no latency, to show its cost an item.
"""

import argparse
import multiprocessing
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from orchestrator.graphs.camel import compare_study, generate_study
from orchestrator.graphs.study import StudyOptions
from tests.camel.cast import Troupe
from tests.support.fake_openai import FakeOpenAI

TARGET = 1.2
ROUNDS = 4
ROLE_PLAY = 1 + 2 * ROUNDS + 1  # the specifier, the rounds and the done message
JUDGING = 2  # both answers at once, then both orders at once
GRID, ITEMS = (4, 4, 4), 64


def serve(latency, pipe):
    with FakeOpenAI(Troupe(ROUNDS), latency=latency, log=False) as server:
        pipe.send(server.url)
        pipe.recv()


@contextmanager
def loopback_model(latency):
    """The server has its own process, so that its work is not counted as ours."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=serve, args=(latency, theirs))
    process.start()
    try:
        yield {"spec": f"openai:fake@{ours.recv()}"}
    finally:
        ours.send("stop")
        process.join()


def timed(study, out, items):
    """Wall and CPU seconds, from an empty folder to the written report."""
    wall, cpu = time.perf_counter(), time.process_time()
    summary = study.run_sync(StudyOptions(out=out, concurrency=ITEMS, progress=False))
    assert summary["done"] == items, summary["errors"]
    return time.perf_counter() - wall, time.process_time() - cpu


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--latency", type=float, default=1.0, help="seconds a call")
    latency = parser.parse_args().latency
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        tasks = folder / "tasks.csv"
        tasks.write_text("task,assistant,user\n" + "Make soup,Chef,Host\n" * ITEMS)
        with loopback_model(0) as llm:
            # Imports happen once a process, however long the study.
            timed(generate_study("code", llm, grid=(1, 1, 2)), folder / "warm-up", 2)
            print(f"generate ai-society, no latency, {ROLE_PLAY} calls a conversation")
            for side, tasks_each in ((5, 4), (10, 10)):
                items = side * side * tasks_each
                study = generate_study("ai-society", llm, grid=(side, side, tasks_each))
                _, cpu = timed(study, folder / str(items), items)
                print(f"  {items:>5} conversations: {1000 * cpu / items:.1f} ms of CPU each")
        print(f"\n{ITEMS} items at once, {latency} s a call; target: at most {TARGET}x")
        ratios = []
        with loopback_model(latency) as llm:
            cases = {
                "generate ai-society": (
                    generate_study("ai-society", llm, grid=GRID),
                    2 + ROLE_PLAY,
                ),
                "generate math": (generate_study("math", llm, grid=GRID), 4),
                "compare, from a set": (
                    compare_study(folder / "generate ai-society", llm),
                    JUDGING,
                ),
                "compare, from tasks": (compare_study(tasks, llm), ROLE_PLAY + JUDGING),
            }
            for label, (study, calls) in cases.items():
                wall, cpu = timed(study, folder / label, ITEMS)
                ratios.append(wall / (calls * latency))
                path = f"critical path {calls * latency:5.1f} s"
                print(f"  {label:<21}{wall:6.2f} s, {path}: {ratios[-1]:.2f}x (CPU {cpu:.2f} s)")
    return int(max(ratios) > TARGET)


if __name__ == "__main__":
    sys.exit(main())
