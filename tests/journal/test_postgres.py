"""What is particular to a journal in Postgres."""

import signal
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from urllib.parse import urlsplit

import anyio
import pytest

from orchestrator import (
    InputError,
    JournalError,
    OrchestratorError,
    RunBusyError,
    RunError,
    gather,
    open_journal,
)
from tests.support.graphs import add_one, line, loop, step
from tests.support.services import free_port

pytestmark = [pytest.mark.anyio, pytest.mark.service]


@pytest.fixture
def anyio_backend():
    return "asyncio"


class Wire:
    """A relay to Postgres that counts requests, and can break at one of them."""

    def __init__(self, url):
        self._server = "127.0.0.1", urlsplit(url).port
        self._listener = socket.create_server(("127.0.0.1", 0))
        port = self._listener.getsockname()[1]
        self.url = f"postgresql://postgres@127.0.0.1:{port}/postgres?sslmode=disable"
        self.requests, self.break_at, self.delivered, self.down = 0, None, False, False
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while client := self._listener.accept()[0]:
                threading.Thread(target=self._relay, args=[client], daemon=True).start()

    def _relay(self, client):
        def replies():
            with suppress(OSError):
                while data := server.recv(65536):
                    client.sendall(data)

        with client, socket.create_connection(self._server) as server, suppress(OSError):
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            replying = threading.Thread(target=replies, daemon=True)
            replying.start()
            while (data := client.recv(1 << 20)) and not self.down:
                self.requests += 1
                if self.requests == self.break_at:
                    client.shutdown(socket.SHUT_RDWR)
                    server.sendall(data if self.delivered else b"")
                    break
                server.sendall(data)
            server.shutdown(socket.SHUT_WR)
            replying.join()


@pytest.fixture
def wire(postgres, monkeypatch):
    monkeypatch.delenv("ORCHESTRATOR_LEASE_SECONDS")
    relay = Wire(postgres.location)
    yield relay
    relay.close()


@pytest.mark.parametrize("delivered", [False, True], ids=["request lost", "reply lost"])
async def test_a_connection_that_breaks_at_any_request_loses_and_doubles_nothing(
    postgres, wire, delivered
):
    async def approve(number, ctx):
        return number + await ctx.ask("How much?", type=int)

    wire.delivered, sizes = delivered, set()
    for point in count(1):
        log = []
        flow = line(step("a", log=log), approve, step("b", log=log))
        async with open_journal(wire.url) as journal:
            wire.break_at = wire.requests + point
            asked = await flow.run(1, journal=journal, run_id="r", conversation="c")
            answers = {asked.stop.questions[0].id: 2}
            result = await flow.resume("r", journal=journal, answers=answers)
            assert (result.output, log) == (3, ["a", "b"])
            assert postgres.sql("SELECT status, owner, fence FROM runs") == [("completed", None, 1)]
            sizes.add(postgres.sql("SELECT count(*) FROM records")[0])
            assert await journal.delete("r") == 1
            if wire.requests < wire.break_at:
                break
    assert point > 20
    assert len(sizes) == 1


async def test_a_hop_is_one_round_trip_which_concurrent_runs_share(wire):
    flow = loop(add_one, done=lambda number: number == 100)
    async with open_journal(wire.url) as journal:
        await flow.run(0, journal=journal)
        alone = wire.requests
        await gather(lambda _: flow.run(0, journal=journal), range(50))

    assert alone < 130
    assert wire.requests - alone < 50 * 100 / 5


async def test_a_long_outage_fails_the_run_and_another_process_can_resume_it(
    postgres, wire, monkeypatch
):
    monkeypatch.setattr("orchestrator.journal.postgres.OUTAGE_SECONDS", 0.2)
    outages = [False, True]
    flow = line(step("a", lambda _: setattr(wire, "down", outages.pop())), step("b", lambda _: 7))
    async with open_journal(wire.url) as journal:
        with pytest.raises(RunError, match="cannot be saved"):
            await flow.run(0, journal=journal, run_id="r")
        wire.down = False
        while postgres.sql("SELECT 1 FROM runs WHERE owner IS NOT NULL"):
            await anyio.sleep(0.05)
        assert (await flow.resume("r", journal=postgres.location)).output == 7


async def test_many_can_make_the_tables_at_once(postgres):
    urls = [f"{postgres.location}?application_name=replica{number}" for number in range(16)]

    results = await gather(lambda url: line(add_one).run(1, journal=url), urls)

    assert [result.output for result in results] == [2] * 16
    assert postgres.sql("SELECT version FROM journal_format") == [(1,)]


async def test_other_tables_and_newer_formats_are_refused(postgres):
    await line(add_one).run(0, journal=postgres.location)
    postgres.sql("UPDATE journal_format SET version = 99")
    with pytest.raises(JournalError, match="format 99"):
        await line(add_one).run(0, journal=postgres.location)
    postgres.sql("DROP TABLE journal_format")
    with pytest.raises(JournalError, match="another program's"):
        await line(add_one).run(0, journal=postgres.location)


async def test_a_name_that_postgres_cannot_hold_fails_only_its_own_call(postgres):
    async def look(run_id):
        with suppress(JournalError):
            return (await journal.info(run_id)).run_id

    async with open_journal(postgres.location) as journal:
        await line(add_one).run(0, journal=journal, run_id="r")
        assert await gather(look, ["r", "\0", "r", "\ud800", "r"]) == ["r", None, "r", None, "r"]


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:hunter2@127.0.0.1:{closed}/db",
        "postgresql://me:hunter2@127.0.0.1:{port}/db",
        "postgresql://127.0.0.1:{port}/db?user=me&password=hunter2",
        "postgresql://me:hunter2@127.0.0.1:{port}/db?nonsense=1",
        "postgresql://me:hunter2%zz@127.0.0.1:{port}/db",
        "postgresql://me:a@hunter2@127.0.0.1:{port}/db",
        "postgresql://me:hunter2/a@127.0.0.1:{port}/db",
        "postgresql://me:1/hunter2@127.0.0.1:{port}/db",
    ],
)
async def test_no_error_holds_the_password(postgres, url):
    url = url.format(port=urlsplit(postgres.location).port, closed=free_port())
    with pytest.raises((InputError, JournalError)) as raised:
        await line(add_one).run(0, journal=url)

    error = raised.value
    while error is not None:
        assert isinstance(error, OrchestratorError)
        assert "hunter2" not in repr(error)
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)


HOLDER = """
import sys
from orchestrator import RunError
from tests.support.graphs import line, node

async def pay(key):
    print("paid")

async def wait(message, ctx):
    input("ready")
    await ctx.effect("pay", pay)

try:
    line(node(wait, name="add_one")).run_sync(0, journal=sys.argv[1], run_id="r", conversation="c")
except RunError as error:
    print(error)
"""


@contextmanager
def holding(url):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": Path(__file__).parents[2]}
    with subprocess.Popen([sys.executable, "-c", HOLDER, url], text=True, **pipes) as owner:
        try:
            assert owner.stdout.read(5) == "ready"
            yield owner
        finally:
            owner.kill()


async def test_a_live_owner_is_respected_and_a_dead_one_is_waited_out(postgres):
    with holding(postgres.location), pytest.raises(RunBusyError):
        await line(add_one).resume("r", journal=postgres.location)

    assert (await line(add_one).resume("r", journal=postgres.location)).output == 1


@pytest.mark.parametrize("successor", ["resume", "next turn", None])
async def test_an_owner_paused_past_its_lease_goes_on_only_if_nobody_took_its_place(
    postgres, successor
):
    with holding(postgres.location) as owner:
        owner.send_signal(signal.SIGSTOP)
        async with open_journal(postgres.location) as journal:
            while (await journal.info("r")).alive:
                await anyio.sleep(0.05)
            if successor == "resume":
                await line(add_one).resume("r", journal=journal)
            elif successor:
                await line(add_one).run(0, journal=journal, conversation="c")
        tables = [postgres.sql(f"SELECT * FROM {name} ORDER BY 1") for name in ("runs", "records")]
        owner.send_signal(signal.SIGCONT)
        said = owner.communicate("\n")[0]

    now = [postgres.sql(f"SELECT * FROM {name} ORDER BY 1") for name in ("runs", "records")]
    assert ("paid" in said, "taken over" in said) == (not successor, bool(successor))
    assert (now == tables) == bool(successor)
