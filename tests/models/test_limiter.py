"""Pacing, on trio's virtual clock; and the slots of calls that end badly, on a real server."""

import email.utils
import time
from itertools import pairwise

import anyio
import pytest
import trio
import trio.testing

from orchestrator import gather
from orchestrator.nodes.models import ModelError, RateLimitError, rate_limits
from orchestrator.nodes.models.limiter import Allowance
from orchestrator.nodes.models.refusals import allowance, retry_after
from orchestrator.nodes.testing import ScriptedModel
from tests.models.helpers import asking, remote
from tests.support.fake_openai import Fault, Raw, chunk, error


@pytest.fixture
def virtually(monkeypatch):
    monkeypatch.setattr("orchestrator.nodes.models.limiter.monotonic", trio.current_time)
    return lambda main: trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))


def timed(answer=lambda count: "ok", **options):
    """A model, and the times at which its calls arrive."""
    times = []

    def reply(turns):
        times.append(trio.current_time())
        return answer(len(times))

    return ScriptedModel(reply, **options), times


def throttled(seconds):
    refusal = RateLimitError("too many")
    refusal.wait_seconds = seconds
    return refusal


def gaps(times):
    return [later - earlier for earlier, later in pairwise(times)]


async def many(llm, count, prompt="Hi"):
    flow = asking(llm)
    async with anyio.create_task_group() as group:
        for _ in range(count):
            group.start_soon(flow.run, prompt)


def test_requests_of_all_runs_are_spaced_evenly_just_under_the_limit(virtually):
    llm, times = timed(rpm=120)
    virtually(lambda: many(llm, 50))
    assert all(0.5 <= gap < 0.52 for gap in gaps(times))


def test_a_block_can_lower_the_rate_of_a_model_made_elsewhere(virtually):
    llm, times = timed(rpm=120)

    async def main():
        with rate_limits(rpm=30):
            await many(llm, 3)
        with rate_limits(rpm=6000):
            await many(llm, 3)

    virtually(main)
    assert gaps(times) == pytest.approx([2, 2, 2, 0.5, 0.5], rel=0.02)


def test_a_call_counts_its_prompt_and_its_cap_against_tpm(virtually):
    llm, times = timed(tpm=6000, max_tokens=100)
    virtually(lambda: many(llm, 10, "x" * 400))
    assert all(2 <= gap < 2.1 for gap in gaps(times))


def test_a_call_with_no_cap_is_charged_what_it_wrote(virtually):
    llm, times = timed(lambda count: "word " * 500, tpm=6000, concurrency=1)
    virtually(lambda: many(llm, 3))
    assert all(5 <= gap < 5.2 for gap in gaps(times))


def test_idle_time_is_not_saved_up_for_a_burst(virtually):
    llm, times = timed(rpm=60)

    async def main():
        await many(llm, 3)
        await anyio.sleep(600)
        await many(llm, 3)

    virtually(main)
    assert min(gaps(times)) >= 1


def test_after_a_429_all_hold_off_and_then_go_on_at_the_set_pace(virtually):
    llm, times = timed(lambda count: throttled(30) if count == 3 else "ok", rpm=600, retries=1)
    virtually(lambda: many(llm, 20))
    assert len(times) == 21
    assert gaps(times)[2] >= 30
    assert all(0.1 <= gap < 0.11 for gap in gaps(times)[3:])


def test_a_call_that_alone_is_always_refused_gives_up(virtually):
    llm = ScriptedModel(lambda turns: throttled(1) if turns[0].text == "bad" else "ok", retries=2)

    async def others():
        while True:
            await llm.complete("good")
            await anyio.sleep(0.1)

    async def main():
        async with anyio.create_task_group() as group:
            group.start_soon(others)
            with anyio.fail_after(600), pytest.raises(RateLimitError):
                await llm.complete("bad")
            group.cancel_scope.cancel()

    virtually(main)


def test_with_no_stated_limit_a_crowd_finds_the_servers_pace(virtually):
    served = []

    def answer(count):
        now = trio.current_time()
        if len(served) >= 10 and served[-10] > now - 1:
            return throttled(served[-10] + 1 - now)
        served.append(now)
        return "ok"

    llm, times = timed(answer, retries=4, concurrency=8)
    virtually(lambda: many(llm, 1000))
    assert len(served) == 1000 and len(times) < 1050
    assert times[-1] < 1000 / 10 / 0.7


@pytest.mark.parametrize(
    ("rpm", "requests", "tokens", "first", "gap"),
    [
        (None, Allowance(60, 59, 1), Allowance(), 0, 1),
        (30, Allowance(60, 59, 1), Allowance(), 0, 2),
        (None, Allowance(None, 0, 20), Allowance(), 20, 0),
        (None, Allowance(60, 0, 20), Allowance(), 20, 1),
        (None, Allowance(), Allowance(6000, 5000, 9), 0, 0),
        (None, Allowance(), Allowance(6000, 500, 50), 0, 1),
    ],
)
def test_the_servers_own_limits_are_followed(virtually, rpm, requests, tokens, first, gap):
    llm, times = timed(rpm=rpm, max_tokens=99)

    async def main():
        llm.limiter.follow(requests, tokens)
        await many(llm, 4)

    virtually(main)
    assert times[0] == pytest.approx(first)
    assert gaps(times) == pytest.approx([gap] * 3, rel=0.02)


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after-ms": "250", "retry-after": "9"}, 0.25),
        ({"retry-after": "1.5"}, 1.5),
        ({"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT"}, 0),
        ({"retry-after": "nan"}, None),
        ({"retry-after": "-1"}, None),
        ({}, None),
    ],
)
def test_wait_hints(headers, seconds):
    assert retry_after(headers) == seconds


def test_a_wait_hint_may_be_a_date():
    soon = email.utils.formatdate(time.time() + 100, usegmt=True)
    assert 60 < retry_after({"retry-after": soon}) <= 100


@pytest.mark.parametrize(
    ("reset", "seconds"), [("6m0s", 360), ("20ms", 0.02), ("7.66s", 7.66), ("3", 3), ("?", None)]
)
def test_rate_headers(reset, seconds):
    headers = {"x-ratelimit-limit-tokens": "-1", "x-ratelimit-remaining-tokens": "5"}
    headers["x-ratelimit-reset-tokens"] = reset
    assert allowance(headers, "tokens") == Allowance(None, 5, seconds)


@pytest.mark.anyio
@pytest.mark.parametrize(
    "first",
    [
        error(429, headers={"retry-after": "0.3"}),
        Raw(
            {"choices": [{"message": {"content": "ok"}}]},
            headers={"x-ratelimit-remaining-requests": "0", "x-ratelimit-reset-requests": "300ms"},
        ),
    ],
)
async def test_a_real_servers_headers_reach_the_limiter(fake_openai, first):
    fake_openai.script(first)
    llm = remote(fake_openai)
    await llm.complete("Hi")
    await llm.complete("Hi")
    assert fake_openai.times[1] - fake_openai.times[0] >= 0.3


@pytest.mark.anyio
async def test_concurrency_is_bounded(fake_openai):
    fake_openai.latency = 0.01
    await gather(remote(fake_openai, concurrency=3).complete, ["Hi"] * 20)
    assert fake_openai.most_active <= 3 and len(fake_openai.requests) == 20


@pytest.mark.anyio
async def test_an_abandoned_a_cancelled_and_a_failed_call_each_free_their_slot(fake_openai):
    llm = remote(fake_openai, concurrency=1)
    endless = Fault("drip", [chunk(content="Half ")])
    fake_openai.script(endless, endless, error(400), "Fourth.")
    async with asking(llm).stream("Hi") as run:
        async for event in run:
            if hasattr(event, "restart"):
                break
    with anyio.CancelScope() as scope:

        async def cancel(text):
            scope.cancel()

        await llm.complete("Hi", stream=cancel)
    with pytest.raises(ModelError):
        await llm.complete("Hi")
    with anyio.fail_after(30):
        assert (await llm.complete("Hi")).text == "Fourth."
