"""A chat model made from nothing, and readers of what a training writes."""

import json
from pathlib import Path

from orchestrator.graphs.kairos import SAMPLE_QUESTIONS

CONTEXT = 1024
TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)


def make_model(folder):
    import tokenizers
    import transformers

    prompts = (SAMPLE_QUESTIONS.parent / "prompts").iterdir()
    texts = [file.read_text() for file in sorted([SAMPLE_QUESTIONS, *prompts])]
    pieces = tokenizers.ByteLevelBPETokenizer()
    pieces.train_from_iterator(
        texts, 1200, min_frequency=1, show_progress=False, special_tokens=["<|start|>", "<|end|>"]
    )
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer.from_str(pieces.to_str()),
        eos_token="<|end|>",
        chat_template=TEMPLATE,
    )
    # Whole phrases as tokens, so that a few steps can teach the layout.
    tokenizer.add_tokens(["<think>\nThe best fit is (", "\n</think>\n\n<answer>\nAnswer: ("])
    tokenizer.add_tokens([")\n</answer>"])
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=2,
        max_position_embeddings=CONTEXT,
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
    )
    transformers.set_seed(0)
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def write_lines(path, rows):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def chat(*texts):
    roles = ["user", "assistant"] * len(texts)
    return [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]


def distance(one, other):
    """The largest difference between the weights of two model folders."""
    from safetensors.torch import load_file

    first, second = (load_file(Path(folder) / "model.safetensors") for folder in (one, other))
    assert first.keys() == second.keys()
    return max(float((first[name] - second[name]).abs().max()) for name in first)
