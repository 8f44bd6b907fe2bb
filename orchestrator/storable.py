"""The classes that every journal knows without being told."""

from typing import Any, TypeVar

from orchestrator.trail import Trail

Class = TypeVar("Class", bound=type[Any])

STORABLE: dict[str, type[Any]] = {}


def storable(cls: Class) -> Class:
    """Let any journal store this dataclass, model, enum or trail, though no annotation names it.

    It is stored under its package and class name. Dataclass fields at their default are left out,
    so a default must not change once runs are stored.
    """
    name = f"{cls.__module__.partition('.')[0]}.{cls.__name__}"
    if name in STORABLE and STORABLE[name].__module__ != cls.__module__:
        raise TypeError(f"{STORABLE[name].__module__} has a storable {cls.__name__}; rename one")
    STORABLE[name] = cls
    return cls


storable(Trail)
