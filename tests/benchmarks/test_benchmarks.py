"""The benchmarks still run, and their checks can fail. No test here asserts a speed."""

import asyncio
import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from benchmarks.figures import growth
from benchmarks.peers import tables, workloads
from benchmarks.peers.catalog import WORKLOADS
from benchmarks.studies.__main__ import FEW, measure
from benchmarks.studies.cases import CASES
from tests.support import processes

ROOT = Path(__file__).parents[2]
EVERY_WORKLOAD = """
from benchmarks.peers.harness import WORKLOADS, cell
for name in WORKLOADS:
    print(name, cell("ours", name, 3)["status"])
"""


def test_every_workload_runs_on_this_engine():
    done = processes.python("-c", EVERY_WORKLOAD, cwd=ROOT)
    assert done.stdout.splitlines() == [f"{name} ok" for name in WORKLOADS], done.stderr


def test_the_comparison_samples_each_engine_in_its_own_process():
    options = ["--peers", "--workloads=hop", "--scale=0.001", "--repeat=2", "--json"]
    done = processes.python("-m", "benchmarks.peers.compare", *options, cwd=ROOT)
    assert done.returncode == 0, done.stderr
    cells = json.loads(done.stdout)["hop"]
    assert {name: len(cell["samples"]) for name, cell in cells.items()} == {"ours": 2, "floor": 2}


@pytest.mark.parametrize("name", CASES)
def test_every_study_does_its_planned_work(name):
    assert measure(CASES[name], FEW).cpu_seconds > 0


def test_a_wrong_result_is_not_timed():
    async def short():
        return 4

    with pytest.raises(ValueError, match="got 4, not 5"):
        asyncio.run(workloads.hop(SimpleNamespace(hop=lambda n: short), 5))


def test_the_ratio_is_against_the_best_peer_and_never_the_floor():
    costs = {"ours": 2, "floor": 1, "burr": 40, "maf": 100}
    cells = {engine: {"metrics": {"cpu_us": cost}} for engine, cost in costs.items()}
    row = tables.summary({"hop": cells | {"autogen": {"status": "timeout"}}}).splitlines()[-1]
    shown = [cell.strip() for cell in row.strip("|").split("|")]
    assert shown[2:] == ["2.00", "40.0 burr", "20.0x", "30x, missed", "1.00", "2.00x"]


def test_a_cost_that_grows_is_flagged():
    assert (growth(10, 11), growth(10, 40)) == ("1.10x", "4.00x GROWS")
