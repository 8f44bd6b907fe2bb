"""Studies: batches with a score, which resume, share one budget and report with intervals.

Each name is imported on first use.
"""

from typing import TYPE_CHECKING

from orchestrator.lazy import lazy_exports

if TYPE_CHECKING:
    from orchestrator.graphs.study.command import study_command as study_command
    from orchestrator.graphs.study.evaluator import evaluate as evaluate
    from orchestrator.graphs.study.evaluator import evaluate_sync as evaluate_sync
    from orchestrator.graphs.study.evaluator import evaluation as evaluation
    from orchestrator.graphs.study.intervals import Estimate as Estimate
    from orchestrator.graphs.study.intervals import Mean as Mean
    from orchestrator.graphs.study.intervals import bootstrap as bootstrap
    from orchestrator.graphs.study.intervals import change_in_share as change_in_share
    from orchestrator.graphs.study.intervals import mean as mean
    from orchestrator.graphs.study.intervals import share as share
    from orchestrator.graphs.study.options import StudyOptions as StudyOptions
    from orchestrator.graphs.study.printing import print_summary as print_summary
    from orchestrator.graphs.study.reading.rows import Rows as Rows
    from orchestrator.graphs.study.reading.rows import read_rows as read_rows
    from orchestrator.graphs.study.reading.source import Place as Place
    from orchestrator.graphs.study.reading.source import text_lines as text_lines
    from orchestrator.graphs.study.report import Bars as Bars
    from orchestrator.graphs.study.report import Entry as Entry
    from orchestrator.graphs.study.report import Figure as Figure
    from orchestrator.graphs.study.report import ItemView as ItemView
    from orchestrator.graphs.study.report import Lines as Lines
    from orchestrator.graphs.study.report import Matrix as Matrix
    from orchestrator.graphs.study.report import Report as Report
    from orchestrator.graphs.study.report import Section as Section
    from orchestrator.graphs.study.report import Table as Table
    from orchestrator.graphs.study.results import Counts as Counts
    from orchestrator.graphs.study.results import Item as Item
    from orchestrator.graphs.study.results import ItemFailed as ItemFailed
    from orchestrator.graphs.study.results import Results as Results
    from orchestrator.graphs.study.results import Scored as Scored
    from orchestrator.graphs.study.results import read_results as read_results
    from orchestrator.graphs.study.run import StudyRun as StudyRun
    from orchestrator.graphs.study.runner import Recipe as Recipe
    from orchestrator.graphs.study.study import Study as Study
    from orchestrator.graphs.study.summary import Summary as Summary
    from orchestrator.graphs.study.writing import write_csv as write_csv
    from orchestrator.graphs.study.writing import write_json as write_json
    from orchestrator.graphs.study.writing import write_jsonl as write_jsonl
else:
    _EXPORTS = {
        "command": ["study_command"],
        "evaluator": ["evaluate", "evaluate_sync", "evaluation"],
        "intervals": ["Estimate", "Mean", "bootstrap", "change_in_share", "mean", "share"],
        "options": ["StudyOptions"],
        "printing": ["print_summary"],
        "reading.rows": ["Rows", "read_rows"],
        "reading.source": ["Place", "text_lines"],
        "report": [
            "Bars",
            "Entry",
            "Figure",
            "ItemView",
            "Lines",
            "Matrix",
            "Report",
            "Section",
            "Table",
        ],
        "results": ["Counts", "Item", "ItemFailed", "Results", "Scored", "read_results"],
        "run": ["StudyRun"],
        "runner": ["Recipe"],
        "study": ["Study"],
        "summary": ["Summary"],
        "writing": ["write_csv", "write_json", "write_jsonl"],
    }
    __getattr__, __dir__, __all__ = lazy_exports(__name__, _EXPORTS)
