"""What goes to a model and what comes back, the same for every provider."""

from __future__ import annotations

import base64
import mimetypes
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from orchestrator.errors import InputError
from orchestrator.storable import storable

Role = Literal["system", "user", "assistant", "tool"]
Finish = Literal["stop", "length", "tool_calls", "refusal"]
OnText = Callable[[str], Awaitable[None]]

MAX_IMAGE_BYTES = 50 * 2**20
MAX_NAME_LENGTH = 64
_NOT_IN_NAMES = re.compile(r"[^A-Za-z0-9_-]")


@storable
@dataclass(frozen=True, slots=True)
class Image:
    """A picture, as a web address that the provider fetches or as a `data:` URL."""

    url: str
    detail: str | None = None

    def __post_init__(self) -> None:
        if not self.url.startswith(("https://", "http://", "data:")):
            raise InputError(f"{self.url[:80]!r} is not a URL; for a file use Image.from_file()")

    def __repr__(self) -> str:
        return f"Image({self.url[:60]!r})"

    @classmethod
    def from_bytes(cls, data: bytes, media_type: str, *, detail: str | None = None) -> Image:
        """Embed `data`, whose type is given as in "image/png"."""
        if not 0 < len(data) <= MAX_IMAGE_BYTES:
            raise InputError(f"an image must hold 1 byte to {MAX_IMAGE_BYTES >> 20} MiB")
        return cls(f"data:{media_type};base64,{base64.b64encode(data).decode()}", detail)

    @classmethod
    def from_file(cls, path: str | PathLike[str], *, detail: str | None = None) -> Image:
        """Embed a file, whose extension gives its type."""
        path = Path(path)
        # Python knows .webp only from 3.13.
        known = "image/webp" if path.suffix.lower() == ".webp" else mimetypes.guess_type(path)[0]
        if not known or not known.startswith("image/"):
            raise InputError(f"{path} is not named as an image; use .png, .jpg, .gif or .webp")
        try:
            with path.open("rb") as file:
                return cls.from_bytes(file.read(MAX_IMAGE_BYTES + 1), known, detail=detail)
        except OSError as error:
            raise InputError(f"cannot read the image {path}: {error.strerror}") from error


@storable
@dataclass(frozen=True, slots=True)
class ToolSpec:
    """A tool as the model sees it. `parameters` is a JSON Schema."""

    name: str
    description: str
    parameters: Mapping[str, Any]


@storable
@dataclass(frozen=True, slots=True)
class ToolCall:
    """A model's wish to run a tool. `arguments` is its own text, which may not be valid JSON."""

    id: str
    name: str
    arguments: str


@storable
@dataclass(frozen=True, slots=True)
class Turn:
    """One message of a prompt. `payload` is `Reply.payload`, sent back as it came."""

    role: Role
    text: str
    images: tuple[Image, ...] = ()
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None
    name: str | None = None
    payload: str | None = None


@storable
@dataclass(frozen=True, slots=True)
class TokenLogprob:
    """A token of a reply, and the likeliest `(token, logprob)` pairs at its place."""

    token: str
    logprob: float
    top: tuple[tuple[str, float], ...] = ()


@storable
@dataclass(frozen=True, slots=True)
class Reply:
    """A model's answer. It is whole only when `finish` is "stop" or "tool_calls"."""

    text: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    finish: Finish = "stop"
    input_tokens: int = 0
    output_tokens: int = 0
    logprobs: tuple[TokenLogprob, ...] = ()
    estimated: bool = False
    """True when the server gave no token counts, so that these are ours."""
    cached_tokens: int = 0
    """The part of `input_tokens` that the provider read from its cache."""
    cache_write_tokens: int = 0
    """The part of `input_tokens` that the provider wrote to its cache."""
    reasoning_tokens: int = 0
    """The part of `output_tokens` that was spent on reasoning."""
    reasoning: str = ""
    payload: str | None = None
    """The provider's own record of this reply, which it wants back with the tool results."""
    id: str | None = None
    model: str | None = None

    def turn(self) -> Turn:
        """This reply as the assistant's turn in the next prompt."""
        return Turn("assistant", self.text, tool_calls=self.tool_calls, payload=self.payload)


@dataclass(slots=True)
class Request:
    """One call. `settings` holds only what the caller set, such as temperature and seed."""

    turns: tuple[Turn, ...]
    tools: tuple[ToolSpec, ...] = ()
    output: Any = None
    max_tokens: int | None = None
    logprobs: int | None = None
    settings: dict[str, Any] = field(default_factory=dict)

    @property
    def text(self) -> str:
        """The text of all turns, one after another."""
        return "\n".join(turn.text for turn in self.turns)


def legal_name(name: str) -> str:
    """The name of a tool, a speaker or a schema, changed as far as providers require."""
    return _NOT_IN_NAMES.sub("_", name)[:MAX_NAME_LENGTH]


def instructed(turns: Sequence[Turn], instruction: str) -> tuple[Turn, ...]:
    """`turns` with `instruction` in the system turn. Many templates allow only one, at the top."""
    if turns and turns[0].role == "system":
        return (replace(turns[0], text=f"{turns[0].text}\n\n{instruction}"), *turns[1:])
    return (Turn("system", instruction), *turns)
