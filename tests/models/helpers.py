from orchestrator.nodes.models import ToolSpec, model
from tests.support.graphs import line

KEY = "sk-test-0123456789abcdef"
WEATHER = ToolSpec(
    "get_weather",
    "The weather in a city.",
    {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
)


def remote(server, spec="openai:fake", **options):
    return model(spec, **{"base_url": server.url, "api_key": KEY, **options})


def asking(llm, **options):
    """A flow that sends its message to `llm`, and gives the reply."""

    async def ask(prompt):
        return await llm.complete(prompt, **options)

    return line(ask)


class Pieces(list):
    """Collects streamed text."""

    async def __call__(self, text):
        self.append(text)
