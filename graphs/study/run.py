"""One sitting of a study: its folder, its journal and its budget."""

from __future__ import annotations

import re
import shutil
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout

import orchestrator
from orchestrator import Budget, Cost, UnknownRunError, Usage
from orchestrator.cli.loading import as_setup
from orchestrator.cli.setups import Setup
from orchestrator.errors import InputError, RunError, describe
from orchestrator.graphs.study.ledger import Ledger
from orchestrator.graphs.study.manifest import (
    MAIN_STAGE,
    Manifest,
    refuse_changes,
    stage_path,
    without_pace,
)
from orchestrator.graphs.study.options import StudyOptions
from orchestrator.graphs.study.progress import Tally, showing
from orchestrator.graphs.study.questions import QUESTIONS_FILE, Questions
from orchestrator.graphs.study.reading.source import brief
from orchestrator.graphs.study.results import Item, Results
from orchestrator.graphs.study.runner import Job, Recipe, as_json, run_here
from orchestrator.graphs.study.stage import Inputs, Stage

if TYPE_CHECKING:
    from orchestrator import Flow, Journal, Result

DERIVED_FILES = ("summary.json", "report.json", "report.jsonl", "report.html", "results.csv")
_OWN_FILES = (*DERIVED_FILES, "results.jsonl", "study.json", "stages", QUESTIONS_FILE)


class StudyRun:
    """What a study's function is given, to run its stages with."""

    def __init__(
        self,
        folder: Path,
        manifest: Manifest,
        ledger: Ledger,
        journal: Journal,
        options: StudyOptions,
    ) -> None:
        self.folder, self.options = folder, options
        self.halted: str | None = None
        """Why no more items are started: a spent budget, or a fatal error."""
        self.fatal: BaseException | None = None
        self.stages: dict[str, Results] = {}
        self.origins: dict[str, str] = {}
        """For each stage, the one in which its items began."""
        self.uncounted: set[str] = set()
        self.done_before: dict[str, int] = {}
        self._manifest, self._ledger, self._journal = manifest, ledger, journal
        self._questions = Questions(folder)
        self._budget = Budget()
        self._spent = Usage()

    @classmethod
    @asynccontextmanager
    async def open(
        cls, folder: Path, name: str, settings: dict[str, Any], options: StudyOptions
    ) -> AsyncIterator[StudyRun]:
        """Take the folder, which is refused if it is in use or holds another study's results."""
        async with AsyncExitStack() as stack:
            if not (folder / "study.json").exists():
                _refuse_foreign_files(folder)
            is_new = not folder.exists()
            folder.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(FileLock(folder / ".lock", timeout=0, thread_local=False))
            except Timeout:
                raise InputError(f"another command is running the study in {folder}") from None
            if is_new:
                stack.enter_context(_removed_if_refused(folder))
            manifest = Manifest.read(folder) or Manifest(name, settings)
            manifest.write(folder)
            ledger = stack.enter_context(closing(Ledger(folder, manifest.stages)))
            address = options.journal or str(folder / "journal.db")
            journal = await stack.enter_async_context(orchestrator.open_journal(address))
            run = cls(folder, manifest, ledger, journal, options)
            await run._begin(name, settings)
            yield run

    async def _begin(self, name: str, settings: dict[str, Any]) -> None:
        self._spent = await self.spent()
        stored = self._manifest
        if self._has_answers():
            before = {"study": stored.study, **stored.settings}
            refuse_changes(self.folder, before, {"study": name, **settings})
        elif (stored.study, stored.settings) != (name, settings):
            # Nothing was answered yet, so a mistyped setting can be put right in the same folder.
            self._ledger.clear(stored.stages)
            self._manifest = Manifest(name, settings)
            self._manifest.write(self.folder)
        limit = self.options.budget
        if self.options.max_cost is not None:
            cost = Cost(self.options.max_cost)
            limit = cost if limit is None else limit | cost
        self._budget = Budget(limit, spent=self._spent)

    def _has_answers(self) -> bool:
        return bool(self._spent.tokens) or self._ledger.has_results()

    async def spent(self) -> Usage:
        """What the whole study has used, in failed and unfinished runs too."""
        total = self._ledger.usage_of_done()
        for run_id in self._ledger.other_runs():
            with suppress(UnknownRunError):  # a crash came before its first record
                total += (await self._journal.read(run_id)).usage
        return total

    def remember(self, name: str, compute: Callable[[], Any]) -> Any:
        """The JSON value that `compute()` gave when a later item first ran in this folder.

        Use it for what a stage derives from all of an earlier one, which would otherwise shift
        when failed items are retried or the limit grows.
        """
        remembered = self._manifest.remembered
        if name not in remembered:
            remembered[name] = as_json(
                orchestrator.to_plain(compute(), non_finite=float), f"the value {name!r}"
            )
        return remembered[name]

    async def stage(
        self,
        flow: Recipe | Setup | Flow[Any, Any],
        inputs: Inputs,
        *,
        name: str = MAIN_STAGE,
        id: Callable[[Any], object] | None = None,
        message: Callable[[Any], Any] | None = None,
        record: Callable[[Any, Result[Any]], Any] | None = None,
        again: Callable[[Item], Any] | None = None,
        limited: bool = True,
        counted: bool = True,
        until: Any = None,
        deps: Any = None,
        ask: Any = None,
        concurrency: int | None = None,
    ) -> Results:
        """Run `flow` on each input that has no result yet, and give the results of all.

        `inputs` is walked twice, to check and to run: pass a collection, `read_rows(...)` or a
        generator function. The `Results` of an earlier stage are continued one to one. An item's
        `id(input)` is by default its position from 1. The flow gets `message(input)`, and
        `record(input, result)` makes the output of a completed run. After an `ItemFailed` with an
        output, the next run gets `again(item)`. With `counted=False` the summary leaves out this
        stage's failures, for a study that reports them as items of a later stage.

        Raises `InputError`, before any run, for a bad row, a repeated id or a changed input.
        """
        if name in self.stages or not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
            raise ValueError(f"{name!r}: a stage needs its own name, of letters, digits, - and _")
        recipe = flow if isinstance(flow, Recipe) else None
        settings = without_pace(recipe.settings) if recipe else {}
        if self._has_answers():
            refuse_changes(self.folder, self._manifest.stages.get(name, settings), settings)
        stage = Stage(
            name=name,
            study_id=self._manifest.id,
            ledger=self._ledger,
            questions=self._questions,
            inputs=inputs,
            limit=self.options.limit if limited else None,
            id=id,
            message=message,
            record=record,
            again=again,
        )
        await stage.check()
        self._refuse_changed_input(name)
        self._ledger.forget_changed(name)
        stage.carry_over()
        counts = self._ledger.counts(name)
        self.done_before[name] = counts.done
        if self.halted or counts.done == counts.items:
            self._ledger.settle(name)
        else:
            setup = recipe.make() if recipe else as_setup(flow)
            given = {key: v for key, v in (("until", until), ("deps", deps)) if v is not None}
            setup = replace(setup, **given)
            self._commit(name, settings)
            tally = Tally(counts.items, counts.done, self._spent)
            ask = ask or self.options.ask
            await self._run(stage, tally, setup, recipe, given, ask, concurrency)
        if not counted:
            self.uncounted.add(name)
        return self._results(name, inputs)

    def _refuse_changed_input(self, name: str) -> None:
        # Only the first stage's input is the user's own; a lower limit also leaves items out.
        only_fewer = self.options.limit and not self._ledger.counts(name).pending
        if (id := self._ledger.changed(name)) is not None:
            problem = "has changed"
        elif not (self.stages or only_fewer) and (id := self._ledger.missing(name)) is not None:
            problem = "is gone"
        else:
            return
        raise InputError(
            f"{self.folder} holds results for other input: item {brief(id)} {problem}. "
            "Use the same input to resume it, or another folder (--out)"
        )

    def _commit(self, name: str, settings: dict[str, Any]) -> None:
        self._manifest.stages[name] = settings
        self._manifest.write(self.folder)
        for stale in DERIVED_FILES:
            (self.folder / stale).unlink(missing_ok=True)

    def _results(self, name: str, inputs: Inputs) -> Results:
        counts = self._ledger.counts(name)
        self.origins[name] = name
        for earlier_name, earlier in self.stages.items():
            if earlier is inputs:
                self.origins[name] = self.origins[earlier_name]
                counts = replace(counts, pending=counts.pending + earlier.counts.pending)
        self.stages[name] = Results(stage_path(self.folder, name), counts)
        return self.stages[name]

    async def _run(
        self,
        stage: Stage,
        tally: Tally,
        setup: Setup,
        recipe: Recipe | None,
        overrides: dict[str, Any],
        ask: Any,
        concurrency: int | None,
    ) -> None:
        await stage.take_answers(self._journal)
        label = self._manifest.study if stage.name == MAIN_STAGE else stage.name
        # A bar would draw over the questions that `ask` puts in the terminal.
        progress = showing(label, tally, wanted=self.options.progress and not ask)
        with self._ledger.running(stage.name), progress as refresh:

            def keep(item: Item) -> None:
                self._ledger.put(stage.name, item)
                tally.finished += 1
                tally.failed += item.status == "failed"
                tally.usage = self._budget.usage
                refresh()

            job = Job(
                setup=setup,
                recipe=recipe,
                overrides=overrides,
                messages=stage.messages(lambda: not self.halted, keep),
                run_id=stage.run_id,
                answers=stage.answers,
                ask=ask,
                journal=self._journal,
                budget=self._budget,
                concurrency=concurrency or self.options.concurrency,
            )
            try:
                await self._collect(job, stage, keep)
            except Exception as error:
                self.fatal = _fatal_cause(error)
                if self.fatal is None:
                    raise
                self.halted = describe(self.fatal)
        self._spent = await self.spent()
        self._questions.write(self._ledger.waiting())

    async def _collect(self, job: Job, stage: Stage, keep: Callable[[Item], None]) -> None:
        if self.options.temporal is None:
            running = run_here(job)
        else:
            from orchestrator.graphs.study.remote import run_on_workers

            running = run_on_workers(job, self.options, self._manifest.id)
        async with running as runs:
            async for run in runs:
                item = await stage.outcome(run.index, run.result, run.error)
                stopped = run.result and run.result.stop.kind == "stopped"
                if stopped and self._budget.exhausted:
                    self.halted = f"the budget is spent ({run.result.stop.reason})"
                else:
                    keep(item)


@contextmanager
def _removed_if_refused(new_folder: Path) -> Iterator[None]:
    """Bad input that is found before any run leaves no folder behind."""
    try:
        yield
    except InputError:
        manifest = Manifest.read(new_folder)
        if manifest and not manifest.stages:
            shutil.rmtree(new_folder, ignore_errors=True)
        raise


def _fatal_cause(error: BaseException | None) -> BaseException | None:
    while isinstance(error, RunError):
        error = error.__cause__
    return error if getattr(error, "fatal", False) else None


def _refuse_foreign_files(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, not a folder")
    if taken := [name for name in _OWN_FILES if (folder / name).exists()]:
        raise InputError(
            f"{folder} is not a study's folder, and its {taken[0]} would be overwritten; "
            "choose another folder (--out)"
        )
