"""What a node can do besides return."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Generator, Sequence
from random import Random
from typing import TYPE_CHECKING, Any, Generic, overload

from typing_extensions import TypeVar

from orchestrator.errors import InputError
from orchestrator.runtime import effects
from orchestrator.runtime.activation import CURRENT, Activation
from orchestrator.runtime.budget import Spend
from orchestrator.runtime.claims import claims_of, note_signal
from orchestrator.runtime.usage import Price

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger

    from orchestrator.runtime.stream import Feed

Deps = TypeVar("Deps", default=Any)
T = TypeVar("T")


class Context(Generic[Deps]):
    """The second parameter of a node. It is valid until the node returns."""

    __slots__ = ("_activation", "_attempt")

    def __init__(self, activation: Activation) -> None:
        self._activation = activation
        self._attempt = activation.attempt

    @staticmethod
    def current() -> Context[Any] | None:
        """The context of the node that is running, or None outside a run."""
        activation = CURRENT.get()
        return None if activation is None or activation.scope.run.over else Context(activation)

    @property
    def deps(self) -> Deps:
        """The host's objects, as given to `run(deps=)`. They are never stored."""
        deps: Deps = self._activation.scope.run.deps
        return deps

    @property
    def run_id(self) -> str:
        """The id of the run."""
        return self._activation.scope.run.id

    @property
    def node(self) -> str:
        """The name of the node that is running."""
        return self._activation.node.name

    @property
    def conversation(self) -> str | None:
        """The lasting conversation of which this run is a turn, if any."""
        return self._activation.scope.run.conversation

    @property
    def previous(self) -> Any:
        """The output of the conversation's last completed turn, or None."""
        return self._activation.scope.run.previous

    @property
    def streaming(self) -> bool:
        """Whether anyone reads this run's events."""
        return bool(self._activation.scope.run.streams)

    @property
    def budgeted(self) -> bool:
        """Whether a limit on calls, tokens or cost is in force."""
        return self._activation.scope.run.budgeted

    @property
    def log(self) -> FilteringBoundLogger:
        """A structlog logger whose lines carry the run, the node and the trace."""
        from orchestrator.tracing.logs import logger

        log: FilteringBoundLogger = logger(run_id=self.run_id, node=self.node)
        return log

    @property
    def random(self) -> Random:
        """Seeded by the run and the activation, so a resume and a replay draw the same."""
        activation = self._activation
        claims = claims_of(activation)
        if claims.random is None:
            claims.random = Random(f"{activation.scope.run.seed}:{activation.prefix}")
        return claims.random

    def send(self, receiver: object, message: Any) -> None:
        """Send along a declared channel, to a node or its name. Delivered on return."""
        activation = self._activation
        if activation.edge is not None:
            raise InputError(f"node {self.node!r} has returned, and can send no more")
        target = activation.scope.channel(activation, receiver)
        if self._attempt != activation.attempt:  # the abandoned thread of a try that timed out
            return
        if isinstance(activation.sends, list):
            activation.sends.append((target, message))
        else:
            activation.sends = [(target, message)]

    def emit(self, value: Any) -> Awaitable[None]:
        """Put `value` in the run's event stream. Await it to wait for a slow reader."""
        streams = self._activation.scope.run.streams
        for stream in streams:
            stream.emitted(self._activation, value)
        return _Room(streams)

    async def emit_text(self, text: str, *, restart: bool = False) -> None:
        """Stream a piece of a reply. `restart` withdraws the pieces so far."""
        for stream in self._activation.scope.run.streams:
            stream.text(self._activation, text, restart)
            await stream.room()

    async def effect(
        self,
        name: str,
        fn: Callable[[str], Awaitable[T]],
        *,
        request: Any = None,
        type: Any = None,
        accept: Callable[[T], object] | None = None,
    ) -> T:
        """The result of `await fn(key)`, which a node that starts again does not repeat.

        An effect that fails, or is cut off before its record, runs again with the same
        idempotency `key`.

        Args:
            request: A value (or a function that gives it) that identifies the call. A changed
                request is a new effect.
            type: The result's type, if a journal would not otherwise know its classes.
            accept: May raise to reject the result. It is then recorded, but not used again.
        """
        try:
            result: T = await effects.perform(self._activation, name, fn, request, type, accept)
        except BaseException as error:
            note_signal(self._activation, error)
            raise
        return result

    @overload
    async def ask(self, prompt: str, *, payload: Any = None) -> str: ...
    @overload
    async def ask(self, prompt: str, type: type[T], *, payload: Any = None) -> T: ...
    @overload
    async def ask(self, prompt: str, type: object, *, payload: Any = None) -> Any: ...
    async def ask(self, prompt: str, type: object = str, *, payload: Any = None) -> Any:
        """A person's validated answer, from the run's `ask=` callback or from a later `resume`.

        Without a callback this branch suspends, and the node later starts again from its top.
        """
        try:
            return await effects.ask(self._activation, prompt, type, payload)
        except BaseException as error:
            note_signal(self._activation, error)
            raise

    async def confirm(self) -> None:
        """Halt here if the run has stopped, or another process has taken it over.

        Each effect begins with this. Await it again after a long wait inside one.
        """
        run = self._activation.scope.run
        run.raise_if_halted()
        if run.recorder is not None:
            await run.recorder.confirm(self._activation)

    def spend(
        self,
        model: str,
        *,
        prompt_tokens: Callable[[], int],
        max_tokens: int | None = None,
        price: Price | None = None,
        samples: int = 1,
        margin_tokens: Callable[[], int] = lambda: 0,
    ) -> Spend:
        """Account for one call to a model: `async with ctx.spend(...) as call`.

        Under a budget, entering reserves `prompt_tokens()`, an upper bound, and the output cap.
        Send `call.max_tokens`, then `call.settle(...)` or `call.refund()`. Where the bound is in
        doubt, `margin_tokens()` more are kept from other calls. They never stop or cut this one.
        """
        return Spend(
            self._activation, model, prompt_tokens, max_tokens, price, samples, margin_tokens
        )


class _Room:
    """Awaiting it waits for the readers. Unlike a coroutine, it may also be left alone."""

    __slots__ = ("_streams",)

    def __init__(self, streams: Sequence[Feed]) -> None:
        self._streams = streams

    def __await__(self) -> Generator[Any, None, None]:
        for stream in self._streams:
            yield from stream.room().__await__()
