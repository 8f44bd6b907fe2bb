import json
import re

import anyio
import pytest

from benchmarks.magicore_simulation import gain, simulate
from orchestrator import Calls, RunError
from orchestrator.errors import InputError
from orchestrator.graphs.magicore import (
    Attempt,
    Calibration,
    Problem,
    Roles,
    Settings,
    build_magicore,
    build_self_refine,
    majority_vote,
    self_refined,
)
from orchestrator.graphs.magicore.methods import grade_all, grade_self_refine
from orchestrator.nodes import Reply, Scorer, SolutionScore
from orchestrator.nodes.models import AuthError, ModelError
from orchestrator.nodes.testing import ScriptedModel

pytestmark = pytest.mark.anyio

USUAL = Calibration(mean=1, std=0.4)


def says(answer, outcome=0.5, process=0.5):
    """A solution that tells `Told` its own scores."""
    ending = "I give up" if answer is None else f"\\boxed{{{answer}}}"
    return f"Step 1: o={outcome} p={process}\n\nStep 2: {ending}"


class Told(Scorer):
    def __init__(self):
        super().__init__("told")
        self.seen = []

    async def rate(self, question, solution, steps):
        self.seen.append(solution)
        outcome, process = map(float, re.search(r"o=(\S+) p=(\S+)", solution).groups())
        return SolutionScore(outcome, (process, 1.0), tokens=10)


# fmt: off
A = [says(*c) for c in [(12, .4, .1), (12, .3, .2), (18, .7, .6), (20, .5, .15), (7, .2, .05),
                        (None, .9, .9)]]
B = [says(*c) for c in [(18, .8, .7), (18, .75, .5), (18, .6, .4), (20, .45, .2), (12, .1, .05),
                        (None, .95, .9)]]
# fmt: on


class Cast:
    def __init__(self, solutions, rewrites=(), reviews="Check step 1.", **settings):
        self.solver, self.reviewer = ScriptedModel(solutions), ScriptedModel(reviews)
        self.refiner, self.scorer = ScriptedModel(rewrites), Told()
        self.roles = Roles(
            self.solver,
            orm=self.scorer,
            prm=self.scorer,
            reviewer=self.reviewer,
            refiner=self.refiner,
            settings=Settings(**{"samples": 6, **settings}),
        )
        self.flow = build_magicore(self.roles)

    async def solve(self, task="What is it?", **options):
        return (await self.flow.run(task, **options)).output


async def test_a_hard_question_is_refined_until_it_is_easy():
    cast = Cast(A, B)
    solved = await cast.solve(Attempt(Problem("What is it?"), USUAL))
    assert (solved.answer, solved.stop, solved.rounds) == ("18", "easy", 1)
    assert solved.weights == {"18": 5.05, "20": 1.3}
    assert [gate.hard for gate in solved.attempt.gates] == [True, False]
    assert (solved.best.round, solved.best.feedback) == (1, "Check step 1.")
    assert len(cast.scorer.seen) == 12
    assert [len(m.requests) for m in (cast.solver, cast.reviewer, cast.refiner)] == [6, 6, 6]


async def test_an_easy_question_goes_straight_to_the_vote():
    cast = Cast([says("0.5"), says(r"\frac12"), says("1/2", 0.1), says(3, 0.9, 0.9)], samples=4)
    solved = await cast.solve()
    assert (solved.rounds, list(solved.weights.values())) == (0, [2.6, 1.8])
    assert not cast.reviewer.requests


async def test_with_no_iterations_it_is_the_weighted_vote():
    solved = await Cast(A, iterations=0).solve()
    assert (solved.answer, solved.stop, solved.rounds) == ("18", "round limit", 0)


async def test_the_merged_pool_is_what_the_next_round_reviews():
    rewrites = [says(5, 0.9, 0.9), says(6, 0, 0), says(7, 0, 0), says(7, 0, 0)]
    cast = Cast([says(1, 0.7), says(2, 0.1)], rewrites, samples=2, iterations=2, gate="always")
    solved = await cast.solve()
    reviewed = {re.search(r"boxed\{(\d)", r.text)[1] for r in cast.reviewer.requests[2:]}
    assert (reviewed, solved.answer, solved.stop) == ({"1", "5"}, "5", "round limit")


async def test_prompts_show_step_scores_and_keep_latex_as_it_is():
    question = r"Find \frac{{x}}{2} {% if 1 %}"
    echo = says(4).replace("\n\n", " [score 3/10]\n\n")
    cast = Cast([says(3, 0.5, 0.25)], [echo], samples=1, iterations=1, gate="always")
    solved = await cast.solve(question)
    review, rewrite = cast.reviewer.requests[0].text, cast.refiner.requests[0].text
    for prompt in (review, rewrite):
        assert question in prompt
        assert "p=0.25 [score 3/10]\n\nStep 2: \\boxed{3} [score 10/10]" in prompt
    assert "Check step 1." in rewrite
    assert solved.attempt.chains[1].text == says(4)


async def test_each_call_has_the_papers_sampling_and_its_own_seed():
    first, again = Cast(A, B), Cast(A, B)
    await first.solve()
    await again.solve()
    requests = first.solver.requests + first.reviewer.requests + first.refiner.requests
    assert len({request.settings["seed"] for request in requests}) == 18
    assert {(r.settings["temperature"], r.settings["top_p"], r.max_tokens) for r in requests} == {
        (0.8, 0.95, 1000)
    }
    seeds = [{r.settings["seed"] for r in cast.solver.requests} for cast in (first, again)]
    assert seeds[0] == seeds[1]


async def test_samples_overlap_and_are_scored_while_others_are_still_written():
    scored, calls = anyio.Event(), []

    async def solver(turns):
        calls.append(turns)
        if len(calls) == 1:
            await scored.wait()
        return says(1)

    class Signalling(Told):
        async def rate(self, *args):
            scored.set()
            return await super().rate(*args)

    roles = Roles(ScriptedModel(solver), orm=Signalling(), prm=None, settings=Settings(samples=2))
    with anyio.fail_after(30):
        solved = (await build_magicore(roles).run("?")).output
    assert [(c.id, c.process, c.reward) for c in solved.attempt.chains] == [
        ("0.0", None, 0.5),
        ("0.1", None, 0.5),
    ]


async def test_failed_calls_drop_their_chain_and_leave_the_parent():
    solutions = [says(1), ModelError("down"), says(2, outcome=7), ""]
    cast = Cast(
        solutions, reviews=[Reply(""), ModelError("down")], samples=4, iterations=1, gate="always"
    )
    solved = await cast.solve()
    assert solved.answer == "1"
    assert sorted(chain.reward for chain in solved.attempt.voters) == [0, 1]
    assert [lost.round for lost in solved.attempt.dropped] == [0, 0, 1, 1]
    assert "" not in cast.scorer.seen
    spent = grade_all(solved, "1")["magicore"]
    assert (spent.samples, spent.calls) == (6, 8)


async def test_an_answer_that_the_cap_may_have_cut_does_not_vote():
    cut = Reply("o=1 p=1\nThe answer is 12", finish="length")
    assert (await Cast([cut], samples=1, iterations=0).solve()).answer is None


async def test_no_chain_at_all_fails_the_run_and_a_resume_draws_again(tmp_path):
    journal = str(tmp_path / "runs.db")
    with pytest.raises(RunError, match=r"no sample could be drawn.*down"):
        await Cast(lambda turns: ModelError("down")).solve(journal=journal, run_id="r")
    resumed = await Cast(A, B).flow.resume("r", journal=journal)
    assert resumed.output.answer == "18"


async def test_a_bad_key_is_not_taken_for_a_dropped_chain():
    with pytest.raises(RunError, match="bad key"):
        await Cast(A, reviews=lambda turns: AuthError("bad key")).solve()


async def test_a_stopped_run_resumes_and_replays_with_no_call_repeated(tmp_path):
    cast, journal = Cast(A, B), str(tmp_path / "runs.db")
    task = Attempt(Problem("What is it?"), USUAL)
    stopped = await cast.flow.run(task, journal=journal, run_id="r", until=Calls(6))
    assert (stopped.stop.kind, stopped.last.gates[-1].answer) == ("stopped", "18")
    done = await cast.flow.resume("r", journal=journal, until=Calls(100))
    assert (done.output.weights, done.usage.calls) == ({"18": 5.05, "20": 1.3}, 18)
    offline = Cast([], [], [])
    assert (await offline.flow.replay("r", journal=journal)).output == done.output
    assert (len(cast.scorer.seen), offline.scorer.seen) == (12, [])


async def test_fair_counting_at_the_papers_size():
    spent = []
    for rounds in (0, 0, 0, 1, 3):
        cast = Cast(says(1), says(1), samples=40, iterations=rounds, gate="always")
        result = await cast.flow.run("?")
        methods = grade_all(result.output, "1")
        spent.append(methods["magicore"])
        assert spent[-1].calls == result.usage.calls
        assert spent[-1].input_tokens + spent[-1].output_tokens == result.usage.tokens
    assert sum(graded.samples for graded in spent) / 5 == 72
    assert sum(graded.calls for graded in spent) / 5 == 104
    counts = {name: (g.samples, g.scorer_calls) for name, g in methods.items()}
    assert counts == {
        "single": (1, 0),
        "self_consistency": (40, 0),
        "best_of_k": (40, 40),
        "weighted_self_consistency": (40, 40),
        "magicore": (160, 160),
    }


async def test_self_refine_sees_no_scores_and_keeps_the_last_answer_found():
    cast = Cast([says(1)], [says(2), says(3), says(None)], samples=1, iterations=3)
    first = (await cast.solve()).attempt
    refined = (await build_self_refine(cast.roles).run(first)).output
    assert self_refined(refined).answer == "3"
    assert not any("score" in request.text for request in cast.reviewer.requests)
    assert r"\boxed{3}" in cast.reviewer.requests[-1].text
    spent = grade_self_refine(refined, "3")["self_refine"]
    assert (spent.right, spent.samples, spent.calls, spent.scorer_calls) == (True, 4, 7, 0)


async def test_a_folder_replaces_prompts_and_a_faulty_one_is_refused_at_once(tmp_path):
    (tmp_path / "solver.jinja").write_text("Löse: {{ question }}", encoding="utf-8")
    cast = Cast(A, iterations=0, prompts=str(tmp_path))
    await cast.solve("1+1")
    assert cast.solver.requests[0].text == "Löse: 1+1"
    assert cast.roles.fingerprint() != Cast(A).roles.fingerprint()
    (tmp_path / "reviewer.jinja").write_text("{{ gold }}")
    with pytest.raises(InputError, match="gold"):
        Cast(A, prompts=str(tmp_path))


def test_real_solutions_replayed_through_the_graph_vote_as_published(shared_data):
    """The scorer reads the published verdicts, so this tests the wiring and not accuracy."""
    lines = (shared_data / "math/gsm8k_model_solutions.jsonl").read_text("utf-8").splitlines()
    for row in map(json.loads, lines[:60]):
        verdicts = {v["solution"]: v["is_correct"] for v in row.values() if isinstance(v, dict)}

        class Published(Scorer):
            async def rate(self, question, solution, steps, verdicts=verdicts):
                return SolutionScore(outcome=float(verdicts[solution]))

        settings = Settings(samples=len(verdicts), iterations=0)
        roles = Roles(ScriptedModel(verdicts), orm=Published("p"), prm=None, settings=settings)
        solved = build_magicore(roles).run_sync(Problem(row["question"], "number")).output
        methods = grade_all(solved, row["ground_truth"].rpartition("A: ")[2])
        assert methods["magicore"].right == any(verdicts.values())
        assert (
            methods["self_consistency"].right == verdicts[majority_vote(solved.attempt.chains).text]
        )


def test_in_a_simulation_noisy_scorers_beat_self_consistency():
    rights = anyio.run(simulate, 1.0)
    assert gain(rights, "self_consistency").low > 0.1
    assert gain(rights, "weighted_self_consistency").low > 0


def test_in_a_simulation_the_gain_vanishes_with_pure_noise():
    found = gain(anyio.run(simulate, 0.0), "self_consistency")
    assert found.low < 0 < found.high < 0.1
