"""Two agents argue a motion for two rounds, and a judge gives a typed verdict.

    python examples/debate.py "Cities should ban cars from their centres."

ORCHESTRATOR_MODEL chooses the model; without it, a small one runs in this process.
"""

import sys
from typing import Literal

from pydantic import BaseModel, Field

from orchestrator.nodes import Agent, debate, model


class Verdict(BaseModel):
    reason: str = Field(max_length=300)
    winner: Literal["pro", "con"]


llm = model(max_tokens=200)
flow = debate(
    [
        # A speech that runs over its time is kept, and marked as cut off.
        Agent("pro", llm, "Argue for the motion, in two sentences.", keep_flagged=True),
        Agent("con", llm, "Argue against the motion, in two sentences.", keep_flagged=True),
    ],
    judge=Agent("judge", llm, "Say who argued better, in one sentence.", output=Verdict),
    rounds=2,
)

if __name__ == "__main__":
    result = flow.run_sync(" ".join(sys.argv[1:]) or "Cities should ban cars from their centres.")
    verdict: Verdict = result.output.last.data
    print(result.output.previous)
    print(f"\n{verdict.winner} wins: {verdict.reason}\n({result.usage.tokens} tokens)")
