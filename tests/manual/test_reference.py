"""The API reference builds, and every public name in it has a docstring."""

import ast
import inspect
import sys
from functools import cache
from itertools import pairwise

import pytest

from docs.reference import PUBLIC, load, write


@cache
def documented_variables():
    """The names of the top-level assignments that a string follows, in all the loaded source."""
    found = set()
    for name, module in list(sys.modules.items()):
        if name.split(".")[0] == "orchestrator":
            body = ast.parse(inspect.getsource(module)).body
            for one, following in pairwise(body):
                if isinstance(one, ast.Assign | ast.AnnAssign) and is_string(following):
                    found.add(ast.unparse(getattr(one, "target", None) or one.targets[0]))
    return found


def is_string(statement):
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def has_own_docstring(value):
    """From the source, as a dataclass or an enum makes one up."""
    [definition] = ast.parse(inspect.getsource(value)).body
    return bool(ast.get_docstring(definition))


def undocumented(name, value):
    if inspect.ismodule(value):
        return [] if value.__doc__ else [name]
    if not (inspect.isclass(value) or inspect.isfunction(inspect.unwrap(value))):
        return [] if name in documented_variables() else [name]
    missing = [] if has_own_docstring(value) else [name]
    for member, kind in vars(value).items() if inspect.isclass(value) else ():
        is_method = inspect.isroutine(kind) or isinstance(kind, property)
        if is_method and not member.startswith("_") and not inspect.getdoc(getattr(value, member)):
            missing.append(f"{name}.{member}")
    return missing


@pytest.fixture(scope="module")
def public():
    modules = map(load, PUBLIC)
    return {m.__name__: {name: getattr(m, name) for name in m.__all__} for m in modules}


@pytest.mark.parametrize("module", PUBLIC)
def test_every_public_name_has_a_docstring(module, public):
    assert [one for pair in public[module].items() for one in undocumented(*pair)] == []


def test_the_reference_has_every_public_name(public, tmp_path):
    write(tmp_path)
    for module, names in public.items():
        page = (tmp_path / f"{module.replace('.', '/')}.html").read_text(encoding="utf-8")
        shown = [name for name, value in names.items() if not inspect.ismodule(value)]
        assert [name for name in shown if f'id="{name}"' not in page] == []
    assert "Ends a branch" in (tmp_path / "orchestrator.html").read_text(encoding="utf-8")
