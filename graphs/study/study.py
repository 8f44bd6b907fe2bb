"""A study's definition, and running it."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any

import anyio

from orchestrator.graphs.study.manifest import digest, without_pace
from orchestrator.graphs.study.options import StudyOptions
from orchestrator.graphs.study.report import Report
from orchestrator.graphs.study.run import StudyRun
from orchestrator.graphs.study.runner import as_json
from orchestrator.graphs.study.summary import Summary, publish
from orchestrator.nodes.models import rate_limits


@dataclass(frozen=True)
class Study:
    """A batch with a score: `conduct` runs the stages and reports on their results.

    `conduct` is called from its top on each resume, and its finished items cost nothing.
    `settings` is JSON data that holds whatever changes the answers, and no key. `label` tells
    this study from others of its kind, such as the name of its input file.
    """

    name: str
    conduct: Callable[[StudyRun], Awaitable[Report | None]]
    _: KW_ONLY
    settings: Mapping[str, Any] = field(default_factory=dict)
    label: str = ""

    @property
    def title(self) -> str:
        """Its name and label, as reports show them."""
        return f"{self.name}: {self.label}" if self.label else self.name

    def folder(self, options: StudyOptions) -> Path:
        """Where the study is kept."""
        if options.out is not None:
            return Path(options.out).expanduser()
        words = re.sub(r"\W+", "-", self.title)[:60].strip("-")
        return Path("studies", f"{words}-{digest(self._settings(options))[:6]}")

    async def run(self, options: StudyOptions | None = None) -> Summary:
        """Run the study, or resume it if its folder holds part of it.

        Failed items and a spent budget are told by the summary. An error that would fail every
        item, such as a bad key, is raised once the files are written.
        """
        summary, fatal = await self.attempt(options or StudyOptions())
        if fatal:
            raise fatal
        return summary

    async def attempt(self, options: StudyOptions) -> tuple[Summary, BaseException | None]:
        """As `run`, but an error that would fail every item is given back with the summary."""
        settings = self._settings(options)
        async with StudyRun.open(self.folder(options), self.name, settings, options) as run:
            with rate_limits(rpm=options.rpm, tpm=options.tpm):
                report = await self.conduct(run) or Report()
            about = {"study": self.name, "settings": settings}
            summary = publish(run, self.title, report, about, await run.spent())
        return summary, run.fatal

    def run_sync(self, options: StudyOptions | None = None) -> Summary:
        """`run`, from code that has no event loop."""
        return anyio.run(self.run, options)

    def _settings(self, options: StudyOptions) -> dict[str, Any]:
        settings = as_json(dict(self.settings), f"the settings of {self.name!r}")
        return {"seed": options.seed, **without_pace(settings)}
