"""A baseline that is the folder of all nights stands for the latest one that passed."""

import pytest

from orchestrator import END, START, Graph, InputError
from orchestrator.graphs.study import evaluate_sync


def night(out, right, baseline, name="quiz"):
    """An evaluation that gets `right` of four items right, and may not fall."""
    graph = Graph(name)
    graph.path(START, lambda number: number < right, END)
    return evaluate_sync(
        graph.build(),
        [{"input": number} for number in range(4)],
        score=lambda row, output: output,
        out=out,
        baseline=baseline,
        fail_under={"score.change": 0},
    )


def test_a_regression_fails_every_night_until_it_is_mended(tmp_path):
    nights = [night(tmp_path / str(day), right, tmp_path) for day, right in enumerate([3, 1, 1, 4])]
    assert [summary.exit_code for summary in nights] == [0, 1, 1, 0]
    assert "baseline" not in nights[0].data
    assert f"The baseline is {tmp_path / '0'}." in nights[3].report.notes
    assert night(tmp_path / "4", 3, tmp_path).exit_code == 1


def test_neither_another_flow_nor_the_night_itself_is_a_baseline(tmp_path):
    night(tmp_path / "other", 4, tmp_path, name="other")
    for _ in range(2):
        assert "baseline" not in night(tmp_path / "own", 1, tmp_path).data


def test_a_mistyped_baseline_is_refused(tmp_path):
    with pytest.raises(InputError, match="not a study's folder"):
        night(tmp_path / "nights" / "1", 4, tmp_path / "nihgts")
