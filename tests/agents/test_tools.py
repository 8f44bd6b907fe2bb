import asyncio
import functools
import threading
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Literal

import anyio
import pytest
from pydantic import BaseModel, Field

from orchestrator import Calls, Context, InputError, RunError, Says, node
from orchestrator.nodes import (
    Agent,
    Image,
    Reply,
    ToolCall,
    ToolError,
    ToolLoopError,
    group_chat,
    tool,
)
from orchestrator.nodes.models import AuthError
from orchestrator.nodes.testing import ScriptedModel
from tests.agents.helpers import assert_calls_are_answered, call, calls_then_echo
from tests.support.graphs import line

pytestmark = pytest.mark.anyio


class Seat(BaseModel):
    row: int


@dataclass
class Ticket:
    day: date
    row: int


def book(
    day: "date",
    seat: Seat,
    ctx: "NotImportedHere",  # noqa: F821
    cabin: Literal["coach", "first"] = "coach",
    bags: Annotated[int, Field(ge=0, description="Checked bags.")] = 0,
) -> Ticket:
    """Book a flight.

    Args:
        day: When to leave.
        bags: Overridden by the field.
    """
    return Ticket(day, seat.row)


async def add(a: int, b: int) -> int:
    return a + b


async def uses_of(tools, *calls, **options):
    llm = ScriptedModel([list(calls), "done"])
    result = await line(Agent("a", llm, tools=tools, **options)).run("task", deps="the deps")
    assert_calls_are_answered(llm.requests[-1].turns)
    return result.output.last.tool_uses


def test_the_schema_comes_from_the_signature_and_docstring():
    spec = tool(book).spec
    assert (spec.name, spec.description) == ("book", "Book a flight.")
    assert spec.parameters["required"] == ["day", "seat"]
    assert spec.parameters["properties"] == {
        "day": {"type": "string", "format": "date", "description": "When to leave."},
        "seat": {"$ref": "#/$defs/Seat"},
        "cabin": {"type": "string", "enum": ["coach", "first"], "default": "coach"},
        "bags": {"type": "integer", "minimum": 0, "default": 0, "description": "Checked bags."},
    }


async def test_arguments_arrive_typed_and_results_leave_as_json():
    [use] = await uses_of([book], call("book", day="2027-03-01", seat={"row": "4"}))
    assert (use.result, use.failed) == ('{"day": "2027-03-01", "row": 4}', False)


async def test_every_kind_of_callable_is_a_tool():
    class Shop:
        def price(self, json: str, _copy: int = Field(2, le=3)):
            return json * _copy

        async def __call__(self, context: Context, idempotency_key: str):
            return f"{context.deps} {bool(idempotency_key)}"

    def whoami(user: str, loud: bool):
        return user

    @tool(name="thread")
    def in_a_thread():
        return threading.current_thread() is not threading.main_thread()

    uses = await uses_of(
        [Shop().price, Shop(), functools.partial(whoami, user="ada"), in_a_thread],
        call("price", json="x"),
        call("Shop"),
        call("whoami", loud=True),
        call("thread"),
        call("whoami", loud=True, user="root"),
    )
    assert [use.result for use in uses[:4]] == ["xx", "the deps True", "ada", "true"]
    assert uses[4].failed
    assert in_a_thread() is False


def takes_lock(lock: threading.Thread): ...
def takes_rest(*rest: int): ...
def takes_unknown(value: "Unknown"): ...  # noqa: F821


@pytest.mark.parametrize(
    ("tools", "cause"),
    [
        ([takes_lock], "ctx.deps"),
        ([takes_rest], r"\*rest"),
        ([takes_unknown], "type of 'value'"),
        ([lambda: 1], "cannot name a tool"),
        ([add, add], "two tools named 'add'"),
        (["add"], "cannot be a tool"),
    ],
)
def test_a_wrong_tool_is_refused_when_the_agent_is_made(tools, cause):
    with pytest.raises(InputError, match=cause):
        Agent("a", ScriptedModel("x"), tools=tools)


async def test_500_calls_run_8_at_a_time_and_all_get_results():
    active = most = 0
    full = anyio.Event()

    async def double(n: int):
        nonlocal active, most
        active += 1
        most = max(most, active)
        if active == 8:
            full.set()
        await full.wait()
        active -= 1
        return n * 2

    uses = await uses_of([double], *(call("double", n=n) for n in range(500)))
    assert [use.result for use in uses] == [str(n * 2) for n in range(500)]
    assert most == 8


async def test_success_bad_arguments_and_cancellation_each_get_one_result():
    calls = [call("add", a=1, b=2), call("add", a="one", c=2), call("hang")]
    llm = ScriptedModel([calls, "done", "more"])
    hang = tool(lambda: anyio.sleep_forever(), name="hang", timeout_seconds=0.01)
    agent = Agent("a", llm, tools=[add, hang])
    await agent((await agent("task")).say("b", "Go on."))
    for request in llm.requests[1:]:
        assert_calls_are_answered(request.turns)
        results = {turn.tool_call_id: turn.text for turn in request.turns if turn.role == "tool"}
        good, bad, cancelled = (results.pop(made.id) for made in calls)
        assert (good, results) == ("3", {})
        assert all(part in bad for part in ("a: Input should be", "b: Field required", "c: Extra"))
        assert "cancelled" in cancelled


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_tool_whose_own_task_is_cancelled_gets_a_result():
    async def wait():
        future = asyncio.get_running_loop().create_future()
        future.cancel()
        await future

    first, second = await uses_of([wait, add], call("wait"), call("add", a=1, b=1))
    assert (first.failed, second.result) == (True, "2")


async def test_cancelling_the_run_cancels_its_tools():
    ended = []

    async def hang():
        scope.cancel()
        try:
            await anyio.sleep_forever()
        finally:
            ended.append(True)

    llm = ScriptedModel([call("hang"), "never"])
    with anyio.CancelScope() as scope:
        await line(Agent("a", llm, tools=[hang])).run("task")
    assert (scope.cancelled_caught, ended, len(llm.requests)) == (True, [True], 1)


async def test_every_mistake_of_the_models_goes_back_to_it():
    def divide(by: float):
        if by < 0:
            raise ToolError("use a positive number")
        return 1 / by

    uses = await uses_of(
        [divide],
        ToolCall("same", "divide", '{"by": '),
        ToolCall("same", "divide", "[1]"),
        ToolCall("", "divide", '{"by": NaN}'),
        ToolCall("deep", "divide", "[" * 100_000),
        call("math.multiply"),
        call("divide", by=0),
        call("divide", by=-1),
    )
    assert all(use.failed for use in uses)
    assert [use.arguments for use in uses[:4]] == ["{}"] * 4
    assert uses[4].name == "math_multiply"
    assert [use.result for use in uses[4:]] == [
        "Error: there is no tool 'math.multiply'. The tools are: divide.",
        "Error: ZeroDivisionError: float division by zero",
        "Error: use a positive number",
    ]


async def test_a_tool_that_keeps_failing_is_stopped_with_the_work_kept():
    def broken():
        raise OSError("down")

    llm = ScriptedModel(lambda turns: call("broken"))
    flow = line(Agent("a", ScriptedModel("draft")), Agent("b", llm, tools=[broken], max_rounds=3))
    with pytest.raises(RunError, match=r"'b'.*max_rounds=3.*broken, which failed") as caught:
        await flow.run("task")
    assert isinstance(caught.value.__cause__, ToolLoopError)
    assert len(caught.value.__cause__.rounds) == 3
    assert caught.value.result.last.last.text == "draft"
    assert caught.value.result.usage.calls == 5


async def test_odd_results_are_passed_on_and_a_cut_is_announced():
    class Opaque:
        def __str__(self):
            return "an opaque thing"

    image = Image.from_bytes(b"png", "image/png")
    values = [None, "", Opaque(), "x" * 200_010, image]
    llm = ScriptedModel([[call("give", index=i) for i in range(5)], "done"])
    await Agent("a", llm, tools=[tool(lambda index: values[index], name="give")])("task")
    *_, none, empty, opaque, long, _, pictures = llm.requests[-1].turns
    assert (none.text, empty.text) == ("Done.", '""')
    assert "opaque" in opaque.text.lower()
    assert long.text.endswith("[Cut: 10 more characters. Ask for less.]")
    assert (pictures.role, pictures.images) == ("user", (image,))


async def test_a_final_tool_ends_the_turn_only_when_it_succeeds():
    llm = ScriptedModel([call("add", a=1), call("add", a=1, b=2)])
    chat = await Agent("a", llm, tools=[tool(add, final=True)])("task")
    assert (chat.last.text, len(chat.last.rounds)) == ("3", 2)


async def test_the_providers_record_of_a_reply_goes_back_with_the_results():
    llm = ScriptedModel([Reply(tool_calls=(call("add", a=1, b=2),), payload="record"), "3"])
    await Agent("a", llm, tools=[add])("task")
    assert llm.requests[-1].turns[1].payload == "record"


async def test_an_agent_and_a_flow_are_tools_that_share_the_runs_usage():
    async def row_of(seat: Seat) -> int:
        return seat.row

    expert = Agent("the expert", ScriptedModel(lambda t: t[-1].text.upper()), description="Shouts.")
    seats = tool(line(row_of), name="seats", input=Seat)
    llm = ScriptedModel(
        calls_then_echo(call("the_expert", task="hi"), call("seats", task={"row": 3}))
    )
    result = await line(Agent("boss", llm, tools=[expert, seats])).run("task")
    assert (result.output.last.text, result.usage.calls) == ("HI | 3", 3)
    assert llm.requests[0].tools[0].description == "Shouts."


async def test_a_budget_spent_inside_a_tool_stops_the_run_and_is_no_tool_error():
    inner = group_chat([Agent("x", ScriptedModel("more"))], rounds=9, done=Says("NEVER"))
    llm = ScriptedModel(calls_then_echo(call("group_chat", task="talk")))
    result = await line(Agent("boss", llm, tools=[inner])).run("task", until=Calls(3))
    assert (result.stop.kind, result.usage.calls, len(llm.requests)) == ("stopped", 3, 1)


async def test_a_bad_key_inside_a_tool_fails_the_run():
    expert = Agent("expert", ScriptedModel([AuthError("the key is wrong")]))
    llm = ScriptedModel(calls_then_echo(call("expert", task="hi")))
    with pytest.raises(RunError, match="the key is wrong"):
        await line(Agent("boss", llm, tools=[expert])).run("task")
    assert len(llm.requests) == 1


async def test_a_retry_of_the_agent_does_not_repeat_its_tools():
    paid = []

    async def pay(amount: int):
        paid.append(amount)

    llm = ScriptedModel([call("pay", amount=5), "", call("pay", amount=5), "Paid."])
    result = await line(node(Agent("a", llm, tools=[pay]), retry=1)).run("task")
    assert (result.output.last.text, paid) == ("Paid.", [5])


async def test_a_scripted_call_may_give_its_arguments_as_a_dict():
    def double(number: int) -> int:
        return 2 * number

    llm = ScriptedModel([ToolCall("1", "double", {"number": 4}), "Eight."])
    chat = await Agent("a", llm, tools=[double])("Go")
    assert chat.last.tool_uses[0].result == "8"
