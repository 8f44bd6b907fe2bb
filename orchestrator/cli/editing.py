"""Making a fork, and its edited message from what a person types."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, get_args

from orchestrator import Flow, Journal, Signal, Steps, StoredRun, StoredStep, Trail
from orchestrator.cli.loading import convert, parse_json
from orchestrator.errors import InputError

UNKNOWN: Any = object()


async def start_fork(
    flow: Flow[Any, Any],
    journal: Journal,
    source: StoredRun,
    step: StoredStep,
    text: str | None,
    run_id: str | None,
) -> str:
    """Store the fork without taking a step, so that it can be played as any stored run is."""
    stop = Signal("the fork has not started")
    stop.set()
    where: dict[str, Any] = {"at": step.index, "journal": journal}
    if text is not None:
        received = UNKNOWN
        if _gets_latest_output(source, step):
            # Only the engine can rebuild the stored message with its classes.
            probe = await flow.fork(source.info.run_id, until=Steps(0), **where)
            await journal.delete(probe.run_id)
            received = probe.last
        where["message"] = _edited(text, received, _accepts(flow, step.node))
    return (await flow.fork(source.info.run_id, run_id=run_id, until=stop, **where)).run_id


def _gets_latest_output(run: StoredRun, step: StoredStep) -> bool:
    """Whether the step's message is surely the top graph's latest output before it."""
    earlier = [other for other in run.steps[: step.index] if other.parent is None]
    sent = [targets for _, targets in run.routes] + [other.targets for other in earlier]
    waiting = sum(step.node in targets for targets in sent)
    waiting -= sum(other.node == step.node for other in earlier)
    latest = not earlier or list(earlier[-1].targets).count(step.node) == 1
    return step.parent is None and waiting == 1 and latest


def _accepts(flow: Flow[Any, Any], name: str) -> Any:
    def within(node: Any) -> Iterator[Any]:
        yield from node.parts
        for part in node.parts:
            yield from within(part)

    return next((node.accepts for node in within(flow) if node.name == name), Any)


def _edited(text: str, received: Any, accepts: Any) -> Any:
    kinds = (type(received), *(get_args(accepts) or [accepts]))
    chats = [kind for kind in kinds if isinstance(kind, type) and issubclass(kind, Trail)]
    if not chats or isinstance(received, str):
        guess = accepts is Any and received is not UNKNOWN
        return convert(text, type(received) if guess else accepts)
    if re.match(r"\s*\[\s*\{", text):
        return convert(parse_json(text), chats[0])
    last: Any = received.last if isinstance(received, Trail) else None
    if not hasattr(last, "text"):
        raise InputError(
            "the journal does not say which chat this step got, so give --message the whole chat: "
            "edit the JSON that `orchestrator show RUN --step N --json` prints as `output`"
        )
    return received.of([*received[:-1], replace(last, text=text)])
