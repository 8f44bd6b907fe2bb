"""The rewards of GRPO: for the layout, the right answer and an inner debate."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import cache
from itertools import pairwise
from statistics import fmean
from typing import Any, Literal, NamedTuple

from orchestrator.graphs.kairos.prompting import read_letter
from orchestrator.graphs.kairos.trial import QuizQuestion
from orchestrator.nodes.answers import without_thinking

Reward = Literal["OR", "DR"]
Similarity = Callable[[str, str], float]

SAME_VOICE = 0.75
_LAYOUT = re.compile(r"<think>\n(.*)\n</think>\n\n<answer>\n(.*)\n</answer>\s*", re.DOTALL)
_TAGS = ("<think>", "</think>", "<answer>", "</answer>")
_TAG_LINES = ("<think>\n", "\n</think>\n", "\n<answer>\n", "\n</answer>")
_TURN = re.compile(r"^(\w+)[^\S\n]+voice:", re.MULTILINE)


class Marks(NamedTuple):
    """The parts of a reward, each from 0 to 1."""

    format: float
    correct: float
    tags: float
    voice: float

    def total(self, reward: Reward) -> float:
        """The outcome reward (OR), from 0 to 2, or the debate reward (DR), from 0 to 3."""
        if reward == "OR":
            return self.format + self.correct
        return 1 + self.correct + self.voice if self.format else self.tags


def mark(completion: str, question: QuizQuestion, similarity: Similarity | None = None) -> Marks:
    """Without `similarity`, every distinct label counts as a voice of its own."""
    reasoning = _reasoning(completion)
    block = "</answer>" in without_thinking(completion).partition("<answer>")[2]
    return Marks(
        format=float(reasoning is not None),
        correct=float(block and read_letter(question, completion) == question.gold),
        tags=sum(completion.count(tag) == 1 for tag in _TAG_LINES) / 4,
        voice=_voice(reasoning or "", similarity),
    )


def _reasoning(completion: str) -> str | None:
    """What a completion in the layout thinks. A blank block or a second tag breaks the layout."""
    if any(completion.count(tag) != 1 for tag in _TAGS):
        return None
    found = _LAYOUT.fullmatch(completion)
    return found[1] if found and found[1].strip() and found[2].strip() else None


def _voice(reasoning: str, similarity: Similarity | None) -> float:
    labels = _TURN.findall(reasoning.strip().lower())
    leaders: list[str] = []
    group = {}
    for label in dict.fromkeys(labels):
        alike = (one for one in leaders if similarity and similarity(one, label) >= SAME_VOICE)
        group[label] = next(alike, label)
        if group[label] == label:
            leaders.append(label)
    turns = [group[label] for label in labels]
    ladder = [
        bool(turns),
        len(leaders) >= 2,
        all(one != other for one, other in pairwise(turns)),
        len(turns) > len(leaders),
    ]
    return [*ladder, False].index(False) / 4


def label_similarity(embedder: str) -> Similarity:
    """The cosine of two labels' mean token embeddings, by a model such as all-MiniLM-L6-v2."""
    import torch
    from transformers import pipeline

    extract: Any = pipeline("feature-extraction", model=embedder, device="cpu")

    @cache
    def vector(label: str) -> torch.Tensor:
        return torch.tensor(extract(label, truncation=True)[0]).mean(dim=0)

    return lambda one, other: float(torch.cosine_similarity(vector(one), vector(other), dim=0))


def reward_function(reward: Reward, embedder: str | None = None) -> Callable[..., list[float]]:
    """The reward as TRL calls it, with the columns of the training set. It logs each part."""
    similarity = label_similarity(embedder) if embedder and reward == "DR" else None

    def kairos(
        completions: Sequence[Sequence[dict[str, str]]],
        options: Sequence[Sequence[str]],
        gt_option: Sequence[str],
        log_metric: Callable[[str, float], None],
        **_: Any,
    ) -> list[float]:
        marks = []
        for turns, shown, gold in zip(completions, options, gt_option, strict=True):
            question = QuizQuestion(id="", text="", options=tuple(shown), gold=gold)
            marks.append(mark(turns[0]["content"], question, similarity))
        for name, values in zip(Marks._fields, zip(*marks, strict=True), strict=True):
            log_metric(f"rewards/{name}", fmean(values))
        return [each.total(reward) for each in marks]

    return kairos
