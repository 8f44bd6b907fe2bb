"""A flow to study, and readers of what a study writes."""

import json

from orchestrator.nodes.testing import ScriptedModel
from tests.support.graphs import line


class Twice:
    """A flow of two model calls. An input in `broken` fails between them."""

    def __init__(self, broken=(), **options):
        self.model = ScriptedModel(lambda turns: turns[-1].text + "!", max_tokens=1, **options)
        self.broken = set(broken)

        async def first(text):
            return (await self.model.complete(text)).text

        async def second(text):
            if text[:-1] in self.broken:
                raise ValueError("out of order")
            return (await self.model.complete(text)).text

        self.flow = line(first, second)

    @property
    def calls(self):
        return len(self.model.requests)


def letters(count):
    return [chr(ord("a") + number) for number in range(count)]


def lines(out):
    text = (out / "results.jsonl").read_text(encoding="utf-8")
    return [json.loads(line) for line in text.splitlines()]


def snapshot(out):
    return {path.name: path.read_bytes() for path in out.glob("*.json*")}
