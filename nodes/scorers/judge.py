"""Any chat model as both scorers at once."""

from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field

from orchestrator.nodes.models import Model, Reply
from orchestrator.nodes.prompts import Prompts
from orchestrator.nodes.replies import structured
from orchestrator.nodes.scorers.base import Scorer, SolutionScore

_PROMPTS = Path(__file__).with_name("prompts")

Rating = Annotated[int, Field(ge=0, le=10)]


class JudgeScorer(Scorer):
    """Asks `model` for a rating from 0 to 10 of each step and of the answer, in one call.

    An invalid reply is sent back once. `prompts` is a folder whose `judge.jinja` replaces ours.
    A judge stands in for trained reward models, and its ratings are not calibrated.
    """

    def __init__(
        self, model: Model, *, temperature: float | None = 0, prompts: str | Path | None = None
    ) -> None:
        super().__init__(model.name, temperature=temperature)
        self.model, self.temperature = model, temperature
        self.prompts = Prompts(prompts, _PROMPTS) if prompts else Prompts(_PROMPTS)

    async def rate(self, question: str, solution: str, steps: tuple[str, ...]) -> SolutionScore:
        replies: list[Reply] = []
        ratings: Any = await structured(
            self.model,
            self.prompts.render("judge", question=question, steps=steps),
            _ratings_type(len(steps)),
            repairs=1,
            on_reply=replies.append,
            temperature=self.temperature,
            stream=False,
        )
        return SolutionScore(
            outcome=ratings.answer_rating / 10,
            steps=tuple(rating / 10 for rating in ratings.step_ratings),
            tokens=sum(reply.input_tokens + reply.output_tokens for reply in replies),
            calls=len(replies),
        )

    async def _recorded(
        self, question: str, solution: str, steps: tuple[str, ...]
    ) -> SolutionScore:
        # The model's calls are effects already, and the reply's type does the checking.
        return await self.rate(question, solution, steps)


@lru_cache(maxsize=256)
def _ratings_type(steps: int) -> type[BaseModel]:
    """The count is in the schema, so a server that enforces schemas cannot get it wrong."""

    class Ratings(BaseModel):
        step_ratings: list[Rating] = Field(min_length=steps, max_length=steps)
        answer_rating: Rating

    return Ratings
