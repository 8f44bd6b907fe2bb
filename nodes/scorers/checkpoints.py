"""How each family of local reward models is loaded, fed and read. Importing this loads torch."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
import transformers

from orchestrator.nodes.scorers import formats
from orchestrator.nodes.scorers.base import ScorerError, ScorerRole, ScorerSetupError


@dataclass(frozen=True)
class Encoded:
    """A solution's tokens, and the positions at which its steps are read."""

    ids: list[int]
    positions: Sequence[int] = ()
    segments: Sequence[int] = ()
    """Which text of a pair each token is from, for an encoder such as BERT."""


class Checkpoint(ABC):
    auto_class: ClassVar[str] = "AutoModel"
    labels: ClassVar[int | None] = None

    def __init__(self, name: str, model: Any, tokenizer: Any, separator: str) -> None:
        self.name, self.model, self.tokenizer, self.separator = name, model, tokenizer, separator

    def encode(self, question: str, solution: str, steps: Sequence[str]) -> Encoded:
        encoded = self._encode(question, solution, steps)
        room = min(
            getattr(self.model.config, "max_position_embeddings", None) or float("inf"),
            self.tokenizer.model_max_length,
        )
        if len(encoded.ids) > room:
            raise ScorerError(
                f"the solution takes {len(encoded.ids):,} tokens, and {self.name} reads {room:,}"
            )
        return encoded

    def run(self, batch: Sequence[Encoded]) -> list[list[float]]:
        """For each solution, its one logit or its steps' probabilities."""
        pad, width = self._pad_id(batch), max(len(item.ids) for item in batch)

        def padded(rows: Iterable[Sequence[int]], filler: int = 0) -> torch.Tensor:
            full = [[*row, *[filler] * (width - len(row))] for row in rows]
            return torch.tensor(full, device=self.model.device)

        inputs = {
            "input_ids": padded((item.ids for item in batch), pad),
            "attention_mask": padded([1] * len(item.ids) for item in batch),
        }
        if batch[0].segments:
            inputs["token_type_ids"] = padded(item.segments for item in batch)
        with torch.inference_mode():
            logits = self.model(**inputs)[0]
            return [self._read(row, item).tolist() for row, item in zip(logits, batch, strict=True)]

    @abstractmethod
    def _encode(self, question: str, solution: str, steps: Sequence[str]) -> Encoded: ...

    def _read(self, logits: torch.Tensor, item: Encoded) -> torch.Tensor:
        return logits[list(item.positions)].float().softmax(-1)[:, 1]

    def _pad_id(self, batch: Sequence[Encoded]) -> int:
        return getattr(self.model.config, "pad_token_id", None) or 0

    def _ids(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def _chat_ids(self, chat: formats.Messages) -> list[int]:
        # The template writes the special tokens itself; adding them again would double BOS.
        return self._ids(self.tokenizer.apply_chat_template(chat, tokenize=False))

    def _at_markers(self, ids: list[int], marker: int, steps: int) -> Encoded:
        positions = [place for place, token in enumerate(ids) if token == marker]
        if len(positions) != steps:
            raise ScorerError(f"{self.name} finds {len(positions)} step markers in {steps} steps")
        return Encoded(ids, positions)


class _Classifier(Checkpoint):
    auto_class = "AutoModelForSequenceClassification"
    labels: ClassVar[int | None] = 1

    def __init__(self, name: str, model: Any, tokenizer: Any, separator: str) -> None:
        super().__init__(name, model, tokenizer, separator)
        self._own_pad: int | None = getattr(model.config, "pad_token_id", None)

    def _encode(self, question: str, solution: str, steps: Sequence[str]) -> Encoded:
        if self.tokenizer.chat_template:
            return Encoded(self._chat_ids(formats.outcome_chat(question, solution)))
        pair = self.tokenizer(question, solution, verbose=False)
        return Encoded(pair["input_ids"], segments=pair.get("token_type_ids", ()))

    def _pad_id(self, batch: Sequence[Encoded]) -> int:
        if self._own_pad is not None:
            return self._own_pad
        # The model reads its last token that is not padding, so no input may end in the pad.
        pad = min(set(range(len(batch) + 1)) - {item.ids[-1] for item in batch})
        self.model.config.pad_token_id = pad
        return pad

    def _read(self, logits: torch.Tensor, item: Encoded) -> torch.Tensor:
        return logits.float().reshape(1)


class _InternLM(_Classifier):
    auto_class = "AutoModel"
    labels = None

    def _encode(self, question: str, solution: str, steps: Sequence[str]) -> Encoded:
        ids = self._chat_ids(formats.outcome_chat(question, solution))
        reward_token = self.model.config.reward_token_id
        return Encoded(ids if ids[-1] == reward_token else [*ids, reward_token])


class _Trl(Checkpoint):
    auto_class = "AutoModelForTokenClassification"
    labels = 2

    def _encode(self, question: str, solution: str, steps: Sequence[str]) -> Encoded:
        start = self.tokenizer.bos_token_id
        ids, positions = ([] if start is None else [start]) + self._ids(question), []
        for step in steps:
            ids += self._ids(step) + self._ids(self.separator)
            positions.append(len(ids) - 1)
        return Encoded(ids, positions)


class _Qwen(Checkpoint):
    def _encode(self, question: str, solution: str, steps: Sequence[str]) -> Encoded:
        ids = self._chat_ids(formats.qwen_chat(question, steps))
        return self._at_markers(ids, self._ids(formats.QWEN_MARKER)[0], len(steps))


class _Shepherd(Checkpoint):
    auto_class = "AutoModelForCausalLM"

    def _encode(self, question: str, solution: str, steps: Sequence[str]) -> Encoded:
        ids = self.tokenizer.encode(formats.shepherd_text(question, steps), verbose=False)
        return self._at_markers(ids, self._after_space(formats.SHEPHERD_MARKER), len(steps))

    def _read(self, logits: torch.Tensor, item: Encoded) -> torch.Tensor:
        good_and_bad = [self._after_space("+"), self._after_space("-")]
        return logits[list(item.positions)][:, good_and_bad].float().softmax(-1)[:, 0]

    def _after_space(self, word: str) -> int:
        return self._ids(f"a {word}")[-1]


_FAMILIES: dict[str, type[Checkpoint]] = {
    "classifier": _Classifier,
    "internlm": _InternLM,
    "trl": _Trl,
    "qwen": _Qwen,
    "shepherd": _Shepherd,
}
_ARCHITECTURES = {
    "outcome": {"ForSequenceClassification": "classifier", "InternLM2ForRewardModel": "internlm"},
    "process": {"ForTokenClassification": "trl", "ForProcessRewardModel": "qwen"},
}


def load(
    name: str,
    role: ScorerRole,
    *,
    format: str | None,
    separator: str,
    device: str | None,
    trust_remote_code: bool,
) -> Checkpoint:
    """Load a reward model, and refuse one whose scores would be meaningless."""
    trust = {"trust_remote_code": trust_remote_code}
    device = device or ("cuda" if torch.cuda.is_available() else "cpu")
    try:
        settings, _ = transformers.PretrainedConfig.get_config_dict(name)
        family = _FAMILIES[format or _format_of(name, role, settings)]
        if family.auto_class == "AutoModel" and not trust_remote_code:
            raise ScorerSetupError(
                f"{name} runs code of its own; if you trust it, add ,trust_remote_code to its spec"
            )
        auto: Any = getattr(transformers, family.auto_class)
        dtype = torch.float32 if device == "cpu" else "auto"
        model, report = auto.from_pretrained(name, dtype=dtype, output_loading_info=True, **trust)
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, **trust)
        model = model.to(device).eval()
    except ScorerSetupError:
        raise
    except (OSError, ValueError, RuntimeError, ImportError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise ScorerSetupError(f"cannot load the reward model {name}: {reason}") from error
    if missing := sorted(report["missing_keys"]):
        raise ScorerSetupError(f"{name} has no trained {missing[0]}, so its scores would be random")
    if family.labels not in (None, model.config.num_labels):
        raise ScorerSetupError(
            f"{name} has {model.config.num_labels} labels, where this scorer needs {family.labels}"
        )
    return family(name, model, tokenizer, separator)


def _format_of(name: str, role: ScorerRole, settings: dict[str, Any]) -> str:
    architecture = (settings.get("architectures") or ["model of unknown kind"])[0]
    for ending, format in _ARCHITECTURES[role].items():
        if architecture.endswith(ending):
            return format
    if role == "process" and "shepherd" in name.lower():
        return "shepherd"
    raise ScorerSetupError(
        f"{name} is a {architecture}, which is no known {role} reward model; give its format=, "
        f"or write judge:local:{name} to use a chat model as a judge"
    )
