"""The programs that the page on migrating counts are that long, and ours run."""

import re
import shutil

import pytest

from tests.support.samples import run_sample
from tests.test_docs import ROOT

FOLDER = ROOT / "docs/compared"


def lines(path):
    return sum(1 for line in path.read_text().splitlines() if line.strip())


def test_the_table_has_the_programs_line_counts():
    table = re.findall(r"\| (\d+) \| (\d+) \|", (ROOT / "docs/migrating.md").read_text())
    assert table == [
        tuple(str(lines(FOLDER / side / f"{name}.py")) for side in ("here", "in_langgraph"))
        for name in ("support", "research", "nightly")
    ]


@pytest.mark.parametrize(
    ("command", "code", "printed"),
    [
        (["support.py", "ada", "Hello"], 0, "This is a reply."),
        (["research.py"], 0, "Sources:"),
        (["nightly.py"], 1, "2 done"),  # the fake model's one reply answers neither case
    ],
)
def test_our_program_runs(command, code, printed, tmp_path):
    shutil.copy(FOLDER / "cases.csv", tmp_path)
    done = run_sample(str(FOLDER / "here" / command[0]), *command[1:], cwd=tmp_path)
    assert (done.returncode, printed in done.stdout) == (code, True), done.stderr
