"""A supervisor behind uvicorn: many streaming runs at once, and clients that stall or vanish.

    python -m benchmarks.service [RUNS]

Each run has three steps that stream 10 tokens a second for 5 seconds each, and each run has a
client on a socket of its own. Every measurement has a new server process and a new SQLite journal.
"""

import asyncio
import json
import resource
import socket
import statistics
import sys
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import aiohttp
import psutil

from orchestrator import END, START, Context, Graph, Supervisor, node

STEPS, TOKENS, TOKEN_SECONDS = 3, 50, 0.1
WHOLE_TEXT = "".join(f"word{number} " for number in range(TOKENS)) * STEPS
SOCKET_BYTES = 16 * 2**10  # small, so that the server soon feels a client that does not read
STALLED_CLIENTS = 200
TARGET_SLOWDOWN = 1.1
TARGET_GROWTH = 1.25


async def speak(kilobytes: int, ctx: Context) -> int:
    """Tokens at a model's pace, or else so many kilobytes at once."""
    started = time.monotonic()
    for number in range(0 if kilobytes else TOKENS):
        await asyncio.sleep(started + (number + 1) * TOKEN_SECONDS - time.monotonic())
        await ctx.emit_text(f"word{number} ")
    for _ in range(kilobytes // STEPS):
        await ctx.emit("x" * 1000)
    return kilobytes


def serve(listener: socket.socket, journal: Path, max_runs: int) -> None:
    import uvicorn
    from fastapi import FastAPI, Header
    from fastapi.responses import StreamingResponse

    graph: Graph[int, int] = Graph("speech")
    graph.path(START, *(node(speak, name=f"part {n}") for n in range(STEPS)), END)
    runs = Supervisor(graph.build(), journal=journal, max_runs=max_runs)
    most = peak = 0

    async def watch_memory() -> None:  # getrusage's peak would include the parent process's
        nonlocal peak
        while True:
            peak = max(peak, psutil.Process().memory_info().rss)
            await asyncio.sleep(0.05)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        watching = asyncio.create_task(watch_memory())
        async with runs:
            yield
        watching.cancel()

    app = FastAPI(lifespan=lifespan)

    @app.post("/runs")
    async def start(run_id: str, kilobytes: int = 0) -> None:
        nonlocal most
        await runs.start(kilobytes, run_id=run_id)
        most = max(most, runs.running)

    @app.get("/runs/{run_id}/events")
    async def follow(
        run_id: str, last_event_id: Annotated[str | None, Header()] = None
    ) -> StreamingResponse:
        events = await runs.events(run_id, after=last_event_id)
        return StreamingResponse(events.sse(), headers=events.SSE_HEADERS)

    @app.get("/figures")
    async def figures() -> dict[str, float]:
        return {"most": most, "megabytes": peak / 2**20, "cpu": time.process_time()}

    uvicorn.Server(uvicorn.Config(app, log_level="warning", backlog=4096)).run([listener])


@contextmanager
def server(max_runs: int) -> Iterator[int]:
    with TemporaryDirectory() as folder, socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SOCKET_BYTES)
        arguments = listener, Path(folder, "runs.db"), max_runs
        process = get_context("spawn").Process(target=serve, args=arguments)
        process.start()
        try:
            yield listener.getsockname()[1]
        finally:
            process.kill()
            process.join()


class Clients:
    def __init__(self, http: aiohttp.ClientSession, port: int) -> None:
        self.http, self.port = http, port
        self.stalled: list[socket.socket] = []
        self.delays: list[float] = []

    async def figures(self) -> Any:
        async with self.http.get("/figures") as response:
            return await response.json()

    async def start(self, run_id: str, kilobytes: int = 0) -> None:
        async with self.http.post("/runs", params={"run_id": run_id, "kilobytes": kilobytes}):
            pass

    async def read(self, run_id: str, after: str = "", count: int = -1) -> tuple[str, list[Any]]:
        """Up to `count` events and the last one's id. Leaving early drops the connection."""
        events: list[Any] = []
        headers = {"Last-Event-ID": after}
        async with self.http.get(f"/runs/{run_id}/events", headers=headers) as response:
            async for line in response.content:
                if line.startswith(b"id: "):
                    after = line[4:].decode().strip()
                elif line.startswith(b"data: "):
                    events.append(json.loads(line[6:]))
                    self.delays.append(time.time() - events[-1]["time"])
                    if len(events) == count:
                        break
        return after, events

    async def stall(self, run_id: str) -> None:
        """Ask for the events, and never read one."""
        loop, connection = asyncio.get_running_loop(), socket.socket()
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, SOCKET_BYTES)
        connection.setblocking(False)
        self.stalled.append(connection)
        await loop.sock_connect(connection, ("127.0.0.1", self.port))
        request = f"GET /runs/{run_id}/events HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n"
        await loop.sock_sendall(connection, request.encode())


@asynccontextmanager
async def clients_of(port: int) -> AsyncIterator[Clients]:
    connector = aiohttp.TCPConnector(limit=0, force_close=True)
    url = f"http://127.0.0.1:{port}"
    async with aiohttp.ClientSession(url, connector=connector, raise_for_status=True) as http:
        clients = Clients(http, port)
        try:
            yield clients
        finally:
            for connection in clients.stalled:
                connection.close()


def seconds_of(events: list[Any]) -> float:
    """How long the run took. Its events must be whole."""
    assert "".join(event.get("text", "") for event in events) == WHOLE_TEXT
    assert events[-1]["kind"] == "completed"
    return float(events[-1]["time"] - events[0]["time"])


async def crowd(port: int, runs: int, *, unruly: bool) -> float:
    """If `unruly`, a quarter of the clients never read, and a quarter vanish until the end."""
    async with clients_of(port) as clients:
        before = await clients.figures()
        seconds: list[float] = []
        absent: list[tuple[str, str, list[Any]]] = []

        async def client(number: int) -> None:
            run_id = f"run-{number}"
            await clients.start(run_id)
            if unruly and number % 4 == 0:
                await clients.stall(run_id)
                absent.append((run_id, "", []))
            elif unruly and number % 4 == 1:
                absent.append((run_id, *await clients.read(run_id, count=5)))
            else:
                seconds.append(seconds_of((await clients.read(run_id))[1]))

        await asyncio.gather(*map(client, range(runs)))
        after = await clients.figures()
        delays = statistics.quantiles(clients.delays, n=100)
        for run_id, last_id, seen in absent:
            seconds_of(seen + (await clients.read(run_id, last_id))[1])
    print(
        f"{'stalled and gone' if unruly else 'all reading':17} {after['most']:8,.0f} "
        f"{statistics.median(seconds):8.1f} {delays[49]:8.2f} {delays[98]:8.2f} "
        f"{(after['cpu'] - before['cpu']) / runs * 1e3:11.1f} {after['megabytes']:8.0f}"
    )
    return statistics.median(seconds)


async def flood(port: int, megabytes: int) -> float:
    """The server's peak memory when a run sends this much to clients that never read."""
    async with clients_of(port) as clients:
        await clients.start("flood", megabytes * 1000)
        await asyncio.gather(*(clients.stall("flood") for _ in range(STALLED_CLIENTS)))
        _, events = await clients.read("flood")
        assert sum(event["type"] == "emitted" for event in events) == megabytes * 1000
        return float((await clients.figures())["megabytes"])


def main() -> None:
    runs = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2 * runs + 500), hard))

    print(f"{runs:,} runs, each of {STEPS * TOKENS * TOKEN_SECONDS:.0f} s if nothing holds it up")
    print(f"{'clients':17}  at once    run s  p50 lag  p99 lag  CPU ms/run  peak MB")
    medians = []
    for unruly in (False, True):
        with server(runs) as port:
            medians.append(asyncio.run(crowd(port, runs, unruly=unruly)))
    print(
        f"others' runs beside stalled and gone clients: {medians[1] / medians[0]:.2f}x as long "
        f"(target: at most {TARGET_SLOWDOWN}x); every client got its whole text"
    )

    peaks = []
    for megabytes in (3, 30):
        with server(1) as port:
            peaks.append(asyncio.run(flood(port, megabytes)))
        print(f"{megabytes:2} MB of events, {STALLED_CLIENTS} stalled clients: {peaks[-1]:.0f} MB")
    print(f"growth in memory: {peaks[1] / peaks[0]:.2f}x (target: at most {TARGET_GROWTH}x)")


if __name__ == "__main__":
    main()
