"""A model's numbered lists: roles, tasks, topics and problems."""

from __future__ import annotations

import re
import textwrap
from dataclasses import dataclass, replace
from itertools import pairwise

from orchestrator import END, START, Flow, Graph, OrchestratorError, storable
from orchestrator.graphs.camel.settings import PROMPTS, TEMPERATURE
from orchestrator.nodes import Model, Prompts, Reply
from orchestrator.nodes.answers import without_thinking

NAME_KINDS = ("assistant_roles", "user_roles", "languages", "domains", "topics", "subtopics")
FRUITLESS_TRIES = 3
# The same prompt at the usual temperature would bring the same list.
RETRY_TEMPERATURE = 1.0

_NUMBERED = re.compile(r"^([ \t]*+)[#* ]*+\d{1,4}(?:\.(?!\d)|[):])[ \t]*+", re.MULTILINE)
_BULLETED = re.compile(r"^([ \t]*+)[-*•][ \t]++", re.MULTILINE)
_REMARK = re.compile(r"\n[ \t\r]*+\n(?=[^\s$\\(|-])")
_GLOSS = re.compile(r":(?:\s|$)| [-\u2013\u2014] |\n")


class EmptyListError(OrchestratorError):
    """A model wrote no list item, however often it was asked."""


@storable
@dataclass(frozen=True, slots=True)
class Listing:
    """A list of `count` items in the making. `kind` picks the prompt, and `about` fills it in."""

    kind: str
    count: int
    about: tuple[str, ...] = ()
    items: tuple[str, ...] = ()
    fruitless: int = 0
    """How many of the latest replies added nothing."""

    def extended(self, reply: Reply) -> Listing:
        """With the new items of `reply`. Case does not make an item new."""
        found = parse_list(without_thinking(reply.text), cut=reply.finish == "length")
        if self.kind in NAME_KINDS:
            found = [_GLOSS.split(item.replace("**", ""))[0].strip(" .") for item in found]
        distinct: dict[str, str] = {}
        for item in filter(None, [*self.items, *found]):
            distinct.setdefault(" ".join(item.casefold().split()).rstrip("."), item)
        items = tuple(distinct.values())[: self.count]
        return replace(
            self, items=items, fruitless=self.fruitless + 1 if items == self.items else 0
        )


def parse_list(text: str, *, cut: bool = False) -> list[str]:
    """The numbered items of `text`, else its bulleted ones. If it was `cut`, the last is left out.

    An item runs to the next one, so it may hold several lines, and an indented list of its own.
    """
    marks = list(_NUMBERED.finditer(text)) or list(_BULLETED.finditer(text))
    if not marks:
        return []
    marks = [mark for mark in marks if len(mark[1]) <= len(marks[0][1]) + 1]
    items = [text[mark.end() : following.start()] for mark, following in pairwise(marks)]
    if not cut:
        items.append(_REMARK.split(text[marks[-1].end() :])[0])
    return [tidy for item in items if (tidy := _tidy(item))]


def _tidy(item: str) -> str:
    # The number's own emphasis, as in "**1.** Bake", leaves half a pair behind.
    if item.count("**") % 2 and (item.startswith("**") or item.rstrip().endswith("**")):
        item = item.strip().strip("*")
    first, _, rest = item.strip().partition("\n")
    return f"{first.strip()}\n{textwrap.dedent(rest)}".strip()


def list_maker(model: Model, prompts: Prompts = PROMPTS) -> Flow[Listing, Listing]:
    """Asks until the list is full. It stays short if three replies in a row add nothing.

    If it is then still empty, the run fails with `EmptyListError` as its cause.
    """

    async def lister(listing: Listing) -> Listing:
        def require_an_item(reply: Reply) -> None:
            longer = listing.extended(reply)
            if not longer.items and not _wants_more(longer):
                fix = "raise the token cap" if reply.finish == "length" else "try another model"
                raise EmptyListError(
                    f"{model.name} wrote no list of {listing.kind.replace('_', ' ')} in "
                    f"{FRUITLESS_TRIES} tries; {fix}"
                )

        missing = listing.count - len(listing.items)
        prompt = prompts.render(
            "list", kind=listing.kind, count=missing, about=listing.about, known=listing.items
        )
        temperature = RETRY_TEMPERATURE if listing.items or listing.fruitless else TEMPERATURE
        reply = await model.complete(prompt, temperature=temperature, accept=require_an_item)
        return listing.extended(reply)

    # Each lap adds an item or uses up a try.
    g = Graph[Listing, Listing]("camel list", max_steps=None)
    g.edge(START, lister)
    g.edge(lister, lister, when=_wants_more, label="short")
    g.edge(lister, END)
    return g.build()


def _wants_more(listing: Listing) -> bool:
    return len(listing.items) < listing.count and listing.fruitless < FRUITLESS_TRIES
