"""Playing one run for a person: the part that every single-run command shares."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from shlex import quote
from typing import Any, Self

import anyio
import typer

from orchestrator import Cost, Question, Result, Signal, events, to_plain, tracing
from orchestrator.cli.asking import ask_at_terminal, print_questions
from orchestrator.cli.folder import REPORT, RunFolder
from orchestrator.cli.interrupts import heeding_signals, on_interrupt
from orchestrator.cli.limits import any_of
from orchestrator.cli.loading import as_setup
from orchestrator.cli.setups import Setup
from orchestrator.cli.terminal import (
    console,
    note,
    print_json,
    printable,
    stdout_to_stderr,
    usage_line,
)
from orchestrator.cli.transcript import Transcript
from orchestrator.errors import InputError, OrchestratorError, RunError

COMMAND_TAG = "command"
"""The tag that says how a run's flow was made."""


class Player:
    """Runs a flow, printing as it goes, then keeps and reports the result however it ended."""

    def __init__(
        self,
        *,
        out: Path | None = None,
        journal: str | None = None,
        as_json: bool = False,
        max_cost: float | None = None,
        until: Any = None,
        flow_target: str | None = None,
    ) -> None:
        self._folder = RunFolder(out) if out else None
        self._journal = journal or (str(self._folder.journal) if self._folder else None)
        self._as_json, self._flow_target = as_json, flow_target
        self._limits = any_of(until, Cost(max_cost) if max_cost else None)
        self._owns_journal = bool(out) and not journal
        self._diverted = ExitStack()
        self._transcript = Transcript(console(stderr=as_json))
        self._stop = Signal("the command was interrupted")
        self._one_question = anyio.Lock()
        self._reached: defaultdict[str, anyio.Event] = defaultdict(anyio.Event)
        self._started = self._interrupted = self._unanswered = self._unread = False

    def __enter__(self) -> Self:
        """Under --json, whatever is printed from here on goes to stderr. Load the flow inside."""
        self._diverted.enter_context(stdout_to_stderr(self._as_json))
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._diverted.close()

    def start(self, made: Any, message: Any, *, tags: Mapping[str, Any], **options: Any) -> None:
        """A new run. `options` go to `flow.stream`."""
        setup = as_setup(made)
        tracing.configure()
        with ExitStack() as stack:
            if self._folder:
                self._folder.claim()
                if self._owns_journal:
                    stack.enter_context(self._folder.holding_journal(lambda: self._started))
            self._play(setup, message, tags={COMMAND_TAG: dict(tags)}, **options)

    def resume(self, made: Any, run_id: str, answers: Mapping[str, Any] | None = None) -> None:
        """The rest of a stored run."""
        tracing.configure()
        self._play(as_setup(made), resume=run_id, answers=answers)

    def _play(self, setup: Setup, *message: Any, **options: Any) -> None:
        with ExitStack() as stack:
            recording = stack.enter_context(tracing.record()) if self._folder else None
            result, error = anyio.run(self._drive, setup, message, options)
        summary = summarize(setup, result)
        if self._folder and recording:
            self._folder.save_result(summary)
            self._folder.add_traces(recording.traces())
            anyio.run(self._write_report, self._folder, result.run_id)
        self._diverted.close()
        if self._as_json:
            print_json(summary)
        else:
            self._print_ending(setup, result)
        self._print_footer(result)
        if self._interrupted:
            raise typer.Exit(130)
        if self._unread:
            raise typer.Exit(1)
        if self._unanswered:
            raise InputError("a question got no answer, because the input ended")
        if error:
            raise error
        if result.stop.kind == "completed" and setup.problem and (problem := setup.problem(result)):
            raise OrchestratorError(problem)

    async def _drive(
        self, setup: Setup, message: tuple[Any, ...], options: dict[str, Any]
    ) -> tuple[Result[Any], RunError | None]:
        # With a journal and no person at hand, a question waits for `resume`.
        attended = self._journal is None or (sys.stdin is not None and sys.stdin.isatty())
        stream = setup.flow.stream(
            *message,
            until=any_of(setup.until, self._limits, self._stop),
            deps=setup.deps,
            journal=self._journal,
            ask=self._ask if attended else None,
            **options,
        )
        try:
            with on_interrupt(self._interrupt), heeding_signals(), self._transcript:
                async with stream as run:
                    async for event in run:
                        self._take(event)
        except RunError as error:
            return error.result, error
        return run.result, None

    async def _write_report(self, folder: RunFolder, run_id: str) -> None:
        from orchestrator.report import write_run_report

        assert self._journal
        try:
            path = folder.path / REPORT
            await write_run_report(run_id, path, journal=self._journal, facts=folder.facts())
        except (OrchestratorError, OSError) as error:  # which must not hide how the run ended
            note(f"{REPORT} was not written: {error}")

    def _take(self, event: events.Event) -> None:
        self._started = True
        if isinstance(event, events.QuestionAsked):
            self._reached[event.id].set()
        try:
            self._transcript.take(event)
        except SystemExit:  # how rich says that the reader has left, as `head` does
            self._unread = True
            self._stop.set()

    def _interrupt(self) -> None:
        self._interrupted = True
        self._stop.set()

    async def _ask(self, question: Question) -> str:
        await self._reached[question.id].wait()  # so that what was said before it is on the screen
        async with self._one_question:
            with self._transcript.paused():
                try:
                    return await ask_at_terminal(question)
                except EOFError:
                    self._unanswered = True
        self._stop.set()
        await anyio.sleep_forever()
        raise AssertionError("the stop cancels this task")

    def _print_ending(self, setup: Setup, result: Result[Any]) -> None:
        screen = self._transcript.console
        if setup.render:
            if (ending := setup.render(result)) is not None:
                screen.print(printable(ending) if isinstance(ending, str) else ending)
        elif result.stop.kind == "completed":
            if not self._transcript.has_said(result.output):
                self._transcript.stored(to_plain(result.output))
        elif self._transcript.has_only_data:
            note("no result; the latest output was:")
            Transcript(console(stderr=True)).stored(to_plain(result.last))

    def _print_footer(self, result: Result[Any]) -> None:
        stop = result.stop
        print_questions(stop.questions, console(stderr=True))
        ended: str = "interrupted" if self._interrupted else stop.kind
        if ended == "stopped":
            ended += f": {stop.reason}"
        if stop.kind != "completed" or console(stderr=True).is_terminal:
            if stop.kind not in ("failed", "stalled") or self._journal:
                note(f"{ended} ({usage_line(result.steps, result.usage.as_dict())})")
            if self._folder:
                page = self._folder.path / REPORT
                note(f"Results: {page if page.exists() else self._folder.path}")
        if stop.kind != "completed" and self._journal:
            answers = "".join(f" --answer {quote(asked.id)}=..." for asked in stop.questions)
            note(f"to go on: orchestrator resume {self._address(result.run_id)}{answers}")

    def _address(self, run_id: str) -> str:
        """The arguments that name this run to another command."""
        assert self._journal
        if self._folder and self._journal == str(self._folder.journal):
            address = quote(str(self._folder.path))
        else:  # a URL may hold a password
            where = "URL" if "://" in self._journal else quote(self._journal)
            address = f"{quote(run_id)} --journal {where}"
        return address + (f" --flow {quote(self._flow_target)}" if self._flow_target else "")


def summarize(setup: Setup, result: Result[Any]) -> dict[str, Any]:
    """What --json prints. A run that did not complete has no `output`, but its `last` message."""
    stop, completed = result.stop, result.stop.kind == "completed"
    summary = {
        "run_id": result.run_id,
        "trace_id": result.trace_id,
        "flow": setup.flow.name,
        "stop": {
            "kind": stop.kind,
            "reason": stop.reason,
            "node": stop.node,
            "questions": stop.questions,
        },
        "output": result.output if completed else None,
        **({} if completed else {"last": result.last}),
        "steps": result.steps,
        "usage": result.usage.as_dict(),
        **(setup.summary(result) if setup.summary else {}),
    }
    return dict(to_plain(summary))
