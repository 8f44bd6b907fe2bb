"""What TRL computes from our settings and examples."""

import pytest

from orchestrator.graphs.kairos.training.recipe import read_recipe
from orchestrator.graphs.training import Encoder, Job, Settings
from tests.training.miniature import chat


def fixed_rewards(by_id):
    """Each completion of a prompt gets the next of that prompt's rewards."""
    waiting = {name: iter(rewards) for name, rewards in by_id.items()}

    def fixed(id, **_):
        return [float(next(waiting[name])) for name in id]

    return fixed


def test_the_papers_grpo_scales_advantages_within_each_group(miniature, tmp_path, monkeypatch):
    from trl.trainer.grpo_trainer import GRPOTrainer

    advantages, compute_loss = [], GRPOTrainer.compute_loss

    def watch(trainer, model, inputs, *args, **options):
        advantages.extend(inputs["advantages"].tolist())
        return compute_loss(trainer, model, inputs, *args, **options)

    monkeypatch.setattr(GRPOTrainer, "compute_loss", watch)
    small = {
        "max_steps": 1,
        "num_generations": 4,
        "per_device_train_batch_size": 8,
        "gradient_accumulation_steps": 1,
        "max_completion_length": 2,
    }
    [settings] = read_recipe("grpo-qwen2.5-3b-MAS-NS-OR", grpo=small).trainers()
    by_id = {"varied": [2, 1, 1, 0], "equal": [1, 1, 1, 1]}
    reward = f"{__name__}:fixed_rewards", {"by_id": by_id}
    job = Job("grpo", str(miniature), settings, tmp_path, tmp_path / "model", *reward)
    job.run({"id": name, "prompt": chat(name)} for name in by_id)
    assert sorted(advantages) == pytest.approx([-1.224595, *[0] * 6, 1.224595], abs=1e-6)


@pytest.mark.parametrize("options", [{}, {"packing": True, "max_length": 128}], ids=str)
def test_sft_is_given_a_loss_on_the_assistants_turns_alone(
    miniature, tmp_path, monkeypatch, options
):
    from trl.trainer.sft_trainer import SFTTrainer

    taught, compute_loss = [], SFTTrainer.compute_loss

    def watch(trainer, model, inputs, *args, **options):
        taught.extend(inputs["labels"][inputs["labels"] >= 0].tolist())
        return compute_loss(trainer, model, inputs, *args, **options)

    monkeypatch.setattr(SFTTrainer, "compute_loss", watch)
    settings = Settings("sft", {"max_steps": 1, **options})
    chats = [chat("Where?", "Oslo", "And then?", "Rome"), chat("Where else?", "Bern")]
    job = Job("sft", str(miniature), settings, tmp_path, tmp_path / "model")
    job.run({"id": str(number), "messages": one} for number, one in enumerate(chats))
    text = Encoder(str(miniature)).tokenizer.decode(taught)
    assert sorted(text.split("<|end|>")) == ["", "Bern", "Oslo", "Rome"]
