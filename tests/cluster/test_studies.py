"""Studies on worker processes, through the command."""

import json
import signal
from datetime import timedelta

import pytest

from orchestrator import Usage
from orchestrator.cluster.allowances import open_allowance
from tests.magicore.test_magicore_commands import GOLD, Actor
from tests.support.fake_openai import default_reply
from tests.support.otlp import receiving
from tests.support.processes import COMMAND, run

pytestmark = pytest.mark.service


def test_a_study_gives_the_local_files_in_one_trace_and_the_key_stays_on_the_worker(
    workers, essays, fake_openai, postgres, tmp_path
):
    fake_openai.key, fake_openai.reply = "the-key", lambda body: "fine"
    local = run(*COMMAND, *essays.study(5, "local"), OPENAI_API_KEY="the-key")
    with receiving() as collector:
        tracing = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url}
        [worker] = workers.start(*essays.worker, OPENAI_API_KEY="the-key", **tracing)
        remote = run(*COMMAND, *essays.study(5), *workers.where, **tracing)
        worker.send_signal(signal.SIGTERM)
        assert worker.wait(60) == 0

    assert remote.returncode == local.returncode == 0, remote.stderr
    assert json.loads(remote.stdout) == json.loads(local.stdout)
    assert [item | {"run_id": ""} for item in essays.results()] == [
        item | {"run_id": ""} for item in essays.results("local")
    ]
    files = [{path.name for path in (tmp_path / out).iterdir()} for out in ("local", "out")]
    assert files[0] - {"journal.db"} == files[1]
    assert not postgres.sql("SELECT 1 FROM records WHERE position('the-key' IN body) > 0")

    spans = {span.span_id: span for span in collector.spans}
    calls = [span for span in collector.spans if span.name == "chat fake"]
    assert len(calls) == 15
    assert len({span.trace_id for span in collector.spans}) == 5
    for span in calls:
        while span.parent_span_id:
            span = spans[span.parent_span_id]
        assert span.name == "start evaluate essay"

    refused = run(*COMMAND, *essays.study(1, "other"), *workers.where[:2])
    assert (refused.returncode, "--journal" in refused.stderr) == (2, True)
    assert not (tmp_path / "other").exists()


def test_the_rate_and_the_budget_hold_for_all_workers_together(workers, essays, fake_openai):
    fake_openai.reply = lambda body: "fine"
    workers.start(*essays.worker, "--concurrency", 4, count=3)
    study = (*COMMAND, *essays.study(30), *workers.where, "--rpm", 1200)

    first = json.loads(run(*study, "--max-calls", 50).stdout)
    times = list(fake_openai.times)
    assert len(times) == first["usage"]["calls"] == 50
    assert "budget" in first["stopped"]
    assert len(fake_openai.connections) >= 3
    # At 20 a second. Each worker on its own would pass 60, and a busy machine only sends late.
    assert times[-1] - times[0] > 49 / 20 - 0.5

    second = json.loads(run(*study, "--max-calls", 90).stdout)
    assert (second["done"], len(fake_openai.requests)) == (30, 90)


@pytest.mark.anyio
async def test_pruning_drops_a_studys_allowance_with_its_last_run(
    cluster, workers, essays, fake_openai, postgres
):
    fake_openai.reply = lambda body: "fine"
    [worker] = workers.start(*essays.worker)
    study = (*COMMAND, *essays.study(3), *workers.where, "--concurrency", 1, "--max-calls")
    run(*study, 3 * 3 - 2)
    worker.send_signal(signal.SIGTERM)
    assert worker.wait(60) == 0
    await open_allowance(cluster.journal, "named", Usage(calls=1))

    async def kept_after(age):
        await cluster.journal.prune(older_than=age)
        return sorted(name for [name] in postgres.sql("SELECT name FROM allowances"))

    postgres.sql("UPDATE runs SET status = 'queued' WHERE status = 'stopped'")
    both = await kept_after(timedelta(0))
    assert len(both) == 2
    postgres.sql("UPDATE runs SET status = 'stopped', updated = 0")
    assert await kept_after(timedelta(days=1)) == both
    assert not await cluster.journal.runs()
    assert await kept_after(timedelta(0)) == ["named"]

    workers.start(*essays.worker)
    run(*study, 3 * 2 + 1)  # the two items that are done still count
    assert len(fake_openai.requests) == 3 * 3 - 2 + 1


def test_a_worker_with_a_bad_key_or_another_model_halts_the_study(workers, essays, fake_openai):
    fake_openai.key = "the-key"
    workers.start(*essays.worker, OPENAI_API_KEY="a-wrong-key")

    bad_key = run(*COMMAND, *essays.study(200), *workers.where, "--concurrency", 2)
    other = run(*COMMAND, *essays.study(200, "other"), *workers.where, "--max-tokens", 5)

    assert bad_key.returncode == other.returncode == 1
    assert "OPENAI_API_KEY" in bad_key.stderr
    assert "a-wrong-key" not in bad_key.stderr
    assert len(fake_openai.requests) < 10
    assert "--max-tokens 5, but the worker has None" in other.stderr


def test_each_built_in_system_gives_its_local_summary_on_a_worker(workers, fake_openai, tmp_path):
    rows = [{"question": f"Q-{name}", "gold_answer": gold} for name, gold in GOLD.items()]
    (tmp_path / "q.json").write_text(json.dumps(rows))
    studies = {
        "camel generate ai-society --grid 1x1x1 --max-messages 2": lambda: lambda body: "1. Cook",
        "magicore eval q.json --samples 4": Actor,
        "sotopia bench --limit 1": lambda: default_reply,
        "kairos eval --limit 2": lambda: lambda body: "(A)",
    }
    workers.start(*(words.split()[0] for words in studies))

    def summary(words, *more):
        fake_openai.reply = studies[words]()
        options = ("--model", f"openai:fake@{fake_openai.url}", "--json", *more)
        study = run(*COMMAND, *words.split(), *options, cwd=tmp_path)
        assert study.returncode == 0, study.stderr + study.stdout
        return json.loads(study.stdout)

    for words in studies:
        remote = summary(words, *workers.where)
        assert remote["done"] > 0
        assert remote == summary(words, "--out", words.split()[0])
