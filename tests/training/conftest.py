import json
from dataclasses import dataclass

import pytest

from orchestrator.cli import main
from tests.training.miniature import make_model


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs `orchestrator ...` in a temporary folder."""
    monkeypatch.chdir(tmp_path)

    def run(*args):
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit:
            main(list(map(str, args)))
        return Ran(exit.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def miniature(tmp_path_factory):
    """The folder of a chat model with random weights, small enough to train in seconds."""
    pytest.importorskip("trl")
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # at this size, threads only wait for each other
    yield make_model(tmp_path_factory.mktemp("miniature"))
    torch.set_num_threads(threads)


@pytest.fixture(scope="session")
def weightless(miniature, tmp_path_factory):
    """The same with no weights, so that whatever tries to load them fails."""
    folder = tmp_path_factory.mktemp("weightless")
    for file in miniature.iterdir():
        if file.suffix != ".safetensors":
            (folder / file.name).write_bytes(file.read_bytes())
    return folder
