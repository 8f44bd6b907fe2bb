import json
from dataclasses import dataclass

import pytest

from orchestrator.cli import main
from tests.camel.cast import Troupe


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def server(fake_openai):
    fake_openai.reply = Troupe()
    return fake_openai


@pytest.fixture
def command(server, tmp_path, monkeypatch, capsys):
    """Runs `orchestrator ...` in a temporary folder, with the fake server as its default model."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ORCHESTRATOR_MODEL", f"openai:fake@{server.url}")
    for name in ("OPENAI_API_KEY", "ORCHESTRATOR_JOURNAL", "OTEL_EXPORTER_OTLP_ENDPOINT"):
        monkeypatch.delenv(name, raising=False)

    def run(*args):
        with pytest.raises(SystemExit) as exit:
            main([str(arg) for arg in args])
        return Ran(exit.value.code or 0, *capsys.readouterr())

    return run
