"""What is particular to a journal in a SQLite file."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from orchestrator import InputError, JournalError, open_journal
from tests.journal.format_1 import Ticket, flow
from tests.support.graphs import add_one, line

pytestmark = pytest.mark.anyio


async def test_a_journal_of_format_1_opens_whole(tmp_path):
    journal = shutil.copy(Path(__file__).with_name("fixtures") / "format-1.db", tmp_path)

    async with open_journal(journal) as opened:
        [question] = (await opened.read("waiting")).questions
    done = await flow.replay("done", journal=journal)
    resumed = await flow.resume("waiting", journal=journal, answers={question.id: True})

    assert done.output.last.data == Ticket(number=2, prices=(2, 3))
    assert [message.text[:6] for message in resumed.output] == [
        "First ",
        "closed",
        "Second",
        "closed",
    ]
    assert resumed.usage.tokens == 40


async def test_other_files_are_refused_and_left_as_they_were(tmp_path):
    text, other, newer = (tmp_path / name for name in ("notes.txt", "other.db", "newer.db"))
    text.write_text("my notes\n" * 100)
    await line(add_one).run(0, journal=newer)
    for path, statement in ((other, "CREATE TABLE mine (a)"), (newer, "PRAGMA user_version = 99")):
        with closing(sqlite3.connect(path)) as db:
            db.execute(statement)

    for path, problem in (
        (text, "is not a journal"),
        (other, "is not a journal"),
        (newer, "format 99"),
    ):
        before = path.read_bytes()
        with pytest.raises(JournalError, match=problem):
            await line(add_one).run(0, journal=path)
        assert path.read_bytes() == before
    with pytest.raises(JournalError, match="no journal at"):
        await line(add_one).resume("r", journal=tmp_path / "typo.db")
    with pytest.raises(InputError, match="not mysql://"):
        await line(add_one).run(0, journal="mysql://user:secret@127.0.0.1/db")
    assert {path.name for path in tmp_path.iterdir()} == {"notes.txt", "other.db", "newer.db"}


FULL_DISK = """
import resource, signal, sys, anyio
from orchestrator import RunError, open_journal
from tests.support.graphs import loop, step

log = []
write = step("write", lambda text: str(int(text[:2]) + 1) * 20000, log)
flow = loop(write, done=lambda text: text[:2] == "40")

async def main():
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    async with open_journal(sys.argv[1]) as journal:
        resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, resource.RLIM_INFINITY))
        try:
            await flow.run("10", journal=journal, run_id="r")
        except RunError as error:
            print(error)
        resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        print((await flow.resume("r", journal=journal)).steps, len(log))

anyio.run(main)
"""


def test_a_full_disk_fails_the_run_and_the_journal_stays_usable(tmp_path):
    command = [sys.executable, "-c", FULL_DISK, tmp_path / "runs.db"]

    output = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)

    failure, counts = output.splitlines()
    assert "node 'write' failed: its work cannot be saved" in failure
    assert "full" in failure
    assert counts == "30 31"


async def test_an_owner_in_another_process_is_respected_until_it_dies(tmp_path):
    journal = tmp_path / "runs.db"
    holding = (
        "import sys; from tests.support.graphs import line, step\n"
        "flow = line(step('add_one', lambda _: input('ready')))\n"
        "flow.run_sync(0, journal=sys.argv[1], run_id='r')"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": Path(__file__).parents[2]}
    with subprocess.Popen([sys.executable, "-c", holding, journal], **pipes) as owner:
        assert owner.stdout.read(5) == b"ready"
        with pytest.raises(JournalError, match="still running"):
            await line(add_one).resume("r", journal=journal)
        owner.kill()

    assert (await line(add_one).resume("r", journal=journal)).output == 1
    assert [path.name for path in tmp_path.iterdir()] == ["runs.db"]
