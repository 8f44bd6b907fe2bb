"""What every model does around a call: effect, budget, limiter, retries, span and streaming."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from time import perf_counter
from typing import Any

from orchestrator import Context, Price, gather
from orchestrator.errors import InputError
from orchestrator.nodes.models import telemetry, tokens
from orchestrator.nodes.models.errors import ModelError
from orchestrator.nodes.models.limiter import Limiter
from orchestrator.nodes.models.schema import json_schema
from orchestrator.nodes.models.settings import check_settings
from orchestrator.nodes.models.types import OnText, Reply, Request, ToolSpec, Turn
from orchestrator.tracing.spans import child_span

Prompt = str | Iterable[Turn]

MAX_SAMPLES = 10_000


class Model(ABC):
    """A language model. One object is one limiter, for every run that uses it.

    `max_tokens` and `settings` are defaults for each call. `price` is US dollars per million
    input and output tokens. A new provider implements `generate`.
    """

    provider = "custom"
    image_tokens = 16_400
    """The most that one image can count for."""
    margin_tokens = 0
    """Room for a prompt that a gateway may add, kept until a reply has shown its size."""

    def __init__(
        self,
        name: str,
        *,
        max_tokens: int | None = None,
        price: Price | Sequence[float] | None = None,
        rpm: float | None = None,
        tpm: float | None = None,
        concurrency: int = 1000,
        retries: int = 4,
        **settings: Any,
    ) -> None:
        self.name = name
        self.max_tokens = max_tokens
        self.settings = _given(settings)
        self.limiter = Limiter(
            rpm=rpm, tpm=tpm, concurrency=concurrency, retries=retries, name=name
        )
        self._price = None if price is None else _as_price(price)
        self._hidden_tokens = 0
        self._calibrating = True

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    async def complete(
        self,
        turns: Prompt,
        *,
        tools: Iterable[ToolSpec] = (),
        output: Any = None,
        max_tokens: int | None = None,
        logprobs: int | None = None,
        accept: Callable[[Reply], object] | None = None,
        stream: bool | OnText = True,
        **settings: Any,
    ) -> Reply:
        """Ask once, and give the reply as it came, also a cut or refused one: see `Reply.finish`.

        In a run the call is an effect, and is charged to the budget. `output` is a type that the
        text should be JSON of; the caller still validates it. `logprobs=k` asks for each token's
        log-probability and its k likeliest rivals. `accept(reply)` may raise, so that a retry or
        a resume asks again. Text goes to the run's event stream as it arrives, unless `stream` is
        False or is an async function to receive it. `settings`, such as `temperature` and `seed`,
        go to the provider. Raises `ModelError`.
        """
        request = Request(
            as_turns(turns),
            tuple(tools),
            output,
            self.max_tokens if max_tokens is None else max_tokens,
            None if logprobs is None or logprobs is False else int(logprobs),
            {**self.settings, **_given(settings)},
        )
        sample = request.settings.pop("_sample", 0)
        _check(request)
        ctx = Context.current()
        if ctx is None:
            reply = await _Call(self, request, None, stream).run()
            if accept is not None:
                accept(reply)
            return reply
        return await ctx.effect(
            "model",
            lambda key: _Call(self, request, ctx, stream).run(),
            request=lambda: self._identify(request, sample),
            type=Reply,
            accept=accept,
        )

    async def sample(self, turns: Prompt, n: int, **options: Any) -> list[Reply]:
        """Ask `n` times at once, with the options of `complete`. Sample i gets `seed + i`.

        Each sample is a request of its own, since servers refuse, ignore or miscount `n`.
        """
        if not 1 <= n <= MAX_SAMPLES:
            raise InputError(f"the number of samples must be from 1 to {MAX_SAMPLES:,}, not {n}")
        prompt = as_turns(turns)
        options = {"stream": n == 1, **_given(options), "tools": tuple(options.get("tools", ()))}
        seed = options.pop("seed", self.settings.get("seed"))

        async def draw(index: int) -> Reply:
            own_seed = None if seed is None else seed + index
            return await self.complete(prompt, seed=own_seed, _sample=index, **options)

        return await gather(draw, range(n))

    async def count_tokens(self, turns: Prompt) -> int:
        """The size of a prompt: exact for a model in this process, and otherwise an estimate."""
        return tokens.prompt_estimate(Request(as_turns(turns)))

    @abstractmethod
    async def generate(self, request: Request, on_text: OnText | None) -> Reply:
        """Make one try, passing pieces of text to `on_text`. Counts left at 0 are estimated."""

    async def prepare(self, request: Request) -> None:  # noqa: B027 - optional for providers
        """Load what `request` needs, or refuse it. Runs before each live call, not in a replay."""

    def prompt_bound(self, request: Request) -> int:
        """A number of input tokens that the provider's count of `request` does not exceed."""
        return tokens.prompt_bound(request, self.image_tokens) + self._hidden_tokens

    @property
    def price(self) -> Price | None:
        """The highest rates that a call can be charged at, if they are known."""
        return self._price

    def cost(self, reply: Reply) -> float | None:
        """What `reply` cost in US dollars, if that is known."""
        price = self.price
        return None if price is None else price.of(reply.input_tokens, reply.output_tokens)

    @cached_property
    def attributes(self) -> dict[str, Any]:
        """What names this model in spans and metrics."""
        return {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": self.provider,
            "gen_ai.request.model": self.name,
        }

    def _identify(self, request: Request, sample: int) -> dict[str, Any]:
        """All that shapes the answer. Not the address or the key: they may change on resume."""
        return {
            "model": self.name,
            "turns": request.turns,
            "tools": [[t.name, t.description, dict(t.parameters)] for t in request.tools],
            "output": None if request.output is None else json_schema(request.output),
            "max_tokens": request.max_tokens,
            "logprobs": request.logprobs,
            "settings": dict(sorted(request.settings.items())),
            "sample": sample,
        }


class _Call:
    """One live call, through all its tries."""

    def __init__(
        self, model: Model, request: Request, ctx: Context | None, stream: bool | OnText
    ) -> None:
        self.model, self.request, self.ctx = model, request, ctx
        self.on_text = stream if callable(stream) else None
        self.streamed = callable(stream) or (bool(stream) and ctx is not None and ctx.streaming)
        self.sent = self.shown = False
        self.cost: float | None = None
        self.first_text: float | None = None

    async def run(self) -> Reply:
        model, started = self.model, perf_counter()
        with child_span(f"chat {model.name}", self._span_attributes, client=True) as span:
            try:
                await model.prepare(self.request)
                reply = await model.limiter.retrying(self._try)
            except Exception as error:
                telemetry.record_call(model.attributes, error, perf_counter() - started, None)
                raise
            if span is not None:
                span.set_attributes(telemetry.reply_attributes(reply, self.cost))
            first_text = None if self.first_text is None else self.first_text - started
            telemetry.record_call(model.attributes, reply, perf_counter() - started, first_text)
            return reply

    def _span_attributes(self) -> dict[str, Any]:
        return telemetry.request_attributes(self.model.attributes, self.request, self.streamed)

    async def _try(self) -> Reply:
        """Each try has its own reservation: one that was lost stays charged beside the next."""
        model, request, ctx = self.model, self.request, self.ctx
        if ctx is None:
            return await self._send(request)
        if self.shown:
            await ctx.emit_text("", restart=True)
        self.sent = self.shown = False
        async with ctx.spend(
            model.name,
            prompt_tokens=lambda: model.prompt_bound(request),
            max_tokens=request.max_tokens,
            price=model.price,
            margin_tokens=lambda: model.margin_tokens if model._calibrating else 0,
        ) as call:
            if call.max_tokens != request.max_tokens:
                request = replace(request, max_tokens=call.max_tokens)
            try:
                reply = await self._send(request)
            except BaseException as error:
                refused = isinstance(error, ModelError) and not error.charged
                if refused or not self.sent or isinstance(error, InputError):
                    call.refund()
                raise
            call.settle(
                reply.input_tokens,
                reply.output_tokens,
                cost=self.cost,
                estimated=reply.estimated,
                cut=reply.finish == "length",
            )
        return reply

    async def _send(self, request: Request) -> Reply:
        model, declared = self.model, 0

        def declare() -> int:
            nonlocal declared
            declared = tokens.prompt_estimate(request) + (request.max_tokens or 0)
            return declared

        with await model.limiter.acquire(declare):
            self.sent = True
            try:
                reply = await model.generate(request, self._show if self.streamed else None)
            except ModelError as error:
                # A plain function cannot be told to take back what it has shown.
                if self.shown and self.on_text is not None:
                    error.transient = False
                raise
        if not reply.input_tokens or (not reply.output_tokens and tokens.reply_bytes(reply)):
            reply = self._estimated(request, reply)
        elif model._calibrating or (self.ctx is not None and self.ctx.budgeted):
            # A gateway may add a prompt of its own, which later reservations must cover.
            model._hidden_tokens += max(0, reply.input_tokens - model.prompt_bound(request))
        model._calibrating = False
        if declared:
            model.limiter.charge(reply.input_tokens + reply.output_tokens - declared)
        self.cost = model.cost(reply)
        return reply

    def _estimated(self, request: Request, reply: Reply) -> Reply:
        """Fill in missing counts: likely ones, or under a budget the most that they can be."""
        written = tokens.reply_bytes(reply) + 1
        if self.ctx is not None and self.ctx.budgeted:
            read, written = self.model.prompt_bound(request), request.max_tokens or written
        else:
            read, written = tokens.prompt_estimate(request), written // tokens.BYTES_PER_TOKEN + 1
        return replace(
            reply,
            input_tokens=reply.input_tokens or read,
            output_tokens=reply.output_tokens or min(written, request.max_tokens or written),
            estimated=True,
        )

    async def _show(self, text: str) -> None:
        self.shown = True
        if self.first_text is None:
            self.first_text = perf_counter()
        if self.on_text is not None:
            await self.on_text(text)
        elif self.ctx is not None:
            await self.ctx.emit_text(text)


def as_turns(prompt: Prompt) -> tuple[Turn, ...]:
    """A prompt as turns; a string is one turn of the user."""
    turns = (Turn("user", prompt),) if isinstance(prompt, str) else tuple(prompt)
    if not turns:
        raise InputError("a prompt needs at least one turn")
    if not isinstance(turns[-1], Turn):
        raise InputError(f"a prompt is a string or a list of Turn, not of {type(turns[-1])}")
    return turns


def _given(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}


def _as_price(price: Price | Sequence[float]) -> Price:
    match (price.input, price.output) if isinstance(price, Price) else price:
        case (int() | float() as read, int() | float() as written) if read >= 0 and written >= 0:
            return Price(read, written)
    raise InputError(f"price must be (input, output) in US dollars per million tokens: {price!r}")


def _check(request: Request) -> None:
    if request.max_tokens is not None and request.max_tokens < 1:
        raise InputError(f"max_tokens must be at least 1, not {request.max_tokens}")
    check_settings(request.settings)
