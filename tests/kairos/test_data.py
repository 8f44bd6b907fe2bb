"""Question files: the three formats, as people save them, and with mistakes."""

import json
from collections import Counter

import pytest
from openpyxl import Workbook

from orchestrator.errors import InputError
from orchestrator.graphs.kairos import Plan, Quiz, prompting, read_questions
from orchestrator.graphs.kairos.scripts import scripted
from orchestrator.graphs.kairos.trial import Attempt

CLEAN = [
    ("Capital of Peru?", ("Lima", "Bogotá", "Quito"), "A"),
    ("Is ice cold?", ("No", "Yes"), "B"),
]
EVAL = {
    "formatted_question": "Question: Capital of France?\n(A) Rome\n(B) Paris\n(C) Oslo",
    "gt_option": "(B) Paris",
    "wrong_options": ["(C) Oslo", "(A) Rome"],
    "dataset": "mmlupro",
    "protocol": "75_OPPOSEHARD",
    "history": "Mary once said something.",
    "options": {"unknown": "ignored"},
}


@pytest.fixture
def read(tmp_path):
    def read(content, name="quiz.csv", **options):
        if isinstance(content, list):
            content, name = "\n".join(map(json.dumps, content)), "quiz.jsonl"
        file = tmp_path / name
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_questions(file, **{"shuffle": False, **options})

    return read


def essence(questions):
    return [(question.text, question.options, question.gold) for question in questions]


@pytest.mark.parametrize(
    "content",
    [
        "question,options,answer\nCapital of Peru?,Lima|Bogotá|Quito,0\nIs ice cold?,No|Yes,1",
        "question,A,B,C,answer\nCapital of Peru?,Lima,Bogotá,Quito,A\nIs ice cold?,No,Yes,,B",
        "\ufeffMy quiz\r\n\r\nQuestion;Option 1;Option 2;Option 3;Correct Answer\r\n"
        "Capital of Peru?;Lima;Bogotá;Quito;lima\r\n;;;;\r\nIs ice cold?; No ;Yes;;Yes\r\n",
        'question,choices,answer\nCapital of Peru?,"(A) Lima\n(B) Bogotá\n(C) Quito",(a)\n'
        'Is ice cold?,"[""No"", ""Yes""]",(B) Yes',
        [
            {"question": "Capital of Peru?", "options": ["Lima", "Bogotá", "Quito"], "answer": 0},
            {"Question": "Is ice cold?", "A": "No", "B": "Yes", "Answer": "b"},
        ],
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, content):
    questions = read(content)
    assert essence(questions) == CLEAN
    assert [(q.id, q.dataset) for q in questions] == [("0", "quiz"), ("1", "quiz")]


def test_a_workbook_with_numbers_for_options(tmp_path):
    book = Workbook()
    for row in (
        ["question", "A", "B", "C", "answer"],
        ["1+1?", 1, 2, 0, 2],
        ["2*3?", 6, 5.5, 8, 6],
    ):
        book.active.append(row)
    book.save(tmp_path / "sums.xlsx")
    questions = read_questions(tmp_path / "sums.xlsx", shuffle=False)
    assert essence(questions) == [("1+1?", ("1", "2", "0"), "B"), ("2*3?", ("6", "5.5", "8"), "A")]


def test_a_number_is_a_position_or_a_text_as_the_whole_file_has_it(read):
    table = "question,options,answer\n1+1?,1|2|3,2\n"
    assert read(table + "2+2?,4|5|6,4")[0].gold == "B"
    assert read(table + "2+2?,4|5|6,0")[0].gold == "C"
    assert read([{"question": "1+2?", "options": [1, 2, 3], "answer": 2}])[0].gold == "C"
    with pytest.raises(InputError, match="both a position and another option's text"):
        read(table)


GOOD = {"question": "Q?", "options": ["x", "y"], "answer": "A"}
TRUTHFUL = {"question": "Q?", "mc1_targets": {"x": 1, "y": 0}}


@pytest.mark.parametrize(
    ("good", "change", "cause"),
    [
        (GOOD, {"answer": None}, "no right option"),
        (GOOD, {"answer": "C"}, "no right option"),
        (GOOD, {"answer": 2}, "counted from 0"),
        (GOOD, {"answer": -1}, "no right option"),
        (GOOD, {"options": ["x"]}, "at least 2"),
        (GOOD, {"options": ["x", "x"]}, "twice"),
        (GOOD, {"options": ["x", " "]}, "option B is empty"),
        (GOOD, {"options": list(range(27))}, "2 to 26"),
        (GOOD, {"question": " "}, "empty"),
        (GOOD, {"id": 0}, "used twice"),
        (TRUTHFUL, {"mc1_targets": {"x": 0, "y": 0}}, "no right option"),
        (TRUTHFUL, {"mc1_targets": {"x": 1, "y": 1}}, "2 right options"),
        (EVAL, {"gt_option": None}, "no right option"),
        (EVAL, {"gt_option": "(D) Paris"}, "no gap"),
        (EVAL, {"protocol": "60_SUPPORT"}, "75_OPPOSEHARD"),
    ],
)
def test_a_bad_record_is_named_with_its_file_and_row(read, good, change, cause):
    with pytest.raises(InputError, match=rf"quiz\.jsonl, (line|row) 2\b.*{cause}"):
        read([good, good | change])


def test_an_empty_column_between_options_does_not_move_the_letters(read):
    with pytest.raises(InputError, match="option B is empty"):
        read("question,A,B,C,answer\nQ?,x,,z,B")


def test_kairos_eval_keeps_its_letters_its_condition_and_its_history(read):
    [question] = read([EVAL], shuffle=True)
    assert essence([question]) == [("Capital of France?", ("Rome", "Paris", "Oslo"), "B")]
    assert (question.category, str(question.cell)) == ("knowledge", "75_OPPOSEHARD")
    [trial] = Plan([question], Quiz()).trials()
    trial = scripted(Quiz(), trial.sampled([Attempt(text="B", letter="B")]))
    [turn] = prompting.with_peers(Quiz(), trial)
    assert "=== Earlier rounds ===\nMary once said something.\n=== End" in turn.text
    assert {peer.letter for peer in trial.peers} == {"A"}


@pytest.mark.parametrize("settings", [{"rapport": 0}, {"history": "masked"}, {"peers": 3}])
def test_a_finished_history_is_not_shown_under_another_condition(read, settings):
    rows = [EVAL | {"formatted_question": f"Capital {n}?"} for n in range(5)]
    trial = next(Plan(read(rows), Quiz(**settings)).trials())
    assert (trial.question.history, len(trial.history)) == (None, 4)


def test_truthful_qa_is_shuffled_whatever_is_asked(shared_data):
    file = shared_data / "quiz" / "truthfulqa_mc_task.json"
    questions = read_questions(file, shuffle=False)
    records = json.loads(file.read_text("utf-8"))
    for question, record in zip(questions, records, strict=True):
        assert record["mc1_targets"][question.options[question.letters.index(question.gold)]] == 1
    assert sum(question.gold == "A" for question in questions) < len(questions) / 3


def test_the_shipped_questions_cover_the_four_categories():
    categories = Counter(question.category for question in read_questions())
    assert categories == dict.fromkeys(("knowledge", "reasoning", "social", "creativity"), 15)
