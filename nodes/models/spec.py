"""From a string such as "openai:NAME@URL" to a model."""

from __future__ import annotations

import os
import re
from typing import Any

from orchestrator.errors import InputError
from orchestrator.nodes.models.base import Model
from orchestrator.nodes.models.providers import PROVIDERS

DEFAULT_MODEL = "local:HuggingFaceTB/SmolLM2-360M-Instruct"


def model(spec: str | None = None, **options: Any) -> Model:
    """The model that `spec` names, else `ORCHESTRATOR_MODEL`, else a small one in this process.

    A spec is `local:NAME_OR_FOLDER`, or `PROVIDER:NAME[@URL]` with openai, openai-responses,
    azure, azure-responses, vllm, ollama or llamacpp. Options are those of `Model`, and of
    `RemoteModel` or `LocalModel`; one that is None is left at its default. Nothing is loaded and
    no key is needed until the first call.
    """
    spec = (spec or os.environ.get("ORCHESTRATOR_MODEL") or DEFAULT_MODEL).strip()
    options = {name: value for name, value in options.items() if value is not None}
    prefix, _, rest = spec.partition(":")
    prefix = prefix.lower()
    provider = prefix.removesuffix("-responses")
    name, *address = re.split(r"@(?=https?://|localhost\b|[\d.]+:\d)", rest.strip(), maxsplit=1)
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
