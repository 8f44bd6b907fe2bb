import pytest

from orchestrator.nodes.models import ModelError, Reply, ToolCall
from orchestrator.nodes.testing import ScriptedModel
from tests.models.helpers import Pieces

pytestmark = pytest.mark.anyio


async def test_a_script_is_played_in_order_until_it_runs_out():
    call = ToolCall("1", "f", "{}")
    llm = ScriptedModel(["a b", {"x": 1}, call, Reply("no", finish="refusal"), KeyError("k")])
    replies = [await llm.complete("Hi") for _ in range(4)]
    assert [(reply.text, reply.finish) for reply in replies] == [
        ("a b", "stop"),
        ('{"x":1}', "stop"),
        ("", "tool_calls"),
        ("no", "refusal"),
    ]
    with pytest.raises(KeyError):
        await llm.complete("Hi")
    with pytest.raises(ModelError, match="no reply for call 6"):
        await llm.complete("Hi")


async def test_a_function_sees_the_turns_and_its_words_are_streamed_counted_and_capped():
    async def echo(turns):
        return turns[-1].text

    llm, pieces = ScriptedModel(echo), Pieces()
    reply = await llm.complete("one two three", max_tokens=2, seed=4, stream=pieces)
    assert (pieces, reply.finish) == (["one", " two"], "length")
    assert (reply.input_tokens, reply.output_tokens) == (3, 2)
    assert llm.requests[0].settings == {"seed": 4}
