"""Starting, answering, cancelling and draining runs."""

import asyncio
from contextvars import ContextVar
from dataclasses import dataclass

import anyio
import pytest

from orchestrator import (
    AnswerError,
    InputError,
    RunError,
    RunExistsError,
    Steps,
    Supervisor,
    UnavailableError,
    UnknownRunError,
    open_journal,
    parallel,
    tracing,
)
from tests.support.graphs import line
from tests.support.serving import everything, is_a, of_type, read, texts

pytestmark = pytest.mark.anyio


@dataclass(frozen=True)
class Order:
    item: str
    count: int = 1


async def order(item: str) -> Order:
    return Order(item)


async def confirm(message, ctx):
    return [message, await ctx.ask("Sure?", type=bool)]


async def wait(message, ctx):
    await ctx.emit_text("so far")
    await ctx.deps.wait()
    await ctx.emit_text(", and the rest")
    return message


async def first(supervisor, run_id, kind, **fields):
    return (await read(await supervisor.events(run_id), is_a(kind, **fields)))[-1][1]


async def test_a_result_has_the_flows_own_classes_and_a_state_is_json(journal):
    async with Supervisor(line(order), journal=journal) as runs:
        run_id = await runs.start("tea")
        assert (await runs.result(run_id)).output == Order("tea")
        state = (await runs.state(run_id)).model_dump(mode="json")
        assert (state["status"], state["output"]) == ("completed", {"item": "tea", "count": 1})


async def test_one_subscription_lasts_through_a_question(journal):
    async with Supervisor(line(confirm), journal=journal) as runs:
        run_id = await runs.start("tea")
        events = await runs.events(run_id)
        before = await read(events, is_a("run_finished", kind="suspended"))
        [question] = (await runs.state(run_id)).questions
        assert [asked["id"] for asked in of_type(before, "question_asked")] == [question.id]

        for wrong in ({question.id: "perhaps"}, {"nothing": True}, [True]):
            with pytest.raises(AnswerError):
                await runs.answer(run_id, wrong)
        assert (await runs.state(run_id)).status == "suspended"

        await runs.answer(run_id, {question.id: "yes"})
        after = await read(events)
        assert after[-1][1]["output"] == ["tea", True]
        await runs.answer(run_id, {question.id: True})  # a request that was sent twice
        with pytest.raises(AnswerError, match="another answer"):
            await runs.answer(run_id, {question.id: False})
        assert await everything(runs, run_id) == before + after


async def test_a_question_is_answered_while_another_branch_is_still_at_work(journal):
    gate = anyio.Event()
    flow = line(parallel(confirm, wait))
    async with Supervisor(flow, journal=journal, deps=lambda _: gate) as runs:
        run_id = await runs.start("tea")
        question = await first(runs, run_id, "question_asked")
        await runs.answer(run_id, {question["id"]: True})
        assert (await runs.state(run_id)).questions == []
        gate.set()
        assert (await runs.result(run_id)).output == (["tea", True], "tea")
        seen = await everything(runs, run_id)
        assert [event["kind"] for event in of_type(seen, "run_finished")] == ["completed"]


async def test_answers_to_two_questions_may_come_at_once(journal):
    async def count(message, ctx):
        return await ctx.ask("How many?", type=int)

    async with Supervisor(line(parallel(confirm, count)), journal=journal) as runs:
        run_id = await runs.start("tea")
        questions = (await runs.result(run_id)).stop.questions
        async with anyio.create_task_group() as callers:
            for question in questions:
                given = True if question.node == "confirm" else 3
                callers.start_soon(runs.answer, run_id, {question.id: given})
        assert (await runs.result(run_id)).output == (["tea", True], 3)


async def test_a_cancelled_run_stays_cancelled_and_its_deps_are_cleaned_up(journal):
    cleaned = []

    async def deps(run):
        try:
            yield anyio.Event()
        finally:
            await anyio.lowlevel.checkpoint()
            cleaned.append(run.run_id)

    async with Supervisor(line(wait), journal=journal, deps=deps) as runs:
        run_id = await runs.start("tea")
        await first(runs, run_id, "text_delta")
        await runs.cancel(run_id)
        await runs.cancel(run_id)
        assert cleaned == [run_id]
    async with Supervisor(line(wait), journal=journal, deps=deps) as runs:
        assert runs.running == 0
        [end] = of_type(await everything(runs, run_id), "run_finished")
        assert end["kind"] == (await runs.result(run_id)).stop.kind == "cancelled"


async def test_cancelling_a_suspended_run_ends_its_streams_and_refuses_late_answers(journal):
    async with Supervisor(line(confirm), journal=journal) as runs:
        run_id = await runs.start("tea")
        events = await runs.events(run_id)
        seen = await read(events, is_a("run_finished"))
        await runs.cancel(run_id)
        [(last_id, end)] = await read(events)
        assert (end["type"], end["kind"]) == ("run_finished", "cancelled")
        assert (await runs.events(run_id, after=last_id)).ended
        [question] = of_type(seen, "question_asked")
        with pytest.raises(AnswerError, match="cancelled"):
            await runs.answer(run_id, {question["id"]: True})


async def test_a_run_cancelled_as_it_starts_is_cancelled(journal):
    async with Supervisor(line(wait), journal=journal, deps=lambda _: anyio.Event()) as runs:
        run_id = await runs.start("tea")
        await runs.cancel(run_id)
        assert (await everything(runs, run_id))[-1][1]["kind"] == "cancelled"


async def test_the_cap_refuses_more_and_counts_no_suspended_run(file):
    gate = anyio.Event()
    async with Supervisor(
        line(wait, confirm), journal=file, deps=lambda _: gate, max_runs=2
    ) as runs:
        started = [await runs.start("a"), await runs.start("b")]
        with pytest.raises(UnavailableError, match="max_runs=2"):
            await runs.start("c", run_id="refused")
        with pytest.raises(UnknownRunError):
            await runs.info("refused")
        gate.set()
        for run_id in started:
            assert (await runs.result(run_id)).stop.kind == "suspended"
        await runs.start("c")


async def test_a_drain_lets_runs_finish_and_takes_no_new_ones(file):
    gate = anyio.Event()
    async with Supervisor(line(wait), journal=file, deps=lambda _: gate) as runs:
        run_id = await runs.start("tea")
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(runs.drain)
            await anyio.wait_all_tasks_blocked()
            with pytest.raises(UnavailableError, match="closing"):
                await runs.start("more")
            gate.set()
        assert (await runs.state(run_id)).output == "tea"


@pytest.mark.parametrize("leaving", ["drain", "error", "cancellation"])
async def test_a_run_that_is_cut_off_goes_on_under_the_next_supervisor(journal, leaving):
    done = []

    async def once(message):
        done.append(message)
        return message

    flow, gate, asked = line(once, wait), anyio.Event(), []

    def deps(run):
        asked.append(run.tags["user"])
        return gate

    with anyio.CancelScope() as host:
        try:
            async with Supervisor(flow, journal=journal, deps=deps, drain_seconds=0) as runs:
                run_id = await runs.start("tea", tags={"user": "ada"})
                events = await runs.events(run_id)
                before = await read(events, is_a("text_delta"))
                if leaving == "error":
                    raise KeyError
                if leaving == "cancellation":
                    host.cancel()
                    await anyio.sleep_forever()
        except KeyError:
            pass
    with pytest.raises(UnavailableError):
        await read(events)

    gate.set()
    async with Supervisor(flow, journal=journal, deps=deps) as runs:
        seen = before + await everything(runs, run_id, after=str(before[-1][0]))
        assert seen == await everything(runs, run_id)
    assert (done, asked) == (["tea"], ["ada", "ada"])
    assert texts(seen) == {"wait": "so far, and the rest"}
    assert [event["output"] for event in of_type(seen, "run_finished")] == ["tea"]
    assert (await flow.replay(run_id, journal=journal, deps=gate)).output == "tea"
    assert (
        await flow.fork(run_id, at=1, message="jam", journal=journal, deps=gate)
    ).output == "jam"


async def test_a_run_that_is_cut_off_again_and_again_fails(file):
    options = {"journal": file, "deps": lambda _: anyio.Event(), "drain_seconds": 0}
    last = None
    for attempt in range(5):
        async with Supervisor(line(wait), **options) as runs:
            if not attempt:
                await runs.start("tea", run_id="r")
            last = (await read(await runs.events("r", after=last), is_a("text_delta")))[-1][0]
    async with Supervisor(line(wait), **options) as runs:
        with pytest.raises(RunError, match="cut off 5 times"):
            await runs.result("r")


async def test_runs_that_no_supervisor_started_are_left_alone(database):
    flow = line(confirm)
    await flow.run("tea", journal=database.location, run_id="theirs")
    database.sql("UPDATE runs SET status = 'running'")
    async with Supervisor(flow, journal=database.location) as runs:
        assert runs.running == 0


async def test_a_failure_reaches_its_followers_and_the_run_can_be_resumed(journal, capsys):
    broken = {"node", "deps"}

    async def deps(run):
        if "deps" in broken:
            raise OSError("no database")

    async def fragile(message):
        if "node" in broken:
            raise ValueError("out of tea")
        return message

    async with Supervisor(line(fragile), journal=journal, deps=deps) as runs:
        run_id = await runs.start("tea")
        for part, cause in [("deps", "no database"), ("node", "out of tea")]:
            end = (await everything(runs, run_id))[-1][1]
            assert end["kind"] == "failed" and cause in end["reason"]
            with pytest.raises(RunError, match=cause):
                await runs.result(run_id)
            broken.remove(part)
            await runs.resume(run_id)
        assert (await runs.result(run_id)).output == "tea"


async def test_a_run_that_the_new_code_cannot_resume_fails_with_the_cause(file):
    options = {"journal": file, "deps": lambda _: anyio.Event(), "drain_seconds": 0}
    async with Supervisor(line(order, wait), **options) as runs:
        await first(runs, await runs.start("tea", run_id="r"), "text_delta")
    async with Supervisor(line(order, confirm), **options) as runs:
        end = (await everything(runs, "r"))[-1][1]
    assert end["kind"] == "failed" and "'wait'" in end["reason"]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_nodes_cancelled_error_harms_no_other_run(file, anyio_backend):
    async def touchy(message):
        if message == "bad":
            raise asyncio.CancelledError
        return message

    async with Supervisor(line(touchy), journal=file) as runs:
        with pytest.raises(RunError, match="had been cancelled"):
            await runs.result(await runs.start("bad"))
        assert (await runs.result(await runs.start("good"))).output == "good"


async def test_a_new_turn_waits_for_one_that_is_changing_hands(file):
    async def add(message, ctx):
        return f"{ctx.previous} {message}"

    flow, gate = line(wait, add), anyio.Event()
    options = {"journal": file, "deps": lambda _: gate}
    async with Supervisor(flow, **options) as old, Supervisor(flow, **options) as new:
        await first(old, await old.start("one", conversation="c"), "text_delta")
        await old.drain(0)
        gate.set()
        assert (await new.result(await new.start("two", conversation="c"))).output == "None one two"


async def test_until_holds_for_each_run(file):
    async with Supervisor(line(order, confirm), journal=file, until=Steps(1)) as runs:
        result = await runs.result(await runs.start("tea"))
    assert (result.stop.kind, result.last) == ("stopped", Order("tea"))


async def test_one_callers_deps_messages_and_context_never_reach_anothers_run(journal):
    request = ContextVar("request", default=None)
    all_here, arrived = anyio.Event(), []

    async def work(message, ctx):
        arrived.append(message)
        if len(arrived) == 30:
            all_here.set()
        await all_here.wait()
        await ctx.emit_text(f"{ctx.deps} {message}")
        return [message, ctx.deps, request.get(), await ctx.ask("Who?")]

    async def caller(user):
        request.set(user)
        run_id = await runs.start(f"from-{user}", tags={"user": user})
        question = await first(runs, run_id, "question_asked")
        await runs.answer(run_id, {question["id"]: user})
        seen = await everything(runs, run_id)
        assert seen[-1][1]["output"] == [f"from-{user}", f"key-{user}", None, user]
        assert texts(seen) == {"work": f"key-{user} from-{user}"}
        assert {event["run_id"] for _, event in seen} == {run_id}

    supervisor = Supervisor(line(work), journal=journal, deps=lambda run: f"key-{run.tags['user']}")
    async with supervisor as runs, anyio.create_task_group() as callers:
        for number in range(30):
            callers.start_soon(caller, f"user{number}")


async def test_the_callers_span_is_the_parent_also_after_an_answer(file):
    from opentelemetry import trace

    trace_id, span_id = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
    with tracing.record() as recording:
        tracer = trace.get_tracer("test")
        with tracer.start_as_current_span("server"):
            supervisor = await Supervisor(line(confirm), journal=file).__aenter__()
        given = await supervisor.start("a", traceparent=f"00-{trace_id}-{span_id}-01")
        [question] = (await supervisor.result(given)).stop.questions
        await supervisor.answer(given, {question.id: True})
        with tracer.start_as_current_span("request") as current:
            inherited = await supervisor.start("b", traceparent="nonsense")
        alone = await supervisor.start("c")
        await supervisor.__aexit__(None, None, None)

    def parents(run_id):
        return [
            span.parent and (span.context.trace_id, span.parent.span_id)
            for span in recording.spans
            if span.name == "invoke_workflow line"
            and span.attributes["orchestrator.run_id"] == run_id
        ]

    assert parents(given) == [(int(trace_id, 16), int(span_id, 16))] * 2
    assert parents(inherited) == [(current.context.trace_id, current.context.span_id)]
    assert parents(alone) == [None]


async def test_bad_requests_name_their_cause_and_not_the_journal(journal):
    async with (
        open_journal(journal) as shared,
        Supervisor(line(order), journal=shared) as runs,
        Supervisor(line(order, name="other"), journal=shared) as others,
    ):
        await runs.result(await runs.start("tea", run_id="r"))
        with pytest.raises(RunExistsError, match=r"^there is a run 'r' already$"):
            await runs.start("tea", run_id="r")
        for call in (others.info, others.events, others.state, others.result, others.cancel):
            for run_id in ("r", "none", "\0\ud800"):
                with pytest.raises(UnknownRunError, match=r"^there is no run"):
                    await call(run_id)
        for after in ("abc", "-1", "1.5", "²", "9" * 19, "9" * 5000, 1000):
            with pytest.raises(InputError, match="event"):
                await runs.events("r", after=after)
        for options in ({"tags": {"x": object()}}, {"tags": ["x"]}, {"run_id": ""}):
            with pytest.raises(InputError, match=next(iter(options))):
                await runs.start("tea", **options)
        with pytest.raises(InputError, match="text_delta"):
            await runs.events("r", only=["text"])
    with pytest.raises(UnavailableError, match="async with"):
        await runs.start("tea")
    with pytest.raises(InputError, match="function"):
        Supervisor(line(order), journal=journal, deps={"key": 1})
    with pytest.raises(InputError, match="must be async"):
        Supervisor(line(order), journal=journal, deps=lambda run: (yield))
