"""Where each kind of OpenAI-compatible server lives, and how it is told who is calling."""

from __future__ import annotations

import ipaddress
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from urllib.parse import SplitResult, urlsplit

from orchestrator.errors import InputError


@dataclass(frozen=True, slots=True)
class Provider:
    """`telemetry_name` is its `gen_ai.provider.name`; `path` is added to an address with none."""

    telemetry_name: str
    url_variable: str
    key_variable: str
    default_url: str | None
    path: str = "/v1"
    concurrency: int = 1000


PROVIDERS = {
    "openai": Provider("openai", "OPENAI_BASE_URL", "OPENAI_API_KEY", "https://api.openai.com/v1"),
    "azure": Provider(
        "azure.ai.openai", "AZURE_OPENAI_ENDPOINT", "AZURE_OPENAI_API_KEY", None, "/openai/v1"
    ),
    "vllm": Provider("vllm", "VLLM_BASE_URL", "VLLM_API_KEY", "http://127.0.0.1:8000/v1"),
    # These two serve few calls at once. The rest wait here, where no time-out is running.
    "ollama": Provider(
        "ollama", "OLLAMA_BASE_URL", "OLLAMA_API_KEY", "http://127.0.0.1:11434/v1", concurrency=8
    ),
    "llamacpp": Provider(
        "llama.cpp", "LLAMA_BASE_URL", "LLAMA_API_KEY", "http://127.0.0.1:8080/v1", concurrency=16
    ),
}


def setting(variable: str) -> str | None:
    """An environment variable, where a blank one counts as unset."""
    return os.environ.get(variable, "").strip() or None


def parse_url(url: str) -> SplitResult:
    """Check a server's address. Errors do not repeat it, since it may hold a secret."""
    try:
        parts = urlsplit(url.strip())
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise InputError("a server's address must look like http://HOST:PORT/v1 or https://HOST/v1")
    if parts.username or parts.password:
        raise InputError("a server's address cannot hold a password; use api_key= or headers=")
    return parts


_key_hosts: ContextVar[Collection[str] | None] = ContextVar("key hosts", default=None)


@contextmanager
def keys_only_for(hosts: Collection[str]) -> Iterator[None]:
    """For models whose address someone else chose: keep the environment's keys from other hosts."""
    token = _key_hosts.set(hosts)
    try:
        yield
    finally:
        _key_hosts.reset(token)


def may_have_key(server: SplitResult) -> bool:
    """A key from the environment never crosses a network in the clear to some other server."""
    hosts = _key_hosts.get()
    return server.scheme == "https" and (hosts is None or server.hostname in hosts)


def is_loopback(host: str | None) -> bool:
    """Whether `host` is this machine."""
    try:
        return ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return host == "localhost"


def fits_header(value: str) -> bool:
    """Whether an HTTP client will send `value`. One that will not quotes it in its error."""
    return value.isascii() and value.isprintable()
