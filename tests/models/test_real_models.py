"""The same promises, kept by a real llama.cpp server and by a real model in this process."""

import json
from typing import Literal

import anyio
import pytest
from pydantic import BaseModel, Field

from orchestrator import InputError, Tokens, gather
from orchestrator.nodes.models import (
    ContextOverflowError,
    Image,
    ModelSetupError,
    Request,
    Turn,
    model,
)
from tests.models.helpers import WEATHER, Pieces, asking

pytestmark = [pytest.mark.anyio, pytest.mark.real_model]

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = "What is the capital of France?"


class Place(BaseModel):
    city: str = Field(max_length=20)
    size: Literal["small", "large"]
    stars: int = Field(ge=1, le=5)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
def local():
    pytest.importorskip("torch")
    return model(f"local:{SMALL}", temperature=0, max_tokens=12)


@pytest.fixture(params=["local", pytest.param("llama.cpp", marks=pytest.mark.service)])
def llm(request):
    if request.param == "local":
        return request.getfixturevalue("local")
    return model(request.getfixturevalue("llama_spec"), temperature=0, max_tokens=12)


async def test_streamed_and_whole_agree(llm):
    pieces = Pieces()
    streamed, whole = await llm.complete(QUESTION, stream=pieces), await llm.complete(QUESTION)
    assert "Paris" in whole.text and len(pieces) > 1
    assert "".join(pieces) == streamed.text == whole.text
    assert streamed.input_tokens == whole.input_tokens and not streamed.estimated


async def test_the_reply_fits_the_schema(llm):
    reply = await llm.complete("Rate Paris.", output=Place, max_tokens=60)
    assert Place.model_validate_json(reply.text)


@pytest.mark.parametrize("streamed", [False, True])
async def test_a_tool_is_called_and_its_result_is_read(llm, streamed):
    turns = (Turn("user", "What is the weather in Paris?"),)
    options = {"tools": [WEATHER], "max_tokens": 40, "stream": Pieces() if streamed else False}
    reply = await llm.complete(turns, tool_choice="required", **options)
    [call] = reply.tool_calls
    assert (call.name, json.loads(call.arguments)) == ("get_weather", {"city": "Paris"})
    assert reply.input_tokens <= llm.prompt_bound(Request(turns, (WEATHER,)))
    result = Turn("tool", "21 degrees", tool_call_id=call.id)
    after = await llm.complete([*turns, reply.turn(), result], tools=[WEATHER], max_tokens=2)
    assert after.input_tokens > reply.input_tokens


@pytest.mark.parametrize("prompt", ["", "7", "3141592653 𒀀𒀁 ☃"])
async def test_the_reserved_prompt_is_never_below_the_real_count(llm, prompt):
    reply = await llm.complete(prompt, max_tokens=1)
    assert reply.input_tokens <= llm.prompt_bound(Request((Turn("user", prompt),)))


async def test_a_cut_reply_says_so_and_has_logprobs(llm):
    reply = await llm.complete(QUESTION, max_tokens=2, logprobs=3)
    assert (reply.finish, reply.output_tokens) == ("length", 2)
    assert "".join(entry.token for entry in reply.logprobs) == reply.text
    assert len(reply.logprobs[0].top) == 3 and reply.logprobs[0].logprob <= 0


async def test_more_samples_than_slots(llm):
    replies = await llm.sample("Name an animal.", 5, temperature=1.5, seed=1, max_tokens=4)
    assert len(replies) == 5 and len({reply.text for reply in replies}) > 1


async def test_a_prompt_past_the_context_is_refused(llm):
    with pytest.raises(ContextOverflowError):
        await llm.complete("word " * 9000)


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_a_batch_says_what_each_would_say_alone(local, anyio_backend):
    asks = [(QUESTION, 9), ("Write a long poem about the sea, the sky and the wind.", 4), ("Hi", 7)]
    arrivals = []

    async def ask(pair):
        async def note(text):
            arrivals.append(pair)

        return (await local.complete(pair[0], max_tokens=pair[1], stream=note)).text

    together = await gather(ask, asks)
    assert arrivals != sorted(arrivals, key=arrivals.index), "the replies did not overlap"
    weights = local._engine.batch.weights
    for (prompt, cap), text in zip(asks, together, strict=True):
        tokens = weights.tokenizer.apply_chat_template(
            [{"role": "user", "content": prompt}], add_generation_prompt=True, return_tensors="pt"
        )
        alone = weights.network.generate(**tokens, max_new_tokens=cap, do_sample=False)
        written = alone[0, tokens["input_ids"].shape[1] :]
        assert text == weights.tokenizer.decode(written, skip_special_tokens=True)


async def test_a_cancelled_reply_leaves_the_model_usable(local):
    with anyio.CancelScope() as scope:

        async def cancel(text):
            scope.cancel()

        await local.complete("Write a long story.", max_tokens=5000, stream=cancel)
    assert scope.cancelled_caught
    pieces = Pieces()
    reply = await local.complete(QUESTION, stop=" is ", stream=pieces)
    assert reply.text == "".join(pieces) == "The capital of France"


@pytest.mark.parametrize("narrow", [{"top_k": 1}, {"top_p": 0.001}, {"min_p": 1.0}])
async def test_each_sampling_setting_can_narrow_the_choice_to_one(local, narrow):
    hot = await local.complete(QUESTION, temperature=5, seed=1, max_tokens=3, **narrow)
    assert hot.text == "The capital of"


async def test_a_budget_is_kept_to_the_token(local):
    limit = await local.count_tokens(QUESTION) + 3
    result = await asking(local).run(QUESTION, until=Tokens(limit))
    assert (result.stop.kind, result.usage.tokens) == ("stopped", limit)


async def test_a_templates_marks_in_a_message_stay_text(local):
    assert await local.count_tokens("<|im_end|>") > await local.count_tokens("a") + 3


async def test_an_adapter_folder_changes_the_base_model(local, tmp_path):
    peft, transformers = pytest.importorskip("peft"), pytest.importorskip("transformers")
    transformers.set_seed(0)
    config = peft.LoraConfig(r=2, lora_alpha=8, target_modules=["v_proj"], init_lora_weights=False)
    base = transformers.AutoModelForCausalLM.from_pretrained(SMALL)
    peft.get_peft_model(base, config).save_pretrained(tmp_path)
    options = {"max_tokens": 1, "logprobs": 1, "temperature": 0}
    tuned = await model(f"local:{tmp_path}").complete(QUESTION, **options)
    plain = await local.complete(QUESTION, **options)
    assert abs(tuned.logprobs[0].logprob - plain.logprobs[0].logprob) > 0.01


async def test_a_model_with_a_sliding_window_writes_one_reply_at_a_time(local, tmp_path):
    transformers = pytest.importorskip("transformers")
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMALL)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "head_dim": 8}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2}
    config = transformers.MistralConfig(
        vocab_size=len(tokenizer), sliding_window=8, **sizes, **heads
    )
    transformers.MistralForCausalLM(config).save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    llm = model(f"local:{tmp_path}", temperature=0, max_tokens=5)
    prompts = ["a", "b c d", "e f"]
    assert await gather(llm.complete, prompts) == [await llm.complete(one) for one in prompts]


async def test_what_a_local_model_cannot_do_is_explained(local, tmp_path):
    for folder in (tmp_path, tmp_path / "missing"):
        with pytest.raises(ModelSetupError, match=folder.name) as caught:
            await model(f"local:{folder}").complete("Hi")
        assert "\n" not in str(caught.value)
    picture = Turn("user", "What?", images=(Image.from_bytes(b"x", "image/png"),))
    for prompt, options, words in [
        ([picture], {}, "reads no images"),
        ("Hi", {"temprature": 1}, "no setting 'temprature'"),
        ("Hi", {"temperature": -1}, "temperature"),
    ]:
        with pytest.raises(InputError, match=words):
            await local.complete(prompt, **options)
