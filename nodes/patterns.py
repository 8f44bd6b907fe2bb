"""Ready graphs for the usual ways in which agents work together. Each gives a `Flow`."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Literal, Protocol

from orchestrator import DROP, END, START, Context, Flow, Graph, actor, each, parallel, to_plain
from orchestrator.errors import InputError
from orchestrator.nodes.agent import Agent
from orchestrator.nodes.chat import TASK, Chat, as_chat
from orchestrator.nodes.human import recall
from orchestrator.nodes.models.types import Turn, legal_name
from orchestrator.nodes.replies import structured
from orchestrator.nodes.turns import labelled

if TYPE_CHECKING:
    from orchestrator import Policy
    from orchestrator.nodes.models import Model
    from orchestrator.nodes.tools.base import Tool

    Done = Policy | Callable[[Chat], bool]

_MESSAGES_A_CHOOSER_READS = 20


class Speaker(Protocol):
    """A named node that adds to a chat: an `Agent`, a `Human`, a flow or one of your own."""

    @property
    def name(self) -> str: ...


def group_chat(
    speakers: Sequence[Speaker],
    *,
    rounds: int = 3,
    done: Done | None = None,
    name: str = "group_chat",
) -> Flow[Chat | str, Chat]:
    """The speakers take turns, `rounds` times each, or until `done` holds after a turn."""
    _check(name, speakers, rounds=rounds)
    ring: list[Any] = list(speakers)
    g: Graph[Chat | str, Chat] = Graph(name)
    g.edge(START, ring[0])
    if done is not None:
        for speaker in ring:
            g.edge(speaker, END, when=done)
    for speaker, following in pairwise(ring):
        g.edge(speaker, following)
    if rounds > 1:
        g.edge(ring[-1], ring[0], max=rounds - 1)
    g.edge(ring[-1], END)
    return g.build()


def moderated_chat(
    speakers: Sequence[Speaker],
    model: Model,
    *,
    turns: int = 10,
    done: Done | None = None,
    instructions: str = "",
    name: str = "moderated_chat",
) -> Flow[Chat | str, Chat]:
    """`model` chooses who speaks next, for `turns` turns or until `done` holds after one.

    It reads each speaker's `description`, the task and the latest public messages.
    """
    from pydantic import create_model

    _check(name, speakers, turns=turns)
    by_name: dict[str, Any] = {speaker.name: speaker for speaker in speakers}
    names: Any = Literal[tuple(by_name)]
    choice = create_model("Choice", speaker=(names, ...))
    roster = "\n".join(f"- {_introduced(speaker)}" for speaker in speakers)
    system = f"Choose who should speak next in this conversation.\n{roster}\n{instructions}".strip()

    async def moderate(taken: int, message: Chat | str, ctx: Context) -> tuple[int, Any]:
        chat = as_chat(message)
        if taken == turns:
            return taken, chat
        task, *public = (said for said in chat if said.to is None)
        heard = "\n\n".join(map(labelled, [task, *public[-_MESSAGES_A_CHOOSER_READS:]]))
        prompt = [Turn("system", system), Turn("user", heard)]
        chosen: Any = await structured(model, prompt, choice, stream=False)
        ctx.send(by_name[chosen.speaker], chat)
        return taken + 1, DROP

    moderator = actor(moderate, initial=0, name="moderator")
    g: Graph[Chat | str, Chat] = Graph(name, max_steps=None)
    g.path(START, moderator, END)
    for speaker in by_name.values():
        g.channel(moderator, speaker)
        if done is not None:
            g.edge(speaker, END, when=done)
        g.edge(speaker, moderator)
    return g.build()


def handoffs(
    agents: Sequence[Agent],
    *,
    routes: Mapping[str, Iterable[str]] | None = None,
    max_steps: int = 12,
    name: str = "handoffs",
) -> Flow[Chat | str, Chat]:
    """One agent answers, or hands the chat to another through a `transfer_to_NAME` tool.

    The first agent starts; a later turn of a conversation starts with the one that answered last.
    `routes` names whom each agent may hand to (by default, anyone). Agents that keep handing over
    fail the run at `max_steps`.
    """
    _check(name, agents, max_steps=max_steps)
    transfers = {agent.name: _transfer(agent) for agent in agents}
    allowed = {source: [to for to in transfers if to != source] for source in transfers}
    if routes is not None:
        allowed = {source: [] for source in transfers}
        allowed |= {s: [to] if isinstance(to, str) else list(to) for s, to in routes.items()}
    if unknown := set(allowed).union(*allowed.values()) - set(transfers):
        listed = ", ".join(sorted(map(str, unknown)))
        raise InputError(f"routes names {listed}, but no agent is called that; give agents' names")
    team = {a.name: a.with_tools(*(transfers[to] for to in allowed[a.name])) for a in agents}
    targets = {transfer.name: to for to, transfer in transfers.items()}

    def answered_last(agent: str) -> Callable[[Chat], bool]:
        return lambda chat: (
            next((m.sender for m in reversed(chat) if m.sender in team), "") == agent
        )

    def handed_to(agent: str) -> Callable[[Chat], bool]:
        def matches(chat: Chat) -> bool:
            handed = (u.name for u in chat.last.tool_uses if u.name in targets and not u.failed)
            return targets.get(next(handed, "")) == agent

        return matches

    first, *others = team.values()
    g: Graph[Chat | str, Chat] = Graph(name, max_steps=max_steps)
    g.edge(START, recall)
    for agent in others:
        g.edge(recall, agent, when=answered_last(agent.name), label="answered last")
    g.edge(recall, first)
    for agent in team.values():
        for to in allowed[agent.name]:
            g.edge(agent, team[to], when=handed_to(to), label="hands over")
        g.edge(agent, END)
    return g.build()


def debate(
    debaters: Sequence[Speaker], judge: Speaker, *, rounds: int = 2, name: str = "debate"
) -> Flow[Chat | str, Chat]:
    """All debaters speak at once in each round, having read the earlier ones; then `judge` rules.

    Nobody gains by speaking last. The verdict is the last message.
    """
    _check(name, [*debaters, judge], rounds=rounds)
    if not debaters:
        raise InputError(f"{name} needs at least one debater")

    def together(message: Chat | str, replies: Sequence[Chat]) -> Chat:
        chat = as_chat(message)
        for said in [said for reply in replies for said in reply[len(chat) :]]:
            chat = chat.add(said)
        return chat

    async def next_round(chat: Chat) -> Chat:
        return chat.say(TASK, "Answer the others' points, then state your position again.")

    sides: list[Any] = list(debaters)
    ruling: Any = judge
    arguments = parallel(*sides, into=together, name="arguments")
    g: Graph[Chat | str, Chat] = Graph(name)
    g.edge(START, arguments)
    if rounds > 1:
        g.edge(arguments, next_round, max=rounds - 1)
        g.edge(next_round, arguments)
    g.path(arguments, ruling, END)
    return g.build()


def map_reduce(
    mapper: Any,
    reducer: Speaker,
    *,
    over: Callable[[Any], Iterable[Any]] | None = None,
    limit: int = 8,
    fan_in: int = 20,
    name: str = "map_reduce",
) -> Flow[Any, Chat]:
    """`mapper` works on each item, `limit` at a time; then `reducer` combines what it gave.

    The items are the message, or `over(message)`. The reducer's task is the numbered results, in
    order. More than `fan_in` are combined in groups, and then the groups, so no prompt grows with
    the input.
    """
    _check(name, [reducer], limit=limit, fan_in=fan_in - 1)

    def items(message: Any) -> list[Any]:
        found = message if over is None else over(message)
        if isinstance(found, str | bytes | Chat):
            raise InputError(f"{name} takes a list of items; split the text with over=")
        if not (listed := list(found)):
            raise InputError(f"{name} got no items, so there is nothing to combine")
        return listed

    def groups(results: list[Any]) -> list[Chat]:
        parts = [f"Part {number}:\n{_text(result)}" for number, result in enumerate(results, 1)]
        return [Chat("\n\n".join(parts[i : i + fan_in])) for i in range(0, len(parts), fan_in)]

    async def combined(chats: list[Any]) -> Any:
        return chats[0]

    combiner: Any = reducer
    mapped = each(mapper, over=items, limit=limit, name="map")
    reduced = each(combiner, over=groups, limit=limit, name="reduce")
    g: Graph[Any, Chat] = Graph(name, max_steps=None)
    g.path(START, mapped, reduced)
    g.edge(reduced, reduced, when=lambda chats: len(chats) > 1, label="several left")
    g.path(reduced, combined, END)
    return g.build()


def _transfer(agent: Agent) -> Tool:
    from orchestrator.nodes.tools.functions import tool

    async def transfer() -> str:
        return f"Handing over to {agent.name}."

    about = f"Hand the conversation to {_introduced(agent)}"
    return tool(
        transfer, name=legal_name(f"transfer_to_{agent.name}"), description=about, final=True
    )


def _introduced(speaker: Speaker) -> str:
    description = getattr(speaker, "description", "")
    return f"{speaker.name}: {description}" if description else speaker.name


def _text(result: Any) -> str:
    if isinstance(result, Chat):
        return result.last.text
    return result if isinstance(result, str) else json.dumps(to_plain(result), ensure_ascii=False)


def _check(pattern: str, speakers: Sequence[Speaker], **counts: int) -> None:
    names = [speaker.name for speaker in speakers]
    if not names or len(set(names)) < len(names):
        raise InputError(f"{pattern} needs one or more speakers, each with a name of its own")
    for setting, count in counts.items():
        if count < 1:
            raise InputError(f"{setting}= is too small for {pattern}")
