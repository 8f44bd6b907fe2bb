"""The classes that every journal knows without being told."""

from typing import Any, TypeVar

from orchestrator.trail import Trail

Class = TypeVar("Class", bound=type[Any])

STORABLE: dict[str, type[Any]] = {}


def storable_name(cls: type) -> str:
    # Each of the shipped systems counts as a package, as a third party's graph would.
    package = cls.__module__.removeprefix("orchestrator.graphs.").partition(".")[0]
    return f"{package}.{cls.__name__}"


def storable(cls: Class) -> Class:
    """Let any journal store this dataclass, model, enum or trail, though no annotation names it.

    It is stored under its package and class name. Dataclass fields at their default are left out,
    so a default must not change once runs are stored.
    """
    name = storable_name(cls)
    if name in STORABLE and STORABLE[name].__module__ != cls.__module__:
        raise TypeError(f"{STORABLE[name].__module__} has a storable {cls.__name__}; rename one")
    STORABLE[name] = cls
    return cls


storable(Trail)
