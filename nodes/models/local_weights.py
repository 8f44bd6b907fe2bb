"""Loading a transformers model, or a peft adapter on its base, with its tokenizer."""

from __future__ import annotations

import sys
from functools import cached_property
from typing import Any

import torch
from jinja2 import TemplateError
from llguidance import LLMatcher, LLTokenizer
from llguidance.hf import from_tokenizer
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.utils import logging
from transformers.utils.hub import has_file
from transformers.utils.peft_utils import find_adapter_config_file

from orchestrator.errors import InputError, require
from orchestrator.nodes.models import local_prompt
from orchestrator.nodes.models.errors import ModelSetupError

# For a model whose makers name no sampling settings. Greedy samples would all be the same.
_DEFAULT_SAMPLING = {"temperature": 0.7, "top_k": 50}
_SAMPLING = ("temperature", "top_k", "top_p", "min_p", "repetition_penalty")


class Weights:
    """A loaded model. No code from the model's repository is run."""

    def __init__(self, name: str, device: str | None, dtype: str | None) -> None:
        self.name = name
        accelerator = torch.accelerator.current_accelerator(check_available=True)
        device = device or (accelerator.type if accelerator else "cpu")
        # Most CPUs run half precision far slower than single.
        dtype = dtype or ("float32" if device == "cpu" else "auto")
        had_bars = logging.is_progress_bar_enabled()
        if not _on_terminal():
            logging.disable_progress_bar()  # type: ignore[no-untyped-call]
        try:
            self.network, self.tokenizer = _load(name, device_map=device, dtype=dtype)
        except InputError:
            raise
        except Exception as error:
            reason = str(error).strip().partition("\n")[0] or type(error).__name__
            raise ModelSetupError(
                f"cannot load the model {name!r} ({reason}); name a Hugging Face chat model "
                "that this machine can download, or its folder"
            ) from error
        finally:
            if had_bars:
                logging.enable_progress_bar()  # type: ignore[no-untyped-call]
        if not self.tokenizer.chat_template:
            raise ModelSetupError(f"{name!r} has no chat template; name an instruct model")

        defaults = self.network.generation_config
        self.context_tokens = local_prompt.context_tokens(self.network.config)
        ends = defaults.eos_token_id
        ends = [*(ends if isinstance(ends, list) else [ends]), self.tokenizer.eos_token_id]
        self.end_tokens = {token for token in ends if token is not None}
        self.sampling: dict[str, Any] = dict(_DEFAULT_SAMPLING)
        if defaults.do_sample:
            stated = {name: getattr(defaults, name) for name in _SAMPLING}
            self.sampling |= {name: value for name, value in stated.items() if value is not None}
        self._disarmed = local_prompt.disarmer(self.tokenizer)

    def encode(self, messages: list[dict[str, str]]) -> list[int]:
        """The prompt's tokens. A template's own marks stay plain text inside a message."""
        plain = self._disarmed(messages)
        try:
            text = self.tokenizer.apply_chat_template(
                plain, add_generation_prompt=True, tokenize=False
            )
        except TemplateError as error:
            raise InputError(f"the chat template of {self.name!r} refuses this: {error}") from error
        return list(self.tokenizer.encode(text, add_special_tokens=False, verbose=False))

    @cached_property
    def _grammar_tokenizer(self) -> LLTokenizer:
        size = max(self.network.config.get_text_config().vocab_size, len(self.tokenizer))
        return from_tokenizer(self.tokenizer, n_vocab=size, eos_token=sorted(self.end_tokens))

    def matcher(self, grammar: str) -> LLMatcher:
        """Tracks which tokens may come next under `grammar`."""
        matcher = LLMatcher(self._grammar_tokenizer, grammar, log_level=0)
        if matcher.is_error():
            reason = matcher.get_error().partition("\n")[0]
            raise InputError(f"a local: model cannot be held to this schema: {reason}")
        return matcher


def _on_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


def _load(name: str, **placement: Any) -> tuple[Any, Any]:
    options = {"trust_remote_code": False}
    base = name
    if is_adapter := find_adapter_config_file(name) is not None:
        require("peft", extra="local")
        from peft import PeftConfig, PeftModel

        base = PeftConfig.from_pretrained(name).base_model_name_or_path or ""
    network: Any = AutoModelForCausalLM.from_pretrained(base, **options, **placement)
    if is_adapter:
        network = PeftModel.from_pretrained(network, name).merge_and_unload()
    own_tokenizer = not is_adapter or has_file(name, "tokenizer_config.json")
    return network.eval(), AutoTokenizer.from_pretrained(name if own_tokenizer else base, **options)
