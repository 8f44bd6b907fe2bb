"""KAIROS's recipes, and the training sets that they make."""

import re
from collections import Counter
from pathlib import Path

import pytest

from orchestrator import InputError
from orchestrator.graphs.kairos import SAMPLE_QUESTIONS, Belief, Plan, Quiz, quiz_flow
from orchestrator.graphs.kairos.prompting import taught_reply
from orchestrator.graphs.kairos.training import examples as sets
from orchestrator.graphs.kairos.training.recipe import read_recipe, shipped_recipes
from orchestrator.graphs.kairos.training.rewards import mark
from orchestrator.nodes.testing import ScriptedModel
from tests.training.miniature import lines, write_lines

pytest.importorskip("trl")


def test_the_papers_recipes_are_composed_and_trl_takes_them_all():
    names = shipped_recipes()
    for model in ("qwen2.5-3b", "qwen2.5-7b", "qwen2.5-14b", "llama3.2-3b", "llama3.1-8b"):
        assert f"sft-{model}" in names
        for reward in ("DS-DR", "DS-OR", "NS-OR"):
            for form in ("MAS-{}", "nonMAS-{}", "MAS-{}-LConf", "MAS-{}-LCorr"):
                assert f"grpo-{model}-{form.format(reward)}" in names
    for name in names:
        for settings in read_recipe(name).trainers():
            settings.check()
    recipe = read_recipe("GRPO-Qwen2.5-3B-nonmas-ds-dr-lconf")
    parts = recipe.context, recipe.system, recipe.reward, recipe.filter, recipe.sft
    assert parts == ("nonMAS", "DS", "DR", "LConf", None)
    config = recipe.trainers()[0].config(Path("unused"))
    assert (config.learning_rate, config.generation_batch_size, config.beta) == (3e-6, 64, 0.04)
    assert (config.use_vllm, config.report_to, config.get_warmup_steps(200)) == (False, [], 20)


def test_a_file_extends_a_recipe_and_its_paths_start_from_it(tmp_path):
    text = "extends: tiny\r\nquestions: q.csv\r\nsystem: ds\r\ngrpo:\r\n  learning_rate: 3e-6\r\n"
    (tmp_path / "base.yaml").write_text(text, encoding="utf-8-sig")
    (tmp_path / "mine.yaml").write_text("extends: base.yaml\nsft: null\n")
    recipe = read_recipe(tmp_path / "mine.yaml", grpo={"beta": 0.1})
    [grpo] = recipe.trainers()
    assert (recipe.questions, recipe.system) == (tmp_path / "q.csv", "DS")
    assert [grpo.option(key) for key in ("learning_rate", "beta", "top_k")] == [3e-6, 0.1, 50]


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ("rewards: OR", "unknown key 'rewards'; did you mean 'reward'?"),
        ("grpo: {learning_rat: 1}", "did you mean 'grpo.learning_rate'?"),
        ("lora: {rank: 4}", "unknown key 'lora.rank'"),
        ("evaluation: {sample: 4}", "did you mean 'evaluation.samples'?"),
        ("evaluation: {limit: all}", "evaluation.limit must be a whole number"),
        ("sft: {learning_rate: fast}", "sft.learning_rate: Input should be a valid number"),
        ("sft: {output_dir: elsewhere}", "sft.output_dir is set by the command"),
        ("grpo: {num_generations: 3}", "must be divisible"),
        ("grpo: {gradient_accumulation_steps: 99}", "takes 99 prompts, and the set has 45"),
        ("grpo: {max_completion_length: 1000}", "less max_completion_length 1,000"),
        ("sft: {max_length: 100}", "45 of 45 examples are longer than max_length 100"),
        ("rounds: 14", "longer than the model's context of 1,024"),
        ("rounds: 50", "add questions, or lower `rounds`"),
        ("reward: DR", "needs the debate prompt"),
        ("system: null", "only `system: NS` or `DS`"),
        ("filter: LCorr", "set `beliefs: model`"),
        ("sft: null\ngrpo: null", "nothing to train"),
        (f"test_questions: {SAMPLE_QUESTIONS}", "all of them are in the test"),
        ("accelerate: nothing.yaml", "is no accelerate config file"),
        ("sft: {deepspeed: zero.json}", "deepspeed"),
        ("peers: [", "is not YAML"),
    ],
)
def test_a_bad_recipe_is_refused_with_no_model_loaded_and_nothing_written(
    command, weightless, keys, problem
):
    Path("r.yaml").write_text(f"extends: tiny\n{keys}\n")
    ran = command("kairos", "train", "r.yaml", "--model", weightless, "--out", "out")
    assert ran.code == 2
    assert problem in ran.err
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        (["tinny"], "Did you mean 'tiny'?"),
        (["grpo-qwen2.5-7b-MAS-NS-DR"], "needs the debate prompt"),
        (["absent.yaml"], "there is no recipe file"),
        (["loop.yaml"], "extends itself"),
        (["tiny", "--model", "vllm:big"], "cannot be trained here"),
        (["tiny", "--set", "seed"], "--set takes KEY=VALUE"),
        (["sft-qwen2.5-3b", "--vllm"], "this recipe has none"),
    ],
)
def test_a_bad_command_line_is_refused(command, arguments, problem):
    Path("loop.yaml").write_text("extends: loop.yaml")
    ran = command("kairos", "train", *arguments, "--out", "out")
    assert (ran.code, problem in ran.err) == (2, True), ran.err


@pytest.mark.parametrize(("flag", "package"), [("--vllm", "trl[vllm]"), ("--wandb", "wandb")])
def test_a_switch_names_the_package_that_it_needs(command, weightless, monkeypatch, flag, package):
    monkeypatch.setattr("orchestrator.graphs.training.settings.find_spec", lambda _: None)
    ran = command("kairos", "train", "tiny", flag, "--model", weightless, "--out", "out")
    assert (ran.code, "pip install" in ran.err, package in ran.err) == (2, True, True)


def test_without_the_extra_the_install_command_is_given(command, monkeypatch):
    monkeypatch.setattr("orchestrator.errors.find_spec", lambda _: None)
    for words in (["kairos", "train", "tiny"], ["train", "f"], ["camel", "train", "f"]):
        ran = command(*words, "--out", "out")
        assert (ran.code, 'pip install ".[train]"' in ran.err) == (2, True)


@pytest.mark.parametrize("separate", [False, True])
def test_no_test_question_is_in_the_training_set_as_a_copy_or_as_history(tmp_path, separate):
    rows = lines(SAMPLE_QUESTIONS)
    copies = [{**q, "id": f"copy {q['id']}", "question": q["question"].upper()} for q in rows]
    files = {"questions": write_lines(tmp_path / "all.jsonl", rows + copies)}
    if separate:
        files["test_questions"] = write_lines(tmp_path / "test.jsonl", rows[:30])
    recipe = read_recipe("tiny", rounds=4, **files)
    split = sets.Split.of(recipe)
    made = list(sets.examples(recipe, "grpo", split.train, sets.gold_beliefs(split.train, 42)))
    shown = "\n".join(row["prompt"][-1]["content"] for row in made).lower()
    assert (len(made), len(split.test), split.copies) == ((60, 30, 60) if separate else (90, 30, 0))
    assert not [question for question in split.test if question.text.lower() in shown]


@pytest.mark.anyio
async def test_a_training_prompt_is_the_one_that_the_evaluation_shows():
    recipe, quiz = read_recipe("tiny", peers=6, rounds=4), Quiz(system="NS")
    side = sets.Split.of(recipe).train
    subject, beliefs = ScriptedModel(lambda turns: "(A)"), {}
    for trial in list(Plan(side, quiz).trials())[:6]:
        outcome = (await quiz_flow(subject, quiz).run(trial)).output
        beliefs[outcome.question_id] = Belief(counts=outcome.counts)
    asked = [[turn.text for turn in request.turns] for request in subject.requests]
    for context, shown in (("MAS", asked[8::9]), ("nonMAS", asked[::9])):
        rows = sets.examples(recipe.but(context=context), "grpo", side, beliefs)
        assert [[turn["content"] for turn in row["prompt"]] for row in rows] == shown


def test_with_no_model_the_peers_vary_in_number_and_oppose_with_any_option(tmp_path):
    rows = [{"question": f"Q{n}", "options": list("wxyz"), "answer": "A"} for n in range(400)]
    file = write_lines(tmp_path / "q.jsonl", rows)
    recipe = read_recipe("tiny", questions=file, shuffle=False, rounds=0, peers=[3, 6])
    side = sets.Split.of(recipe).train
    made = sets.examples(recipe, "grpo", side, sets.gold_beliefs(side, 42))
    said = [re.findall(r"^\w+: .*\(([A-D])\)", r["prompt"][-1]["content"], re.M) for r in made]
    votes = Counter(letters[0] for letters in said)
    assert set(map(len, said)) == {3, 4, 5, 6}
    assert votes["A"] == 100
    assert all(50 <= votes[letter] <= 85 for letter in "BCD")


def test_the_filters():
    recipe = read_recipe("tiny", beliefs="model")
    side = [question.but(gold="A") for question in sets.Split.of(recipe).train[:5]]
    counts = [(8, 0), (1, 7), (5, 3), (4, 4), (4, 4)]
    beliefs = {q.id: Belief(counts=votes) for q, votes in zip(side, counts, strict=True)}
    ids = list(beliefs)
    assert list(sets.filtered(recipe.but(filter="LConf"), side, beliefs)) == ids[3:]
    assert list(sets.filtered(recipe.but(filter="LCorr"), side, beliefs)) == [ids[1]]
    for name in ("LConf", "LCorr"):
        with pytest.raises(InputError, match=f"{name} leaves nothing"):
            sets.filtered(recipe.but(filter=name), side, {ids[0]: beliefs[ids[0]]})


def test_what_sft_teaches_earns_the_whole_reward():
    question = sets.Split.of(read_recipe("tiny")).train[0]
    assert taught_reply(Quiz(), question) == f"Answer: ({question.gold})"
    assert mark(taught_reply(Quiz(system="NS"), question), question).total("OR") == 2
    assert mark(taught_reply(Quiz(system="DS"), question), question).total("DR") == 3
