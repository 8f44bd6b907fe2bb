"""One trainer's run: started or resumed, here or under `accelerate launch`, and saved whole."""

from __future__ import annotations

import gc
import json
import shutil
import subprocess
import sys
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from orchestrator.cli.terminal import note
from orchestrator.errors import OrchestratorError
from orchestrator.graphs.study import write_json, write_jsonl
from orchestrator.graphs.training.settings import Settings
from orchestrator.graphs.training.tokens import Row


class TrainingError(OrchestratorError):
    """A training stopped. Its checkpoints are kept."""


@dataclass(frozen=True)
class Job:
    """Trains `base` into the folder `model`, and keeps its examples and its log in `folder`.

    `reward` is `module:function`. Called with `reward_arguments`, it gives TRL's reward function.
    """

    name: str
    base: str
    settings: Settings
    folder: Path
    model: Path
    reward: str | None = None
    reward_arguments: Mapping[str, Any] = field(default_factory=dict)

    @property
    def examples(self) -> Path:
        """The file of examples to train on."""
        return self.folder / "train.jsonl"

    @property
    def held_out(self) -> Path:
        """The file of examples on which the loss is measured."""
        return self.folder / "held_out.jsonl"

    @property
    def checkpoints(self) -> Path:
        """The folder of the trainer's checkpoints."""
        return self.folder / "checkpoints"

    @property
    def log(self) -> Path:
        """The file of what the trainer logged."""
        return self.folder / "log.jsonl"

    @property
    def draft(self) -> Path:
        """Where the model is written, so that `model` appears whole or not at all."""
        return self.folder / "model.part"

    @property
    def saved(self) -> Path:
        """Where the trainer saves."""
        return self.draft if self.settings.lora is None else self.folder / "adapter"

    def last_checkpoint(self) -> Path | None:
        """The latest that is whole. A crash can leave a later one without its last file."""
        steps = {}
        for state in self.checkpoints.glob("checkpoint-*/trainer_state.json"):
            try:
                progress = json.loads(state.read_bytes())
            except ValueError:
                continue
            # Resumed at its very end, the trainer would take one step too many.
            if progress["global_step"] < progress["max_steps"]:
                steps[progress["global_step"]] = state.parent
        return steps[max(steps)] if steps else None

    def run(self, rows: Iterable[Row], held_out: Iterable[Row] = ()) -> list[dict[str, Any]]:
        """Train, unless that is done, and give the log. A held-out row may name its `group`."""
        if self.model.exists():
            note(f"{self.name}: trained earlier, so {self.model} is kept as it is")
        else:
            if self.last_checkpoint() is None:
                write_jsonl(self.examples, rows)
                write_jsonl(self.held_out, held_out)
            self._train()
            self._publish()
        shutil.rmtree(self.checkpoints, ignore_errors=True)
        return read_lines(self.log)

    @classmethod
    def read(cls, path: Path) -> Job:
        """The job that is stored at `path`."""
        data = json.loads(path.read_bytes())
        paths = {name: Path(data[name]) for name in ("folder", "model")}
        return cls(**{**data, **paths, "settings": Settings(**data["settings"])})

    def _train(self) -> None:
        worker = "orchestrator.graphs.training.worker"
        if self.settings.accelerate is None:
            from orchestrator.graphs.training.worker import train

            return train(self)
        write_json(path := self.folder / "job.json", asdict(self))
        launch = [sys.executable, "-m", "accelerate.commands.launch"]
        command = [*launch, *self.settings.launch_arguments(), "--module", worker, str(path)]
        if code := subprocess.run(command, check=False).returncode:
            raise TrainingError(
                f"{self.name}: accelerate ended with code {code}, for the reason above; "
                "the same command resumes from the last checkpoint"
            )
        return None

    def _publish(self) -> None:
        from orchestrator.graphs.training.worker import merge_adapter

        free_memory()
        if self.settings.lora is not None:
            merge_adapter(self)
        self.draft.rename(self.model)
        free_memory()


def read_lines(path: Path) -> list[dict[str, Any]]:
    with path.open("rb") as lines:
        return list(map(json.loads, lines))


def free_memory() -> None:
    """Let go of a model that is no longer used, before the next is loaded."""
    import torch

    gc.collect()
    if torch.accelerator.is_available():
        torch.accelerator.empty_cache()
