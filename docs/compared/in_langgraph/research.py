from dataclasses import dataclass
from operator import add
from typing import Annotated, Any

from langchain.chat_models import init_chat_model
from langgraph.graph import START, StateGraph
from langgraph.types import RetryPolicy, Send
from pydantic import BaseModel

llm = init_chat_model("openai:fake")


class Plan(BaseModel):
    queries: list[str]


class Review(BaseModel):
    approved: bool
    advice: str


@dataclass
class State:
    topic: str
    queries: tuple[str, ...] = ()
    found: Annotated[tuple[str, ...], add] = ()
    pages: tuple[str, ...] = ()
    notes: Annotated[tuple[str, ...], add] = ()
    outline: str = ""
    draft: str = ""
    review: Review | None = None
    drafts: int = 0


def clarify(s: State) -> dict[str, Any]:
    return {"topic": llm.invoke(f"Restate as one question: {s.topic}").text}


def plan(s: State) -> dict[str, Any]:
    planned = llm.with_structured_output(Plan).invoke(f"Plan searches: {s.topic}")
    return {"queries": tuple(planned.queries)}


def search(query: str) -> dict[str, Any]:
    return {"found": (f"A page about {query}.",)}


def dedupe(s: State) -> dict[str, Any]:
    return {"pages": tuple(dict.fromkeys(s.found))}


def read(page: str) -> dict[str, Any]:
    return {"notes": (llm.invoke(f"Take notes: {page}").text,)}


def outline(s: State) -> dict[str, Any]:
    return {"outline": llm.invoke(f"Outline: {s.notes}").text}


def write(s: State) -> dict[str, Any]:
    return {"draft": llm.invoke(f"Write: {s.outline} {s.review}").text, "drafts": s.drafts + 1}


def review(s: State) -> dict[str, Any]:
    return {"review": llm.with_structured_output(Review).invoke(f"Review: {s.draft}")}


def cite(s: State) -> dict[str, Any]:
    return {"draft": f"{s.draft}\n\nSources: {'; '.join(s.queries)}"}


def publish(s: State) -> dict[str, Any]:
    return {"draft": f"# {s.topic}\n\n{s.draft}"}


g = StateGraph(State).add_sequence([clarify, plan]).add_sequence([outline, write, review])
g.add_sequence([cite, publish]).add_node(dedupe).add_node(read)
g.add_node(search, retry_policy=RetryPolicy(max_attempts=3))
g.add_edge(START, "clarify").add_edge("search", "dedupe").add_edge("read", "outline")
g.add_conditional_edges("plan", lambda s: [Send("search", query) for query in s.queries])
g.add_conditional_edges("dedupe", lambda s: [Send("read", page) for page in s.pages])
g.add_conditional_edges(
    "review", lambda s: "cite" if s.review.approved or s.drafts > 2 else "write"
)
flow = g.compile()

if __name__ == "__main__":
    print(flow.invoke(State("tides"))["draft"])
