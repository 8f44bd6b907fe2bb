"""Nodes that run other nodes: `each`, `parallel` and `chain`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise
from types import GenericAlias
from typing import Any, Literal, TypeAlias, TypedDict, Unpack, overload

from orchestrator.errors import InputError, OrchestratorError
from orchestrator.runtime.activation import CURRENT, Activation, Scope, activate, label
from orchestrator.runtime.crew import check_count, spread
from orchestrator.runtime.markers import DROP
from orchestrator.runtime.node import (
    AsyncBody,
    Gives,
    Made,
    Node,
    NodeLike,
    PlainBody,
    Takes,
    as_node,
)
from orchestrator.runtime.options import Guarded, first_parameter
from orchestrator.runtime.result import Failure
from orchestrator.runtime.signals import Failed, own_error
from orchestrator.runtime.signature import annotations_of, check_callback
from orchestrator.runtime.threads import settled

Errors: TypeAlias = Literal["raise", "collect"]
Into: TypeAlias = Callable[[Any, Any], Any]


class Outputs(Scope):
    """Keeps the outputs of one container's children, by their position."""

    def __init__(self, parent: Activation, quorum: int | None = None) -> None:
        super().__init__(parent.scope.run, parent, parent.prefix)
        self.ordered = quorum is not None
        self.values: dict[int, Any] = {}
        self.losers: list[Any] = []
        self._parent = parent
        self._quorum = quorum
        self._sends: dict[int, Sequence[tuple[Node, Any]]] = {}
        self.positions: Mapping[str, int] = {}  # by lane, where the hop is not the position

    def settle(self, activation: Activation, output: Any) -> Sequence[Activation]:
        if self._quorum is not None:
            if self.has_quorum():
                return ()
            if output is DROP or isinstance(output, Failure):
                self.losers.append(output)
                return ()
        position = self.positions.get(activation.lane, activation.hop)
        self.values[position] = output
        if activation.sends:
            self._sends[position] = activation.sends
        return ()

    def has_quorum(self) -> bool:
        return len(self.values) == self._quorum

    def hand_over_sends(self) -> None:
        if sends := [send for _, sent in sorted(self._sends.items()) for send in sent]:
            self._parent.sends = [*self._parent.sends, *sends]


class Collected(Guarded):
    """Gives a `Failure` in place of an error."""

    def _falls_back(self, error: Exception) -> bool:
        # A bad key or an empty quota is no fault of the item, and would fail all the others.
        return not getattr(error, "fatal", False)

    async def _fall_back(self, activation: Activation, message: Any, failure: Failed) -> Any:
        error = own_error(failure)
        return Failure(failure.stop.node or self.name, type(error).__name__, str(error), error)


class Container(Node):
    def __init__(self, name: str | None, bodies: Sequence[Node]) -> None:
        kind = type(self).__name__.lower()
        name = name or f"{kind}({', '.join(body.name for body in bodies)})"
        super().__init__(name, parts=bodies)
        self.outline = f"{kind}({', '.join(body.outline or body.name for body in bodies)})"
        if not bodies:
            raise InputError(f"{name} needs at least one node")
        for body in bodies:
            if body.actor is not None:
                raise InputError(
                    f"actor {body.name!r} cannot be inside {name}, as a mailbox belongs to a "
                    "graph; give it an edge or a channel instead"
                )
        # Named, not numbered, so that adding a part leaves the others' records valid.
        seen: Counter[str] = Counter()
        self._lanes = []
        for body in bodies:
            seen[body.name] += 1
            self._lanes.append(label(body.name, seen[body.name]))

    def _children(self, outputs: Outputs, message: Any) -> list[Activation]:
        lanes = [f"{outputs.prefix}{lane}." for lane in self._lanes]
        outputs.positions = {lane: position for position, lane in enumerate(lanes)}
        return [
            Activation(outputs, part, message, lane, 0)
            for part, lane in zip(self.parts, lanes, strict=True)
        ]


class Fan(Container):
    """Runs its children at once."""

    def __init__(
        self,
        name: str | None,
        bodies: Sequence[Node],
        into: Into | None,
        limit: int | None,
        errors: Errors,
        quorum: int | None,
    ) -> None:
        check_count("limit", limit)
        check_count("quorum", quorum)
        check_callback("into", into, "message", "results")
        if errors not in ("raise", "collect"):
            raise InputError(f'errors= must be "raise" or "collect", not {errors!r}')
        if errors == "collect" or quorum is not None:
            bodies = [Collected(body) for body in bodies]
        super().__init__(name, bodies)
        self._into, self._limit, self._quorum = into, limit, quorum
        self.helpers = (into,)

    async def _gather(self, outputs: Outputs, children: list[Activation]) -> list[Any]:
        run, count, quorum = outputs.run, len(children), self._quorum
        if run.recorder is not None:
            children = run.recorder.restore_items(outputs, children)
        limit = None if run.replaying else self._limit
        if quorum is None:
            await spread(run, children, activate, limit)
        else:

            def decided() -> bool:
                return outputs.has_quorum() or count - len(outputs.losers) < quorum

            if count and not decided():
                await spread(run, children, activate, limit, decided)
            if count and not outputs.has_quorum():
                raise self._no_quorum(outputs, count)
        outputs.hand_over_sends()
        values = outputs.values
        return [values[position] for position in sorted(values)]

    def _no_quorum(self, outputs: Outputs, count: int) -> Failed:
        reason = (
            f"node {self.name!r} cannot reach quorum={self._quorum}: "
            f"it has {count} items, of which {len(outputs.losers)} gave no result"
        )
        first = next((loser for loser in outputs.losers if isinstance(loser, Failure)), None)
        if first is None:
            return Failed(reason, self.name)
        return Failed(f"{reason}; first {first.kind}: {first.message}", self.name, first.error)

    async def _finish(self, activation: Activation, message: Any, results: Any) -> Any:
        if self._into is None:
            return results
        CURRENT.set(activation)
        return await settled(self._into(message, results))


class Each(Fan):
    over: Callable[[Any], Any] | None = None

    async def start(self, activation: Activation, message: Any) -> Any:
        CURRENT.set(activation)
        items = message if self.over is None else await settled(self.over(message))
        if isinstance(items, str | bytes) or not isinstance(items, Iterable):
            raise OrchestratorError(
                f"it needs a list of items, and got {type(items).__name__}; "
                "pass over= to say where the items are"
            )
        outputs = Outputs(activation, self._quorum)
        body, lane = self.parts[0], outputs.prefix
        children = [Activation(outputs, body, item, lane, i) for i, item in enumerate(items)]
        results = await self._gather(outputs, children)
        return await self._finish(activation, message, [one for one in results if one is not DROP])

    @property
    def accepts(self) -> Any:
        if self.over is None:
            return GenericAlias(Iterable, self.parts[0].accepts)
        return first_parameter(self.over)

    @property
    def returns(self) -> Any:
        if self._into is None:
            item = Any if isinstance(self.parts[0], Collected) else self.parts[0].returns
            return GenericAlias(list, item)
        return annotations_of(self._into)[1]


class Parallel(Fan):
    async def start(self, activation: Activation, message: Any) -> Any:
        outputs = Outputs(activation, self._quorum)
        results = await self._gather(outputs, self._children(outputs, message))
        return await self._finish(activation, message, tuple(results))

    @property
    def accepts(self) -> Any:
        return next((part.accepts for part in self.parts if part.accepts is not Any), Any)

    @property
    def returns(self) -> Any:
        return tuple if self._into is None else annotations_of(self._into)[1]


class Chain(Container):
    async def start(self, activation: Activation, message: Any) -> Any:
        outputs = Outputs(activation)
        children = self._children(outputs, message)
        first, cause = 0, None
        if (recorder := outputs.run.recorder) is not None:
            recorder.restore_items(outputs, children)
            done = max(outputs.values, default=-1)
            message = outputs.values.get(done, message)
            # A part that was added before one that has begun must not change that one's input.
            begun = [at for at, child in enumerate(children) if recorder.has_begun(child)]
            first = max([done + 1, *begun])
        for position, child in enumerate(children[first:], first):
            if message is DROP:
                break
            child.message, child.cause = message, cause
            await activate(child)
            message, cause = outputs.values[position], child.span
        outputs.hand_over_sends()
        return message

    @property
    def accepts(self) -> Any:
        return self.parts[0].accepts

    @property
    def returns(self) -> Any:
        return self.parts[-1].returns

    def handovers(self) -> Iterable[tuple[Node, Node]]:
        return pairwise(self.parts)


class _Options(TypedDict, total=False):
    limit: int | None
    quorum: int | None
    name: str | None


@overload
def each(
    body: AsyncBody[Gives],
    *,
    over: Callable[[Takes], Any] | None = None,
    into: Callable[[Takes, list[Gives]], Any] | None = None,
    errors: Literal["raise"] = "raise",
    **options: Unpack[_Options],
) -> Node[Takes, Made]: ...
@overload
def each(
    body: PlainBody[Gives],
    *,
    over: Callable[[Takes], Any] | None = None,
    into: Callable[[Takes, list[Gives]], Any] | None = None,
    errors: Literal["raise"] = "raise",
    **options: Unpack[_Options],
) -> Node[Takes, Made]: ...
@overload
def each(
    body: NodeLike,
    *,
    over: Callable[[Takes], Any] | None = None,
    into: Callable[[Takes, list[Any]], Any] | None = None,
    errors: Errors,
    **options: Unpack[_Options],
) -> Node[Takes, Made]: ...
def each(
    body: NodeLike,
    *,
    over: Callable[[Any], Any] | None = None,
    into: Into | None = None,
    limit: int | None = None,
    errors: Errors = "raise",
    quorum: int | None = None,
    name: str | None = None,
) -> Node:
    """A node that runs `body` on every item at once, and gives the results in input order.

    An item for which `body` returns `DROP` is left out. No items give `[]`.

    Args:
        over: `over(message)` gives the items. By default the message is the items.
        into: `into(message, results)` gives the output.
        limit: How many items may run at once.
        errors: "raise" fails on the first error; "collect" puts a `Failure` in the item's slot.
        quorum: Give the first this many to succeed, and cancel the rest.
    """
    check_callback("over", over, "message")
    made = Each(name, [as_node(body)], into, limit, errors, quorum)
    made.over = over
    made.helpers += (over,)
    return made


def parallel(
    *bodies: NodeLike,
    into: Into | None = None,
    limit: int | None = None,
    errors: Errors = "raise",
    quorum: int | None = None,
    name: str | None = None,
) -> Node:
    """A node that gives its message to all `bodies` at once, and gives a tuple of their outputs.

    The options are those of `each`.
    """
    parts = [as_node(body) for body in bodies]
    return Parallel(name, parts, into, limit, errors, quorum)


def chain(*bodies: NodeLike, name: str | None = None) -> Node:
    """A node that passes its message through `bodies` in turn. `DROP` ends it early."""
    return Chain(name, [as_node(body) for body in bodies])
