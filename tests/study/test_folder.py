"""A study's folder: what a second run may change, and what is never lost."""

import json
import shutil
from pathlib import Path

import pytest

from orchestrator import InputError
from orchestrator.graphs.study import (
    Recipe,
)
from tests.study.helpers import Twice, letters, lines, snapshot
from tests.support.graphs import line

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("kept", [-1, -30, 0])
async def test_a_torn_results_file_is_mended_from_the_journal(study, out, kept):
    twice = Twice()
    await study(twice.flow, letters(4))
    whole = (out / "results.jsonl").read_bytes()
    (out / "results.jsonl").write_bytes(whole[:kept])
    summary = await study(twice.flow, letters(4))
    assert (out / "results.jsonl").read_bytes() == whole
    assert summary["usage"]["calls"] == twice.calls == 8


async def test_damage_inside_the_results_is_named_and_nothing_is_overwritten(study, out):
    await study(Twice().flow, letters(3))
    (out / "results.jsonl").write_bytes(b"oops\n" + (out / "results.jsonl").read_bytes())
    before = snapshot(out)
    with pytest.raises(InputError, match=r"results\.jsonl, line 1"):
        await study(Twice().flow, letters(3))
    assert snapshot(out) == before


async def test_a_folder_in_use_is_refused(study):
    async def intrude(text):
        with pytest.raises(InputError, match="another command is running"):
            await study(Twice().flow, ["a"])

    assert (await study(line(intrude), ["a"]))["done"] == 1


async def test_a_folder_of_other_files_is_not_overwritten(study, out):
    out.mkdir()
    (out / "results.csv").write_text("mine")
    with pytest.raises(InputError, match=r"results\.csv would be overwritten"):
        await study(Twice().flow, ["a"])
    assert [path.name for path in out.iterdir()] == ["results.csv"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"settings": {"model": {"spec": "big"}}}, "model.spec was 'small', now 'big'"),
        ({"seed": 1}, "seed was 42, now 1"),
        ({"inputs": ["a", "x", "c", "d"]}, "item '2' has changed"),
        ({"inputs": ["a", "b"]}, "item '3' is gone"),
        ({"stage": {"id": str}, "limit": 3}, "item '1' is gone"),
    ],
)
async def test_what_changes_answers_is_refused_and_nothing_is_lost(study, out, change, message):
    twice, given = Twice(), {"inputs": letters(3), "settings": {"model": {"spec": "small"}}}
    await study(twice.flow, **given)
    before = snapshot(out)
    with pytest.raises(InputError, match=message):
        await study(twice.flow, **given | change)
    assert (snapshot(out), twice.calls) == (before, 6)


async def test_a_recipes_settings_are_held_but_not_its_rates(study):
    def build(model):
        return Twice().flow

    await study(Recipe(build, model={"spec": "a", "rpm": 10}), ["a"], {"tpm": 1})
    await study(Recipe(build, model={"spec": "a", "rpm": 99}), ["a", "b"], {"tpm": 2})
    with pytest.raises(InputError, match=r"model\.spec was 'a', now 'b'"):
        await study(Recipe(build, model={"spec": "b"}), ["a", "b"])


async def test_a_mistyped_setting_or_failed_row_can_be_corrected(study, out):
    async def invert(number):
        return 1 / number

    assert (await study(line(invert), [0], {"model": "typo"})).failed == 1
    assert (await study(line(invert), [1, 0], {"model": "right"})).failed == 1
    await study(line(invert), [1, 2], {"model": "right"})
    assert [row["output"] for row in lines(out)] == [1, 0.5]


async def test_the_limit_may_rise_and_fall_and_no_result_is_lost(study, out):
    twice = Twice()
    for limit, calls in [(3, 6), (6, 12), (2, 12), (None, 16)]:
        (out / "journal.db").unlink(missing_ok=True)
        summary = await study(twice.flow, letters(8), limit=limit)
        assert [row["input"] for row in lines(out)] == letters(limit or 8)
        assert (summary.items, twice.calls) == (limit or 8, calls)
    assert not list(out.glob("stages/*"))


async def test_a_folder_of_format_1_resumes_and_a_later_format_is_refused(study, out):
    shutil.copytree(Path(__file__).parent / "format_1", out)
    twice = Twice()
    summary = await study(twice.flow, letters(4), {"model": "scripted"})
    assert [row["output"] for row in lines(out)] == ["a!!", "b!!", "c!!", "d!!"]
    assert (twice.calls, summary["usage"]["calls"]) == (4, 8)
    manifest = json.loads((out / "study.json").read_text())
    (out / "study.json").write_text(json.dumps(manifest | {"version": 99}))
    with pytest.raises(InputError, match="format version 99"):
        await study(twice.flow, letters(4), {"model": "scripted"})
