import re
import threading

import anyio
import pytest
import trio

from orchestrator import (
    END,
    START,
    Graph,
    InputError,
    NoOutputError,
    Repeats,
    Retry,
    Says,
    Seconds,
    Signal,
    Steps,
    When,
    each,
    node,
)
from orchestrator.nodes import Chat
from tests.support.graphs import add_one, leaves_no_task, line, loop, step

pytestmark = pytest.mark.anyio


def speaker(name, *lines):
    async def speak(chat):
        return chat.say(name, lines[min(len(chat.by(name)), len(lines) - 1)])

    return node(speak, name=name)


def dialogue(first, second):
    g = Graph("dialogue")
    g.path(START, first, second)
    g.edge(second, first, max=5)
    g.edge(second, END)
    return g.build()


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("APPROVED", True),
        ("Verdict: APPROVED.", True),
        ("**Verdict:** *APPROVED*", True),
        ("Good work. APPROVED! Thanks.", True),
        ("Notes\r\n\r\n## **APPROVED**\r\nmore", True),
        ("- `APPROVED`", True),
        ("NOT APPROVED at first.\nAPPROVED", True),
        ("NOT APPROVED", False),
        ("Verdict: **NOT** APPROVED.", False),
        ("APPROVED?", False),
        ("APPROVED if you fix it", False),
        ("DISAPPROVED", False),
        ("NOT_APPROVED", False),
        ("APPROVED.txt", False),
        ("I would say APPROVED.", False),
    ],
)
async def test_a_phrase_counts_only_where_it_stands_alone(text, said):
    result = await line(step("judge", lambda _: text)).run(0, until=Says("APPROVED"))

    assert result.stop.kind == ("stopped" if said else "completed")


async def test_the_phrase_in_the_task_does_not_end_the_run():
    flow = line(step("pass"), dialogue(speaker("a", "hm"), speaker("b", "no", "FINISHED")))

    result = await flow.run(Chat("When you agree, reply: FINISHED"), until=Says("FINISHED"))

    assert (result.stop.kind, result.stop.node, result.steps) == ("stopped", "b", 5)
    assert "Says('FINISHED')" in result.stop.reason
    with pytest.raises(NoOutputError, match="stopped"):
        _ = result.output


async def test_says_by_speaker_and_by_pattern_and_from_both():
    a, b = speaker("a", "YES"), speaker("b", "score 3", "score 9", "YES")
    for until, length in (
        (Says("YES", by=b), 7),
        (Says(re.compile(r"score [5-9]")), 5),
        (Says("YES", by="a") & Says("YES", by="b"), 7),
        (Says("YES") & Steps(3), 4),
    ):
        assert len((await dialogue(a, b).run(Chat("go"), until=until)).last) == length


async def test_says_hears_a_body_under_into_on_an_edge():
    critic = node(
        speaker("critic", "no", "OK"),
        pick=lambda it: it["chat"],
        into=lambda it, chat: {"chat": chat},
    )

    assert (await loop(critic, done=Says("OK")).run({"chat": Chat("OK")})).steps == 2


async def test_repeats_sees_one_speaker_repeat_or_all_say_the_same():
    for flow, steps in (
        (dialogue(speaker("a", "1", "2", "3", "4"), speaker("b", "same")), 6),
        (dialogue(speaker("a", "bye"), speaker("b", "bye")), 3),
    ):
        assert (await flow.run(Chat("go"), until=Repeats(3))).steps == steps


async def test_steps_stops_only_when_one_more_would_start_and_lifts_the_cap():
    assert (await line(add_one).run(0, until=Steps(1))).output == 1
    result = await line(loop(add_one)).run(0, until=Steps(1500))

    assert (result.stop.kind, result.steps, result.last) == ("stopped", 1500, 0)


async def test_steps_counts_items_but_last_is_never_one():
    log = []
    flow = line(step("list", lambda n: [n] * 10), each(step("item", log=log)))

    result = await flow.run(1, until=Steps(4))

    assert (len(log), result.last) == (3, [1] * 10)


async def test_a_policy_holds_no_state_between_runs():
    until = When(lambda n: n >= 3) | Steps(10)

    assert [(await loop(add_one).run(start, until=until)).steps for start in (0, 0, -50)] == [
        3,
        3,
        10,
    ]


async def test_no_error_handling_sees_a_stop():
    seen, inner = [], loop(add_one)

    async def careful(number):
        try:
            return await inner.run(number, until=Steps(50))
        except Exception as error:
            seen.append(error)

    guarded = node(careful, retry=Retry(3), fallback=lambda _, error: seen.append(error))

    result = await line(each(guarded, errors="collect")).run([0, 0], until=Steps(9))

    assert (result.stop.kind, result.steps, seen) == ("stopped", 9, [])


async def test_a_nested_run_has_its_own_until():
    async def outer(number):
        return (await loop(add_one).run(number, until=Steps(4))).last

    result = await line(outer).run(0)

    assert (result.output, result.steps) == (4, 5)


def test_seconds_cancels_running_work():
    async def slow(number):
        await anyio.sleep(10)
        return number + 1

    async def main():
        async with leaves_no_task():
            result = await loop(slow).run(0, until=Seconds(35))
        assert (result.stop.kind, result.last, anyio.current_time()) == ("stopped", 3, 35)
        assert (await loop(slow, done=Seconds(15)).run(0)).output == 2

    trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))


async def test_a_signal_stops_the_run_from_another_thread():
    signal = Signal()

    async def wait(message):
        threading.Thread(target=signal.set).start()
        await anyio.sleep_forever()

    assert (await line(wait).run(0, until=signal)).stop.kind == "stopped"
    assert (await line(add_one).run(0, until=signal)).steps == 0
    signal.clear()
    assert (await line(add_one).run(0, until=signal)).output == 1


async def test_bad_policies_are_refused():
    for make in (
        lambda: Steps(-1),
        lambda: Says(" "),
        lambda: Repeats(1),
        lambda: Steps(1) or Steps(2),
    ):
        with pytest.raises(InputError):
            make()
    with pytest.raises(InputError, match="until= takes a policy"):
        await line(add_one).run(0, until=10)
