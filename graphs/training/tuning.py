"""Supervised fine-tuning on a chat-format file."""

from __future__ import annotations

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from orchestrator.errors import InputError
from orchestrator.graphs.training import results
from orchestrator.graphs.training.chats import read_chats
from orchestrator.graphs.training.folder import fingerprint, refuse_foreign, taking
from orchestrator.graphs.training.held_out import wording
from orchestrator.graphs.training.job import Job
from orchestrator.graphs.training.results import Training
from orchestrator.graphs.training.settings import Settings, lora_options
from orchestrator.graphs.training.tokens import Encoder, Row, TooLong, model_source


def fine_tune(
    file: str | PathLike[str],
    model: str,
    out: str | PathLike[str],
    *,
    held_out: str | PathLike[str] | None = None,
    options: Mapping[str, Any] | None = None,
    lora: bool | Mapping[str, Any] = False,
    accelerate: str | None = None,
    too_long: TooLong = "error",
) -> Training:
    """Train `model` on the assistant's turns in `file`, into `out`. The same call resumes.

    `options` are those of TRL's `SFTConfig`, and `lora` may hold those of peft's `LoraConfig`.
    The loss on the file `held_out` is measured before and after, less the examples that ask what
    one in `file` asks. Bad input raises `InputError` before the weights are loaded.
    """
    folder, base = Path(out).expanduser(), model_source(model)
    refuse_foreign(folder)
    rows, tests = list(read_chats(file)), list(read_chats(held_out)) if held_out else []
    if not rows:
        raise InputError(f"{file} has no examples")
    trained = set(map(_asked, rows))
    unseen = [row for row in tests if _asked(row) not in trained]
    if tests and not unseen:
        raise InputError(f"every example in {held_out} is in {file} too, so none is held out")
    settings = Settings("sft", options or {}, lora_options(lora), accelerate)
    settings.check()
    encoder = Encoder(base)
    fitted, tested = (encoder.fit(each, settings, too_long) for each in (rows, unseen))
    data = {"examples": fingerprint(fitted.rows), "held_out": fingerprint(tested.rows)}
    with taking(folder, {"command": "train", "model": base, **data, **settings.identity()}):
        job = Job("sft", base, settings, folder / "sft", folder / "model")
        figures = results.sft_figures(job.run(fitted.rows, tested.rows))
        dropped = fitted.dropped + tested.dropped
        notes = [f"{figures['steps']:,} steps on {len(fitted.rows):,} examples."]
        if loss := figures["held_out_loss"].get("all"):
            notes.append(f"Held-out loss went from {loss['before']:.3f} to {loss['after']:.3f}.")
        if copies := len(tests) - len(unseen):
            notes.append(f"Held-out examples left out because they are trained on: {copies:,}.")
        values = {"examples": len(fitted.rows), "too_long": dropped, **figures}
        return results.publish(folder, job.model, values, [], notes + results.dropped_note(dropped))


def _asked(row: Row) -> tuple[str, ...]:
    """Another reply to the same prompts is the same task."""
    return tuple(wording(m["content"]) for m in row["messages"] if m["role"] != "assistant")
