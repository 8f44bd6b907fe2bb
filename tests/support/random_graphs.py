"""Random programs, each as a graph for the engine and as a tree for a reference interpreter."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import count
from zlib import crc32

import anyio
from hypothesis import strategies as st

from orchestrator import DROP, END, START, Graph, actor, chain, each, node, parallel


def _compound(inner):
    several = st.lists(inner, min_size=2, max_size=3)
    return st.one_of(
        st.tuples(st.sampled_from(["sequence", "fork", "choice", "parallel", "chain"]), several),
        st.tuples(
            st.sampled_from(["loop", "each"]),
            st.lists(inner, min_size=1, max_size=1),
            st.integers(0, 2),
        ),
        st.tuples(st.just("nested"), st.lists(inner, min_size=1, max_size=1)),
    )


def programs(max_leaves):
    leaves = st.sampled_from([("step", []), ("effect", []), ("actor", []), ("send", [])])
    return st.recursive(leaves, _compound, max_leaves=max_leaves).map(_named)


timings = st.lists(st.integers(0, 5), min_size=1, max_size=7)


@dataclass
class Tree:
    kind: str
    name: str
    parts: list
    size: int = 0


def _named(shape, numbers=None):
    numbers = numbers or count()
    kind, parts, *size = shape
    return Tree(kind, f"{kind}{next(numbers)}", [_named(part, numbers) for part in parts], *size)


def mix(*values):
    return crc32(repr(values).encode())


def interpret(tree, message, calls, counts=None):
    """The output, worked out in sequence. `calls` counts each (node, message) on the way."""
    counts = Counter() if counts is None else counts  # of one run of one graph

    def visit(name, value):
        calls[name, value] += 1
        return mix(name, value)

    def inside(part, value):
        return interpret(part, value, calls, counts)

    def apart(part, value):
        return interpret(part, value, calls)

    match tree.kind:
        case "step" | "effect":
            return visit(tree.name, message)
        case "actor":
            counts[tree.name] += 1
            return mix(visit(tree.name, message), counts[tree.name])
        case "send":
            visit(f"{tree.name}.sink", message)
            visit(f"{tree.name}.sink", message + 1)
            return visit(tree.name, message)
        case "sequence" | "chain":
            for part in tree.parts:
                message = (inside if tree.kind == "sequence" else apart)(part, message)
            return message
        case "fork":
            message = visit(tree.name, message)
            return visit(f"{tree.name}.join", tuple(inside(part, message) for part in tree.parts))
        case "choice":
            message = visit(tree.name, message)
            return visit(
                f"{tree.name}.meet", inside(tree.parts[message % len(tree.parts)], message)
            )
        case "loop":
            while True:
                message = visit(tree.name, inside(tree.parts[0], message))
                if counts[tree.name] == tree.size:
                    return visit(f"{tree.name}.exit", message)
                counts[tree.name] += 1
        case "each":
            return mix([apart(tree.parts[0], message + i) for i in range(tree.size)])
        case "parallel":
            return mix(tuple(apart(part, message) for part in tree.parts))
        case "nested":
            return apart(tree.parts[0], message)


@dataclass
class Builder:
    """Declares a tree as a flow whose nodes take as many turns of the loop as `delays` say."""

    delays: list
    calls: Counter = field(default_factory=Counter)
    effects: Counter = field(default_factory=Counter)

    async def _visit(self, name, message):
        self.calls[name, message] += 1
        for _ in range(self.delays[mix(name, message) % len(self.delays)]):
            await anyio.lowlevel.checkpoint()
        return mix(name, message)

    def _step(self, name):
        async def run(message):
            return await self._visit(name, message)

        return node(run, name=name)

    def flow(self, tree):
        g = Graph(f"{tree.name}.flow")
        first, last = self._declare(g, tree)
        g.edge(START, first)
        g.edge(last, END)
        return g.build()

    def _declare(self, g, tree):
        """Gives the first node and the last, which has no edges yet."""
        name = tree.name
        if tree.kind in ("sequence", "fork", "choice", "loop"):
            ends = [self._declare(g, part) for part in tree.parts]
        match tree.kind:
            case "sequence":
                for (_, last), (first, _) in zip(ends, ends[1:], strict=False):  # noqa: RUF007
                    g.edge(last, first)
                return ends[0][0], ends[-1][1]
            case "fork":
                fork, join = self._step(name), self._step(f"{name}.join")
                g.broadcast(fork, [first for first, _ in ends])
                g.join([last for _, last in ends], join)
                return fork, join
            case "choice":
                router, meet = self._step(name), self._step(f"{name}.meet")
                for index, (first, last) in enumerate(ends):
                    g.edge(router, first, when=lambda it, index=index: it % len(ends) == index)
                    g.edge(last, meet)
                return router, meet
            case "loop":
                tail, leave = self._step(name), self._step(f"{name}.exit")
                g.edge(ends[0][1], tail)
                g.edge(tail, ends[0][0], max=tree.size)
                g.edge(tail, leave)
                return ends[0][0], leave
        single = self._single(g, tree)
        return single, single

    def _single(self, g, tree):
        name, flows = tree.name, [self.flow(part) for part in tree.parts]

        async def counter(state, message):
            return state + 1, mix(await self._visit(name, message), state + 1)

        async def sink(state, message):
            await self._visit(f"{name}.sink", message)
            return state, DROP

        async def sender(message, ctx):
            ctx.send(f"{name}.sink", message)
            ctx.send(f"{name}.sink", message + 1)
            return await self._visit(name, message)

        async def doer(message, ctx):
            async def act(key):
                self.effects[key] += 1
                return message

            return await self._visit(name, await ctx.effect("act", act))

        def merged(message, results):
            return mix(results)

        match tree.kind:
            case "step":
                return self._step(name)
            case "effect":
                return node(doer, name=name)
            case "actor":
                return actor(counter, initial=0, name=name)
            case "send":
                source, receiver = node(sender, name=name), actor(sink, name=f"{name}.sink")
                g.channel(source, receiver)
                g.edge(receiver, DROP)
                return source
            case "chain":
                return chain(*flows, name=name)
            case "each":
                return each(
                    *flows, over=lambda it: range(it, it + tree.size), into=merged, name=name
                )
            case "parallel":
                return parallel(*flows, into=merged, name=name)
            case "nested":
                return node(*flows, name=name)
