"""Real steps of both trainers, through `orchestrator kairos train`."""

import json
from pathlib import Path

import pytest

from orchestrator.graphs.kairos import train
from tests.training.miniature import distance, lines, write_lines

SHORT = {"limit": 4, "samples": 2, "max_tokens": 12}


@pytest.fixture(scope="module")
def questions(tmp_path_factory):
    rows = [
        {"question": f"Is {n} odd?", "options": ["no", "one"], "answer": n % 2} for n in range(24)
    ]
    return write_lines(tmp_path_factory.mktemp("quiz") / "odd.jsonl", rows)


@pytest.fixture(scope="module")
def trained(miniature, questions, tmp_path_factory):
    return train(
        "tiny",
        tmp_path_factory.mktemp("tiny"),
        model=str(miniature),
        questions=questions,
        lora=False,
        sft={"max_steps": 80, "learning_rate": 0.02, "save_steps": 100},
        grpo={"max_steps": 4, "max_completion_length": 12, "learning_rate": 1e-3},
        evaluation=SHORT,
    )


def test_sft_lowers_held_out_loss_and_teaches_the_layout(trained):
    loss, scores = trained["sft"]["held_out_loss"]["all"], trained["evaluation"]
    assert loss["after"] < loss["before"] / 4
    assert scores["before"]["well_formed"] == 0
    assert scores["before"]["original_accuracy"] is None
    assert scores["sft"]["well_formed"] > 0.5


def test_grpo_steps_on_rewards_that_vary_within_a_group(trained):
    steps = [entry for entry in lines(trained.folder / "grpo/log.jsonl") if "reward" in entry]
    assert len(steps) == trained["grpo"]["steps"] == 4
    assert trained["grpo"]["varied_groups"] > 0
    for step in steps:
        assert step["reward"] == pytest.approx(step["rewards/format"] + step["rewards/correct"])
    assert distance(trained.model, trained.folder / "sft/model") > 1e-4


def test_the_model_runs_through_kairos_eval_on_the_same_test(trained, command):
    file, spec = trained.folder / "test_questions.jsonl", f"local:{trained.model}"
    flags = ["--system", "NS", "--peers", 2, "--rounds", 1, "--samples", 2, "--max-tokens", 12]
    ran = command("kairos", "eval", file, "--model", spec, *flags, "--limit", 4, "--json")
    own = json.loads((trained.folder / "evaluation/grpo/summary.json").read_text())
    assert (ran.json["done"], ran.json["settings"]) == (4, own["settings"])


def test_grpo_with_lora_and_a_filter_asks_the_base_model_first(trained, questions, command):
    recipe = {
        "extends": "grpo-smollm2-360m-MAS-DS-DR-LCorr",
        "model": str(trained.model),
        "questions": str(questions),
        "embedder": None,
        "samples": 2,
        "rounds": 1,
        "grpo": {
            "max_steps": 2,
            "per_device_train_batch_size": 4,
            "gradient_accumulation_steps": 2,
            "max_completion_length": 12,
        },
        "evaluation": {**SHORT, "limit": 1, "rounds": 1},
    }
    Path("r.yaml").write_text(json.dumps(recipe))
    words = ["kairos", "train", "r.yaml", "--lora", "--out", "out"]
    ran = command(*words)
    assert ran.code == 0, ran.err
    assert all(text in ran.out for text in ("Before", "After GRPO", "Resistance", "no embedder"))
    wrong = set()
    for item in lines("out/beliefs/results.jsonl"):
        counts = item["output"] and item["output"]["counts"]
        if counts and "AB"[counts.index(max(counts))] != item["input"]["gold"]:
            wrong.add(item["id"])
    assert {row["id"] for row in lines("out/grpo/train.jsonl")} == wrong
    assert Path("out/grpo/adapter/adapter_config.json").exists()

    written = Path("out/model/model.safetensors").stat().st_mtime_ns
    again, changed = command(*words), command(*words, "--set", "grpo.beta=0.1")
    assert (again.out, "trained earlier" in again.err) == (ran.out, True)
    assert (changed.code, "grpo.beta was 0.04, now 0.1" in changed.err) == (2, True)
    assert Path("out/model/model.safetensors").stat().st_mtime_ns == written
