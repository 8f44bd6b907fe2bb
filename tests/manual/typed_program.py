"""For mypy, which also fails on a needless `ignore`: each one marks a mistake it must see."""

from dataclasses import dataclass, replace
from typing import assert_type

from orchestrator import END, START, Context, Drop, Failure, Flow, Graph, Node, Says, each, node
from orchestrator.nodes import Agent, Chat, handoffs, model


@dataclass(frozen=True)
class State:
    words: list[str]
    sizes: list[int]
    title: str = ""


def size(word: str) -> int:
    return len(word)


async def nonzero(word: str, ctx: Context[str]) -> int | Drop:
    return len(word + ctx.deps)


def keep_sizes(state: State, sizes: list[int | Failure]) -> State:
    return replace(state, sizes=[one for one in sizes if isinstance(one, int)])


agent = Agent("namer", model())
sizes: Node[State, State] = each(
    size,
    over=lambda s: s.words,
    into=lambda s, found: replace(s, sizes=found),
)
title: Node[State, State] = node(
    agent,
    pick=lambda s: s.title,
    into=lambda s, chat: replace(s, title=chat.last.text),
    retry=2,
)
collected: Node[State, State] = each(size, into=keep_sizes, errors="collect")
bare = node(agent, pick=lambda s: s.title, into=lambda s, chat: replace(s, title=chat.last.text))
wrong: Node[State, State] = node(agent, pick=lambda s: s.tilte)  # type: ignore[attr-defined]
wrong = node(agent, into=lambda s, chat: replace(s, title=chat))  # type: ignore[arg-type]
wrong = each(nonzero, into=lambda s, ns: replace(s, words=ns))  # type: ignore[arg-type]

g = Graph[State, State]("typed")
g.edge(START, sizes, when=lambda s: s.words)
g.edge(sizes, title, when=lambda s: s.sizes)
g.edge(sizes, title, when=lambda s: s.sises)  # type: ignore[attr-defined]
g.edge(size, END, when=lambda n: n > 1)
g.edge(size, END, when=lambda n: n.text)  # type: ignore[arg-type]
g.edge(nonzero, END, when=lambda n: n > 1)
g.edge(agent, END, when=lambda chat: chat.last.text)
g.edge(agent, END, when=Says("DONE"))
g.edge(agent, END, when=lambda chat: chat.text)  # type: ignore[attr-defined]
flow = g.build()

assert_type(flow, Flow[State, State])
assert_type(flow.run_sync(State([], [])).output, State)
assert_type(flow.resume_sync("r1", journal="runs.db").output, State)
assert_type(handoffs([agent], routes={"namer": []}).run_sync("Hello").output, Chat)
flow.run_sync("text")  # type: ignore[arg-type]
flow.run_sync(State([], []), jornal="runs.db")  # type: ignore[call-arg]
