"""The environment: it alone holds the task, and tells each agent only what that agent may see."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

from orchestrator import DROP, Context, InputError, Trail, storable
from orchestrator.graphs.sotopia.actions import Move, Moves, observed, visible_moves
from orchestrator.graphs.sotopia.episode import Episode
from orchestrator.graphs.sotopia.players import Mishap, Observation
from orchestrator.graphs.sotopia.profiles import Task


@storable
@dataclass(frozen=True, slots=True)
class Line:
    """A move that everyone has seen. The run emits one for each, as its turn closes."""

    name: str
    move: Move

    def spoken(self) -> tuple[str, str]:
        action = self.move.action
        return self.name, action.argument if action.action_type == "speak" else action.text


@storable
@dataclass(frozen=True, slots=True)
class Scene:
    """The environment's private state."""

    history: Trail[Episode | Moves]
    """The episode as it arrived, then each turn since: a trail, so a journal stores each once."""
    seen: tuple[Trail[str], ...]
    """For each seat, its private context and then the text of each turn."""
    replies: tuple[Move | Mishap, ...] = ()
    """What has come in for the open turn. Nobody sees it until the turn closes."""

    @classmethod
    def of(cls, episode: Episode) -> Scene:
        names = episode.task.names
        past = [observed(index, moves, names) for index, moves in enumerate(episode.turns)]
        return cls(Trail(episode), tuple(Trail.of([view.text, *past]) for view in episode.views))

    def after(self, moves: Moves, names: Sequence[str]) -> Scene:
        text = observed(len(self.seen[0]) - 1, moves, names)
        return Scene(self.history.add(moves), tuple(seen.add(text) for seen in self.seen))

    @property
    def episode(self) -> Episode:
        first, *later = self.history
        opening = cast(Episode, first)
        return opening.changed(turns=(*opening.turns, *later))


def seat_name(seat: int) -> str:
    return f"agent_{seat}"


@dataclass(frozen=True)
class Environment:
    """An actor that takes a task and then the agents' moves, and gives the finished episode."""

    players: tuple[str, ...]
    name = "environment"

    async def __call__(
        self, scene: Scene | None, message: Task | Episode | Move | Mishap, ctx: Context
    ) -> tuple[Scene, object]:
        if isinstance(message, Task | Episode):
            return self._open_turn(Scene.of(self._admit(message)), ctx)
        assert scene is not None
        episode, replies = scene.episode, (*scene.replies, message)
        if len(replies) < len(self._on_turn(episode)):
            return replace(scene, replies=replies), DROP

        replies = tuple(sorted(replies, key=lambda reply: reply.seat))
        for reply in replies:
            if isinstance(reply, Mishap):
                who = f"{episode.task.names[reply.seat]} ({episode.players[reply.seat]})"
                return scene, episode.changed(failure=f"{who} could not act: {reply.reason}")
        moves = cast(Moves, replies)
        for move in visible_moves(moves):
            ctx.emit(Line(episode.task.names[move.seat], move))
        return self._open_turn(scene.after(moves, episode.task.names), ctx)

    def _admit(self, message: Task | Episode) -> Episode:
        episode = Episode(task=message, id=message.id) if isinstance(message, Task) else message
        if (seats := len(episode.task.characters)) != len(self.players):
            raise InputError(
                f"the task has {seats} characters, and the graph has {len(self.players)} players"
            )
        return episode.reopened().changed(players=episode.players or self.players)

    def _open_turn(self, scene: Scene, ctx: Context) -> tuple[Scene, object]:
        episode = scene.episode
        if endings := episode.rules.endings(episode.turns, len(self.players)):
            return scene, episode.changed(endings=endings)
        for seat in self._on_turn(episode):
            name, allowed = episode.task.names[seat], episode.rules.actions
            acted = sum(move.seat == seat for moves in episode.turns for move in moves)
            # All that ever travels to an agent.
            ctx.send(seat_name(seat), Observation(seat, name, scene.seen[seat], allowed, acted))
        return scene, DROP

    def _on_turn(self, episode: Episode) -> list[int]:
        return episode.rules.on_turn(episode.id, episode.turns, len(self.players))
