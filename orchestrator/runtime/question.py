"""A question to a person."""

from __future__ import annotations

import json
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from orchestrator.errors import AnswerError
from orchestrator.plain import to_plain

_TRUTHS = {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}


@dataclass(frozen=True, slots=True)
class Question:
    """What `ctx.ask` shows. The same question has the same `id` in every process."""

    id: str
    prompt: str
    schema: dict[str, Any] = field(hash=False)
    """The JSON Schema of a valid answer."""
    payload: Any = field(default=None, hash=False)
    node: str = ""
    problem: str | None = None
    """Why the last answer was refused, when the question is asked again."""

    def parse(self, answer: object) -> Any:
        """`answer` as JSON data that fits the schema, else `AnswerError`.

        Typed text is read as the value that it spells: "3", "yes" or a JSON object.
        """
        from jsonschema import Draft202012Validator
        from jsonschema.exceptions import best_match

        validator = Draft202012Validator(self.schema)
        problems = []
        for reading in _readings(to_plain(answer), self.schema):
            problem = best_match(validator.iter_errors(reading))
            if problem is None:
                return reading
            problems.append(problem)
        place = "".join(f"{part}: " for part in problems[-1].absolute_path)
        raise self.refusal(place + problems[-1].message)

    @property
    def brief(self) -> str:
        """The start of the prompt, quoted, for messages."""
        return repr(textwrap.shorten(self.prompt, 60, placeholder="..."))

    def refusal(self, problem: str) -> AnswerError:
        """The error for an answer that has this problem."""
        return AnswerError(f"the answer to question {self.id} ({self.brief}) is invalid: {problem}")


def _readings(answer: Any, schema: dict[str, Any]) -> Iterator[Any]:
    yield answer
    if isinstance(answer, str):
        if (word := answer.strip().lower()) in _TRUTHS:
            yield _TRUTHS[word]
        yield from (option for option in schema.get("enum", ()) if str(option).lower() == word)
        with suppress(ValueError, RecursionError):
            yield json.loads(answer)
