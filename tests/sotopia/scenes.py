"""Two invented characters, and models that play and judge them."""

import json
import re

from orchestrator.graphs.sotopia import DIMENSIONS, Action, Character, Scenario, Task
from orchestrator.nodes.testing import ScriptedModel

ADA = Character(agent_id="ada", first_name="Ada", last_name="Moss", age=31, secret="ADA-SECRET")
BEN = Character(
    agent_id="BEN-ID",
    first_name="Ben",
    last_name="Ito",
    age=87,
    occupation="BEN-JOB",
    gender="BEN-GENDER",
    gender_pronoun="BEN-PRONOUN",
    public_info="BEN-PUBLIC",
    personality_and_values="BEN-PERSONALITY",
    secret="BEN-SECRET",
    big_five="BEN-FIVE",
    moral_values=["BEN-MORAL"],
    schwartz_personal_values=["BEN-SCHWARTZ"],
    decision_making_style="BEN-STYLE",
    mbti="BEN-MBTI",
)
CY = Character(agent_id="cy", first_name="Cy", last_name="Orr", age=40, public_info="CY-PUBLIC")

NONE = Action(action_type="none", argument="")
LEAVE = Action(action_type="leave", argument="")
SCORES = dict(zip((one.key for one in DIMENSIONS), (9, 2, 4, 0, -1, 1, 6), strict=True))


def task(*cast, scenario="A fair.", goals=None, code=3, pairs=()):
    cast = cast or (ADA, BEN)
    goals = goals or [f"{one.first_name.upper()}-GOAL" for one in cast]
    setting = Scenario(env_id="fair", scenario=scenario, agent_goals=goals, relationship=code)
    return Task(scenario=setting, characters=cast, pairs=pairs)


def speech(words):
    return json.dumps({"action_type": "speak", "argument": words})


def judgement(seats=2, **changed):
    verdicts = {key: {"reasoning": "WHY", "score": n} for key, n in (SCORES | changed).items()}
    return json.dumps({f"seat_{seat}": verdicts for seat in range(seats)})


def text(turns):
    return "\n".join(turn.text for turn in turns)


def prompts(model):
    return [text(request.turns) for request in model.requests]


def talker(words="Hello", **options):
    return ScriptedModel(speech(words), **options)


def fair_judge(**changed):
    def reply(turns):
        return judgement(len(set(re.findall(r'as "(seat_\d+)"', text(turns)))), **changed)

    return ScriptedModel(reply, name="referee")
