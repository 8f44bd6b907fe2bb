"""Filling a template, and writing it as one file that can load nothing and run only our script."""

from __future__ import annotations

import base64
import hashlib
import json
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from orchestrator import wording
from orchestrator.files import replacing

HUES = 8
"""How many colours the style sheet has for nodes, speakers and series."""
MAX_TEXT_CHARACTERS = 100_000


@cache
def templates() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        counted=wording.count, dollars=wording.dollars, figure=wording.figure, data=as_data
    )
    return environment


def write_page(path: Path, kind: str, scripts: Sequence[str], **values: Any) -> Path:
    """The file appears whole or not at all. `values` may hold generators, which are streamed."""
    style, script = _assets("page.css", f"{kind}.css"), _assets("page.js", *scripts)
    policy = (
        f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; "
        "img-src data:; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    template = templates().get_template(f"{kind}.html.jinja")
    pieces = template.generate(policy=Markup(policy), style=style, script=script, **values)
    with replacing(path) as file:
        file.writelines(pieces)
    return path


def as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def as_data(value: object) -> Markup:
    """JSON for a script element, which nothing but a `<` could end."""
    return Markup(as_json(value).replace("<", "\\u003c"))


def clipped(text: str, characters: int = MAX_TEXT_CHARACTERS) -> str:
    if len(text) <= characters:
        return text
    return f"{text[:characters]}… [{len(text) - characters:,} more characters]"


def shortened(label: str, characters: int) -> str:
    """A label on one line."""
    line = " ".join("".join(c if c.isprintable() else " " for c in label).split())
    return line if len(line) <= characters else line[: characters - 1] + "…"


def _assets(*names: str) -> Markup:
    folder = files(__package__) / "assets"
    return Markup("\n".join((folder / name).read_text(encoding="utf-8") for name in names))


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
