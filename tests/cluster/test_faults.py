"""Workers that die, pause and drain. CLUSTER_RUNS=2000 runs the long form, with default leases."""

import asyncio
import json
import os
import signal
import subprocess
import threading
from collections import Counter
from contextlib import contextmanager
from itertools import count

import pytest

from tests.cluster.flows import CALLS
from tests.support.cluster import Workers, own_servers, wait_for
from tests.support.fake_openai import prompt_text
from tests.support.processes import COMMAND, environment
from tests.support.services import PostgresJournal

pytestmark = pytest.mark.service

RUNS = int(os.environ.get("CLUSTER_RUNS", 120))
LEASE = {} if "CLUSTER_RUNS" in os.environ else {"ORCHESTRATOR_LEASE_SECONDS": "3"}


@contextmanager
def studying(*arguments):
    command = list(map(str, (*COMMAND, *arguments)))
    with subprocess.Popen(command, env=environment(**LEASE), stdout=subprocess.PIPE) as study:
        try:
            yield study
        finally:
            study.kill()


def summary_of(study):
    return json.loads(study.communicate()[0])


def recorded_replies(journal):
    records = (json.loads(body) for [body] in journal.sql("SELECT body FROM records"))
    return [json.dumps(it["result"]) for it in records if it["kind"] == "effect" and "result" in it]


@pytest.mark.timeout(300 + RUNS)
def test_kills_and_restarts_leave_each_item_once_and_repeat_no_recorded_call(
    essays, fake_openai, tmp_path
):
    serials, latest = count(), {}

    def reply(body):
        latest[prompt_text(body)] = f"reply{next(serials)}"
        return latest[prompt_text(body)]

    fake_openai.reply, fake_openai.latency = reply, 0.2
    serve = (*essays.worker, "--concurrency", max(4, RUNS // 100))
    with (
        own_servers() as (postgres, temporal),
        Workers(temporal.address, postgres.address, "faults", tmp_path) as workers,
    ):
        alive = workers.start(*serve, count=3, **LEASE)

        def replace_a_worker():
            alive.pop(0).kill()
            alive.extend(workers.start(*serve, wait=False, **LEASE))

        options = ("--concurrency", max(24, RUNS // 16), "--max-calls", RUNS * 4, "--rpm", 60_000)
        with studying(*essays.study(RUNS), *workers.where, *options) as study:
            faults = (replace_a_worker, postgres.restart, replace_a_worker, temporal.restart)
            for number, fault in enumerate((*faults, replace_a_worker), start=1):
                due = RUNS * len(CALLS) * number // 7
                wait_for(lambda due=due: len(latest) >= due or study.poll() is not None, 300)
                assert study.poll() is None
                fault()
                workers.await_line(alive[-1], "Ready")
            summary = summary_of(study)
        journal = PostgresJournal(postgres.address)
        with journal.db:
            recorded = recorded_replies(journal)
            runs = journal.sql("SELECT status, count(*), max(fence) > 1 FROM runs GROUP BY status")

    assert (summary["done"], summary["failed"], summary["score"]) == (RUNS, 0, 1)
    assert runs == [("completed", RUNS, True)]
    # Each reply is unique, so a call that was made again after its record would be the latest.
    assert [item["output"].split() for item in essays.results()] == [
        [f"item{n}", *(latest[f"{call} item{n}"] for call in CALLS)] for n in range(RUNS)
    ]
    assert len(recorded) == len(set(recorded)) == RUNS * len(CALLS)
    assert len(fake_openai.requests) <= summary["usage"]["calls"]
    print(f"{len(fake_openai.requests) - len(recorded)} calls were lost in flight")


class Held:
    """A reply function that keeps the first caller's requests waiting."""

    def __init__(self):
        self.let_go = threading.Event()

    async def __call__(self, body):
        while not self.let_go.is_set():
            await asyncio.sleep(0.01)
        return "fine"


def callers(server):
    return Counter(headers["Authorization"].split()[-1] for headers in server.headers)


def test_a_worker_paused_past_its_lease_cannot_write_and_stops_spending(
    workers, essays, fake_openai, postgres
):
    fake_openai.reply = held = Held()
    [sleeper] = workers.start(*essays.worker, OPENAI_API_KEY="sleeper", **LEASE)
    # At this pace some calls are in flight at the pause, and others wait for their turn.
    with studying(*essays.study(8), *workers.where, "--rpm", 240) as study:
        wait_for(lambda: len(fake_openai.requests) >= 2)
        sleeper.send_signal(signal.SIGSTOP)
        workers.start(*essays.worker, OPENAI_API_KEY="relief", **LEASE)
        held.let_go.set()
        assert summary_of(study)["done"] == 8
    spent, written = callers(fake_openai), postgres.sql("SELECT * FROM records ORDER BY id")
    assert 2 <= spent["sleeper"] < 8

    sleeper.send_signal(signal.SIGCONT)
    workers.await_line(sleeper, "taken over")
    sleeper.send_signal(signal.SIGTERM)

    assert sleeper.wait(60) == 0
    assert callers(fake_openai) == spent
    assert postgres.sql("SELECT * FROM records ORDER BY id") == written
    assert postgres.sql("SELECT DISTINCT status FROM runs") == [("completed",)]


def test_sigterm_lets_runs_finish_and_takes_no_more(workers, essays, fake_openai):
    fake_openai.reply = held = Held()
    [leaving] = workers.start(*essays.worker, "--concurrency", 2, OPENAI_API_KEY="leaving", **LEASE)
    with studying(*essays.study(5), *workers.where) as study:
        wait_for(lambda: len(fake_openai.requests) == 2)
        leaving.send_signal(signal.SIGTERM)
        workers.await_line(leaving, "Draining")
        workers.start(*essays.worker, OPENAI_API_KEY="relief", **LEASE)
        held.let_go.set()

        assert leaving.wait(60) == 0
        assert summary_of(study)["done"] == 5
    assert callers(fake_openai) == {"leaving": 6, "relief": 9}
