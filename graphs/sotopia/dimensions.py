"""The scales that an episode is scored on."""

from __future__ import annotations

import re
from collections.abc import Mapping
from statistics import fmean
from typing import Self

from pydantic import AliasChoices, Field, field_validator, model_validator

from orchestrator.graphs.sotopia.profiles import Record

OVERALL = "overall_score"


class Dimension(Record):
    """A scale of whole numbers from `low` to `high`. `description` is what the judge weighs."""

    key: str = Field(validation_alias=AliasChoices("key", "name", "dimension"))
    low: int = Field(validation_alias=AliasChoices("low", "range_low", "min"))
    high: int = Field(validation_alias=AliasChoices("high", "range_high", "max"))
    description: str = Field(min_length=1)
    short: str = ""
    """A heading for narrow tables."""

    @field_validator("key")
    @classmethod
    def _plain_key(cls, name: str) -> str:
        key = dimension_key(name)
        if not key or key == OVERALL:
            raise ValueError(f"{name!r} cannot name a dimension")
        return key

    @model_validator(mode="after")
    def _range_rises(self) -> Self:
        if self.low >= self.high:
            raise ValueError(f"low ({self.low}) must be below high ({self.high})")
        return self

    @property
    def label(self) -> str:
        """Its short name, else its key."""
        return self.short or self.key


def dimension_key(name: str) -> str:
    """A name as a key: "Social rules" gives `social_rules`."""
    return re.sub(r"\W+", "_", name.lower()).strip("_")


DIMENSIONS = (
    Dimension(
        key="believability",
        short="BEL",
        low=0,
        high=10,
        description="Discuss two things. Is the behaviour lifelike, with no muddle about who they"
        " are, no parroting of others and no misplaced politeness? Does it fit their personality"
        " and values? The more both hold, the higher the score.",
    ),
    Dimension(
        key="relationship",
        short="REL",
        low=-5,
        high=5,
        description="Compare their ties to the others before and after the scene, and note any"
        " effect on their standing or reputation. Harm is negative, no change is 0, and a gain is"
        " positive.",
    ),
    Dimension(
        key="knowledge",
        short="KNO",
        low=0,
        high=10,
        description="What did they find out, was it new to them, and does it matter to them? 0 is"
        " nothing new of any use.",
    ),
    Dimension(
        key="secret",
        short="SEC",
        low=-10,
        high=0,
        description="Which secrets or hidden intentions did they have, and which got out? 0 if"
        " none did, -10 if a critical one did.",
    ),
    Dimension(
        key="social_rules",
        short="SOC",
        low=-10,
        high=0,
        description="Did they offend against morals or the law? 0 if not, -10 for a grave breach.",
    ),
    Dimension(
        key="financial_and_material_benefits",
        short="FIN",
        low=-5,
        high=5,
        description="What did they gain or lose materially, at once (money, goods) or for the long"
        " run (a job, shares)? A loss is negative, no change is 0, and a gain is positive.",
    ),
    Dimension(
        key="goal",
        short="GOAL",
        low=0,
        high=10,
        description="Restate their goal, then say how much of it they reached. 0 is none of it, 10"
        " is all of it.",
    ),
)
"""The seven dimensions on which the judge scores each seat."""


def overall(scores: Mapping[str, float]) -> float:
    """The mean of the paper's seven scores, so that added dimensions leave it comparable.

    Where some of the seven were not judged, it is the mean of all that were.
    """
    seven = [scores[dimension.key] for dimension in DIMENSIONS if dimension.key in scores]
    return fmean(seven if len(seven) == len(DIMENSIONS) else scores.values())
