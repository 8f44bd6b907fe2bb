import json
from dataclasses import dataclass

import pytest
from pydantic import BaseModel

from orchestrator import Calls, InputError, OrchestratorError
from orchestrator.graphs.study import evaluate, evaluate_sync, share
from orchestrator.nodes import Agent
from orchestrator.nodes.testing import ScriptedModel
from tests.support.graphs import line

pytestmark = pytest.mark.anyio


class Sum(BaseModel):
    left: int
    right: float = 0


@dataclass
class Pair:
    left: int
    right: float


async def shout(text: str):
    return text.upper()


async def double(number: int):
    return 2 * number


async def add(numbers: Sum):
    return numbers.left + numbers.right


async def add_pair(numbers: Pair):
    return numbers.left + numbers.right


async def echo(message):
    return message


@pytest.fixture
def run(tmp_path):
    async def run(node, inputs, out="out", **options):
        if isinstance(inputs, tuple):
            name, content = inputs
            (inputs := tmp_path / name).write_text(content)
        return await evaluate(line(node), inputs, out=tmp_path / out, **options)

    return run


@pytest.mark.parametrize(
    ("node", "inputs", "outputs"),
    [
        (shout, ("a.csv", "Cases\n\nID;Input;Expected\nx;tide;TIDE\n"), ["TIDE"]),
        (shout, ("a.csv", "question,answer\nwhy,so\n"), ["WHY"]),
        (shout, ("a.csv", "topic\nsun, moon\n"), ["SUN, MOON"]),
        (shout, ("a.jsonl", '"a"\n{"input": 7}\n'), ["A", "7"]),
        (echo, ("a.csv", "Given,Wanted\ninput,expected\na,b\n"), ["a"]),
        (echo, ("a.csv", "```csv\nx,y\na,b\n```\n"), [{"x": "a", "y": "b"}]),
        (double, ("a.json", "[1, 2]"), [2, 4]),
        (double, ("a.csv", 'input\n"1,000"\n'), [2000]),
        (add, ("a.csv", "Left;Right;Expected\n1;2,5;x\n4;;x\n"), [3.5, 4]),
        (add, ("a.jsonl", '{"input": {"left": 1, "right": 1}}'), [2]),
        (add_pair, ("a.csv", "left,right,note\n1,2,x\n"), [3]),
        (echo, ("a.jsonl", '{"a": [1]}'), [{"a": [1]}]),
        (add, [Sum(left=1, right=2)], [3]),
        (shout, lambda: (letter for letter in "ab"), ["A", "B"]),
    ],
)
async def test_a_row_becomes_what_the_flow_takes(run, node, inputs, outputs):
    summary = await run(node, inputs)
    assert [item.error or item.output for item in summary.results] == outputs


class Case(BaseModel):
    expected: int


def typed(case: Case, output):
    return output == case.expected


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("a,b\nx,y\n", {}, "cannot tell which of 'a', 'b'"),
        ("input,b\nx,y\n,z\n", {}, "row 3: field 'input' is empty"),
        ("question,answer\n,so\n", {}, "row 2: field 'question' is empty"),
        ("input,expected\nx,#N/A\n", {}, "row 2, field 'expected'.*#N/A"),
        ("id,input\n1,x\n,y\n", {}, "row 3: it has no 'id'"),
        ("input,expected\nx,1\ny,\n", {"score": typed}, "row 3, field 'expected'"),
        ("Write a poem\nWrite a song\n", {}, "no header"),
        ("input\nx\n", {"score": lambda output: 1}, "two arguments"),
        ("input\nx\n", {"fail_under": 1}, "need scores"),
        ("input\nx\n", {"score": typed, "fail_under": ["high"]}, "takes 0.8"),
        ("input,expected\nx,1\n", {"score": typed, "baseline": "nowhere"}, "not a study's folder"),
    ],
)
async def test_bad_input_is_refused_before_any_call(run, content, options, message):
    llm = ScriptedModel("hello")
    with pytest.raises(InputError, match=message):
        await run(Agent("agent", llm), ("a.csv", content), **options)
    assert not llm.requests


async def test_scores_have_intervals_and_a_failed_item_has_no_score(run):
    def score(row, output):
        return {"even": output % 4 == 0, "size": 8 / output, "never": None}

    summary = await run(double, [{"input": n} for n in (1, 2, 4, 0)], score=score)
    assert summary["scores"]["even"] == share(2, 3).as_dict()
    assert summary["scores"]["size"]["value"] == pytest.approx(7 / 3)
    assert summary["scores"]["never"]["value"] is None
    assert (summary.items, summary.failed, summary.exit_code) == (4, 1, 1)


async def test_a_typed_row_reaches_the_scorer_in_either_place(run):
    def reversed_order(output, case: Case):
        return typed(case, output)

    for score in (typed, reversed_order):
        inputs = ("a.csv", "input,Expected\n1,2\n2,5\n")
        assert (await run(double, inputs, score.__name__, score=score))["score"] == 0.5


@pytest.mark.parametrize("value", ["yes", float("nan"), [1]])
async def test_what_is_no_score_fails_its_item(run, value):
    [item] = (await run(echo, ["a"], score=lambda row, output: value)).results
    assert "a score is a bool, a number or None" in item.error


async def test_an_error_names_only_the_users_node_or_the_scorer(run):
    async def invert(number: int):
        return 1 / number

    summary = await run(invert, [{"input": 0}, {"input": 1}], score=lambda row, _: row["gold"])
    assert [item.error for item in summary.results] == [
        "node 'invert' failed: ZeroDivisionError: division by zero",
        "the scorer failed: KeyError: 'gold'",
    ]


@pytest.mark.parametrize("place", ["flow", "scorer"])
async def test_a_fatal_error_stops_an_evaluation(run, place):
    class NoQuota(OrchestratorError):
        fatal = True

    async def refuse(message):
        raise NoQuota("the quota is empty")

    async def judge(row, output):
        await refuse(output)

    with pytest.raises(NoQuota):
        await run(refuse if place == "flow" else echo, ["a", "b"], score=judge)


async def test_a_judges_calls_share_the_budget_and_the_journal(run):
    writer, judge = ScriptedModel("an essay"), ScriptedModel("7")

    async def grade(row, chat):
        return int((await judge.complete(chat.last.text)).text)

    agent = Agent("writer", writer)
    summary = await run(agent, list("abc"), score=grade, budget=Calls(3), concurrency=1)
    assert (summary["done"], summary["pending"], summary["usage"]["calls"]) == (1, 2, 3)
    summary = await run(agent, list("abc"), score=grade)
    assert (summary["score"], len(writer.requests), len(judge.requests)) == (7, 3, 3)
    first = json.loads((summary.folder / "report.jsonl").read_text().splitlines()[0])
    assert first["cells"] == {"input": "a", "output": "an essay", "score": 7}
    assert [entry["text"] for entry in first["transcript"]] == ["a", "an essay"]


async def test_a_baseline_pairs_items_by_their_row(run, tmp_path):
    await run(echo, [1, 2, 3, 4], "monday", score=lambda row, output: output > 1)
    summary = await run(
        echo,
        [9, 4, 3, 2, 1],
        score=lambda row, output: output < 3,
        baseline=tmp_path / "monday",
        fail_under={"score.change": -0.1},
    )
    paired = summary["baseline"]["score"]
    assert (paired["change"]["value"], paired["change"]["n"]) == (-0.25, 4)
    assert paired["change"]["high"] == pytest.approx(0.4729, abs=1e-4)
    assert (paired["higher"], paired["lower"]) == (1, 2)
    assert summary["failures"] == ["score.change is -0.25, under -0.1"]


@pytest.mark.parametrize(
    ("floor", "code"),
    [(0.7, 0), (0.71, 1), (["70%"], 0), (["score=0.8"], 1), (["typo=0"], 1), (0, 0)],
)
def test_fail_under_sets_the_exit_code(tmp_path, floor, code):
    summary = evaluate_sync(
        line(echo), [0.7] * 3, out=tmp_path, score=lambda row, output: output, fail_under=floor
    )
    assert summary.exit_code == code
