"""What the scheduler runs: users' functions and actors, and the base of every other node."""

from __future__ import annotations

import reprlib
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Generic, TypeAlias, get_args, get_origin

from typing_extensions import TypeVar

from orchestrator.errors import InputError
from orchestrator.runtime.activation import CURRENT, Activation
from orchestrator.runtime.context import Context
from orchestrator.runtime.fitting import may_fit
from orchestrator.runtime.markers import Drop
from orchestrator.runtime.result import Out
from orchestrator.runtime.signature import (
    annotations_of,
    is_async,
    name_of,
    signature_of,
    wants_context,
)
from orchestrator.runtime.threads import in_thread

In = TypeVar("In", default=Any, contravariant=True)
Takes = TypeVar("Takes", default=Any)
Gives = TypeVar("Gives", default=Any)
Made = TypeVar("Made", default=Any)


@dataclass(frozen=True, eq=False)
class Seats:
    """A node's `limit=`. Each run has its own set of them."""

    count: int


class Node(Generic[In, Out]):
    """A step or a container of steps, ready to be put in any number of graphs.

    Annotate what `node` or `each` gives as `Node[In, Out]`, and a type checker reads their lambdas.
    """

    def __init__(self, name: str, *, leaf: bool = False, parts: Sequence[Node] = ()) -> None:
        self.name = name
        self.leaf = leaf
        """Whether an activation counts as a step."""
        self.parts = tuple(parts)
        self.seats: Seats | None = None
        self.actor: Actor | None = None
        self.operation: str | None = None
        self.outline: str | None = None
        """What a container is made of, for drawings."""
        self.helpers: tuple[object, ...] = ()
        """Users' functions and classes, which tell a journal what types to expect."""

    def start(self, activation: Activation, message: Any) -> Awaitable[Any]:
        """Handle one message. Only the scheduler calls this."""
        raise NotImplementedError

    @property
    def accepts(self) -> Any:
        """The annotated type of its message, or `Any`."""
        return Any

    @property
    def returns(self) -> Any:
        """The annotated type of its output, or `Any`."""
        return Any

    def complaint(self, message: Any) -> str:
        """Words to add to its error if the message is not what its annotation asks for."""
        wanted = self.accepts
        if not isinstance(wanted, type) or may_fit(type(message), wanted):
            return ""
        given = "None" if message is None else type(message).__name__
        return f" (it takes {wanted.__name__}, but was given {given})"

    def handovers(self) -> Iterable[tuple[Node, Node]]:
        """The pairs of its parts in which the first's output is the second's message."""
        return ()

    def __repr__(self) -> str:
        return f"<node {self.name}>"


NodeLike: TypeAlias = Node | Callable[..., Any]
"""Whatever can be a node: a function, a callable object such as an agent, a flow or a `Node`."""

# Two aliases, and so two overloads wherever they are used, as mypy cannot solve their union.
AsyncBody: TypeAlias = Node[Any, Gives] | Callable[..., Awaitable[Gives | Drop]]
PlainBody: TypeAlias = Callable[..., Gives | Drop]


class Function(Node):
    arity = 1

    def __init__(self, fn: Callable[..., Any], name: str | None = None) -> None:
        super().__init__(name or name_of(fn), leaf=True)
        self.fn = fn
        self.helpers = (fn,)
        self.operation = getattr(fn, "operation", None)
        self._signature = signature_of(fn)
        passing = wants_context(fn, self._signature, self.arity, self.name)
        self.context_passing = passing
        self._takes_context = passing is not None
        call = fn if is_async(fn) else partial(in_thread, fn)
        self._call = partial(_with_keyword, call) if passing == "keyword" else call

    def start(self, activation: Activation, message: Any) -> Awaitable[Any]:
        CURRENT.set(activation)
        call: Callable[..., Awaitable[Any]] = self._call
        return call(message, Context(activation)) if self._takes_context else call(message)

    @cached_property
    def _annotations(self) -> tuple[list[Any], Any]:
        """Read at the first `build()`, by when the names in them are defined."""
        return annotations_of(self.fn, self._signature)

    @property
    def accepts(self) -> Any:
        parameters = self._annotations[0]
        return parameters[self.arity - 1] if len(parameters) >= self.arity else Any

    @property
    def returns(self) -> Any:
        return self._annotations[1]


class Actor(Function):
    arity = 2

    def __init__(self, fn: Callable[..., Any], initial: Any, name: str | None) -> None:
        super().__init__(fn, name)
        self.actor = self
        self.initial = initial

    async def start(self, activation: Activation, message: Any) -> Any:
        CURRENT.set(activation)
        context = (Context(activation),) if self._takes_context else ()
        returned = await self._call(activation.state, message, *context)
        if not isinstance(returned, tuple) or len(returned) != 2:
            raise InputError(f"an actor must return (state, output), not {type(returned).__name__}")
        activation.new_state = returned[:1]
        return returned[1]

    @property
    def returns(self) -> Any:
        pair = super().returns
        return get_args(pair)[1] if get_origin(pair) is tuple and len(get_args(pair)) == 2 else Any


def actor(fn: Callable[..., Any], *, initial: Any = None, name: str | None = None) -> Node:
    """A node with a mailbox and private state: `fn(state, message[, ctx]) -> (state, output)`.

    It handles one message at a time, in order of arrival. Each run of its graph starts from a
    copy of `initial`.
    """
    return Actor(fn, initial, name)


def as_node(body: NodeLike) -> Node:
    if isinstance(body, Node):
        return body
    if not callable(body):
        raise InputError(
            f"{reprlib.repr(body)} is not a node: use a function, an agent or a built flow"
            f"{_instead_of(body)}"
        )
    return Function(body)


def _instead_of(body: object) -> str:
    if isinstance(body, str):
        return "; pass the node itself, not its name"
    if isinstance(body, list | tuple):
        return "; for several, use g.broadcast(src, [a, b]) or g.join([a, b], dst)"
    return "; call its build() first" if hasattr(body, "build") else ""


def _with_keyword(call: Callable[..., Any], *args: Any) -> Any:
    return call(*args[:-1], ctx=args[-1])
