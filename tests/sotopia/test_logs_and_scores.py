"""The reference's log format, and the statistics, through `import_study`."""

import json

import pytest

from orchestrator.errors import InputError
from orchestrator.graphs.sotopia import (
    Action,
    Log,
    ScriptedPlayer,
    import_study,
    read_logs,
    sotopia,
)
from orchestrator.graphs.sotopia.scores import Outcome, hardest, performances
from orchestrator.graphs.study import StudyOptions
from orchestrator.nodes.testing import ScriptedModel
from tests.sotopia.scenes import LEAVE, NONE, SCORES, fair_judge, task

ENV = "Environment"
MESSAGES = [
    [
        [ENV, "Ada Moss", "\nContext\nConversation Starts:\n"],
        [ENV, "Ben Ito", "\nContext\nConversation Starts:\n"],
        ["Ada Moss", ENV, ' said: "He did nothing, then left the conversation"'],
        ["Ben Ito", ENV, " did nothing"],
    ],
    [[ENV, "Ada Moss", "Turn #0: ..."], [ENV, "Ben Ito", "Turn #0: ..."]],
]


def stored(pk, scenario="s", players=("M", "M"), goals=None):
    """An episode in the shape of the reference's database."""
    rewards = [[3.0, {**SCORES, "goal": goal, "overall_score": 3.0}] for goal in goals or ()]
    return {
        "pk": pk,
        "environment": scenario,
        "agents": ["ada", "ben"],
        "tag": None,
        "models": ["j", *players],
        "messages": MESSAGES,
        "rewards": rewards or [0.0, 0.0],
        "reasoning": "Agent 1 comments:\ngoal: fine",
        "rewards_prompt": "",
    }


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        text = content if isinstance(content, str) else "\n".join(map(json.dumps, content))
        (tmp_path / name).write_text(text, "utf-8")
        return tmp_path / name

    return write


@pytest.fixture
def summarise(tmp_path, write):
    def summarise(*logs, **files):
        import_study(write("log.jsonl", logs), **files).run_sync(StudyOptions(out=tmp_path / "out"))
        return json.loads((tmp_path / "out" / "summary.json").read_text())

    return summarise


def test_a_bare_reward_is_a_missing_judgement(write):
    [(_, log)] = read_logs(write("log.jsonl", [stored("e", players=("a", "b"))]))
    assert (log.scores, log.judge, log.players) == (None, "j", ("a", "b"))
    assert [move.action.action_type for move in log.turns[0]] == ["speak", "none"]


@pytest.mark.parametrize(
    ("text", "action_type", "argument"),
    [
        ('said: "a "b" [action] c"', "speak", 'a "b" [action] c'),
        (" [private to ['Ben']]  said: \"psst\"", "speak", "psst"),
        ("[action] did nothing", "action", "did nothing"),
        ("[non-verbal communication] nods\ntwice", "non-verbal communication", "nods\ntwice"),
        (" left the conversation", "leave", ""),
    ],
)
def test_an_actions_type_comes_from_its_start(text, action_type, argument):
    assert Action.from_text(text) == Action(action_type=action_type, argument=argument)


def test_import_then_export_loses_nothing(write):
    first = stored("e", goals=(8, 3)) | {"agent_classes": ["LLMAgent"], "codename": "x"}
    [(_, log)] = read_logs(write("a.jsonl", [first]))
    exported = log.exported()
    assert (exported["raw_messages"], exported["raw_rewards"]) == (MESSAGES, first["rewards"])
    assert (exported["agent_classes"], exported["reasoning"]) == (["LLMAgent"], first["reasoning"])
    exported |= {"rewards": [], "social_goals": {"Ada Moss": "<b>"}}
    [(_, again)] = read_logs(write("b.jsonl", [exported]))
    assert again.exported() == exported


def test_our_episodes_export_in_the_references_shape():
    wave = Action(action_type="non-verbal communication", argument="waves")
    players = [ScriptedPlayer(["Hi", wave], "a"), ScriptedPlayer([NONE, LEAVE], "b")]
    log = Log.of(sotopia(players, fair_judge()).run_sync(task(code=0)).output).exported()
    assert log["experiment_model_name_pairs"] == ["referee", "a", "b"]
    assert log["raw_rewards"] == log["rewards"] == [[3.0, {**SCORES, "overall_score": 3.0}]] * 2
    assert [len(block) for block in log["raw_messages"]] == [4, 4, 4, 4, 2]
    assert log["raw_messages"][1] == [
        [ENV, "Ada Moss", 'Turn #0: Ada Moss said: "Hi"\n'],
        [ENV, "Ben Ito", 'Turn #0: Ada Moss said: "Hi"\n'],
        ["Ada Moss", ENV, "did nothing"],
        ["Ben Ito", ENV, "did nothing"],
    ]
    opening = log["raw_messages"][0][0][2]
    assert opening.startswith("\n")
    assert opening.endswith("Ben Ito's goal: Unknown\n\nConversation Starts:\n")
    assert log["social_interactions"] == (
        'Ada Moss said: "Hi"\n\nAda Moss: [non-verbal communication] waves\n\n'
        "Ben Ito: left the conversation"
    )
    assert "BEN-SECRET" in log["agents_background"]["Ben Ito"]
    assert "terminated: left\nAgent 1 comments:\nbelievability: WHY" in log["reasoning"]

    unjudged = Log.of(sotopia(players, ScriptedModel("no")).run_sync(task()).output).exported()
    assert (unjudged["raw_rewards"], unjudged["rewards"]) == ([0.0, 0.0], [])


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (stored("first"), "used twice"),
        (stored("e", goals=(11, 3)), "outside the range 0 to 10"),
        (stored("e") | {"models": ["a", "b"]}, "3 model names"),
        (stored("e") | {"messages": [[["Ada", ENV, "she did nothing"]]]}, "none of the five"),
    ],
)
def test_a_bad_log_is_refused_with_its_row(write, row, cause):
    with pytest.raises(InputError, match=rf"log\.jsonl, \w+ 2.*{cause}"):
        import_study(write("log.jsonl", [stored("first"), row]))


def test_a_missing_judgement_is_counted_and_never_averaged(summarise):
    summary = summarise(
        stored("1", "a", goals=(8, 8)), stored("2", "b"), stored("3", "c", goals=(4, 4))
    )
    assert summary["scores"]["M"]["goal"]["value"] == 6.0
    assert summary["episodes"] == {"scored": 2, "missing": 1, "failed": 0}


def test_the_interval_is_over_scenario_means(summarise):
    plays = [("a", (3, 5)), ("b", (6, 6)), ("b", (6, 6)), ("c", (8, 8))]
    summary = summarise(*(stored(str(n), s, goals=goals) for n, (s, goals) in enumerate(plays)))
    expected = {"value": 6.0, "low": 6 - 4.968, "high": 6 + 4.968, "n": 3}
    assert summary["scores"]["M"]["goal"] == pytest.approx(expected, abs=1e-3)


def test_a_cell_weighs_seats_equally_and_a_headline_weighs_cells_equally(summarise):
    summary = summarise(
        stored("1", players="MP", goals=(8, 0)),
        stored("2", players="MP", goals=(6, 2)),
        stored("3", players="PM", goals=(9, 3)),
        stored("4", "other", players="MM", goals=(10, 10)),
        stored("5", players="MM", goals=(6, 6)),
    )
    cells = summary["matrix"]["goal"]
    assert cells["M"]["P"] == {"value": 5.0, "low": None, "high": None, "n": 1}
    assert (cells["M"]["M"]["value"], cells["P"]["M"]["value"], cells["P"]["P"]) == (8, 5, None)
    assert summary["scores"]["M"]["goal"]["value"] == 6.5


def test_the_hardest_roles_have_the_lowest_goal_scores():
    logs = [stored("2", "s2", goals=(2, 5)), stored("1", "s1", goals=(7, 2))]
    played = performances(Outcome.of(Log.model_validate(log)) for log in logs)
    assert hardest(played, 2) == [("s1", 1), ("s2", 0)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("hard.csv", "Env ID;Seat\ns1;1\ngone;0\n"),
        ("hard.json", [{"environments": ["s1", "gone"], "agent_index": ["1", "0"]}]),
    ],
)
def test_a_given_hard_list_scores_only_its_seats(summarise, write, name, content):
    logs = stored("1", "s1", goals=(7, 2)), stored("2", "s2", goals=(9, 9))
    hard = summarise(*logs, hard=write(name, content))["hard"]
    assert (hard["source"], hard["unknown_ids"]) == ("given", ["gone"])
    assert hard["scores"]["M"]["goal"]["value"] == 2


JUDGED = [stored(f"e{n}", goals=(goal, 0)) for n, goal in enumerate((8, 6, 3))]
RATED = [
    (n, r, goal) for n, two in enumerate([(6, 8), (5, 5), (2, 4)]) for r, goal in enumerate(two)
]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (
            "long.csv",
            "episode,seat,rater,dimension,score\n"
            + "".join(f"e{n},0,{r},Goal,{goal}\ne{n},0,{r},SEC,0\n" for n, r, goal in RATED),
        ),
        (
            "wide.csv",
            "\ufeffOur ratings;;;;\r\n\r\nEpisode ID;Seat;Rater;GOAL;Secret\r\n"
            + "".join(f"e{n};0;{r};{goal},0;0\r\n;;;;\r\n" for n, r, goal in RATED),
        ),
        (
            "reference.jsonl",
            [
                {
                    "episode": f"e{n}",
                    "annotator_id": r,
                    "rewards": [[0, {"goal": goal, "secret": 0}], [0, {"knowledge": 1}]],
                }
                for n, r, goal in RATED
            ],
        ),
    ],
)
def test_the_judge_is_compared_with_ratings(summarise, write, name, content):
    found = summarise(*JUDGED, ratings=write(name, content))["agreement"]["model_seats"]
    # With one degree of freedom, p = 1 - 2 asin(r) / pi.
    expected = {"n": 3, "pearson": 0.993, "p_value": 0.073, "spearman": 1, "n_with_sd": 3}
    expected |= {"mean_squared_error": 2 / 3, "within_one_sd": 2 / 3}
    assert found["goal"] == pytest.approx(expected, abs=1e-3)
    assert (found["secret"]["pearson"], found["secret"]["spearman"]) == (None, None)


def test_seats_played_by_people_are_compared_apart(summarise, write):
    ratings = write("r.csv", "episode,seat,goal\ne,0,5\ne,1,9\nelsewhere,0,1\n")
    summary = summarise(stored("e", players=("human", "M"), goals=(8, 8)), ratings=ratings)
    errors = {
        kind: found["goal"]["mean_squared_error"] for kind, found in summary["agreement"].items()
    }
    assert errors == {"human_seats": 9, "model_seats": 1}
    assert summary["agreement"]["human_seats"]["goal"]["within_one_sd"] is None
    assert summary["unmatched_ratings"] == 1


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("e0,0,b,secret,3", "outside the range -10 to 0"),
        ("e0,2,b,goal,3", "seats count from 0"),
        ("e0,0,b,charm,3", "not one of"),
        ("e0,0,a,goal,3", "rated this already"),
        ("e0,0,b,goal,high", "high"),
    ],
)
def test_a_bad_rating_is_refused_with_its_row(summarise, write, row, cause):
    ratings = write("r.csv", f"episode,seat,rater,dimension,score\ne0,0,a,goal,1\n{row}\n")
    with pytest.raises(InputError, match=rf"r\.csv, \w+ 3.*{cause}"):
        summarise(*JUDGED, ratings=ratings)
