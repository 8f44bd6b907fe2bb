"""Budgets, prices and the journal, by the server's own count."""

import json

import anyio
import genai_prices
import pytest

from orchestrator import Calls, Cost, RunError, Tokens, each, node
from orchestrator.nodes.models import Reply, model
from orchestrator.nodes.testing import ScriptedModel
from tests.models.helpers import KEY, WEATHER, asking, remote
from tests.support.fake_openai import Fault, Raw, Say, error, prompt_text
from tests.support.graphs import line

pytestmark = pytest.mark.anyio

PROMPTS = [f"Question {index}: {'日本語 ' * (index % 9)}" for index in range(200)]


def fan_out(llm):
    async def ask(prompt):
        return (await llm.complete(prompt)).text

    return line(each(ask))


@pytest.fixture
def dear_server(fake_openai):
    """It counts a token for each byte, as the worst tokenizer would, and writes up to the cap."""
    fake_openai.count_prompt = lambda body: len(prompt_text(body).encode()) + 40
    fake_openai.reply = "word " * 100
    return fake_openai


@pytest.mark.parametrize("usage", [True, False])
async def test_200_branches_stay_within_the_budget(dear_server, usage):
    dear_server.reply = Say("word " * 100, usage=usage)
    result = await fan_out(remote(dear_server, max_tokens=30)).run(PROMPTS, until=Tokens(5000))
    assert result.stop.kind == "stopped"
    assert 3000 < dear_server.tokens <= result.usage.tokens <= 5000


async def test_a_resume_keeps_what_calls_lost_in_flight_may_have_spent(dear_server, tmp_path):
    flow, journal = fan_out(remote(dear_server, max_tokens=30)), str(tmp_path / "runs.db")
    dear_server.latency = 0.05
    async with anyio.create_task_group() as group:
        group.start_soon(lambda: flow.run(PROMPTS, until=Tokens(9000), journal=journal, run_id="r"))
        while dear_server.tokens < 3000:
            await anyio.sleep(0.001)
        group.cancel_scope.cancel()
    result = await flow.resume("r", journal=journal)
    assert result.stop.kind == "stopped"
    assert dear_server.tokens <= result.usage.tokens <= 9000
    result = await flow.resume("r", journal=journal, until=Tokens(40_000))
    assert len(result.output) == 200 and dear_server.tokens <= result.usage.tokens


async def test_a_hidden_system_prompt_is_learned_from_the_first_reply(fake_openai):
    fake_openai.count_prompt = lambda body: 700
    llm = remote(fake_openai, max_tokens=10)
    await llm.complete("Hi")
    fake_openai.tokens = 0
    await fan_out(llm).run(["Hi"] * 50, until=Tokens(3000))
    assert 2000 < fake_openai.tokens <= 3000


@pytest.mark.parametrize("limit", [Tokens(10_000), Cost(0.01)])
async def test_calls_that_leave_before_the_first_reply_allow_for_a_hidden_prompt(
    fake_openai, limit
):
    fake_openai.count_prompt = lambda body: 700
    llm = remote(fake_openai, max_tokens=10, price=(1, 1))
    await fan_out(llm).run(["Hi"] * 200, until=limit)
    assert 9000 < fake_openai.tokens <= 10_000


async def test_the_reservation_covers_tools_and_schema(fake_openai):
    fake_openai.count_prompt = lambda body: sum(
        len(json.dumps(body[part])) for part in ("messages", "tools", "response_format")
    )
    flow = asking(remote(fake_openai, max_tokens=10), tools=[WEATHER], output=list[int])
    await line(each(flow)).run(["Hi"] * 50, until=Tokens(5000))
    assert 2500 < fake_openai.tokens <= 5000


async def test_a_refused_try_is_free_and_a_lost_one_is_not(fake_openai):
    flow = asking(remote(fake_openai, max_tokens=500))
    fake_openai.script(error(429, headers={"retry-after-ms": "1"}))
    refused = await flow.run("Hi", until=Calls(1) | Tokens(5000))
    assert (refused.stop.kind, refused.usage.tokens) == ("completed", fake_openai.tokens)
    fake_openai.script(Fault("drop"))
    assert (await flow.run("Hi", until=Tokens(5000))).usage.tokens > 500


async def test_streamed_and_whole_count_alike_and_no_count_is_not_free(fake_openai):
    flow = asking(remote(fake_openai))
    whole = (await flow.run("Hi")).usage
    async with flow.stream("Hi") as run:
        async for _ in run:
            pass
    assert fake_openai.requests[1]["stream"]
    assert run.result.usage.tokens == whole.tokens == 8 and not whole.estimated
    fake_openai.script(Say("This is a reply.", usage=False))
    uncounted = (await flow.run("Hi")).usage
    assert uncounted.estimated and uncounted.tokens > 0


async def test_a_given_price_sets_the_cost(fake_openai):
    result = await asking(remote(fake_openai, price=[2, 10])).run("Hi", until=Cost(1))
    assert result.usage.cost == pytest.approx((4 * 2 + 4 * 10) / 1e6)


@pytest.mark.parametrize("prompt_tokens", [1000, 272_000, 272_001])
async def test_a_list_price_is_the_librarys_own(fake_openai, prompt_tokens):
    details = {"cached_tokens": 300, "cache_write_tokens": 200}
    usage = {"prompt_tokens": prompt_tokens, "completion_tokens": 50}
    fake_openai.script(Say("Hi", usage={**usage, "prompt_tokens_details": details}))
    result = await asking(remote(fake_openai, "openai:gpt-6-sol")).run("Hi")
    counts = genai_prices.Usage(
        input_tokens=prompt_tokens, output_tokens=50, cache_read_tokens=300, cache_write_tokens=200
    )
    expected = genai_prices.calc_price(counts, "gpt-6-sol", provider_id="openai").total_price
    assert result.usage.cost == pytest.approx(float(expected))


@pytest.mark.parametrize("spec", ["openai:fake", "azure:gpt-6-sol", "openai:gpt-oss-20b"])
async def test_a_cost_limit_needs_a_known_price(fake_openai, spec):
    with pytest.raises(RunError, match="price"):
        await asking(remote(fake_openai, spec)).run("Hi", until=Cost(1))
    assert not fake_openai.requests


async def test_a_cap_too_small_for_the_responses_api_stops_the_run(fake_openai):
    fake_openai.reply = error(400, "Invalid 'max_output_tokens': integer below minimum value.")
    result = await asking(remote(fake_openai, api="responses")).run("Hi", until=Tokens(80))
    assert result.stop.kind == "stopped"


async def test_a_replay_needs_neither_server_nor_key(fake_openai, tmp_path):
    def sampling(llm):
        async def draw(prompt):
            return await llm.sample(prompt, 3, tools=[WEATHER], logprobs=1, temperature=0.5)

        return line(draw)

    fake_openai.script("one", Say(tool_calls=[("get_weather", {})]), Say("3", logprobs={"3": -1}))
    journal = str(tmp_path / "runs.db")
    live = await sampling(remote(fake_openai)).run("Hi", journal=journal, run_id="r")
    offline = model("openai:fake", base_url=fake_openai.url + "/gone")
    fake_openai.reply = Raw("", 404)
    again = await sampling(offline).replay("r", journal=journal)
    assert again.output == live.output and len(fake_openai.requests) == 3
    assert not any(KEY.encode() in f.read_bytes() for f in tmp_path.iterdir() if f.is_file())


async def test_a_rejected_reply_is_asked_for_again_and_an_accepted_one_is_not(tmp_path):
    llm = ScriptedModel(["first", Reply("cut", finish="length"), "whole"])

    def accept(reply):
        if reply.finish != "stop":
            raise ValueError("cut")

    async def two_calls(prompt):
        return [(await llm.complete(text, accept=accept)).text for text in ("a", "b")]

    result = await line(node(two_calls, retry=1)).run("Hi", journal=str(tmp_path / "runs.db"))
    assert (result.output, result.usage.calls) == (["first", "whole"], 3)
