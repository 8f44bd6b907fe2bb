"""A Hugging Face model that runs in this process."""

from __future__ import annotations

import atexit
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakValueDictionary

import anyio
from anyio.lowlevel import current_token

from orchestrator.errors import InputError, require
from orchestrator.nodes.models import local_prompt, wire
from orchestrator.nodes.models.base import Model, Prompt, as_turns
from orchestrator.nodes.models.errors import ContextOverflowError, ModelSetupError
from orchestrator.nodes.models.schema import OutputFormat, output_format
from orchestrator.nodes.models.types import OnText, Reply, Request

if TYPE_CHECKING:
    from orchestrator.nodes.models.local_batch import Batch
    from orchestrator.nodes.models.local_job import Job

Value = TypeVar("Value")

DEFAULT_MAX_TOKENS = 1024
SETTINGS = (
    "temperature",
    "top_p",
    "top_k",
    "min_p",
    "repetition_penalty",
    "seed",
    "stop",
    "tool_choice",
)
_EXIT_WAIT_SECONDS = 10


class _Engine:
    """One copy of the weights. Callers take turns to advance the whole batch in a worker thread."""

    def __init__(self, name: str, device: str | None, dtype: str | None) -> None:
        self._source = name, device, dtype
        self._batch: Batch | None = None
        self._loading, self.stepping = threading.Lock(), threading.Lock()
        self._steps: dict[object, anyio.Event] = {}

    @property
    def batch(self) -> Batch:
        """Blocks while the model loads."""
        with self._loading:
            if self._batch is None:
                require("torch", "transformers", "accelerate", "llguidance", extra="local")
                from orchestrator.nodes.models.local_batch import Batch
                from orchestrator.nodes.models.local_weights import Weights

                self._batch = Batch(Weights(*self._source))
            return self._batch

    async def load(self) -> None:
        while self._batch is None:
            await self.step()

    async def step(self) -> None:
        """Return once the batch has moved on, whichever caller moved it."""
        loop = current_token().native_token
        if running := self._steps.get(loop):
            return await running.wait()
        self._steps[loop] = anyio.Event()
        try:
            return await _in_thread(self._step)
        finally:
            self._steps.pop(loop).set()

    def _step(self) -> None:
        batch = self.batch
        with self.stepping:
            batch.step()


_engines: WeakValueDictionary[tuple[object, ...], _Engine] = WeakValueDictionary()


@atexit.register
def _let_steps_end() -> None:
    """A process that exits while an abandoned thread is inside torch aborts."""
    for engine in list(_engines.values()):
        if engine.stepping.acquire(timeout=_EXIT_WAIT_SECONDS):
            engine.stepping.release()


async def _in_thread(work: Callable[[], Value]) -> Value:
    return await anyio.to_thread.run_sync(work, abandon_on_cancel=True)


class LocalModel(Model):
    """A chat model or a peft adapter, by its Hugging Face name or its folder.

    It loads on the first call, onto a GPU if there is one, unless `device` names another place
    ("cpu", "cuda:1", or "auto" to spread it). Up to `concurrency` replies are written as one batch.
    Objects that name the same model share its weights. Calls cost nothing unless `price` is given.
    """

    provider = "local"

    def __init__(
        self, name: str, *, device: str | None = None, dtype: str | None = None, **options: Any
    ) -> None:
        defaults = {"max_tokens": DEFAULT_MAX_TOKENS, "price": (0, 0), "concurrency": 16}
        super().__init__(name, **{**defaults, **options})
        self._placement = device, dtype
        self._shared: _Engine | None = None

    @property
    def _engine(self) -> _Engine:
        if self._shared is None:
            source, folder, written = self.name, Path(self.name).expanduser(), 0.0
            if folder.is_dir():
                # A folder that has been trained again is another model.
                written = max((file.lstat().st_mtime for file in folder.iterdir()), default=0)
                source = str(folder.resolve())
            elif self.name.startswith((".", "/", "~")):
                raise ModelSetupError(f"there is no model folder at {self.name}")
            key = source, written, self._placement
            self._shared = _engines.setdefault(key, _Engine(source, *self._placement))
        return self._shared

    async def prepare(self, request: Request) -> None:
        if unknown := request.settings.keys() - set(SETTINGS):
            raise InputError(
                f"a local: model has no setting {min(unknown)!r}; it takes {', '.join(SETTINGS)}"
            )
        await self._engine.load()

    async def count_tokens(self, turns: Prompt) -> int:
        await self._engine.load()
        return self.prompt_bound(Request(as_turns(turns)))

    def prompt_bound(self, request: Request) -> int:
        return len(self._encode(request))

    def _encode(self, request: Request) -> list[int]:
        return self._engine.batch.weights.encode(local_prompt.messages(request, _output(request)))

    def _job(self, request: Request) -> Job:
        from orchestrator.nodes.models.local_job import Job

        weights, prompt = self._engine.batch.weights, self._encode(request)
        if len(prompt) >= weights.context_tokens:
            raise ContextOverflowError(
                f"a prompt of {len(prompt):,} tokens does not fit the {weights.context_tokens:,} "
                f"of model {self.name!r}; shorten it, or use a model with a larger context"
            )
        try:
            return Job(weights, request, prompt, local_prompt.grammar(request, _output(request)))
        except (ValueError, TypeError) as error:
            raise InputError(str(error)) from error

    async def generate(self, request: Request, on_text: OnText | None) -> Reply:
        engine, job = self._engine, await _in_thread(lambda: self._job(request))
        visible, shown = wire.ThinkingFilter(), 0
        engine.batch.waiting.append(job)
        try:
            over = False
            while not over:
                if not job.over:
                    await engine.step()
                over, text = job.over, job.settled_text
                may_be_call = request.tools and text.startswith("{")
                if on_text is not None and not may_be_call:
                    piece = visible.feed(text[shown:]) + (visible.flush() if over else "")
                    shown = len(text)
                    if piece:
                        await on_text(piece)
        finally:
            job.abandoned = True
        if job.error is not None:
            raise job.error
        return self._reply(request, job)

    def _reply(self, request: Request, job: Job) -> Reply:
        text, reasoning = wire.split_thinking(job.text)
        calls = local_prompt.tool_calls(text, request.tools) if job.finish == "stop" else ()
        reply = Reply(
            "" if calls else text,
            calls,
            "tool_calls" if calls else job.finish or "stop",
            job.prompt_length,
            len(job.tokens) - job.prompt_length,
            tuple(job.logprobs),
            reasoning=reasoning,
        )
        output = _output(request)
        return reply if output is None else output.unwrap(reply)


def _output(request: Request) -> OutputFormat | None:
    return None if request.output is None else output_format(request.output)
