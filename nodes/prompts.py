"""Prompts kept as Jinja files."""

from __future__ import annotations

from functools import cached_property
from hashlib import sha256
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.errors import InputError

if TYPE_CHECKING:
    from jinja2 import Environment


class Prompts:
    """The `*.jinja` templates in some folders. The first folder that has a name wins.

    Values stay text: braces in them are never read as a template. Each file is read once.
    """

    def __init__(self, folder: str | PathLike[str], *fallbacks: str | PathLike[str]) -> None:
        self.folders = tuple(Path(path).absolute() for path in (folder, *fallbacks))
        for path in self.folders:
            if not path.is_dir():
                raise InputError(f"there is no folder of prompts at {path}")

    def render(self, name: str, /, **values: object) -> str:
        """Fill in `NAME.jinja`, less the white space around it.

        A missing file, bad syntax or a value that was not given raises `InputError`.
        """
        from jinja2 import TemplateError, TemplateNotFound, TemplateSyntaxError

        file = f"{name.removesuffix('.jinja')}.jinja"
        try:
            return self._environment.get_template(file).render(values).strip()
        except TemplateNotFound as error:
            folders = " or ".join(map(str, self.folders))
            raise InputError(f"there is no prompt {error.name} in {folders}") from error
        except TemplateSyntaxError as error:
            raise InputError(f"{error.filename}, line {error.lineno}: {error.message}") from error
        except TemplateError as error:
            given = ", ".join(sorted(values)) or "no values"
            raise InputError(f"prompt {file}: {error} (it is given {given})") from error
        except UnicodeDecodeError as error:
            raise InputError(f"prompt {file} is not UTF-8 text; save it as UTF-8") from error

    def digest(self) -> str:
        """Changes when a template does, so that a study can refuse to mix two wordings."""
        files = (file for folder in self.folders for file in sorted(folder.rglob("*.jinja")))
        texts = (file.name.encode() + b"\0" + file.read_bytes() for file in files)
        return sha256(b"\0".join(texts)).hexdigest()[:16]

    @cached_property
    def _environment(self) -> Environment:
        from jinja2 import Environment, FileSystemLoader, StrictUndefined

        return Environment(
            loader=FileSystemLoader(self.folders, encoding="utf-8-sig"),
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            auto_reload=False,
        )
