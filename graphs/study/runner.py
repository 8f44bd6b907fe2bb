"""Where a stage's runs take place."""

from __future__ import annotations

import json
from collections.abc import AsyncIterable, Callable, Iterable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from orchestrator.cli.loading import as_setup
from orchestrator.cli.setups import Setup, factory_name
from orchestrator.errors import InputError

if TYPE_CHECKING:
    from orchestrator import Budget


class Recipe:
    """How any process can make a flow: `factory(**settings)`, which gives a `Flow` or a `Setup`.

    The settings are JSON data. They are stored, so they must hold no key.
    """

    def __init__(self, factory: Callable[..., Any], /, **settings: Any) -> None:
        self.factory = factory
        self.settings: dict[str, Any] = as_json(settings, f"the settings of {factory.__name__}")

    def make(self) -> Setup:
        """Call the factory with the settings."""
        return as_setup(self.factory(**self.settings))

    def as_dict(self) -> dict[str, Any]:
        """The factory's name and the settings, from which a resume or a worker makes it again."""
        return {"factory": factory_name(self.factory), "settings": self.settings}


@dataclass(frozen=True)
class MadeSetup(Setup):
    """A worker makes it from these JSON settings, with a factory that has the flow's name."""

    settings: dict[str, Any] = field(default_factory=dict)


def as_json(value: Any, what: str) -> Any:
    """`value` as it would come back from a file."""
    try:
        return json.loads(json.dumps(value, allow_nan=False))
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must be JSON data: {error}") from None


@dataclass(frozen=True, kw_only=True)
class Job:
    """The runs of one stage. Each starts, or resumes if the journal has its id."""

    setup: Setup
    recipe: Recipe | None
    """None if the stage was given a built flow, which a worker then knows by its name."""
    overrides: dict[str, Any]
    """The `until` and `deps` that the stage put into `setup`."""
    messages: Iterable[Any]
    run_id: Callable[[int, Any], str]
    """The id for a message, from its position in `messages`."""
    answers: Callable[[str], dict[str, Any] | None]
    """A person's answers to a run's open questions, from its id."""
    ask: Any
    journal: Any
    budget: Budget
    """Holds the limits, if there are any, and counts what the progress bar shows."""
    concurrency: int

    @property
    def tags(self) -> dict[str, Any] | None:
        """What lets `orchestrator replay` make the flow of a run again."""
        from orchestrator.cli.player import COMMAND_TAG

        return {COMMAND_TAG: self.recipe.as_dict()} if self.recipe else None


def run_here(job: Job) -> AbstractAsyncContextManager[AsyncIterable[Any]]:
    """A batch in this process. `remote.run_on_workers` gives the same items."""
    return job.setup.flow.batch(
        job.messages,
        window=job.concurrency,
        run_id=job.run_id,
        answers=job.answers,
        ask=job.ask,
        journal=job.journal,
        budget=job.budget,
        until=job.setup.until,
        deps=job.setup.deps,
        tags=job.tags,
    )
