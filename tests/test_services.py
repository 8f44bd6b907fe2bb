"""The fixtures of tests/support/services.py give servers that answer."""

import json
import socket
import urllib.request

import pytest

from tests.support.services import need

service = pytest.mark.service


def test_a_missing_server_skips_unless_it_is_required(monkeypatch):
    monkeypatch.delenv("ORCHESTRATOR_TEST_SERVICES", raising=False)
    with pytest.raises(pytest.skip.Exception, match=r"install\.sh jaeger"):
        need(False, "jaeger", "services/install.sh jaeger")
    monkeypatch.setenv("ORCHESTRATOR_TEST_SERVICES", "require")
    with pytest.raises(pytest.fail.Exception, match="not installed"):
        need(False, "jaeger", "services/install.sh jaeger")


@service
def test_llama_serves_its_model(llama_url):
    with urllib.request.urlopen(f"{llama_url}/models") as reply:
        assert json.load(reply)["data"][0]["id"].startswith("SmolLM2")


@service
def test_postgres_answers(postgres_url):
    with pytest.importorskip("psycopg").connect(postgres_url) as connection:
        assert connection.execute("select 6 * 7").fetchone() == (42,)


@service
def test_temporal_listens(temporal_address):
    host, port = temporal_address.split(":")
    with socket.create_connection((host, int(port))) as connection:
        assert connection.getpeername() == ("127.0.0.1", int(port))
