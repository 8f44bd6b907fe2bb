from dataclasses import dataclass, replace

from pydantic import BaseModel

from orchestrator import END, START, Graph, Node, each, node
from orchestrator.nodes import answer, model, structured

llm = model()


class Plan(BaseModel):
    queries: list[str]


class Review(BaseModel):
    approved: bool
    advice: str


@dataclass(frozen=True)
class State:
    topic: str
    queries: tuple[str, ...] = ()
    pages: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    outline: str = ""
    draft: str = ""
    review: Review | None = None


async def clarify(s: State) -> State:
    return replace(s, topic=await answer(llm, f"Restate as one question: {s.topic}"))


async def plan(s: State) -> State:
    planned = await structured(llm, f"Plan searches: {s.topic}", Plan)
    return replace(s, queries=tuple(planned.queries))


def search(query: str) -> str:
    return f"A page about {query}."


def dedupe(s: State) -> State:
    return replace(s, pages=tuple(dict.fromkeys(s.pages)))


async def read(page: str) -> str:
    return await answer(llm, f"Take notes: {page}")


async def outline(s: State) -> State:
    return replace(s, outline=await answer(llm, f"Outline: {s.notes}"))


async def write(s: State) -> State:
    return replace(s, draft=await answer(llm, f"Write: {s.outline} {s.review}"))


async def review(s: State) -> State:
    return replace(s, review=await structured(llm, f"Review: {s.draft}", Review))


def cite(s: State) -> State:
    return replace(s, draft=f"{s.draft}\n\nSources: {'; '.join(s.queries)}")


def publish(s: State) -> str:
    return f"# {s.topic}\n\n{s.draft}"


searches: Node[State, State] = each(
    node(search, retry=2), over=lambda s: s.queries, into=lambda s, r: replace(s, pages=tuple(r))
)
reads: Node[State, State] = each(
    read, over=lambda s: s.pages, into=lambda s, r: replace(s, notes=tuple(r))
)
g = Graph[State, str]("research")
g.path(START, clarify, plan, searches, dedupe, reads, outline, write, review)
g.edge(review, write, when=lambda s: s.review and not s.review.approved, max=2)
g.path(review, cite, publish, END)
flow = g.build()

if __name__ == "__main__":
    print(flow.run_sync(State("tides")).output)
