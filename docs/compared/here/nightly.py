import sys
from datetime import date

from support import flow

from orchestrator.graphs.study import evaluate_sync, print_summary
from orchestrator.nodes import Chat


def grade(row: dict[str, str], chat: Chat) -> bool:
    return row["expected"].lower() in chat.last.text.lower()


out = f"nights/{date.today()}"
summary = evaluate_sync(flow, "cases.csv", score=grade, out=out, baseline="nights", fail_under=0.8)
print_summary(summary)
sys.exit(summary.exit_code)
