import pytest

from orchestrator.graphs.camel import AnswerPair, blind_vote, judge_both_orders
from orchestrator.graphs.camel.judge import read_scores
from orchestrator.graphs.camel.win_rates import agreement
from orchestrator.nodes import Reply
from orchestrator.nodes.testing import ScriptedModel

PAIR = AnswerPair("Name a fruit.", a="Apricot", b="Banana")


def judged(a_first, b_first):
    replies = {True: iter(a_first), False: iter(b_first)}
    model = ScriptedModel(
        lambda turns: next(replies[turns[0].text.find("Apricot") < turns[0].text.find("Banana")])
    )
    return judge_both_orders(model).run_sync(PAIR).output, len(model.requests)


@pytest.mark.parametrize(
    ("a_first", "b_first", "winner", "disagree"),
    [
        (["8 6"], ["5 9"], "a", False),
        (["6 8"], ["9 5"], "b", False),
        (["8 6"], ["8 6"], "draw", True),
        (["8 6"], ["7 7"], "draw", True),
        (["7 7"], ["7 7"], "draw", False),
        (["Hard to say.", "8 6"], ["5 9"], "a", False),
        (["Hard to say.", "11 6"], ["5 9"], "invalid", False),
        (
            [Reply("8 1", finish="length"), "8 10"],
            [Reply("9 5\nSince", finish="length")],
            "b",
            False,
        ),
    ],
)
def test_a_side_wins_only_in_both_orders(a_first, b_first, winner, disagree):
    verdict, calls = judged(a_first, b_first)
    assert (verdict.winner, verdict.orders_disagree) == (winner, disagree)
    assert calls == len(a_first) + len(b_first)


@pytest.mark.parametrize(
    "reply",
    ["8 10", "\n**8, 10**\nWhy", "8/10 10/10", "Scores: 8 and 10.", "Answer 1: 8, Answer 2: 10",
     "<think>1 2</think>\n8.0 10.0"],
)  # fmt: skip
def test_scores_are_read_as_models_write_them(reply):
    assert read_scores(reply) == (8, 10)


@pytest.mark.parametrize(
    "reply",
    ["8", "8/10", "0 5", "8 6 4", "Answer 1: 8", "Answer 2: 8, Answer 1: 6", "Well\n8 6", ""],
)
def test_unclear_scores_are_not_guessed(reply):
    assert read_scores(reply) is None


def test_a_vote_follows_the_answer_and_not_its_place():
    places = set()

    def prefer_apricot(question):
        place = "1" if question.prompt.find("Apricot") < question.prompt.find("Banana") else "2"
        places.add(place)
        return place

    flow = blind_vote()
    assert {flow.run_sync(PAIR, ask=prefer_apricot, run_id=f"r{n}").output for n in range(12)} == {
        "a"
    }
    assert places == {"1", "2"}
    assert flow.run_sync(PAIR, ask=lambda question: "tie").output == "draw"


def test_kappa_is_that_of_the_textbook_table():
    yes, no = "camel", "single_shot"
    found = agreement([(yes, yes)] * 20 + [(yes, no)] * 5 + [(no, yes)] * 10 + [(no, no)] * 15)
    assert (found["share"].value, found["kappa"].value) == pytest.approx((0.7, 0.4))
    assert found["kappa"].low < 0.4 < found["kappa"].high
    assert agreement([(yes, yes)] * 3)["kappa"].value is None
