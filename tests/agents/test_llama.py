"""Agents on a real server and a real, very small model: these prove the plumbing, not quality."""

from typing import Literal

import pytest
from pydantic import BaseModel

from orchestrator import RunError
from orchestrator.events import TextDelta
from orchestrator.nodes import Agent, model
from tests.support.graphs import line

pytestmark = [pytest.mark.anyio, pytest.mark.service]


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def llm(llama_spec):
    return model(llama_spec, max_tokens=60, temperature=0)


class Weather(BaseModel):
    city: Literal["Lima", "Paris", "Tokyo"]
    degrees: int


def get_weather(city: str) -> str:
    """Get the current weather in a city."""
    return f"17 degrees in {city}"


async def test_a_tool_is_called_and_the_answer_streams(llm):
    flow = line(Agent("a", llm, tools=[get_weather]))
    async with flow.stream("What is the weather in Paris?") as run:
        pieces = [event.text async for event in run if isinstance(event, TextDelta)]
    said = run.result.output.last
    assert [use.result for use in said.tool_uses] == ["17 degrees in Paris"]
    assert "17" in said.text
    assert len(pieces) > 1
    assert "".join(pieces).endswith(said.text)


async def test_output_is_typed_with_and_without_tools(llm):
    for tools, task in [
        ([], "Paris has 17 degrees."),
        ([get_weather], "What is the weather in Paris?"),
    ]:
        result = await line(Agent("a", llm, tools=tools, output=Weather)).run(task)
        assert isinstance(result.output.last.data, Weather)


async def test_a_reply_that_the_server_cuts_is_no_answer(llm):
    with pytest.raises(RunError, match="cut off"):
        await line(Agent("a", llm, max_tokens=3)).run("Tell me a long story.")
