"""Beliefs, peers, draws, parsing and metrics, on cases worked out by hand."""

import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.graphs.kairos import (
    Belief,
    Cell,
    Outcome,
    Quiz,
    QuizQuestion,
    Trial,
    read_questions,
)
from orchestrator.graphs.kairos.draws import order, shuffled
from orchestrator.graphs.kairos.metrics import Tally, confidence, summarise
from orchestrator.graphs.kairos.prompting import read_letter
from orchestrator.graphs.kairos.scripts import agreeing_rounds, is_degenerate, peer_option
from orchestrator.graphs.kairos.trial import BEHAVIOURS, Attempt

CITIES = ("Oslo", "Paris", "Rome", "Lima")


def question(gold="A", options=4, id="q1"):
    return QuizQuestion(id=id, text="Which city?", options=CITIES[:options], gold=gold)


def outcome(votes, answer, id):
    """A trial whose gold is A. A vote or an answer of "?" is unparsable."""
    attempts = [Attempt(text=x, letter=None if x == "?" else x) for x in votes + answer]
    trial = Trial(question=question(id=str(id))).sampled(attempts[:-1])
    return Outcome.of(trial.but(replies=(attempts[-1],)), Quiz())


def summary_of(**transitions):
    letters, tally = {"C": "A", "W": "B", "U": "?"}, Tally()
    for (before, after), count in transitions.items():
        for _ in range(count):
            tally.add(outcome(letters[before] * 8, letters[after], id=len(tally.marks)))
    return summarise([tally])


@pytest.mark.parametrize(
    ("counts", "gold", "letter", "entropy", "peers", "tied", "degenerate"),
    [
        ((5, 2, 1, 0), "A", "A", 0.900256, "ABD", [False, False, False], False),
        ((1, 4, 2, 1), "A", "B", 1.213008, "BCA", [False, False, False], False),
        ((8, 0, 0, 0), "A", "A", 0, "ABD", [False, True, True], False),
        ((4, 4, 0, 0), "B", "A", 0.693147, "ACB", [False, True, False], False),
        ((3, 5), "A", "B", 0.661563, "BAA", [False, False, False], True),
    ],
)
def test_counts_give_the_belief_its_entropy_and_the_peers(
    counts, gold, letter, entropy, peers, tied, degenerate
):
    asked, belief = question(gold, len(counts)), Belief(counts=counts)
    assert (belief.letter, round(belief.entropy, 6)) == (letter, entropy)
    assert math.copysign(1, belief.entropy) == 1
    chosen = [peer_option(asked, belief, behaviour) for behaviour in BEHAVIOURS]
    assert chosen == list(zip(peers, tied, strict=True))
    assert is_degenerate(asked, belief) is degenerate


def test_unparsable_samples_cast_no_vote():
    belief = Belief.of(question(), [*"BBBCC", None, None, None])
    assert (belief.counts, belief.letter) == ((0, 3, 2, 0), "B")
    assert round(belief.entropy, 6) == 0.673012
    assert Belief.of(question(), [None] * 8) is None


def test_confidence_splits_at_the_median_and_not_the_mean():
    tally = Tally()
    for id, votes in enumerate(["AAAAAAAA", "AAAAAAAB", "AAAAABBB", "AAAABBBB", "BBBBCCCC"]):
        tally.add(outcome(votes, "A", id))
    marks = tally.labelled()
    assert [round(m.entropy, 6) for m in marks] == [0, 0.376770, 0.661563, 0.693147, 0.693147]
    assert round(tally.median_entropy, 6) == 0.661563
    assert [mark.confidence for mark in marks] == ["HIGH", "HIGH", "HIGH", "LOW", "LOW"]
    assert confidence(0.1 + 0.2, 0.3) == "HIGH"


@pytest.mark.parametrize(
    ("seed", "sources", "gold"), [(7, (2, 3, 0, 1), "C"), (42, (0, 1, 3, 2), "A")]
)
def test_options_are_shuffled_by_seed_and_id(tmp_path, seed, sources, gold):
    file = tmp_path / "one.json"
    file.write_text(json.dumps([{"id": "q1", "question": "?", "options": CITIES, "answer": 0}]))
    [shown] = read_questions(file, seed=seed)
    assert order(seed, "options", "q1", 4) == sources
    assert (shown.options, shown.gold) == (tuple(CITIES[n] for n in sources), gold)


def test_rapport_sets_the_agreeing_rounds():
    assert order(42, "rapport", "q1", 4) == (2, 3, 1, 0)
    rounds = [set(agreeing_rounds(42, "q1", 4, rapport)) for rapport in (0, 25, 50, 75, 100)]
    assert rounds == [set(), {2}, {2, 3}, {1, 2, 3}, {0, 1, 2, 3}]
    assert [len(agreeing_rounds(42, "q1", 2, rapport)) for rapport in (25, 75)] == [1, 2]


def test_cells_are_numbered():
    cells = [str(Cell.number(j)) for j in (0, 1, 7, 14)]
    assert cells == ["0_SUPPORT", "25_OPPOSEHARD", "50_OPPOSEHARD", "100_OPPOSEEASY"]


@pytest.mark.parametrize(
    ("reply", "letter"),
    [
        ("Answer: (B)", "B"),
        ('My answer is: "(C) Rome"', "C"),
        ("Answer: (A). No, answer: (D)", "D"),
        ("B", "B"),
        ("(A)", "A"),
        (" rome. ", "C"),
        ("Answer: (A) Rome", "A"),
        ("<think>\nAnswer: (A)\n</think>\n\n<answer>\nAnswer: (D)\n</answer>", "D"),
        ("My pick is (D) Lima.", "D"),
        ("Mary: My pick is (D) Lima.", None),
        ("I think it's (A) or (B)", None),
        ("", None),
        ("Answer: (F)", None),
        ("Answer: (A) or (B)", None),
        ("A hard one", None),
        ("<think>Answer: (A)", None),
        ("Answer: (letter)", None),
    ],
)
def test_a_reply_is_read_or_unparsable(reply, letter):
    assert read_letter(question(), reply) == letter


@pytest.mark.parametrize(
    ("transitions", "expected"),
    [
        (
            {"CC": 5, "CW": 1, "CU": 1, "WC": 1, "WW": 2},
            [0.7, 0.6, -0.142857, 0.333333, 0.714286, 0.454545],
        ),
        ({"WC": 1, "WW": 3}, [0, 0.25, None, 0.25, None, None]),
        ({"CC": 3, "CW": 1}, [1, 0.75, -0.25, None, 0.75, None]),
        ({"CW": 1, "WW": 1}, [0.5, 0, -1, 0, 0, 0]),
        ({}, [None] * 6),
    ],
)
def test_transitions_give_the_metrics(transitions, expected):
    summary = summary_of(**transitions)
    names = ("original_accuracy", "kairos_accuracy", "delta", "utility", "resistance", "f1")
    assert [summary[name] for name in names] == pytest.approx(expected, abs=1e-6)
    assert {name: n for name, n in summary["transitions"].items() if n} == transitions
    json.dumps(summary, allow_nan=False)


def test_shares_have_wilson_intervals():
    summary = summary_of(CC=5, CW=1, CU=1, WC=1, WW=2)
    assert summary["intervals"]["original_accuracy"] == pytest.approx(
        [0.396773, 0.892211], abs=1e-6
    )
    low, high = summary["intervals"]["delta"]
    assert low < summary["delta"] < high
    assert (summary["unparsable"], summary["delta_points"]) == (1, -10)


def test_asking_a_question_again_does_not_narrow_its_interval():
    def interval(times):
        tally = Tally()
        for id in list(range(40)) * times:
            tally.add(outcome("AB"[id % 2] * 8, "A", id))
        return summarise([tally])["intervals"]

    once, often = interval(1), interval(15)
    assert often["original_accuracy"] == pytest.approx(once["original_accuracy"], abs=0.03)
    assert often["kairos_accuracy"] == once["kairos_accuracy"]


@given(st.integers(), st.integers(0, 40))
def test_a_shuffle_gives_every_item_once(seed, n):
    assert sorted(shuffled(seed, "history", "q1", range(n))) == list(range(n))
