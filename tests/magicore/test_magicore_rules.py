"""The formulas, on worked examples. A chain is written (answer, outcome, process)."""

import json
import random

import pytest
from pytest import approx

from orchestrator.errors import InputError
from orchestrator.graphs.magicore import (
    Calibration,
    Chain,
    Settings,
    assess,
    best_of_k,
    calibrate,
    majority_vote,
    read_calibration,
    top_k,
    weighted_vote,
)
from orchestrator.graphs.magicore.chains import clusters, process_score, step_tag, weight
from orchestrator.graphs.magicore.gate import confidence, entropy
from orchestrator.nodes.scorers import sigmoid


def pool(*chains, round=0):
    return [
        Chain(
            round,
            index,
            answer=answer and str(answer),
            key=answer and str(answer),
            outcome=o,
            process=p,
        )
        for index, (answer, o, p) in enumerate(chains, start=1)
    ]


def near(*values):
    return approx(values, abs=1e-6)


# fmt: off
A = pool((12, .4, .1), (12, .3, .2), (18, .7, .6), (20, .5, .15), (7, .2, .05), (None, .9, 0))
B = pool((18, .8, .7), (18, .75, .5), (18, .6, .4), (20, .45, .2), (12, .1, .05), (None, .95, 0),
         round=1)
# fmt: on
USUAL = Calibration(mean=1, std=0.4)


@pytest.mark.parametrize(
    ("raw", "steps", "expected"),
    [
        (1.5, [0.9, 0.8, 0.95], (0.817574, 0.684, 1.501574)),
        (-2, [0.9, 0.2, 0.5], (0.119203, 0.09, 0.209203)),
        (0, [0.9] * 10, (0.5, 0.348678, 0.848678)),
    ],
)
def test_reward_is_outcome_plus_the_product_of_steps(raw, steps, expected):
    chain = Chain(0, 0, outcome=sigmoid(raw), process=process_score(steps))
    assert (chain.outcome, chain.process, chain.reward) == near(*expected)


def test_other_aggregations():
    assert tuple(process_score([0.9, 0.2, 0.4], how) for how in ("min", "mean", "last")) == near(
        0.2, 0.5, 0.4
    )


@pytest.mark.parametrize(
    ("weights", "expected"),
    [
        ([1], (0, 1)),
        ([1, 0], (0, 1)),
        ([1, 1], (0.693147, 0.666667)),
        ([1, 1, 1], (1.098612, 0.5)),
        ([1, 1, 1, 1], (1.386294, 0.4)),
        ([0.7, 0.1, 0.1, 0.1], (0.940448, 0.561620)),
        ([0.55, 0.15, 0.15, 0.15], (1.182514, 0.469201)),
    ],
)
def test_entropy_and_confidence(weights, expected):
    assert (entropy(weights), confidence(entropy(weights))) == near(*expected)


def test_calibration_uses_every_first_chain():
    found = calibrate([[1.6, 1.4], [0.5, 0.7], [1.2, 0.6]])
    assert (found.mean, found.std, found.questions, found.chains) == near(1, 0.420317, 3, 6)


def test_a_poor_and_divided_pool_is_hard():
    gate = assess(A, USUAL)
    assert (gate.hard, gate.majority) == (True, "12")
    assert (gate.quality, gate.z) == near(0.5, -1.25)
    assert (gate.orm_entropy, gate.orm_confidence) == near(1.298035, 0.428992)
    assert (gate.prm_entropy, gate.prm_confidence) == near(1.097166, 0.500542)


def test_the_calibration_decides_what_is_poor():
    lenient, none = assess(A, Calibration(0.45, 0.4)), assess(A)
    assert (lenient.hard, lenient.z) == (False, approx(0.125))
    assert (none.hard, none.z) == (True, None)
    flat = assess(A, Calibration(1, 0))
    assert (flat.hard, flat.z) == (True, None)


def test_the_vote_goes_by_weight():
    assert {c[0].answer: weight(c) for c in clusters(A)} == {
        "12": 1,
        "18": 1.3,
        "20": 0.65,
        "7": 0.25,
    }
    assert weighted_vote(A).answer == "18"


def test_merging_keeps_the_best_k_and_makes_the_pool_easy():
    merged = top_k(A + B, 6)
    assert [chain.id for chain in merged] == ["1.1", "0.3", "1.2", "1.3", "0.4", "1.4"]
    assert tuple(chain.reward for chain in merged) == near(1.5, 1.3, 1.25, 1.0, 0.65, 0.65)
    gate = assess(merged, USUAL)
    assert (gate.hard, gate.majority, gate.answer) == (False, "18", "18")
    assert (gate.quality, gate.z) == near(1.2625, 0.65625)
    assert (gate.orm_confidence, gate.prm_confidence) == near(0.726015, 0.802649)
    assert [weight(cluster) for cluster in clusters(merged)] == [5.05, 1.3]


def test_one_unsure_scorer_is_enough():
    gate = assess(pool((1, 0.9, 0.02), (2, 0.05, 0.02), (3, 0.05, 0.02), (4, 0.05, 0.02)), USUAL)
    assert (gate.hard, gate.majority) == (True, "1")
    assert (gate.z, gate.orm_confidence, gate.prm_confidence) == near(-0.2, 0.723831, 0.4)


def test_three_equal_answers_sit_on_the_line_and_are_easy():
    three = pool((1, 0.1, 0.01), (2, 0.1, 0.01), (3, 0.1, 0.01))
    gate = assess(three, USUAL)
    assert (gate.hard, gate.answer) == (False, "1")
    assert (gate.z, gate.orm_confidence, gate.prm_confidence) == near(-2.225, 0.5, 0.5)
    assert assess(three, USUAL, threshold=0.6).hard
    assert assess(three, USUAL, mode="always").hard
    assert not assess(A, USUAL, mode="never").hard


def test_the_three_votes_can_all_differ():
    chains = pool(*[(5, 0.2, 0.1)] * 3, *[(8, 0.6, 0.3)] * 2, (9, 0.9, 0.7))
    votes = (majority_vote, weighted_vote, best_of_k)
    assert [vote(chains).answer for vote in votes] == ["5", "8", "9"]
    assert [weight(cluster) for cluster in clusters(chains)] == [0.9, 1.8, 1.6]


def test_step_tags():
    assert [step_tag(score) for score in (0.04, 0.25, 0.549, 0.55, 0.96)] == [0, 3, 5, 6, 10]


def test_abstentions_never_win_and_alone_are_hard():
    silent = pool((None, 0.9, 0), (None, 0.9, 0))
    assert [vote(silent) for vote in (majority_vote, weighted_vote, best_of_k)] == [None] * 3
    assert assess(silent, USUAL).hard
    assert best_of_k([*silent, *pool((4, 0, 0), round=1)]).answer == "4"


def test_ties_do_not_depend_on_the_order_of_arrival():
    chains = pool((1, 0.1, 0.2), (2, 0.3, 0), (3, 0.15, 0), (3, 0.15, 0), (2, 0, 0))
    for seed in range(10):
        random.Random(seed).shuffle(chains)
        assert [vote(chains).answer for vote in (majority_vote, weighted_vote, best_of_k)] == list(
            "221"
        )


def test_zero_weights_count_chains_and_a_missing_scorer_is_not_tested():
    gate = assess(pool(*[(answer, 0, None) for answer in (1, 2, 3, 4)]))
    assert (gate.hard, gate.orm_confidence, gate.prm_confidence) == (True, approx(0.4), None)


def test_a_saved_calibration_holds_only_under_its_own_settings(tmp_path):
    path = tmp_path / "calibration.json"
    path.write_text(json.dumps(USUAL.as_file({"solver": "a", "splitter": 1})))
    assert read_calibration(path, {"solver": "a", "splitter": 1}) == USUAL
    assert read_calibration(path, None) == USUAL
    with pytest.raises(InputError, match="another solver,"):
        read_calibration(path, {"solver": "b", "splitter": 1})


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("[1]", "not a calibration"),
        ("{", "not a calibration"),
        ('{"version": 1, "fingerprint": "x"}', "not a calibration"),
        ('{"version": 1, "fingerprint": {}, "mean": NaN, "std": 1}', "from 0 to 2"),
        ('{"version": 9, "fingerprint": {}}', "version 9"),
    ],
)
def test_a_bad_calibration_file_is_refused(tmp_path, text, complaint):
    (tmp_path / "c.json").write_text(text)
    with pytest.raises(InputError, match=complaint):
        read_calibration(tmp_path / "c.json", None)


def test_settings_are_checked_and_a_useless_gate_is_pointed_out():
    with pytest.raises(InputError, match="samples must be"):
        Settings(samples=0)
    assert "4 or more" in Settings(samples=3).warning
    quiet = [
        Settings(samples=4),
        Settings(samples=3, gate="always"),
        Settings(samples=1, iterations=0),
    ]
    assert [settings.warning for settings in quiet] == [None] * 3
