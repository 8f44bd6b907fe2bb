"""SOTOPIA (Zhou et al., 2024): agents meet only through an environment, and a judge scores them.

START -> environment <-> agent_0, agent_1, ...
         environment  -> judge -> END
"""

from __future__ import annotations

from collections.abc import Sequence

from orchestrator import END, START, Context, Flow, Graph, InputError, Node, Retry, actor, node
from orchestrator.errors import describe
from orchestrator.graphs.sotopia.actions import Action, Move
from orchestrator.graphs.sotopia.environment import Environment, seat_name
from orchestrator.graphs.sotopia.episode import Episode
from orchestrator.graphs.sotopia.judge import Judge
from orchestrator.graphs.sotopia.players import Mishap, ModelPlayer, Observation, Player
from orchestrator.graphs.sotopia.profiles import Task
from orchestrator.nodes import FlaggedReplyError, Model

# A reply that is empty, refused or cut has nothing in it to repair, so it is asked for afresh.
_ASK_AGAIN = Retry(2, on=FlaggedReplyError, delay_seconds=0)


def sotopia(
    players: Sequence[Player | Model], judge: Judge | Model
) -> Flow[Task | Episode, Episode]:
    """The graph of one episode, with `players` in seat order.

    It takes a `Task`, or an `Episode` to set the rules or to play on from stored turns. An agent
    that cannot act gives an episode with a `failure`, and a judge that cannot score gives one
    whose judgement is `missing`. Only an error that would fail every run, such as a bad key, is
    raised.
    """
    if len(players) < 2:
        raise InputError("a scene needs at least two players")
    seated = [player if isinstance(player, Player) else ModelPlayer(player) for player in players]
    environment = actor(Environment(tuple(player.name for player in seated)), initial=None)
    agents = [_agent(seat, player) for seat, player in enumerate(seated)]
    evaluator = _judge(judge)

    g = Graph("sotopia", max_steps=None)  # the rules bound the turns
    g.edge(START, environment)
    for agent in agents:
        g.channel(environment, agent)  # its private observation
        g.edge(agent, environment, label="action")
    g.edge(environment, END, when=_failed, label="an agent failed")
    g.edge(environment, evaluator, label="episode over")
    g.edge(evaluator, END)
    return g.build()


def judging(judge: Judge | Model) -> Flow[Episode, Episode]:
    """The graph that judges a stored episode again, without playing it."""

    async def reopen(episode: Episode) -> Episode:
        return episode.reopened().changed(failure=episode.failure)

    evaluator = _judge(judge)

    g = Graph("sotopia-judge")
    g.edge(START, reopen)
    g.edge(reopen, END, when=_failed, label="an agent failed")
    g.path(reopen, evaluator, END)
    return g.build()


def _agent(seat: int, player: Player) -> Node:
    async def act(observation: Observation, ctx: Context) -> Move:
        action = await player.act(observation, ctx)
        if action.action_type not in observation.allowed:
            raise InputError(f"the action {action.action_type!r} is not allowed in this episode")
        return Move(seat, Action(action_type=action.action_type, argument=action.argument))

    def mishap(observation: Observation, error: BaseException) -> Mishap:
        return Mishap(seat, _reason(error))

    return node(act, name=seat_name(seat), retry=_ASK_AGAIN, fallback=mishap)


def _judge(judge: Judge | Model) -> Node:
    scorer = judge if isinstance(judge, Judge) else Judge(judge)

    def missing(episode: Episode, error: BaseException) -> Episode:
        return episode.changed(judge=scorer.model.name, missing=_reason(error))

    return node(scorer, name="judge", retry=_ASK_AGAIN, fallback=missing)


def _failed(episode: Episode) -> bool:
    return episode.failure is not None


def _reason(error: BaseException) -> str:
    if getattr(error, "fatal", False):
        raise error
    return describe(error)
