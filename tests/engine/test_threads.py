import threading

import anyio
import pytest

from orchestrator import each, node, parallel
from tests.support.graphs import line

pytestmark = pytest.mark.anyio


@pytest.fixture
async def one_thread():
    limiter = anyio.to_thread.current_default_thread_limiter()
    before, limiter.total_tokens = limiter.total_tokens, 1
    yield limiter
    limiter.total_tokens = before


async def test_threads_that_hang_do_not_starve_later_nodes(one_thread):
    released = threading.Event()
    hanging = node(lambda item: released.wait(), name="hang", timeout=0.01)
    flow = line(each(hanging, errors="collect"), len)
    try:
        with anyio.fail_after(10):
            assert (await flow.run([1, 2, 3])).output == 3
    finally:
        released.set()


async def test_waiting_for_a_thread_does_not_count_towards_a_timeout(one_thread):
    async def hog(message):
        await anyio.sleep(0.6)
        one_thread.release_on_behalf_of("hog")

    one_thread.acquire_on_behalf_of_nowait("hog")
    result = await line(parallel(hog, node(len, timeout=0.5))).run("abc")

    assert result.output == (None, 3)
