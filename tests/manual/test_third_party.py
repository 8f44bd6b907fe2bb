"""The package on the architecture page adds a command, whose runs replay with no `--flow`."""

import tomllib

from tests.support.samples import run_sample
from tests.test_docs import ROOT, blocks

PAGE = ROOT / "docs/architecture.md"


def install(folder):
    """Lay the package out as an installer would."""
    [(_, project)], [(_, source)] = blocks(PAGE, "toml"), blocks(PAGE)
    [(group, points)] = tomllib.loads(project)["project"]["entry-points"].items()
    lines = [f"[{group}]", *(f"{name} = {target}" for name, target in points.items())]
    files = {
        "haiku/__init__.py": source,
        "haiku-0.1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: haiku\nVersion: 0.1.0\n",
        "haiku-0.1.0.dist-info/entry_points.txt": "\n".join(lines),
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_the_commands_on_the_page_work(tmp_path):
    install(tmp_path)
    [(_, script)] = blocks(PAGE, "sh")
    commands = [line.split()[1:] for line in script.splitlines() if line.startswith("orchestrator")]
    assert len(commands) == 2
    for command in commands:
        main = "from orchestrator.cli import main; main()"
        done = run_sample("-c", main, *command, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
    assert "This is a reply." in (tmp_path / "out/haiku/result.json").read_text()
