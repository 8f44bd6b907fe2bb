"""A user's program passes `mypy --strict`, with real types in its lambdas and results."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_types_reach_lambdas_and_results():
    programs = ["tests/manual/typed_program.py", "docs/compared/here"]
    done = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", *programs],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
