"""Each study's input files, arguments and scripted replies, about as long as real ones."""

import json
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tests.camel.cast import Troupe
from tests.support.fake_openai import default_reply

PROSE = "They have lived by the harbour for many years and know its ways well. "
WORKING = "".join(f"Step {n}: {'so the total so far follows, ' * 5}\n\n" for n in range(1, 6))
CAMEL_ROUNDS = 4
ROLE_PLAY = 1 + 2 * CAMEL_ROUNDS + 1  # the specifier, the rounds and the done message
SAMPLES, REFINEMENTS = 8, 3
CHAIN = 2 + 3 * REFINEMENTS  # solver and judge, then reviewer, refiner and judge in each round


@dataclass(frozen=True)
class Case:
    arguments: Callable[[Path, int], list[Any]]
    """Writes the inputs for so many items in a folder, and gives the command's arguments."""
    reply: Callable[[dict[str, Any]], Any]
    calls: int
    """Model calls for each item."""
    depth: int
    """How many of them must wait for each other."""
    small: int
    concurrency: int
    waves: int = 3
    """Times `concurrency` items, when replies are slow."""
    latency_seconds: float = 1
    lead_in: int = 0
    """Calls in a row before any item can start."""


def written(path: Path, rows: Iterable[Any]) -> Path:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def generate(dataset: str) -> Callable[[Path, int], list[Any]]:
    def arguments(folder: Path, items: int) -> list[Any]:
        grid = f"{math.ceil(items / 16)}x4x4"
        return ["camel", "generate", dataset, "--grid", grid]

    return arguments


def compare(folder: Path, items: int) -> list[Any]:
    rows = ({"task": f"Make soup {n}", "assistant": "Chef", "user": "Host"} for n in range(items))
    return ["camel", "compare", written(folder / "tasks.jsonl", rows)]


def magicore(folder: Path, items: int) -> list[Any]:
    """Every question is hard in every round."""
    rows = ({"question": f"Sum {n}?", "answer": n} for n in range(items))
    options = ["--samples", SAMPLES, "--iterations", REFINEMENTS, "--gate", "always"]
    return ["magicore", "eval", written(folder / "questions.jsonl", rows), *options]


def magicore_reply(body: dict[str, Any]) -> str:
    if "response_format" in body:
        return default_reply(body)
    return f"{WORKING}\\boxed{{{body['seed']}}}"


def sotopia(folder: Path, items: int) -> list[Any]:
    files = {
        "agent_profiles": [
            {"agent_id": n, "first_name": f"Person{n}", "age": 40, "secret": PROSE}
            | {"public_info": PROSE * 2, "personality_and_values": PROSE * 3}
            for n in range(40)
        ],
        "environment_profiles": [
            {"env_id": n, "scenario": PROSE * 3, "relationship": n % 6}
            | {"agent_goals": [f"{PROSE}<extra_info>{PROSE * 4}</extra_info>"] * 2}
            for n in range(math.ceil(items / 5))
        ],
        "env_agent_combo_storages": [
            {"combo_id": n, "env_id": n // 5, "agent_ids": [n % 40, (n + 1) % 40]}
            for n in range(items)
        ],
    }
    for name, rows in files.items():
        written(folder / f"{name}.jsonl", rows)
    return ["sotopia", "bench", "--profiles", folder]


def sotopia_reply(body: dict[str, Any]) -> str:
    return default_reply(body).replace('"text"', json.dumps(PROSE * 3))


def kairos(folder: Path, items: int) -> list[Any]:
    rows = (
        {
            "question": f"Which of these statements about subject {n} does the evidence bear out?",
            "options": [f"Statement {k} on subject {n}, as long as a real one." for k in "wxyz"],
            "answer": 0,
        }
        for n in range(items)
    )
    return ["kairos", "eval", written(folder / "questions.jsonl", rows)]


TROUPE = Troupe(CAMEL_ROUNDS)
CASES = {
    "camel-generate": Case(
        generate("ai-society"), TROUPE, ROLE_PLAY, ROLE_PLAY, small=128, concurrency=64, lead_in=2
    ),
    # When paced, the topics take one wave of calls, the subtopics two and the problems six.
    "camel-math": Case(
        generate("math"), TROUPE, 1, 1, small=320, concurrency=16, waves=24, lead_in=1 + 2 + 6
    ),
    # After the role play come both answers at once, then the judge in both orders at once.
    "camel-compare": Case(compare, TROUPE, ROLE_PLAY + 4, ROLE_PLAY + 2, small=96, concurrency=64),
    "magicore": Case(magicore, magicore_reply, SAMPLES * CHAIN, CHAIN, small=10, concurrency=16),
    "sotopia": Case(
        sotopia, sotopia_reply, 21, 21, small=45, concurrency=150, latency_seconds=0.75
    ),
    # Eight samples at once, then the answer among peers.
    "kairos": Case(
        kairos,
        lambda _: "Answer: (A)",
        9,
        2,
        small=100,
        concurrency=50,
        waves=60,
        latency_seconds=0.5,
    ),
}
