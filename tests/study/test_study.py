import csv
import json
import math

import anyio
import pytest
from pydantic import BaseModel

from orchestrator import Calls, InputError, OrchestratorError, Steps, Tokens
from orchestrator.graphs.study import (
    Bars,
    Entry,
    Figure,
    ItemFailed,
    ItemView,
    Report,
    Study,
    StudyOptions,
    read_results,
    read_rows,
    share,
)
from orchestrator.nodes.testing import ScriptedModel
from tests.study.helpers import Twice, letters, lines, snapshot
from tests.support.graphs import line

pytestmark = pytest.mark.anyio


async def test_results_end_in_input_order_and_a_second_run_costs_nothing(study, out):
    twice = Twice()
    summary = await study(twice.flow, letters(20), concurrency=7)
    assert [(row["id"], row["output"]) for row in lines(out)] == [
        (str(number), f"{letter}!!") for number, letter in enumerate(letters(20), 1)
    ]
    assert (summary.items, summary.failed, summary.exit_code) == (20, 0, 0)
    assert summary["usage"]["calls"] == twice.calls == 40
    assert summary.data == json.loads((out / "summary.json").read_text())
    before = snapshot(out)
    await study(twice.flow, letters(20))
    assert (twice.calls, snapshot(out)) == (40, before)


async def test_results_are_written_as_they_finish_and_inputs_read_lazily(study, out):
    made, seen = [], []

    def inputs():
        made.clear()
        for number in range(200):
            made.append(number)
            yield number

    async def watch(number):
        seen.append((len(made) - number, number - len(lines(out))))

    await study(line(watch), inputs, concurrency=4)
    assert max(max(gaps) for gaps in seen) <= 12


async def test_failed_items_are_counted_then_retried_without_repeating_calls(study, out):
    twice = Twice(broken="bd")
    summary = await study(twice.flow, letters(5))
    assert (summary.items, summary.failed, summary.exit_code) == (5, 2, 1)
    assert [row["output"] for row in lines(out)] == ["a!!", None, "c!!", None, "e!!"]
    assert "out of order" in lines(out)[1]["error"]
    assert summary["usage"]["calls"] == 8
    twice.broken.clear()
    summary = await study(twice.flow, letters(5))
    assert [row["status"] for row in lines(out)] == ["done"] * 5
    assert summary["usage"]["calls"] == twice.calls == 10


async def test_items_in_flight_at_a_cancellation_go_on_from_the_journal(study, out):
    llm, arrived, hold = ScriptedModel("ok"), [], True

    async def ask(text):
        await llm.complete(text)
        arrived.append(text)
        if hold and len(arrived) == 3:
            scope.cancel()
        if hold:
            await anyio.sleep_forever()

    with anyio.CancelScope() as scope:
        await study(line(ask), letters(6), concurrency=3)
    assert not (out / "summary.json").exists()
    hold = False
    summary = await study(line(ask), letters(6))
    assert summary["done"] == summary["usage"]["calls"] == len(llm.requests) == 6


async def test_a_bad_row_or_repeated_id_is_found_before_any_call(study, tmp_path):
    class Row(BaseModel):
        text: str
        weight: int

    twice = Twice()
    (path := tmp_path / "rows.csv").write_text("text,weight\n" + "a,1\n" * 500 + "b,x\n")
    with pytest.raises(InputError, match="row 502, field 'weight'"):
        await study(twice.flow, read_rows(path, Row), limit=2)
    with pytest.raises(InputError, match="two items have the id 'a'"):
        await study(twice.flow, ["a", "b", "a"], stage={"id": str})
    assert twice.calls == 0
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    "budget",
    [
        lambda calls: {"budget": Calls(calls)},
        lambda calls: {"budget": Tokens(2 * calls)},
        lambda calls: {"max_cost": 2 * calls + 0.5},
    ],
    ids=["calls", "tokens", "cost"],
)
async def test_one_budget_holds_across_resumes_and_may_be_raised(study, out, budget):
    twice = Twice(broken="a", price=(1e6, 1e6))
    for calls in (7, 7, 12):
        summary = await study(twice.flow, letters(10), concurrency=3, **budget(calls))
        assert summary["usage"]["calls"] == twice.calls == calls
        assert "budget" in summary["stopped"]
        assert (summary.items, summary.failed, summary.exit_code) == (10, 1, 1)
        assert summary["pending"] == 10 - len(lines(out)) > 0
    twice.broken.clear()
    summary = await study(twice.flow, letters(10), **budget(20))
    assert (summary["done"], summary["stopped"], twice.calls) == (10, None, 20)


async def test_a_fatal_error_stops_at_once_and_keeps_what_is_done(study, out):
    class NoQuota(OrchestratorError):
        fatal = True

    started = []

    async def work(number):
        started.append(number)
        if number >= 5:
            raise NoQuota("the quota is empty")

    with pytest.raises(OrchestratorError, match="the quota is empty"):
        await study(line(work), range(1000), concurrency=1)
    assert len(started) == 6
    summary = json.loads((out / "summary.json").read_text())
    assert (summary["items"], summary["done"]) == (1000, 5)
    assert "quota" in summary["stopped"]


async def test_a_run_cut_short_or_a_faulty_callback_fails_only_its_item(study, out):
    stage = {"message": lambda n: str(1 / n), "record": lambda n, result: 1 / (n - 1)}
    await study(Twice().flow, [0, 1, 2], stage=stage)
    assert [row["status"] for row in lines(out)] == ["failed", "failed", "done"]
    await study(Twice().flow, [0, 1, 2, 3], stage=stage | {"until": Steps(1)})
    assert "stopped before its end" in lines(out)[3]["error"]


async def test_a_rejected_run_keeps_its_output_and_a_new_run_goes_on_from_it(study, out):
    def record(text, result):
        if result.output.count("!") < 6:
            raise ItemFailed("too quiet", output=result.output)
        return result.output

    twice, stage = Twice(), {"record": record, "again": lambda item: item.output}
    for status, output in [("failed", "a!!"), ("failed", "a!!!!"), ("done", "a!!!!!!")]:
        summary = await study(twice.flow, ["a"], stage=stage)
        assert [(row["status"], row["output"]) for row in lines(out)] == [(status, output)]
        assert summary["usage"]["calls"] == twice.calls


async def test_stages_resume_one_by_one_and_failures_carry_through(out):
    first, second, longest = Twice(broken=["ccc"]), Twice(), []

    async def conduct(run):
        drafts = await run.stage(first.flow, ["a", "ccc", "bb"], name="draft")
        longest.append(run.remember("longest", lambda: max(len(i.output) for i in drafts.done())))
        await run.stage(second.flow, drafts, message=lambda item: item.output)
        await run.stage(
            line(lambda text: text), drafts, name="beside", message=lambda item: item.output
        )

    async def run(**options):
        return await Study("stages", conduct).run(StudyOptions(out=out, **options))

    summary = await run()
    assert (summary.items, summary.failed) == (3, 1)
    assert [row["output"] for row in lines(out)] == ["a!!!!", None, "bb!!!!"]
    assert "out of order" in lines(out)[1]["error"]
    first.broken.clear()
    summary = await run(budget=Calls(10))
    assert (summary.items, summary.failed, summary["pending"]) == (3, 0, 1)
    summary = await run()
    assert [row["output"] for row in lines(out)] == ["a!!!!", "ccc!!!!", "bb!!!!"]
    assert (first.calls, second.calls, longest) == (6, 6, [4, 4, 4])
    assert read_results(out, "draft").get("2").output == "ccc!!"


async def test_a_failure_in_a_stage_that_makes_the_inputs_is_counted_and_shown(out):
    async def conduct(run):
        topics = await run.stage(Twice(broken="b").flow, ["a", "b"], name="topics")
        await run.stage(Twice().flow, lambda: (c for item in topics.done() for c in item.output))

    summary = await Study("grow", conduct).run(StudyOptions(out=out))
    assert (summary["done"], summary.failed, summary.exit_code) == (3, 1, 1)
    assert "out of order" in (out / "results.csv").read_text(encoding="utf-8")


def answer_in_sheet(out, **answers):
    with (out / "questions.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    with (out / "questions.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, rows[0], delimiter=";")
        writer.writeheader()
        writer.writerows(row | {"answer": answers.get(row["item"], "")} for row in rows)
    return rows


async def test_a_person_answers_waiting_items_in_a_spreadsheet(study, out):
    async def rate(text, ctx):
        return 0 if text == "c" else await ctx.ask(f"Rate {text}", type=int)

    async def run():
        return await study(line(rate), letters(3), stage={"id": str})

    summary = await run()
    assert (summary["done"], summary["waiting"], summary.exit_code) == (1, 2, 0)
    asked = answer_in_sheet(out, a="7", b="lots")
    assert [row["question"] for row in asked] == ["Rate a", "Rate b"]
    assert (await run())["waiting"] == 1
    [still_open] = answer_in_sheet(out, b="9")
    assert (still_open["answer"], bool(still_open["problem"])) == ("lots", True)
    await run()
    assert [row["output"] for row in lines(out)] == [7, 9, 0]
    assert not (out / "questions.csv").exists()


async def test_the_report_is_stored_as_data(out):
    async def conduct(run):
        await run.stage(Twice(broken="b").flow, ["=a", "b"])
        return Report(
            values={"accuracy": share(1, 2), "undefined": math.nan},
            headline=[Figure("Accuracy", share(1, 2), "percent")],
            sections=[Bars("By kind", {"right": {"easy": 0.5}})],
            view=lambda item: ItemView({"said": item.output}, [Entry("model", item.output, 0.5)]),
        )

    summary = await Study("report", conduct).run(StudyOptions(out=out))
    assert (summary["accuracy"], summary["undefined"]) == (share(1, 2).as_dict(), None)
    report = json.loads((out / "report.json").read_text())
    assert report["headline"][0]["value"] == summary["accuracy"]
    assert (report["sections"][0]["kind"], report["columns"]) == ("bars", ["said"])
    done, failed = map(json.loads, (out / "report.jsonl").read_text().splitlines())
    assert (done["transcript"][0]["text"], failed["status"]) == ("=a!!", "failed")
    with (out / "results.csv").open(encoding="utf-8-sig") as file:
        assert [row["said"] for row in csv.DictReader(file)] == ["'=a!!", ""]


async def test_any_text_stays_on_its_own_line(study, out):
    async def echo(text):
        return text

    texts = ["a\u2028b\x85c\nd", "\x00", "é"]
    await study(line(echo), texts, stage={"id": str})
    summary = await study(line(echo), texts, stage={"id": str})
    assert [row["output"] for row in lines(out)] == [item.id for item in summary.results] == texts
