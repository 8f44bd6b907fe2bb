"""Examples as a model's tokens: how long they are, and which tokens the loss covers."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from os.path import commonprefix
from pathlib import Path
from typing import Any, Literal

from jinja2 import TemplateError

from orchestrator.errors import InputError
from orchestrator.graphs.training.settings import Settings, require_extra
from orchestrator.nodes.models import local_prompt
from orchestrator.nodes.models.providers import PROVIDERS

Messages = list[dict[str, str]]
Row = dict[str, Any]
"""An example: its `id`, and `messages` for SFT or `prompt` and the reward's columns for GRPO."""
TooLong = Literal["error", "drop"]
"""What to do with an example that is over the length limit."""

NO_LOSS = -100


@dataclass(frozen=True)
class Fitted:
    """The rows that fit, and how many did not."""

    rows: list[Row]
    dropped: int = 0


def model_source(spec: str) -> str:
    """The Hugging Face name or the absolute folder that `spec` names, with or without `local:`."""
    provider, colon, rest = spec.strip().partition(":")
    if colon and provider.lower().removesuffix("-responses") in PROVIDERS:
        raise InputError(
            f"a model behind a server ({provider}:) cannot be trained here; "
            "name its weights, by their Hugging Face name or folder"
        )
    name = rest.strip() if colon and provider.lower() == "local" else spec.strip()
    if name and (folder := Path(name).expanduser()).is_dir():
        return str(folder.resolve())
    if not name or name.startswith((".", "/", "~")):
        raise InputError(f"there is no model folder at {name!r}")
    return name


class Encoder:
    """A model's tokenizer and context length. No weights are loaded, and none of its code runs."""

    def __init__(self, source: str) -> None:
        require_extra()
        from transformers import AutoConfig, AutoTokenizer

        self.source = source
        try:
            config = AutoConfig.from_pretrained(source, trust_remote_code=False)
            self.tokenizer: Any = AutoTokenizer.from_pretrained(source, trust_remote_code=False)
        except (OSError, ValueError) as error:
            reason = str(error).strip().partition("\n")[0]
            raise InputError(
                f"cannot open the model {source!r} ({reason}); name a Hugging Face chat model "
                "that this machine can download, or its folder"
            ) from error
        if not self.tokenizer.chat_template:
            raise InputError(f"{source!r} has no chat template; name an instruct model")
        self.context_tokens = local_prompt.context_tokens(config)
        self.disarmed = local_prompt.disarmer(self.tokenizer)

    def labelled(self, messages: Messages) -> Iterator[dict[str, list[int]]]:
        """`input_ids` and `labels`, with the loss on the assistant's turns and their end marks.

        TRL's own mask needs marks that most chat templates lack. A template that rewrites earlier
        turns, as those that drop old reasoning do, gives a sequence for each turn that it rewrites.
        """
        messages = self.disarmed(messages)
        texts: list[tuple[str, list[range]]] = []
        for place in reversed(range(len(messages))):
            if messages[place]["role"] == "assistant":
                through = self._render(messages[: place + 1], asking=False)
                prompt = self._render(messages[:place], asking=True)
                before = commonprefix([prompt, through])  # noqa: RUF071 - these are not paths
                if not (texts and texts[-1][0].startswith(through)):
                    texts.append((through, []))
                texts[-1][1].append(range(len(before), len(through.rstrip())))
        for text, spans in texts:
            tokens = self._tokenize(text, return_offsets_mapping=True)
            taught = {place for span in spans for place in span}
            pairs = zip(tokens["input_ids"], tokens["offset_mapping"], strict=True)
            labels = [token if end - 1 in taught else NO_LOSS for token, (_, end) in pairs]
            yield {"input_ids": tokens["input_ids"], "labels": labels}

    def length(self, messages: Messages) -> int:
        """The tokens of a chat, or of a prompt up to where the reply starts."""
        asking = messages[-1]["role"] != "assistant"
        return len(self._tokenize(self._render(self.disarmed(messages), asking))["input_ids"])

    def limit(self, settings: Settings) -> tuple[int, str]:
        """The most tokens that an example may have, and where that comes from."""
        context = f"the model's context of {self.context_tokens:,}"
        if settings.method == "grpo":
            reply = settings.option("max_completion_length") or 1
            return self.context_tokens - reply, f"{context}, less max_completion_length {reply:,}"
        if (chosen := settings.option("max_length")) and chosen < self.context_tokens:
            return chosen, f"max_length {chosen:,}"
        return self.context_tokens, context

    def fit(self, rows: Iterable[Row], settings: Settings, too_long: TooLong) -> Fitted:
        """Nothing is ever cut: a row that is too long raises `InputError`, or is dropped."""
        limit, origin = self.limit(settings)
        kept, over = [], []
        for row in rows:
            length = self.length(row["messages" if settings.method == "sft" else "prompt"])
            if length > limit:
                over.append((length, row["id"]))
            else:
                kept.append(row)
        if over and (too_long == "error" or not kept):
            length, name = max(over)
            remedy = ", or leave them out with --drop-long" if kept else ""
            raise InputError(
                f"{len(over):,} of {len(over) + len(kept):,} examples are longer than {origin} "
                f"(the longest is {name!r}, with {length:,} tokens); shorten them, "
                f"allow more tokens{remedy}"
            )
        return Fitted(kept, len(over))

    def split(self, row: Row, settings: Settings) -> Iterator[Row]:
        """A chat of user and assistant pairs, in parts that fit, cut only between pairs."""
        limit, _ = self.limit(settings)
        messages, start = row["messages"], 0
        if self.length(messages) > limit:
            for end in range(2, len(messages), 2):
                if self.length(messages[start : end + 2]) > limit:
                    yield {**row, "messages": messages[start:end]}
                    start = end
        yield {**row, "messages": messages[start:]}

    def _tokenize(self, text: str, **options: Any) -> Any:
        return self.tokenizer(text, add_special_tokens=False, verbose=False, **options)

    def _render(self, messages: Sequence[dict[str, str]], asking: bool) -> str:
        try:
            text: str = self.tokenizer.apply_chat_template(
                messages, add_generation_prompt=asking, tokenize=False
            )
        except TemplateError as error:
            raise InputError(
                f"the chat template of {self.source!r} refuses an example: {error}"
            ) from error
        return text
