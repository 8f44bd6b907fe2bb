"""Functions, agents and flows as tools."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypedDict, TypeVar, Unpack, overload

from orchestrator import END, START, Context, Flow, Graph
from orchestrator.errors import InputError, OrchestratorError
from orchestrator.nodes.chat import Chat
from orchestrator.nodes.models.types import ToolSpec, legal_name
from orchestrator.nodes.tools.base import Approve, Arguments, Tool
from orchestrator.nodes.tools.signature import KEY_PARAMETER, Signature
from orchestrator.runtime.signature import is_async
from orchestrator.runtime.threads import in_thread

P = ParamSpec("P")
R = TypeVar("R")


class ToolOptions(TypedDict, total=False):
    name: str
    description: str
    approve: Approve
    final: bool
    timeout_seconds: float | None


class FunctionTool(Tool, Generic[P, R]):
    """A function as a tool. Calling it calls the function, as if it were not decorated."""

    def __init__(
        self, fn: Callable[P, R], name: str = "", description: str = "", **options: Any
    ) -> None:
        self._fn: Callable[..., Any] = fn
        self._signature = signature = Signature(fn)
        spec = ToolSpec(
            name or signature.name, description or signature.description, signature.schema
        )
        super().__init__(spec, **options)
        self._is_async = is_async(fn)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = self._fn(*args, **kwargs)
        return result

    def validate(self, arguments: Arguments) -> Arguments:
        return self._signature.validate(arguments)

    def with_defaults(self, arguments: Arguments) -> Arguments:
        # None is left out: it is often the default of a type that does not accept it.
        return arguments | {
            name: schema["default"]
            for name, schema in self.spec.parameters["properties"].items()
            if name not in arguments and schema.get("default") is not None
        }

    async def run(self, arguments: Arguments, idempotency_key: str) -> object:
        call = functools.partial(self._fn, **arguments)
        if self._signature.context_parameter is not None:
            call.keywords[self._signature.context_parameter] = Context.current()
        if self._signature.takes_key:
            call.keywords[KEY_PARAMETER] = idempotency_key
        return await (call() if self._is_async else in_thread(call))


def _delegate(target: Any, input_type: Any, options: ToolOptions) -> Tool:
    """A tool that runs an agent, a person or a flow as a nested run, on the model's `task`."""
    flow = target
    if not isinstance(target, Flow):
        graph = Graph(target.name)
        graph.path(START, target, END)
        flow = graph.build()

    async def run(task: Any) -> object:
        result = await flow.run(task)
        if result.stop.kind != "completed":
            raise OrchestratorError(f"{target.name} did not finish: {result.stop.reason}")
        output = result.output
        if not isinstance(output, Chat):
            return output
        if output.last.flag is not None:
            raise OrchestratorError(f"{target.name} gave no whole answer ({output.last.flag})")
        return output.last.text

    run.__annotations__["task"] = input_type
    about = getattr(target, "description", "") or f"Give a task to {target.name}."
    named: ToolOptions = {"name": legal_name(target.name), "description": about}
    delegate = FunctionTool(run, **(named | options))
    delegate.types = tuple(getattr(target, "types", ()))
    return delegate


@overload
def tool(
    target: Flow[Any, Any], /, *, input: Any = str, **options: Unpack[ToolOptions]
) -> Tool: ...
@overload
def tool(target: Callable[P, R], /, **options: Unpack[ToolOptions]) -> FunctionTool[P, R]: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Callable[P, R]], FunctionTool[P, R]]: ...
def tool(target: Any = None, /, *, input: Any = str, **options: Unpack[ToolOptions]) -> Any:
    """Make a tool of a function, an agent or a flow, or decorate a function.

    A function's parameters and docstring become the schema. Parameters named `ctx` and
    `idempotency_key` are filled in for it, and hidden from the model. A plain `def` runs in a
    worker thread. An agent or a flow gets one argument, `task`, of the type `input`.

    Args:
        name: What the model calls it. By default, the target's own name.
        description: In place of the docstring.
        approve: Ask a person before each call, or when `approve(arguments)` is true.
        final: End the agent's turn once it succeeds, with its result as the reply.
        timeout_seconds: Cancel a call that takes longer, and tell the model so.
    """
    if target is None:
        return functools.partial(tool, **options)
    if isinstance(target, Flow) or getattr(target, "speaks", False):
        return _delegate(target, input, options)
    if not callable(target):
        raise InputError(f"{target!r} cannot be a tool; give a function, an agent or a flow")
    return FunctionTool(target, **options)
