"""Read the final answer from a model's text, and tell whether two answers are the same.

Nothing here evaluates text. Searches are linear, and only a short answer is ever parsed.
"""

from orchestrator.nodes.answers.extract import AnswerKind, extract_answer, without_thinking
from orchestrator.nodes.answers.keys import answer_key, same_answer

__all__ = ["AnswerKind", "answer_key", "extract_answer", "same_answer", "without_thinking"]
