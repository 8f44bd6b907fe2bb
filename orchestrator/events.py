"""What `flow.stream` gives. Events are pydantic models, and `Event` has a JSON schema."""

from __future__ import annotations

import time as clock
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import BaseModel, ConfigDict, Field, PlainSerializer

from orchestrator.plain import to_plain
from orchestrator.runtime.result import StopKind

__all__ = [
    "Emitted",
    "Event",
    "NodeFailed",
    "NodeFinished",
    "NodeStarted",
    "QuestionAsked",
    "RunFinished",
    "RunStarted",
    "TextDelta",
]

Message: TypeAlias = Annotated[Any, PlainSerializer(to_plain, when_used="json")]


class RunEvent(BaseModel):
    model_config = ConfigDict(frozen=True, serialize_by_alias=True)

    run_id: str
    time: float = Field(default_factory=clock.time, description="Seconds since 1970.")


class NodeEvent(RunEvent):
    node: str
    activation: str = Field(description="The same for all events of one activation.")
    parent: str | None = Field(description="The activation that this one runs inside.")
    depth: int = Field(description="0 for the top graph's own nodes.")
    leaf: bool = Field(description="False for a container or a nested flow.")


class RunStarted(RunEvent):
    """The first event, also of a resumed run."""

    type: Literal["run_started"] = "run_started"
    flow: str


class NodeStarted(NodeEvent):
    """A node has got a message."""

    type: Literal["node_started"] = "node_started"


class NodeFinished(NodeEvent):
    """A node has returned. `targets` names where its messages went."""

    type: Literal["node_finished"] = "node_finished"
    output: Message
    targets: list[str]
    seconds: float


class NodeFailed(NodeEvent):
    """A try has failed. A retry or a fallback may follow."""

    type: Literal["node_failed"] = "node_failed"
    error: str
    retrying: bool


class Emitted(NodeEvent):
    """A node has called `ctx.emit`."""

    type: Literal["emitted"] = "emitted"
    value: Message


class TextDelta(NodeEvent):
    """A piece of a model's reply. With `restart`, the pieces before it are withdrawn."""

    type: Literal["text_delta"] = "text_delta"
    text: str
    restart: bool = False


class QuestionAsked(NodeEvent):
    """A node has called `ctx.ask`."""

    type: Literal["question_asked"] = "question_asked"
    id: str
    prompt: str
    answer_schema: dict[str, Any] = Field(alias="schema")
    payload: Any = None
    problem: str | None = None


class RunFinished(RunEvent):
    """The last event. `output` is None unless the run completed."""

    type: Literal["run_finished"] = "run_finished"
    kind: StopKind
    reason: str
    output: Message
    usage: dict[str, Any]


Event: TypeAlias = Annotated[
    RunStarted
    | NodeStarted
    | NodeFinished
    | NodeFailed
    | Emitted
    | TextDelta
    | QuestionAsked
    | RunFinished,
    Field(discriminator="type"),
]
"""Any event of a stream. Its `type` tells which."""
