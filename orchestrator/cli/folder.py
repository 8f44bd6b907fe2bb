"""The folder that `--out` names."""

from __future__ import annotations

import json
import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.cli.terminal import json_text
from orchestrator.errors import InputError
from orchestrator.files import replacing

JOURNAL, RESULT, TRACE, REPORT = "journal.db", "result.json", "trace.json", "report.html"
_STANDARD_FIELDS = ("run_id", "trace_id", "flow", "output", "last", "steps")
_FACT_CHARACTERS = 80


@dataclass(frozen=True)
class RunFolder:
    """One run's result, trace, report and journal."""

    path: Path

    @property
    def journal(self) -> Path:
        return self.path / JOURNAL

    def claim(self) -> None:
        """Make the folder, for a new run. Refused if that would replace a file."""
        for name in (JOURNAL, RESULT, TRACE, REPORT):
            if (self.path / name).exists():
                resume = (
                    f", or continue that run: orchestrator resume {shlex.quote(str(self.path))}"
                )
                raise InputError(
                    f"{self.path} already holds {name}: choose another --out"
                    + (resume if name == JOURNAL else "")
                )
        self.path.mkdir(parents=True, exist_ok=True)

    @contextmanager
    def holding_journal(self, started: Callable[[], bool]) -> Iterator[None]:
        """Make the journal, which only one process can, and remove it if no run came of it."""
        self.journal.touch(exist_ok=False)
        try:
            yield
        finally:
            if not started():
                self.journal.unlink()

    def run_id(self) -> str | None:
        """The run that result.json describes, if there is one."""
        run_id = self._read(RESULT).get("run_id")
        return run_id if isinstance(run_id, str) else None

    def facts(self) -> dict[str, Any]:
        """The short values that the run's own command added to result.json."""
        return {
            name: value
            for name, value in self._read(RESULT).items()
            if name not in _STANDARD_FIELDS
            and isinstance(value, str | int | float)
            and len(str(value)) <= _FACT_CHARACTERS
            and str(value).isprintable()
        }

    def save_result(self, summary: dict[str, Any]) -> None:
        self._write(RESULT, json_text(summary))

    def add_traces(self, traces: list[dict[str, Any]]) -> None:
        """Keep the traces of the run's earlier parts too, since the new ones link to them."""
        earlier = self._read(TRACE).get("data", [])
        self._write(TRACE, json.dumps({"data": earlier + traces}))

    def _read(self, name: str) -> dict[str, Any]:
        try:
            data = json.loads((self.path / name).read_bytes())
        except FileNotFoundError:
            return {}
        except ValueError:
            data = None
        if not isinstance(data, dict):
            raise InputError(f"{self.path / name} is not a JSON object; move it away and try again")
        return data

    def _write(self, name: str, text: str) -> None:
        with replacing(self.path / name) as file:
            file.write(text + "\n")
