"""How far the judge agrees with people who rated the same episodes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from statistics import fmean, stdev
from typing import Any

from pydantic import AliasChoices, Field, create_model

from orchestrator import InputError
from orchestrator.graphs.sotopia.dimensions import DIMENSIONS, Dimension, dimension_key
from orchestrator.graphs.sotopia.logs import Reward, check_scores, seat_scores
from orchestrator.graphs.sotopia.profiles import Id, Record
from orchestrator.graphs.sotopia.scores import Performance
from orchestrator.graphs.study import Place, read_rows

Ratings = Mapping[tuple[str, int, str], Sequence[float]]
"""Every rater's score, by episode, seat and dimension."""


class _Row(Record):
    """One score, or one seat with a column for each dimension, or the reference's `rewards`."""

    episode: Id = Field(validation_alias=AliasChoices("episode", "episode_id", "id"))
    rater: str | None = Field(
        default=None,
        validation_alias=AliasChoices("rater", "annotator_id", "annotator", "rater_id"),
    )
    seat: int | None = Field(default=None, ge=0)
    dimension: str | None = None
    score: float | None = Field(default=None, validation_alias=AliasChoices("score", "rating"))
    rewards: list[Reward] | None = None


@dataclass(frozen=True)
class Agreement:
    """The judge against the raters' mean on one dimension. None marks what is undefined."""

    n: int
    pearson: float | None
    p_value: float | None
    spearman: float | None
    mean_squared_error: float
    within_one_sd: float | None
    """Of the items with two or more ratings, the share where the judge is within their spread."""
    n_with_sd: int


def read_ratings(
    path: str | PathLike[str],
    seats: Mapping[str, int],
    dimensions: Sequence[Dimension] = DIMENSIONS,
) -> Ratings:
    """Read people's ratings. `seats` gives the number of seats in each known episode.

    A score out of range, a seat that does not exist, or one rater's second score for the same
    item raises `InputError` with its row.
    """
    ratings: defaultdict[tuple[str, int, str], list[float]] = defaultdict(list)
    rated = set()
    for place, row in read_rows(path, _row_form(dimensions)).located():
        for seat, scores in _scores(row, dimensions, place):
            check_scores(scores, dimensions, place)
            if seat >= seats.get(row.episode, seat + 1):
                raise place.error(f"there is no seat {seat}; seats count from 0", field="seat")
            for key, score in scores.items():
                if row.rater and (row.rater, row.episode, seat, key) in rated:
                    raise place.error(f"{row.rater!r} has rated this already", field=key)
                rated.add((row.rater, row.episode, seat, key))
                ratings[row.episode, seat, key].append(score)
    if not ratings:
        raise InputError(
            f"{path} holds no ratings; beside episode and seat it needs the columns dimension and"
            " score, or a column named after each dimension"
        )
    return dict(ratings)


def agreement(played: Iterable[Performance], ratings: Ratings, key: str) -> Agreement | None:
    """Compare one dimension, with seats pooled. None if nothing was both judged and rated."""
    items = [
        (one.scores[key], given)
        for one in played
        if key in one.scores and (given := ratings.get((one.episode, one.seat, key)))
    ]
    if not items:
        return None
    judged, people = [score for score, _ in items], [fmean(given) for _, given in items]
    pearson = p_value = spearman = None
    if len(set(judged)) > 1 and len(set(people)) > 1:
        from scipy import stats

        linear = stats.pearsonr(judged, people)
        pearson, p_value = float(linear.statistic), float(linear.pvalue)
        spearman = float(stats.spearmanr(judged, people).statistic)
    within = [abs(score - fmean(given)) <= stdev(given) for score, given in items if len(given) > 1]
    return Agreement(
        n=len(items),
        pearson=pearson,
        p_value=p_value,
        spearman=spearman,
        mean_squared_error=fmean((a - b) ** 2 for a, b in zip(judged, people, strict=True)),
        within_one_sd=fmean(within) if within else None,
        n_with_sd=len(within),
    )


def _scores(
    row: _Row, dimensions: Sequence[Dimension], place: Place
) -> Iterator[tuple[int, dict[str, float]]]:
    if row.rewards is not None:
        yield from enumerate(seat_scores(row.rewards) or ())
        return
    if row.seat is None:
        raise place.error("a rating needs a seat, counted from 0", field="seat")
    if row.dimension is None:
        cells = {one.key: getattr(row, f"column_{one.key}") for one in dimensions}
    else:
        keys = {dimension_key(name): one.key for one in dimensions for name in (one.label, one.key)}
        if dimension_key(row.dimension) not in keys:
            known = ", ".join(one.key for one in dimensions)
            raise place.error(f"{row.dimension!r} is not one of {known}", field="dimension")
        cells = {keys[dimension_key(row.dimension)]: row.score}
    yield row.seat, {key: score for key, score in cells.items() if score is not None}


def _row_form(dimensions: Sequence[Dimension]) -> type[_Row]:
    columns: dict[str, Any] = {
        f"column_{one.key}": (
            float | None,
            Field(default=None, validation_alias=AliasChoices(one.key, one.label)),
        )
        for one in dimensions
    }
    return create_model("Rating", __base__=_Row, **columns)
