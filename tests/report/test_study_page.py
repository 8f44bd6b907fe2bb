"""A study's page, in a browser."""

import json

import pytest
from playwright.sync_api import expect

from orchestrator.graphs.study import (
    Bars,
    Entry,
    Estimate,
    Figure,
    ItemView,
    Lines,
    Matrix,
    Report,
    Study,
    StudyOptions,
    Table,
    evaluate_sync,
    share,
)
from orchestrator.report import study as study_module
from orchestrator.report import write_study_report
from tests.report import samples
from tests.report.samples import HOSTILE, apart, line

pytestmark = pytest.mark.service


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def column(page, name):
    position = texts(page, "#listing th").index(name) + 1
    return texts(page, f"#listing td:nth-child({position})")


def card(page, title):
    return page.locator("#findings .card", has=page.get_by_role("heading", name=title, exact=True))


async def halve(number: int) -> float:
    if number == 7:
        raise ValueError(HOSTILE)
    return number / 2


def study_of(folder, items, **report):
    def view(item):
        cells = {"half": item.output, "even": item.input % 2 == 0, HOSTILE: f"{HOSTILE}{item.id}"}
        return ItemView(
            cells, [Entry(HOSTILE, f"{HOSTILE} of {item.input}", 0.5, HOSTILE, HOSTILE)]
        )

    async def conduct(run):
        await run.stage(line("halves", halve), range(items))
        return Report(view=view, facets=["even", HOSTILE], **report)

    study = Study("halves", conduct, settings={"note": HOSTILE})
    apart(study.run_sync, StudyOptions(out=folder, progress=False))
    return folder / "report.html"


@pytest.fixture(scope="module")
def halves(tmp_path_factory):
    half, nothing = share(5, 10), Estimate(None)
    sections = [
        Table(HOSTILE, [HOSTILE, "share"], [[HOSTILE, half], ["none", None]], format="percent"),
        Bars("bars", {HOSTILE: {HOSTILE: half, "\0": -0.25}, "b": {"c": nothing}}),
        Lines("lines", {HOSTILE: [(1, half), (2, None), (3, 0.9)], "b": []}, x_label=HOSTILE),
        Lines("one point", {"a": [(5, 0)]}),
        Bars("no bars", {"a": {"b": None}}),
        Lines("no lines", {}),
        Matrix("matrix", [HOSTILE], [HOSTILE, "b"], [[half, float("nan")]], row_label=HOSTILE),
    ]
    headline = [Figure(HOSTILE, half, "percent"), Figure("Undefined", nothing)]
    folder = tmp_path_factory.mktemp("halves")
    return study_of(folder, 120, headline=headline, sections=sections, notes=[HOSTILE])


def test_the_headline_has_its_interval_and_markup_stays_text(halves, open_page):
    page = open_page(halves, width=360, color_scheme="dark")
    assert texts(page, "#headline .value") == ["50.0%", "n/a"]
    assert "23.7% to 76.3%" in page.inner_text("#headline")
    places = "#headline dt", "#notes li", "#findings h2", ".legend li", ".matrix th", "#listing th"
    for place in (*places, "#findings td", ".x-label", "#item h3", "#item .speaker"):
        assert HOSTILE in texts(page, place)
    assert card(page, "bars").locator(".bar").count() == 2
    assert card(page, "lines").locator(".dot").count() == 2
    assert "Nothing to show" in card(page, "no bars").inner_text()


def test_the_table_sorts_filters_and_turns_pages(halves, open_page):
    page = open_page(halves)
    assert column(page, "id")[:3] == ["1", "2", "3"]
    for _ in range(2):
        page.get_by_title("Sort by half").click()
    assert column(page, "half")[:3] == ["59.5", "59", "58.5"]
    page.get_by_label("even", exact=True).select_option("even: yes (60)")
    assert (column(page, "half")[:2], texts(page, "#shown")) == (["59", "58"], ["60 of 120"])
    page.click("#next")
    assert column(page, "half") == [str(n) for n in range(9, -1, -1)]
    page.fill("#search", "no such thing")
    assert texts(page, "#listing td") == ["No item matches."]
    page.click("#clear")
    assert texts(page, "#shown") == ["120"]


def test_each_item_has_its_transcript_or_its_error(halves, open_page):
    page = open_page(halves)
    page.click("#next")
    page.locator("#listing tbody tr").nth(3).click()
    expect(page.locator("#item .message .text")).to_have_text(f"{HOSTILE} of 53")
    page.keyboard.press("ArrowDown")
    expect(page.locator("#item .message .text")).to_have_text(f"{HOSTILE} of 54")

    assert texts(page, ".status") == ["1 failed"]
    page.get_by_label("status").select_option("status: failed (1)")
    expect(page.locator("#item .notice")).to_contain_text(HOSTILE)


def test_past_its_limits_it_says_what_it_leaves_out(halves, open_page, monkeypatch, tmp_path):
    monkeypatch.setattr(study_module, "MAX_TRANSCRIPT_BYTES", 1)
    monkeypatch.setattr(study_module, "MAX_ITEMS", 110)
    page = open_page(write_study_report(halves.parent, tmp_path / "part.html"))
    assert "leaves out 10 later items" in page.inner_text("main")
    assert "last 10 items have no transcript" in page.inner_text("main")
    page.fill("#search", "54.5")
    expect(page.locator("#item")).to_contain_text("in report.jsonl")

    monkeypatch.setattr(study_module, "MAX_ITEMS", 3)
    page = open_page(write_study_report(halves.parent, tmp_path / "few.html"))
    assert column(page, "status") == ["done", "done", "done", "failed"]


def test_a_plain_evaluation(tmp_path, open_page):
    file = tmp_path / "cases.json"
    file.write_text(json.dumps([{"input": n, "expected": 1} for n in (1, 2, 2, 2**60 + 1)]))

    def score(output, row):
        return output == row["expected"]

    apart(evaluate_sync, line("halves", halve), file, score=score, out=tmp_path / "out")
    page = open_page(tmp_path / "out/report.html")
    assert texts(page, "#headline .value") == ["50.0%"]
    assert column(page, "output")[:3] == ["0.5", "1", "1"]
    assert column(page, "input")[3] == str(2**60 + 1)
    page.get_by_label("score").select_option(index=2)
    assert column(page, "id") == ["2", "3"]


def test_camel_has_its_explorer(tmp_path, open_page):
    page = open_page(apart(samples.camel_generate, tmp_path, HOSTILE))
    endings = json.loads((tmp_path / "out/summary.json").read_text())["termination_reasons"]
    assert card(page, "How conversations ended").locator(".bar").count() == len(endings)
    assert "role flip" in card(page, "Failure modes").inner_text()
    assert page.locator(".matrix tbody td").count() == 9
    page.get_by_label("assistant").select_option(index=1)
    assert texts(page, "#shown") == ["6 of 18"]
    expect(page.locator("#item")).to_contain_text(HOSTILE)


def test_camel_has_its_win_rates(tmp_path, open_page):
    page = open_page(apart(samples.camel_compare, tmp_path, HOSTILE), width=360)
    wins = column(page, "winner").count("CAMEL wins")
    assert texts(page, "#headline .value")[0] == f"{wins / 12:.1%}"
    assert card(page, "Win rates, by judge").locator(".ci").count() == 3
    assert HOSTILE in page.inner_text("#item")


def test_magicore_has_its_curves_and_coloured_chains(tmp_path, open_page):
    page = open_page(apart(samples.magicore, tmp_path, HOSTILE))
    assert card(page, "Accuracy against samples").locator(".legend li").count() == 4
    assert card(page, "Accuracy against iterations").locator(".dot").count() == 3
    assert texts(page, "#item .score")[:2] == ["1.00", "0.60"]
    colours = page.locator("#item .scored").evaluate_all(
        "steps => steps.map(step => getComputedStyle(step).backgroundColor)"
    )
    assert colours[0] != colours[1] and colours[0] == colours[3]
    assert HOSTILE in page.inner_text("#item")


def test_sotopia_has_its_dimensions_and_matrix(tmp_path, open_page):
    page = open_page(apart(samples.sotopia, tmp_path, HOSTILE))
    assert card(page, "Scores by dimension").locator(".bar").count() == 7 * 2
    assert page.locator(".matrix").first.locator("tbody th").all_text_contents() == ["big", "small"]
    assert "<script>window.hacked=1</script>" in page.inner_text("#item")


def test_kairos_has_its_grid_and_transitions(tmp_path, open_page):
    page = open_page(apart(samples.kairos, tmp_path, HOSTILE))
    moves = json.loads((tmp_path / "out/summary.json").read_text())["transitions"]
    shown = card(page, "Transitions").locator("tbody td").all_text_contents()
    assert shown == [str(moves[before + after]) for before in "CW" for after in "CWU"]
    grid = card(page, "Accuracy with peers, by rapport and behaviour")
    assert grid.locator("tbody td").count() == 3 * 5
    assert HOSTILE in page.inner_text("#item")
