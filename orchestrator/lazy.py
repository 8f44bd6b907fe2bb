"""Public names that are imported on first use, so a program pays only for those that it needs."""

import sys
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module

__all__ = ["lazy_exports"]


def lazy_exports(
    package: str, by_module: Mapping[str, Sequence[str]]
) -> tuple[Callable[[str], object], Callable[[], list[str]], list[str]]:
    """A package's `__getattr__`, its `__dir__`, and the names that they serve.

    Type checkers cannot read `by_module`, so the package imports the same names for them.
    """
    modules = {name: module for module, names in by_module.items() for name in names}
    loaded = vars(sys.modules[package])

    def load(name: str) -> object:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        loaded[name] = getattr(import_module(f"{package}.{modules[name]}"), name)
        return loaded[name]

    return load, lambda: sorted({*loaded, *modules}), sorted(modules)
