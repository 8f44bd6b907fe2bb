"""A misbehaving server gives the right result or one clear line, and never gives the key away."""

import socket
import ssl
import traceback

import pytest
import trustme

from orchestrator.nodes.models import (
    AuthError,
    BadResponseError,
    ContextOverflowError,
    ModelError,
    ModelSetupError,
    ModelTimeoutError,
    QuotaError,
    RateLimitError,
    ServerError,
    UnreachableError,
    model,
)
from orchestrator.nodes.models.transport import _tls
from tests.models.helpers import KEY, Pieces, asking, remote
from tests.support.fake_openai import FakeOpenAI, Fault, Raw, Say, chunk, error

pytestmark = pytest.mark.anyio

HALF = chunk(content="Half ")
TRANSIENT = {
    "408": (error(408), ServerError),
    "409": (error(409), ServerError),
    "500 that quotes the key": (error(500, f"header was Bearer {KEY}\n\x1b[31m"), ServerError),
    "502 page": (Raw("<html><h1>Bad\nGateway</h1></html>", 502), ServerError),
    "503": (error(503, code="server_is_overloaded"), ServerError),
    "429": (error(429, code="rate_limit_exceeded"), RateLimitError),
    "429 slow down": (error(429, code="slow_down"), RateLimitError),
    "429 with a silly wait": (error(429, headers={"retry-after": "soon"}), RateLimitError),
    "400 marked for retry": (error(400, headers={"x-should-retry": "true"}), ModelError),
    "200 page": (Raw(f"<html>{KEY}</html>"), BadResponseError),
    "200 empty": (Raw(""), BadResponseError),
    "200 null": (Raw("null"), BadResponseError),
    "200 error": (Raw({"error": {"message": f"upstream lost {KEY}"}}), ServerError),
    "200 no choices": (Raw({"choices": []}), BadResponseError),
    "200 no message": (Raw({"choices": [{"finish_reason": "stop"}]}), BadResponseError),
    "200 wrong types": (Raw({"choices": KEY}), BadResponseError),
    "200 aborted": (Say("Half", finish="abort"), BadResponseError),
    "dropped": (Fault("drop"), ServerError),
    "not HTTP": (Fault("garbage"), ServerError),
    "stream broken": (Fault("break", [HALF]), ServerError),
    "stream closed early": (Raw([HALF]), BadResponseError),
    "stream done with no finish": (Raw([HALF, "[DONE]"]), BadResponseError),
    "stream error event": (Raw([HALF, {"error": {"message": KEY}}]), ServerError),
    "stream bad JSON": (Raw([HALF, "{oops"]), BadResponseError),
}
VLLM_OVERFLOW = "This model's maximum context length is 4096 tokens."
NEEDS_RESPONSES = "Function tools with reasoning_effort are not supported. Use /v1/responses."
FINAL = {
    "bad key": (error(401, f"Incorrect API key: {KEY}"), AuthError, "api_key="),
    "masked key": (error(401, "Incorrect API key: sk-test-*****cdef"), AuthError, "hidden"),
    "forbidden": (error(403), AuthError, "refused access"),
    "wrong model": (error(404, code="model_not_found"), ModelSetupError, "model's name"),
    "ollama wrong model": (Raw({"error": "model not found"}, 404), ModelSetupError, "not found"),
    "redirect": (Raw("", 307, {"Location": "/elsewhere"}), ModelSetupError, "redirects"),
    "no quota by type": (error(429, type="insufficient_quota"), QuotaError, "add credit"),
    "no quota by code": (error(429, code="insufficient_quota"), QuotaError, "add credit"),
    "no credit": (error(429, code="credit_balance_exhausted"), QuotaError, "add credit"),
    "no billing": (error(429, code="billing_not_active"), QuotaError, "add credit"),
    "spend limit": (error(429, code="project_spend_limit_exceeded"), QuotaError, "add credit"),
    "long wait": (error(429, headers={"retry-after": "3600"}), QuotaError, "3,600 s"),
    "over the whole tpm": (
        error(429, "Request too large for m", code="rate_limit_exceeded"),
        ContextOverflowError,
        "lower max_tokens",
    ),
    "overflow": (error(400, code="context_length_exceeded"), ContextOverflowError, "shorten"),
    "llama.cpp overflow": (
        error(400, type="exceed_context_size_error", code=400),
        ContextOverflowError,
        "shorten",
    ),
    "vllm overflow": (error(400, VLLM_OVERFLOW, code=400), ContextOverflowError, "4096"),
    "old vllm overflow": (
        Raw({"object": "error", "message": VLLM_OVERFLOW, "code": 400}, 400),
        ContextOverflowError,
        "4096",
    ),
    "overflow in a stream": (
        Raw([{"error": {"code": 400, "type": "exceed_context_size_error"}}]),
        ContextOverflowError,
        "shorten",
    ),
    "needs responses": (error(400, NEEDS_RESPONSES), ModelSetupError, "openai-responses:NAME"),
    "temperature": (
        error(400, "'temperature' is not supported", code="unsupported_value"),
        ModelSetupError,
        "temperature",
    ),
    "other 400": (error(400, "odd"), ModelError, "odd"),
    "422": (Raw({"detail": [{"msg": "field required"}]}, 422), ModelError, "field required"),
    "500 marked final": (error(500, headers={"x-should-retry": "false"}), ServerError, "500"),
}


@pytest.fixture(autouse=True)
def short_backoff(monkeypatch):
    monkeypatch.setattr("orchestrator.nodes.models.limiter._FIRST_BACKOFF_SECONDS", 0.001)


async def failure(llm, kind, **options):
    with pytest.raises(ModelError) as caught:
        await llm.complete("Hi", **options)
    raised = caught.value
    assert type(raised) is kind
    assert str(raised).isprintable() and "'fake' at http://127.0.0.1" in str(raised)
    assert raised.__cause__ is None and raised.__context__ is None
    assert KEY[:8] not in "".join(traceback.format_exception(raised)) + repr(vars(raised))
    return raised


@pytest.mark.parametrize("name", TRANSIENT)
async def test_a_passing_fault_is_retried_and_a_lasting_one_is_named(fake_openai, name):
    fault, kind = TRANSIENT[name]
    llm = remote(fake_openai, retries=2)
    fake_openai.script(fault, fault, "Whole.", fault, fault, fault)
    assert (await llm.complete("Hi")).text == "Whole."
    assert not (await failure(llm, kind)).fatal
    assert len(fake_openai.requests) == 6


@pytest.mark.parametrize("name", FINAL)
async def test_a_final_refusal_is_not_retried(fake_openai, name):
    fault, kind, words = FINAL[name]
    fake_openai.script(fault)
    raised = await failure(remote(fake_openai), kind)
    assert words in str(raised)
    assert raised.fatal == (kind in (AuthError, QuotaError, ModelSetupError))
    assert len(fake_openai.requests) == 1


@pytest.mark.parametrize("kind", ["hang", "drip"])
async def test_the_time_out_covers_the_whole_reply(fake_openai, kind):
    fake_openai.reply = Fault(kind)
    await failure(remote(fake_openai, timeout=0.2, retries=0), ModelTimeoutError)


async def test_a_server_that_is_down_stops_everything():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        llm = model(f"openai:fake@http://127.0.0.1:{closed.getsockname()[1]}/v1", api_key=KEY)
        raised = await failure(llm, UnreachableError)
    assert raised.fatal and "(Connection refused); start the server" in str(raised)


async def test_https_needs_a_trusted_certificate(monkeypatch, tmp_path, request):
    def serving(authority):
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert("127.0.0.1").configure_cert(context)
        return FakeOpenAI(tls=context)

    trusted = trustme.CA()
    trusted.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    _tls.cache_clear()
    request.addfinalizer(_tls.cache_clear)
    with serving(trusted) as known, serving(trustme.CA()) as stranger:
        assert (await remote(known).complete("Hi", stream=Pieces())).text == "This is a reply."
        with pytest.raises(UnreachableError, match="certificate"):
            await remote(stranger).complete("Hi")
    assert not stranger.requests


async def test_secrets_in_headers_and_the_address_are_hidden_too(fake_openai):
    fake_openai.script(error(400, "saw header-secret and query-secret"))
    url = fake_openai.url + "?code=query-secret"
    llm = remote(fake_openai, base_url=url, headers={"api-key": "header-secret"})
    assert "secret" not in str(await failure(llm, ModelError)) + repr(llm) + repr(llm.endpoint)
    assert fake_openai.paths == ["/v1/chat/completions?code=query-secret"]


async def test_a_key_with_a_stray_character_is_not_shown(fake_openai):
    await failure(remote(fake_openai, api_key=f"{KEY}\u201d"), AuthError)


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        (Raw({"status": "failed", "error": {"code": "server_error"}, "output": []}), ServerError),
        (Raw({"status": "in_progress", "output": []}), BadResponseError),
        (Raw([{"type": "response.output_text.delta", "delta": "Half"}]), BadResponseError),
        (Raw([{"type": "error", "code": "insufficient_quota", "message": KEY}]), QuotaError),
        (Raw([{"type": "response.failed", "response": {"status": "failed"}}]), ServerError),
    ],
)
async def test_a_response_can_fail_inside_a_200(fake_openai, fault, kind):
    fake_openai.reply = fault
    await failure(remote(fake_openai, api="responses", retries=0), kind)


def whole(message, **more):
    return Raw({"choices": [{"message": message, "finish_reason": None}], **more})


def call(**fields):
    return chunk(tool_calls=[fields])


@pytest.mark.parametrize(
    ("odd", "text", "calls"),
    [
        (whole({"content": "Hi", "tool_calls": []}, usage={"prompt_tokens": -1}), "Hi", []),
        (whole({"content": [{"type": "text", "text": "Hi"}]}, usage=None), "Hi", []),
        (whole({"content": "Hi", "reasoning_content": "hm"}, id=7), "Hi", []),
        (whole({"function_call": {"name": "f", "arguments": {"a": 1}}}), "", [("f", '{"a": 1}')]),
        (Raw([{"choices": []}, {"choices": [{}]}, chunk("stop", content="Hi")]), "Hi", []),
        (Fault("break", [chunk("stop", content="Hi"), "[DONE]"]), "Hi", []),
        (Fault("drip", [chunk("stop", content="Hi"), "[DONE]"]), "Hi", []),
        (
            Raw(
                [
                    call(index=0, id="a", function={"name": "f", "arguments": "{"}),
                    call(index=0, function={"arguments": "}"}),
                    call(index=0, id="b", function={"name": "g", "arguments": "{}"}),
                    chunk("tool_calls"),
                ]
            ),
            "",
            [("f", "{}"), ("g", "{}")],
        ),
    ],
)
async def test_an_odd_but_whole_reply_is_read(fake_openai, odd, text, calls):
    fake_openai.script(odd)
    pieces = Pieces()
    reply = await remote(fake_openai, retries=0).complete("Hi", stream=pieces)
    assert reply.text == "".join(pieces) == text
    assert [(one.name, one.arguments) for one in reply.tool_calls] == calls
    assert reply.estimated and reply.input_tokens > 0 and reply.output_tokens > 0


async def test_a_blocked_prompt_is_a_refusal(fake_openai):
    fake_openai.script(error(400, "filtered", code="content_filter"))
    assert (await remote(fake_openai, "azure:fake").complete("Hi")).finish == "refusal"


async def test_a_retried_stream_takes_back_its_text(fake_openai):
    fake_openai.script(Fault("break", [HALF]), "All of it.")
    shown = ""
    async with asking(remote(fake_openai)).stream("Hi") as run:
        async for event in run:
            if hasattr(event, "restart"):
                shown = ("" if event.restart else shown) + event.text
    assert shown == run.result.output.text == "All of it."


async def test_a_function_is_never_shown_the_same_text_twice(fake_openai):
    fake_openai.script(Fault("break", [HALF]))
    pieces = Pieces()
    await failure(remote(fake_openai), ServerError, stream=pieces)
    assert pieces == ["Half "]


@pytest.mark.parametrize("fault", ["bad key", "no quota by code"])
async def test_a_bad_key_or_an_empty_quota_stops_a_batch(fake_openai, tmp_path, fault):
    fake_openai.reply = FINAL[fault][0]
    flow, journal = asking(remote(fake_openai)), str(tmp_path / "runs.db")
    with pytest.raises(Exception, match="HTTP 4"):
        async with flow.batch(["Hi"] * 500, window=4, journal=journal) as items:
            async for item in items:
                assert item.error
    assert len(fake_openai.requests) <= 8
    assert not any(
        KEY.encode() in file.read_bytes() for file in tmp_path.iterdir() if file.is_file()
    )
