"""What the tests' worker processes are started with."""

from orchestrator import END, START, Graph
from orchestrator.nodes import model

llm = model(max_tokens=8)
CALLS = ("draft", "review", "polish")


def asking(name):
    async def ask(text: str) -> str:
        reply = await llm.complete(f"{name} {text.split()[0]}")
        return f"{text} {reply.text}"

    ask.__name__ = name
    return ask


graph = Graph("essay")
graph.path(START, *map(asking, CALLS), END)
essay = graph.build()


def complete(row, output):
    return len(output.split()) == 1 + len(CALLS)
