"""Conversations and solved problems as data: ours, the published formats, and for fine-tuning."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import replace
from typing import Any, Self

from pydantic import AliasChoices, BaseModel, Field, field_validator, model_validator

from orchestrator import Result
from orchestrator.graphs.camel import protocol
from orchestrator.graphs.camel.rules import FAILURE_MODES, Flaw, RoleType, Termination
from orchestrator.graphs.camel.state import PLANNER, SPECIFIER, CriticChoice, MessageNotes, RolePlay
from orchestrator.nodes import Reply

_MESSAGE_KEY = re.compile(r"message_(\d{1,9})")
_ROLE_SUFFIX = re.compile(r"_RoleType\.(ASSISTANT|USER)$")
_SPEAKERS = {"user": "human", "assistant": "gpt"}

ChatTurns = list[dict[str, str]]


class Utterance(BaseModel):
    """One agent's message. `index` counts from 1."""

    index: int
    role_type: RoleType
    role_name: str
    content: str
    flags: list[Flaw] = []
    tokens: int = 0
    choice: CriticChoice | None = None


class Conversation(BaseModel):
    """A role-play with every message. `calls` and `tokens` are None where they are not known."""

    id: str | None = None
    assistant: str
    user: str
    code: bool = False
    original_task: str
    specified_task: str
    plan: str | None = None
    messages: list[Utterance]
    termination_reason: Termination
    solution: str | None = None
    calls: int | None = None
    tokens: int | None = None

    @classmethod
    def of(cls, play: RolePlay, id: str | None = None) -> Self:
        """A role-play that has no ending yet counts as stopped."""
        messages = [
            Utterance(
                index=index,
                role_type=RoleType(message.sender),
                role_name=play.role(RoleType(message.sender)),
                content=message.text,
                flags=message.data.flags,
                tokens=message.data.tokens,
                choice=message.data.choice,
            )
            for index, message in enumerate(play.messages, 1)
        ]
        notes = [message.data for message in play.chat if message.data is not None]
        return cls(
            id=id,
            assistant=play.assistant,
            user=play.user,
            code=play.code,
            original_task=play.idea,
            specified_task=play.task,
            plan=play.plan,
            messages=messages,
            termination_reason=play.ending or Termination.STOPPED,
            solution=play.solution,
            calls=sum(note.calls for note in notes),
            tokens=sum(note.tokens for note in notes),
        )

    @classmethod
    def of_result(cls, result: Result[RolePlay]) -> Self:
        """The transcript so far, however the run ended."""
        play = result.last
        if play.ending is None and result.stop.kind in ("failed", "stalled"):
            play = play.end(Termination.ERROR)
        return cls.of(play)

    @classmethod
    def from_chat_record(cls, record: dict[str, Any]) -> Self:
        """Read a published chat record and flag its messages, or raise `ValueError`."""
        fields = {key.lower(): value for key, value in record.items()}
        numbered = {int(m[1]): fields[key] for key in fields if (m := _MESSAGE_KEY.fullmatch(key))}
        given = _ChatRecord(**{**fields, "messages": [numbered[n] for n in sorted(numbered)]})
        assistant, user = (_ROLE_SUFFIX.sub("", role) for role in (given.role_1, given.role_2))
        play = RolePlay.begin(given.original_task, assistant=assistant, user=user)
        play = play.say(SPECIFIER, Reply(given.specified_task))
        for message in given.messages:
            play = play.say(message.role_type, Reply(message.content))
        read = cls.of(play.end(given.termination_reason), given.id)
        return read.model_copy(update={"calls": None, "tokens": None})

    def role_play(self) -> RolePlay:
        """The finished role-play, for nodes such as the extractor. Its notes hold no costs."""
        free = MessageNotes()
        play = RolePlay.begin(self.original_task, assistant=self.assistant, user=self.user)
        play = replace(play, code=self.code).say(SPECIFIER, Reply(self.specified_task), free)
        if self.plan:
            play = play.say(PLANNER, Reply(self.plan), free)
        for message in self.messages:
            play = play.say(message.role_type, Reply(message.content), free)
        return play.end(self.termination_reason)

    @property
    def flags(self) -> Counter[Flaw]:
        """How many messages have each flag."""
        return Counter(flag for message in self.messages for flag in message.flags)

    @property
    def failure_modes(self) -> dict[str, int]:
        """How often each of the paper's failure modes was flagged."""
        flags = self.flags
        return {mode.value: flags[mode] for mode in FAILURE_MODES}

    @property
    def exported(self) -> list[Utterance]:
        """What the published format keeps: whole rounds with no flip, and the done token."""
        messages = self.messages
        if self.termination_reason is Termination.DONE:
            return messages
        flipped = self.termination_reason is Termination.ROLE_FLIP
        if flipped and messages and Flaw.ROLE_FLIP in messages[-1].flags:
            return messages[:-2]
        return messages[: len(messages) // 2 * 2]

    def chat_record(self) -> dict[str, Any]:
        """The published chat record. `role_1` is the assistant, but `message_1` is the user's."""
        messages = {
            f"message_{message.index}": {
                "role_type": message.role_type.name,
                "role_name": message.role_name,
                "content": message.content,
            }
            for message in self.exported
        }
        planned = {"planned_task": self.plan} if self.plan else {}
        ending = self.termination_reason.value
        tail = {"termination_reason": ending, "num_messages": len(messages)}
        return {**self._heading(), **planned, **messages, **tail}

    def instruction_records(self) -> list[dict[str, Any]]:
        """The published instruction records: one for each instruction that was answered."""
        return [
            {
                **self._heading(),
                "role_1_response": instruction.preface,
                "role_1_message_id": request.index,
                "instruction": instruction.text,
                "input": instruction.input,
                "output": protocol.solution(answer.content),
                "termination_reason": self.termination_reason.value,
            }
            for request, answer in self._rounds()
            if (instruction := protocol.read_instruction(request.content))
        ]

    def chat_turns(self) -> ChatTurns:
        """The rounds as `{"role", "content"}` turns, less the protocol tokens and empty rounds."""
        turns = []
        for request, answer in self._rounds():
            instruction = protocol.read_instruction(request.content)
            asked = instruction.with_input if instruction else request.content.strip()
            answered = protocol.solution(answer.content)
            if asked and answered:
                turns += _exchange(asked, answered)
        return turns

    def _rounds(self) -> list[tuple[Utterance, Utterance]]:
        messages = self.exported
        return list(zip(messages[::2], messages[1::2], strict=False))

    def _heading(self) -> dict[str, Any]:
        return {
            "role_1": f"{self.assistant}_RoleType.ASSISTANT",
            "role_2": f"{self.user}_RoleType.USER",
            "id": self.id,
            "original_task": self.original_task,
            "specified_task": self.specified_task,
        }


class SolvedProblem(BaseModel):
    """A record of the Math and Science sets. Nothing has checked the solution."""

    role_1: str
    topic: str = Field(validation_alias=AliasChoices("topic", "topic;"))
    sub_topic: str
    message_1: str
    message_2: str
    cut: bool = False
    """Whether a token cap cut the solution short."""

    def published_record(self) -> dict[str, str]:
        """Loaders of the published sets expect the semicolon."""
        fields = self.model_dump(exclude={"cut"})
        return {"topic;" if key == "topic" else key: value for key, value in fields.items()}

    def chat_turns(self) -> ChatTurns:
        """The problem and its solution as a chat, for fine-tuning."""
        return _exchange(self.message_1, self.message_2)


def training_record(id: str, turns: ChatTurns) -> dict[str, Any]:
    """`turns` in the format that the paper's fine-tuning reads."""
    said = [{"from": _SPEAKERS[turn["role"]], "value": turn["content"]} for turn in turns]
    return {"id": id, "conversations": said}


def _exchange(asked: str, answered: str) -> ChatTurns:
    return [{"role": "user", "content": asked}, {"role": "assistant", "content": answered}]


class _RecordedMessage(BaseModel):
    role_type: RoleType
    content: str

    @field_validator("role_type", mode="before")
    @classmethod
    def _any_spelling(cls, value: object) -> object:
        return value.lower().removeprefix("roletype.") if isinstance(value, str) else value


class _ChatRecord(BaseModel):
    id: str
    role_1: str
    role_2: str
    original_task: str
    specified_task: str
    termination_reason: Termination
    messages: list[_RecordedMessage]

    @model_validator(mode="after")
    def _take_turns(self) -> Self:
        for index, message in enumerate(self.messages):
            if message.role_type is not (due := list(RoleType)[index % 2]):
                raise ValueError(f"message_{index + 1} should be the {due}'s")
        return self
