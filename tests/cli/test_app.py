import pytest

from orchestrator.cli import main, options
from orchestrator.cli.app import COMMANDS, installed_commands
from orchestrator.errors import InputError
from tests.support.processes import python


def call(capsys, *args):
    with pytest.raises(SystemExit) as exit:
        main(args)
    return exit.value.code, *capsys.readouterr()


def test_help_lists_every_command_and_imports_none():
    code = """
import sys
from orchestrator.cli import main
try:
    main(["--help"])
finally:
    heavy = ("orchestrator.graphs", "orchestrator.nodes", "rich", "openai", "networkx", "torch")
    print([name for name in heavy if name in sys.modules], file=sys.stderr)
"""
    done = python("-c", code)
    assert (done.returncode, done.stderr) == (0, "[]\n")
    for name in [*COMMANDS, "camel", "kairos", "magicore", "sotopia"]:
        assert f"\n  {name} " in done.stdout


@pytest.mark.parametrize("name", COMMANDS)
def test_each_commands_help_has_an_example(name, capsys):
    code, out, _ = call(capsys, name, "--help")
    assert code == 0
    assert f"  orchestrator {name} " in out.partition("Example")[2]


@pytest.mark.parametrize("name", installed_commands())
def test_each_installed_command_loads(name, capsys):
    code, out, _ = call(capsys, name, "--help")
    assert code == 0
    assert out.startswith(f"Usage: orchestrator {name} ")


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["rnu"], "did you mean 'run'?"),
        (["run"], "Missing argument"),
        (["run", "missing.py:flow", "x"], "there is no Python file missing.py"),
        (["run", "f.py:flow", "x", "--max-cost", "nan"], "must be a number above 0"),
        (["run", "f.py:flow", "x", "--env-file", "missing.env"], "missing.env"),
        (["run", "f.py:flow", "x", "--conversation", "c"], "needs --journal"),
        (["run", "f.py:flow", "x", "--inputs", "rows.csv"], "not both"),
        (["run", "f.py:flow", "x", "--limit", "3"], "--limit needs --inputs"),
        (["runs"], "name a journal"),
        (["runs", "missing.db"], "there is no journal at missing.db"),
        (["show", "abc"], "pass --journal"),
        (["show", "."], "there is no journal in ."),
        (["delete", "--journal", "runs.db"], "either the ids"),
    ],
)
def test_bad_usage_gets_one_line_and_writes_nothing(args, cause, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ORCHESTRATOR_MODEL", "openai:unused")
    monkeypatch.delenv("ORCHESTRATOR_JOURNAL", raising=False)
    code, out, err = call(capsys, *args)
    [line] = err.splitlines()
    assert (code, out) == (2, "")
    assert line.startswith("error: ")
    assert cause in line
    assert list(tmp_path.iterdir()) == []


def test_a_third_party_adds_a_command_whose_runs_resume(cli, tmp_path):
    (tmp_path / "extra").mkdir()
    (tmp_path / "extra/cli.py").write_text("""
from orchestrator.cli import Setup, make_app, options, play, playable
from flows import one

app = make_app("Count things.")

@playable
def setup(unit):
    return Setup(one, summary=lambda result: {"unit": unit}, problem=lambda result: "too few")

@app.command()
def count(out: options.Out = None, as_json: options.Json = False):
    play(setup, {"unit": "kg"}, "go", out=out, as_json=as_json)
""")
    (info := tmp_path / "extra-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: extra\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[orchestrator.commands]\nextra = extra.cli:app\n")
    assert cli("extra count --out o --json").data["stop"]["kind"] == "suspended"
    resumed = cli("resume o --answer 4 --json", code=1)
    assert (resumed.data["output"], resumed.data["unit"]) == (4, "kg")
    assert resumed.stderr == "error: too few\n"


def test_the_model_is_the_option_else_the_variable_else_the_local_one(monkeypatch):
    monkeypatch.delenv("ORCHESTRATOR_MODEL", raising=False)
    assert options.model_spec().startswith("local:")
    monkeypatch.setenv("ORCHESTRATOR_MODEL", "openai:b")
    assert options.model_spec() == "openai:b"
    assert options.model_settings("openai:a", price="$0.25, 2", rpm=None, max_tokens=9) == {
        "spec": "openai:a",
        "price": [0.25, 2],
        "max_tokens": 9,
    }


@pytest.mark.parametrize(
    "url", ["http://me:sesame@127.0.0.1/v1", "http://127.0.0.1?api-key=sesame"]
)
def test_a_key_in_a_models_url_is_refused_and_not_repeated(url):
    with pytest.raises(InputError) as refusal:
        options.model_spec(f"openai:a@{url}")
    assert "sesame" not in str(refusal.value)
