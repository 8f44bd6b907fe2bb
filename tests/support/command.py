"""The `orchestrator` command, run in the test's own process."""

import json
from typing import NamedTuple

import pytest

from orchestrator.cli import main


class Ran(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def run_command(capsys, *args):
    capsys.readouterr()
    with pytest.raises(SystemExit) as ended:
        main([str(arg) for arg in args])
    return Ran(ended.value.code or 0, *capsys.readouterr())
