"""Small graphs and probes that the engine's tests share."""

from contextlib import asynccontextmanager

import anyio

from orchestrator import END, START, Graph, Price, node


def line(*nodes, name="line", types=()):
    g = Graph(name)
    g.path(START, *nodes, END)
    return g.build(types=types)


def loop(body, *, done=lambda message: False, name="loop", max_steps=1000):
    g = Graph(name, max_steps=max_steps)
    g.edge(START, body)
    g.edge(body, END, when=done)
    g.edge(body, body)
    return g.build()


def step(name, fn=lambda message: message, log=None, **options):
    """A node that gives `fn(message)`, and adds its name to `log`."""

    async def run(message):
        if log is not None:
            log.append(name)
        return fn(message)

    return node(run, name=name, **options)


async def add_one(number):
    return number + 1


async def call_model(
    ctx, *, prompt=10, cap=10, reply=10, price=None, wait=anyio.lowlevel.checkpoint
):
    """What a model does with a budget, with a reply that is `reply` tokens long if it may be."""

    async def send(key):
        account = ctx.spend(
            "m", prompt_tokens=lambda: prompt, max_tokens=cap, price=price and Price(*price)
        )
        async with account as call:
            await wait()
            used = min(reply, call.max_tokens or reply)
            call.settle(prompt, used, cut=used < reply)
        return used

    return await ctx.effect("model", send, request="prompt")


@asynccontextmanager
async def leaves_no_task():
    before = {task.id for task in anyio.get_running_tasks()}
    yield
    assert {task.id for task in anyio.get_running_tasks()} <= before
