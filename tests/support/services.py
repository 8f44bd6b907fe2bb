"""Fixtures that start real servers from services/, on free loopback ports.

A test whose server is not installed is skipped, or fails if ORCHESTRATOR_TEST_SERVICES=require.
"""

import os
import random
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import urllib.request
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parents[2] / "services"
HOME = Path(os.environ.get("SERVICES_HOME") or Path.home() / ".cache" / "agent-services")
JAEGER_PORTS = (5775, 5778, 6831, 6832, 9411, 14250, 14268, 14269, 16685, 16686)


def need(present, what, how):
    if not present:
        required = os.environ.get("ORCHESTRATOR_TEST_SERVICES") == "require"
        (pytest.fail if required else pytest.skip)(f"{what} is not installed: run {how}")


def need_installed(service, *parts):
    present = all((HOME / f"{part}.done").exists() for part in parts or [service])
    need(present, service, f"services/install.sh {service}")


def free_port(wanted=0):
    """A loopback port that is free now. Raises OSError if `wanted` is taken."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", wanted))
        return probe.getsockname()[1]


def answers(url):
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=5):
            return True
    except OSError:
        return False


def succeeds(*command):
    return subprocess.run(command, capture_output=True).returncode == 0


@contextmanager
def serving(script, *args, ready, env=None, stop=signal.SIGTERM):
    """Run a script of services/ for the length of the block, which starts once `ready()`."""
    with tempfile.TemporaryFile("w+") as log:
        server = subprocess.Popen(
            [SCRIPTS / script, *map(str, args)],
            env={**os.environ, "SERVICES_HOME": str(HOME), **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
        try:
            deadline = time.monotonic() + 180
            while not ready():
                if server.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    pytest.fail(f"{script} did not start:\n{log.read()[-2000:]}")
                time.sleep(0.1)
            yield server
        finally:
            server.send_signal(stop)
            try:
                server.wait(15)
            except subprocess.TimeoutExpired:
                server.kill()
                server.wait()


@pytest.fixture(scope="session")
def llama_url():
    """The base URL, ending in /v1, of llama-server. ORCHESTRATOR_TEST_LLAMA names a running one."""
    if url := os.environ.get("ORCHESTRATOR_TEST_LLAMA"):
        yield url.rstrip("/").removesuffix("/v1") + "/v1"
        return
    need_installed("llama", "llama", "SmolLM2-360M-Instruct-q8_0.gguf")
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    env = {"LLAMA_SIZE": "360M", "LLAMA_QUANT": "q8_0", "LLAMA_CTX": "4096"}
    with serving("llama.sh", port, env=env, ready=lambda: answers(f"{url}/health")):
        yield f"{url}/v1"


@pytest.fixture(scope="session")
def llama_spec(llama_url):
    """What `model(...)` and `--model` take to reach llama-server."""
    return f"openai:SmolLM2-360M-Instruct@{llama_url}"


@pytest.fixture(scope="session")
def jaeger_url():
    """The address of Jaeger's UI."""
    need_installed("jaeger")
    for offset in random.SystemRandom().sample(range(2_000, 15_000), 50):
        try:
            for port in JAEGER_PORTS:
                free_port(port + offset)
            break
        except OSError:
            continue
    url = f"http://127.0.0.1:{16686 + offset}"
    with serving("jaeger.sh", env={"JAEGER_PORT_OFFSET": str(offset)}, ready=lambda: answers(url)):
        yield url


@contextmanager
def postgres_server(port, **env):
    system = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    found = [*system, *HOME.glob("postgres/env/bin/initdb")]
    need(found, "postgres", "services/install.sh postgres")
    need(find_spec("psycopg"), "psycopg", 'pip install ".[postgres]"')

    def ready():
        return succeeds(found[0].with_name("pg_isready"), "-h", "127.0.0.1", "-p", str(port))

    # On SIGTERM Postgres waits for its clients to leave.
    with serving("postgres.sh", port, ready=ready, env=env, stop=signal.SIGINT):
        yield f"postgresql://postgres@127.0.0.1:{port}/postgres"


@contextmanager
def empty_postgres():
    port = free_port()
    with postgres_server(port) as url:
        yield url
    shutil.rmtree(HOME / "postgres" / f"data-{port}")
    (HOME / "postgres" / f"data-{port}.lock").unlink()


@pytest.fixture(scope="session")
def postgres_url():
    """An empty Postgres, shared by the session."""
    with empty_postgres() as url:
        yield url


class PostgresJournal:
    """Where a journal lives, and a way to change its tables behind its back."""

    def __init__(self, url):
        import psycopg

        self.location = url
        self.db = psycopg.connect(url, autocommit=True, options="-c search_path=orchestrator")

    def sql(self, statement, *values):
        cursor = self.db.execute(statement.replace("?", "%s"), values)
        return cursor.fetchall() if cursor.description else []


@pytest.fixture
def postgres(postgres_url, monkeypatch):
    """The session's Postgres with no journal in it yet. Leases are short, for quick take-overs."""
    monkeypatch.setenv("ORCHESTRATOR_LEASE_SECONDS", "2")
    journal = PostgresJournal(postgres_url)
    with journal.db:
        journal.sql("DROP SCHEMA IF EXISTS orchestrator CASCADE")
        yield journal


@contextmanager
def temporal_server(port, **env):
    need_installed("temporal")
    address = f"127.0.0.1:{port}"
    describe = ("operator", "namespace", "describe", "-n", "default", "--address", address)

    def ready():
        return succeeds(HOME / "temporal" / "bin" / "temporal", *describe)

    with serving("temporal.sh", port, ready=ready, env=env):
        yield address


@pytest.fixture(scope="session")
def temporal_address():
    """HOST:PORT of a Temporal dev server, whose namespace is "default"."""
    with temporal_server(free_port()) as address:
        yield address


@pytest.fixture(scope="session")
def chromium_path():
    need(find_spec("playwright"), "playwright", "pip install playwright")
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    need(path, "chromium", "services/install.sh chromium")
    return path


@pytest.fixture(scope="module")
def chromium(chromium_path):
    """A headless playwright browser that can reach only 127.0.0.1.

    It lasts for one module, which must have no async tests: playwright holds the thread's loop.
    """
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium_path,
            args=["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
        )
        yield browser
        browser.close()
