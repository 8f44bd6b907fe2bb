from functools import partial

import pytest

from tests.camel.cast import Troupe
from tests.support.command import run_command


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
    return partial(run_command, capsys)
