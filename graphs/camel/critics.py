"""A model or a person who picks one of an agent's proposals. The others are never seen again."""

from __future__ import annotations

import re
from dataclasses import dataclass
from random import Random

from orchestrator import Context
from orchestrator.graphs.camel.agents import ModelNode
from orchestrator.graphs.camel.rules import RoleType, Termination
from orchestrator.graphs.camel.settings import TEMPERATURE, Settings
from orchestrator.graphs.camel.state import CriticChoice, MessageNotes, RolePlay
from orchestrator.nodes import Reply, Turn
from orchestrator.nodes.answers import without_thinking
from orchestrator.nodes.models import ContextOverflowError

TRIES = 2
WINDOW = 6

_INTEGER = re.compile(r"\d+")


@dataclass(frozen=True)
class ModelCritic(ModelNode):
    """Picks by the first integer in a model's reply, or at random if two replies name none."""

    side: RoleType

    @property
    def name(self) -> str:
        return f"{self.side} critic"

    async def __call__(self, play: RolePlay, ctx: Context) -> RolePlay:
        if play.ending is not None:
            return play
        proposals = tuple(draft.text for draft in play.proposals)
        past, replies, picked = self._past(play), list[Reply](), None
        while picked is None and len(replies) < TRIES:
            menu = self._menu(play, self.side, proposals, again=bool(replies))
            try:
                replies.append(await self._ask(play, past[-WINDOW:], menu))
            except ContextOverflowError:
                return play.end(self.side.out_of_context)
            past += [menu, _own_turn(replies[-1].text)]
            picked = _first_integer(without_thinking(replies[-1].text), len(proposals))
        fallback = picked is None
        if picked is None:
            seed = self.settings.seed
            random = ctx.random if seed is None else Random(f"{seed}:{len(play.chat)}")
            picked = random.randint(1, len(proposals))
            ctx.log.warning("the critic named no proposal, so the pick is random", picked=picked)
        choice = CriticChoice(proposals, picked, tuple(reply.text for reply in replies), fallback)
        why = "at random" if fallback else f"({replies[-1].text.strip()})"
        ctx.emit(f"picks proposal {picked} of {len(proposals)} {why}")
        return _send(ctx, play, self.side, play.proposals[picked - 1], choice, *replies)

    async def _ask(self, play: RolePlay, past: list[Turn], menu: Turn) -> Reply:
        settings = self.settings
        role = self.render(
            "critic", play, task=play.brief, critic=settings.critic_role, criteria=settings.criteria
        )
        turns = [Turn("system", role), *past, menu]
        try:
            return await self.model.complete(turns, temperature=TEMPERATURE, seed=settings.seed)
        except ContextOverflowError:
            if not past:
                raise
        # Past menus fill the context sooner than the agents' messages do, and can be spared.
        return await self._ask(play, [], menu)

    def _past(self, play: RolePlay) -> list[Turn]:
        """The critic's latest exchanges, for both sides."""
        turns = []
        for message in play.messages[-WINDOW // 2 :]:
            choice = message.data.choice
            for index, reason in enumerate(choice.reasons if choice else ()):
                menu = self._menu(play, RoleType(message.sender), choice.proposals, again=index > 0)
                turns += [menu, _own_turn(reason)]
        return turns

    def _menu(
        self, play: RolePlay, side: RoleType, proposals: tuple[str, ...], again: bool
    ) -> Turn:
        values = {"side": side, "role": play.role(side), "proposals": proposals, "again": again}
        return Turn("user", self.render("proposals", play, **values))


@dataclass(frozen=True)
class HumanCritic:
    """Asks a person to pick a proposal, to type a message of their own, or to stop."""

    settings: Settings
    side: RoleType

    @property
    def name(self) -> str:
        return f"{self.side} critic"

    async def __call__(self, play: RolePlay, ctx: Context) -> RolePlay:
        if play.ending is not None:
            return play
        proposals = tuple(draft.text for draft in play.proposals)
        options = {str(number): number for number in range(1, len(proposals) + 3)}
        values = {"side": self.side, "role": play.role(self.side), "proposals": proposals}
        picked, again = None, False
        while picked is None:
            menu = self.settings.prompts.render("menu", again=again, **values)
            picked, again = options.get((await ctx.ask(menu)).strip(" \t\r\n[].")), True
        if picked <= len(proposals):
            choice = CriticChoice(proposals, picked)
            return _send(ctx, play, self.side, play.proposals[picked - 1], choice)
        if picked == len(proposals) + 1:
            typed = await ctx.ask(f"The {self.side}'s message (\\n starts a new line)")
            own = Reply(typed.replace("\\n", "\n"))
            return _send(ctx, play, self.side, own, CriticChoice(proposals, None))
        return play.end(Termination.HUMAN_STOP)


def _send(
    ctx: Context,
    play: RolePlay,
    side: RoleType,
    chosen: Reply,
    choice: CriticChoice,
    *reviews: Reply,
) -> RolePlay:
    play = play.say(side, chosen, MessageNotes.paying_for(*play.proposals, *reviews, choice=choice))
    # It is sent in the agent's name, so a listener could take it for a message that was passed on.
    ctx.emit(play.chat)
    return play


def _own_turn(text: str) -> Turn:
    return Turn("assistant", text if text.strip() else "(no reply)")


def _first_integer(text: str, highest: int) -> int | None:
    found = _INTEGER.search(text)
    # Python refuses to convert a very long run of digits.
    number = int(found[0][:9]) if found else 0
    return number if 1 <= number <= highest else None
