"""What a worker may run. An order can pick from it, and can never add to it."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from importlib import import_module
from typing import Any

from orchestrator.cli.loading import as_setup
from orchestrator.cli.setups import FACTORIES, Setup
from orchestrator.errors import InputError
from orchestrator.flow import Flow
from orchestrator.graph.builder import Graph
from orchestrator.nodes.models.providers import keys_only_for

_SETUPS_KEPT = 32


@dataclass(frozen=True)
class Target:
    """How a worker finds a flow: a name in its catalog, and JSON settings to make it with."""

    name: str
    settings: Mapping[str, Any] = field(default_factory=dict)


class Catalog:
    """Flows, graphs and setups go by their flow's name, and factories by their own.

    Where a client's settings name a model's server, the keys in this process's environment go
    only to the configured server, to this machine and to `trusted_hosts`.
    """

    def __init__(self, *entries: Any, trusted_hosts: Iterable[str] = ()) -> None:
        self._setups: dict[str, Setup] = {}
        self._factories: dict[str, Callable[..., Any]] = {}
        self._packages: list[str] = []
        self._trusted_hosts = frozenset(host.lower() for host in trusted_hosts)
        # Runs with the same settings share one flow, and so its models and their connections.
        self._made = lru_cache(_SETUPS_KEPT)(self._make)
        for entry in entries:
            self.add(entry)

    @property
    def names(self) -> list[str]:
        """The flows, factories and packages that it serves."""
        return [*self._setups, *self._factories, *self._packages]

    def add(self, entry: Any, name: str | None = None) -> None:
        """Allow a flow, a graph, a `Setup`, or a `factory(**settings)` that gives one."""
        if isinstance(entry, Flow | Graph | Setup):
            setup = as_setup(entry)
            if self._setups.setdefault(name or setup.flow.name, setup).flow is not setup.flow:
                raise InputError(f"two flows are named {setup.flow.name!r}; each needs its own")
        elif callable(entry):
            self._factories[name or entry.__qualname__] = entry
        else:
            raise InputError(f"a worker runs flows and their factories, not {entry!r:.80}")

    def add_package(self, package: str) -> None:
        """Allow the `@playable` factories of a package."""
        self._packages.append(package)

    def find(self, name: str, settings: str) -> Setup:
        """The setup that `name` gives with these settings, which are JSON text."""
        if settings == "{}" and name in self._setups:
            return self._setups[name]
        with self.guarding(settings):
            return self._made(name, settings)

    def guarding(self, settings: str) -> AbstractContextManager[None]:
        """For as long as models may be made from these settings."""
        return nullcontext() if settings == "{}" else keys_only_for(self._trusted_hosts)

    def _make(self, name: str, settings: str) -> Setup:
        module, _, function = name.rpartition(":")
        factory = None
        if any(f"{module}.".startswith(f"{package}.") for package in self._packages):
            with suppress(ModuleNotFoundError):
                import_module(module)
            factory = FACTORIES.get(name)
        # A script is __main__ to itself and has its file's name here, so its module is left out.
        factory = factory or self._factories.get(name) or self._factories.get(function)
        if factory is None:
            raise InputError(
                f"the worker was not started with {name!r:.200}; it has {', '.join(self.names)}"
            )
        return as_setup(factory(**json.loads(settings)))
