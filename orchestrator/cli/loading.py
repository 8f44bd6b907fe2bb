"""Finding the flow that a command line names, and making its input from text."""

from __future__ import annotations

import sys
import traceback
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from inspect import signature
from pathlib import Path
from types import ModuleType, UnionType
from typing import Any, Union, get_args, get_origin

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import from_json

import orchestrator
from orchestrator.cli.setups import Setup
from orchestrator.errors import InputError, OrchestratorError, describe, problems
from orchestrator.trail import Trail


def load_object(target: str) -> Any:
    """What `FILE.py:NAME` or `package.module:NAME` names. The file's folder is importable."""
    source, name = _split(target)
    if not name:
        raise InputError(f"{target!r} names nothing in the file: write {source}:NAME")
    module = _import(source)
    if not hasattr(module, name):
        flows = ", ".join(_flows(module))
        raise InputError(f"{source} has no {name!r}" + (f"; its flows are {flows}" * bool(flows)))
    return getattr(module, name)


def load_setup(target: str) -> Setup:
    """The flow, graph or `Setup` at `target`, or the one that a function there returns.

    The name may be left out if the file holds just one flow.
    """
    source, name = _split(target)
    if not name:
        flows = _flows(_import(source))
        if len(flows) != 1:
            choices = f"one of {', '.join(flows)}" if flows else "a flow or a function to make one"
            raise InputError(f"write {source}:NAME, where NAME is {choices}")
        name = flows[0]
    found = load_object(f"{source}:{name}")
    if not _is_flow(found) and _takes_nothing(found):
        try:
            found = found()
        except Exception as error:
            raise _explained(error, source) from error
    if not _is_flow(found):
        raise InputError(
            f"{name!r} in {source} gives a {type(found).__name__}: name a flow, a graph, "
            "or a function with no parameters that returns one"
        )
    return as_setup(found)


def as_setup(made: Any) -> Setup:
    if isinstance(made, orchestrator.Graph):
        made = made.build()
    if not _is_flow(made):
        raise InputError(f"{made!r} is not a flow; put it in one with g.path(START, it, END)")
    return made if isinstance(made, Setup) else Setup(made)


def to_input(flow: orchestrator.Flow[Any, Any], value: Any) -> Any:
    """Text or JSON data as the message that `flow` takes. Raises `InputError` if it cannot be."""
    return convert(value, flow.accepts)


def convert(value: Any, wanted: Any) -> Any:
    """`value` as the type `wanted`. Text stays text wherever that fits; else it is read as JSON."""
    options = get_args(wanted) if get_origin(wanted) in (Union, UnionType) else (wanted,)
    if Any in options or object in options:
        return value
    if isinstance(value, str):
        if str in options:
            return value
        for option in options:
            if isinstance(option, type) and issubclass(option, Trail):
                return option(value)
    name = wanted.__name__ if isinstance(wanted, type) else str(wanted)
    try:
        adapter = TypeAdapter(wanted)
    except PydanticUserError:
        raise InputError(
            f"the flow takes a {name}, which cannot be made from text or JSON; "
            "start it with a node that takes a str"
        ) from None
    errors = []
    for reading in _readings(value, adapter):
        try:
            return adapter.validate_python(reading)
        except ValidationError as error:
            errors.append(error)
    fields = ", ".join(_schema(adapter).get("properties", ()))
    hint = f" (a JSON object with {fields})" if fields else ""
    raise InputError(f"the input is not a valid {name}{hint}: {problems(errors[0], most=5)}")


def read_text(argument: str) -> str:
    """An argument's text; `-` stands for stdin."""
    if argument != "-":
        return argument
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig").rstrip("\r\n")
    except UnicodeDecodeError:
        raise InputError("the input is not UTF-8 text") from None


def parse_json(text: str) -> Any:
    try:
        return from_json(text)
    except ValueError as error:
        raise InputError(f"the input is not valid JSON: {error}") from None


def _readings(value: Any, adapter: TypeAdapter[Any]) -> list[Any]:
    """What `value` may mean, likeliest first."""
    if not isinstance(value, str):
        return [value]
    try:
        parsed = parse_json(value)
        # A bare word or number goes as text, or pydantic would take `true` for the number 1.
        readings = [parsed] if isinstance(parsed, dict | list) else [value, parsed]
        if isinstance(parsed, bool):
            readings = [value]
    except InputError:
        if value.lstrip().startswith("{"):
            raise
        readings = [value]
    required = _schema(adapter).get("required", ())
    if len(required) == 1 and not isinstance(readings[0], dict):
        readings += [{required[0]: reading} for reading in readings]
    return readings


def _schema(adapter: TypeAdapter[Any]) -> dict[str, Any]:
    try:
        return adapter.json_schema()
    except PydanticUserError:
        return {}


def _split(target: str) -> tuple[str, str]:
    source, colon, name = target.rpartition(":")
    return (source, name) if colon and not name.endswith(".py") else (target, "")


def _is_flow(value: Any) -> bool:
    return isinstance(value, orchestrator.Flow | orchestrator.Graph | Setup)


def _flows(module: ModuleType) -> list[str]:
    """The names of a module's setups, else of its flows, else of its graphs."""
    for kind in (Setup, orchestrator.Flow, orchestrator.Graph):
        if names := [name for name, value in vars(module).items() if isinstance(value, kind)]:
            return names
    return []


def _takes_nothing(function: Any) -> bool:
    try:
        signature(function).bind()
    except (TypeError, ValueError):
        return False
    return True


def _import(source: str) -> ModuleType:
    is_module = not source.endswith(".py") and all(map(str.isidentifier, source.split(".")))
    path = Path(source).expanduser().resolve()
    if not is_module and not (path.is_file() and path.suffix == ".py"):
        raise InputError(f"there is no Python file {source}")
    folder = str(Path.cwd() if is_module else path.parent)
    if sys.path[:1] != [folder]:
        sys.path.insert(0, folder)
    try:
        return import_module(source) if is_module else _import_file(path)
    except Exception as error:
        raise _explained(error, source) from error


def _import_file(path: Path) -> ModuleType:
    # Under its usual name if that is free, so that its neighbours import the same classes.
    name = path.stem
    while name in sys.modules or name in sys.stdlib_module_names:
        if getattr(sys.modules.get(name), "__file__", None) == str(path):
            return sys.modules[name]
        name += "_"
    spec = spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _explained(error: Exception, source: str) -> InputError:
    """An error in the user's file, with the line that raised it."""
    if isinstance(error, InputError):
        return InputError(f"{source}: {error}")
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if Path(frame.filename).name == Path(source).name]
    place = f"{source}, line {lines[-1]}" if lines else source
    hint = ""
    if isinstance(error, ImportError) and "relative import" in str(error):
        hint = "; name it as package.module:FLOW"
    kind = error if isinstance(error, OrchestratorError) else describe(error)
    return InputError(f"cannot load {place}: {kind}{hint}")
