"""Evaluate a flow each night, against the night before.

The first night is the baseline. Running the script twice in one night resumes that night's study.
From a shell, the same is:

    orchestrator run examples/nightly_evaluation.py:flow --inputs cases.csv \
        --score examples/nightly_evaluation.py:grade --out nights/TODAY --baseline nights/YESTERDAY

Add `--fail-under right=0.8` to fail a CI job when the score drops.
"""

from datetime import date
from pathlib import Path

from orchestrator import END, START, Graph
from orchestrator.graphs.study import evaluate_sync, print_summary
from orchestrator.nodes import Agent, Chat, model

CASES = [
    {"id": "france", "input": "What is the capital of France?", "expected": "Paris"},
    {"id": "japan", "input": "What is the capital of Japan?", "expected": "Tokyo"},
    {"id": "kenya", "input": "What is the capital of Kenya?", "expected": "Nairobi"},
    {"id": "peru", "input": "What is the capital of Peru?", "expected": "Lima"},
]

graph = Graph("capitals")
graph.path(START, Agent("guide", model(max_tokens=60), "Answer in one short sentence."), END)
flow = graph.build()


def grade(row: dict[str, str], chat: Chat) -> dict[str, float]:
    reply = chat.last.text
    return {"right": row["expected"].lower() in reply.lower(), "words": len(reply.split())}


if __name__ == "__main__":
    tonight = Path("nights", date.today().isoformat())
    earlier = {summary.parent for summary in Path("nights").glob("*/summary.json")} - {tonight}
    summary = evaluate_sync(
        flow, CASES, score=grade, out=tonight, baseline=max(earlier, default=None)
    )
    print_summary(summary)
    raise SystemExit(summary.exit_code)
