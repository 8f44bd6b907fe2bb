"""A SIMULATION of MAgICoRe: it checks the method's logic, and says nothing of any real model.

The real graph runs on a simulated solver that slips at random steps. The scorers see each step's
truth through noise. The reviewer knows nothing but the scores in its prompt, and the refiner
redoes the steps that it names, as likely to slip as the first time. So any gain has to come from
the scores, and it must vanish when they are pure noise.
"""

import argparse
import random
import re
from collections import defaultdict

import anyio

from orchestrator.graphs.magicore import Attempt, Roles, Settings, build_magicore, calibrate
from orchestrator.graphs.magicore.methods import grade_all
from orchestrator.graphs.study import mean
from orchestrator.nodes import Model, Reply, Scorer, SolutionScore
from orchestrator.nodes.scorers import sigmoid

STEPS = 5
GOLD = "0"


class SimulatedModel(Model):
    """A solution is a line for each step. Its answer is 0, or is set by the slips that it holds."""

    async def generate(self, request, on_text):
        prompt, draw = request.text, random.Random(request.settings["seed"])
        if prompt.startswith("Review"):
            tags = re.findall(r"Step (\d): [^\[]*\[score (\d+)/10\]", prompt, re.DOTALL)
            return Reply("Redo: " + " ".join(step for step, tag in tags if int(tag) < 6))
        slip_rate = float(re.search(r"slip rate ([\d.]+)", prompt)[1])
        slips = [draw.randint(1, 3) * (draw.random() < slip_rate) for _ in range(STEPS)]
        if prompt.startswith("Rewrite"):
            redo = re.search(r"Redo:(.*)", prompt)[1].split()
            before = re.findall(r"Step (\d): slip=(\d)", prompt)
            slips = [
                new if n in redo else int(old) for new, (n, old) in zip(slips, before, strict=True)
            ]
        lines = [f"Step {number}: slip={slip}" for number, slip in enumerate(slips, start=1)]
        lines[0] += f" (wording {draw.getrandbits(32)})"  # so each chain gets noise of its own
        # Wrong answers collide, as real ones do: different slips can lead to the same number.
        return Reply("\n\n".join(lines) + f" \\boxed{{{sum(slips)}}}")


class NoisyScorer(Scorer):
    """A logit is +`signal` for what is right and -`signal` for what is wrong, plus unit noise."""

    def __init__(self, signal, seed):
        super().__init__("simulated")
        self.signal, self.seed = signal, seed

    async def rate(self, question, solution, steps):
        draw = random.Random(f"{self.seed} {question} {solution}")

        def noisy(right):
            return sigmoid((self.signal if right else -self.signal) + draw.gauss(0, 1))

        sound = ["slip=0" in step for step in steps]
        return SolutionScore(noisy(all(sound)), tuple(map(noisy, sound)))


async def simulate(signal, *, questions=300, samples=8, iterations=3, seed=1):
    """For each method, whether it was right on each question."""
    draw, scorer = random.Random(seed), NoisyScorer(signal, seed)
    asked = [f"Question {n}, slip rate {draw.uniform(0.05, 0.5):.2f}" for n in range(questions)]

    async def run(inputs, iterations):
        settings = Settings(samples=samples, iterations=iterations, seed=seed)
        roles = Roles(SimulatedModel("simulated"), orm=scorer, prm=scorer, settings=settings)
        flow = build_magicore(roles)
        return [(await flow.run(message)).output for message in inputs]

    first = [solved.attempt for solved in await run(asked, 0)]
    calibration = calibrate([chain.reward for chain in attempt.chains] for attempt in first)
    rights = defaultdict(list)
    for solved in await run([Attempt(a.problem, calibration, a.chains) for a in first], iterations):
        for method, graded in grade_all(solved, GOLD).items():
            rights[method].append(graded.right)
    return rights


def gain(rights, over):
    """MAgICoRe's accuracy less that of another method, with the interval of paired differences."""
    return mean(
        ours - theirs for ours, theirs in zip(rights["magicore"], rights[over], strict=True)
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--questions", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    options = vars(parser.parse_args())
    print(f"SIMULATION, not a real model: {options['questions']} questions, 8 samples, 3 rounds")
    for label, signal, target in (("noisy", 1.0, "above 0"), ("pure-noise", 0.0, "none")):
        rights = anyio.run(lambda signal=signal: simulate(signal, **options))
        print(f"\nWith {label} scorers")
        for method, verdicts in rights.items():
            print(f"  {method:<27}{sum(verdicts) / len(verdicts):6.1%}")
        found = gain(rights, "self_consistency")
        interval = f"{found.low:+.1%} to {found.high:+.1%}"
        print(f"  gain over self-consistency {found.value:+.1%} ({interval}); target: {target}")


if __name__ == "__main__":
    main()
