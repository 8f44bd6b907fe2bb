"""Reading a supervisor's events as a client would."""

import json


async def read(subscription, until=None):
    """Pairs of id and event, to the end or up to the first for which `until` holds."""
    seen = []
    async for delivery in subscription:
        event = json.loads(delivery.data)
        seen.append((delivery.id, event))
        if until is not None and until(event):
            break
    return seen


async def everything(supervisor, run_id, **options):
    return await read(await supervisor.events(run_id, **options))


def is_a(kind, /, **fields):
    return lambda event: event["type"] == kind and fields.items() <= event.items()


def of_type(seen, kind):
    return [event for _, event in seen if event["type"] == kind]


def texts(seen):
    """What each node has said, as a client that obeys `restart` shows it."""
    said = {}
    for event in of_type(seen, "text_delta"):
        before = "" if event["restart"] else said.get(event["node"], "")
        said[event["node"]] = before + event["text"]
    return said


def expand(value, trails):
    """A message with its trails made whole, from those in `trails`, which it adds to."""
    if isinstance(value, list):
        return [expand(item, trails) for item in value]
    if not isinstance(value, dict):
        return value
    if "$trail" not in value:
        return {key: expand(item, trails) for key, item in value.items()}
    before = [] if value["after"] is None else trails[value["after"]]
    assert len(before) == value["start"]
    whole = trails[value["$trail"]] = before + expand(value["items"], trails)
    return whole
