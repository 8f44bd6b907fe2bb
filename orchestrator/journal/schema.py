"""The fields of each kind of record, against which stored ones are checked as they are read."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal, NotRequired, TypeAlias

from pydantic import Field, TypeAdapter, ValidationError
from typing_extensions import TypedDict

from orchestrator.errors import JournalError
from orchestrator.journal.records import Record, from_bytes
from orchestrator.journal.store import Row
from orchestrator.runtime.result import StopKind

Value: TypeAlias = Any  # typed JSON
Limits: TypeAlias = dict[
    Literal["steps", "calls", "tokens", "cost", "seconds"], int | float | Literal["inf"]
]
Hex: TypeAlias = Annotated[str, Field(pattern="^[0-9a-f]+$")]


class Graph(TypedDict):
    name: str
    nodes: list[dict[str, str]]
    edges: list[dict[str, str]]


class Start(TypedDict):
    kind: Literal["start"]
    input: Value
    identity: str
    seed: str
    nonce: str
    graph: Graph
    limits: Limits
    previous: NotRequired[Value]
    forked: NotRequired[tuple[str, int]]
    conversation: NotRequired[str | None]


class Part(TypedDict):
    kind: Literal["part"]
    time: float
    limits: Limits
    uncapped: NotRequired[bool]
    span: NotRequired[tuple[Hex, Hex]]
    graph: NotRequired[Graph]


class Keyed(TypedDict):
    key: str


class Route(Keyed):
    kind: Literal["route"]
    node: str
    to: list[str]
    edge: int
    join: NotRequired[bool]
    input: NotRequired[str]


class Step(Keyed):
    kind: Literal["step"]
    node: str
    output: Value
    time: float
    seconds: float
    to: NotRequired[list[str]]
    edge: NotRequired[int]
    join: NotRequired[bool]
    sends: NotRequired[list[tuple[str, Value]]]
    state: NotRequired[Value]
    container: NotRequired[bool]


class Items(Keyed):
    kind: Literal["items"]
    inputs: list[str]


class Edit(Keyed):
    kind: Literal["edit"]
    message: Value


class Attempt(Keyed):
    kind: Literal["retry", "timeout"]
    attempt: int


class Fail(Keyed):
    kind: Literal["fail"]
    node: str
    error: str
    time: float


Error = TypedDict("Error", {"module": str, "class": str, "text": str, "attributes": dict[str, int]})


class Effect(Keyed):
    kind: Literal["effect"]
    id: str
    name: str
    result: NotRequired[Value]
    rejected: NotRequired[bool]
    error: NotRequired[Error]
    cancelled: NotRequired[bool]
    inner: NotRequired[bool]


class Spend(Keyed):
    kind: Literal["spend"]
    node: str
    model: str
    usage: dict[str, int | float] | None
    ticket: NotRequired[int]


class Question(TypedDict):
    id: str
    prompt: str
    schema: dict[str, Any]
    payload: Any
    node: str
    problem: str | None


class Asked(Keyed):
    kind: Literal["question"]
    question: Question


class Answer(TypedDict):
    kind: Literal["answer"]
    id: str
    answer: Any


class Stop(TypedDict):
    kind: StopKind
    reason: str
    node: str | None
    questions: list[Question]


class End(Keyed):
    kind: Literal["end"]
    stop: Stop
    steps: NotRequired[int]
    seconds: NotRequired[float]
    trace: NotRequired[str | None]
    last: NotRequired[Value]
    output: NotRequired[Value]
    announced: NotRequired[bool]


class Event(TypedDict):
    kind: Literal["event"]
    event: dict[str, Any]
    trails: NotRequired[list[str]]


AnyRecord: TypeAlias = (
    Start
    | Part
    | Route
    | Step
    | Items
    | Edit
    | Attempt
    | Fail
    | Effect
    | Spend
    | Asked
    | Answer
    | End
    | Event
)
_RECORD: TypeAdapter[Any] = TypeAdapter(Annotated[AnyRecord, Field(discriminator="kind")])


def read_records(rows: Iterable[Row]) -> list[Record]:
    records = []
    for position, (_, body) in enumerate(rows):
        try:
            records.append(_RECORD.validate_python(from_bytes(body)))
        except ValidationError as error:
            first = error.errors()[0]
            field = ".".join(map(str, first["loc"]))
            raise JournalError(f"record {position} is damaged: {field}: {first['msg']}") from None
    if records[0]["kind"] != "start":
        raise JournalError("record 0 is damaged: it is not the start of a run")
    return records
