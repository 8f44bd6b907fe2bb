"""`orchestrator kairos eval` against a loopback server with fixed latency.

A question is two calls deep: its eight samples at once, then its answer among peers. The critical
path is that, for each window of questions. The command runs in a process of its own, and its wall
time includes starting, the journal and the report.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.fake_openai import FakeOpenAI
from tests.support.processes import COMMAND, environment

MAX_RATIO, MAX_MEGABYTES = 1.2, 300


def write_questions(path: Path, count: int) -> None:
    with path.open("w") as file:
        for n in range(count):
            question = f"Which of these statements about subject {n} is borne out by the evidence?"
            options = [
                f"Statement {k} on subject {n}, about as long as a real one." for k in "wxyz"
            ]
            print(json.dumps({"question": question, "options": options, "answer": 0}), file=file)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--questions", type=int, default=3000)
    parser.add_argument("--concurrency", type=int, default=50)
    parser.add_argument("--latency", type=float, default=0.5, help="seconds a call")
    given = parser.parse_args()

    with (
        tempfile.TemporaryDirectory() as folder,
        FakeOpenAI(lambda body: "Answer: (A)", latency=given.latency, log=False) as server,
    ):
        file, out = Path(folder, "questions.jsonl"), Path(folder, "out")
        write_questions(file, given.questions)
        options = ["--model", f"openai:fake@{server.url}", "--concurrency", str(given.concurrency)]
        printed = Path(folder, "printed.txt")
        started = time.perf_counter()
        with (
            printed.open("w") as output,
            subprocess.Popen(
                [*COMMAND, "kairos", "eval", file, "--out", out, *options],
                env=environment(),
                stdout=output,
            ) as command,
        ):
            _, status, used = os.wait4(command.pid, 0)
        wall = time.perf_counter() - started
        if status:
            raise SystemExit(f"the command failed:\n{printed.read_text()}")
        answered = json.loads((out / "summary.json").read_text())["answered"]
        if (answered, server.served) != (given.questions, 9 * given.questions):
            raise SystemExit(f"{answered} answers from {server.served} calls: work is missing")

    critical = math.ceil(given.questions / given.concurrency) * 2 * given.latency
    megabytes = used.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    cpu_ms = 1000 * (used.ru_utime + used.ru_stime) / given.questions
    print(f"{given.questions:,} questions, {given.concurrency} at once, {given.latency} s a call")
    print(f"wall time    {wall:.1f} s, critical path {critical:.1f} s")
    print(f"ratio        {wall / critical:.2f}x (target: at most {MAX_RATIO}x)")
    print(f"peak memory  {megabytes:.0f} MB (target: at most {MAX_MEGABYTES} MB)")
    print(f"CPU          {cpu_ms:.1f} ms a question")
    return int(wall / critical > MAX_RATIO or megabytes > MAX_MEGABYTES)


if __name__ == "__main__":
    sys.exit(main())
