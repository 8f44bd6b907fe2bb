"""A model on an OpenAI-compatible server."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal

from orchestrator import Price
from orchestrator.errors import InputError
from orchestrator.nodes.models import chat_api, responses_api, tokens, wire
from orchestrator.nodes.models.base import Model
from orchestrator.nodes.models.endpoint import (
    Endpoint,
    Key,
    encode,
    parse_json,
    read_body,
    read_events,
)
from orchestrator.nodes.models.errors import ContextOverflowError, ModelError, ModelSetupError
from orchestrator.nodes.models.prices import ListPrice, list_price
from orchestrator.nodes.models.providers import PROVIDERS, setting
from orchestrator.nodes.models.refusals import BlockedPromptError
from orchestrator.nodes.models.schema import OutputFormat, output_format
from orchestrator.nodes.models.settings import check_settings
from orchestrator.nodes.models.transport import Response
from orchestrator.nodes.models.types import OnText, Reply, Request
from orchestrator.tracing.logs import logger

OLLAMA_PORT, OLLAMA_SMALLEST_CONTEXT = 11434, 4096
# Prose has about four bytes to a token, and code or numbers fewer.
_DENSE_BYTES_PER_TOKEN = 3
_SAMPLING = ("temperature", "top_p")


class RemoteModel(Model):
    """A model behind Chat Completions or, with `api="responses"`, the Responses API.

    `base_url`, `api_key`, `headers` and `timeout` are as for `Endpoint`. `cap_field` names the
    output cap in a chat request. With `context_tokens`, a prompt that is unlikely to fit is refused
    here, for servers that would cut it without a word.
    """

    margin_tokens = 2048

    def __init__(
        self,
        name: str,
        *,
        provider: str = "openai",
        base_url: str | None = None,
        api_key: Key | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float = 600,
        api: Literal["chat", "responses"] = "chat",
        cap_field: str | None = None,
        context_tokens: int | None = None,
        **options: Any,
    ) -> None:
        if api not in ("chat", "responses"):
            raise InputError(f'api must be "chat" or "responses", not {api!r}')
        super().__init__(name, **{"concurrency": PROVIDERS[provider].concurrency, **options})
        check_settings(self.settings)
        self.provider, self.api = PROVIDERS[provider].telemetry_name, api
        self.endpoint = Endpoint(
            base_url,
            provider=provider,
            api_key=api_key,
            headers=headers,
            timeout=timeout,
            name=f"model {name!r}",
            limiter=self.limiter,
        )
        if self.endpoint.hosted and "@" in name:
            # No model there has such a name, and its prompts were meant for another server.
            raise InputError(
                "write the address after a model's @ in full: NAME@http://HOST:PORT/v1"
            )
        modern = self.endpoint.hosted or provider == "azure"
        self.cap_field = cap_field or ("max_completion_tokens" if modern else "max_tokens")
        if context_tokens is None and (provider == "ollama" or self.endpoint.port == OLLAMA_PORT):
            given = setting("OLLAMA_CONTEXT_LENGTH") or ""
            context_tokens = int(given) if given.isdecimal() else OLLAMA_SMALLEST_CONTEXT
        self.context_tokens = context_tokens
        self._fixed: set[str] = set()
        self._shows_schema = modern
        # An Azure deployment's name says nothing of its model, and one's own server has no list.
        self._is_listed = provider == "openai"
        if "4o-mini" in name:
            self.image_tokens = 48_200

    @cached_property
    def attributes(self) -> dict[str, Any]:
        server = {"server.address": self.endpoint.host, "server.port": self.endpoint.port}
        return {**super().attributes, **server}

    @cached_property
    def _list_price(self) -> ListPrice | None:
        listed = self._is_listed and self._price is None
        return list_price(self.name, self.endpoint.base_url) if listed else None

    @property
    def price(self) -> Price | None:
        return self._list_price.highest if self._list_price else self._price

    def cost(self, reply: Reply) -> float | None:
        return self._list_price.cost(reply) if self._list_price else super().cost(reply)

    async def prepare(self, request: Request) -> None:
        if self.context_tokens is None:
            return
        needed = tokens.prompt_estimate(request, _DENSE_BYTES_PER_TOKEN)
        if needed > self.context_tokens:
            raise ContextOverflowError(
                f"a prompt of up to {needed:,} tokens may not fit the {self.context_tokens:,} of "
                f"{self.endpoint.who}; shorten it, or give the server's real size as "
                "context_tokens= (for Ollama, in OLLAMA_CONTEXT_LENGTH)"
            )

    async def generate(self, request: Request, on_text: OnText | None) -> Reply:
        output = None if request.output is None else output_format(request.output)
        cap_field = self.cap_field
        if self._fixed:
            settings = {k: v for k, v in request.settings.items() if k not in self._fixed}
            request = replace(request, settings=settings)
        try:
            reply = await self._exchange(request, output, on_text)
        except BlockedPromptError as error:
            return Reply(str(error), finish="refusal")
        except ModelError as error:
            # Behind a gateway, only this refusal tells us that the model wants the newer name.
            if cap_field == "max_tokens" and "'max_completion_tokens'" in str(error):
                self.cap_field = "max_completion_tokens"
                return await self.generate(request, on_text)
            if isinstance(error, ModelSetupError) and self._learn_fixed(request, str(error)):
                return await self.generate(request, on_text)
            tiny = request.max_tokens and request.max_tokens < responses_api.SMALLEST_CAP
            if tiny and error.status == 400 and "max_output_tokens" in str(error):
                return Reply(finish="length")
            raise
        return reply if output is None else output.unwrap(reply)

    def _learn_fixed(self, request: Request, refusal: str) -> bool:
        """Whether the refusal is of a sampling setting, which reasoning models fix."""
        refused = {
            name for name in _SAMPLING if name in request.settings and f"'{name}'" in refusal
        }
        for name in refused - self._fixed:
            logger(model=self.name).warning(
                "the model refuses a setting, so it is not sent", setting=name
            )
        self._fixed |= refused
        return bool(refused)

    async def _exchange(
        self, request: Request, output: OutputFormat | None, on_text: OnText | None
    ) -> Reply:
        if output is not None and not self._shows_schema:
            request = replace(request, turns=output.shown_in(request.turns))
        reader: wire.Reader
        if self.api == "chat":
            path, reader = chat_api.PATH, chat_api.Reader()
            fields = chat_api.body(request, output, self.cap_field, on_text is not None)
        else:
            path, reader = responses_api.PATH, responses_api.Reader()
            fields = responses_api.body(request, output, on_text is not None)

        async def consume(response: Response) -> Reply:
            if "event-stream" in response.headers.get("content-type", ""):
                return await _read_stream(response, reader, on_text)
            reply = reader.whole(parse_json(await read_body(response)))
            if on_text is not None and reply.text:
                await on_text(reply.text)
            return reply

        return await self.endpoint.exchange(path, encode({"model": self.name, **fields}), consume)


async def _read_stream(response: Response, reader: wire.Reader, on_text: OnText | None) -> Reply:
    visible = wire.ThinkingFilter()

    async def show(text: str) -> None:
        if text and on_text is not None:
            await on_text(text)

    await read_events(response, lambda event: show(visible.feed(reader.event(event))))
    reply = reader.streamed()
    await show(visible.flush())
    return reply
