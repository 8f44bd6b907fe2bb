"""Runs and studies to report on, made by the real engine with scripted models."""

import csv
import json
import re
import shutil
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import anyio

from orchestrator import END, START, Graph, Price, RunError, Says, each, open_journal
from orchestrator.cli import main
from orchestrator.graphs.sotopia.data import SAMPLES
from orchestrator.nodes import Agent, Chat, ToolCall
from orchestrator.nodes.testing import ScriptedModel
from orchestrator.report import write_run_report
from tests.camel.cast import Troupe
from tests.sotopia.scenes import judgement, speech
from tests.support.fake_openai import FakeOpenAI, prompt_text

HOSTILE = (
    "</script><script>window.hacked=1</script><img src=//x.invalid/a onerror=window.hacked=1>"
    '<!-- {{ 7*7 }} {% raw %} ${1+1} %%{init: {}}%% a-->b["c"] \\N &amp; \' "'
)


def apart(function, *args, **options):
    """Call it in another thread, since a browser holds this one's event loop."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function, *args, **options).result()


def line(name, *nodes):
    graph = Graph(name)
    graph.path(START, *nodes, END)
    return graph.build()


def stored(flow, message, folder, **options):
    """Run it to whatever end, and read it back."""
    run_id = flow.name

    async def go():
        async with open_journal(folder / "runs.db") as journal:
            with suppress(RunError):
                await flow.run(message, journal=journal, run_id=run_id, **options)
            return await journal.read(run_id)

    return apart(anyio.run, go)


def report_of(flow, message, folder, **options):
    stored(flow, message, folder, **options)
    write = partial(write_run_report, journal=folder / "runs.db")
    return apart(anyio.run, write, flow.name, folder / "report.html")


def slow_model(reply, seconds):
    async def answer(turns):
        await anyio.sleep(seconds * (0.6 + zlib.crc32(turns[-1].text.encode()) % 10 / 10))
        return reply(turns) if callable(reply) else reply

    return ScriptedModel(answer, name="scripted", price=Price(3, 15))


def briefing(seconds=0.01):
    """A fan-out with a tool, then a loop that is taken once, and an edge that is not taken."""
    findings = {
        "cause": "The Moon pulls the near side of the Earth harder than the far side.",
        "timing": "High water comes about every 12 hours and 25 minutes.",
        "range": "The Bay of Fundy has the largest range, about 16 metres.",
    }

    def search(query: str) -> str:
        """Look something up."""
        return findings[query]

    def research(turns):
        if turns[-1].role == "tool":
            return turns[-1].text
        return ToolCall("call", "search", json.dumps({"query": turns[-1].text}))

    def write(turns):
        draft = "Tides come from the Moon's uneven pull, which raises two bulges of water."
        again = any("how often" in turn.text for turn in turns)
        return draft + again * " A coast passes through one every 12 hours and 25 minutes."

    def review(turns):
        return "APPROVED" if "coast" in turns[-1].text else "Say how often high water comes."

    def gather(task: str, chats: list[Chat]) -> Chat:
        chat = Chat(task)
        for found in chats:
            chat = chat.add(found.last)
        return chat

    def escalate(chat: Chat) -> Chat:
        return chat

    researcher = Agent("researcher", slow_model(research, seconds), tools=[search])
    writer = Agent("writer", slow_model(write, seconds))
    editor = Agent("editor", slow_model(review, seconds / 2))
    look_up = each(researcher, over=lambda task: list(findings), into=gather, name="look up")
    graph = Graph("briefing")
    graph.path(START, look_up, writer, editor)
    graph.edge(editor, END, when=Says("APPROVED"))
    graph.edge(editor, writer, max=3)
    graph.path(editor, escalate, END)
    return graph.build()


def command(*args):
    try:
        main(list(map(str, args)))
    except SystemExit as ended:
        return ended.code


def _luck(body, sides):
    return zlib.crc32(json.dumps(body).encode()) % sides


def _study(reply, folder, *args):
    with FakeOpenAI(reply, log=False) as server:
        named = [arg.replace("@URL", f"@{server.url}") for arg in map(str, args)]
        assert command(*named, "--out", folder / "out") == 0
    return folder / "out" / "report.html"


def _table(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


def camel_generate(folder, text):
    def user(texts):
        step, luck = len(texts) // 2, _luck(texts, 9)
        if step > 1 and luck < 3:
            return "<CAMEL_TASK_DONE>"
        return f"Instruction: Do step {step}. {text}\nInput: None"

    def assistant(texts):
        flipped = _luck(texts, 12) == 0
        part = f"Solution: Here is part {len(texts) // 2} of the work. Next request."
        return "Instruction: Do it yourself.\nInput: None" if flipped else part

    troupe = Troupe(user=user, assistant=assistant)
    grid = ("--grid", "3x3x2", "--max-messages", 10, "--model", "openai:fake@URL")
    return _study(troupe, folder, "camel", "generate", "ai-society", *grid)


def camel_compare(folder, text):
    rows = [[f"Make soup {n}. {text}", "Chef", "Host"] for n in range(12)]
    tasks = _table(folder / "tasks.csv", [["task", "assistant", "user"], *rows])
    fair = Troupe()
    troupe = Troupe(judge=lambda texts: fair.judge(texts) if _luck(texts, 4) else "7 7\nAlike.")
    return _study(troupe, folder, "camel", "compare", tasks, "--model", "openai:fake@URL")


def magicore(folder, text):
    def reply(body):
        prompt = prompt_text(body)
        if "response_format" in body:
            rating = 9 if "boxed{7}" in prompt else 2 + _luck(body, 7)
            return json.dumps({"step_ratings": [10, 6, rating], "answer_rating": rating})
        if prompt.startswith("Review"):
            return "Step 3 adds the wrong numbers."
        answer = min(7, 4 + _luck(body, 4) + prompt.startswith("Rewrite"))
        return f"Step 1: {text}\n\nStep 2: There are 3 and 4.\n\nStep 3: \\boxed{{{answer}}}"

    rows = [[f"What is 3 + 4, take {n}? {text}", 7] for n in range(10)]
    file = _table(folder / "sums.csv", [["question", "answer"], *rows])
    sizes = ("--samples", 4, "--iterations", 2, "--model", "openai:fake@URL")
    return _study(reply, folder, "magicore", "eval", file, *sizes)


def sotopia(folder, text):
    def reply(body):
        if "You are the judge" in prompt_text(body):
            seats = len(set(re.findall(r'as "(seat_\d+)"', prompt_text(body))))
            return judgement(seats, goal=3 + _luck(body, 7), relationship=_luck(body, 5) - 1)
        return speech("Shall we share the cost?")

    profiles = shutil.copytree(SAMPLES, folder / "profiles")
    people = profiles / "agent_profiles.jsonl"
    changed = [json.loads(row) | {"public_info": text} for row in people.read_text().splitlines()]
    people.write_text("\n".join(map(json.dumps, changed)))
    models = [part for name in ("big", "small") for part in ("--model", f"openai:{name}@URL")]
    options = ("--profiles", profiles, "--max-turns", 3, "--judge", "openai:judge@URL")
    return _study(reply, folder, "sotopia", "bench", *models, *options)


def kairos(folder, text):
    questions = [
        {"question": f"Riddle {n}? {text}", "options": ["one", "two", "six"], "answer": 0}
        for n in range(8)
    ]
    file = folder / "riddles.json"
    file.write_text(json.dumps(questions))

    def reply(body):
        return f"Answer: ({'AABC'[_luck(body, 4)]})"

    options = ("--all-cells", "--limit", 5, "--model", "openai:fake@URL")
    return _study(reply, folder, "kairos", "eval", file, *options)


SYSTEMS = [camel_generate, camel_compare, magicore, sotopia, kairos]
