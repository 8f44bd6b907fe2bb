"""A failed effect's error, kept so that a replay can raise its like."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from orchestrator.errors import RecordedError
from orchestrator.journal.records import Record


def write_error(error: Exception) -> Record:
    cls = type(error)
    # Numbers and flags, such as a status code. Other attributes may hold a request and its key.
    numbers = {name: it for name, it in vars(error).items() if type(it) in (int, bool)}
    return {
        "module": cls.__module__,
        "class": cls.__qualname__,
        "text": str(error),
        "attributes": numbers,
    }


def read_error(record: Record) -> Exception:
    """An error that the same `except` clauses catch, if its class is loaded. None is imported."""
    text = str(record["text"])
    alike = [cls for cls in _subclasses(Exception) if cls.__qualname__ == record["class"]]
    alike = [cls for cls in alike if cls.__module__ == record["module"]] or alike
    # All of them, since a class that is defined in a function is loaded once for each call.
    for bases in (tuple(dict.fromkeys(reversed(alike))), tuple(alike[-1:])):
        if bases:
            with suppress(TypeError):  # it cannot be subclassed, or made without its constructor
                return _stand_in(bases, text, record)
    return RecordedError(f"{record['class']}: {text}")


def _stand_in(bases: tuple[type[Exception], ...], text: str, record: Record) -> Exception:
    members = {"__init__": lambda self: None, "__str__": lambda self: text, "_stands_in": True}
    error: Exception = type(bases[0].__name__, bases, members)()
    error.args = (text,)
    vars(error).update(record["attributes"])
    return error


def _subclasses(cls: type[Exception]) -> Iterator[type[Exception]]:
    if not hasattr(cls, "_stands_in"):
        yield cls
        for subclass in cls.__subclasses__():
            yield from _subclasses(subclass)
