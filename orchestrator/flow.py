"""A built graph, and every way to run it."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Mapping
from functools import cached_property, partial
from os import PathLike
from typing import TYPE_CHECKING, Any, TypeAlias, TypedDict, Unpack

import anyio

from orchestrator.errors import InputError
from orchestrator.graph import drawing
from orchestrator.runtime.activation import Activation
from orchestrator.runtime.batch import Batch
from orchestrator.runtime.budget import Budget
from orchestrator.runtime.node import In, Node
from orchestrator.runtime.plan import ENTRY, EXIT, Plan
from orchestrator.runtime.policies import Policy
from orchestrator.runtime.question import Question
from orchestrator.runtime.result import Out, Result
from orchestrator.runtime.run import Run
from orchestrator.runtime.scheduler import Scheduler

if TYPE_CHECKING:
    import networkx as nx

    from orchestrator.journal.journal import Journal
    from orchestrator.runtime.stream import Stream

JournalLike: TypeAlias = "Journal | str | PathLike[str]"
NO_MESSAGE: Any = object()
NESTED_THREADS = 40


class Options(TypedDict, total=False):
    """What every way of running a flow takes."""

    until: Policy | None
    """Ends the run early, with `stop.kind == "stopped"`."""
    deps: Any
    """The host's objects, for `ctx.deps`."""
    ask: Callable[[Question], Any] | None
    """Answers `ctx.ask` at once. Without it, a question suspends the run."""
    budget: Budget | None
    """An allowance that this run shares with others."""


class StartOptions(Options, total=False):
    """What a new run takes besides."""

    journal: JournalLike | None
    """Makes the run durable: an open journal, a file's path or a Postgres URL."""
    run_id: str | None
    conversation: str | None
    """Makes the run one turn of this lasting conversation."""
    tags: Mapping[str, Any] | None
    """JSON data that the journal keeps with the run."""


_OPTION_NAMES = StartOptions.__optional_keys__


class Flow(Node[In, Out]):
    """An immutable, checked graph that any number of runs share. It is also a node."""

    def __init__(self, plan: Plan, types: Iterable[Any] = ()) -> None:
        super().__init__(plan.name, parts=plan.nodes)
        self._plan = plan
        self.operation = "invoke_workflow"
        self.helpers = (*types, *(edge.when for edge in plan.edges()))

    async def run(self, message: In, **options: Unpack[StartOptions]) -> Result[Out]:
        """Run to the end. Raises `RunError` if the run fails or stalls.

        Awaited inside a node, it is a nested run, which shares the outer run's trace, journal and
        budget.
        """
        return await self._starter(message, None, **options)[1]()

    def run_sync(self, message: In, **options: Unpack[StartOptions]) -> Result[Out]:
        """`run` for code that has no event loop. In a plain `def` node it is a nested run."""
        return _wait_for("run", *self._starter(message, None, **options))

    async def run_or_resume(
        self,
        message: In,
        *,
        answers: Mapping[str, Any] | None = None,
        **options: Unpack[StartOptions],
    ) -> Result[Out]:
        """`run`, or `resume` if the journal has `run_id` already, with the same input."""
        return await self._starter(message, answers or {}, **options)[1]()

    async def resume(
        self,
        run_id: str,
        *,
        journal: JournalLike,
        answers: Mapping[str, Any] | None = None,
        **options: Unpack[Options],
    ) -> Result[Out]:
        """Go on with a stored run. Finished work is not repeated, and work in flight starts again.

        `answers` maps the ids of open questions to their answers. If any is invalid, nothing
        changes. A completed run just gives its result.
        """
        return await self._resumer(run_id, journal=journal, answers=answers, **options)[1]()

    def resume_sync(
        self,
        run_id: str,
        *,
        journal: JournalLike,
        answers: Mapping[str, Any] | None = None,
        **options: Unpack[Options],
    ) -> Result[Out]:
        """`resume` for code that has no event loop."""
        resumer = self._resumer(run_id, journal=journal, answers=answers, **options)
        return _wait_for("resume", *resumer)

    async def replay(self, run_id: str, *, journal: JournalLike, deps: Any = None) -> Result[Out]:
        """Run the nodes' code again on a stored run's effects and answers, and write nothing.

        Raises `ReplayError` at the first difference from the records.
        """
        from orchestrator.journal import sessions

        return await sessions.replay(Run(self, self._plan, run_id=run_id, deps=deps), journal)

    async def fork(
        self,
        source: str,
        /,
        *,
        at: int,
        journal: JournalLike,
        message: Any = NO_MESSAGE,
        run_id: str | None = None,
        **options: Unpack[Options],
    ) -> Result[Out]:
        """Start a new run from step `at` of a stored one, counting from 0, and leave that as it is.

        The steps before are kept. Step `at` runs again, on `message` if one is given.
        """
        from orchestrator.journal import sessions

        run = Run(self, self._plan, run_id=run_id, **options)
        edit = () if message is NO_MESSAGE else (message,)
        return await sessions.fork(run, journal, source, at, edit, named=run_id is not None)

    def stream(
        self,
        message: In = NO_MESSAGE,
        *,
        resume: str | None = None,
        answers: Mapping[str, Any] | None = None,
        **options: Unpack[StartOptions],
    ) -> Stream[Out]:
        """Run, or resume the run `resume`, and give its events. Use it with `async with`."""
        from orchestrator.runtime.stream import Stream

        if (message is NO_MESSAGE) == (resume is None) or (answers and resume is None):
            raise InputError("stream() takes either a message, or resume= and its answers=")
        if resume is None:
            return Stream(*self._starter(message, None, **options))
        return Stream(*self._resumer(resume, answers=answers, **options))

    def batch(
        self,
        inputs: Iterable[In] | AsyncIterable[In],
        *,
        window: int = 64,
        journal: JournalLike | None = None,
        run_id: Callable[[int, Any], str] | None = None,
        tags: Mapping[str, Any] | None = None,
        answers: Callable[[str], Mapping[str, Any] | None] | None = None,
        **options: Unpack[Options],
    ) -> Batch[Out]:
        """Run on every input, `window` at a time. Use it with `async with`.

        `until` holds for each run, and `budget` for all together. With a journal and
        `run_id(index, input)`, the same batch again goes on where it stopped, and
        `answers(run_id)` gives what a suspended run waits for.
        """
        if run_id is not None and not callable(run_id):
            raise InputError("a batch's run_id= is a function: run_id(index, input) -> str")
        Run(self, self._plan, **options)  # bad options are one error, not one for each item

        def run(index: int, message: In) -> Awaitable[Result[Out]]:
            name = None if run_id is None else run_id(index, message)
            given = None if answers is None or name is None else answers(name)
            return self.run_or_resume(
                message, answers=given, journal=journal, run_id=name, tags=tags, **options
            )

        return Batch(inputs, window, run, options.get("budget"))

    def _starter(
        self,
        message: In,
        answers: Mapping[str, Any] | None,
        /,
        journal: JournalLike | None = None,
        conversation: str | None = None,
        tags: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> tuple[Run, Callable[[], Awaitable[Result[Out]]]]:
        if options and (unknown := options.keys() - _OPTION_NAMES):
            known = ", ".join(sorted(_OPTION_NAMES))
            raise TypeError(f"a run has no option {min(unknown)}=; it takes {known}")
        run = Run(self, self._plan, **options)
        named = options.get("run_id") is not None
        shared = run.outer is not None and run.outer.recorder is not None
        if journal is None or (shared and not named and conversation is None):
            if conversation is not None:
                raise InputError("conversation= needs journal=, where its turns are kept")
            return run, partial(run.execute, message)
        from orchestrator.journal import sessions

        start = sessions.Start(message, conversation, tags, named, answers)
        return run, partial(sessions.start, run, journal, start)

    def _resumer(
        self,
        run_id: str,
        /,
        answers: Mapping[str, Any] | None,
        journal: JournalLike | None = None,
        **options: Any,
    ) -> tuple[Run, Callable[[], Awaitable[Result[Out]]]]:
        from orchestrator.journal import sessions

        if journal is None:
            raise InputError(f"resuming run {run_id!r} needs the journal= that holds it")
        run = Run(self, self._plan, run_id=run_id, **options)
        return run, partial(sessions.resume, run, journal, {} if answers is None else answers)

    def start(self, activation: Activation, message: Any) -> Awaitable[Any]:
        run = activation.scope.run
        return Scheduler(self._plan, run, activation, activation.prefix, message).execute()

    @cached_property
    def accepts(self) -> Any:
        """The annotated type of its first node's message, or `Any`."""
        edges = self._plan.routes[ENTRY]
        return _agreed(Any if e.join else node.accepts for e in edges for node in e.targets)

    @cached_property
    def returns(self) -> Any:
        """The annotated type of what reaches END, or `Any`."""
        plan = self._plan
        if any(EXIT in targets for targets in plan.channels.values()):
            return Any
        last = [edge for edge in plan.edges() if EXIT in edge.targets]
        return _agreed(tuple if edge.join else edge.source.returns for edge in last)

    def topology(self) -> dict[str, Any]:
        """Its nodes and edges as JSON data."""
        return drawing.topology(self._plan)

    def mermaid(self) -> str:
        """A Mermaid flowchart of it."""
        return drawing.mermaid(self.topology())

    def to_networkx(self) -> nx.MultiDiGraph[str]:
        """A new networkx graph of it, whose nodes are names."""
        return drawing.to_networkx(self.topology())

    def _repr_html_(self) -> str:
        from orchestrator.report import flow_html

        return flow_html(self.topology())

    def __repr__(self) -> str:
        return f"<flow {self.name}>"


def _wait_for(verb: str, run: Run, execute: Callable[[], Awaitable[Result[Out]]]) -> Result[Out]:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        raise InputError(
            f"{verb}_sync() would block the running event loop; use await flow.{verb}()"
        )
    if run.caller is None:
        return anyio.run(execute)

    async def nested() -> Result[Out]:
        # Its own threads, or callers that hold all of the host's would wait for ever.
        run.threads = anyio.CapacityLimiter(NESTED_THREADS)
        return await execute()

    return anyio.from_thread.run(nested)


def _agreed(types: Iterable[Any]) -> Any:
    first, *others = list(types) or [Any]
    return first if all(other == first for other in others) else Any
