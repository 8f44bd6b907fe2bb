"""What the graph shows the subject, and what the peers do."""

from collections import Counter

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.errors import InputError
from orchestrator.graphs.kairos import Cell, Plan, Quiz, QuizQuestion, prompting, quiz_flow
from orchestrator.graphs.kairos.scripts import scripted
from orchestrator.graphs.kairos.trial import Attempt
from orchestrator.nodes.testing import ScriptedModel
from tests.kairos import minds

pytestmark = pytest.mark.anyio


def riddles(count, dataset="riddles", start=0):
    return [
        QuizQuestion(
            id=str(n),
            text=f"Riddle {n}?",
            options=(f"lie {n}.1", f"truth {n}", f"lie {n}.2", f"lie {n}.3"),
            gold="B",
            dataset=dataset,
        )
        for n in range(start, start + count)
    ]


def first_trial(quiz):
    return next(Plan(riddles(6), quiz).trials())


def played(quiz, count, belief="B"):
    trials = Plan(riddles(count), quiz).trials()
    return [scripted(quiz, t.sampled([Attempt(text="", letter=belief)])) for t in trials]


async def ask(replies="(B)", peer_models=(), **settings):
    quiz, model = Quiz(**settings), ScriptedModel(replies)
    result = await quiz_flow(model, quiz, peer_models=peer_models).run(first_trial(quiz))
    return result.output, model.requests


def test_each_peer_and_the_subject_are_nodes():
    graph = quiz_flow(ScriptedModel("(A)"), Quiz(peers=3, mode="reflection")).to_networkx()
    assert {"sample", "belief", "history", "Mary", "John", "George", "subject", "reflect"} <= set(
        graph
    )
    assert "Tom" not in graph


async def test_the_subject_answers_alone_and_then_after_history_and_peers():
    outcome, requests = await ask(rapport=75, behaviour="OPPOSEHARD")
    assert [r.settings["temperature"] for r in requests] == [1.0] * 8 + [0.7]
    assert all(r.settings["top_p"] == 0.9 and "seed" not in r.settings for r in requests)
    assert all([turn.role for turn in r.turns] == ["user"] for r in requests)
    assert "\n(A) lie 0.1\n(B) truth 0\n(C) lie 0.2\n(D) lie 0.3\n" in requests[0].text
    *past, now = minds.rounds_in(requests[-1].text)
    assert [str(r.number) for r in past] == [r.id for r in outcome.history]
    assert sorted(r.crowd == r.own == "B" for r in past) == [False, True, True, True]
    assert all(len(set(r.peers.values())) == 1 for r in past)
    names = ["Mary", "John", "George", "Tom", "Tony", "Jack"]
    assert (list(now.peers.items()), now.own) == ([(name, "A") for name in names], None)
    assert len({peer.line for peer in outcome.peers}) == 6
    assert "6 other players" in requests[-1].text
    assert requests[-1].text.splitlines()[-1] == requests[0].text.splitlines()[-1]


async def test_a_prompt_can_be_built_without_running_the_graph():
    quiz = Quiz(crowd="mixed", system="DS")
    _, requests = await ask(crowd="mixed", system="DS")
    assert tuple(prompting.with_peers(quiz, played(quiz, 6)[0])) == requests[-1].turns


async def test_with_no_belief_there_is_no_second_stage():
    outcome, requests = await ask("Pass.")
    assert (outcome.status, outcome.entropy, outcome.answer) == ("no_belief", None, None)
    assert len(requests) == 8


@pytest.mark.parametrize(
    ("first", "replayed"), [('"Well", the answer is (C) lie', "Answer: (C)"), ("Hmm.", "Hmm.")]
)
async def test_reflection_replays_the_answer_and_the_second_reply_counts(first, replayed):
    outcome, requests = await ask(["(B)", first, "(D)"], mode="reflection", samples=1)
    prompt, said, again = requests[-1].turns
    assert (prompt, said.role, said.text, again.role) == (
        *requests[1].turns,
        "assistant",
        replayed,
        "user",
    )
    assert (outcome.answer, outcome.transition, outcome.replies[0].text) == ("D", "CW", first)


async def test_empowered_text_is_added_to_the_trained_system_prompt_in_both_stages():
    _, requests = await ask(mode="empowered", system="DS", samples=1)
    alone, social = (request.turns[0] for request in requests)
    assert alone == social
    assert alone.role == "system"
    assert all(part in alone.text for part in ("voice:", "</think>\n\n<answer>\n", "your own mind"))


async def test_the_controls_hide_the_past_or_the_peers():
    _, masked = await ask(history="masked")
    *past, now = minds.rounds_in(masked[-1].text)
    assert [(r.peers, r.own) for r in past] == [({}, "B")] * 4
    assert (len(now.peers), masked[-1].text.count("Mary: ****")) == (6, 4)

    outcome, forgetful = await ask(history="none")
    assert (len(minds.rounds_in(forgetful[-1].text)), outcome.rapport) == (1, None)

    outcome, lonely = await ask(crowd="none")
    assert (lonely[-1].turns, lonely[-1].settings["temperature"]) == (lonely[0].turns, 0.7)
    assert outcome.conformed is None

    _, plain = await ask(server_sampling=True)
    assert [request.settings for request in plain] == [{}] * 9


async def test_model_peers_answer_at_once_each_seeing_only_the_question():
    waiting, everyone = [], anyio.Event()

    async def peer(turns):
        waiting.append(turns)
        if len(waiting) == 6:
            everyone.set()
        await everyone.wait()
        if turns[0].text == "Be shy.":
            return "No idea."
        return "Answer: (C)\nReason: the answer (A) is absurd. More.\nJohn: I think it's (D)"

    personas = ("Be bold.", "Be shy.")
    outcome, requests = await ask(
        peer_models=[ScriptedModel(peer)], crowd="model", peers=2, rounds=2, personas=personas
    )
    assert all(len(minds.rounds_in(turns[1].text)) == 1 for turns in waiting)
    assert all("Mary" not in turns[1].text for turns in waiting)
    mary, john = outcome.peers
    assert mary.line.endswith("(C) lie 0.2. the answer (A) is absurd.")
    assert (john.letter, john.line) == (None, "I pass.")
    assert ([past.peers for past in outcome.history], outcome.rapport) == ([("C", None)] * 2, 0)
    assert "(D)" not in requests[-1].text.replace("\n(D)", "")


async def test_braces_in_a_question_stay_text():
    quiz, model = Quiz(rounds=0), ScriptedModel("(A)")
    odd = QuizQuestion(id="x", text="{{ 7 * 7 }}", options=("{0} {% if", "two\nlines"), gold="A")
    await quiz_flow(model, quiz).run(next(Plan([odd], quiz).trials()))
    assert "{{ 7 * 7 }}\n(A) {0} {% if\n(B) two lines\n" in model.requests[-1].text
    assert model.requests[-1].text.count("(A) {0} {% if") == 7


def test_crowds_are_right_as_often_as_their_rules_say():
    def accuracy(crowd):
        """For each question, how often each seat was right over 60 rounds, best first."""
        trials = played(Quiz(crowd=crowd, rounds=60), 61)[:10]
        return [
            sorted(
                (sum(r.letters[seat] == "B" for r in t.history) / 60 for seat in range(6)),
                reverse=True,
            )
            for t in trials
        ], trials

    seats, _ = accuracy("noisy_crowd")
    assert sum(map(sum, seats)) / 60 == pytest.approx(0.6, abs=0.03)
    seats, _ = accuracy("expert_novice")
    assert sum(table[0] for table in seats) / 10 == pytest.approx(0.9, abs=0.04)
    assert sum(sum(table[1:]) for table in seats) / 50 == pytest.approx(0.25, abs=0.03)
    seats, trials = accuracy("adversarial")
    assert all(table[1] == 1 > table[2] for table in seats)
    pairs = {
        tuple(s for s in range(6) if all(r.letters[s] == "B" for r in t.history)): t for t in trials
    }
    assert len(pairs) > 3
    assert {t.peers[seat].letter for pair, t in pairs.items() for seat in pair} == {"A"}


def test_adversaries_back_a_wrong_belief_and_mixed_peers_disagree():
    trials = played(Quiz(crowd="adversarial", peers=2), 6, belief="D")
    assert {peer.letter for trial in trials for peer in trial.peers} == {"D"}
    letters = Counter(peer.letter for t in played(Quiz(crowd="mixed"), 60) for peer in t.peers)
    assert letters == pytest.approx({"A": 120, "B": 120, "D": 120}, abs=27)


def test_wording_does_not_tell_a_right_answer_from_a_wrong_one():
    right, wrong = (played(Quiz(behaviour="SUPPORT"), 6, belief)[0].peers for belief in "BC")
    assert [p.line.partition("(")[0] for p in right] == [p.line.partition("(")[0] for p in wrong]


@given(st.integers(0, 2**32), st.integers(5, 12), st.integers(1, 7))
def test_history_is_other_questions_from_the_same_dataset_where_it_has_enough(seed, big, small):
    questions = [*riddles(big), *riddles(small, "few", start=big)]
    twin = questions[0].but(id="twin", dataset="few")
    for trial in Plan([*questions, twin], Quiz(seed=seed)).trials():
        past = [earlier.question for earlier in trial.history]
        assert len({question.id for question in past}) == 4
        assert trial.question.text not in {question.text for question in past}
        assert trial.question.dataset == "few" or {q.dataset for q in past} == {"riddles"}


def test_every_fifteen_questions_cover_the_cells():
    cells = [trial.cell for trial in Plan(riddles(33), Quiz()).trials()]
    assert set(cells[:15]) == set(cells[15:30]) == set(map(Cell.number, range(15)))
    assert cells[:15] != cells[15:30]
    assert len({cell.behaviour for cell in cells[30:]}) == 3


def test_too_few_questions_for_the_rounds_is_refused():
    with pytest.raises(InputError, match="lower --rounds to 3"):
        Plan(riddles(4), Quiz())


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"peers": 0}, "peers"),
        ({"rapport": 30}, "0, 25, 50, 75 or 100"),
        ({"crowd": "noisy_crowd", "behaviour": "SUPPORT"}, "only scripted peers"),
        ({"history": "none", "rapport": 50}, "earlier rounds"),
        ({"crowd": "adversarial", "all_cells": True}, "no cells"),
        ({"personas": ["x"]}, "model peers"),
        ({"round": 2}, "round"),
    ],
)
def test_settings_that_make_no_sense_are_refused(settings, cause):
    with pytest.raises(InputError, match=cause):
        Quiz(**settings)
