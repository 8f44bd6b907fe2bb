import csv
import json
import sys
from datetime import date
from pathlib import Path
from statistics import mean

from support import g

cases = list(csv.DictReader(Path("cases.csv").read_text().splitlines()))
inputs = [{"messages": [case["question"]]} for case in cases]
states = g.compile().batch(inputs, {"max_concurrency": 16}, return_exceptions=True)
scores = {
    case["question"]: case["expected"].lower() in state["messages"][-1].text.lower()
    for case, state in zip(cases, states, strict=True)
    if not isinstance(state, Exception)
}
Path("nights").mkdir(exist_ok=True)
earlier = sorted(Path("nights").glob("*.json"))
before = json.loads(earlier[-1].read_text()) if earlier else scores
change = mean(scores[q] - before[q] for q in scores.keys() & before.keys())
Path(f"nights/{date.today()}.json").write_text(json.dumps(scores))
print(f"score {mean(scores.values()):.0%}, change {change:+.0%}, failed {len(cases) - len(scores)}")
sys.exit(len(scores) < len(cases) or mean(scores.values()) < 0.8)
