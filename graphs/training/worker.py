"""Hands a job to TRL. `accelerate launch` runs this module in each of its processes."""

from __future__ import annotations

import math
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import datasets
import huggingface_hub.constants
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM, PrinterCallback, TrainerCallback
from transformers.utils import logging
from trl.trainer.grpo_trainer import GRPOTrainer
from trl.trainer.sft_trainer import SFTTrainer

from orchestrator.cli.terminal import note
from orchestrator.graphs.study import write_jsonl
from orchestrator.graphs.training.job import Job, TrainingError, read_lines
from orchestrator.graphs.training.tokens import Encoder, Row

_SECONDS_BETWEEN_LINES = 10


def train(job: Job) -> None:
    """Train from the last checkpoint, and save the weights or the adapter, and the log."""
    checkpoint = job.last_checkpoint()
    try:
        with _quiet():
            make = _sft if job.settings.method == "sft" else _grpo
            trainer = make(job, Encoder(job.base))
            trainer.remove_callback(PrinterCallback)
            trainer.add_callback(_Progress(job.name))
            trainer.train(resume_from_checkpoint=checkpoint and str(checkpoint))
            if trainer.eval_dataset is not None:
                trainer.evaluate()
            # The trainer turns the cache off, and the saved config would keep it so.
            trainer.model.config.use_cache = True
            trainer.save_model(str(job.saved))
    except torch.OutOfMemoryError as error:
        raise TrainingError(
            f"{job.name}: out of memory; use --lora, a lower per_device_train_batch_size, "
            "or several GPUs with --accelerate zero3"
        ) from error
    if trainer.is_world_process_zero():
        write_jsonl(job.log, trainer.state.log_history)


def merge_adapter(job: Job) -> None:
    """Fold the adapter into its base, so that the model loads anywhere and needs nothing else."""
    with _quiet():
        # In half precision the sum would round a small update away.
        base = AutoModelForCausalLM.from_pretrained(job.base, dtype=torch.float32)
        PeftModel.from_pretrained(base, job.saved).merge_and_unload().save_pretrained(job.draft)
        Encoder(job.base).tokenizer.save_pretrained(job.draft)


def _sft(job: Job, encoder: Encoder) -> Any:
    def encode(batch: Any) -> dict[str, list[list[int]]]:
        made = [sequence for chat in batch["messages"] for sequence in encoder.labelled(chat)]
        return {name: [sequence[name] for sequence in made] for name in ("input_ids", "labels")}

    def encoded(rows: list[Row]) -> Any:
        chats = datasets.Dataset.from_dict({"messages": [row["messages"] for row in rows]})
        return chats.map(encode, batched=True, remove_columns="messages", new_fingerprint="tokens")

    groups = defaultdict(list)
    for row in read_lines(job.held_out):
        groups[row.get("group", "all")].append(row)
    settings = job.settings
    config = settings.config(
        job.checkpoints,
        disable_tqdm=True,
        # Every example has been checked, so none is to be cut; but packing needs a length.
        max_length=encoder.limit(settings)[0] if settings.option("packing") else None,
        eval_on_start=bool(groups) and job.last_checkpoint() is None,
    )
    return SFTTrainer(
        job.base,
        args=config,
        train_dataset=encoded(read_lines(job.examples)),
        eval_dataset={name: encoded(rows) for name, rows in groups.items()} or None,
        processing_class=encoder.tokenizer,
        peft_config=settings.lora_config(),
    )


def _grpo(job: Job, encoder: Encoder) -> Any:
    assert job.reward is not None
    rows = [{**row, "prompt": encoder.disarmed(row["prompt"])} for row in read_lines(job.examples)]
    encoder.tokenizer.padding_side = "left"
    return GRPOTrainer(
        job.base,
        reward_funcs=resolve_name(job.reward)(**job.reward_arguments),
        args=job.settings.config(job.checkpoints, disable_tqdm=True),
        train_dataset=datasets.Dataset.from_list(rows),
        processing_class=encoder.tokenizer,
        peft_config=job.settings.lora_config(),
    )


class _Progress(TrainerCallback):
    """A line on stderr now and then. It also stops a training whose numbers have overflowed."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._first_step, self._started, self._shown = 0, 0.0, -math.inf

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._first_step = state.global_step
        if state.global_step and state.is_world_process_zero:
            note(f"{self._name}: resuming after step {state.global_step:,}")

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._started = self._started or time.monotonic()

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        control.should_log |= state.global_step >= state.max_steps

    def on_log(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        logs, step, now = given["logs"], state.global_step, time.monotonic()
        if "loss" not in logs:
            return
        # In float16 the scaler skips a step that overflows, and that is normal.
        if not args.fp16 and not math.isfinite(logs["loss"] + logs.get("grad_norm", 0)):
            raise TrainingError(f"{self._name} diverged at step {step:,}; lower learning_rate")
        due = now - self._shown >= _SECONDS_BETWEEN_LINES or step == state.max_steps
        if due and state.is_world_process_zero:
            self._shown = now
            pace = (now - self._started) / max(1, step - self._first_step)
            left = timedelta(seconds=round(pace * (state.max_steps - step)))
            figures = [f"{name} {logs[name]:.3f}" for name in ("loss", "reward") if name in logs]
            where = f"step {step:,} of {state.max_steps:,}"
            note(f"{self._name}: {', '.join([where, *figures])}, {left} left")


@contextmanager
def _quiet() -> Iterator[None]:
    """No bars from the libraries, and no report of the training from TRL to Hugging Face."""
    hub: Any = huggingface_hub.constants
    telemetry_off, hub.HF_HUB_DISABLE_TELEMETRY = hub.HF_HUB_DISABLE_TELEMETRY, True
    libraries: list[Any] = [logging, datasets.logging]
    showing = [library for library in libraries if library.is_progress_bar_enabled()]
    for library in showing:
        library.disable_progress_bar()
    try:
        yield
    finally:
        hub.HF_HUB_DISABLE_TELEMETRY = telemetry_off
        for library in showing:
            library.enable_progress_bar()


if __name__ == "__main__":
    train(Job.read(Path(sys.argv[1])))
