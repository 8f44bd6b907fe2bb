"""What is sent to a well-behaved server, and what is made of its replies."""

import json
import subprocess
import sys

import pytest
from openai.types.chat.completion_create_params import CompletionCreateParams
from openai.types.responses.response_create_params import ResponseCreateParams
from pydantic import BaseModel, TypeAdapter

from orchestrator import InputError
from orchestrator.nodes import Agent
from orchestrator.nodes.models import (
    AuthError,
    ContextOverflowError,
    Endpoint,
    Image,
    ToolCall,
    ToolSpec,
    Turn,
    model,
)
from tests.models.helpers import KEY, WEATHER, Pieces, asking, remote
from tests.support.fake_openai import FakeOpenAI, Raw, Say, error
from tests.support.graphs import line

pytestmark = pytest.mark.anyio
both_apis = pytest.mark.parametrize("spec", ["openai:fake", "openai-responses:fake"])
streamed_or_not = pytest.mark.parametrize("streamed", [False, True])


class Verdict(BaseModel):
    reason: str
    score: int = 3


async def test_only_what_was_set_is_sent(fake_openai):
    reply = await remote(fake_openai).complete("Hi there", temperature=None)
    assert fake_openai.requests == [
        {"model": "fake", "messages": [{"role": "user", "content": "Hi there"}]}
    ]
    assert fake_openai.headers[0]["Authorization"] == f"Bearer {KEY}"
    assert (reply.text, reply.finish) == ("This is a reply.", "stop")
    assert (reply.input_tokens, reply.output_tokens, reply.estimated) == (5, 4, False)


async def test_a_calls_settings_override_the_models(fake_openai):
    llm = remote(fake_openai, max_tokens=50, temperature=1, top_p=0.5)
    await llm.complete("Hi", max_tokens=7, temperature=0)
    sent = fake_openai.requests[0]
    assert (sent["max_tokens"], sent["temperature"], sent["top_p"]) == (7, 0, 0.5)


@pytest.mark.parametrize(
    ("spec", "official"),
    [("azure:fake", CompletionCreateParams), ("azure-responses:fake", ResponseCreateParams)],
)
async def test_a_full_request_fits_the_official_clients_types(fake_openai, spec, official):
    picture = Image.from_bytes(b"png", "image/png")
    turns = [
        Turn("system", "Be brief."),
        Turn("user", "Where?", images=(picture,), name="Dr. Who"),
        Turn("assistant", "", tool_calls=(ToolCall("c1", "get_weather", '{"city": '),)),
        Turn("tool", "bad arguments", tool_call_id="c1"),
    ]
    options = {"tools": [WEATHER], "output": Verdict, "logprobs": 2, "max_tokens": 99}
    await remote(fake_openai, spec).complete(turns, reasoning_effort="low", seed=1, **options)
    sent = fake_openai.requests[0]

    def drained(value):
        if isinstance(value, dict):
            return {key: drained(item) for key, item in value.items()}
        lazy = hasattr(value, "__iter__") and not isinstance(value, str)
        return [drained(item) for item in value] if lazy else value

    adapter = TypeAdapter(official)
    assert drained(adapter.validate_python(sent)) == sent
    assert picture.url in json.dumps(sent)
    assert '"arguments": "{}"' in json.dumps(sent)
    assert "max_tokens" not in sent


@both_apis
@streamed_or_not
@pytest.mark.parametrize(
    ("said", "text", "finish"),
    [
        (Say("Two  words\n"), "Two  words\n", "stop"),
        (Say("naïve 日本語 \u2028 🙂"), "naïve 日本語 \u2028 🙂", "stop"),
        (Say(None), "", "stop"),
        (Say("Half an", finish="length"), "Half an", "length"),
        (Say(None, finish="content_filter"), "", "refusal"),
        (Say(None, refusal="I cannot."), "I cannot.", "refusal"),
        (Say("<think> hm hm </think> Four."), "Four.", "stop"),
        (Say("<think> hm hm", finish="length"), "", "length"),
        (Say("<th"), "<th", "stop"),
    ],
)
async def test_each_ending_is_told_apart(fake_openai, spec, streamed, said, text, finish):
    fake_openai.script(said)
    pieces = Pieces()
    reply = await remote(fake_openai, spec).complete("Hi", stream=pieces if streamed else False)
    assert (reply.text, reply.finish, reply.estimated) == (text, finish, False)
    assert "".join(pieces) == (text if streamed and not said.refusal else "")


@both_apis
@streamed_or_not
async def test_tool_calls_are_found_whatever_the_finish_reason(fake_openai, spec, streamed):
    calls = [("a", {"x": 1}, "same"), ("b", '{"x": ', "same"), ("c", "", None)]
    fake_openai.script(Say(tool_calls=calls, finish="stop"))
    reply = await remote(fake_openai, spec).complete("Hi", stream=Pieces() if streamed else False)
    assert reply.finish == "tool_calls"
    assert [(call.name, call.arguments) for call in reply.tool_calls] == [
        ("a", '{"x": 1}'),
        ("b", '{"x": '),
        ("c", "{}"),
    ]
    assert len({call.id for call in reply.tool_calls if call.id}) == 3


@streamed_or_not
async def test_the_responses_api_gets_its_reasoning_back(fake_openai, streamed):
    fake_openai.script(Say(tool_calls=[("get_weather", {"city": "Oslo"}, "c1")]))
    llm, question = remote(fake_openai, api="responses"), Turn("user", "Weather?")
    reply = await llm.complete([question], tools=[WEATHER], stream=Pieces() if streamed else False)
    await llm.complete([question, reply.turn(), Turn("tool", "rain", tool_call_id="c1")])
    sent = fake_openai.requests[1]
    assert sent["store"] is False
    assert sent["input"][1]["encrypted_content"] == "sealed"
    assert [item["type"] for item in sent["input"][2:]] == ["function_call", "function_call_output"]


@both_apis
@streamed_or_not
async def test_logprobs(fake_openai, spec, streamed):
    fake_openai.script(Say("Yes", logprobs={"Yes": -0.5, "No": -1.0}))
    reply = await remote(fake_openai, spec).complete(
        "Hi", logprobs=2, stream=Pieces() if streamed else False
    )
    [first] = reply.logprobs
    assert (first.token, first.logprob, dict(first.top)) == ("Yes", -0.5, {"Yes": -0.5, "No": -1})


async def test_samples_never_rely_on_n(fake_openai):
    fake_openai.reply = lambda body: error(400) if "n" in body else f"seed {body['seed']}"
    replies = await remote(fake_openai).sample("Hi", 3, seed=10)
    assert [reply.text for reply in replies] == ["seed 10", "seed 11", "seed 12"]


@both_apis
async def test_an_output_that_is_no_object_comes_back_bare(fake_openai, spec):
    fake_openai.script('{"value": [1, 2]}')
    assert (await remote(fake_openai, spec).complete("Hi", output=list[int])).text == "[1, 2]"


async def test_a_server_that_hides_the_schema_has_it_in_the_prompt(fake_openai):
    reply = await remote(fake_openai, "llamacpp:fake").complete("Hi", output=Verdict)
    assert '"score"' in fake_openai.requests[0]["messages"][0]["content"]
    assert Verdict.model_validate_json(reply.text)


async def test_the_newer_cap_field_is_used_once_a_gateway_asks_for_it(fake_openai):
    words = "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."
    fake_openai.reply = lambda body: error(400, words) if "max_tokens" in body else "Hello"
    llm = remote(fake_openai, max_tokens=9)
    assert [(await llm.complete("Hi")).text for _ in range(2)] == ["Hello", "Hello"]
    assert [body.get("max_completion_tokens") for body in fake_openai.requests] == [None, 9, 9]


async def test_a_reasoning_model_that_refuses_a_temperature_is_asked_without(fake_openai):
    refusal = error(400, "Unsupported value: 'temperature'", code="unsupported_value")
    fake_openai.reply = lambda body: refusal if "temperature" in body else "Hello"
    llm = remote(fake_openai, temperature=0.2)
    assert [(await llm.complete("Hi")).text for _ in range(2)] == ["Hello", "Hello"]
    assert [body.get("temperature") for body in fake_openai.requests] == [0.2, None, None]


async def test_ollama_is_not_sent_a_prompt_that_it_would_cut(fake_openai, monkeypatch):
    with pytest.raises(ContextOverflowError, match="OLLAMA_CONTEXT_LENGTH"):
        await remote(fake_openai, "ollama:fake").complete("word " * 5000)
    assert not fake_openai.requests
    monkeypatch.setenv("OLLAMA_CONTEXT_LENGTH", "32768")
    await remote(fake_openai, "ollama:fake").complete("word " * 5000, max_tokens=9)
    assert fake_openai.requests[0]["max_tokens"] == 9


async def test_a_server_needs_no_key(fake_openai):
    await model(f"openai:org/name:7b@{fake_openai.url}").complete("Hi")
    assert fake_openai.requests[0]["model"] == "org/name:7b"
    assert "Authorization" not in fake_openai.headers[0]


async def test_the_environment_names_model_server_and_key(fake_openai, monkeypatch):
    monkeypatch.setenv("ORCHESTRATOR_MODEL", "openai:fake")
    monkeypatch.setenv("OPENAI_BASE_URL", fake_openai.url + "/")
    monkeypatch.setenv("OPENAI_API_KEY", f" {KEY}\n")
    await model().complete("Hi")
    await model(f"vllm:fake@{fake_openai.url}").complete("Hi")
    assert [sent.get("Authorization") for sent in fake_openai.headers] == [f"Bearer {KEY}", None]


def test_the_environment_gives_default_limits(monkeypatch):
    monkeypatch.setenv("ORCHESTRATOR_RPM", "30")
    monkeypatch.setenv("ORCHESTRATOR_PRICE", "2, 10")
    monkeypatch.setenv("ORCHESTRATOR_MAX_TOKENS", "5")
    llm = model("vllm:fake", max_tokens=7)
    assert (llm.limiter.rpm, llm.price.output, llm.max_tokens) == (30, 10, 7)
    monkeypatch.setenv("ORCHESTRATOR_TPM", "lots")
    with pytest.raises(InputError, match="ORCHESTRATOR_TPM"):
        model("vllm:fake")


async def test_plain_http_to_another_machine_uses_the_proxy_and_not_the_key(
    fake_openai, monkeypatch
):
    monkeypatch.setattr("orchestrator.nodes.models.endpoint.is_loopback", lambda host: False)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("no_proxy", "")
    with FakeOpenAI() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url.removesuffix("/v1"))
        await model(f"openai:fake@{fake_openai.url}").complete("Hi")
    assert not fake_openai.requests and proxy.headers[0]["Host"] in fake_openai.url
    assert "Authorization" not in proxy.headers[0]


async def test_an_agent_runs_a_tool_through_the_responses_api(fake_openai):
    def get_weather(city: str) -> str:
        """The weather in a city."""
        return f"rain in {city}"

    fake_openai.script(Say(tool_calls=[("get_weather", {"city": "Oslo"})]), "Wet.")
    agent = Agent("guide", remote(fake_openai, api="responses"), tools=[get_weather])
    assert (await line(agent).run("Weather?")).output.last.text == "Wet."
    reasoning, _, result = fake_openai.requests[1]["input"][-3:]
    assert (reasoning["encrypted_content"], result["output"]) == ("sealed", "rain in Oslo")


async def test_azure_has_its_own_path_and_a_token_that_refreshes(fake_openai, monkeypatch):
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", fake_openai.url.removesuffix("v1"))
    tokens = iter(["first", "second"])

    async def token():
        return next(tokens)

    llm = model("azure:deployment", api_key=token)
    await llm.complete("Hi")
    await llm.complete("Hi")
    assert fake_openai.paths[0] == "/openai/v1/chat/completions"
    assert fake_openai.headers[1]["Authorization"] == "Bearer second"


async def test_a_missing_key_is_named_before_anything_is_sent(monkeypatch):
    monkeypatch.setattr("orchestrator.nodes.models.endpoint.current_pool", pytest.fail)
    with pytest.raises(AuthError, match="set OPENAI_API_KEY") as caught:
        await model("openai:any").complete("Hi")
    assert caught.value.fatal


async def test_other_endpoints_share_the_key_and_the_retries(fake_openai):
    busy = error(503, headers={"retry-after-ms": "1"})
    fake_openai.script(busy, Raw({"score": 1}), Raw({"score": 2}))
    endpoint = Endpoint(fake_openai.url, api_key=KEY)
    assert await endpoint.post("embeddings", {"input": "a"}) == {"score": 1}
    assert await endpoint.post("/pooling", {"input": "a"}) == {"score": 2}
    assert fake_openai.paths == ["/v1/embeddings", "/v1/embeddings", "/pooling"]


@pytest.mark.parametrize(
    ("spec", "options", "words"),
    [
        ("gpt-6-luna", {}, "write openai:NAME"),
        ("openai:", {}, "names no model"),
        ("azure:x", {}, "AZURE_OPENAI_ENDPOINT"),
        ("openai:x@127.0.0.1:8080", {}, "http://HOST:PORT/v1"),
        ("openai:x@http://me:secret@127.0.0.1/v1", {}, "cannot hold a password"),
        ("openai:x", {"rpm": 0}, "rpm must be above zero"),
        ("openai:x", {"price": 3}, "price must be"),
        ("openai:x", {"api": "batch"}, "api must be"),
    ],
)
def test_a_wrong_spec_or_option_is_explained(spec, options, words):
    with pytest.raises(InputError, match=words) as caught:
        model(spec, **options)
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    ("prompt", "options", "words"),
    [
        ([], {}, "at least one turn"),
        ([{"role": "user"}], {}, "list of Turn"),
        ("Hi", {"max_tokens": 0}, "at least 1"),
        ("Hi", {"n": 2}, "model.sample"),
        ("Hi", {"tools": [ToolSpec("a.b", "", {})]}, "tool name"),
        ("Hi", {"output": Pieces}, "no JSON Schema"),
        ("Hi", {"user": object()}, "cannot be sent as JSON"),
    ],
)
async def test_a_wrong_call_is_explained_and_not_sent(fake_openai, prompt, options, words):
    with pytest.raises(InputError, match=words):
        await remote(fake_openai).complete(prompt, **options)
    assert not fake_openai.requests


def test_images_come_from_files(tmp_path):
    (tmp_path / "a.JPG").write_bytes(b"abc")
    assert Image.from_file(tmp_path / "a.JPG").url == "data:image/jpeg;base64,YWJj"
    for name, words in [("b.png", "cannot read"), ("c.txt", "not named as an image")]:
        with pytest.raises(InputError, match=words):
            Image.from_file(tmp_path / name)


async def test_runs_reuse_a_connection(fake_openai):
    flow = asking(remote(fake_openai))
    for _ in range(3):
        await flow.run("Hi")
        await asking(remote(fake_openai), stream=Pieces()).run("Hi")
    assert len(fake_openai.connections) == 1


BY_HAND = "loop = asyncio.new_event_loop(); loop.run_until_complete(flow.run('Hi'))"


@pytest.mark.parametrize(
    ("calls", "count", "warnings"),
    [
        ("flow.run_sync('Hi'), flow.run_sync('Hi'), trio.run(flow.run, 'Hi')", 3, "always"),
        (BY_HAND, 1, "ignore::ResourceWarning"),
        (BY_HAND + "; loop.close()", 1, "ignore::ResourceWarning"),
    ],
)
def test_every_kind_of_loop_ends_without_a_warning(fake_openai, calls, count, warnings):
    script = f"""
import asyncio, trio
from tests.models.helpers import asking, model
flow = asking(model("openai:fake@{fake_openai.url}"))
{calls}
"""
    done = subprocess.run([sys.executable, "-W", warnings, "-c", script], capture_output=True)
    assert (done.returncode, done.stderr.decode()) == (0, "")
    assert len(fake_openai.requests) == count


@pytest.mark.parametrize(
    ("name", "fix"),
    [
        ("api_base", "base_url="),
        ("openai_api_key", "api_key="),
        ("API_KEY", "api_key="),
        ("max_new_tokens", "max_tokens="),
        ("extra_body", "keyword"),
    ],
)
async def test_an_option_under_another_name_is_refused_and_not_sent(fake_openai, name, fix):
    with pytest.raises(InputError, match=fix) as refused:
        remote(fake_openai, **{name: KEY})
    assert KEY not in str(refused.value)
    with pytest.raises(InputError, match=fix):
        Agent("a", remote(fake_openai), **{name: KEY})
    with pytest.raises(InputError, match=fix):
        await remote(fake_openai).complete("Hi", **{name: KEY})
    assert not fake_openai.requests


@pytest.mark.parametrize("address", ["box:8000/v1", "[::1]:8000", "127.0.0.1/v1", "htp://box/v1"])
def test_a_mistyped_address_is_not_taken_for_part_of_the_name(fake_openai, address):
    with pytest.raises(InputError, match="address must look like"):
        remote(fake_openai, f"openai:fake@{address}")


@pytest.mark.parametrize("name", ["@cf/meta/llama", "qwen@q4_k_m", "claude@20240229"])
def test_a_name_may_hold_an_at_sign(fake_openai, name):
    made = model(f"openai:{name} @ {fake_openai.url.upper()}")
    assert (made.name, made.endpoint.host) == (name, "127.0.0.1")
