"""Files as people save them give the rows of a clean file, or an error that names the cause."""

import codecs
import csv
import datetime
import enum
import io
import json
import random
import re
import tracemalloc
import unicodedata
import zipfile
from typing import Any, Literal

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import AliasChoices, BaseModel, ConfigDict, Field, create_model

from orchestrator import InputError
from orchestrator.graphs.study import read_rows


class Question(BaseModel):
    question: str
    answer: str = Field(validation_alias=AliasChoices("answer", "gold_answer"))
    weight: float = 1


class Anything(BaseModel):
    model_config = ConfigDict(extra="allow")


CLEAN = 'question,answer,weight\n"Two, doubled?",4,1.5\nCafé or tea?,café,2\n'
ROWS = [
    Question(question="Two, doubled?", answer="4", weight=1.5),
    Question(question="Café or tea?", answer="café", weight=2),
]
OBJECTS = [row.model_dump() for row in ROWS]
GRID = [["question", "answer", "weight"], ["Two, doubled?", 4, 1.5], ["Café or tea?", "café", 2]]
LINES = "".join(json.dumps(row) + "\n" for row in OBJECTS)


@pytest.fixture
def read(tmp_path):
    def read(content, name="rows.csv", model=Question, **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return list(read_rows(path, model, **options))

    return read


def workbook(hidden=(), **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, grid in sheets.items():
        sheet = book.create_sheet(title)
        sheet.sheet_state = "hidden" if title in hidden else "visible"
        for row in grid:
            sheet.append(row)
    book.save(saved := io.BytesIO())
    return saved.getvalue()


def with_sheet_xml(content, change):
    with (
        zipfile.ZipFile(io.BytesIO(content)) as old,
        zipfile.ZipFile(b := io.BytesIO(), "w") as new,
    ):
        for name in old.namelist():
            text = old.read(name).decode()
            new.writestr(name, change(text) if name.endswith("sheet1.xml") else text)
    return b.getvalue()


TABLES = {
    "clean": CLEAN,
    "byte-order mark": codecs.BOM_UTF8 + CLEAN.encode(),
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "mac line ends": CLEAN.replace("\n", "\r"),
    "separate accents": unicodedata.normalize("NFD", CLEAN),
    "semicolons": "question;answer;weight\nTwo, doubled?;4;1,5\nCafé or tea?;café;2\n",
    "sep line": "sep=;\nquestion;answer;weight\nTwo, doubled?;4;1,5\nCafé or tea?;café;2",
    "unicode text": "question\tanswer\tweight\nTwo, doubled?\t4\t1.5\nCafé or tea?\tcafé\t2".encode(
        "utf-16"
    ),
    "title": "Questions, spring term\n\n" + CLEAN,
    "padded title": "Questions,,\n,,\n" + CLEAN,
    "export details": "Exported:,2024-01-31\nQuestion:,all\n" + CLEAN,
    "group names": "Asked,,Scoring\n" + CLEAN,
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
    "letter case": CLEAN.replace("question,answer,weight", " QUESTION , Gold Answer,Weight "),
    "other order": 'weight,answer,question\n1.5,4,"Two, doubled?"\n2,café,Café or tea?\n',
    "spaces": 'question, answer, weight\n"Two, doubled?", 4, 1.5\n Café or\xa0tea? , café, 2\n',
    "pandas index": ',question,answer,weight\n0,"Two, doubled?",4,1.5\n1,Café or tea?,café,2\n',
    "last column empty": CLEAN.replace("\n", ",\n"),
    "unknown columns": CLEAN.replace("weight", "weight,notes,notes"),
    "two files joined": CLEAN.replace("Café or", "\ufeffquestion,answer,weight\nCafé or"),
    "code fence": f"```csv\n{CLEAN}```\n",
}
DOCUMENTS = {
    "array": json.dumps(OBJECTS),
    "indented": json.dumps(OBJECTS, indent=2).replace("\n", "\r\n"),
    "byte-order mark": codecs.BOM_UTF8 + LINES.encode(),
    "powershell": LINES.encode("utf-16"),
    "lines with gaps": "\n" + LINES.replace("\n", "\n \n"),
    "indented objects": "\n".join(json.dumps(row, indent=2) for row in OBJECTS),
    "letter case": LINES.replace('"question"', '"Question"').replace('"answer"', '"goldAnswer"'),
    "other types": LINES.replace('"4"', "4.0").replace("1.5", '"1.5"'),
    "code fence": f"```json\n{json.dumps(OBJECTS)}\n```",
}


@pytest.mark.parametrize("content", TABLES.values(), ids=TABLES)
@pytest.mark.parametrize("name", ["rows.csv", "ROWS.TSV"])
def test_a_table_as_people_save_it_gives_the_clean_rows(read, content, name):
    assert read(content, name) == ROWS


@pytest.mark.parametrize("content", DOCUMENTS.values(), ids=DOCUMENTS)
@pytest.mark.parametrize("name", ["rows.json", "rows.jsonl"])
def test_json_as_people_save_it_gives_the_clean_rows(read, content, name):
    assert read(content, name) == ROWS


def test_rows_inside_an_object_are_found_and_a_lone_object_is_one_row(read):
    wrapped = {"version": 2, "authors": [{"name": "x"}], "data": OBJECTS}
    assert read(json.dumps(wrapped), "rows.json") == ROWS
    assert read(json.dumps(OBJECTS[0] | {"parts": OBJECTS}), "rows.json") == ROWS[:1]


@pytest.mark.parametrize(
    "sheets",
    [
        {"Rows": GRID},
        {"Rows": [["Spring term"], [], *[[None, *row] for row in GRID], [], [None, None]]},
        {"Read me": [["About"], ["These are questions."]], "Rows": GRID, "Empty": []},
        {"Rows": GRID, "Old": GRID[:2], "hidden": ["Old"]},
        {"Rows": [GRID[0], [*GRID[1], None, "check this one"], GRID[2]]},
    ],
    ids=["clean", "title and margin", "cover sheet", "hidden sheet", "note in the margin"],
)
def test_a_workbook_as_people_save_it_gives_the_clean_rows(read, sheets):
    assert read(workbook(**sheets), "rows.xlsx") == ROWS


def test_a_workbook_that_understates_its_size_loses_no_rows(read):
    content = with_sheet_xml(workbook(Rows=GRID), lambda xml: xml.replace("A1:C3", "A1:A1"))
    assert read(content, "rows.xlsx") == ROWS


def test_a_formula_gives_its_saved_value_and_is_refused_without_one(read):
    content = workbook(Rows=[GRID[0], GRID[1], ["Café or tea?", "café", "=1+1"]])
    with pytest.raises(InputError, match=r"sheet 'Rows', row 3, field 'weight'.*no saved value"):
        read(content, "rows.xlsx")
    saved = with_sheet_xml(content, lambda xml: re.sub(r"<v ?/>|<v></v>", "<v>2</v>", xml))
    assert read(saved, "rows.xlsx") == ROWS


def test_two_sheets_of_rows_need_a_choice(read):
    content = workbook(Train=GRID[:2], Test=GRID)
    with pytest.raises(InputError, match="'Train' and 'Test' both"):
        read(content, "rows.xlsx")
    assert read(content, "rows.xlsx", sheet="test") == ROWS


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ("Topic\nTides, and why\nWind\n", [{"topic": "Tides, and why"}, {"topic": "Wind"}]),
        ("My list\n\nFirst Name;Age\nAl, Jr;7\n", [{"first_name": "Al, Jr", "age": "7"}]),
        ("a,b\nx,y\n\nz,w\n", [{"a": "x", "b": "y"}, {"a": "z", "b": "w"}]),
        (",a\n0,x\n1,y\n", [{"a": "x"}, {"a": "y"}]),
    ],
)
def test_a_header_is_found_by_its_shape_when_no_name_is_known(read, content, rows):
    assert [row.model_dump() for row in read(content, model=Anything)] == rows


class Mood(enum.Enum):
    VERY_GLAD = "very_glad"


@pytest.mark.parametrize(
    ("kind", "cell", "value"),
    [
        (float, "1,234.5", 1234.5),
        (float, "1.234,5", 1234.5),
        (float, "1\xa0234,5", 1234.5),
        (float, "0,125", 0.125),
        (float, "1.125", 1.125),
        (float, "\u22121.5E+2", -150),
        (int, "12.0", 12),
        (int, "1,234", 1234),
        (int, "12345678901234567891", 12345678901234567891),
        (str, "007", "007"),
        (bool, "TRUE", True),
        (Mood, "Very Glad", Mood.VERY_GLAD),
        (Literal["Hard", 2] | None, "2", 2),
        (list[str], "a | b", ["a", "b"]),
        (list[str], "a|b\nc", ["a|b", "c"]),
        (list[str], '["a", 2]', ["a", "2"]),
        (list[str], "['a', \"it's\"]", ["a", "it's"]),
        (dict[str, int], '{"a": 1}', {"a": 1}),
        (datetime.date, "31/01/2024", datetime.date(2024, 1, 31)),
        (datetime.date, "1 Feb 2024", datetime.date(2024, 2, 1)),
    ],
)
def test_a_cell_is_read_as_its_fields_type(read, kind, cell, value):
    quoted = cell.replace('"', '""')
    [row] = read(f'value\n"{quoted}"\n', model=create_model("Row", value=(kind, ...)))
    assert row.value == value


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", CLEAN + "Three?,,1\n", r"a\.csv, row 4, field 'answer': the cell is empty"),
        ("a.csv", CLEAN + '"A\nB",1,1\nC,1,x\n', r"row 5 \(line 6\), field 'weight'.*'x'"),
        ("a.csv", CLEAN + "Three?,#REF!,1\n", "row 4, field 'answer'.*error #REF!"),
        ("a.csv", CLEAN + "One, two,3,1\n", "row 4: '1' is past the last of the 3 columns"),
        ("a.csv", CLEAN + '"Open,3,1\nNext,4,1\n', "row 4: a quoted value is not closed"),
        ("a.csv", CLEAN + "Total,4,3.5\n", "row 4: this is a row of totals"),
        ("a.csv", CLEAN + "Three?,3,NaN\n", "row 4, field 'weight': expected a number"),
        ("a.csv", "question;answer;weight\nA;1;1,234\n", "could be 1234 or 1.234"),
        ("a.csv", "question;answer;weight\nA;1;1.234\nB;1;2,5\n", "row 3.*decimal mark"),
        ("a.csv", "question,reply\nA,1\n", "field 'answer': there is no such column.*'reply'"),
        ("a.csv", "question,answer,Answer\nA,1,2\n", "row 1, field 'answer': two columns"),
        ("a.csv", "Two doubled?,4\nThree doubled?,6\n", "no header.*question, answer"),
        (
            "a.csv",
            CLEAN.replace("é", "ешка").encode("cp1251"),
            r"line 3: this is not UTF-8.*CSV UTF-8",
        ),
        ("a.csv", "question,answer\n", "no rows"),
        ("a.csv", "", "no rows"),
        ("a.csv", "question" + ",x" * 20_000, "more than 16,384 columns"),
        ("a.jsonl", LINES + '{"question": "A", "ans', "row 3: not valid JSON"),
        ("a.jsonl", LINES + '{"question": "A"}', "row 3, field 'answer': missing"),
        ("a.jsonl", '{"question": "A", "answer": 1, "answer": 2}', "'answer' appears twice"),
        ("a.json", json.dumps(OBJECTS)[:-1], "ends before the closing"),
        ("a.json", json.dumps(OBJECTS) * 2, "more text after the closing"),
        ("a.json", json.dumps({"train": OBJECTS, "test": OBJECTS}), "'train' and 'test' each"),
        ("a.json", '[{"x": ' + "[" * 150 + "]" * 150 + "}]", "more than 100 levels"),
        ("a.json", "[" * 100_000, "more than 100 levels"),
        ("a.json", "[1]", "row 1: expected an object"),
        ("a.xlsx", CLEAN, "not a readable .xlsx"),
        ("a.xls", CLEAN, r"save it as .*\.xlsx"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_a_bad_file_is_refused_with_its_place_and_cause(read, name, content, message):
    with pytest.raises(InputError, match=message):
        read(content, name)


def test_several_bad_rows_are_named_at_once(read):
    with pytest.raises(InputError) as raised:
        read(CLEAN + "A,,1\nB,1,1\nC,1,x\n")
    assert re.findall(r"row (\d), field '(\w+)'", str(raised.value)) == [
        ("4", "answer"),
        ("6", "weight"),
    ]


def test_a_place_makes_errors_for_checks_across_rows(tmp_path):
    (path := tmp_path / "rows.csv").write_text("Title\n" + CLEAN, encoding="utf-8")
    place, _ = list(read_rows(path, Question).located())[1]
    assert (
        str(place.error("is repeated", "answer")) == f"{path}, row 4, field 'answer': is repeated"
    )


@pytest.mark.parametrize("name", ["big.json", "big.csv"])
def test_a_large_file_is_read_in_little_memory(tmp_path, name):
    rows = [{"question": "x" * 2000, "answer": str(number)} for number in range(3000)]
    table = "question,answer\n" + "".join("{question},{answer}\n".format(**row) for row in rows)
    (path := tmp_path / name).write_text(json.dumps(rows) if name == "big.json" else table)
    tracemalloc.start()
    total = sum(int(row.answer) for row in read_rows(path, Question))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total == sum(range(3000))
    assert peak < path.stat().st_size / 5


def test_a_long_value_is_read_whole(read):
    long = "word " * 400_000 + "end"
    assert read(f"question,answer\n{long},1\n")[0].question == long
    assert read(json.dumps([{"question": long, "answer": "1"}]), "a.json")[0].question == long


def test_the_public_question_files_load_as_they_are(shared_data):
    for path in (shared_data / "math").glob("*.json"):
        assert len(list(read_rows(path, Question))) == len(json.loads(path.read_bytes()))


texts = (
    st.text(st.sampled_from("ab1,;|\t\n\"' é=\\{"), min_size=1, max_size=12)
    .map(str.strip)
    .filter(bool)
)


@given(
    rows=st.lists(st.tuples(texts, texts), min_size=1, max_size=5),
    separator=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
    title=st.sampled_from(["", "Title\n", "A, b; c\n\n"]),
)
def test_any_text_survives_a_table(tmp_path_factory, rows, separator, quoting, title):
    path = tmp_path_factory.getbasetemp() / "survives.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        file.write(title)
        csv.writer(file, delimiter=separator, quoting=quoting).writerows([GRID[0][:2], *rows])
    assert [(row.question, row.answer) for row in read_rows(path, Question)] == rows


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e9, 1e9) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
)


@settings(max_examples=60)
@given(rows=st.lists(values, min_size=1, max_size=4), margin=st.integers(0, 60))
def test_json_cut_anywhere_by_the_read_window_survives(tmp_path_factory, rows, margin):
    path = tmp_path_factory.getbasetemp() / "window.json"
    path.write_text(" " * (2**16 - margin) + json.dumps([{"value": row} for row in rows]))
    model = create_model("Row", value=(Any, ...))
    assert [row.value for row in read_rows(path, model)] == rows


@pytest.mark.parametrize("name", ["fuzz.csv", "fuzz.json", "fuzz.jsonl", "fuzz.xlsx"])
def test_a_damaged_file_gives_rows_or_an_input_error(read, name):
    class Rich(Question):
        tags: list[int] = []
        due: datetime.date | None = None

    rich = [row | {"tags": "[1, 2]", "due": "31/01/2024"} for row in OBJECTS]
    grid = [list(rich[0]), *(list(row.values()) for row in rich)]
    csv.writer(table := io.StringIO()).writerows(grid)
    chance = random.Random(7)
    pieces = [*"\"',;\n\r\t\0[]{}:-.e9\\<>", "1e999", "null", "\\ud800", "\ufeff", "\udcff"]

    def damage(text):
        for _ in range(chance.randint(1, 4)):
            at = chance.randrange(len(text))
            text = text[:at] + chance.choice(pieces) + text[at + chance.randint(0, 4) :]
        return text.encode(errors="surrogateescape")

    book = workbook(Rows=grid)
    damaged = {
        "fuzz.csv": lambda: damage(table.getvalue()),
        "fuzz.json": lambda: damage(json.dumps(rich)),
        "fuzz.jsonl": lambda: damage("\n".join(map(json.dumps, rich))),
        "fuzz.xlsx": lambda: with_sheet_xml(book, damage),
    }[name]
    outcomes = set()
    for _ in range(150 if name == "fuzz.xlsx" else 1000):
        try:
            outcomes.add(bool(read(damaged(), name, Rich)))
        except InputError as error:
            assert name in str(error)
            outcomes.add(False)
    assert outcomes == {True, False}
