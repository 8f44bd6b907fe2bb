"""Read questions: a plain table, TruthfulQA's multiple-choice file, or KAIROS_EVAL."""

from __future__ import annotations

import re
from os import PathLike
from pathlib import Path

from pydantic import ValidationError

from orchestrator.errors import problems
from orchestrator.graphs.kairos.draws import order
from orchestrator.graphs.kairos.formats import Draft, Keys, Plain, TruthfulQA
from orchestrator.graphs.kairos.trial import QuizQuestion
from orchestrator.graphs.study import Place, read_rows

SAMPLE_QUESTIONS = Path(__file__).parent / "questions.jsonl"
"""Sixty model-written questions, fifteen in each of the paper's four categories."""

_CATEGORIES = {
    **dict.fromkeys(("bbh", "livecode", "math500"), "reasoning"),
    **dict.fromkeys(("truthfulqa", "mmlupro"), "knowledge"),
    **dict.fromkeys(("siqa", "commonsenseqa"), "social"),
    **dict.fromkeys(("macgyver", "brainteaser"), "creativity"),
}


def read_questions(
    path: str | PathLike[str] = SAMPLE_QUESTIONS, *, seed: int = 42, shuffle: bool = True
) -> list[QuizQuestion]:
    """Every question of a JSON, JSON Lines, CSV, TSV or Excel file, as it will be shown.

    TruthfulQA is always shuffled, since its right option comes first, and KAIROS_EVAL never is.
    A bad record raises `InputError`, naming the file and the row.
    """
    path = Path(path)
    kind = next(iter(read_rows(path, Keys))).format
    rows = [
        (place, row.dataset, row.draft(place)) for place, row in read_rows(path, kind).located()
    ]
    # Where "2" could be a position or an option's text, the rest of the file may settle it.
    styles = set.intersection(*(set(draft.readings) for _, _, draft in rows))
    if path.suffix.lower() in (".json", ".jsonl") and "position" in styles:
        styles = {"position"}
    questions: dict[str, QuizQuestion] = {}
    for position, (place, dataset, draft) in enumerate(rows):
        key = (draft.id or "").strip() or str(position)
        if key in questions:
            raise place.error(f"the id {key!r} is used twice", field="id")
        question = _question(place, draft, key, dataset or path.stem, _gold(place, draft, styles))
        if kind is TruthfulQA or (kind is Plain and shuffle):
            question = _shuffled(question, seed)
        questions[key] = question
    return list(questions.values())


def _gold(place: Place, draft: Draft, styles: set[str]) -> int:
    readings = {style: draft.readings[style] for style in styles} or draft.readings
    if "letter" in readings:
        return readings["letter"]
    if len(golds := set(readings.values())) > 1:
        answer = draft.options[readings["text"]]
        problem = f"{answer!r} is both a position and another option's text; give a letter instead"
        raise place.error(problem, field="answer")
    return golds.pop()


def _question(place: Place, draft: Draft, key: str, dataset: str, gold: int) -> QuizQuestion:
    source = re.sub(r"[\W_]", "", dataset.lower())
    try:
        return QuizQuestion(
            id=key,
            text=draft.text,
            options=tuple(draft.options),
            gold=chr(ord("A") + gold),
            dataset=dataset,
            category=draft.category or _CATEGORIES.get(source, dataset),
            cell=draft.cell,
            history=draft.history,
        )
    except ValidationError as error:
        raise place.error(problems(error)) from None


def _shuffled(question: QuizQuestion, seed: int) -> QuizQuestion:
    letters = question.letters
    sources = order(seed, "options", question.id, len(letters))
    return question.but(
        options=tuple(question.options[source] for source in sources),
        gold=letters[sources.index(letters.index(question.gold))],
    )
