"""A run that kills its own process: `victim.py JOURNAL RUN_ID LOG POINT`.

It has a loop, a fan-out, a join and an actor. Each activation and effect first adds a line to LOG.
At point number POINT of this process, SIGKILL is sent, at once or from a timer.
"""

import os
import random
import signal
import sys
import threading
from itertools import count
from pathlib import Path

import anyio

from orchestrator import END, START, Graph, actor, each

LAPS = 3


def make_flow(mark):
    async def plan(state):
        mark(f"plan {state[0]}")
        return state

    async def square(item, ctx):
        async def work(key):
            mark(f"effect {item} {key}")
            await anyio.lowlevel.checkpoint()
            return item[1] ** 2

        mark(f"square {item}")
        squared = await ctx.effect("square", work)
        mark("between")
        return squared

    async def label(state):
        mark(f"label {state[0]}")
        return state[0]

    async def add(total, both):
        mark(f"add {both[1]}")
        total += sum(both[0])
        return total, (both[1] + 1, total)

    squares = each(square, over=lambda state: [(state[0], state[1] % 7 + i) for i in range(4)])
    adder = actor(add, initial=0)
    g = Graph("victim")
    g.edge(START, plan)
    g.broadcast(plan, [squares, label])
    g.join([squares, label], adder)
    g.edge(adder, plan, max=LAPS - 1)
    g.edge(adder, END)
    return g.build()


def main(journal, run_id, log, point):
    points, delay = count(), random.Random(run_id + point).choice([0, 0, 0.0003, 0.002])

    def mark(line):
        with Path(log).open("a") as file:
            file.write(line + "\n")
        if next(points) == int(point):
            kill = threading.Timer(delay, os.kill, (os.getpid(), signal.SIGKILL))
            kill.start() if delay else kill.run()

    print(
        anyio.run(
            lambda: make_flow(mark).run_or_resume((0, 3), journal=journal, run_id=run_id)
        ).output
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
