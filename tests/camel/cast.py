"""Scripted players for CAMEL's graphs, told apart by their prompts."""

import re
from collections import defaultdict
from itertools import count, cycle

from orchestrator.graphs.camel import RolePlay, Settings, role_play
from orchestrator.nodes.testing import ScriptedModel

DONE = "<CAMEL_TASK_DONE>"
ORDER = "Instruction: List three fruits.\nInput: None"
ANSWER = "Solution: Apple, pear and plum. Next request."

_SIGNS = {
    "specifier": "only this rough idea",
    "planner": "into a few subtasks",
    "user": "How you direct me",
    "assistant": "How you answer",
    "critic": "You oversee two partners",
    "extractor": "the transcript of a conversation",
    "single": "You are a capable assistant",
    "judge": "Two answers to one task",
    "lister": "List exactly",
    "solver": "the student's problem",
}


def part_of(first_turn):
    return next(part for part, sign in _SIGNS.items() if sign in first_turn)


class Cast(ScriptedModel):
    """Each part repeats its own lines. `calls[part]` has the requests that it got."""

    def __init__(self, **lines):
        lines = {
            "specifier": ["Cook a fruit salad."],
            "user": [ORDER],
            "assistant": [ANSWER],
        } | lines
        self._lines = {part: cycle(said) for part, said in lines.items()}
        super().__init__(lambda turns: next(self._lines[part_of(turns[0].text)]))

    @property
    def calls(self):
        calls = defaultdict(list)
        for request in self.requests:
            calls[part_of(request.turns[0].text)].append(request)
        return calls


def begin(**roles):
    return RolePlay.begin("Make dessert", **{"assistant": "Chef", "user": "Host"} | roles)


async def played(cast, start=None, run=None, **settings):
    flow = role_play(cast, Settings(**settings))
    return (await flow.run(start or begin(), **run or {})).output


class Troupe:
    """A reply function for the fake server that plays every part, with `rounds` rounds a task.

    Its judge prefers the extractor's answer, wherever that stands.
    """

    def __init__(self, rounds=2, **parts):
        self.rounds, self.parts, self._serial = rounds, parts, count(1)

    def __call__(self, body):
        texts = [message["content"] for message in body["messages"]]
        part = part_of(texts[0])
        return self.parts.get(part, getattr(self, part))(texts)

    def specifier(self, texts):
        return "Specified: " + re.search("rough idea: (.*)", texts[0])[1]

    def planner(self, texts):
        return "1. Start\n2. Finish"

    def user(self, texts):
        step = len(texts) // 2
        return DONE if step > self.rounds else f"Instruction: Do step {step}.\nInput: None"

    def assistant(self, texts):
        return f"Solution: Here is part {len(texts) // 2} of the work. Next request."

    def critic(self, texts):
        return "2, since it is clearest"

    def extractor(self, texts):
        return "The thorough answer."

    def single(self, texts):
        return "A quick answer."

    def judge(self, texts):
        return (
            "9 4\nDetail." if texts[0].find("thorough") < texts[0].find("quick") else "4 9\nDetail."
        )

    def lister(self, texts):
        wanted = int(re.search(r"exactly (\d+)", texts[0])[1])
        return "\n".join(f"{n}. Item {next(self._serial)}" for n in range(1, wanted + 1))

    def solver(self, texts):
        return f"Working for {texts[1]}."
