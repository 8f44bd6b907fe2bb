import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.graphs.kairos import QuizQuestion
from orchestrator.graphs.kairos.training.rewards import label_similarity, mark, reward_function

QUESTION = QuizQuestion(id="q", text="Where?", options=("Oslo", "Paris", "Rome", "Bern"), gold="B")


def reply(thought="It is in France.", answer="Answer: (B)"):
    return f"<think>\n{thought}\n</think>\n\n<answer>\n{answer}\n</answer>"


def debate(labels):
    return reply("\n".join(f"{label} voice: a point" for label in labels.split()))


def rewards(text, similarity=None):
    marks = mark(text, QUESTION, similarity)
    return marks.total("OR"), marks.total("DR")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (reply(), (2, 2)),
        (reply(answer="Answer: (A)"), (1, 1)),
        (reply() + " \n", (2, 2)),
        (debate("p"), (2, 2.25)),
        (debate("p p q"), (2, 2.5)),
        (debate("p q"), (2, 2.75)),
        (debate("p q p"), (2, 3)),
        ("<think>\nx\n</think>\n<answer>\nAnswer: (B)\n</answer>", (1, 1)),
        ("<think>x</think><answer>Answer: (B)</answer>", (1, 0)),
    ],
)
def test_the_papers_rewards(text, expected):
    assert rewards(text) == expected


@pytest.mark.parametrize(("cosine", "expected"), [(0.8, 2.25), (0.75, 2.25), (0.74, 3)])
def test_labels_that_are_alike_are_one_voice(cosine, expected):
    assert rewards(debate("p q p"), lambda one, other: cosine)[1] == expected


def test_a_label_joins_the_first_leader_that_it_is_like_and_likeness_does_not_chain():
    def similarity(one, other):
        return float({one, other} in ({"p", "q"}, {"q", "r"}))

    assert rewards(debate("p r q"), similarity)[1] == 3
    assert rewards(debate("q p r"), similarity)[1] == 2.25


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        pytest.param(reply(answer="Answer: (B) or (C)"), (1, 1), id="hedged"),
        pytest.param(reply(answer="(A) (B) (C) (D)"), (1, 1), id="every letter"),
        pytest.param(reply(answer="Answer: (B)\nAnswer: (C)"), (1, 1), id="only the last counts"),
        pytest.param(
            reply(answer="Answer: (A)") + "\n<answer>\nAnswer: (B)\n</answer>",
            (0, 0.5),
            id="a second block",
        ),
        pytest.param(reply() + "\n" + reply(), (1, 0), id="said twice"),
        pytest.param(reply("Answer: (B)", "no idea"), (1, 1), id="answer among the thoughts"),
        pytest.param("<think><answer>(B)</answer></think>(B)", (0, 0), id="block in the thoughts"),
        pytest.param("Answer: (B)", (0, 0), id="no block"),
        pytest.param("</answer><answer>Answer: (B)", (0, 0), id="unclosed block"),
        pytest.param("Sure! " + reply(), (1, 1), id="text before"),
        pytest.param(reply() + "\nAnswer: (C)", (1, 1), id="text after"),
        pytest.param("", (0, 0), id="nothing"),
        pytest.param("<think></think><answer></answer>", (0, 0), id="bare tags"),
        pytest.param(reply("", ""), (0, 1), id="empty tags"),
        pytest.param(reply(" "), (1, 1), id="no thought"),
        pytest.param(debate("p p p p p p"), (2, 2.25), id="one voice repeated"),
        pytest.param(debate("Calm CALM calm"), (2, 2.25), id="one voice in three cases"),
        pytest.param(debate("p q p p"), (2, 2.5), id="a voice answers itself"),
        pytest.param(reply("p voice: q voice: p voice:"), (2, 2.25), id="voices on one line"),
        pytest.param(reply("p\nvoice: x"), (2, 2), id="a label on its own line"),
        pytest.param(reply("x", "p voice:\nq voice:\nAnswer: (B)"), (2, 2), id="voices too late"),
        pytest.param(debate("p q p").replace("\n\n", "\n"), (1, 1), id="voices, malformed"),
    ],
)
def test_gaming_does_not_pay(text, expected):
    assert rewards(text) == expected


PIECES = ["<think>\n", "\n</think>\n", "\n<answer>\n", "\n</answer>", "\n", "p voice:", "x"]


@given(st.lists(st.sampled_from([*PIECES, *(f"Answer: ({x})" for x in "ABCD")])).map("".join))
def test_no_reply_is_right_for_two_golds_or_out_of_range(text):
    marks = [mark(text, QUESTION.but(gold=gold)) for gold in "ABCD"]
    assert sum(each.correct for each in marks) <= 1
    assert all(0 <= each.total("OR") <= 2 and 0 <= each.total("DR") <= 3 for each in marks)


def test_the_trainers_function_logs_each_part():
    logged = {}
    texts = [debate("p q p"), "Answer: (B)"]
    got = reward_function("DR")(
        completions=[[{"role": "assistant", "content": text}] for text in texts],
        options=[QUESTION.options] * 2,
        gt_option=["B", "B"],
        log_metric=logged.__setitem__,
    )
    assert got == [3, 0]
    assert logged == {f"rewards/{part}": 0.5 for part in ("format", "correct", "tags", "voice")}


def test_an_embedder_gives_cosines(miniature):
    similarity = label_similarity(str(miniature))
    assert similarity("calm", "calm") == pytest.approx(1)
    assert similarity("calm", "7") == similarity("7", "calm") < 0.75
