"""From a string such as "openai:NAME@URL" to a model."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from orchestrator.errors import InputError
from orchestrator.nodes.models.providers import PROVIDERS, setting

if TYPE_CHECKING:
    from orchestrator.nodes.models.base import Model

DEFAULT_MODEL = "local:HuggingFaceTB/SmolLM2-360M-Instruct"
"""The spec that `model()` uses where neither the caller nor ORCHESTRATOR_MODEL names one."""

# Some names hold an @ too, as in "@cf/meta/llama" and "qwen@q4_k_m".
_BEFORE_ADDRESS = re.compile(
    r"\s*@\s*(?=\w+:/|localhost\b|\[|[\w.-]+:\d+(?:/|$)|\d+(?:\.\d+){3}\b)", re.IGNORECASE
)

_FROM_ENVIRONMENT: dict[str, Callable[[str], object]] = {
    "rpm": float,
    "tpm": float,
    "max_tokens": int,
    "price": lambda text: [float(rate) for rate in text.split(",")],
}


def model(spec: str | None = None, **options: Any) -> Model:
    """The model that `spec` names, else `ORCHESTRATOR_MODEL`, else a small one in this process.

    A spec is `local:NAME_OR_FOLDER`, or `PROVIDER:NAME[@URL]` with openai, openai-responses,
    azure, azure-responses, vllm, ollama or llamacpp. Options are those of `Model`, and of
    `RemoteModel` or `LocalModel`; one that is None is left at its default, which for `rpm`,
    `tpm`, `max_tokens` and `price` is `ORCHESTRATOR_RPM` and so on. Nothing is loaded and no
    key is needed until the first call.
    """
    spec = (spec or setting("ORCHESTRATOR_MODEL") or DEFAULT_MODEL).strip()
    given = {name: value for name, value in options.items() if value is not None}
    options = {**_environment_options(), **given}
    prefix, _, rest = spec.partition(":")
    prefix = prefix.lower()
    provider = prefix.removesuffix("-responses")
    name, *address = _BEFORE_ADDRESS.split(rest.strip(), maxsplit=1)
    if not name or (prefix != "local" and provider not in PROVIDERS):
        raise InputError(
            f"{spec.partition('@')[0]!r} names no model: write openai:NAME, openai:NAME@URL or "
            f"local:NAME_OR_FOLDER (providers: {', '.join(PROVIDERS)}, local)"
        )
    if prefix == "local":
        from orchestrator.nodes.models.local import LocalModel

        return LocalModel(rest.strip(), **options)

    from orchestrator.nodes.models.remote import RemoteModel

    if address:
        options["base_url"] = address[0]
    if provider != prefix:
        options["api"] = "responses"
    return RemoteModel(name, provider=provider, **options)


def _environment_options() -> dict[str, object]:
    options = {}
    for name, parse in _FROM_ENVIRONMENT.items():
        variable = f"ORCHESTRATOR_{name.upper()}"
        if text := setting(variable):
            try:
                options[name] = parse(text)
            except ValueError:
                raise InputError(f"{variable} must hold plain numbers, not {text!r}") from None
    return options
