"""How a model is trained: options for TRL and peft, checked before any weights are loaded."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, fields
from difflib import get_close_matches
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from pydantic import TypeAdapter, ValidationError

from orchestrator.errors import InputError, require

Method = Literal["sft", "grpo"]
"""How to train: on given replies, or on rewards."""

_COMMON = {"logging_steps": 1, "save_steps": 100, "save_total_limit": 2, "report_to": "none"}
_DEFAULTS: dict[Method, dict[str, Any]] = {
    "sft": {**_COMMON, "max_length": None},
    "grpo": {**_COMMON, "vllm_server_host": "127.0.0.1"},
}
_LORA = {"r": 16, "lora_alpha": 32, "target_modules": "all-linear", "task_type": "CAUSAL_LM"}
# These would move the output, or change which tokens the checks counted and the loss covers.
_OURS = (
    "output_dir",
    "resume_from_checkpoint",
    "eval_on_start",
    "assistant_only_loss",
    "completion_only_loss",
    "chat_template_path",
)
_FREE_TO_CHANGE = ("report_to", "run_name", "logging_steps", "save_steps", "save_total_limit")
# peft's annotations are strings, and TRL's are types.
_SCALARS: dict[object, Any] = {
    spelling: kind
    for plain in (int, float, bool)
    for kind in (plain, plain | None)
    for spelling in (kind, getattr(kind, "__name__", str(kind)))
}


def require_extra() -> None:
    """Raise `MissingExtraError` unless the `train` extra is installed."""
    require("trl", "peft", "datasets", "yaml", "torch", "transformers", extra="train")


@dataclass(frozen=True)
class Settings:
    """One trainer's settings.

    `options` are those of TRL's `SFTConfig` or `GRPOConfig`. `lora` holds those of peft's
    `LoraConfig`, and None trains all weights. `accelerate` is a config file of
    `accelerate launch`, or the name of one that TRL ships. `sequences_per_step` sets the gradient
    accumulation, however many processes there are, unless `options` does.
    """

    method: Method
    options: Mapping[str, Any] = field(default_factory=dict)
    lora: Mapping[str, Any] | None = None
    accelerate: str | None = None
    sequences_per_step: int | None = None

    def check(self) -> None:
        """Raise `InputError` for whatever the trainer would refuse once the model is loaded."""
        require_extra()
        options = self._checked_options()
        self.lora_config()
        _require_packages(options)
        if self.accelerate is not None:
            # Only the launched processes can make the config, as it depends on their number.
            self.launch_arguments()
        elif options.get("deepspeed") or options.get("fsdp"):
            raise InputError("DeepSpeed and FSDP need a launcher: add --accelerate CONFIG")
        elif self.config(Path("unused")).n_gpu > 1:
            raise InputError(
                "several GPUs are visible: add --accelerate multi_gpu to use them all, "
                "or choose one with CUDA_VISIBLE_DEVICES"
            )

    def option(self, name: str) -> Any:
        """The value that the trainer will have."""
        return self._checked_options().get(name, getattr(self._config_class(), name, None))

    def require_examples(self, count: int) -> None:
        """GRPO drops a batch that is not full, so with too few prompts it would do nothing."""
        if self.method == "grpo" and self.accelerate is None:
            config = self.config(Path("unused"))
            if count < (needed := config.generation_batch_size // config.num_generations):
                raise InputError(
                    f"one batch of GRPO takes {needed:,} prompts, and the set has {count:,}; add "
                    "more, or lower per_device_train_batch_size or gradient_accumulation_steps"
                )

    def identity(self) -> dict[str, Any]:
        """What may not change between a training and its resumption."""
        options = {k: v for k, v in self._checked_options().items() if k not in _FREE_TO_CHANGE}
        return {**options, "lora": self.lora}

    def config(self, folder: Path, **ours: Any) -> Any:
        """TRL's config, for the hardware that this process has."""
        import torch
        from transformers.utils.import_utils import is_torch_bf16_gpu_available

        options = self._checked_options()
        on_cpu = options.get("use_cpu") or not torch.accelerator.is_available()
        hardware = {
            "use_cpu": on_cpu,
            "bf16": not on_cpu and not options.get("fp16") and is_torch_bf16_gpu_available(),
            "dataloader_pin_memory": not on_cpu,
        }
        if self.sequences_per_step:
            processes = int(os.environ.get("WORLD_SIZE", 1))
            at_once = processes * max(1, self.option("per_device_train_batch_size"))
            hardware["gradient_accumulation_steps"] = max(1, self.sequences_per_step // at_once)
        try:
            return self._config_class()(str(folder), **hardware | options | ours)
        except (ValueError, TypeError, ZeroDivisionError) as error:
            raise InputError(f"{self.method}: {error}") from error

    def lora_config(self) -> Any:
        """peft's `LoraConfig`, or None without LoRA. Raises `InputError` for a bad option."""
        from peft import LoraConfig

        if self.lora is None:
            return None
        options = _typed(_LORA | dict(self.lora), LoraConfig, "lora")
        try:
            return LoraConfig(**options)
        except (ValueError, TypeError) as error:
            raise InputError(f"lora: {error}") from error

    def launch_arguments(self) -> list[str]:
        """What `accelerate launch` is told."""
        import torch
        import yaml

        name = str(self.accelerate)
        shipped = {p.stem: p for p in Path(str(files("trl") / "accelerate_configs")).glob("*.yaml")}
        if (path := Path(name).expanduser()).is_file():
            extra = []
        elif name in shipped:
            if not (devices := torch.accelerator.device_count()):
                raise InputError(f"the accelerate config {name!r} needs a GPU, and there is none")
            # TRL's files are written for eight.
            path, extra = shipped[name], [f"--num_processes={devices}"] * (name != "single_gpu")
        else:
            names = ", ".join(sorted(shipped))
            raise InputError(f"{name!r} is no accelerate config file, and none of TRL's: {names}")
        try:
            config = dict(yaml.safe_load(path.read_bytes()))
        except (yaml.YAMLError, TypeError, ValueError):
            raise InputError(f"{path} is not a config file of accelerate") from None
        _require_packages({"deepspeed": config.get("distributed_type") == "DEEPSPEED"})
        return [f"--config_file={path}", *extra]

    def _config_class(self) -> Any:
        from trl.trainer.grpo_config import GRPOConfig
        from trl.trainer.sft_config import SFTConfig

        return SFTConfig if self.method == "sft" else GRPOConfig

    def _checked_options(self) -> dict[str, Any]:
        if taken := [name for name in _OURS if name in self.options]:
            raise InputError(f"{self.method}.{taken[0]} is set by the command; leave it out")
        if "hub_token" in self.options:
            raise InputError("settings are stored in the output folder: give the token in HF_TOKEN")
        options = _DEFAULTS[self.method] | dict(self.options)
        return _typed(options, self._config_class(), self.method)


def lora_options(lora: bool | Mapping[str, Any] | None) -> Mapping[str, Any] | None:
    """True stands for the default adapter, and False for none."""
    if isinstance(lora, Mapping):
        return lora
    return {} if lora else None


def refuse_unknown(given: Iterable[object], known: Collection[str], prefix: str = "") -> None:
    """Raise `InputError` for the first key that is not known, with the one that may be meant."""
    for key in given:
        if key not in known:
            close = get_close_matches(str(key).lower(), known, n=1)
            hint = f"; did you mean {prefix + close[0]!r}?" if close else ""
            raise InputError(f"unknown key {prefix + str(key)!r}{hint}")


def read_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """`a.b=1` as `{"a": {"b": 1}}`. A value is read as YAML."""
    require_extra()
    import yaml

    read: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals or not key.strip():
            raise InputError(f"--set takes KEY=VALUE (got {assignment!r})")
        try:
            value = yaml.safe_load(text)
        except yaml.YAMLError:
            raise InputError(f"the value of --set {key} is not YAML: {text!r}") from None
        for part in reversed(key.strip().split(".")):
            value = {part: value}
        read = merged(read, value)
    return read


def merged(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Later layers win. Mappings are merged key by key."""
    whole: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            both = isinstance(value, Mapping) and isinstance(whole.get(key), Mapping)
            whole[key] = merged(whole[key], value) if both else value
    return whole


def _typed(options: Mapping[str, Any], config: Any, section: str) -> dict[str, Any]:
    """Dataclasses check no types, and YAML reads `3e-6` as text."""
    kinds = {each.name: each.type for each in fields(config) if each.init}
    refuse_unknown(options, kinds, f"{section}.")
    typed = dict(options)
    for name, value in options.items():
        if kind := _SCALARS.get(kinds[name]):
            try:
                typed[name] = TypeAdapter(kind).validate_python(value)
            except ValidationError as error:
                problem = error.errors()[0]["msg"]
                raise InputError(f"{section}.{name}: {problem} (got {value!r})") from None
    return typed


def _require_packages(options: Mapping[str, Any]) -> None:
    needed = {
        "wandb": "wandb" in (options.get("report_to") or ""),
        "vllm": options.get("use_vllm"),
        "deepspeed": options.get("deepspeed"),
    }
    for package, wanted in needed.items():
        if wanted and find_spec(package) is None:
            target = '"trl[vllm]"' if package == "vllm" else package
            raise InputError(f"these settings need {package}: run pip install {target}")
