"""The nodes that prepare a role-play, speak in it, end it and sum it up."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from orchestrator import Context, gather
from orchestrator.graphs.camel import protocol, rules
from orchestrator.graphs.camel.rules import Flaw, RoleType, Termination
from orchestrator.graphs.camel.settings import TEMPERATURE, Settings
from orchestrator.graphs.camel.state import (
    EXTRACTOR,
    KICKOFF,
    PLANNER,
    SPECIFIER,
    MessageNotes,
    RolePlay,
)
from orchestrator.nodes import FlaggedReplyError, Message, Model, Reply, Turn, flag_of
from orchestrator.nodes.models import ContextOverflowError

_HEARD = frozenset({KICKOFF, *RoleType})


def require_words(reply: Reply) -> None:
    """Reject a refusal or an empty reply. One that a cap cut short is kept, and flagged."""
    flag = flag_of(reply)
    if flag is not None and not (flag == "length" and reply.text.strip()):
        raise FlaggedReplyError(flag, reply)


@dataclass(frozen=True)
class ModelNode:
    """A node that calls `model`."""

    model: Model
    settings: Settings

    operation = "invoke_agent"

    async def write(self, prompt: str | list[Turn], temperature: float = TEMPERATURE) -> Reply:
        return await self.model.complete(
            prompt, temperature=temperature, seed=self.settings.seed, accept=require_words
        )

    def render(self, name: str, play: RolePlay, **values: object) -> str:
        """A prompt that knows the roles."""
        return self.settings.prompts.render(
            name, assistant=play.assistant, user=play.user, code=play.code, **values
        )


class Specifier(ModelNode):
    """Sharpens the idea into a concrete task."""

    name = SPECIFIER

    async def __call__(self, play: RolePlay) -> RolePlay:
        prompt = self.render("specify", play, idea=play.idea, words=self.settings.words)
        return play.say(self.name, await self.write(prompt, self.settings.specifier_temperature))


class Planner(ModelNode):
    """Breaks the task into subtasks."""

    name = PLANNER

    async def __call__(self, play: RolePlay) -> RolePlay:
        prompt = self.settings.prompts.render("plan", task=play.task)
        return play.say(self.name, await self.write(prompt))


@dataclass(frozen=True)
class Kickoff:
    """Cues the user to begin. The assistant never sees the cue, and it is not counted."""

    settings: Settings

    name = KICKOFF

    async def __call__(self, play: RolePlay) -> RolePlay:
        cue = self.settings.prompts.render("kickoff")
        return replace(play, chat=play.chat.say(self.name, cue, to=RoleType.USER.value))


@dataclass(frozen=True)
class Speaker(ModelNode):
    """The AI user or the AI assistant. It speaks, or drafts proposals for the critic."""

    side: RoleType

    @property
    def name(self) -> str:
        return self.side.value

    async def __call__(self, play: RolePlay) -> RolePlay:
        settings, turns = self.settings, self.view(play)
        limit = settings.context_tokens
        if limit is not None and await self.model.count_tokens(turns) >= limit:
            return play.end(self.side.out_of_context)
        try:
            drafts = await self.model.sample(
                turns, settings.drafts, temperature=settings.agent_temperature, seed=settings.seed
            )
        except ContextOverflowError:
            return play.end(self.side.out_of_context)
        if settings.reviewed:
            return replace(play, proposals=tuple(drafts))
        return play.say(self.side, drafts[0])

    def view(self, play: RolePlay) -> list[Turn]:
        """Either side is the chat's "assistant" in its own view."""
        turns = [Turn("system", self.render(self.name, play, task=play.brief, done=protocol.DONE))]
        for message in play.chat:
            if message.sender in _HEARD and message.visible_to(self.name):
                # Some servers refuse an empty turn.
                text = message.text if message.text.strip() else "(no reply)"
                turns.append(Turn("assistant" if message.sender == self.name else "user", text))
        return turns


@dataclass(frozen=True)
class Gate:
    """Applies the end rules to the message that `side` has just sent."""

    settings: Settings
    side: RoleType

    @property
    def name(self) -> str:
        return f"{self.side} gate"

    async def __call__(self, play: RolePlay, ctx: Context) -> RolePlay:
        if play.ending is not None:
            return play
        flags = play.chat.last.data.flags
        if modes := [flag.replace("_", " ") for flag in flags if flag in rules.FAILURE_MODES]:
            ctx.emit(", ".join(modes))
        ending = self._ending(play.messages)
        return play if ending is None else play.end(ending)

    def _ending(self, messages: list[Message]) -> Termination | None:
        if self.side is RoleType.USER:
            if protocol.signals_done(messages[-1].text):
                return Termination.DONE
            recent = messages[::-2][: rules.MISSES_ALLOWED]
            if sum(Flaw.NO_INSTRUCTION in m.data.flags for m in recent) == rules.MISSES_ALLOWED:
                return Termination.NO_INSTRUCTION
        elif Flaw.ROLE_FLIP in messages[-1].data.flags:
            return Termination.ROLE_FLIP
        return Termination.MESSAGE_CAP if len(messages) >= self.settings.max_messages else None


class Extractor(ModelNode):
    """Rewrites the conversation as one standalone solution.

    A conversation that ended at the context limit cannot fit this prompt either, so it is rewritten
    in parts. If the assistant never spoke the solution is empty, since the model would only be
    solving the task by itself.
    """

    name = EXTRACTOR

    async def __call__(self, play: RolePlay) -> RolePlay:
        messages = play.messages
        rounds = list(zip(messages[::2], messages[1::2], strict=False))
        parts = await self._extract(play, rounds) if rounds else []
        cut = any(part.finish == "length" for part in parts)
        whole = Reply(
            "\n\n".join(p.text.strip() for p in parts), finish="length" if cut else "stop"
        )
        return play.say(self.name, whole, MessageNotes.paying_for(*parts))

    async def _extract(self, play: RolePlay, rounds: list[tuple[Message, Message]]) -> list[Reply]:
        transcript = flatten(play, [message for pair in rounds for message in pair])
        turns = [Turn("system", self.render("extract", play)), Turn("user", transcript)]
        try:
            return [await self.write(turns)]
        except ContextOverflowError:
            if len(rounds) == 1:
                raise
        halves = rounds[: len(rounds) // 2], rounds[len(rounds) // 2 :]
        first, second = await gather(lambda half: self._extract(play, half), halves)
        return first + second


def flatten(play: RolePlay, messages: Sequence[Message] | None = None) -> str:
    """The task, then each message under its side and role."""
    parts = [f"Task: {play.task}"]
    for message in play.messages if messages is None else messages:
        side = RoleType(message.sender)
        parts.append(f"{side.title()} ({play.role(side)}):\n{message.text}")
    return "\n\n".join(parts)
