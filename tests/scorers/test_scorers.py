import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator import END, START, Graph
from orchestrator.errors import OrchestratorError
from orchestrator.nodes import InvalidOutputError, JudgeScorer, scorer, split_steps
from orchestrator.nodes.scorers import ScorerError, ScorerSetupError, sigmoid
from orchestrator.nodes.testing import ScriptedModel
from tests.support.fake_openai import Raw, error

pytestmark = pytest.mark.anyio

SOLUTION = "Step 1: add.\n\nStep 2: \\boxed{4}"


@pytest.mark.parametrize(
    ("text", "steps"),
    [
        (
            "Hi.\nStep 1: a\n\nmore\n**step 2** b\nBye",
            ["Hi.\nStep 1: a\n\nmore", "**step 2** b\nBye"],
        ),
        ("## Step 9 a\r\n## Step 10 b\r\nStep 11 c", ["## Step 9 a", "## Step 10 b", "Step 11 c"]),
        ("Step 1: a\nb\n \nc", ["Step 1: a\nb", "c"]),
        ("a\nb", ["a", "b"]),
        ("one step", ["one step"]),
        ("a\n$$x\n\ny$$\nb", ["a", "$$x\n\ny$$", "b"]),
        ("\\[x\n\ny\\]\n\n```\n1\n\n2\n```", ["\\[x\n\ny\\]", "```\n1\n\n2\n```"]),
        (
            "\\begin{a}\\begin{b}\\end{b}\n\n\\end{a}\n\nz",
            ["\\begin{a}\\begin{b}\\end{b}\n\n\\end{a}", "z"],
        ),
        ("costs $$5\n\nb", ["costs $$5", "b"]),
        ("<think>a\n\nb</think>\nc", ["c"]),
        ("<think>a", []),
        (" \n", []),
    ],
)
def test_steps(text, steps):
    assert list(split_steps(text)) == steps


@given(st.lists(st.sampled_from(["a", "\n", " ", "Step 1", "$$", "\\[", "\\]", "```", "\\begin{"])))
def test_splitting_loses_nothing_but_white_space(pieces):
    text = "".join(pieces)
    assert "".join("".join(split_steps(text)).split()) == "".join(text.split())


@pytest.mark.timeout(60)
@pytest.mark.parametrize("piece", ["\\[\n", "\\begin{\n", "$$\n", "#", " ", "\n", "Step 1\n"])
def test_splitting_huge_text_does_not_hang(piece):
    assert split_steps(f"a{piece * 100_000}b")


def test_sigmoid_does_not_overflow():
    assert (sigmoid(-1e6), sigmoid(1e6)) == (0, 1)


async def test_a_judge_gives_both_scores_from_one_call():
    model = ScriptedModel([{"step_ratings": [9, 3], "answer_rating": 4}])
    score = await JudgeScorer(model).score("2+2?", SOLUTION)
    assert (score.outcome, score.steps, score.calls) == (0.4, (0.9, 0.3), 1)
    assert score.tokens > 0
    assert model.requests[0].settings["temperature"] == 0
    assert "<part 2>\nStep 2: \\boxed{4}" in model.requests[0].text


@pytest.mark.parametrize(
    "bad",
    [
        "no JSON",
        {"step_ratings": [9], "answer_rating": 4},
        {"step_ratings": [9, 11], "answer_rating": 4},
    ],
)
async def test_a_judge_gets_one_more_try(bad):
    good = {"step_ratings": [1, 1], "answer_rating": 1}
    assert (await JudgeScorer(ScriptedModel([bad, good])).score("?", SOLUTION)).calls == 2
    with pytest.raises(InvalidOutputError):
        await JudgeScorer(ScriptedModel([bad, bad, good])).score("?", SOLUTION)


def vllm(server, spec, role, **item):
    server.reply = Raw({"data": [{"index": 0, **item}], "usage": {"prompt_tokens": 17}})
    name, comma, options = spec.partition(",")
    return scorer(f"vllm:{name}@{server.url}{comma}{options}", role)


async def test_classify_is_asked_for_a_logit(fake_openai):
    score = await vllm(fake_openai, "Skywork", "outcome", probs=[1.5]).score("2+2?", SOLUTION)
    assert (score.outcome, score.steps, score.tokens) == (pytest.approx(0.817574), None, 17)
    chat = [{"role": "user", "content": "2+2?"}, {"role": "assistant", "content": SOLUTION}]
    assert fake_openai.paths == ["/classify"]
    assert fake_openai.requests == [{"model": "Skywork", "messages": chat, "use_activation": False}]


async def test_a_probability_gets_no_second_sigmoid(fake_openai):
    orm = vllm(fake_openai, "m,output=probability", "outcome", probs=[0.817574])
    assert (await orm.score("?", SOLUTION)).outcome == 0.817574


async def test_scale_and_offset_keep_large_logits_apart(fake_openai):
    orm = vllm(fake_openai, "m,scale=4,offset=3", "outcome", probs=[9])
    assert (await orm.score("?", SOLUTION)).outcome == pytest.approx(0.817574)


@pytest.mark.parametrize("data", [[[9], [-3], [1.5]], [9, -3, 1.5]])
async def test_a_per_token_orm_is_read_at_its_last_token(fake_openai, data):
    orm = vllm(fake_openai, "internlm/internlm2-7b-reward", "outcome", data=data)
    assert (await orm.score("?", SOLUTION)).outcome == pytest.approx(0.817574)
    assert (fake_openai.paths, fake_openai.requests[0]["task"]) == (["/pooling"], "token_classify")


@pytest.mark.parametrize("data", [[[0.1, 0.9], [0.7, 0.3]], [0.1, 0.9, 0.7, 0.3]])
async def test_each_prm_has_its_own_marker_and_column(fake_openai, data):
    qwen = vllm(fake_openai, "Qwen/Qwen2.5-Math-PRM-7B", "process", data=data)
    shepherd = vllm(fake_openai, "mine,format=shepherd", "process", data=data)
    assert (await qwen.score("q<extra_0>", "a<extra_0>\nb")).steps == (0.9, 0.3)
    assert (await shepherd.score("qки", "aккии\nb")).steps == (0.1, 0.7)
    to_qwen, to_shepherd = fake_openai.requests
    assert [turn["content"] for turn in to_qwen["messages"][1:]] == ["q", "a<extra_0>b<extra_0>"]
    assert to_shepherd["input"] == "q a  ки\nb ки"
    assert to_qwen["use_activation"] is to_shepherd["use_activation"] is True


@pytest.mark.parametrize(
    ("spec", "role", "item", "complaint"),
    [
        ("qwen", "process", {"data": [[0.5, 0.5]]}, "1 scores for 2 steps"),
        ("qwen", "process", {"data": [[3, 4], [1, 0]]}, "not probabilities"),
        ("qwen", "process", {"data": [[2, -1], [1, 0]]}, "not from 0 to 1"),
        ("qwen", "process", {"data": [[1], [1]]}, "pooler settings"),
        ("qwen", "process", {"data": "base64"}, "other than scores"),
        ("m", "outcome", {"probs": [0.2, 0.8]}, "2 values"),
        ("m", "outcome", {"probs": [float("nan")]}, "not from 0 to 1"),
        ("m,output=probability", "outcome", {"probs": [9.2]}, "not from 0 to 1"),
    ],
)
async def test_a_reply_that_is_no_score_is_an_error(fake_openai, spec, role, item, complaint):
    with pytest.raises(ScorerError, match=complaint):
        await vllm(fake_openai, spec, role, **item).score("?", SOLUTION)


async def test_a_busy_server_is_asked_again_and_a_wrong_name_is_fatal(fake_openai):
    orm = vllm(fake_openai, "m", "outcome", probs=[0])
    fake_openai.script(error(503, headers={"retry-after-ms": "1"}))
    assert (await orm.score("?", SOLUTION)).outcome == 0.5
    fake_openai.script(error(404, "The model `m` does not exist."))
    with pytest.raises(OrchestratorError, match="does not exist") as raised:
        await orm.score("?", SOLUTION)
    assert raised.value.fatal


async def test_a_score_is_an_effect(fake_openai, tmp_path):
    orm = vllm(fake_openai, "m", "outcome", probs=[1.5])

    async def rate(solution):
        return await orm.score("?", solution)

    g = Graph("rate")
    g.path(START, rate, END)
    flow, journal = g.build(), str(tmp_path / "runs.db")
    live = await flow.run(SOLUTION, journal=journal, run_id="r")
    assert (await flow.replay("r", journal=journal)).output == live.output
    assert len(fake_openai.requests) == 1


async def test_a_spec_names_a_judge(fake_openai):
    fake_openai.reply = json.dumps({"step_ratings": [5, 5], "answer_rating": 7})
    judge = scorer(f"judge:openai:fake@{fake_openai.url}", "outcome")
    assert (await judge.score("?", SOLUTION)).outcome == 0.7


@pytest.mark.parametrize(
    ("spec", "role", "complaint"),
    [
        ("skywork", "outcome", "names no scorer"),
        ("local:./no-such-folder", "outcome", "no folder"),
        ("vllm:mine", "process", "format=qwen or format=shepherd"),
        ("vllm:m,colour=red", "outcome", "no option 'colour'"),
        ("vllm:m,scale=big", "outcome", "'big' is no value"),
        ("vllm:m,scale=0", "outcome", "above 0"),
        ("local:m,format=qwen", "outcome", "classifier"),
    ],
)
def test_a_bad_spec_says_what_to_write(spec, role, complaint):
    with pytest.raises(ScorerSetupError, match=complaint):
        scorer(spec, role)
