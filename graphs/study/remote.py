"""A stage's runs on workers."""

from __future__ import annotations

from collections.abc import AsyncIterable, AsyncIterator
from contextlib import asynccontextmanager
from functools import reduce
from operator import or_
from typing import Any

from orchestrator.cli.setups import factory_name
from orchestrator.cli.terminal import note
from orchestrator.cluster import Target, connect
from orchestrator.cluster.temporal import quiet_runtime
from orchestrator.errors import InputError
from orchestrator.graphs.study.options import StudyOptions
from orchestrator.graphs.study.runner import Job, MadeSetup
from orchestrator.journal.postgres import STUDY_ALLOWANCE
from orchestrator.runtime.policies import LIMITS, split


@asynccontextmanager
async def run_on_workers(
    job: Job, options: StudyOptions, study_id: str
) -> AsyncIterator[AsyncIterable[Any]]:
    """Workers make the same `Setup`, and with it the `deps` and the policies that cannot travel."""
    limits, _ = split(job.setup.until)
    if job.overrides.get("deps") is not None or split(job.overrides.get("until"))[1]:
        raise InputError(
            "a stage's deps=, and an until= that is not a numeric limit, cannot travel to a "
            "worker; put them in the Setup that the worker is started with"
        )
    target = None
    if job.recipe is not None:
        target = Target(factory_name(job.recipe.factory), job.recipe.settings)
    elif isinstance(job.setup, MadeSetup):
        target = Target(job.setup.flow.name, job.setup.settings)
    policies = [LIMITS[kind](amount) for kind, amount in limits.items()]
    async with connect(
        options.temporal, journal=options.journal, queue=options.queue, runtime=quiet_runtime()
    ) as cluster:
        if not await cluster.has_workers():
            note(f"Waiting for a worker on the queue {options.queue}: see orchestrator worker -h")
        async with cluster.batch(
            job.setup.flow,
            job.messages,
            window=job.concurrency,
            run_id=job.run_id,
            tags=job.tags,
            answers=job.answers,
            ask=job.ask,
            until=reduce(or_, policies) if policies else None,
            budget=job.budget,
            rpm=options.rpm,
            tpm=options.tpm,
            allowance=STUDY_ALLOWANCE + study_id,
            target=target,
        ) as runs:
            yield runs
