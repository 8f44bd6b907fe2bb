"""The files that a study writes."""

import csv
import json
import math

import pytest

from orchestrator.graphs.study import write_csv, write_json


@pytest.mark.parametrize("rows", [[], [{"a": 1}, "b"]])
def test_an_iterator_is_written_as_a_json_array(tmp_path, rows):
    write_json(tmp_path / "a.json", iter(rows))
    assert json.loads((tmp_path / "a.json").read_text()) == rows


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-A1", "@x", "\t=1", " =1", "\r=1", "\uff1d1"])
def test_no_text_in_a_csv_starts_a_formula(tmp_path, text):
    write_csv(tmp_path / "a.csv", [{text: text, "number": -1, "digits": "-1.5", "list": ["=1"]}])
    with (tmp_path / "a.csv").open(encoding="utf-8-sig", newline="") as file:
        header, row = csv.reader(file)
    assert [header[0], *row] == [f"'{text}", f"'{text}", "-1", "-1.5", '["=1"]']


def test_a_write_that_fails_leaves_the_old_file_and_no_draft(tmp_path):
    write_json(tmp_path / "a.json", {"mean": math.nan})
    with pytest.raises(ZeroDivisionError):
        write_json(tmp_path / "a.json", (1 / number for number in (1, 0)))
    assert [json.loads(file.read_bytes()) for file in tmp_path.iterdir()] == [{"mean": None}]
