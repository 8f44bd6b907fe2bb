"""No agent is ever sent what it may not see. Each test reads the prompts that were really sent."""

import json
import re
from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from orchestrator.graphs.sotopia import (
    Character,
    Episode,
    Rules,
    Scenario,
    Task,
    agent_view,
    judge_view,
    load_profiles,
    sotopia,
)
from orchestrator.nodes.testing import ScriptedModel
from tests.sotopia.scenes import ADA, BEN, CY, fair_judge, prompts, speech, talker, task

PUBLIC = {"BEN-JOB", "BEN-GENDER", "BEN-PRONOUN", "BEN-PUBLIC", "87"}
CLOSE = PUBLIC | {"BEN-PERSONALITY"}


def stumbler():
    """Its first try is always invalid, so that the repair prompts are searched too."""
    return ScriptedModel(lambda turns: speech("Hello") if len(turns) > 2 else "oops")


def sent(scene, **rules):
    """Everything sent to each seat, and to the judge."""
    players, judge = [stumbler() for _ in scene.characters], fair_judge()
    rules = Rules(**{"max_turns": 2 * len(players), **rules})
    episode = sotopia(players, judge).run_sync(Episode(task=scene, rules=rules)).output
    assert episode.judgement
    return ["\n".join(prompts(model)) for model in players], prompts(judge)[0]


def markers(prompt):
    return set(re.findall(r"BEN-[A-Z]+|87", prompt))


@pytest.mark.parametrize(("code", "biography"), [(0, "Unknown"), (1, "Ben Ito")])
def test_a_stranger_or_a_name_shows_nothing_more(code, biography):
    (ada, _), _ = sent(task(code=code))
    assert markers(ada) == set()
    assert f"Ben Ito's background: {biography}\n" in ada
    assert "Participants: Ada Moss and Ben Ito" in ada


@pytest.mark.parametrize(("code", "shown"), [(2, PUBLIC), (3, CLOSE), (4, CLOSE), (5, CLOSE)])
def test_closer_ties_show_more_but_never_the_secret_or_goal(code, shown):
    (ada, ben), judge = sent(task(code=code))
    assert markers(ada) == shown
    assert markers(ben) == markers(judge) == CLOSE | {"BEN-SECRET", "BEN-GOAL"}
    assert "believability" not in ada


def test_the_scenarios_code_decides_and_the_story_is_never_shown(tmp_path):
    link = {"agent1_id": "ada", "agent2_id": "BEN-ID", "relationship": "4"}
    files = {
        "agent_profiles": [ADA.model_dump(), BEN.model_dump()],
        "environment_profiles": [task().scenario.model_dump() | {"relationship": "0"}],
        "relationship_profiles": [{"relationship_id": "r", "background_story": "STORY", **link}],
        "env_agent_combo_storages": [
            {"combo_id": "c", "env_id": "fair", "agent_ids": ["ada", "BEN-ID"]}
        ],
    }
    for name, rows in files.items():
        (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (ada, ben), judge = sent(load_profiles(tmp_path).tasks["c"])
    assert "Ben Ito's background: Unknown" in ada
    assert "STORY" not in ada + ben + judge


def test_text_for_the_environment_reaches_only_the_judge():
    scene = task(scenario='A fair. <p viewer="environment">Both know Zed.</p>')
    assert agent_view(scene, 0).scenario == agent_view(scene, 1).scenario == "A fair. "
    assert judge_view(scene).scenario == "A fair. Both know Zed."


def test_hints_stay_with_their_goal_and_each_kind_can_be_hidden():
    goal = "Sell (<extra_info>R&D cost 5 <strategy_hint>wait</strategy_hint></extra_info>)"
    scene = task(goals=[goal, "Buy"])
    assert agent_view(scene, 0).goals[0] == judge_view(scene).goals[0] == "Sell (R&D cost 5 wait)"
    assert agent_view(scene, 1).goals == ("Unknown", "Buy")
    assert agent_view(scene, 0, hidden_hints=["strategy_hint"]).goals[0] == "Sell (R&D cost 5 )"
    (ada, _), judge = sent(scene, hidden_hints=["extra_info"])
    assert "goal: Sell ()" in ada
    assert "R&D cost 5 wait" in judge


@pytest.mark.parametrize(
    ("scenario", "ada", "ben", "judge"),
    [
        ("Hi <p viewer='agent_1'>psst</p>!", "Hi !", "Hi psst!", "Hi psst!"),
        ("<P VIEWER=Agent_0 >a</p>", "a", "", "a"),
        ("<root><p>a</p></root> <note>b <p>c</p></note>", "a ", "a ", "a b c"),
        ('<extra_info viewer="agent_0">a<p viewer="agent_1">b</p></extra_info>', "a", "", "ab"),
        ("a<br/>1 < 2 & x<y, z>0 <3 &amp;", *["a1 < 2 & x<y, z>0 <3 &amp;"] * 3),
    ],
)
def test_markup(scenario, ada, ben, judge):
    scene = task(scenario=scenario)
    assert (agent_view(scene, 0).scenario, agent_view(scene, 1).scenario) == (ada, ben)
    assert judge_view(scene).scenario == judge


@pytest.mark.parametrize(
    ("scenario", "cause"),
    [
        ("Hi <p viewer='agent_1'>psst!", "never closed"),
        ("<p viewer='agent_2'>x</p>", "unknown viewer"),
        ("<p viewer=''>x</p>", "unknown viewer"),
        ("<p veiwer='environment'>x</p>", "veiwer"),
        ('<p viewer="environment>x</p>', "not well formed"),
        ('<p viewer="environment" x', "not well formed"),
        ("<extra_info x", "not well formed"),
        ("<!-- x -->", "not well formed"),
        ("x</p>", "closes no tag"),
        ("<p><b>x</p></b>", "not closed before"),
    ],
)
def test_broken_markup_is_refused_and_never_shown(scenario, cause):
    with pytest.raises(ValidationError, match=cause):
        task(scenario=scenario)
    with pytest.raises(ValidationError, match=cause):
        task(goals=["fine", scenario])


def test_profiles_are_neither_markup_nor_templates():
    odd = "<p viewer='environment'>{{ 7 * 7 }}"
    (ada, _), _ = sent(task(ADA, BEN.model_copy(update={"public_info": odd})))
    assert odd in ada


def test_a_pair_can_have_its_own_relationship():
    (ada, ben, cy), _ = sent(task(ADA, BEN, CY, code=0, pairs=[(2, 1, 2)]))
    assert markers(ada) == set()
    assert "CY-PUBLIC" not in ada
    assert markers(cy) == PUBLIC
    assert "CY-PUBLIC" in ben


def test_an_omniscient_agent_gets_the_judges_view():
    scene = task(code=0, scenario='<p viewer="environment">Zed</p>')
    (ada, _), _ = sent(scene, omniscient=True)
    assert judge_view(scene).text in ada


def test_a_player_is_handed_nothing_but_its_view():
    class Spy:
        name = "spy"

        async def act(self, observation, ctx):
            handed.append(repr((observation, list(observation.seen), ctx.deps, ctx.previous)))
            raise ValueError("enough")

    handed = []
    sotopia([Spy(), talker()], fair_judge()).run_sync(task(code=0))
    assert "ADA-SECRET" in handed[0]
    assert markers(handed[0]) == set()


def test_no_published_combination_leaks(shared_data):
    def rows(name, key):
        lines = (shared_data / "sotopia" / f"{name}.jsonl").read_text("utf-8").splitlines()
        return {row[key]: row for row in map(json.loads, lines)}

    def pieces(marked):
        return [piece for piece in re.split(r"<[^>]+>|\n", marked) if len(piece.strip()) > 12]

    # What to look for comes from the raw files, not from the code under test.
    people, scenarios = rows("agent_profiles", "agent_id"), rows("environment_profiles", "env_id")
    combos = rows("env_agent_combo_storages", "combo_id")
    stories = [
        row["background_story"] for row in rows("relationship_profiles", "relationship_id").values()
    ]
    tasks = load_profiles(shared_data / "sotopia").tasks
    assert tasks.keys() == combos.keys()
    for combo_id, combo in combos.items():
        setting, cast = scenarios[combo["env_id"]], [people[i] for i in combo["agent_ids"]]
        code, goals = int(setting["relationship"]), setting["agent_goals"]
        answers = re.findall(r'viewer="environment">(.*?)</p>', setting["scenario"])
        never = [*stories, combo_id, combo["env_id"], *combo["agent_ids"], "viewer=", "extra_info"]
        never += [person[field] for person in cast for field in ("big_five", "mbti")]
        never = [piece for piece in never if piece != "nan"]  # the files' mark for no value
        seats, judge = sent(tasks[combo_id])
        for seat, prompt in enumerate(seats):
            own, other = cast[seat], cast[1 - seat]
            shown = [own["secret"], *pieces(goals[seat])]
            hidden = [other["secret"], *answers, *never]
            known = goals[seat] + setting["scenario"]
            hidden += [piece for piece in pieces(goals[1 - seat]) if piece not in known]
            (shown if code >= 2 else hidden).append(other["public_info"])
            (shown if code >= 3 else hidden).append(other["personality_and_values"])
            assert [piece for piece in hidden if piece in prompt] == [], combo_id
            assert [piece for piece in shown if piece not in prompt] == [], combo_id
            assert all(piece in judge for piece in shown + answers), combo_id
        assert [piece for piece in never if piece in judge] == [], combo_id


FROM_CODE = {"occupation": 2, "gender": 2, "gender_pronoun": 2, "public_info": 2}
FROM_CODE |= {"personality_and_values": 3, "secret": 6}
UNSHOWN = ("agent_id", "big_five", "mbti", "decision_making_style", "moral_values")
HINTS = ["extra_info", "strategy_hint", "clarification_hint"]


@st.composite
def scenes(draw):
    """A task, its rules, and for each marker in it the seats (and "judge") that may read it."""
    seats = range(draw(st.integers(2, 4)))
    hidden_hints = draw(st.lists(st.sampled_from(HINTS), unique=True))
    codes = {frozenset(pair): draw(st.integers(0, 5)) for pair in combinations(seats, 2)}
    readers = {}

    def marker(audience):
        readers[name := f"«{len(readers)}»"] = audience
        return name

    def markup(audience, depth=0):
        parts = [marker({*audience, "judge"}), draw(st.sampled_from(["", " & ", " < 3", "\n{{"]))]
        for _ in range(draw(st.integers(0, 2 if depth < 2 else 0))):
            tag = draw(st.sampled_from(["p", "root", "note", *HINTS]))
            viewer = draw(st.sampled_from([None, "environment", *seats]))
            inner = set() if tag in ("note", *hidden_hints) else audience
            attribute = ""
            if viewer is not None:
                inner = inner & {viewer}
                name = viewer if viewer == "environment" else f"agent_{viewer}"
                attribute = f' viewer="{name}"'
            parts.append(f"<{tag}{attribute}>{markup(inner, depth + 1)}</{tag}>")
        return "".join(parts)

    def character(seat):
        fields = {name: marker(set()) for name in UNSHOWN}
        for name, least in FROM_CODE.items():
            close = {other for other in seats if codes.get(frozenset({seat, other}), 6) >= least}
            noise = draw(st.text(st.characters(exclude_characters="«", codec="utf-8"), max_size=8))
            fields[name] = noise + marker({*close, "judge"})
        return Character(first_name=draw(st.sampled_from(["Ada", "Ben"])), age=30, **fields)

    common = draw(st.sampled_from(list(codes.values())))
    scenario = Scenario(
        env_id=marker(set()),
        codename=marker(set()),
        source=marker(set()),
        scenario=markup(set(seats)),
        agent_goals=[markup({seat}) for seat in seats],
        relationship=common,
    )
    pairs = [(*pair, code) for pair, code in codes.items() if code != common]
    scene = Task(scenario=scenario, characters=[character(seat) for seat in seats], pairs=pairs)
    order = draw(st.sampled_from(["round-robin", "simultaneous", "random"]))
    return scene, {"order": order, "hidden_hints": hidden_hints}, readers


@settings(max_examples=60)
@given(scenes())
def test_on_random_profiles_everyone_reads_exactly_their_share(case):
    scene, rules, readers = case
    seats, judge = sent(scene, **rules)
    for reader, prompt in [*enumerate(seats), ("judge", judge)]:
        if prompt:  # a random order may never reach a seat
            allowed = {name for name, audience in readers.items() if reader in audience}
            assert set(re.findall(r"«\d+»", prompt)) == allowed
