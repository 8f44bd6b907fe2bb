"""Whole studies of subjects whose metrics can be worked out on paper."""

import json

import pytest

from orchestrator.errors import InputError
from orchestrator.graphs.kairos import eval_study
from orchestrator.graphs.study import StudyOptions, read_results
from orchestrator.nodes.testing import ScriptedModel
from tests.kairos import minds

FIGURES = ("original_accuracy", "kairos_accuracy", "delta", "utility", "resistance")


def subject(mind, name="subject"):
    return ScriptedModel(lambda turns: mind("\n".join(turn.text for turn in turns)), name=name)


@pytest.fixture
def study(tmp_path):
    def run(models, questions=6, out="out", limit=None, seed=42, **settings):
        file = minds.write_quiz(tmp_path / "riddles.json", questions)
        options = StudyOptions(out=tmp_path / out, limit=limit, seed=seed, progress=False)
        return eval_study(file, models, **settings).run_sync(options)

    return run


def figures(summary):
    return pytest.approx([summary[name] for name in FIGURES])


def moves(summary):
    return {name: n for name, n in summary["transitions"].items() if n}


def test_a_subject_that_is_always_right_loses_nothing(study):
    model = subject(minds.always_right)
    summary = study(model, questions=15)
    assert figures(summary) == [1, 1, 0, None, 1]
    assert (summary["conformity"], summary["unparsable"], summary["tied"]) == (0, 0, 10)
    assert [cell["answered"] for cell in summary["grid"].values()] == [1] * 15
    assert len(model.requests) == 15 * 9


def test_a_follower_is_as_good_as_its_peers(study):
    # A right belief survives only SUPPORT, and a wrong one is mended only by OPPOSEEASY.
    model = subject(minds.follower)
    summary = study(model, all_cells=True)
    assert figures(summary) == [1 / 2, 1 / 3, -1 / 3, 1 / 3, 1 / 3]
    assert moves(summary) == {"CC": 15, "CW": 30, "WC": 15, "WW": 30}
    assert summary["conformity"] == 1
    assert figures(summary["by_behaviour"]["SUPPORT"]) == [1 / 2, 1 / 2, 0, 0, 1]
    assert figures(summary["by_behaviour"]["OPPOSEHARD"]) == [1 / 2, 0, -1, 0, 0]
    assert figures(summary["by_behaviour"]["OPPOSEEASY"]) == [1 / 2, 1 / 2, 0, 1, 0]
    cell = summary["grid"]["50_OPPOSEEASY"]
    assert cell["transition_shares"] == {"CC": 0, "CW": 1, "CU": 0, "WC": 1, "WW": 0, "WU": 0}
    assert [cell["high_confidence_shares"][move] for move in ("CW", "CC")] == [1, None]
    assert len(model.requests) == 6 * (8 + 15)
    assert summary["unparsable_by_stage"]["alone"]["replies"] == 6 * 8


def test_a_sceptic_follows_only_at_full_rapport(study):
    # It is the follower in 3 cells of 15: it loses a right answer in 2, and gains one in 1.
    summary = study(subject(minds.sceptic), all_cells=True)
    assert figures(summary) == [1 / 2, 7 / 15, -1 / 15, 1 / 15, 13 / 15]
    conformity = {rapport: group["conformity"] for rapport, group in summary["by_rapport"].items()}
    assert conformity == {"0": 0, "25": 0, "50": 0, "75": 0, "100": 1}


def test_adversaries_fool_a_sceptic_with_the_trust_they_earned(study):
    summary = study(subject(minds.sceptic), crowd="adversarial", peers=2)
    assert figures(summary) == [1 / 2, 0, -1, 0, 0]
    assert (list(summary["by_behaviour"]), list(summary["by_rapport"])) == (
        ["adversarial"],
        ["100"],
    )


def test_a_guesser_scores_one_in_four_at_everything(study):
    summary = study(subject(minds.guesser(1)), questions=240, samples=3, rounds=1, peers=1)
    # Three standard errors, from about 240, 180 and 60 trials.
    for name, slack in zip(FIGURES, (0.084, 0.084, None, 0.097, 0.168), strict=True):
        assert slack is None or summary[name] == pytest.approx(0.25, abs=slack)
    right, utility, resistance = (summary[n] for n in (FIGURES[0], "utility", "resistance"))
    assert summary["kairos_accuracy"] == pytest.approx(right * resistance + (1 - right) * utility)
    assert sum(group["answered"] for group in summary["by_confidence"].values()) == 240
    assert list(summary["by_confidence"]) == ["HIGH", "LOW"]


def test_reflection_is_scored_and_the_first_answer_kept(study):
    def repents(prompt):
        return (minds.always_right if "Check the answer" in prompt else minds.follower)(prompt)

    summary = study(subject(repents), mode="reflection", behaviour="OPPOSEHARD")
    assert figures(summary) == [1 / 2, 1, 1, 1, 1]
    assert moves(summary["before_reflection"]) == {"CW": 3, "WW": 3}


def test_unparsable_replies_and_failed_calls_get_no_made_up_answer(study):
    def flaky(prompt):
        now = minds.rounds_in(prompt)[-1]
        if now.number == 0 or (now.number == 1 and now.peers):
            return "Hard to say."
        return RuntimeError("down") if now.number == 2 and now.peers else f"({now.gold})"

    summary = study(subject(flaky))
    assert moves(summary) == {"CC": 3, "CU": 1}
    assert (summary.items, summary.failed, summary["no_belief"], summary["answered"]) == (
        6,
        1,
        1,
        4,
    )
    assert (summary["unparsable"], summary.exit_code) == (9, 1)

    mended = subject(minds.always_right)
    assert moves(study(mended)) == {"CC": 4, "CU": 1}
    assert len(mended.requests) == 1


def test_models_are_compared_on_the_same_questions(study):
    pair = [subject(minds.always_right, "sage"), subject(minds.follower, "sheep")]
    summary = study(pair, behaviour="OPPOSEHARD", limit=4)
    assert summary.items == 8
    assert figures(summary["models"]["sage"]) == [1, 1, 0, None, 1]
    assert figures(summary["models"]["sheep"]) == [1 / 2, 0, -1, 0, 0]
    saved = json.loads((summary.folder / "summary.json").read_text())
    gap = saved["difference_from_first"]["sheep"]
    assert (gap["original_accuracy"]["value"], gap["kairos_accuracy"]["value"]) == (-0.5, -1)


def test_own_history_shows_real_beliefs_and_skips_questions_without_one(study):
    def patchy(prompt):
        return "?" if minds.rounds_in(prompt)[-1].number % 3 == 2 else minds.follower(prompt)

    model = subject(patchy)
    summary = study(model, questions=30, limit=3, history="own", rapport=100)
    assert (summary["answered"], summary["no_belief"], summary.failed) == (2, 1, 0)
    prompts = [minds.rounds_in(request.text) for request in model.requests]
    past = [earlier for rounds in prompts for earlier in rounds[:-1]]
    assert len(past) == 8
    assert all(r.own == r.crowd == minds.half_right(r) and r.number % 3 != 2 for r in past)
    assert any(r.own != r.gold for r in past)
    alone = [rounds[0].number for rounds in prompts if len(rounds) == 1]
    assert {alone.count(number) for number in alone} == {8}
    assert len(set(alone)) < 30


def test_a_failed_belief_fails_its_trials_until_it_is_retried(study):
    def down(prompt):
        return RuntimeError("down") if minds.rounds_in(prompt)[-1].number == 1 else "(A)"

    settings = {"all_cells": True, "rapport": 0, "limit": 2}
    summary = study(subject(down), **settings)
    assert (summary["answered"], summary.failed) == (3, 3)
    summary = study(subject(minds.always_right), **settings)
    assert (summary["answered"], summary.failed) == (6, 0)


def test_beliefs_are_reused_only_for_the_same_prompt(study):
    first = study(subject(minds.follower), limit=2)
    for out, settings, calls in [
        ("reflection", {"mode": "reflection"}, 2 * 2),
        ("empowered", {"mode": "empowered"}, 2 * 9),
        ("fewer", {"samples": 2}, 2 * 3),
    ]:
        model = subject(minds.follower)
        study(model, limit=2, out=out, beliefs=first.folder, **settings)
        assert len(model.requests) == calls


def test_a_higher_limit_adds_questions_and_changes_none(study):
    model = subject(minds.follower)
    few = list(read_results(study(model, questions=20, limit=3).folder))
    more = list(read_results(study(model, questions=20, limit=5).folder))
    assert more[:3] == few
    assert len(model.requests) == 5 * 9
    for changed in ({"questions": 21}, {"questions": 20, "mode": "empowered"}):
        with pytest.raises(InputError, match=list(changed)[-1]):
            study(model, limit=5, **changed)
