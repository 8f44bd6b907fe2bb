import os

import pytest


@pytest.fixture(autouse=True)
def no_provider_settings(monkeypatch):
    """A developer's own keys and servers must not reach these tests."""
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "AZURE_OPENAI_", "OLLAMA_", "VLLM_", "ORCHESTRATOR_MODEL")):
            monkeypatch.delenv(name)
