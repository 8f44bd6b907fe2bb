import json
import shlex

import pytest

from tests.support.fake_openai import FakeOpenAI
from tests.support.processes import COMMAND, run

FLOWS = """
import os
from pathlib import Path

import anyio
from pydantic import BaseModel

from orchestrator import END, START, Graph, Says, parallel
from orchestrator.nodes import Agent, Chat, model


def line(name, *nodes):
    graph = Graph(name)
    graph.path(START, *nodes, END)
    return graph.build()


def essay():
    llm = model(max_tokens=50)
    writer, critic = Agent("writer", llm), Agent("critic", llm)
    graph = Graph("essay")
    graph.path(START, writer, critic)
    graph.edge(critic, END, when=Says("APPROVED"))
    graph.edge(critic, writer, max=3)
    graph.edge(critic, END)
    return graph


class Order(BaseModel):
    item: str
    count: int


async def double(order: Order) -> Order:
    print("noise")
    with open("calls", "a") as calls:
        calls.write("double\\n")
    return Order(item=order.item, count=order.count * int(os.environ.get("FACTOR", 2)))


async def check(order: Order) -> int:
    if Path("broken").exists():
        raise KeyError("price")
    return order.count


async def size(text, ctx):
    return await ctx.ask("How many?", type=int)


async def consent(text, ctx):
    return await ctx.ask("Go ahead?", type=bool)


async def greet(chat: Chat) -> Chat:
    return chat.say("host", "Welcome.")


async def wait(chat: Chat) -> Chat:
    if Path("hang").exists():
        print("waiting", flush=True)
        await anyio.sleep_forever()
    return chat.say("guest", "Thanks.")


def block(chat: Chat) -> Chat:
    import threading

    print("waiting", flush=True)
    threading.Event().wait()


async def echo(chat: Chat) -> Chat:
    return chat.say("echo", chat.task)


orders = line("orders", double, check)
one = line("one", size)
two = line("two", parallel(size, consent))
party = line("party", greet, wait)
stuck = line("stuck", greet, block)
parrot = line("parrot", echo)
"""


@pytest.fixture
def server():
    with FakeOpenAI() as fake:
        yield fake


@pytest.fixture
def cli(tmp_path):
    """Runs a command line in a folder that holds flows.py, and checks its exit code."""
    (tmp_path / "flows.py").write_text(FLOWS)

    def call(line, code=0, **options):
        done = run(*COMMAND, *shlex.split(line), cwd=tmp_path, **options)
        assert done.returncode == code, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        if "--json" in line.split() and done.stdout:
            done.data = json.loads(done.stdout)
        return done

    return call
