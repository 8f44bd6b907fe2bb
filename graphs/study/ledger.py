"""A study's items while it runs, indexed on disk so that memory does not grow with them.

The results files are the record; the index is rebuilt from them each time. Beside a stage's file
lies one of items set aside: those outside the current limit, and those being tried again.
"""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import TextIO

from orchestrator import Usage
from orchestrator.files import open_output, replacing
from orchestrator.graphs.study.manifest import stage_path
from orchestrator.graphs.study.results import Counts, Item, read_items

# `position` and `wanted` are set for the items of the current input, the others for those with a
# result. Ids are blobs, because SQLite refuses text with half a surrogate pair.
_SCHEMA = """
PRAGMA journal_mode = OFF;
PRAGMA synchronous = OFF;
CREATE TABLE items (
    stage TEXT, id BLOB, position INTEGER, wanted TEXT,
    status TEXT, run_id TEXT, usage TEXT, line BLOB,
    UNIQUE (stage, id)
);
CREATE INDEX in_order ON items (stage, position);
CREATE TABLE started (run_id TEXT PRIMARY KEY) WITHOUT ROWID;
"""


def _bytes(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


class Ledger:
    """Every item of every stage, and every run that was started."""

    def __init__(self, folder: Path, stages: Iterable[str]) -> None:
        self._folder = folder
        self._index_path = folder / ".index"
        self._index_path.unlink(missing_ok=True)
        self._db = sqlite3.connect(self._index_path)
        self._started = open_output(folder / "started.txt", "a")
        self._results: TextIO | None = None
        try:
            self._db.executescript(_SCHEMA)
            self._load(stages)
        except BaseException:
            self.close()
            raise

    def _load(self, stages: Iterable[str]) -> None:
        for stage in stages:
            for _, item in chain(*map(read_items, reversed(self._paths(stage)))):
                self.put(stage, item)
        with (self._folder / "started.txt").open(encoding="ascii", errors="replace") as lines:
            ids = ((line.strip(),) for line in lines if line.strip())
            self._db.executemany("INSERT OR IGNORE INTO started VALUES (?)", ids)

    def close(self) -> None:
        self._started.close()
        self._db.close()
        self._index_path.unlink(missing_ok=True)

    def _paths(self, stage: str) -> tuple[Path, Path]:
        return stage_path(self._folder, stage), self._folder / "stages" / f"{stage}.aside.jsonl"

    def want(self, stage: str, id: str, position: int, run_id: str) -> bool:
        """Note an item of the current input. False if its id was noted before."""
        return bool(
            self._db.execute(
                "INSERT INTO items (stage, id, position, wanted) VALUES (?, ?, ?, ?) "
                "ON CONFLICT (stage, id) DO UPDATE "
                "SET position = excluded.position, wanted = excluded.wanted WHERE position IS NULL",
                (stage, _bytes(id), position, run_id),
            ).rowcount
        )

    def look_up(self, stage: str, id: str) -> tuple[str | None, str | None]:
        """The run id that was noted for the item, and its status."""
        query = "SELECT wanted, status FROM items WHERE stage = ? AND id = ?"
        return self._db.execute(query, (stage, _bytes(id))).fetchone() or (None, None)

    def get(self, stage: str, id: str) -> Item:
        query = "SELECT line FROM items WHERE stage = ? AND id = ?"
        return Item.parse(self._db.execute(query, (stage, _bytes(id))).fetchone()[0])

    def put(self, stage: str, item: Item) -> None:
        """Keep a result. While the stage runs it also goes straight to the stage's file."""
        line = item.line()
        usage = json.dumps(item.usage) if item.usage.get("calls") else None
        self._db.execute(
            "INSERT INTO items (stage, id, status, run_id, usage, line) VALUES (?, ?, ?, ?, ?, ?) "
            "ON CONFLICT (stage, id) DO UPDATE SET status = excluded.status, "
            "run_id = excluded.run_id, usage = excluded.usage, line = excluded.line",
            (stage, _bytes(item.id), item.status, item.run_id, usage, _bytes(line)),
        )
        if self._results:
            # No fsync: the journal has the run, so a lost line costs no model call.
            self._results.write(line)
            self._results.flush()

    def start(self, run_id: str) -> None:
        """Note a run before it spends, so that a later budget counts it whatever becomes of it."""
        if self._db.execute("INSERT OR IGNORE INTO started VALUES (?)", (run_id,)).rowcount:
            self._started.write(f"\n{run_id}")  # the line end first, in case the last line is torn
            self._started.flush()

    def changed(self, stage: str) -> str | None:
        """The id of a finished item whose input is now another."""
        return self._first(stage, "status = 'done' AND instr(run_id, wanted) = 0")

    def missing(self, stage: str) -> str | None:
        """The id of a finished item that the current input lacks."""
        return self._first(stage, "status = 'done' AND position IS NULL")

    def _first(self, stage: str, condition: str) -> str | None:
        query = f"SELECT id FROM items WHERE stage = ? AND {condition} ORDER BY position LIMIT 1"
        found = self._db.execute(query, (stage,)).fetchone()
        return found[0].decode() if found else None

    def forget_changed(self, stage: str) -> None:
        """Drop the unfinished results of inputs that have since been edited."""
        self._db.execute(
            "UPDATE items SET status = NULL, run_id = NULL, usage = NULL, line = NULL "
            "WHERE stage = ? AND instr(run_id, wanted) = 0",
            (stage,),
        )

    def counts(self, stage: str) -> Counts:
        query = (
            "SELECT coalesce(status, 'pending'), count(*) FROM items "
            "WHERE stage = ? AND position IS NOT NULL GROUP BY status"
        )
        return Counts(**dict(self._db.execute(query, (stage,))))

    def has_results(self) -> bool:
        query = "SELECT 1 FROM items WHERE status IN ('done', 'waiting') LIMIT 1"
        return self._db.execute(query).fetchone() is not None

    def waiting(self) -> Iterator[tuple[str, Item]]:
        query = "SELECT stage, line FROM items WHERE status = 'waiting' ORDER BY stage, position"
        return ((stage, Item.parse(line)) for stage, line in self._db.execute(query))

    def usage_of_done(self) -> Usage:
        found = self._db.execute("SELECT usage FROM items WHERE status = 'done' AND usage NOT NULL")
        return sum((Usage.from_dict(json.loads(usage)) for (usage,) in found), Usage())

    def other_runs(self) -> Iterator[str]:
        """The runs that were started and gave no finished item. The journal has their usage."""
        query = "SELECT run_id FROM started EXCEPT SELECT run_id FROM items WHERE status = 'done'"
        return (run_id for (run_id,) in self._db.execute(query))

    @contextmanager
    def running(self, stage: str) -> Iterator[None]:
        """Take the stage's results as they come. Its file never holds an item twice."""
        path, _ = self._paths(stage)
        self._rewrite(stage, keep="position IS NOT NULL AND status = 'done'")
        try:
            with open_output(path, "a") as self._results:
                yield
        finally:
            self._results = None
            self.settle(stage)

    def settle(self, stage: str) -> None:
        """Make the stage's file hold the items of the current input, in its order."""
        self._rewrite(stage, keep="position IS NOT NULL")

    def _rewrite(self, stage: str, keep: str) -> None:
        # Three steps, so that a crash between any two leaves each item in one file or both.
        path, aside = self._paths(stage)
        rest = f"NOT ({keep})"
        any_aside = self._first(stage, f"line NOT NULL AND {rest}") is not None
        if any_aside:
            with replacing(aside) as file:
                file.writelines(item.line() for _, item in read_items(aside))
                file.writelines(self._lines(stage, rest))
        with replacing(path) as file:
            file.writelines(self._lines(stage, keep))
        if any_aside:
            with replacing(aside) as file:
                file.writelines(self._lines(stage, rest))
        else:
            aside.unlink(missing_ok=True)

    def _lines(self, stage: str, condition: str) -> Iterator[str]:
        query = (
            f"SELECT line FROM items WHERE stage = ? AND line NOT NULL AND {condition} "
            "ORDER BY position"
        )
        return (line.decode() for (line,) in self._db.execute(query, (stage,)))

    def clear(self, stages: Iterable[str]) -> None:
        """Forget every item, for a folder that starts anew."""
        self._db.executescript("DELETE FROM items; DELETE FROM started")
        self._started.truncate(0)
        for path in chain(*map(self._paths, stages)):
            path.unlink(missing_ok=True)
