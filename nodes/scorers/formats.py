"""The input that each family of reward models was trained on."""

from collections.abc import Sequence

Messages = list[dict[str, str]]

QWEN_MARKER = "<extra_0>"
SHEPHERD_MARKER = "ки"

_QWEN_SYSTEM = r"Reason step by step, and give the final result in \boxed{}."


def outcome_chat(question: str, solution: str) -> Messages:
    return [{"role": "user", "content": question}, {"role": "assistant", "content": solution}]


def qwen_chat(question: str, steps: Sequence[str]) -> Messages:
    marked = "".join(_unmarked(step, QWEN_MARKER) + QWEN_MARKER for step in steps)
    system = {"role": "system", "content": _QWEN_SYSTEM}
    return [system, *outcome_chat(_unmarked(question, QWEN_MARKER), marked)]


def shepherd_text(question: str, steps: Sequence[str]) -> str:
    marked = "\n".join(f"{_unmarked(step, SHEPHERD_MARKER)} {SHEPHERD_MARKER}" for step in steps)
    return f"{_unmarked(question, SHEPHERD_MARKER)} {marked}"


def _unmarked(text: str, marker: str) -> str:
    """A stray marker would get a score of its own. Removing one can join the halves of another."""
    return text.replace(marker, "").replace(marker, " ")
