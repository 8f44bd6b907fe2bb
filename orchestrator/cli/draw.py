"""`draw`."""

from orchestrator.cli import options
from orchestrator.cli.loading import load_setup
from orchestrator.cli.terminal import print_json, stdout_to_stderr


def draw(
    target: options.Target, as_json: options.Json = False, _env_file: options.EnvFile = None
) -> None:
    """Check a flow, and print it as a Mermaid diagram or, with --json, as nodes and edges.

    \b
    Examples:
      orchestrator draw essay.py:flow > essay.mmd
    """
    with stdout_to_stderr():
        flow = load_setup(target).flow
    if as_json:
        print_json(flow.topology())
    else:
        print(flow.mermaid().rstrip("\n"))
