import json

import pytest

from orchestrator.errors import InputError
from orchestrator.graphs.magicore import Examples
from orchestrator.graphs.magicore.data import pose
from orchestrator.nodes import extract_answer, same_answer


def load(tmp_path, rows, name="q.json"):
    path = tmp_path / name
    path.write_text(rows if isinstance(rows, str) else json.dumps(rows), encoding="utf-8")
    return list(Examples(path))


@pytest.mark.parametrize(
    ("name", "count", "kind"),
    [
        ("GSM8K.json", 659, "number"),
        ("SVAMP.json", 500, "number"),
        ("MATH.json", 250, "math"),
        ("MMLU.json", 487, "choice"),
        ("SAT.json", 110, "choice"),
        ("gsm8k_test.jsonl", 659, "number"),
        ("gsm8k_model_solutions.jsonl", 659, "number"),
    ],
)
def test_published_files_load_as_they_are(shared_data, name, count, kind):
    examples = list(Examples(shared_data / "math" / name))
    assert len(examples) == count
    for example in examples:
        problem = example.problem
        assert (problem.kind, len(problem.options)) == (kind, 4 if kind == "choice" else 0)
        said = extract_answer(f"\\boxed{{{example.gold}}}", problem.kind, problem.options)
        assert same_answer(said, example.gold)


def test_the_gsm8k_files_give_the_same_golds(shared_data):
    one, other = (Examples(shared_data / "math" / n) for n in ("GSM8K.json", "gsm8k_test.jsonl"))
    assert all(same_answer(a.gold, b.gold) for a, b in zip(one, other, strict=True))


def test_a_table_reads_as_the_json_does(tmp_path):
    rows = [{"question": "a?", "gold_answer": 18.0}, {"question": "b?", "gold_answer": -0.5}]
    table = "My questions\n\nQuestion;Gold Answer\na?;18\n\nb?;-0.5\n"
    assert load(tmp_path, table, "q.csv") == load(tmp_path, rows)


def test_worked_solutions_and_lists_of_options(tmp_path):
    rows = [
        {"problem": "a?", "solution": r"So it is $\boxed{2\pi}$."},
        {"question": "b?", "choices": ["1", "0", "5"], "answer": 0},
        {"question": "c?", "options": ["1", "0", "5"], "answer": "0"},
        {"question": "d?\nA. one\nB. two", "answer": "b", "id": "last"},
    ]
    examples = load(tmp_path, rows)
    assert [(e.id, e.gold, e.problem.kind) for e in examples] == [
        ("1", r"2\pi", "math"),
        ("2", "A", "choice"),
        ("3", "B", "choice"),
        ("last", "B", "choice"),
    ]
    assert examples[1].problem.question == "b?\n(A) 1\n(B) 0\n(C) 5"


@pytest.mark.parametrize(
    ("row", "complaint"),
    [
        ({"question": "a?"}, "missing"),
        ({"question": "a?", "answer": "N/A"}, "missing"),
        ({"question": "a?", "answer": "(12)"}, "negative number"),
        ({"question": " ", "answer": 1}, "empty"),
        ({"question": "a?", "answer": None}, "text or a number"),
        ({"question": "a?", "answer": "words " * 50}, "must be short"),
        ({"question": "a? A) 1 B) 2", "answer": "E"}, "names none of the options"),
        ({"question": "a?", "options": ["x", "y"], "answer": 2}, "names none of the options"),
    ],
)
def test_a_bad_row_is_named(tmp_path, row, complaint):
    with pytest.raises(InputError, match=rf"q\.json, \w+ 2.*{complaint}"):
        load(tmp_path, [{"question": "fine?", "answer": 1}, row])


def test_a_decimal_comma_is_not_taken_for_a_list(tmp_path):
    with pytest.raises(InputError, match="decimal or a list"):
        load(tmp_path, "question;answer\na?;2,5\n", "q.csv")


def test_a_lone_question_is_a_choice_only_if_it_lists_options():
    assert pose("Pick: (A)2 (B)4 (C)9 (D)10\nAnswer with a letter.").options == (
        "2",
        "4",
        "9",
        "10",
    )
    assert pose("Add the areas of circle (A) and square (B).").kind == "math"
