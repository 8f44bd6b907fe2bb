"""`orchestrator sotopia bench` against a loopback server with fixed latency: time and memory.

The whole command is measured, from its start to its report. An episode is 20 agent calls and one
judge call in a row, so the critical path is 21 latencies for each wave of concurrent episodes.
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

CALLS = 21
TARGET_RATIO, TARGET_MEGABYTES = 1.2, 300
PROSE = "They have lived by the harbour for many years and know its ways well. "


def write_profiles(folder: Path, episodes: int) -> None:
    """Records about as long as the published ones, with five tasks to a scenario."""
    files = {
        "agent_profiles": [
            {"agent_id": n, "first_name": f"Person{n}", "age": 40, "secret": PROSE}
            | {"public_info": PROSE * 2, "personality_and_values": PROSE * 3}
            for n in range(40)
        ],
        "environment_profiles": [
            {"env_id": n, "scenario": PROSE * 3, "relationship": n % 6}
            | {"agent_goals": [f"{PROSE}<extra_info>{PROSE * 4}</extra_info>"] * 2}
            for n in range(math.ceil(episodes / 5))
        ],
        "env_agent_combo_storages": [
            {"combo_id": n, "env_id": n // 5, "agent_ids": [n % 40, (n + 1) % 40]}
            for n in range(episodes)
        ],
    }
    for name, rows in files.items():
        (folder / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))


def serve(latency: float) -> None:
    """Print the URL, and give replies of a real model's length until stdin closes."""
    from tests.support.fake_openai import FakeOpenAI, default_reply

    with FakeOpenAI(
        lambda body: default_reply(body).replace('"text"', json.dumps(PROSE * 3)),
        latency=latency,
        log=False,
    ) as server:
        print(server.url, flush=True)
        sys.stdin.read()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=450)
    parser.add_argument("--concurrency", type=int, default=150)
    parser.add_argument("--latency", type=float, default=0.75, help="seconds for each reply")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.serve:
        serve(args.latency)
        return

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    serving = [sys.executable, "-m", __spec__.name, "--serve", f"--latency={args.latency}"]
    with tempfile.TemporaryDirectory() as folder, subprocess.Popen(serving, **pipes) as server:
        write_profiles(Path(folder), args.episodes)
        command = [sys.executable, "-m", "orchestrator.cli", "sotopia", "bench", "--json"]
        command += [f"--profiles={folder}", f"--out={folder}/out"]
        command += [f"--model=openai:fake@{server.stdout.readline().strip()}"]
        command += [f"--concurrency={args.concurrency}"]
        started = time.perf_counter()
        with subprocess.Popen(command, **pipes) as study:
            printed = study.stdout.read()
            _, status, used = os.wait4(study.pid, 0)
        wall = time.perf_counter() - started

    calls = args.episodes * CALLS
    if status or json.loads(printed)["usage"]["calls"] != calls:
        sys.exit(f"the study did not play every episode in full:\n{printed[:2000]}")
    critical = math.ceil(args.episodes / args.concurrency) * CALLS * args.latency
    megabytes = used.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    cpu = used.ru_utime + used.ru_stime
    print(f"{args.episodes} episodes, {args.concurrency} at once, {args.latency} s a reply")
    print(f"wall time      {wall:.1f} s, on a critical path of {critical:.1f} s")
    print(f"ratio          {wall / critical:.2f} (target: at most {TARGET_RATIO})")
    print(f"peak memory    {megabytes:.0f} MB (target: at most {TARGET_MEGABYTES})")
    print(f"CPU            {cpu:.1f} s, or {cpu / calls * 1000:.2f} ms a model call")


if __name__ == "__main__":
    main()
