"""No engine: each workload's own work, written bare, on the libraries that we stand on."""

import asyncio
import json
import sqlite3
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing
from pathlib import Path
from typing import Any

import networkx  # noqa: F401  (these two imports are the floor of a cold start)
from pydantic import BaseModel

from benchmarks.peers.engines import MODEL, TASK, Run, add

DISTRIBUTION = None


def loop(step: Callable[[int], Any], n: int) -> Run:
    async def run() -> int:
        count = 0
        while count < n:
            count = await step(count)
        return count

    return run


def concurrent(hops: int, delay: float) -> Run:
    async def step(count: int) -> int:
        if delay:
            await asyncio.sleep(delay)
        return count + 1

    return loop(step, hops)


def hop(n: int) -> Run:
    return concurrent(n, 0)


def sync(n: int) -> Run:
    return loop(lambda count: asyncio.to_thread(lambda: count + 1), n)


def traced(n: int, processor: Any) -> Run:
    from opentelemetry import trace

    tracer = trace.get_tracer("floor")

    async def step(count: int) -> int:
        tracer.start_span("step").end()
        return count + 1

    return loop(step, n)


def fanout(n: int) -> Run:
    async def double(x: int) -> int:
        await asyncio.sleep(0)
        return x * 2

    return lambda: asyncio.gather(*map(double, range(n)))


def history(texts: list[str], store: Callable[[str], object] | None = None) -> Run:
    log: list[str] = []

    async def step(count: int) -> int:
        log.append(texts[count])
        if store:
            store(texts[count])
        return count + 1

    async def run() -> list[str]:
        await loop(step, len(texts))()
        return log

    return run


@asynccontextmanager
async def durable(texts: list[str], directory: Path) -> AsyncIterator[Run]:
    with closing(sqlite3.connect(directory / "run.db", isolation_level=None)) as db:
        db.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; CREATE TABLE log(text)")
        yield history(texts, lambda text: db.execute("INSERT INTO log VALUES (?)", [text]))


async def restore(directory: Path) -> list[str]:
    with closing(sqlite3.connect(directory / "run.db")) as db:
        return [text for (text,) in db.execute("SELECT text FROM log")]


def resume(texts: list[str], directory: Path) -> Run:
    async def run() -> list[str]:
        log = await restore(directory)
        with closing(sqlite3.connect(directory / "run.db", isolation_level=None)) as db:
            db.execute("INSERT INTO log VALUES (?)", texts[-1:])
        return log + texts[-1:]

    return run


@asynccontextmanager
async def calling(base_url: str, run: Callable[[Any], Any]) -> AsyncIterator[Run]:
    import aiohttp

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:

        def post(messages: list[Any], **fields: Any) -> Any:
            body = {"model": MODEL, "messages": [{"role": "user", "content": TASK}, *messages]}
            return session.post(f"{base_url}/chat/completions", json=body | fields)

        yield lambda: run(post)


async def reply(request: Any) -> Any:
    async with request as response:
        return (await response.json())["choices"][0]["message"]


def chat(prompts: dict[str, str], turns: int, base_url: str) -> Any:
    async def run(post: Any) -> list[str]:
        messages: list[Any] = []
        for _ in range(turns):
            messages.append(await reply(post(messages)))
        return [message["content"] for message in messages]

    return calling(base_url, run)


def tokens(base_url: str) -> Any:
    async def run(post: Any) -> list[str]:
        async with post([], stream=True) as response:
            chunks = [json.loads(line[6:]) async for line in response.content if b"{" in line]
        deltas = [choice["delta"] for chunk in chunks for choice in chunk["choices"]]
        return [delta["content"] for delta in deltas if "content" in delta]

    return calling(base_url, run)


def tools(base_url: str) -> Any:
    async def run(post: Any) -> str:
        messages: list[Any] = []
        while "tool_calls" in (message := await reply(post(messages, tools=["add"]))):
            result = await add(**json.loads(message["tool_calls"][0]["function"]["arguments"]))
            messages += [message, {"role": "tool", "content": str(result)}]
        return message["content"]

    return calling(base_url, run)


def structured(output: type[BaseModel], base_url: str) -> Any:
    schema = {"type": "json_schema", "json_schema": {"schema": output.model_json_schema()}}

    async def run(post: Any) -> BaseModel:
        message = await reply(post([], response_format=schema))
        return output.model_validate_json(message["content"])

    return calling(base_url, run)
