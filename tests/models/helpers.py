from orchestrator import END, START, Graph
from orchestrator.nodes.models import ToolSpec, model

KEY = "sk-test-0123456789abcdef"
WEATHER = ToolSpec(
    "get_weather",
    "The weather in a city.",
    {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
)


def remote(server, spec="openai:fake", **options):
    return model(spec, **{"base_url": server.url, "api_key": KEY, **options})


def flow_of(body):
    g = Graph("test")
    g.path(START, body, END)
    return g.build()


def asking(llm, **options):
    """A flow that sends its message to `llm`, and gives the reply."""

    async def ask(prompt):
        return await llm.complete(prompt, **options)

    return flow_of(ask)


class Pieces(list):
    """Collects streamed text."""

    async def __call__(self, text):
        self.append(text)
