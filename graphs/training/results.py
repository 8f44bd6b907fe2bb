"""What a training gives back: its model, and figures from its log and its evaluation."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from anyio.from_thread import start_blocking_portal

from orchestrator.graphs.study import Study, StudyOptions, Summary, Table, write_json
from orchestrator.graphs.study.writing import as_figures
from orchestrator.graphs.training.folder import VERSION
from orchestrator.graphs.training.job import free_memory

Log = Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class Training:
    """A finished training. `data` is summary.json, and `training[key]` reads it."""

    folder: Path
    model: Path
    """The trained model, for `local:` or vLLM."""
    data: dict[str, Any]
    tables: Sequence[Table] = ()
    notes: Sequence[str] = ()
    exit_code: int = 0
    """1 if the evaluation has failed items, or stopped early."""

    def __getitem__(self, key: str) -> Any:
        return self.data[key]


def publish(
    folder: Path,
    model: Path,
    values: Mapping[str, Any],
    tables: Sequence[Table],
    notes: Sequence[str],
    studies: Sequence[Summary] = (),
) -> Training:
    """Write summary.json. Any of `studies` that is not complete adds a note."""
    notes = [*notes, *(unfinished(study) for study in studies if study.exit_code)]
    data = as_figures({"model": model, **values, "notes": notes, "version": VERSION})
    write_json(folder / "summary.json", data)
    return Training(folder, model, data, tables, notes, int(any(s.exit_code for s in studies)))


def unfinished(study: Summary) -> str:
    """Why a study is not complete, and how to go on."""
    errors = study["errors"]
    why = study["stopped"] or f"{study.failed:,} failed ({errors[0]['error'] if errors else ''})"
    return f"{study.folder} is not complete: {why}. The same command goes on from there."


def conduct(study: Study, options: StudyOptions) -> Summary:
    """Run a study from code that blocks, even where an event loop runs, as in a notebook."""
    with start_blocking_portal() as portal:
        summary = portal.call(study.run, options)
    free_memory()
    return summary


def sft_figures(log: Log) -> dict[str, Any]:
    """The steps, and the loss on each held-out group before and after."""
    losses: dict[str, dict[str, float]] = {}
    for entry in log:
        for key, loss in entry.items():
            if key.startswith("eval_") and key.endswith("_loss"):
                group = key.removeprefix("eval_").removesuffix("_loss")
                losses.setdefault(group, {"before": loss})["after"] = loss
    return {"steps": log[-1]["step"], "held_out_loss": losses}


def grpo_figures(log: Log) -> dict[str, Any]:
    """The steps, the mean reward of each half, and the share of groups that could teach."""
    scored = [entry for entry in log if "reward" in entry]
    rewards, half = [entry["reward"] for entry in scored], (len(scored) + 1) // 2
    return {
        "steps": log[-1]["step"],
        "reward": {"first_half": fmean(rewards[:half]), "second_half": fmean(rewards[-half:])},
        "varied_groups": 1 - fmean(entry["frac_reward_zero_std"] for entry in scored),
    }


def dropped_note(dropped: int) -> list[str]:
    """A report's note on the examples that were too long, if there were any."""
    return [f"Examples left out for their length: {dropped:,}."] if dropped else []
