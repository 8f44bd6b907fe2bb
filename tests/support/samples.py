"""Running the code of docs and examples, against a fake model."""

from tests.support.fake_openai import FakeOpenAI
from tests.support.processes import python


def run_sample(*args, **options):
    with FakeOpenAI() as server:
        return python(
            *args,
            ORCHESTRATOR_MODEL=f"openai:fake@{server.url}",
            OPENAI_BASE_URL=server.url,
            OPENAI_API_KEY="not-a-key",
            HF_HUB_OFFLINE="1",
            **options,
        )
