"""trace.json, opened by a real Jaeger in a real browser."""

import json
import re

import pytest

from tests.support.fake_openai import FakeOpenAI
from tests.support.processes import COMMAND, run

pytestmark = pytest.mark.service


def test_an_uploaded_trace_shows_who_spoke_and_the_tokens(jaeger_url, chromium, tmp_path):
    with FakeOpenAI() as server:
        roles = ("--assistant", "Botanist", "--user", "Owner")
        model = ("--model", f"openai:fake@{server.url}")
        done = run(*COMMAND, "camel", "play", "Plan a garden", *roles, *model, "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    [trace] = json.loads((tmp_path / "trace.json").read_text())["data"]

    page = chromium.new_page(viewport={"width": 1200, "height": 2400})
    errors = []
    page.on("pageerror", errors.append)
    page.goto(f"{jaeger_url}/search")
    page.get_by_text("JSON File").click()
    page.set_input_files("input[type=file]", tmp_path / "trace.json")
    page.locator(".ResultItemTitle").click()
    page.wait_for_selector(".endpoint-name")
    rows = page.locator(".endpoint-name").all_inner_texts()

    assert errors == []
    assert len(rows) == len(trace["spans"])
    speakers = [label.strip() for label in page.locator(".span-svc-name").all_inner_texts()]
    spoke = [name for name, row in zip(speakers, rows, strict=True) if row.startswith("chat ")]
    assert list(dict.fromkeys(spoke)) == ["specifier", "user", "assistant"]
    calls = [row for row in rows if row.startswith("chat ")]
    assert len(calls) == len(server.requests)
    assert sum(int(word) for row in calls for word in re.findall(r"\d+", row)) == server.tokens
