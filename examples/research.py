"""A workflow with a fan-out and a loop: look into a topic from several angles until it is covered.

python examples/research.py "Why are there tides?"
"""

import sys
from dataclasses import dataclass, replace

from orchestrator import END, START, Graph, Says, Tokens, each, node
from orchestrator.nodes import Agent, Chat, model

ANGLES = ("its cause", "its history", "a common mistake about it")


@dataclass(frozen=True)
class Research:
    topic: str
    notes: tuple[str, ...] = ()
    draft: str = ""
    review: str = ""


llm = model(max_tokens=200)
researcher = Agent("researcher", llm, instructions="Answer in two sentences.", keep_flagged=True)
writer = Agent("writer", llm, instructions="Turn the notes into one paragraph.", keep_flagged=True)
editor = Agent("editor", llm, instructions="Name what is missing, or say DONE.", keep_flagged=True)


def questions(state: Research) -> list[str]:
    angles = [state.review] if state.review else ANGLES
    return [f"{state.topic}\nTell me about this: {angle}" for angle in angles]


def add_notes(state: Research, chats: list[Chat]) -> Research:
    return replace(state, notes=(*state.notes, *(chat.last.text for chat in chats)))


look_up = each(researcher, over=questions, into=add_notes, name="look up")
write = node(
    writer,
    pick=lambda state: "\n".join([state.topic, *state.notes]),
    into=lambda state, chat: replace(state, draft=chat.last.text),
)
review = node(
    editor,
    pick=lambda state: f"{state.topic}\n{state.draft}",
    into=lambda state, chat: replace(state, review=chat.last.text),
)

g = Graph[Research, Research]("research")
g.path(START, look_up, write, review)
g.edge(review, END, when=Says("DONE"))
g.edge(review, look_up, max=1)
g.edge(review, END)
flow = g.build()

if __name__ == "__main__":
    topic = sys.argv[1] if len(sys.argv) > 1 else "Why are there tides?"
    result = flow.run_sync(Research(topic), until=Tokens(50_000))
    print(result.last.draft)
    print(f"{result.steps} steps, {result.usage.tokens} tokens: {result.stop.reason}")
