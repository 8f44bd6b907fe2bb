import json
import os
from pathlib import Path

import pytest

from tests.support.cluster import Workers

pytest.importorskip(
    "temporalio", reason='temporalio is not installed: run pip install ".[temporal]"'
)

FLOWS = Path(__file__).with_name("flows.py")


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def queue():
    return os.urandom(4).hex()


@pytest.fixture
async def cluster(temporal_address, postgres, queue):
    from orchestrator.cluster import connect

    async with connect(temporal_address, journal=postgres.location, queue=queue) as connected:
        yield connected


@pytest.fixture
def workers(temporal_address, postgres, queue, tmp_path):
    with Workers(temporal_address, postgres.location, queue, tmp_path) as started:
        yield started


@pytest.fixture
def essays(tmp_path, fake_openai):
    """The arguments of a worker for `flows.essay`, and of a study of it on so many items."""

    class Essays:
        model = ("--model", f"openai:fake@{fake_openai.url}")
        worker = (f"{FLOWS}:essay", "--score", f"{FLOWS}:complete", *model)

        def study(self, items, out="out"):
            inputs = tmp_path / "inputs.jsonl"
            inputs.write_text("".join(f'{{"input": "item{n}"}}\n' for n in range(items)))
            return ("run", *self.worker, "--inputs", inputs, "--out", tmp_path / out, "--json")

        def results(self, out="out"):
            lines = (tmp_path / out / "results.jsonl").read_text().splitlines()
            return [json.loads(line) for line in lines]

    return Essays()
