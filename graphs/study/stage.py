"""One stage: checking its inputs, running those that are not done, and keeping their results."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from inspect import isawaitable
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

from anyio.lowlevel import checkpoint

from orchestrator import UnknownRunError, Usage, to_plain
from orchestrator.errors import AnswerError, InputError, RunError, describe
from orchestrator.graphs.study.ledger import Ledger
from orchestrator.graphs.study.manifest import digest, in_stable_order
from orchestrator.graphs.study.questions import Questions
from orchestrator.graphs.study.reading.rows import Rows
from orchestrator.graphs.study.reading.source import brief
from orchestrator.graphs.study.results import Item, ItemFailed, Results, Scored
from orchestrator.graphs.study.writing import as_figures

if TYPE_CHECKING:
    from orchestrator import Journal, Result

Inputs = Iterable[Any] | Callable[[], Iterable[Any]]

_CHECKS_BETWEEN_PAUSES = 500


class Entry(NamedTuple):
    """One input. `blank` is its item before any run."""

    value: Any
    blank: Item


@dataclass(kw_only=True)
class Stage:
    name: str
    study_id: str
    ledger: Ledger
    questions: Questions
    inputs: Inputs
    limit: int | None
    id: Callable[[Any], object] | None
    message: Callable[[Any], Any] | None
    record: Callable[[Any, Result[Any]], Any] | None
    again: Callable[[Item], Any] | None
    _in_flight: dict[int, Entry] = field(default_factory=dict)
    _answers: dict[str, dict[str, Any]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if isinstance(self.inputs, str | bytes):
            raise InputError("a stage's inputs are rows, not a path: use read_rows(path, Row)")
        if isinstance(self.inputs, Iterator):  # it could not be walked a second time
            self.inputs = list(islice(self.inputs, self.limit))

    def _values(self) -> Iterator[Any]:
        return iter(self.inputs if isinstance(self.inputs, Iterable) else self.inputs())

    def _entries(self, values: Iterator[Any]) -> Iterator[Entry]:
        for index, value in enumerate(islice(values, self.limit)):
            if isinstance(self.inputs, Results):
                id, index, plain = value.id, value.index, value.input
                content = plain
            else:
                id, plain = str(self.id(value) if self.id else index + 1), to_plain(value)
                content = in_stable_order(value)
            run_id = f"{self.study_id}-{self.name}-{digest([id, content])}"
            yield Entry(
                value, Item(id=id, index=index, status="failed", input=plain, run_id=run_id)
            )

    def _is_held_back(self, entry: Entry) -> bool:
        return isinstance(self.inputs, Results) and entry.value.status != "done"

    async def check(self) -> None:
        """Walk all inputs and note each, so that a bad one is found before anything is spent."""
        values = self._values()
        for count, entry in enumerate(self._entries(values)):
            item = entry.blank
            if not self.ledger.want(self.name, item.id, item.index, item.run_id):
                raise InputError(f"two items have the id {brief(item.id)}; each needs its own")
            if count % _CHECKS_BETWEEN_PAUSES == 0:
                await checkpoint()
        if isinstance(self.inputs, Rows):
            for _ in values:  # a file's rows past the limit must be sound too
                pass

    def carry_over(self) -> None:
        """Give the items that the earlier stage has not finished their state from there."""
        if not isinstance(self.inputs, Results):
            return
        for earlier in islice(self.inputs, self.limit):
            if earlier.status != "done" and self.ledger.look_up(self.name, earlier.id)[1] != "done":
                # With the earlier stage's run id it counts as changed, and so is never kept stale.
                self.ledger.put(self.name, replace(earlier, output=None, usage={}, questions=[]))

    async def take_answers(self, journal: Journal) -> None:
        """Note what was typed for questions that are still open: a crash may have used some."""
        for stage, item in self.ledger.waiting():
            typed = self.questions.answers(item)
            if stage != self.name or not typed:
                continue
            with suppress(UnknownRunError):
                still_open = {
                    question.id for question in (await journal.read(item.run_id)).questions
                }
                self._answers[item.run_id] = {id: typed[id] for id in typed.keys() & still_open}

    def messages(self, go_on: Callable[[], bool], keep: Callable[[Item], None]) -> Iterator[Any]:
        """The message for each item that is not done, for as long as `go_on()`."""
        sent = 0
        for entry in self._entries(self._values()):
            if not go_on():
                return
            item = entry.blank
            wanted, status = self.ledger.look_up(self.name, item.id)
            if wanted != item.run_id:
                raise InputError(f"the input changed at item {brief(item.id)} while it was running")
            if status == "done":
                continue
            if self._is_held_back(entry):
                keep(self.ledger.get(self.name, item.id))
                continue
            if status:
                item = self._continued(item, self.ledger.get(self.name, item.id))
            try:
                if self.again and item.output is not None:
                    message = self.again(item)
                else:
                    message = self.message(entry.value) if self.message else entry.value
            except Exception as error:
                keep(replace(item, status="failed", error=describe(error)))
                continue
            self.ledger.start(item.run_id)
            self._in_flight[sent] = Entry(entry.value, item)
            sent += 1
            yield message

    def _continued(self, blank: Item, earlier: Item) -> Item:
        rejected = earlier.rejected_runs
        run_id = f"{blank.run_id}-{rejected + 1}" if rejected else blank.run_id
        return replace(earlier, index=blank.index, run_id=run_id)

    def run_id(self, position: int, _message: Any) -> str:
        return self._in_flight[position].blank.run_id

    def answers(self, run_id: str) -> dict[str, Any] | None:
        return self._answers.pop(run_id, None)

    async def outcome(
        self, position: int, result: Result[Any] | None, error: BaseException | None
    ) -> Item:
        """The item for a run that has ended."""
        value, before = self._in_flight.pop(position)
        if isinstance(error, AnswerError) and before.questions:
            return replace(before, status="waiting", error=describe(error))
        so_far = error.result if isinstance(error, RunError) else result
        usage = (so_far.usage if so_far else Usage()).as_dict()
        item = replace(before, status="failed", error=None, questions=[], usage=usage)
        if error or not result:
            return replace(item, error=describe(error) if error else "no result")
        if result.stop.kind == "suspended":
            return replace(item, status="waiting", questions=_questions(result))
        if result.stop.kind != "completed":
            return replace(item, error=f"stopped before its end: {result.stop.reason}")
        try:
            output = self.record(value, result) if self.record else result.output
            if isawaitable(output):
                output = await output
            scores = {}
            if isinstance(output, Scored):
                output, scores = output.output, dict(output.scores)
            return replace(item, status="done", output=to_plain(output), scores=as_figures(scores))
        except ItemFailed as failure:
            kept, rejected = to_plain(failure.output), item.rejected_runs + 1
            return replace(item, error=describe(failure), output=kept, rejected_runs=rejected)
        except Exception as failure:
            return replace(item, error=describe(failure))


def _questions(result: Result[Any]) -> list[dict[str, Any]]:
    return [
        {name: to_plain(getattr(question, name)) for name in ("id", "prompt", "schema", "payload")}
        for question in result.stop.questions
    ]
