"""Reading users' functions: their names, parameters and annotations."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial
from types import SimpleNamespace
from typing import Any, Literal, get_type_hints

from orchestrator.errors import InputError

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def name_of(fn: object) -> str:
    for attribute in ("name", "__name__"):
        if isinstance(name := getattr(fn, attribute, None), str):
            return name
    return name_of(fn.func) if isinstance(fn, partial) else type(fn).__name__


def identity_of(body: object) -> Hashable:
    """Equal for two mentions of one node. Each mention of a bound method is a new object."""
    return body if inspect.ismethod(body) or inspect.isbuiltin(body) else id(body)


def function_of(fn: Any) -> Any:
    """The plain function that a partial, a method or a callable object runs."""
    while isinstance(fn, partial):
        fn = fn.func
    if not (inspect.isroutine(fn) or inspect.isclass(fn)):
        fn = type(fn).__call__
    return getattr(fn, "__func__", fn)


def is_async(fn: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(fn) or inspect.iscoroutinefunction(function_of(fn))


def signature_of(fn: Callable[..., Any]) -> inspect.Signature | None:
    try:
        return inspect.signature(fn)
    except ValueError:  # many built-ins have none
        return None


def wants_context(
    fn: Callable[..., Any], signature: inspect.Signature | None, arity: int, name: str
) -> Literal["position", "keyword"] | None:
    """How `fn` takes a context after its `arity` arguments, if it takes one."""
    if inspect.isasyncgenfunction(function_of(fn)):
        raise InputError(f"node {name!r} yields: return one output, and stream with ctx.emit()")
    if signature is None:
        return None
    arguments: list[None] = [None] * arity
    passing: Literal["position", "keyword"] | None = None
    after = [p for p in signature.parameters.values() if p.kind in _POSITIONAL][arity:]
    if after and (after[0].default is after[0].empty or after[0].name in ("ctx", "context")):
        passing = "position"
        arguments.append(None)
    elif "ctx" in list(signature.parameters)[arity:]:
        passing = "keyword"
    try:
        signature.bind(*arguments, **({"ctx": None} if passing == "keyword" else {}))
    except TypeError as error:
        wanted = "message" if arity == 1 else "state, message"
        raise InputError(
            f"node {name!r} must take ({wanted}) or ({wanted}, ctx), not {signature}"
        ) from error
    return passing


def check_callback(option: str, fn: Any, *parameters: str) -> None:
    """Refuse what cannot be called with these arguments now, rather than in the middle of a run."""
    if fn is None:
        return
    signature = None
    try:
        if signature := signature_of(fn):
            signature.bind(*parameters)
    except TypeError:
        raise InputError(
            f"{option}= takes a function of ({', '.join(parameters)}), not "
            f"{f'one of {signature}' if signature else repr(fn)}"
        ) from None


def closure_of(function: Any) -> dict[str, Any]:
    """The variables that a function takes from the functions around it."""
    found = {}
    for index, cell in enumerate(getattr(function, "__closure__", None) or ()):
        with suppress(ValueError):  # not assigned yet
            found[function.__code__.co_freevars[index]] = cell.cell_contents
    return found


def resolve(annotation: Any, names: dict[str, Any], local_names: dict[str, Any]) -> Any:
    """The type that an annotation means, or `Any` if it has none or names something unknown."""
    if annotation is inspect.Parameter.empty:
        return Any
    if type(annotation) is type:
        return annotation
    holder = SimpleNamespace(__annotations__={"it": annotation})
    try:
        return get_type_hints(holder, names, local_names)["it"]
    except (NameError, AttributeError, SyntaxError, TypeError):
        return Any


def annotations_of(
    fn: Callable[..., Any], signature: inspect.Signature | None = None
) -> tuple[list[Any], Any]:
    """The types of a function's parameters, and of its result. Pass `signature` if known."""
    if inspect.isclass(fn):
        return [], fn
    if (signature := signature or signature_of(fn)) is None:
        return [], Any
    function = inspect.unwrap(function_of(fn))
    scopes = getattr(function, "__globals__", {}), closure_of(function)
    parameters = [resolve(p.annotation, *scopes) for p in signature.parameters.values()]
    return parameters, resolve(signature.return_annotation, *scopes)
