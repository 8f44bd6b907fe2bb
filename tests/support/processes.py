"""Running Python and the command in a process of their own, as a user would."""

import os
import subprocess
import sys

COMMAND = (sys.executable, "-m", "orchestrator.cli")
_PERSONAL = ("OTEL_", "OPENAI_", "AZURE_", "ORCHESTRATOR_", "FORCE_COLOR", "NO_COLOR", "COLUMNS")


def environment(**settings):
    """This process's environment, less the developer's own keys and collectors."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(_PERSONAL)}
    return kept | settings


def run(*command, cwd=None, input="", timeout=200, **settings):
    """Run to the end. `settings` are environment variables."""
    return subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        input=input,
        env=environment(**settings),
        capture_output=True,
        text=True,
        timeout=timeout,
    )


def python(*args, **options):
    return run(sys.executable, *args, **options)
