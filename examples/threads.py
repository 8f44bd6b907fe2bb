"""Flows called from synchronous, threaded code, such as Flask or Django views.

    python examples/threads.py

All threads hand their runs to one event loop, so the runs share connections, rate limits, a
budget and the journal's commits. `flow.run_sync` would start a loop for each call.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

from anyio.from_thread import start_blocking_portal

from orchestrator import END, START, Budget, Context, Graph, Tokens, open_journal
from orchestrator.nodes import Agent, Chat, model

helper = Agent("helper", model(max_tokens=40), instructions="Be brief.", keep_flagged=True)


async def address(chat: Chat, ctx: Context[str]) -> str:
    return f"For {ctx.deps}: {chat.last.text}"


g = Graph[str, str]("help desk")
g.path(START, helper, address, END)
flow = g.build()

QUESTIONS = {"Ada": "What is a tide?", "Ben": "What is a comet?", "Cy": "What is a delta?"}

if __name__ == "__main__":
    budget = Budget(Tokens(10_000))
    with (
        start_blocking_portal() as loop,  # a server keeps these two open for its whole life
        loop.wrap_async_context_manager(open_journal("runs.db")) as journal,
        ThreadPoolExecutor() as threads,
    ):

        def view(user: str, question: str) -> str:
            """Blocks its own thread only. A failed run raises `RunError` here."""
            run = partial(flow.run, question, deps=user, journal=journal, budget=budget)
            return loop.call(run).output

        for reply in threads.map(view, QUESTIONS, QUESTIONS.values()):
            print(reply)
    print(f"{budget.usage.calls} calls, {budget.usage.tokens} tokens")
