"""A flow behind an HTTP API: start a run, follow it over SSE, answer it, cancel it.

    uvicorn examples.service:app --host 127.0.0.1 --timeout-graceful-shutdown 3
    python examples/service.py    # serves one scripted client, and exits

Runs are kept in runs.db, so they go on when the server is killed and started again.
"""

import asyncio
import json
import os
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any

import httpx2
import uvicorn
from fastapi import Body, Depends, FastAPI, Header, HTTPException, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse

import orchestrator
from orchestrator import END, START, Context, Graph, RunState, Supervisor, Tokens, tracing
from orchestrator.nodes import Agent, Chat, model

writer = Agent("writer", model(max_tokens=200), instructions="Be brief.", keep_flagged=True)


async def publish(chat: Chat, ctx: Context[str]) -> str:
    approved = await ctx.ask("Publish this?", type=bool, payload=chat.last.text)
    return f"{ctx.deps} {'published' if approved else 'withdrew'}: {chat.last.text}"


g = Graph[str, str]("notes")
g.path(START, writer, publish, END)

runs = Supervisor(
    g.build(),
    journal=os.environ.get("JOURNAL", "runs.db"),
    deps=lambda run: run.tags["user"],  # called again after a restart
    until=Tokens(10_000),
)


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    with tracing.configure():  # as the OTEL_* variables say; not needed if you have a provider
        async with runs:
            yield


app = FastAPI(lifespan=lifespan)
OptionalHeader = Annotated[str | None, Header()]
# This believes whatever the caller says. Put your own authentication in its place.
User = Annotated[str, Header(alias="X-User")]


async def own_run(run_id: str, user: User) -> str:
    if (await runs.info(run_id)).tags.get("user") != user:
        raise HTTPException(404)
    return run_id


OwnRun = Annotated[str, Depends(own_run)]


@app.post("/runs", status_code=201)
async def start(
    task: Annotated[str, Body(embed=True)], user: User, traceparent: OptionalHeader = None
) -> dict[str, str]:
    return {"run_id": await runs.start(task, tags={"user": user}, traceparent=traceparent)}


@app.get("/runs/{run_id}")
async def state(run: OwnRun) -> RunState:
    return await runs.state(run)


@app.get("/runs/{run_id}/events")
async def follow(run: OwnRun, last_event_id: OptionalHeader = None) -> Response:
    events = await runs.events(run, after=last_event_id)
    if events.ended:
        return Response(status_code=204)
    return StreamingResponse(events.sse(), headers=events.SSE_HEADERS)


@app.post("/runs/{run_id}/answers", status_code=204)
async def answer(run: OwnRun, answers: dict[str, Any], traceparent: OptionalHeader = None) -> None:
    await runs.answer(run, answers, traceparent=traceparent)


@app.post("/runs/{run_id}/cancel", status_code=204)
async def cancel(run: OwnRun) -> None:
    await runs.cancel(run)


@app.exception_handler(orchestrator.UnknownRunError)
async def not_found(request: Request, error: Exception) -> Response:
    return JSONResponse({"detail": "Not Found"}, 404)


@app.exception_handler(orchestrator.InputError)
async def bad_input(request: Request, error: Exception) -> Response:
    return JSONResponse({"detail": str(error)}, 422)


@app.exception_handler(orchestrator.UnavailableError)
@app.exception_handler(orchestrator.RunBusyError)
async def try_later(request: Request, error: Exception) -> Response:
    return JSONResponse({"detail": str(error)}, 503, {"Retry-After": "1"})


async def demonstrate() -> None:
    listener = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
    serving = asyncio.create_task(server.serve([listener]))
    async with httpx2.AsyncClient(base_url=url, headers={"X-User": "ada"}, timeout=None) as http:
        run_id = (await http.post("/runs", json={"task": "Why are there tides?"})).json()["run_id"]
        async with http.stream("GET", f"/runs/{run_id}/events") as response:
            async for line in response.aiter_lines():
                event = json.loads(line[5:]) if line.startswith("data:") else {}
                if event.get("type") == "question_asked":
                    await http.post(f"/runs/{run_id}/answers", json={event["id"]: True})
        print((await http.get(f"/runs/{run_id}")).json()["output"])
    server.should_exit = True
    await serving


if __name__ == "__main__":
    asyncio.run(demonstrate())
