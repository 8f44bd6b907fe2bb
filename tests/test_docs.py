"""Every ```python block of a page runs, in order and in one namespace; links lead somewhere."""

import ast
import json
import re
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from tests.support.samples import run_sample

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")), ROOT / "services/README.md"]

# Blocks are compiled under the page's name and line numbers, so a traceback points into the page.
RUNNER = """
import ast, asyncio, inspect, json, sys, types

page, blocks = json.load(sys.stdin)
module = sys.modules["page"] = types.ModuleType("page")
with asyncio.Runner() as runner:
    for line, source in blocks:
        code = compile("\\n" * line + source, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        outcome = eval(code, vars(module))
        if inspect.iscoroutine(outcome):
            runner.run(outcome)
"""


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def blocks(page, info="python"):
    fences = (token for token in tokens(page) if token.type == "fence")
    return [(fence.map[0] + 1, fence.content) for fence in fences if fence.info.strip() == info]


def run_page(page, folder):
    return run_sample("-c", RUNNER, cwd=folder, input=json.dumps([str(page), blocks(page)]))


def name(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=name)
def test_the_code_on_a_page_runs(page, tmp_path):
    done = run_page(page, tmp_path)
    assert done.returncode == 0, done.stderr[-3000:]


def test_a_broken_block_fails_at_its_own_line(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "```python\nimport anyio\nx = 1\n```\n\n```python notest\nexit()\n```\n\n"
        "```python\nawait anyio.sleep(0)\nassert x == 2\n```\n"
    )
    done = run_page(page, tmp_path)
    assert done.returncode == 1
    assert 'page.md", line 12' in done.stderr


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_untested_blocks_compile_and_links_lead_to_files(page):
    for line, source in blocks(page, "python notest"):
        compile("\n" * line + source, str(page), "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    inline = [child for token in tokens(page) for child in token.children or ()]
    links = [child.attrs.get("href") or child.attrs.get("src") for child in inline]
    local = [link.partition("#")[0] for link in links if link and not re.match(r"\w+:|#", link)]
    assert [link for link in local if not (page.parent / link).exists()] == []
