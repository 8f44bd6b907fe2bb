"""The first commands of docs/command.md, as written."""

import re
from pathlib import Path

PAGE = (Path(__file__).parents[2] / "docs/command.md").read_text(encoding="utf-8")


def test_the_commands_on_the_page_work(cli, server, tmp_path):
    (tmp_path / "essay.py").write_text(re.search(r"```python\n(.*?)```", PAGE, re.S)[1])
    for line in re.search(r"```sh\n(.*?)```", PAGE, re.S)[1].splitlines():
        cli(line.removeprefix("orchestrator "), ORCHESTRATOR_MODEL=f"openai:fake@{server.url}")
    seen_by_critic = [message["content"] for message in server.requests[4]["messages"]]
    assert "Why are there tides?" in str(seen_by_critic)
    assert "The Moon pulls the sea." in seen_by_critic[-1]
