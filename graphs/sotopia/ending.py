"""How the command presents one finished episode."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from orchestrator import Flow, Result
from orchestrator.cli import Setup, count, printable, table
from orchestrator.graphs.sotopia.dimensions import Dimension
from orchestrator.graphs.sotopia.episode import Episode
from orchestrator.graphs.sotopia.players import HUMAN

_ENDINGS = {"length": "the turn limit", "left": "someone left", "stale": "nobody did anything"}


def presented(
    flow: Flow[Any, Episode], dimensions: Sequence[Dimension], players: Sequence[str]
) -> Setup:
    def summary(result: Result[Episode]) -> dict[str, Any]:
        episode = _finished(result)
        return {"scores": episode and episode.scores}

    def render(result: Result[Episode]) -> RenderableType | None:
        episode = _finished(result)
        if episode is None or episode.failure:
            return None
        why = " and ".join(_ENDINGS[ending] for ending in episode.endings)
        ended = Text(f"Ended after {count(len(episode.turns), 'turn')}: {why}.")
        # The reasons tell the other players' secrets and goals.
        return Group(ended, *_scores(episode, dimensions, reasons=HUMAN not in players))

    def problem(result: Result[Episode]) -> str | None:
        episode = _finished(result)
        return episode.problem if episode else None

    return Setup(flow, summary=summary, render=render, problem=problem)


def _finished(result: Result[Episode]) -> Episode | None:
    return result.output if result.stop.kind == "completed" else None


def _scores(episode: Episode, dimensions: Sequence[Dimension], *, reasons: bool) -> list[Any]:
    if (judgement := episode.judgement) is None:
        return []
    parts: list[Any] = []
    for seat, name in enumerate(episode.task.names):
        sheet = table("Dimension", "Range", "Score", *["Reason"] * reasons, right=("Score",))
        sheet.columns[0].max_width = 18  # leaves the room to the reasons
        for one in dimensions:
            verdict = judgement.verdicts[seat][one.key]
            row = [
                one.key.replace("_", " "),
                f"{one.low} to {one.high}",
                verdict.score,
                *[verdict.reasoning] * reasons,
            ]
            sheet.add_row(*map(printable, row))
        sheet.add_row("overall", "", f"{judgement.overall(seat):.2f}", style="bold")
        parts += [Text(printable(f"\n{name}, judged by {episode.judge}"), "bold"), sheet]
    return parts
