"""What followers get: every event once and in order, at a cost that does not grow."""

import gc
import json
import tracemalloc
from dataclasses import dataclass

import anyio
import pytest
from jsonschema import Draft202012Validator
from pydantic import BaseModel, Field, TypeAdapter

from orchestrator import END, START, Graph, Supervisor, events, node, to_plain
from orchestrator.nodes import Agent, Chat, recall
from orchestrator.nodes.testing import ScriptedModel
from tests.support.graphs import line
from tests.support.serving import everything, expand, is_a, of_type, read, texts

pytestmark = pytest.mark.anyio


async def chatter(count, ctx):
    for number in range(count):
        await ctx.emit([number, "x" * 200])
        await ctx.emit_text(f"{number} ")
    if ctx.deps is not None:
        await ctx.deps.wait()
    return count


async def test_a_client_may_reconnect_after_any_event(journal):
    async with Supervisor(line(chatter), journal=journal) as runs:
        run_id = await runs.start(4)
        hopping = []
        while not (rest := await runs.events(run_id, after=hopping and hopping[-1][0])).ended:
            hopping += await read(rest, until=lambda _: True)
        assert hopping == await everything(runs, run_id)
    ids = [id for id, _ in hopping]
    assert ids == sorted(set(ids))
    assert [event["value"][0] for event in of_type(hopping, "emitted")] == [0, 1, 2, 3]


async def test_a_client_that_fell_behind_gets_what_a_quick_one_got(journal):
    gate = anyio.Event()
    async with Supervisor(line(chatter), journal=journal, deps=lambda _: gate) as runs:
        run_id = await runs.start(600)
        slow, quick = await runs.events(run_id), await runs.events(run_id)
        behind = await read(slow, is_a("run_started"))
        ahead = await read(quick, is_a("text_delta", text="599 "))
        behind += await read(slow, is_a("text_delta", text="599 "))  # from the journal, mid-run
        gate.set()
        assert behind + await read(slow) == ahead + await read(quick)
    assert [event["value"][0] for event in of_type(behind, "emitted")] == list(range(600))
    assert texts(behind) == {"chatter": "".join(f"{number} " for number in range(600))}


async def test_clients_that_never_read_hold_no_events_and_do_not_hold_the_run(file):
    gate = anyio.Event()
    async with Supervisor(line(chatter), journal=file, deps=lambda _: gate) as runs:
        tracemalloc.start()
        try:
            run_id = await runs.start(3000)
            stuck = [(await runs.events(run_id)).sse() for _ in range(50)]
            async for delivery in await runs.events(run_id, only=["text_delta"]):
                if delivery.event.text == "2999 ":
                    break
            gc.collect()
            held = tracemalloc.take_snapshot().filter_traces(
                [tracemalloc.Filter(True, "*/service/*"), tracemalloc.Filter(True, "*/json/*")]
            )
        finally:
            tracemalloc.stop()
        gate.set()
        await runs.result(run_id)
        sent = sum([len(chunk) async for chunk in stuck[0]])
    assert sent > 1_500_000
    assert sum(stat.size for stat in held.statistics("filename")) < 400_000


async def test_a_client_catches_up_on_large_events_one_at_a_time(journal):
    async def shout(message, ctx):
        for _ in range(5):
            await ctx.emit("x" * 100_000)
        return message

    async with Supervisor(line(shout), journal=journal) as runs:
        await runs.result(await runs.start("tea", run_id="r"))
        chunks = [chunk async for chunk in (await runs.events("r")).sse()]
    assert [len(chunk) // 100_000 for chunk in chunks if b"emitted" in chunk] == [1] * 5
    assert b"run_finished" in chunks[-1]


async def test_sse_frames_hold_any_text_and_keep_a_quiet_stream_alive(file):
    nasty = "a\n\ndata: b\r\nid: 9\u2028\x85\0\ud800 é"
    gate = anyio.Event()

    async def say(message, ctx):
        await ctx.emit_text(nasty)
        ctx.emit({"text": nasty, "nan": float("nan"), "object": ctx.deps})
        await gate.wait()
        return nasty

    async with Supervisor(line(say), journal=file) as runs:
        run_id = await runs.start("")
        body = b""
        async for chunk in (await runs.events(run_id)).sse(keepalive_seconds=0.01):
            body += chunk
            if chunk.startswith(b":"):
                gate.set()
        stored = await everything(runs, run_id)
    frames = [frame.splitlines() for frame in body.decode().split("\n\n") if frame[:3] == "id:"]
    assert [(int(id[4:]), json.loads(data[6:])) for id, data in frames] == stored
    assert texts(stored) == {"say": nasty}
    assert of_type(stored, "emitted")[0]["value"] == {"text": nasty, "nan": "NaN", "object": None}
    assert stored[-1][1]["output"] == nasty


async def test_every_kind_of_event_fits_the_json_schema_and_reads_back(file):
    tries = []

    async def busy(chat, ctx):
        tries.append(ctx.emit(chat))
        if len(tries) == 1:
            raise ValueError("once")
        return await ctx.ask("Fine?", type=bool, payload={"a": 1})

    flow = line(Agent("writer", ScriptedModel(["Some words."])), node(busy, retry=1))
    async with Supervisor(flow, journal=file) as runs:
        run_id = await runs.start("Write.")
        [question] = (await runs.result(run_id)).stop.questions
        await runs.answer(run_id, {question.id: True})
        deliveries = [delivery async for delivery in await runs.events(run_id)]
        chosen = await everything(runs, run_id, only=["text_delta", "run_finished"])

    schema = TypeAdapter(events.Event).json_schema(mode="serialization")
    Draft202012Validator.check_schema(schema)
    validator = Draft202012Validator(schema)
    assert {it.type for it in deliveries} == set(schema["discriminator"]["mapping"])
    for delivery in deliveries:
        validator.validate(json.loads(delivery.data))
        assert delivery.event.model_dump(mode="json") == json.loads(delivery.data)
    assert not validator.is_valid({"type": "text_delta", "run_id": "r"})
    assert {event["type"] for _, event in chosen} == {"text_delta", "run_finished"}
    assert texts(chosen) == {"writer": "Some words."}


@dataclass(frozen=True)
class InDataclass:
    chat: Chat


class InModel(BaseModel):
    chat: Chat
    secret: str = Field("hidden", exclude=True)


@pytest.mark.parametrize("holder", [None, dict, InDataclass, InModel])
async def test_a_step_of_a_long_chat_costs_its_own_message_also_after_a_resume(file, holder):
    def chat_of(state):
        return state if holder is None else state["chat"] if holder is dict else state.chat

    async def talk(state, ctx):
        chat = chat_of(state)
        if len(chat) == 100:
            await ctx.ask("More?")
        chat = chat.say("talker", f"message {len(chat):03}")
        return chat if holder is None else holder(chat=chat)

    g = Graph("talk")
    g.edge(START, talk)
    g.edge(talk, END, when=lambda state: len(chat_of(state)) == 120)
    g.edge(talk, talk)
    async with Supervisor(g.build(types=[InDataclass, InModel]), journal=file) as runs:
        run_id = await runs.start(Chat("Talk.") if holder is None else holder(chat=Chat("Talk.")))
        [question] = (await runs.result(run_id)).stop.questions
        await runs.answer(run_id, {question.id: "yes"})
        seen = await everything(runs, run_id)
        whole = to_plain((await runs.result(run_id)).output)

    assert max(len(json.dumps(event)) for _, event in seen) < 800
    trails = {}
    outputs = [expand(event["output"], trails) for _, event in seen if event.get("output")]
    assert outputs[-1] == whole
    assert "hidden" not in json.dumps(seen)


async def test_a_turn_of_a_conversation_sends_only_its_own_messages(file):
    flow = line(recall, Agent("helper", ScriptedModel(lambda turns: f"reply {len(turns)}")))
    trails = {}
    async with Supervisor(flow, journal=file) as runs:
        for turn in range(4):
            run_id = await runs.start(f"question {turn}", conversation="c")
            outputs = [e["output"] for _, e in await everything(runs, run_id) if "output" in e]
            assert sum(len(output["items"]) for output in outputs) == 2
            last = [expand(output, trails) for output in outputs][-1]
        assert last == to_plain((await runs.result(run_id)).output)
        assert len(last) == 8


async def test_a_value_with_no_json_form_does_not_fail_the_run(file):
    async def knot(message, ctx):
        loop = []
        loop.append(loop)
        ctx.emit(loop)
        return message

    def in_a_thread(message, ctx):
        ctx.emit("from a thread")
        return message

    async with Supervisor(line(knot, in_a_thread), journal=file) as runs:
        seen = await everything(runs, await runs.start("tea"))
    values = [event["value"] for event in of_type(seen, "emitted")]
    assert values == ["<a list that has no JSON form>", "from a thread"]
    assert seen[-1][1]["output"] == "tea"


async def test_a_run_that_was_finished_without_a_supervisor_still_ends_its_streams(journal):
    async def confirm(message, ctx):
        return await ctx.ask("Sure?")

    flow = line(confirm)
    async with Supervisor(flow, journal=journal) as runs:
        run_id = await runs.start("tea")
        subscription = await runs.events(run_id)
        [question] = of_type(await read(subscription, is_a("run_finished")), "question_asked")
        await flow.resume(run_id, journal=journal, answers={question["id"]: "quite"})
        [(_, end)] = await read(subscription)
    assert (end["kind"], end["output"]) == ("completed", "quite")
