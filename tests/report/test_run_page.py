"""A run's page, in a browser."""

import re
from dataclasses import replace

import pytest
from playwright.sync_api import expect
from pydantic import BaseModel

from orchestrator import END, START, Graph, Steps, each, node, tracing
from orchestrator.nodes import Agent, Chat, ToolCall
from orchestrator.nodes.testing import ScriptedModel
from orchestrator.report import run as run_module
from orchestrator.report.run import write_run_page
from tests.report.samples import HOSTILE, briefing, line, report_of, stored

pytestmark = pytest.mark.service


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def speakers(page):
    return texts(page, "#entries .speaker")


def looping(speaker, turns):
    graph = Graph("loop")
    graph.path(START, speaker)
    graph.edge(speaker, speaker, max=turns - 1)
    graph.edge(speaker, END)
    return graph.build()


async def count_on(chat: Chat) -> Chat:
    return chat.say("counter", f"number {len(chat)}.")


@pytest.fixture(scope="module")
def brief(tmp_path_factory):
    return report_of(briefing(0.05), "Why are there tides?", tmp_path_factory.mktemp("brief"))


def test_it_shows_the_path_the_overlap_the_talk_and_the_cost(brief, open_page):
    page = open_page(brief)
    assert texts(page, ".status") == ["completed"]
    assert "Says('APPROVED')" in page.inner_text("#ending")
    assert texts(page, ".edge:not(.taken) title") == [
        "editor → escalate: not taken",
        "escalate → END: not taken",
    ]
    assert "writer → editor: taken 2 times" in texts(page, ".edge.taken title")
    assert texts(page, "#overlap") == ["Up to 3 steps at once"]
    bars = page.locator(".lane", has_text="researcher").locator("rect").all()
    assert len({bar.get_attribute("y") for bar in bars}) == 3
    assert speakers(page) == ["input", *["task", "researcher"] * 3, *["writer", "editor"] * 2]
    row = page.locator("#nodes tr", has_text="editor").locator("td").all_text_contents()
    assert row[2:] == ["2", "143", "7", f"${(143 * 3 + 7 * 15) / 1e6:.4f}"]

    call = page.locator(".tool", has_text="range")
    call.locator("summary").click()
    expect(call.locator("pre")).to_have_text(['{\n  "query": "range"\n}', re.compile("Fundy")])


def test_choosing_a_node_filters_the_rest(brief, open_page):
    page = open_page(brief)
    page.locator(".graph .node", has_text="editor").click()
    assert speakers(page) == ["editor", "editor"]
    assert texts(page, "#lanes .lane:not(.dimmed) .label") == ["editor"]
    assert texts(page, "#nodes tbody tr:not(.dimmed) .label") == ["editor"]

    page.locator(".graph .node", has_text="look up").press("Enter")
    assert speakers(page) == ["task", "researcher"] * 3
    page.fill("#search", "FUNDY largest")
    assert speakers(page) == ["task", "researcher"]
    page.fill("#search", "")
    page.click("#chosen")
    assert len(speakers(page)) == 11


def test_the_timeline_zooms_and_leads_to_a_step(brief, open_page):
    page = open_page(brief)
    lane = page.locator(".lane", has_text="editor")
    lane.locator("rect").last.click()
    assert "APPROVED" in page.inner_text(".step.target")

    lane.scroll_into_view_if_needed()
    box = lane.locator("svg").bounding_box()
    page.mouse.move(box["x"] + 5, box["y"] + 5)
    page.mouse.down()
    page.mouse.move(box["x"] + 60, box["y"] + 5)
    page.mouse.up()
    assert lane.locator("rect").count() == 0
    page.click("#unzoom")
    assert lane.locator("rect").count() == 2


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_it_follows_the_colour_scheme_and_can_leave_it(brief, open_page, scheme):
    page = open_page(brief, width=360, color_scheme=scheme)

    def is_dark():
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(re.search(r"\d+", colour)[0]) < 100

    assert is_dark() == (scheme == "dark")
    page.click("#theme")
    assert is_dark() != (scheme == "dark")


def test_markup_stays_text(tmp_path, open_page):
    def probe(text: str) -> str:
        """Fails."""
        raise ValueError(text)

    async def ask(chat: Chat, ctx):
        return await ctx.ask(HOSTILE, payload={HOSTILE: HOSTILE})

    said = f"{HOSTILE} \u2028 \ud83d"
    llm = ScriptedModel([ToolCall("1", "probe", '{"text": "<img src=x>"}'), said], name=HOSTILE)
    speaker = Agent(HOSTILE, llm, tools=[probe])
    graph = Graph(HOSTILE)
    graph.path(START, speaker)
    graph.edge(speaker, ask, label=HOSTILE)
    graph.path(ask, END)
    page = open_page(report_of(graph.build(), HOSTILE, tmp_path), width=360)

    assert page.title() == HOSTILE
    assert speakers(page) == ["input", HOSTILE]
    given, reply = texts(page, "#entries .text")
    assert (given, reply[: len(HOSTILE)]) == (HOSTILE, HOSTILE)
    for place in (".graph .node title", "#lanes .label", "#nodes .label", ".question .text"):
        assert HOSTILE in texts(page, place)
    assert "<img src=x>" in page.inner_text(".tool.failed")
    assert texts(page, ".status") == ["suspended"]


def test_the_policy_lets_nothing_else_run_or_load(brief, chromium):
    tampered = brief.with_name("tampered.html")
    extra = '<script>window.hacked=1</script><img src="http://127.0.0.1:9/a.png">'
    tampered.write_text(brief.read_text().replace("<main>", extra + "<main>"))
    page, refusals = chromium.new_page(), []
    page.on("console", lambda message: refusals.append(message.text))
    page.goto(tampered.as_uri())
    assert page.evaluate("window.hacked") is None
    assert ["Content Security Policy" in text for text in refusals] == [True, True]
    page.close()


def test_a_failed_run_names_its_node_and_error(tmp_path, open_page):
    async def price(chat: Chat):
        raise KeyError("no such item")

    page = open_page(report_of(line("shop", count_on, price), Chat("Buy"), tmp_path))
    assert texts(page, ".status") == ["failed"]
    assert "no such item" in page.inner_text("#ending")
    assert texts(page, ".node.failed title") == ["price"]
    assert "number 1." in page.inner_text("#result")


def test_a_container_that_never_finished_still_holds_its_steps(tmp_path, open_page):
    invert = node(lambda n: 1 / n, name="invert")
    flow = line("inverses", each(invert, limit=1, name="all"), node(sum, name="total"))
    page = open_page(report_of(flow, [1, 2, 0], tmp_path))
    assert texts(page, ".node.failed.unfinished title") == ["all"]
    page.locator(".graph .node", has_text="all").click()
    assert speakers(page) == ["invert", "invert"]


def test_a_run_that_failed_at_once_has_a_page(tmp_path, open_page):
    page = open_page(report_of(line("zero", node(lambda n: 1 / n, name="divide")), 0, tmp_path))
    assert texts(page, "#lanes") == ["No step finished."]
    assert "division by zero" in page.inner_text("#ending")


def test_a_stopped_run_and_a_crashed_one_say_so(tmp_path, open_page):
    run = stored(looping(count_on, 10), Chat("Count"), tmp_path, until=Steps(3))
    page = open_page(write_run_page(run, tmp_path / "stopped.html"))
    assert texts(page, ".status, .reason") == ["stopped", run.stop.reason]

    crashed = replace(run, stop=None, info=replace(run.info, status="running", alive=False))
    page = open_page(write_run_page(crashed, tmp_path / "crashed.html"))
    assert texts(page, ".status") == ["crashed"]
    assert speakers(page) == ["task", *["counter"] * 3]


def test_a_long_wait_is_cut_out_of_the_timeline(tmp_path, open_page):
    run = stored(looping(count_on, 2), Chat("Count"), tmp_path)
    first, second = run.steps
    steps = [replace(first, seconds=1), replace(second, started=first.started + 7201, seconds=1)]
    page = open_page(write_run_page(replace(run, steps=steps), tmp_path / "report.html"))
    assert "a pause of 2 h" in page.inner_text("#overlap")
    assert [bar.bounding_box()["width"] > 400 for bar in page.locator("#lanes rect").all()] == [
        1,
        1,
    ]


def test_the_same_words_are_shown_each_time_that_they_are_said(tmp_path, open_page):
    parrot = Agent("parrot", ScriptedModel("Hello"))
    flock = each(parrot, over=lambda chat: [chat] * 3, into=lambda _, chats: chats[0], name="flock")
    page = open_page(report_of(line("aviary", flock, parrot), Chat("Speak"), tmp_path))
    assert speakers(page) == ["task", *["parrot"] * 4]


def test_a_long_chat_is_read_a_page_at_a_time(tmp_path, open_page, monkeypatch):
    monkeypatch.setattr(run_module, "MAX_STEPS", 400)
    page = open_page(report_of(looping(count_on, 450), Chat("Count"), tmp_path))
    assert "leave out 50 steps" in page.inner_text(".notice")
    assert page.locator(".step").count() == 100
    page.locator(".step").last.scroll_into_view_if_needed()
    page.mouse.wheel(0, 500)
    expect(page.locator(".step")).to_have_count(200)
    page.get_by_text("Go to the end").click()
    assert "number 450." in page.inner_text(".step.target")
    page.fill("#search", "number 137.")
    assert texts(page, "#entries .text") == ["number 137."]


def test_it_links_to_the_trace(tmp_path, open_page):
    with tracing.record() as recording:
        run = stored(looping(count_on, 1), Chat("Count"), tmp_path)
    path = write_run_page(run, tmp_path / "report.html", jaeger_url="https://jaeger.example/ui/")
    link = open_page(path).get_by_text("Trace in Jaeger").get_attribute("href")
    assert link == f"https://jaeger.example/ui/trace/{recording.traces()[0]['traceID']}"


class Order(BaseModel):
    note: str = ""


def test_a_node_that_returns_no_chat_shows_its_replies_tools_and_answers(tmp_path, open_page):
    def stock(item: str) -> int:
        """How many there are."""
        return 12

    async def reserve(key):
        return "R-1"

    async def confirm(order: Order, ctx) -> Order:
        await ctx.effect("reserve", reserve)
        return Order(note=await ctx.ask("Gift wrap?"))

    replies = [ToolCall("1", "stock", '{"item": "tea"}'), '{"fine": true, "why": {"left": 12}}']
    agent = Agent("clerk", ScriptedModel(replies), tools=[stock])
    clerk = node(agent, pick=lambda order: "Tea?", into=lambda order, chat: order)
    flow = line("shop", clerk, confirm)
    page = open_page(report_of(flow, Order(), tmp_path, ask=lambda question: "no"))
    assert texts(page, ".reason") == ["The output of confirm reached END."]
    assert speakers(page) == ["input", "clerk", "answer"]
    assert texts(page, ".tool summary") == ['stock({"item": "tea"}) → 12', "reserve() → R-1"]
    assert texts(page, "#entries .text") == ["fine: true\nwhy:\n    left: 12", "Gift wrap?", "no"]


def test_the_replies_that_failed_a_run_are_shown(tmp_path, open_page):
    agent = Agent("clerk", ScriptedModel("I would rather not."), output=Order)
    page = open_page(report_of(line("shop", agent), "Order tea", tmp_path))
    assert texts(page, ".status") == ["failed"]
    assert texts(page, "#entries .text") == ["Order tea", *["I would rather not."] * 3]
    assert "did not finish" in page.inner_text("#entries")
