"""One node handling one message.

An activation's `key` is its causal path, the same in every process and after every resume:

    3             the third hop after START
    kQ3x9LbZ2a0.1 the second hop of a branch, which is named by a hash of what forked it
    3/17          item 17 of the `each` at hop 3
    3~1/17        the same, on the first retry of that `each`
"""

from __future__ import annotations

from base64 import urlsafe_b64encode
from collections.abc import Sequence
from contextvars import ContextVar
from hashlib import blake2b
from typing import TYPE_CHECKING, Any

from orchestrator.errors import InputError, OrchestratorError
from orchestrator.runtime.signals import Failed, Halt, Suspended, is_stray, ungroup

if TYPE_CHECKING:
    from anyio import CancelScope

    from orchestrator.runtime.claims import Claims
    from orchestrator.runtime.node import Node
    from orchestrator.runtime.plan import Edge
    from orchestrator.runtime.router import Router
    from orchestrator.runtime.run import Run

CURRENT: ContextVar[Activation | None] = ContextVar("activation", default=None)
MAX_DEPTH = 100  # each level holds a few frames, of the 1,000 that Python allows


def label(*parts: object) -> str:
    """A short stable name for `parts`, made of characters that are safe in a key or a shell."""
    text = "\0".join(map(str, parts)).encode(errors="surrogatepass")
    digest = urlsafe_b64encode(blake2b(text, digest_size=9).digest())
    return digest.decode().replace("-", "0")


class Scope:
    """One run of a graph or of a container: the activations that it starts, and what follows."""

    ordered = False
    """Whether the order in which its activations finish can change the result."""

    def __init__(self, run: Run, parent: Activation | None, prefix: str) -> None:
        self.run, self.parent, self.prefix = run, parent, prefix
        self.depth: int = 0 if parent is None else parent.scope.depth + 1
        if self.depth > MAX_DEPTH:
            raise InputError(f"flows and containers can nest at most {MAX_DEPTH} deep")

    @property
    def graph(self) -> Router:
        """The nearest graph: this scope, or the one that holds its container."""
        assert self.parent is not None
        return self.parent.scope.graph

    def settle(self, activation: Activation, output: Any) -> Sequence[Activation]:
        """Take a finished activation's output, and give the activations that it makes ready."""
        raise NotImplementedError

    def channel(self, sender: Activation, receiver: object) -> Node:
        """The node that `sender` means by `receiver`. An item sends on behalf of its container."""
        assert self.parent is not None
        return self.parent.scope.channel(self.parent, receiver)


class Activation:
    # Most hops never set these, and a class default costs them nothing.
    attempt = 0
    edge: Edge | None = None
    sends: Sequence[tuple[Node, Any]] = ()
    state: Any = None  # an actor's, as it was before this message
    new_state: tuple[Any] | None = None
    inner: tuple[Any, Any] | None = None  # the message and output of a body under pick= or into=
    claims: Claims | None = None
    signals: list[Halt | Suspended] | None = None  # see `note_signal`
    task: object = None  # the asyncio task that runs it, under a journal
    timer: CancelScope | None = None  # of its timeout=
    seated = False
    started = 0.0
    span: Any = None
    span_token: Any = None

    def __init__(
        self, scope: Scope, node: Node, message: Any, lane: str, hop: int, cause: Any = None
    ) -> None:
        self.scope = scope
        self.node = node
        self.message = message
        self.lane = lane
        self.hop = hop
        self.cause = cause  # the span, or list of spans, that sent the message

    @property
    def key(self) -> str:
        return f"{self.lane}{self.hop}"

    @property
    def prefix(self) -> str:
        """What the keys of the activations inside this one begin with."""
        return f"{self.key}~{self.attempt}/" if self.attempt else f"{self.key}/"

    def signal(self) -> BaseException:
        """The noted signals as one."""
        return ungroup(BaseExceptionGroup("", self.signals or ()))

    def begin_attempt(self) -> None:
        """Forget what a failed try did, but for its finished effects."""
        self.attempt += 1
        self.sends, self.new_state, self.inner = (), None, None
        if self.claims is not None:
            self.claims.reset()


async def activate(activation: Activation) -> Sequence[Activation]:
    """Run an activation to its end, and give the ones that follow. An error leaves as `Failed`."""
    scope, node = activation.scope, activation.node
    run = scope.run
    if node.seats is not None and not activation.seated:
        async with run.seat(activation):
            return await activate(activation)
    if run.gated:
        run.admit(node)
    run.steps += node.leaf
    observers = run.observers
    try:
        if observers is not None:
            await observers.starting(activation)
        output = await node.start(activation, activation.message)
        if observers is None:
            return scope.settle(activation, output)
        return await observers.finishing(activation, output)
    except BaseException as raised:
        error = ungroup(raised)
        if is_stray(error):
            error = OrchestratorError("it awaited something that had been cancelled")
        if activation.signals and isinstance(error, Exception | Suspended):
            error = activation.signal()
        if isinstance(error, Exception) and not isinstance(error, Failed):
            error = Failed.of(error, node.name, node.complaint(activation.message))
        if observers is not None:
            await observers.interrupted(activation, error)
        if error is raised:
            raise
        raise error from None
