"""Generated sets as the domains of a progressive fine-tuning, each with tasks held out."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import NamedTuple

from orchestrator import InputError
from orchestrator.graphs.camel.exports import CHAT_FILE
from orchestrator.graphs.study import read_results
from orchestrator.graphs.training import Row, read_chats, wording

TEST_TASKS = {"ai-society": 20, "code": 20, "math": 20, "science": 60}
"""The paper's order of the domains, and how many questions it tests in each."""


class Example(NamedTuple):
    task: str
    keys: frozenset[str]
    """The wordings of its task, and of the idea that the task was specified from."""
    row: Row


@dataclass(frozen=True)
class Domain:
    name: str
    train: list[Row]
    test: list[Example]


def read_domains(folders: Sequence[Path], held_out: int | None, seed: int) -> list[Domain]:
    """The domains in the paper's order. No held-out task is trained on, in any domain."""
    examples: dict[str, list[Example]] = defaultdict(list)
    for folder in dict.fromkeys(folder.expanduser().resolve() for folder in folders):
        examples[_dataset(folder)] += _examples(folder)
    if not examples:
        raise InputError("name at least one folder that `camel generate` has written")
    tests = {name: _held_out(name, examples[name], held_out, seed) for name in examples}
    tested = {key for test in tests.values() for example in test for key in example.keys}
    domains = []
    for name in filter(examples.__contains__, TEST_TASKS):
        train = [example.row for example in examples[name] if example.keys.isdisjoint(tested)]
        if not train:
            raise InputError(
                f"{name} has nothing left to train on once {len(tests[name]):,} of its tasks are "
                "held out; generate more, or lower --held-out"
            )
        domains.append(Domain(name, train, tests[name]))
    return domains


def _dataset(folder: Path) -> str:
    try:
        about = json.loads((folder / "study.json").read_bytes())
    except (OSError, ValueError):
        about = {}
    if about.get("study") != "camel generate":
        raise InputError(f"{folder} is not a folder that `camel generate` has written")
    if not (folder / CHAT_FILE).is_file() or not (folder / CHAT_FILE).stat().st_size:
        raise InputError(f"{folder} has no examples in {CHAT_FILE}; finish it, or --drop less")
    return str(about["settings"]["dataset"])


def _examples(folder: Path) -> Iterator[Example]:
    names = ("specified_task", "original_task", "message_1")
    tasks = {
        item.id: [item.output[name] for name in names if name in item.output]
        for item in read_results(folder).done()
    }
    for row in read_chats(folder / CHAT_FILE):
        asked = tasks.get(row["id"]) or [row["messages"][0]["content"]]
        yield Example(asked[0], frozenset(map(wording, asked)), row)


def _held_out(name: str, examples: list[Example], count: int | None, seed: int) -> list[Example]:
    distinct = {wording(example.task): example for example in examples}
    count = count or min(TEST_TASKS[name], max(1, len(distinct) // 4))
    drawn = Random(f"{seed} {name}").sample(sorted(distinct), min(count, len(distinct)))
    return [distinct[task] for task in drawn]
