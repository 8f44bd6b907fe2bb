"""KAIROS as a graph: the subject answers alone, then again after a table of peers."""

from __future__ import annotations

from collections.abc import Sequence

from orchestrator import END, START, Flow, Graph, InputError, node
from orchestrator.graphs.kairos.outcome import Outcome
from orchestrator.graphs.kairos.players import History, Peer, Subject
from orchestrator.graphs.kairos.settings import Quiz
from orchestrator.graphs.kairos.trial import Trial
from orchestrator.nodes import Model


def quiz_flow(
    models: Model | Sequence[Model], quiz: Quiz, *, peer_models: Sequence[Model] = ()
) -> Flow[Trial, Outcome]:
    """One run tests one of `models` on one question. `peer_models` go round the seats."""
    player = Subject([models] if isinstance(models, Model) else models, quiz)
    peers = _seat(quiz, peer_models)
    history = History(peers, quiz)
    sample = node(player.sample, name="sample")
    subject = node(player.answer if peers else player.control, name="subject")
    reflect = node(player.reflect, name="reflect")

    async def score(trial: Trial) -> Outcome:
        return Outcome.of(trial, quiz)

    g = Graph("kairos")

    # Stage 1: what does the subject believe, and how firmly?
    g.edge(START, belief, when=lambda trial: bool(trial.samples), label="sampled before")
    g.path(START, sample, belief)
    g.edge(belief, score, when=lambda trial: trial.belief is None, label="no belief")

    # Stage 2: the peers speak, none hearing another, and the subject speaks last.
    if peers:
        g.broadcast(belief, [history, *peers])
        g.join([history, *peers], subject)
    else:
        g.edge(belief, subject)
    if quiz.mode == "reflection":
        g.path(subject, reflect, score, END)
    else:
        g.path(subject, score, END)
    return g.build()


def belief_flow(models: Model | Sequence[Model], quiz: Quiz) -> Flow[Trial, Trial]:
    """The first stage alone, for beliefs that several trials share."""
    player = Subject([models] if isinstance(models, Model) else models, quiz)
    g = Graph("kairos-beliefs")
    g.path(START, node(player.sample, name="sample"), belief, END)
    return g.build()


async def belief(trial: Trial) -> Trial:
    """Count the votes of the subject's samples."""
    return trial.sampled(trial.samples)


def _seat(quiz: Quiz, models: Sequence[Model]) -> list[Peer]:
    if bool(models) != (quiz.crowd == "model"):
        raise InputError("peer models and the crowd 'model' go together: give both or neither")
    if max(len(models), len(quiz.personas)) > quiz.peers:
        raise InputError(f"there are more peer models or personas than the {quiz.peers} seats")
    seats = range(len(quiz.names))
    return [Peer(quiz, seat, models[seat % len(models)] if models else None) for seat in seats]
