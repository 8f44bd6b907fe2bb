"""Ctrl-C and SIGTERM while the command runs a flow."""

import asyncio
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_WAKE_SECONDS = 0.25


@contextmanager
def on_interrupt(stop: Callable[[], None]) -> Iterator[None]:
    """Call `stop` at the first Ctrl-C or SIGTERM. A second one acts as it usually does."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def first(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        stop()

    before = {number: signal.signal(number, first) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def heeding_signals() -> Iterator[None]:
    """Wake the running loop now and then, since Python's handlers run only when it is awake.

    A signal that lands on another thread, or just as the loop goes to sleep, does not wake it.
    """
    loop = asyncio.get_running_loop()
    timer: asyncio.TimerHandle

    def wake() -> None:
        nonlocal timer
        timer = loop.call_later(_WAKE_SECONDS, wake)

    timer = loop.call_later(_WAKE_SECONDS, wake)
    try:
        yield
    finally:
        timer.cancel()
