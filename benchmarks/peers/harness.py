"""Run one workload on one engine in this process, and print one line of JSON."""

import argparse
import asyncio
import importlib.metadata
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from typing import Any

from benchmarks.peers import workloads
from benchmarks.peers.catalog import FLOOR, OURS, PEERS, WORKLOADS

WARM_UP = 50  # the largest size of the untimed first pass
ADAPTER_FUNCTIONS = {"llm": "chat", "crowd": "chat", "import": "hop"}
SCRUBBED = (
    *("OTEL_", "LANGSMITH_", "LANGCHAIN_", "LOGFIRE_", "ENABLE_"),
    *("OPENAI_", "AZURE_OPENAI_", "ORCHESTRATOR_"),
)
QUIET = {
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "LOGFIRE_SEND_TO_LOGFIRE": "false",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
    "ENABLE_INSTRUMENTATION": "false",
    "AGENT_FRAMEWORK_USER_AGENT_DISABLED": "true",
    "DO_NOT_TRACK": "1",
}
COLD_START = """
import asyncio, importlib, sys
async def main():
    built = importlib.import_module(sys.argv[1]).hop(2)
    if not hasattr(built, "__aenter__"):
        return await built()
    async with built as run:
        return await run()
sys.exit(asyncio.run(main()) != 2)
"""


def cold_start(module: str) -> workloads.Metrics:
    """The first process fills a private bytecode cache; the second is the one reported."""
    with tempfile.TemporaryDirectory() as cache:
        env = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": cache}
        for _ in range(2):
            before, wall = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
            subprocess.run([sys.executable, "-c", COLD_START, module], env=env, check=True)
            wall, after = time.perf_counter() - wall, resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return {"wall_ms": wall * 1e3, "cpu_ms": cpu * 1e3}


async def measure(adapter: Any, workload: str, n: int) -> workloads.Metrics:
    once = getattr(workloads, workload)
    await once(adapter, min(n, WARM_UP, WORKLOADS[workload].scaled(0.1)))
    return await once(adapter, n)


def cell(engine: str, workload: str, n: int) -> dict[str, Any]:
    for key in list(os.environ):
        if key.startswith(SCRUBBED) or key.lower().endswith("_proxy"):
            del os.environ[key]
    os.environ.update(QUIET)
    adapter = importlib.import_module(f"{__package__}.engines.{engine.replace('-', '_')}")
    found: dict[str, Any] = {"status": "ok", "n": n, "python": sys.version.split()[0]}
    if adapter.DISTRIBUTION:
        found["version"] = importlib.metadata.version(adapter.DISTRIBUTION)
    if not hasattr(adapter, ADAPTER_FUNCTIONS.get(workload, workload)):
        found["status"] = "-"
    elif workload == "import":
        found["metrics"] = cold_start(adapter.__name__)
    else:
        found["metrics"] = asyncio.run(measure(adapter, workload, n))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", choices=[OURS, FLOOR, *PEERS])
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("-n", type=int, help="size (default: the workload's own)")
    given = parser.parse_args()
    n = WORKLOADS[given.workload].size if given.n is None else given.n
    if n < 2:
        parser.error("-n must be at least 2")
    print(json.dumps(cell(given.engine, given.workload, n)))


if __name__ == "__main__":
    main()
