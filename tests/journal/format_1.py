"""The flow that wrote fixtures/format-1.db. Neither may change once that format is released."""

import sys
from dataclasses import dataclass

from orchestrator import END, START, Graph, Tokens, actor, each
from orchestrator.nodes import Chat
from tests.support.graphs import call_model


@dataclass(frozen=True)
class Ticket:
    number: int
    prices: tuple[int, ...]


async def opening(text, ctx):
    return Chat(text) if ctx.previous is None else ctx.previous.say("customer", text)


async def price(number, ctx):
    await call_model(ctx)
    return number + 1


async def approve(chat, ctx):
    await ctx.ask("Close it?", type=bool)
    return chat


async def close(closed: int, both: tuple[list[int], Chat]) -> tuple[int, Chat]:
    prices, chat = both
    return closed + 1, chat.say("desk", "closed", data=Ticket(len(prices), tuple(prices)))


prices, desk = each(price, over=lambda chat: [1, 2]), actor(close, initial=0)
g = Graph("desk")
g.edge(START, opening)
g.broadcast(opening, [prices, approve])
g.join([prices, approve], desk)
g.edge(desk, END)
flow = g.build(types=[Ticket])

if __name__ == "__main__":
    options = {"journal": sys.argv[1], "conversation": "c", "until": Tokens(1000)}
    flow.run_sync("First " * 20, run_id="done", ask=lambda question: True, **options)
    flow.run_sync("Second " * 20, run_id="waiting", **options)
