"""Generating the paper's datasets: lists first, then one role-play or solution for each task."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice, product
from typing import Any

from orchestrator import END, START, Flow, Graph, InputError, storable
from orchestrator.cli import playable
from orchestrator.graphs.camel import explorer, exports
from orchestrator.graphs.camel.agents import require_words
from orchestrator.graphs.camel.graph import role_play
from orchestrator.graphs.camel.lists import Listing, list_maker
from orchestrator.graphs.camel.records import Conversation, SolvedProblem
from orchestrator.graphs.camel.rules import Flaw
from orchestrator.graphs.camel.settings import (
    DATASET_SPECIFIER_TEMPERATURE,
    TEMPERATURE,
    Settings,
)
from orchestrator.graphs.camel.state import RolePlay
from orchestrator.graphs.study import Item, Recipe, Report, Results, Study, StudyRun
from orchestrator.nodes import Turn, model

Grid = tuple[int, int, int]
Names = Mapping[int, str]
Json = Mapping[str, Any]

GRIDS: dict[str, Grid] = {
    "ai-society": (50, 50, 10),
    "code": (20, 50, 50),
    "math": (25, 25, 80),
    "science": (25, 25, 32),
}
LIST_KINDS = {
    "ai-society": ("assistant_roles", "user_roles"),
    "code": ("languages", "domains"),
    "math": ("topics",),
    "science": ("topics",),
}
SPECIALISTS = {
    "math": "Mathematician",
    "physics": "Physicist",
    "chemistry": "Chemist",
    "biology": "Biologist",
}
SCIENCES = ("physics", "chemistry", "biology")
MAX_LIST_ITEMS = 999


@storable
@dataclass(frozen=True, slots=True)
class GridPoint:
    """A place in a dataset's grid: its id, and the names that lead to it."""

    id: str
    names: tuple[str, ...] = ()

    def child(self, number: int, name: str) -> GridPoint:
        return GridPoint(f"{self.id}_{number:03}".lstrip("_"), (*self.names, name))


def generate_study(
    dataset: str,
    llm: Json,
    *,
    grid: Grid | None = None,
    lists: Mapping[str, Names] | None = None,
    subjects: Sequence[str] = (),
    settings: Json | None = None,
    drop: Collection[Flaw] = (),
) -> Study:
    """The study that writes "ai-society", "code", "math" or "science".

    `llm` holds the arguments of `model()`, and `settings` those of `Settings`. `grid` defaults to
    the paper's. `lists` replace generated ones, by their kind, such as "user_roles"; they are used
    whole unless `grid` is given. Items with a flag in `drop` stay out of the fine-tuning files.
    """
    lists, subjects = dict(lists or {}), list(dict.fromkeys(subjects))
    _check(dataset, grid, lists, subjects)
    if grid is not None:
        sizes = dict(zip(LIST_KINDS[dataset], grid, strict=False))
        lists = {kind: dict(islice(names.items(), sizes[kind])) for kind, names in lists.items()}
    if dataset in ("math", "science"):
        subjects = subjects or (["math"] if dataset == "math" else list(SCIENCES))
    chosen = {"specifier_temperature": DATASET_SPECIFIER_TEMPERATURE, **(settings or {})}
    wording = Settings(**chosen).wording()
    size = grid or GRIDS[dataset]

    async def conduct(run: StudyRun) -> Report:
        stages = _Stages(run, llm, chosen)
        if subjects:
            results = await stages.problems(subjects, size, lists.get("topics"))
            files = exports.write_problems(run.folder, results, drop)
            report = explorer.problems_report(results)
        else:
            results = await stages.role_plays(dataset, size, lists)
            files = exports.write_conversations(run.folder, dataset, results, drop)
            report = explorer.conversations_report(results)
        return stages.note_short_lists(replace(report, values={**report.values, **files}))

    given = {kind: [f"{n}. {name}" for n, name in names.items()] for kind, names in lists.items()}
    stored: dict[str, Any] = {
        "dataset": dataset,
        "model": dict(llm),
        "grid": list(size),
        "lists": given,
        "prompts": wording,
    }
    stored |= {"subjects": subjects} if subjects else chosen
    return Study("camel generate", conduct, settings=stored, label=dataset)


def _check(dataset: str, grid: Grid | None, lists: Json, subjects: Sequence[str]) -> None:
    if dataset not in GRIDS:
        raise InputError(f"there is no set {dataset!r}; choose from {', '.join(GRIDS)}")
    if grid is not None and not all(1 <= size <= MAX_LIST_ITEMS for size in grid):
        raise InputError(f"each size of the grid must be from 1 to {MAX_LIST_ITEMS}")
    if unused := [kind for kind in lists if kind not in LIST_KINDS[dataset]]:
        takes = " and ".join(LIST_KINDS[dataset])
        raise InputError(f"{dataset} is made from {takes}, not from {unused[0]}".replace("_", " "))
    if subjects and (dataset != "science" or not set(subjects) <= set(SCIENCES)):
        raise InputError(f"only science has subjects, and they are {', '.join(SCIENCES)}")
    if dataset == "science" and lists and len(subjects) != 1:
        raise InputError("a list of topics belongs to one subject; name that subject")


class _Stages:
    """Each stage grows the grid by one level, and only as far as the study's limit needs."""

    def __init__(self, run: StudyRun, llm: Json, settings: Json) -> None:
        self._run = run
        self._llm = llm
        self._settings = dict(settings)
        self._lists: list[Results] = []

    async def role_plays(self, dataset: str, grid: Grid, given: Mapping[str, Names]) -> Results:
        code = dataset == "code"
        sizes = dict(zip(LIST_KINDS[dataset], grid, strict=False))
        wanted = [GridPoint(kind) for kind in sizes if kind not in given]
        made = await self._stage("roles", lambda: wanted, lambda at: Listing(at.id, sizes[at.id]))
        written = {item.id: dict(enumerate(item.output["items"], 1)) for item in made.done()}
        sides = [given.get(kind) or written.get(kind, {}) for kind in sizes]

        def pairs() -> Iterator[GridPoint]:
            for assistant, user in product(*(side.items() for side in sides)):
                yield GridPoint("").child(*assistant).child(*user)

        kind = "code_tasks" if code else "society_tasks"
        tasks = await self._grow("tasks", pairs, kind, grid[2], leaves=grid[2])
        return await self._run.stage(
            Recipe(build_role_play, llm=self._llm, settings=self._settings),
            tasks,
            id=lambda at: at.id,
            message=lambda at: RolePlay.begin(
                at.names[2], assistant=at.names[0], user=at.names[1], code=code
            ),
            record=lambda at, result: Conversation.of(result.output, at.id),
        )

    async def problems(self, subjects: Sequence[str], grid: Grid, given: Names | None) -> Results:
        roots = [GridPoint(subject, (subject,)) for subject in subjects]
        listed = [roots[0].child(*topic) for topic in (given or {}).items()]
        topics = (
            (lambda: listed)
            if given
            else await self._grow("topics", lambda: roots, "topics", grid[0], math.prod(grid))
        )
        subtopics = await self._grow("subtopics", topics, "subtopics", grid[1], grid[1] * grid[2])
        problems = await self._grow("problems", subtopics, "problems", grid[2], grid[2])
        prompts = self._settings.get("prompts_folder")
        solver = Recipe(build_solver, llm=self._llm, prompts_folder=prompts)
        return await self._run.stage(solver, problems, id=lambda at: at.id)

    async def _grow(
        self,
        name: str,
        parents: Callable[[], Iterable[GridPoint]],
        kind: str,
        count: int,
        leaves: int,
    ) -> Callable[[], Iterator[GridPoint]]:
        """A list of `count` for each parent, under which the full grid has `leaves` items."""
        limit = self._run.options.limit
        needed = None if limit is None else math.ceil(limit / leaves)
        made = await self._stage(
            name, lambda: islice(parents(), needed), lambda at: Listing(kind, count, at.names)
        )

        def children() -> Iterator[GridPoint]:
            for item in made.done():
                parent = GridPoint(item.id, tuple(item.input.get("names", ())))
                for number, text in enumerate(item.output["items"], 1):
                    yield parent.child(number, text)

        return children

    async def _stage(
        self,
        name: str,
        points: Callable[[], Iterable[GridPoint]],
        listing: Callable[[GridPoint], Listing],
    ) -> Results:
        prompts = self._settings.get("prompts_folder")
        made = await self._run.stage(
            Recipe(build_list_maker, llm=self._llm, prompts_folder=prompts),
            points,
            name=name,
            id=lambda at: at.id,
            message=listing,
            record=lambda _, result: {"items": result.output.items, "wanted": result.output.count},
            limited=False,
        )
        self._lists.append(made)
        return made

    def note_short_lists(self, report: Report) -> Report:
        """Say where the grid has gaps, since they leave no item behind to count."""
        short = sum(_is_short(item) for made in self._lists for item in made.done())
        gaps = (
            [f"{short:,} of the model's lists stayed short, so the grid has gaps."] if short else []
        )
        values = {**report.values, "short_lists": short}
        return replace(report, values=values, notes=[*report.notes, *gaps])


def _is_short(item: Item) -> bool:
    return bool(len(item.output["items"]) < item.output["wanted"])


@playable
def build_list_maker(llm: Json, prompts_folder: str | None) -> Flow[Listing, Listing]:
    return list_maker(model(**llm), Settings(prompts_folder=prompts_folder).prompts)


@playable
def build_role_play(llm: Json, settings: Json) -> Flow[RolePlay, RolePlay]:
    return role_play(model(**llm), Settings(**settings))


@playable
def build_solver(llm: Json, prompts_folder: str | None) -> Flow[GridPoint, SolvedProblem]:
    """Solves the problem at (subject, topic, subtopic, problem) in one call."""
    solver_model, prompts = model(**llm), Settings(prompts_folder=prompts_folder).prompts

    async def solver(at: GridPoint) -> SolvedProblem:
        subject, topic, subtopic, problem = at.names
        specialist = SPECIALISTS[subject]
        role = prompts.render("solve", specialist=specialist, topic=topic, subtopic=subtopic)
        turns = [Turn("system", role), Turn("user", problem)]
        reply = await solver_model.complete(turns, temperature=TEMPERATURE, accept=require_words)
        return SolvedProblem(
            role_1=f"{specialist}_RoleType.ASSISTANT",
            topic=topic,
            sub_topic=subtopic,
            message_1=problem,
            message_2=reply.text.strip(),
            cut=reply.finish == "length",
        )

    g = Graph[GridPoint, SolvedProblem]("camel solver")
    g.path(START, solver, END)
    return g.build()
