"""Writes the API reference from the docstrings: `python docs/reference.py FOLDER`."""

import sys
import warnings
from pathlib import Path
from types import ModuleType

from pdoc import doc, doc_ast, render

PUBLIC = [
    "orchestrator",
    "orchestrator.cli",
    "orchestrator.cluster",
    "orchestrator.events",
    "orchestrator.report",
    "orchestrator.tracing",
    "orchestrator.nodes",
    "orchestrator.nodes.models",
    "orchestrator.nodes.testing",
    "orchestrator.graphs.camel",
    "orchestrator.graphs.kairos",
    "orchestrator.graphs.magicore",
    "orchestrator.graphs.sotopia",
    "orchestrator.graphs.study",
    "orchestrator.graphs.training",
]


def load(name: str) -> ModuleType:
    module = __import__(name, fromlist=["*"])
    # pdoc reads a module's dictionary, which lacks the names that are imported on first use.
    vars(module).update({public: getattr(module, public) for public in module.__all__})
    return module


def describe(name: str) -> doc.Module:
    """With the docstrings of constants, which pdoc reads only where they are assigned."""
    described = doc.Module(load(name))
    sources = [module for key, module in sys.modules.items() if key.startswith("orchestrator.")]
    for constant in described.variables:
        for source in sources:
            if vars(source).get(constant.name) is constant.default_value:
                found = doc_ast.walk_tree(source).var_docstrings.get(constant.name)
                constant.docstring = found or constant.docstring
    return described


def write(folder: Path) -> None:
    # A type that exists only for type checkers is shown as it is written, which is right.
    warnings.filterwarnings("ignore", "Error parsing type annotation")
    render.configure(docformat="google", show_source=False)
    modules = {name: describe(name) for name in PUBLIC}
    pages = {
        f"{name.replace('.', '/')}.html": render.html_module(module, modules)
        for name, module in modules.items()
    }
    pages |= {"index.html": render.html_index(modules), "search.js": render.search_index(modules)}
    for name, text in pages.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
    print(Path(sys.argv[1], "index.html"))
