"""The paper's evaluation: a role-play's extracted solution against one call to the same model.

[role-play] -> extractor   -+-> judge, in both orders -> [a person, blind]
            -> single shot -+
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

from orchestrator import END, START, Flow, Graph, Result, node, parallel, storable
from orchestrator.cli import playable
from orchestrator.graphs.camel import win_rates
from orchestrator.graphs.camel.agents import Extractor, ModelNode
from orchestrator.graphs.camel.data import TaskRow, played_by, sample
from orchestrator.graphs.camel.graph import role_play
from orchestrator.graphs.camel.judge import AnswerPair, PairVerdict, blind_vote, judge_both_orders
from orchestrator.graphs.camel.records import Conversation
from orchestrator.graphs.camel.settings import TEMPERATURE, Settings
from orchestrator.graphs.camel.state import MessageNotes, RolePlay, ended
from orchestrator.graphs.camel.study import Json
from orchestrator.graphs.camel.win_rates import Compared, SideAnswer
from orchestrator.graphs.study import Item, Recipe, Report, Study, StudyRun
from orchestrator.nodes import Model, Reply, Turn, model

SAMPLE_SIZE = 100
_SAMPLES = Path(__file__).with_name("samples")


@storable
@dataclass(frozen=True, slots=True)
class Match:
    """A role-play with its solution, against a single shot. CAMEL is the verdict's side `a`."""

    play: RolePlay
    single_shot: Reply
    verdict: PairVerdict | None = None

    def pair(self) -> AnswerPair:
        return AnswerPair(self.play.task, self.play.solution or "", self.single_shot.text.strip())


class SingleShot(ModelNode):
    """Answers the specified task in one call."""

    name = "single shot"

    async def __call__(self, play: RolePlay) -> Reply:
        turns = [Turn("system", self.render("single_shot", play)), Turn("user", play.task)]
        return await self.model.complete(turns, temperature=TEMPERATURE)


def comparison(
    model: Model, settings: Settings | None = None, *, judge: Model | None = None
) -> Flow[RolePlay, Match]:
    """Plays the role-play unless it has ended, then has both sides answer and judges them."""
    settings = replace(settings or Settings(), extract=False)
    playing = role_play(model, settings)
    answering = parallel(
        Extractor(model, settings),
        SingleShot(model, settings),
        into=lambda _, answers: Match(*answers),
        name="answers",
    )
    judging = node(
        judge_both_orders(judge or model, settings.prompts),
        pick=Match.pair,
        into=lambda match, verdict: replace(match, verdict=verdict),
    )

    g = Graph[RolePlay, Match]("camel compare")
    g.edge(START, answering, when=ended, label="played")
    g.path(START, playing, answering, judging, END)
    return g.build()


@playable
def build_comparison(llm: Json, judge: Json, settings: Json) -> Flow[RolePlay, Match]:
    agents = model(**llm)
    # One object is one rate limit, which two uses of the same model must share.
    return comparison(
        agents, Settings(**settings), judge=agents if judge == llm else model(**judge)
    )


@playable
def build_vote(prompts_folder: str | None) -> Flow[AnswerPair, Any]:
    return blind_vote(Settings(prompts_folder=prompts_folder).prompts)


def compare_study(
    source: str | PathLike[str] | None,
    llm: Json,
    *,
    judge: Json | None = None,
    human: bool = False,
    ask: Any = None,
    code: bool = False,
    settings: Json | None = None,
) -> Study:
    """The study of a random sample of `source`, as large as its limit, or else of 100.

    `source` is what `read_conversations` takes, or a table of tasks, which are played first with
    `settings`, as the Code variant if `code`. `llm` and `judge` hold the arguments of `model()`.
    With no source, the shipped tasks are played.
    With `human`, a person votes on each pair as well, through `ask` or else in questions.csv.
    """
    path = Path(source or _SAMPLES / ("code.csv" if code else "ai-society.csv"))
    settings, judge = dict(settings or {}), judge or llm
    wording = Settings(**settings).wording()

    def begin(given: Conversation | TaskRow) -> RolePlay:
        if isinstance(given, Conversation):
            return given.role_play()
        return RolePlay.begin(given.task, assistant=given.assistant, user=given.user, code=code)

    async def conduct(run: StudyRun) -> Report:
        chosen, total = sample(path, run.options.limit or SAMPLE_SIZE, run.options.seed)
        recipe = Recipe(build_comparison, llm=llm, judge=judge, settings=settings)
        results = await run.stage(
            recipe, chosen, id=lambda given: given.id, message=begin, record=_record
        )
        votes = None
        if human:
            # The inputs are only ids, since the report shows the input of an item that waits.
            pairs = {item.id: _ballot(item) for item in results.done()}
            votes = await run.stage(
                Recipe(build_vote, prompts_folder=settings.get("prompts_folder")),
                list(pairs),
                name="votes",
                id=str,
                message=pairs.get,
                ask=ask,
                concurrency=1 if ask else None,
            )
        report = win_rates.report(results, votes, sampled=len(chosen), total=total)
        return replace(report, notes=[*report.notes, *_uneven(played_by(path), llm["spec"])])

    stored = {
        "model": dict(llm),
        "judge": dict(judge),
        "code": code,
        "prompts": wording,
        **settings,
    }
    return Study("camel compare", conduct, settings=stored, label=path.absolute().name)


def _uneven(player: str | None, answerer: str) -> list[str]:
    if player is None or player.partition("@")[0] == answerer.partition("@")[0]:
        return []
    return [f"The sides are uneven: {player} played the set, but {answerer} gave the single shot."]


def _ballot(item: Item) -> AnswerPair:
    compared = Compared.model_validate(item.output)
    answers = compared.solution_extraction.text, compared.gpt_solution.text
    return AnswerPair(compared.task, *answers)


def _record(given: Conversation | TaskRow, result: Result[Match]) -> Compared:
    match, verdict = result.output, result.output.verdict
    assert verdict is not None
    pair, talk = match.pair(), Conversation.of(match.play, given.id)
    calls, tokens = talk.calls, talk.tokens
    if isinstance(given, Conversation):
        # This run paid only for the extractor. A published record does not say what it cost.
        calls = None if given.calls is None else given.calls + (calls or 0)
        tokens = None if given.tokens is None else given.tokens + (tokens or 0)
    single = MessageNotes.paying_for(match.single_shot)
    return Compared(
        task=pair.task,
        winner=win_rates.OUTCOMES[verdict.winner],
        orders_disagree=verdict.orders_disagree,
        solution_extraction=SideAnswer(
            text=pair.a, calls=calls, tokens=tokens, cut=match.play.chat.last.flag == "length"
        ),
        gpt_solution=SideAnswer(
            text=pair.b,
            calls=single.calls,
            tokens=single.tokens,
            cut=match.single_shot.finish == "length",
        ),
        camel_first=verdict.a_first,
        single_shot_first=verdict.b_first,
        conversation=None if isinstance(given, Conversation) else talk,
    )
