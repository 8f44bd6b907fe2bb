"""What the packages export, and their values as plain data."""

import ast
import json
import math
from importlib import import_module
from pathlib import Path

import pytest
from pydantic import BaseModel

from orchestrator import Trail, to_plain

GRAPHS = ("camel", "kairos", "magicore", "sotopia", "study", "training")
PACKAGES = ("", ".tracing", ".nodes", ".nodes.models", *(f".graphs.{name}" for name in GRAPHS))


@pytest.mark.parametrize("name", PACKAGES)
def test_type_checkers_see_the_names_that_load_on_first_use(name):
    package = import_module(f"orchestrator{name}")
    imported = {
        alias.name: statement.module
        for statement in ast.walk(ast.parse(Path(package.__file__).read_bytes()))
        if isinstance(statement, ast.ImportFrom) and statement.module.startswith("orchestrator")
        for alias in statement.names
        if alias.name != "lazy_exports"
    }
    modules = {file.stem for file in Path(package.__file__).parent.glob("*.py")}
    assert set(package.__all__) - modules == set(imported) - modules
    for public, home in imported.items():
        assert getattr(package, public) is getattr(import_module(home), public)
    assert not hasattr(package, "misspelt")


def test_plain_data_is_valid_json_whatever_its_numbers():
    class Reading(BaseModel):
        value: float

    plain = to_plain({"a": (math.nan, 1.5), "b": Reading(value=math.inf), "c": Trail(-math.inf)})
    assert json.loads(json.dumps(plain, allow_nan=False)) == {
        "a": ["NaN", 1.5],
        "b": {"value": "Infinity"},
        "c": ["-Infinity"],
    }
