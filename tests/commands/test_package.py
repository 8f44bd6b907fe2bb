"""The project as a user installs it, and the systems as a third party could have written them."""

import ast
import json
import shutil
import sys
import sysconfig
import zipfile
from importlib import import_module
from pathlib import Path

import pytest

from tests.support.processes import python, run

ROOT = Path(__file__).parents[2]
SYSTEMS = ["camel", "kairos", "magicore", "sotopia"]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    built = python("-m", "build", "--wheel", "--no-isolation", "--outdir", folder, ROOT)
    assert built.returncode == 0, built.stderr
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_every_template_sample_and_asset(wheel):
    wanted = {
        "orchestrator/" + file.relative_to(ROOT).as_posix().removeprefix("orchestrator/")
        for folder in ("orchestrator", "nodes", "graphs")
        for file in (ROOT / folder).rglob("[!.]*.*")
        if file.is_file() and file.suffix != ".pyc"
    }
    with zipfile.ZipFile(wheel) as archive:
        assert wanted - set(archive.namelist()) == set()


def test_the_wheel_plays_camel_beside_a_users_own_nodes_and_graphs(wheel, server, tmp_path):
    venv, work = tmp_path / "venv", tmp_path / "work"
    assert python("-m", "venv", "--without-pip", venv).returncode == 0
    install = ("install", "--no-deps", "--no-index", "--no-compile", wheel)
    installed = python("-m", "pip", "--python", venv, *install, cwd=tmp_path)
    assert installed.returncode == 0, installed.stderr
    # The dependencies are borrowed. Their .pth files, which name the checkout, are not read.
    paths = sysconfig.get_paths(vars={"base": venv, "platbase": venv})
    Path(paths["purelib"], "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    work.mkdir()
    for name in ("nodes.py", "graphs.py"):
        (work / name).write_text("raise SystemExit('the wrong module was imported')")

    done = run(
        shutil.which("orchestrator", path=paths["scripts"]),
        *("camel", "play", "Plan a garden", "--assistant", "Botanist", "--user", "Owner"),
        *("--model", f"openai:plain@{server.url}", "--out", "out", "--json"),
        cwd=work,
        PYTHONPATH=".",
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["num_messages"] == 5
    assert "Plan a garden" in (work / "out" / "report.html").read_text(encoding="utf-8")
    where = "import orchestrator.graphs.camel as camel; print(camel.__file__)"
    interpreter = Path(paths["scripts"], Path(sys.executable).name)
    assert run(interpreter, "-c", where, cwd=work).stdout.startswith(str(venv))


@pytest.mark.parametrize("system", SYSTEMS)
def test_a_system_has_the_common_shape_and_imports_only_public_names(system):
    folder = ROOT / "graphs" / system
    for part in ("graph.py", "prompts", "data.py", "study.py", "cli.py"):
        assert (folder / part).exists()
    open_to_it = (f"orchestrator.graphs.{system}", "orchestrator.errors")
    private = [
        f"{file.name}: {found.module}.{alias.name}"
        for file in folder.glob("*.py")
        for found in ast.walk(ast.parse(file.read_bytes()))
        if isinstance(found, ast.ImportFrom)
        if found.module.startswith("orchestrator") and not found.module.startswith(open_to_it)
        for alias in found.names
        if alias.name not in getattr(import_module(found.module), "__all__", ())
        if (found.module, alias.name) != ("orchestrator", "nodes")
    ]
    assert private == []
