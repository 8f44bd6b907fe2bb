"""One adapter an engine, with a function for each workload that the engine has a feature for.

A function is called untimed, inside the event loop. It gives `run`, an async callable without
arguments, or an async context manager that yields it. Only `await run()` is timed. An adapter
imports at its top only what `hop` needs, since the `import` workload pays for it.
"""

from collections.abc import Awaitable, Callable
from typing import Any

Run = Callable[[], Awaitable[Any]]

MODEL = "gpt-4o-mini"
TASK = "Name a boat."
INSTRUCTIONS = "You are a shipwright."


async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b
