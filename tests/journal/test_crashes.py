"""KILL_RUNS=200 runs the long form."""

import json
import os
import random
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.journal.victim import make_flow

VICTIM = Path(__file__).with_name("victim.py")


@pytest.mark.parametrize("seed", range(int(os.environ.get("KILL_RUNS", 4))))
def test_a_killed_run_resumes_to_the_same_result_and_repeats_nothing_recorded(
    database, tmp_path, seed
):
    whole = []
    expected = make_flow(whole.append).run_sync((0, 3)).output
    kinds = Counter(line.split()[0] for line in whole)
    points, log, keys = random.Random(seed), tmp_path / "log", {}
    recorded = Counter()

    def attempt(point):
        log.write_text("")
        command = [sys.executable, VICTIM, database.location, f"run{seed}", log, str(point)]
        process = subprocess.run(command, capture_output=True, text=True, check=False)
        lines = log.read_text().splitlines()
        for line in lines:
            if line.startswith("effect"):
                item, _, key = line.rpartition(" ")
                assert keys.setdefault(item, key) == key
        return process, Counter(line.split()[0] for line in lines)

    killed, _ = attempt(points.randrange(len(whole) - 8))
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    attempt(points.randrange(20))
    for [body] in database.sql("SELECT body FROM records"):
        record = json.loads(body)
        if record["kind"] in ("step", "effect") and not record.get("container"):
            recorded[record.get("node", "effect")] += 1

    last, ran = attempt(-1)

    assert last.stdout.strip() == str(expected), last.stderr
    del kinds["between"], ran["between"]
    assert recorded + ran == kinds
