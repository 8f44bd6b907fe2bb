import json
import shlex

import pytest

from tests.support.fake_openai import FakeOpenAI, Raw, instance, prompt_text
from tests.support.processes import COMMAND, run


def bare(text):
    """A reply from the simplest server: one choice, no usage, no finish reason, never a stream."""
    return Raw({"choices": [{"message": {"role": "assistant", "content": text}}]})


def plain_reply(body):
    prompt = prompt_text(body)
    if schema := body.get("response_format"):
        value = json.dumps(instance(schema["json_schema"]["schema"]))
        return bare(f"Here it is:\n```json\n{value}\n```\nAnything else?")
    if "numbered list (1." in prompt:
        return bare("1. Chef\n2. Pilot")
    if "Two answers" in prompt:
        return bare("7 5")
    return bare("(A)" if "quiz" in prompt else "The answer is 18.")


@pytest.fixture
def server():
    with FakeOpenAI(plain_reply) as fake:
        yield fake


@pytest.fixture
def command(tmp_path, server):
    """Runs a command line with --json on the server. `.data` is the one object that it printed."""
    (tmp_path / "sums.csv").write_text("question,answer\nWhat is 9+9?,18\nWhat is 2+2?,4\n")

    def call(line, code=0, **settings):
        settings = {"ORCHESTRATOR_MODEL": "openai:plain", "OPENAI_BASE_URL": server.url, **settings}
        done = run(*COMMAND, *shlex.split(line), "--json", cwd=tmp_path, **settings)
        assert done.returncode == code, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        done.data = json.loads(done.stdout)
        return done

    return call
