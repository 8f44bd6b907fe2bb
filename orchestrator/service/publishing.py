"""A supervised run's events are records of its journal, and are shown only once committed.

An event's id is its record's position, and it shares a commit with the work that it tells of. So
what a client has seen survives a crash, and nothing that survives has been withheld from it.
"""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import anyio
from anyio.lowlevel import checkpoint

from orchestrator import events
from orchestrator.errors import JournalError
from orchestrator.journal.encoding import Definitions
from orchestrator.journal.history import History
from orchestrator.journal.recording import Recording
from orchestrator.journal.records import Log, Record
from orchestrator.journal.store import Lease, Row
from orchestrator.journal.worker import Worker
from orchestrator.runtime.activation import Activation
from orchestrator.runtime.question import Question
from orchestrator.runtime.result import Result
from orchestrator.runtime.run import Run
from orchestrator.runtime.stream import Feed, place_of
from orchestrator.service.tail import Delivery, Tail, dumps
from orchestrator.service.trails import SentTrails

EVENT_PREFIX = b'{"kind":"event",'
BACKLOG = 256  # events or pieces of text that a run may be ahead of its journal
_MESSAGE_FIELDS = {"node_finished": "output", "run_finished": "output", "emitted": "value"}


@dataclass(frozen=True, slots=True)
class Draft:
    """An event that has no id yet."""

    type: str
    data: str
    trails: Sequence[str] = ()


@dataclass(frozen=True, slots=True)
class Text:
    """The pieces that one activation says between two commits, which make one event."""

    event: dict[str, Any]
    pieces: list[str]

    def draft(self) -> Draft:
        return Draft("text_delta", dumps(self.event | {"text": "".join(self.pieces)}))


class EventLog(Log):
    def __init__(self, worker: Worker, run_id: str) -> None:
        super().__init__(worker, Lease(run_id), Definitions())
        self.tail = Tail(0)
        self.drafts: list[Draft | Text] = []
        self.texts: dict[str, Text] = {}
        self.backlog = 0
        self.announced = False
        self._size = 0
        self._unconfirmed: deque[Delivery] = deque()

    def open_tail(self) -> Tail:
        """Once the lease is granted, and before anything more is written."""
        self._size = self.lease.position
        self.tail = Tail(self._size - 1)
        return self.tail

    @property
    def is_behind(self) -> bool:
        return bool(self.drafts or self._unconfirmed)

    def note(self, record: Record) -> None:
        is_end = self.announced and record["kind"] == "end" and not record["key"]
        super().note(record | {"announced": True} if is_end else record)

    def take(self) -> list[Row]:
        self.drafts, self.texts, self.backlog = [], {}, 0
        return super().take()

    async def commit(self, status: tuple[str, str] | None = None, *, release: bool = False) -> None:
        # Events go first, since readers of a journal look for a run's end in its last record.
        self._rows[:0] = [self._number(*entry) for entry in enumerate(self.drafts, self._size)]
        size = self._size = self._size + len(self._rows)
        try:
            await super().commit(status, release=release)
        except JournalError:
            self._unconfirmed.clear()
            raise
        # Writes land in order, so this also confirms those whose callers were cancelled.
        confirmed = []
        while self._unconfirmed and self._unconfirmed[0].id < size:
            confirmed.append(self._unconfirmed.popleft())
        if confirmed:
            self.tail.add(confirmed)

    def _number(self, position: int, draft: Draft | Text) -> Row:
        draft = draft.draft() if isinstance(draft, Text) else draft
        self._unconfirmed.append(Delivery(position, draft.type, draft.data))
        trails = f',"trails":{dumps(draft.trails)}' if draft.trails else ""
        return None, EVENT_PREFIX + f'"event":{draft.data}{trails}}}'.encode()


class Publisher(Feed):
    """Takes a stream reader's place. The run waits for its journal, and never for a client."""

    def __init__(self, log: EventLog, history: History) -> None:
        super().__init__()
        self._log = log
        self._trails = SentTrails(history.sent_trails)
        # After a resume, a node's first words withdraw those of its try that was cut off.
        self._spoken: set[str] | None = set() if history.parts else None

    def _add(self, draft: Draft | Text) -> None:
        self._log.drafts.append(draft)
        self._log.backlog += 1
        if self._arrival is not None:
            self._arrival.set()
            self._arrival = None

    def _put(self, event: events.Event) -> None:
        if self._log.released:
            return
        name = _MESSAGE_FIELDS.get(event.type)
        fields = event.model_dump(exclude=None if name is None else {name})
        trails: Sequence[str] = ()
        if name is not None:
            fields[name], trails = self._trails.render(getattr(event, name))
        self._log.texts.pop(fields.get("activation", ""), None)
        self._add(Draft(event.type, dumps(fields), trails))

    def run_started(self, run: Run) -> None:
        self._trails.assume(run.previous)
        super().run_started(run)

    def text(self, activation: Activation, text: str, restart: bool) -> None:
        log, key = self._log, activation.key
        if log.released:
            return
        if self._spoken is not None and key not in self._spoken:
            self._spoken.add(key)
            restart = True
        if key in log.texts and not restart and isinstance(text, str):
            log.texts[key].pieces.append(text)
            log.backlog += 1
        else:
            event = events.TextDelta(**place_of(activation), text=text, restart=restart)
            log.texts[key] = Text(event.model_dump(), [text])
            self._add(log.texts[key])

    async def room(self) -> None:
        if self._log.backlog >= BACKLOG:
            await self._flush()

    async def pump(self, seconds: float) -> None:
        """Commit the events that no step's commit takes along, at most once in `seconds`."""
        while True:
            if not self._log.is_behind or self._log.released:
                self._arrival = anyio.Event()
                await self._arrival.wait()
            started = time.monotonic()
            if self._log.is_behind:
                await self._flush()
            # A loaded process commits less often, and so more text at a time.
            await anyio.sleep(max(seconds, time.monotonic() - started))

    async def _flush(self) -> None:
        if self._log.released:
            await checkpoint()
            return
        with suppress(JournalError):  # the run's own next commit fails too, and halts it
            await self._log.commit()


@dataclass(slots=True)
class Course:
    """What has been decided about a part of a run."""

    cancelled: bool = False
    """A caller has cancelled it. Cut off for any other reason, it is left for a resume."""
    over: bool = False
    cut_off: bool = False
    goes_on: bool = False
    """It has come to rest on a question that was answered meanwhile."""


class Publishing(Recording):
    """Also takes answers while the run's other branches are still at work."""

    def __init__(self, run: Run, log: EventLog, history: History, course: Course) -> None:
        super().__init__(run, log, history)
        self.log, self.course = log, course
        self.publisher = Publisher(log, history)

    def asked(self, activation: Activation, question: Question) -> None:
        self.history.questions[question.id] = self.history.open[question.id] = question
        super().asked(activation, question)

    def accept(self, answers: Mapping[str, Any]) -> None:
        for question_id, answer in answers.items():
            del self.history.open[question_id]
            self.answered(question_id, answer)

    async def end(self, run: Run, result: Result[Any]) -> None:
        log, course, stop = self.log, self.course, result.stop
        if run is not self._owner or log.released:
            return await super().end(run, result)
        course.over = True
        course.goes_on = any(question.id in self.answers for question in stop.questions)
        course.cut_off = stop.kind == "cancelled" and not course.cancelled
        if course.goes_on or course.cut_off:
            return await log.commit(release=True)
        self.publisher.run_finished(result)
        log.announced = True
        await super().end(run, result)
        log.tail.is_last = stop.kind != "suspended"
        return None
