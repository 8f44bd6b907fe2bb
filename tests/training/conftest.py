from functools import partial

import pytest

from tests.support.command import run_command
from tests.training.miniature import make_model


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs `orchestrator ...` in a temporary folder."""
    monkeypatch.chdir(tmp_path)
    return partial(run_command, capsys)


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
