import json
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import Enum
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    HttpUrl,
    PrivateAttr,
    SecretStr,
    create_model,
    field_validator,
)

from orchestrator import JournalError, OrchestratorError, Retry, RunError, Steps, node, open_journal
from orchestrator.nodes import Chat
from tests.support.graphs import line, loop, step

pytestmark = pytest.mark.anyio
T = TypeVar("T")


class Colour(Enum):
    RED = "red"


class Point(NamedTuple):
    x: int
    y: int = 0


@dataclass(frozen=True)
class Shape:
    points: tuple[Point, ...]
    colour: Colour = Colour.RED


@dataclass(frozen=True)
class Circle(Shape):
    tags: list[str] = field(default_factory=list)


class Box(BaseModel, Generic[T]):
    content: T


class Order(BaseModel):
    model_config = ConfigDict(extra="allow")
    number: int = Field(alias="n")
    box: Box[Shape] | None = None
    link: HttpUrl | None = None
    _note: str = PrivateAttr("none")

    @field_validator("number")
    @classmethod
    def doubled(cls, number):
        return number * 2


async def stored_and_read(journal, value, types=(Order,)):
    flow = line(step("make", lambda _: value), step("pass"), types=types)
    stopped = await flow.run(None, journal=journal, until=Steps(1))
    return (await flow.resume(stopped.run_id, journal=journal, until=Steps(2))).output


keys = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(allow_nan=False),
    st.binary(),
    st.uuids(),
    st.text(st.characters(), max_size=90),
    st.sampled_from(["$text", "$object", "\ud800\0"]),
    st.datetimes(timezones=st.sampled_from([None, UTC])),
    st.dates(),
    st.times(),
    st.timedeltas(),
    st.decimals(allow_nan=False),
    st.fractions(),
)
values = st.recursive(
    keys,
    lambda inner: (
        st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(keys, inner) | st.sets(keys)
    ),
    max_leaves=12,
)


@settings(max_examples=60)
@given(value=values)
async def test_plain_values_come_back_equal_and_of_their_type(journal, value):
    back = await stored_and_read(journal, value)

    assert (back, type(back)) == (value, type(value))


async def test_declared_classes_come_back_as_they_were(journal):
    order = Order(
        n=1,
        box=Box[Shape](content=Circle((Point(1),), tags=["a"])),
        link="https://example.com/a",
        gift=True,
    )
    order._note = "private"
    collections = [
        Counter("aab"),
        OrderedDict(b=1),
        defaultdict(list, a=[1]),
        deque([1], 3),
        Path("a"),
        range(3),
    ]
    moment = datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris"))
    value = [order, Chat("task").say("a", "text", data=Shape(())), *collections]

    *back, then = await stored_and_read(journal, [*value, moment])

    assert back == value
    assert repr(back) == repr(value)
    assert repr(then) == repr(moment)


@dataclass
class Unnamed: ...


def holds_itself():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (object(), "would not come back equal"),
        ({"key": SecretStr("hunter2")}, "would not come back equal"),
        (print, "would not come back equal"),
        (Unnamed(), r"build\(types=\[Unnamed\]\)"),
        (holds_itself(), "contains itself"),
    ],
)
async def test_a_value_that_cannot_be_stored_fails_its_node_whatever_its_options(
    journal, value, cause
):
    log = []
    make = step("make", lambda _: value, log, retry=Retry(2), fallback=lambda *_: 0)

    with pytest.raises(RunError, match=f"node 'make' failed: its output cannot be stored.*{cause}"):
        await line(make, step("after", log=log)).run(0, journal=journal)
    assert log == ["make"]
    with pytest.raises(JournalError, match=f"input of 'line' cannot be stored.*{cause}"):
        await line(make).run(value, journal=journal)


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"size": (int, ...), "added": (int, 7)}, None),
        ({"size": (int | None, ...)}, None),
        ({"renamed": (int, 0)}, "no longer has the field 'size'"),
        ({"size": (int, ...), "added": (int, ...)}, "'added' has no default"),
        ({"size": (list[str], ...)}, "does not fit its new type"),
    ],
)
async def test_a_changed_model_is_read_or_refused_with_the_reason(journal, fields, problem):
    old, new = create_model("Doc", size=(int, ...)), create_model("Doc", **fields)
    await line(step("make", lambda _: old(size=3)), types=[old]).run(0, journal=journal, run_id="r")
    flow = line(step("make"), types=[new])

    if problem is None:
        assert (await flow.resume("r", journal=journal)).output == new(size=3)
    else:
        with pytest.raises(JournalError, match=f"Doc has changed.*{problem}"):
            await flow.resume("r", journal=journal)


@pytest.mark.parametrize("name", ["this", "this.s", "this:s", "os.system", "Path"])
async def test_nothing_is_imported_or_called_because_a_record_names_it(journal, database, name):
    flow = line(step("make", lambda _: Shape(())), types=[Shape])
    await flow.run(0, journal=journal, run_id="r")
    for row_id, body in database.sql("SELECT id, body FROM records"):
        edited = body.replace(b'"Shape"', json.dumps(name).encode())
        database.sql("UPDATE records SET body = ? WHERE id = ?", edited, row_id)

    with pytest.raises(JournalError, match="a class that the flow does not name"):
        await flow.resume("r", journal=journal)
    assert "this" not in sys.modules


async def test_each_message_is_stored_once(database):
    async def talk(chat):
        return chat.say("speaker", f"{len(chat):04}" * 250)

    async def stored_bytes(turns):
        await loop(talk, done=lambda chat: len(chat) > turns).run(
            Chat("go"), journal=database.location
        )
        return database.sql(
            "SELECT sum(coalesce(length(definitions), 0) + length(body)) FROM records"
        )[0][0]

    hundred = await stored_bytes(100)
    two_hundred = await stored_bytes(200) - hundred

    assert hundred < 1.5 * 100 * 1000
    assert 1.9 < two_hundred / hundred < 2.1


junk = st.recursive(
    st.none()
    | st.integers(-1, 3)
    | st.sampled_from(["", "1", "a", "step", "START", "END", "Shape"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["$text", "$trail", "$object", "$enum", "$set", "$range", "kind"]),
            inner,
            max_size=2,
        )
    ),
    max_leaves=4,
)


@settings(max_examples=100)
@given(row=st.integers(0, 6), field=st.integers(0, 99), junk=junk)
async def test_a_damaged_record_gives_a_result_or_one_of_our_errors(database, row, field, junk):
    async def draw(key):
        return Shape(())

    async def first(message, ctx):
        return await ctx.effect("draw", draw), await ctx.ask("Why?")

    flow = line(step("a"), node(first, name="b"), types=[Shape])
    async with open_journal(database.location) as journal:
        run_id = (await flow.run(Chat("x" * 99), journal=journal)).run_id
        rows = database.sql("SELECT id, body FROM records ORDER BY id DESC LIMIT 7")
        row_id, body = rows[row]
        record = json.loads(body)
        record[list(record)[field % len(record)]] = junk
        database.sql(
            "UPDATE records SET body = ? WHERE id = ?", json.dumps(record).encode(), row_id
        )

        for use in (
            lambda: journal.read(run_id),
            lambda: flow.replay(run_id, journal=journal),
            lambda: flow.fork(run_id, at=0, journal=journal),
            lambda: flow.resume(run_id, journal=journal),
        ):
            try:
                assert await use()
            except OrchestratorError as error:
                assert str(error)
