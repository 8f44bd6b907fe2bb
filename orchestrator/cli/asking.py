"""Questions at the terminal, and answers given as text."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable
from textwrap import indent
from typing import TYPE_CHECKING, Any

import anyio.to_thread

from orchestrator import Question, to_plain
from orchestrator.cli.terminal import console, note, printable
from orchestrator.errors import AnswerError

if TYPE_CHECKING:
    from rich.console import Console


def print_questions(questions: Iterable[Question], screen: Console) -> None:
    for question in questions:
        screen.print(printable(f"question {question.id}, from {question.node}:"), style="bold")
        screen.print(indent(printable(_describe(question)), "  "), end="\n\n", soft_wrap=True)


def _describe(question: Question) -> str:
    """The prompt, what it is about, and the form that the answer takes."""
    lines = [question.prompt]
    if question.payload is not None:
        lines.append(json.dumps(to_plain(question.payload), indent=2, ensure_ascii=False))
    schema = question.schema
    if isinstance(schema.get("type"), list) and "description" in schema:
        lines.append(schema["description"])
    elif form := _form(schema, schema.get("$defs", {})):
        lines.append(f"(answer with {form})")
    return "\n".join(lines)


def _form(schema: dict[str, Any], definitions: dict[str, Any]) -> str:
    schema = definitions.get(schema.get("$ref", "").rpartition("/")[2], schema)
    if isinstance(schema.get("type"), list):
        return " or ".join(_form({"type": kind}, {}) or "text" for kind in schema["type"])
    if "enum" in schema or "const" in schema:
        return " or ".join(map(str, schema.get("enum") or [schema["const"]]))
    if "anyOf" in schema:
        return ", or ".join(_form(option, definitions) or "text" for option in schema["anyOf"])
    if "properties" in schema:
        return f"a JSON object that has {', '.join(schema['properties'])}"
    forms = {"string": "", "boolean": "yes or no", "integer": "a whole number", "null": "null"}
    return {**forms, "number": "a number", "array": "a JSON list"}.get(
        schema.get("type", ""), "JSON"
    )


async def ask_at_terminal(question: Question) -> str:
    """Ask until the answer fits. Raises EOFError if stdin ends first."""
    screen = console(stderr=True)
    screen.print(printable(_describe(question)), style="bold", soft_wrap=True)
    if question.problem:
        note(question.problem, "red")
    while True:
        screen.print("> ", end="")
        answer = ""
        try:
            answer = await anyio.to_thread.run_sync(_read_line, abandon_on_cancel=True)
        finally:
            screen.print("" if sys.stdin.isatty() else printable(f"{answer}\n"))
        try:
            question.parse(answer)
        except AnswerError as error:
            note(str(error), "red")
        else:
            return answer


def _read_line() -> str:
    # Unbuffered: Python aborts at exit if an abandoned thread holds the lock of sys.stdin.
    with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as stdin:
        line = stdin.readline()
    if not line:
        raise EOFError
    return line.decode(sys.stdin.encoding, errors="replace").rstrip("\r\n")
