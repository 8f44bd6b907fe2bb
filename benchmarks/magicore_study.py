"""`magicore eval` against a loopback server with a fixed latency, beside its critical path.

Every question is hard in every round. Its longest chain of calls is then solver, judge, and for
each round reviewer, refiner, judge. All else, the journal and the report too, has to fit in the
margin, so samples, scores and reviews must overlap within a question and across questions.
"""

import argparse
import json
import multiprocessing
import sys
import tempfile
import time
from pathlib import Path

from orchestrator.graphs.magicore import Settings, eval_study
from orchestrator.graphs.study import StudyOptions
from tests.support.fake_openai import FakeOpenAI, default_reply

TARGET = 1.2
WORKING = "".join(f"Step {n}: {'so the total so far follows, ' * 5}\n\n" for n in range(1, 6))


def reply(body):
    if "response_format" in body:
        return default_reply(body)
    return f"{WORKING}\\boxed{{{body['seed']}}}"


def serve(pipe, latency):
    """In a process of its own, so that the server's work is not charged to the study."""
    with FakeOpenAI(reply, latency=latency, log=False) as server:
        pipe.send(server.url)
        pipe.recv()
        pipe.send(server.most_active)


def run_study(url, folder, questions, settings):
    folder.mkdir()
    file = folder / "questions.json"
    file.write_text(json.dumps([{"question": f"Sum {n}?", "answer": n} for n in range(questions)]))
    study = eval_study(file, model=f"openai:fake@{url}", settings=settings)
    return study.run_sync(StudyOptions(out=folder / "out", concurrency=questions, progress=False))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--questions", type=int, default=16)
    parser.add_argument("--samples", type=int, default=8)
    parser.add_argument("--iterations", type=int, default=3)
    parser.add_argument("--latency", type=float, default=1.0, help="seconds for each reply")
    given = parser.parse_args()
    settings = Settings(samples=given.samples, iterations=given.iterations, gate="always")

    pipe, far_end = multiprocessing.Pipe()
    server = multiprocessing.Process(target=serve, args=(far_end, given.latency), daemon=True)
    server.start()
    url = pipe.recv()
    with tempfile.TemporaryDirectory() as scratch:
        # Imports happen once in a process, and are not what this measures.
        run_study(url, Path(scratch, "warm"), 2, Settings(samples=1, iterations=0))
        started, cpu_started = time.perf_counter(), time.process_time()
        summary = run_study(url, Path(scratch, "timed"), given.questions, settings)
        wall, cpu = time.perf_counter() - started, time.process_time() - cpu_started
    pipe.send("stop")
    most_at_once = pipe.recv()
    server.join()

    depth, calls = 2 + 3 * given.iterations, summary["usage"]["calls"]
    if summary.failed or calls != given.questions * given.samples * depth:
        sys.exit(f"the study did other work than planned: {calls} calls, {summary.failed} failed")
    path = depth * given.latency
    print(f"{given.questions} questions, {given.samples} samples, {given.iterations} rounds")
    print(f"{calls:,} calls of {given.latency:g} s, up to {most_at_once} at once")
    print(f"critical path {path:.1f} s, wall time {wall:.2f} s")
    print(f"CPU {cpu:.2f} s, {cpu / calls * 1000:.2f} ms a call")
    print(f"wall time / critical path: {wall / path:.3f} (target: at most {TARGET})")


if __name__ == "__main__":
    main()
