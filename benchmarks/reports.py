"""Reports of 10,000 steps or items: the time to write each, and until a browser can use it.

A run's time includes reading its journal. "Usable" is from opening the file to the first frame
with everything drawn; "filter" is one choice or search after that.
"""

import argparse
import random
import shutil
import sys
import tempfile
import time
from pathlib import Path

import anyio
from playwright.sync_api import sync_playwright

from orchestrator import END, START, Graph, each, node, open_journal
from orchestrator.graphs.study import Entry, Figure, ItemView, Report, Study, StudyOptions, share
from orchestrator.nodes import Chat
from orchestrator.report import write_run_report, write_study_report

WRITE_SECONDS, USABLE_SECONDS = 10, 3
MESSAGE_WORDS, TRANSCRIPT_MESSAGES = 60, 10
_DRAW = random.Random(0)
WORDS = ["".join(_DRAW.choices("etaoinshrdlu", k=_DRAW.randint(2, 8))) for _ in range(2000)]
NEXT_FRAME = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"


def prose():
    return " ".join(_DRAW.choices(WORDS, k=MESSAGE_WORDS))


async def step(number):
    return number + 1


def taking_turns(first, second, steps):
    graph = Graph("turns", max_steps=None)
    graph.path(START, first, second)
    graph.edge(second, first, max=steps // 2 - 1)
    graph.edge(second, END)
    return graph.build()


def speaker(name):
    async def speak(chat):
        return chat.say(name, prose())

    return node(speak, name=name)


def single(only):
    graph = Graph("single", max_steps=None)
    graph.path(START, only, END)
    return graph.build()


def write_run(flow, message, size, folder):
    async def timed():
        async with open_journal(folder / "runs.db") as journal:
            result = await flow.run(message, journal=journal)
            assert result.steps == size
            started = time.perf_counter()
            await write_run_report(result.run_id, folder / "report.html", journal=journal)
            return time.perf_counter() - started

    return anyio.run(timed)


def write_study(size, folder):
    def view(item):
        cells = {"question": prose(), "right": item.output % 3 > 0, "group": item.output % 20}
        return ItemView(cells, [Entry("ab"[n % 2], prose()) for n in range(TRANSCRIPT_MESSAGES)])

    async def conduct(run):
        results = await run.stage(single(step), range(size))
        right = share(sum(item.output % 3 > 0 for item in results.done()), size)
        return Report(headline=[Figure("Right", right, "percent")], facets=["group"], view=view)

    options = StudyOptions(out=folder, concurrency=256, progress=False)
    assert Study("many", conduct).run_sync(options)["done"] == size
    started = time.perf_counter()
    write_study_report(folder)
    return time.perf_counter() - started


def browse(browser, path, action):
    page = browser.new_page()
    started = time.perf_counter()
    page.goto(path.as_uri())
    page.wait_for_selector("body[data-ready]")
    page.evaluate(NEXT_FRAME)
    usable = time.perf_counter()
    page.evaluate(f"{action}; {NEXT_FRAME}")
    filtered = time.perf_counter()
    page.close()
    return usable - started, filtered - usable


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=10_000)
    size = parser.parse_args().size
    loop = taking_turns(node(step, name="a"), node(step, name="b"), size)
    chat = taking_turns(speaker("a"), speaker("b"), size)
    choose = "document.querySelector('#nodes [data-node]').click()"
    search = "search.value = 'eta'; search.dispatchEvent(new Event('input'))"
    cases = {
        "loop": (lambda out: write_run(loop, 0, size, out), choose),
        "fan-out": (lambda out: write_run(single(each(step)), [*range(size)], size, out), choose),
        "chat": (lambda out: write_run(chat, Chat("Talk"), size, out), search),
        "study": (lambda out: write_study(size, out), search),
    }
    with tempfile.TemporaryDirectory() as scratch:
        written = {name: write(Path(scratch, name)) for name, (write, _) in cases.items()}
        print(f"{size:,} steps or items; targets: written in {WRITE_SECONDS} s,", end=" ")
        print(f"usable in {USABLE_SECONDS} s\n{'':8}    size  written   usable   filter")
        missed = False
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(
                executable_path=shutil.which("chromium") or shutil.which("chromium-browser"),
                args=["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"],
            )
            for name, (_, action) in cases.items():
                path = Path(scratch, name, "report.html")
                usable, filtered = browse(browser, path, action)
                times = "".join(
                    f"{seconds:7.2f} s" for seconds in (written[name], usable, filtered)
                )
                print(f"{name:8}{path.stat().st_size / 1e6:5.1f} MB{times}")
                missed |= written[name] > WRITE_SECONDS or usable > USABLE_SECONDS
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
