import json
import random
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.errors import InputError
from orchestrator.nodes.answers import answer_key, extract_answer, same_answer

CITIES = ["Oslo", "Paris", "Rome", "A city in Spain"]


@pytest.mark.parametrize(
    ("key", "spellings"),
    [
        (1250, [r"\$1,250.00", "1250 dollars", r"1,\!250", "1{,}250", "1 250", "€1,250", 1250.0]),
        (Fraction(3, 4), [r"\dfrac{3}{4}", r"\frac34", "6/8", ".75", "x = 0.75", "¾", 0.75]),
        (Fraction(270, 7), [r"\frac{270}7\text{ degrees}"]),
        (Fraction(3, 2), [r"1\frac{1}{2}", "1 1/2", "1½", r"\tfrac 3 2"]),
        (90, [r"90^\circ", r"90^{\circ}", "90°", "+90", "**90**", r"\(90\)", "90."]),
        (
            25,
            [
                r"25\%",
                "25%",
                "25 km/h",
                "25cm",
                r"25\text{ cm}^2",
                r"25\text{ m}",
                "25th",
                "25 (dollars)",
                "25% of them",
                r"x \approx 25",
            ],
        ),
        (Fraction(333, 1000), ["0.333"]),
        (Fraction(-1, 2), [r"-\frac{1}{2}", r"\frac{-1}{2}", "\N{MINUS SIGN}0.5", "-$0.50"]),
        (Fraction(672, 10**7), [".0000672", 6.72e-05, r"6.72 \times 10^{-5}", "6.72e-5"]),
        (11111111100, [r"11,\! 111,\! 111,\! 100"]),
        (0, ["\N{FULLWIDTH DIGIT ZERO}", "0", "-0", "0.0", 0]),
        ("3,5,7", ["3, 5, 7"]),
        ("1,-2", ["1,-2", "1, -2"]),
        (r"11\sqrt{2}", [r"11\sqrt2", r"11 \sqrt{2}", "11√2"]),
        ("1/0", ["1/0"]),
        ("9**9**9", ["9**9**9"]),
        ("east", [r"\text{east}", "East.", r"\textbf{\text{East}}"]),
        ("(3/2,-13)", [r"\left( \frac{3}{2}, -13 \right)", "(1.5, -13)"]),
        ("4210_5", ["4210_{5}", "4210_5"]),
        (None, [None, "", " $$ ", "1" * 201, float("nan")]),
    ],
)
def test_spellings_share_a_key(key, spellings):
    assert [answer_key(spelling) for spelling in spellings] == [key] * len(spellings)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("0.333", "1/3"),
        (".0000672", "0"),
        ("-5", "5"),
        ("1,25", "125"),
        ("1 2", "12"),
        ("3, 500", "3500"),
        ("2x", "2"),
        ("2 xy", "2"),
        ("2 (ab)", "2"),
        ("2 pi", "2"),
        (r"2\pi", "2"),
        ("1.8 billion", "1.8"),
        ("5 or more", "5"),
        ("5 squared", "5"),
        ("5²", "52"),
        ("52_8", "52"),
        ("5 am", "5 pm"),
        ("(3,4]", "(3,4)"),
        ("(1,2)", "(2,1)"),
        (r"2\frac{3}{2}", "3.5"),
        ("2k+2", "2(k+1)"),
        (None, None),
        ("", ""),
    ],
)
def test_different_answers_stay_apart(a, b):
    assert not same_answer(a, b)
    assert not same_answer(b, a)


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        (r"\boxed{3} no, \boxed{\frac{1}{2}}", r"\frac{1}{2}"),
        (r"\boxed{3} no, \boxed{4", None),
        (r"The answer is 3. \boxed{}", None),
        (r"The answer is \boxed{...}", None),
        (r"\fbox{0}", "0"),
        (r"$\boxed {\{1, 2\}}$", r"\{1, 2\}"),
        (r"$\boxed 7$", "7"),
        ("So 9 * 2 = 18\n#### 18", "18"),
        ("#### 18\n\nThanks!", "18"),
        ("#### Step 3: add\nWe get 18.", None),
        ("#### Working\nWe get 18.", None),
        ("#### Final Answer\n\n$$\n18\n$$", "18"),
        ("Work.\r\nA: 18\r\n", "18"),
        ("**Final answer:** $x^2 + 1$.", "x^2 + 1"),
        ("The answer is 4. No: the answer is -5. I hope it helps.", "-5"),
        ("The answer is 42. This answer is correct.", "42"),
        ("The answer is 42. Wait, that answer is wrong.", None),
        ("The answer is 18 because 9 * 2 = 18", "18"),
        ("The answer is that she has 18 eggs left.", "18 eggs left"),
        ("The answer is not 5", None),
        ("I do not know what the answer is.", None),
        ("The answer is hard to find with so little data", None),
        ("She has 16 - 3 = 13 eggs.", None),
        (r"<think>\boxed{1}</think> The answer is 2", "2"),
        (r"<think>\boxed{1}", None),
        ("<answer>\n12\n</answer>", "12"),
        ("\\boxed{" + "1" * 201 + "}", None),
        ("", None),
    ],
)
def test_the_stated_answer_is_read_and_none_is_guessed(text, answer):
    assert extract_answer(text) == answer


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("A: $1,250.50", "$1,250.50"),
        ("The answer is about **18** eggs", "18 eggs"),
        ("The answer is 3 or 4", None),
        ("The answer is many", None),
        ("A: 1.8 billion", "1.8 billion"),
    ],
)
def test_a_number_after_a_marker_must_be_the_only_one(text, answer):
    assert extract_answer(text, "number") == answer


@pytest.mark.parametrize(
    ("text", "letter"),
    [
        (r"\boxed{C}", "C"),
        (r"\boxed{(C)}", "C"),
        (r"\boxed{C) 12}", "C"),
        (r"\boxed{\textbf{(C)}}", "C"),
        (r"\boxed{\text{Paris}}", "B"),
        (r"\boxed{A, B}", None),
        (r"\boxed{12}", None),
        (r"\boxed{12} Answer: (B)", "B"),
        ("Answer: (B)", "B"),
        ("answer (b)", "B"),
        ('My answer is: "(C) Rome"', "C"),
        ("Answer: (C) Paris", "C"),
        ("Answer: (A). No, answer: (D)", "D"),
        ("**Answer:** B. This answer is based on a map.", "B"),
        ("The answer is A because it is north.", "A"),
        ("The answer is option C", "C"),
        ("Answer: (B), I think", "B"),
        ("The answer is A city in Spain.", "D"),
        ("B", "B"),
        ("B. Paris", "B"),
        ("Option C: Rome", "C"),
        ("(B) Paris\nIt is on the Seine.", "B"),
        ("(A) Oslo\n(B) Paris", None),
        (" rome. ", "C"),
        ("<answer>(B)</answer><answer>(C)</answer>", "B"),
        ("", None),
        ("Answer: (F)", None),
        ("Answer: (A). No, answer: (F)", None),
        ("Answer: (A) or (B)", None),
        ("The answer is A and C", None),
        ("The answer is a city", None),
        ("A hard one", None),
        ("A: Oslo is cold", None),
        ("Both B and C look right", None),
        ("<think>Answer: (A)", None),
    ],
)
def test_option_letters(text, letter):
    assert extract_answer(text, "choice", CITIES) == letter


def test_a_value_names_the_one_option_that_it_equals():
    assert extract_answer(r"\boxed{0.5}", options=["2", r"$\frac{1}{2}$"]) == "B"
    assert extract_answer(r"\boxed{5}", options={"a": "5 days", "b": "5 years"}) is None
    assert extract_answer(r"\boxed{5 years}", options=["5 days", "6 days"]) is None


def test_an_unknown_kind_is_named():
    with pytest.raises(InputError, match="'letter'"):
        extract_answer("B", "letter")


def test_code_in_an_answer_stays_text(tmp_path):
    code = f"open({str(tmp_path / 'ran')!r}, 'w')"
    assert not same_answer(extract_answer(rf"\boxed{{{code}}}"), "0")
    assert not list(tmp_path.iterdir())


PIECES = [
    *[r"\boxed{", r"\boxed", r"\frac", r"\frac{", r"\sqrt", r"\text{", "\\", "{", "}", "$", "$$"],
    *["answer is ", "Answer:", "answer", "\nA: ", "\n#### ", "<think>", "</think>", "<answer>"],
    *["1", "0", "9" * 40, ",000", " 000", ".", "/", "-", "e99", "^", "**", "=", "(A)", " or "],
    *[" ", "\n", "\r", "a", "cm", "B", "٣", "²", "½", "\x00", "\ud800", r"\times 10^", "(", ","],
]


def read_every_way(text):
    for kind in ("math", "number"):
        answer = extract_answer(text, kind)
        assert answer is None or same_answer(answer, answer)
    assert extract_answer(text, "choice", CITIES) in (None, *"ABCD")
    assert same_answer(text, "7") == same_answer("7", text)


def test_seeded_fuzz_never_raises():
    draw = random.Random(5)
    for _ in range(4000):
        read_every_way("".join(draw.choices(PIECES, k=draw.randint(1, 30))))


@pytest.mark.timeout(120)
@pytest.mark.parametrize("opening", ["", "The answer is ", r"\boxed{"])
def test_huge_and_repetitive_text_does_not_hang(opening):
    for piece in PIECES:
        for size in (190, 990, 100_000):
            read_every_way(opening + piece * (size // len(piece)) + "!}")
    assert extract_answer("word " * 1_000_000 + opening + "7}") in (None, "7", "7}")


@given(st.fractions(max_denominator=10**6).filter(lambda value: abs(value) < 10**30))
def test_any_fraction_is_read_back_exactly(value):
    boxed = rf"\boxed{{\frac{{{value.numerator}}}{{{value.denominator}}}}}"
    assert answer_key(extract_answer(boxed)) == value


@pytest.mark.parametrize("kind", ["math", "number"])
def test_verdicts_agree_with_the_published_ones(shared_data, kind):
    agreed = []
    for line in (shared_data / "math/gsm8k_model_solutions.jsonl").read_text("utf-8").splitlines():
        row = json.loads(line)
        gold = extract_answer(row["ground_truth"], kind)
        agreed += [
            same_answer(extract_answer(entry["solution"], kind), gold) == entry["is_correct"]
            for entry in row.values()
            if isinstance(entry, dict)
        ]
    assert len(agreed) > 1000
    assert all(agreed)


def test_every_gold_answer_of_math_survives_a_box(shared_data):
    for row in json.loads((shared_data / "math/MATH.json").read_text("utf-8")):
        gold = row["gold_answer"]
        assert same_answer(extract_answer(rf"So $\boxed{{{gold}}}$."), gold), gold
