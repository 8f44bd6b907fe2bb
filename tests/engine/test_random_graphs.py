from collections import Counter

import pytest
from hypothesis import given, settings

from tests.support.graphs import leaves_no_task
from tests.support.random_graphs import Builder, interpret, programs, timings

pytestmark = pytest.mark.anyio


@settings(max_examples=150)
@given(programs(max_leaves=12), timings)
async def test_any_graph_at_any_timing_does_what_the_reference_interpreter_does(tree, delays):
    expected_calls = Counter()
    expected = interpret(tree, 7, expected_calls)
    builder = Builder(delays)

    async with leaves_no_task():
        result = await builder.flow(tree).run(7)

    assert result.output == expected
    assert builder.calls == expected_calls
    assert result.steps == expected_calls.total()
    assert set(builder.effects.values()) <= {1}
