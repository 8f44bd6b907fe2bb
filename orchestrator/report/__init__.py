"""Pages for people: a run or a study as one HTML file that works offline."""

from orchestrator.report.graph import flow_html
from orchestrator.report.run import write_run_report
from orchestrator.report.study import write_study_report

__all__ = ["flow_html", "write_run_report", "write_study_report"]
