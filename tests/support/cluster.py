"""Worker processes, and servers that can be restarted with their data, for tests and benchmarks."""

import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.support.processes import COMMAND, environment
from tests.support.services import HOME, free_port, postgres_server, temporal_server


def wait_for(condition, seconds=120):
    """Poll for something that another process does."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.02)
    return found


class Restartable:
    def __init__(self, serve):
        self._serve, self._running = serve, ExitStack()

    def __enter__(self):
        self.address = self._running.enter_context(self._serve())
        return self

    def __exit__(self, *exception):
        self._running.close()

    def restart(self):
        self._running.close()
        self.__enter__()


@contextmanager
def own_servers():
    """A Postgres and a Temporal that nothing else uses."""
    port, other_port = free_port(), free_port()
    data = HOME / "postgres" / f"data-{port}"
    with ExitStack() as stack:
        database = Path(stack.enter_context(tempfile.TemporaryDirectory()), "temporal.db")
        stack.callback(shutil.rmtree, data, ignore_errors=True)
        stack.callback(data.with_suffix(".lock").unlink, missing_ok=True)
        postgres = Restartable(lambda: postgres_server(port, PG_KEEP="1"))
        temporal = Restartable(lambda: temporal_server(other_port, TEMPORAL_DB=str(database)))
        yield stack.enter_context(postgres), stack.enter_context(temporal)


class Workers:
    """Starts `orchestrator worker` processes, and kills those that are left at the block's end."""

    def __init__(self, temporal, journal, queue, folder):
        self.where = ["--temporal", temporal, "--journal", journal, "--queue", queue]
        self.journal = journal
        self._folder, self._logs = Path(folder), {}

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for process in self._logs:
            process.send_signal(signal.SIGKILL)
            process.wait()

    def start(self, *arguments, count=1, wait=True, **variables):
        started = []
        for _ in range(count):
            log = self._folder / f"worker-{len(self._logs)}.log"
            with log.open("w") as output:
                started.append(
                    subprocess.Popen(
                        [*COMMAND, "worker", *map(str, arguments), *self.where],
                        env=environment(**variables),
                        stdin=subprocess.DEVNULL,
                        stdout=output,
                        stderr=output,
                    )
                )
            self._logs[started[-1]] = log
        for process in started if wait else ():
            self.await_line(process, "Ready")
        return started

    def log(self, process):
        return self._logs[process].read_text()

    def await_line(self, process, text):
        wait_for(lambda: text in self.log(process) or process.poll() is not None)
        assert text in self.log(process), self.log(process)
