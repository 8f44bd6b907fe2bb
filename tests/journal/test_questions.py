from typing import Literal

import pytest
from pydantic import BaseModel, field_validator

from orchestrator import DROP, END, START, AnswerError, Graph, Retry, RunError, actor, each, node
from tests.support.graphs import line, step

pytestmark = pytest.mark.anyio


class Seat(BaseModel):
    row: int

    @field_validator("row")
    @classmethod
    def not_thirteen(cls, row):
        if row == 13:
            raise ValueError("there is no row 13")
        return row


async def how_many(item, ctx):
    return item, await ctx.ask("How many?", type=int, payload={"item": item})


async def choose(message, ctx):
    return await ctx.ask("Which seat?", type=Seat)


async def test_parallel_questions_have_stable_ids_and_each_gets_its_own_answer(journal):
    asked = (
        await line(each(how_many)).run(list("abc"), journal=journal, run_id="r")
    ).stop.questions
    again = (await line(each(how_many)).resume("r", journal=journal)).stop.questions
    assert set(again) == set(asked) and len({question.id for question in asked}) == 3

    for question in sorted(asked, key=lambda it: it.payload["item"], reverse=True):
        answers = {question.id: ord(question.payload["item"])}
        result = await line(each(how_many)).resume("r", journal=journal, answers=answers)

    assert result.output == [("a", 97), ("b", 98), ("c", 99)]


async def test_bad_answers_change_nothing_and_finished_work_is_not_repeated(journal, database):
    log = []
    flow = line(step("first", log=log), each(how_many))
    one, two = (await flow.run(["a", "b"], journal=journal, run_id="r")).stop.questions
    before = database.sql("SELECT count(*) FROM records")

    for answers in ([5], {None: 5}, {"unknown": 5}, {one.id: 5, two.id: "many"}, {one.id: True}):
        with pytest.raises(AnswerError):
            await flow.resume("r", journal=journal, answers=answers)
    assert database.sql("SELECT count(*) FROM records") == before

    for _ in range(2):  # a client may send its answer again
        result = await flow.resume("r", journal=journal, answers={one.id: 5})
        assert (result.stop.kind, result.stop.questions, log) == ("suspended", (two,), ["first"])
    with pytest.raises(AnswerError, match="another answer already"):
        await flow.resume("r", journal=journal, answers={one.id: 6})


async def test_an_answer_that_its_type_refuses_is_asked_for_again(journal):
    flow = line(choose, step("after"))
    [first] = (await flow.run(0, journal=journal, run_id="r")).stop.questions

    [second] = (
        await flow.resume("r", journal=journal, answers={first.id: {"row": 13}})
    ).stop.questions
    assert "no row 13" in second.problem
    await flow.resume("r", journal=journal, answers={second.id: Seat(row=2)})

    assert (await line(choose, step("after")).resume("r", journal=journal)).output == Seat(row=2)


async def test_an_answer_belongs_to_the_question_that_was_shown(journal):
    def flow(amount):
        async def pay(message, ctx):
            return await ctx.ask(f"Pay {amount}?", type=bool)

        return line(pay)

    [old] = (await flow(5).run(0, journal=journal, run_id="r")).stop.questions

    [new] = (await flow(500).resume("r", journal=journal, answers={old.id: True})).stop.questions

    assert new.prompt == "Pay 500?"


async def test_no_error_handling_sees_a_suspension(journal):
    seen, inner = [], line(choose, name="inner")

    async def careful(message):
        try:
            return (await inner.run(message)).output
        except Exception as error:
            seen.append(error)

    guarded = node(careful, retry=Retry(1), fallback=lambda _, error: seen.append(error))
    flow = line(each(guarded, errors="collect"))
    [question] = (await flow.run([0], journal=journal, run_id="r")).stop.questions

    result = await flow.resume("r", journal=journal, answers={question.id: {"row": 1}})

    assert (result.output, seen) == ([Seat(row=1)], [])


async def test_an_asking_actor_holds_its_mailbox(journal):
    async def clerk(answers, message, ctx):
        answers = [*answers, await ctx.ask(f"Number {len(answers)}?")]
        return answers, answers if len(answers) == 2 else DROP

    desk = actor(clerk, initial=[])
    g = Graph("desk")
    g.broadcast(START, [desk, desk])
    g.edge(desk, END)
    result = await g.build().run(0, journal=journal, run_id="r")

    for answer in "xy":
        [question] = result.stop.questions
        result = await g.build().resume("r", journal=journal, answers={question.id: answer})

    assert result.output == ["x", "y"]


async def test_a_callback_answers_at_once_in_words_and_is_told_what_was_wrong():
    async def pick(message, ctx):
        return await ctx.ask("Side?", type=Literal["left", "right"]), await ctx.ask("Sure?", bool)

    typed, problems = iter(["up", " Left", "Yes"]), []

    def person(question):
        problems.append(question.problem is not None)
        return next(typed)

    assert (await line(pick).run(0, ask=person)).output == ("left", True)
    assert problems == [False, True, False]
    with pytest.raises(RunError, match="is invalid"):
        await line(pick).run(0, ask=lambda question: "never right")
    with pytest.raises(RunError, match="pass ask= to answer at once, or journal="):
        await line(pick).run(0)
