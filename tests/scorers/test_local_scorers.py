"""Tiny checkpoints of the real architectures, trained here to tell "right" steps from "wrong" ones.

They show that each family is fed and read as it was trained, not how well any real model scores.
"""

import json
import random
import shutil

import anyio
import pytest

from orchestrator import gather
from orchestrator.graphs.magicore import Roles, Settings, build_magicore
from orchestrator.nodes import scorer
from orchestrator.nodes.scorers import ScorerError, ScorerSetupError, sigmoid
from orchestrator.nodes.testing import ScriptedModel

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

SPECIAL = ["<unk>", "<s>", "</s>", "<extra_0>", "<reward>"]
WORDS = [
    *SPECIAL,
    "\n",
    "ки",
    "+",
    "-",
    "system",
    "user",
    "assistant",
    "sum",
    "so",
    "right",
    "wrong",
]
ID = {word: number for number, word in enumerate(WORDS)}
TEMPLATE = "<s>{% for m in messages %} {{ m.role }} {{ m.content }} </s>{% endfor %}"
SOLUTIONS = ["so right\nwrong\nright", "right", "so so wrong\nright", "right\nso right"]
TRUTH = [[True, False, True], [True], [False, True], [True, True]]

OWN_CODE = """
from transformers import LlamaForTokenClassification

class Qwen2ForProcessRewardModel(LlamaForTokenClassification):
    pass

class InternLM2ForRewardModel(LlamaForTokenClassification):
    def forward(self, input_ids, attention_mask):
        logits = super().forward(input_ids=input_ids, attention_mask=attention_mask).logits
        last = attention_mask.sum(-1) - 1
        assert (input_ids[range(len(last)), last] == self.config.reward_token_id).all()
        return (logits[range(len(last)), last, 1:],)
"""


def make_tokenizer():
    from tokenizers import Regex, Tokenizer, models, pre_tokenizers, processors

    core = Tokenizer(models.WordLevel(ID, unk_token="<unk>"))
    core.pre_tokenizer = pre_tokenizers.Split(Regex(r"\S+|\n"), "removed", invert=True)
    core.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    core.add_special_tokens(SPECIAL)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<s>", eos_token="</s>", chat_template=TEMPLATE
    )


def example(family, draw):
    """Tokens and labels, written out here so that they do not come from the code under test."""
    truth = [draw.random() < 0.7 for _ in range(draw.randint(1, 3))]
    steps = [["so"] * draw.randint(0, 2) + ["right" if good else "wrong"] for good in truth]
    if family == "classifier":
        body = [word for step in steps for word in [*step, "\n"]][:-1]
        return ["<s>", "user", "sum", "</s>", "assistant", *body, "</s>"], float(all(truth))
    words, labels = ["<s>", "sum"], [-100, -100]
    for step, good in zip(steps, truth, strict=True):
        ending = ["\n"] if family == "trl" else ["ки", "\n"]
        label = int(good) if family == "trl" else ID["+" if good else "-"]
        words += step + ending
        labels += [-100] * len(step) + [label] + [-100] * (len(ending) - 1)
    return words, labels


def train(family, folder):
    torch.manual_seed(0)
    kind, labels = {
        "classifier": (transformers.LlamaForSequenceClassification, 1),
        "trl": (transformers.LlamaForTokenClassification, 2),
        "shepherd": (transformers.LlamaForCausalLM, 2),
    }[family]
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
    config = transformers.LlamaConfig(
        vocab_size=len(WORDS),
        num_attention_heads=2,
        max_position_embeddings=64,
        num_labels=labels,
        pad_token_id=0,
        classifier_dropout=0.0,
        **sizes,
    )
    model, draw = kind(config), random.Random(0)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    pad = torch.nn.utils.rnn.pad_sequence
    for _ in range(150):
        texts, targets = zip(*(example(family, draw) for _ in range(32)), strict=True)
        ids = pad([torch.tensor([ID[word] for word in text]) for text in texts], batch_first=True)
        logits = model(input_ids=ids).logits
        if family == "classifier":
            loss = torch.nn.BCEWithLogitsLoss()(logits[:, 0], torch.tensor(targets))
        else:
            wanted = pad([torch.tensor(t) for t in targets], batch_first=True, padding_value=-100)
            loss = torch.nn.CrossEntropyLoss()(logits.flatten(0, 1), wanted.flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    model.config.pad_token_id = None  # as in many published checkpoints
    model.save_pretrained(folder)
    make_tokenizer().save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    root = tmp_path_factory.mktemp("rewards")
    yield {family: train(family, root / family) for family in ("classifier", "trl", "shepherd")}
    torch.set_num_threads(threads)


def score_all(spec, role, solutions=SOLUTIONS):
    made = scorer(spec, role)
    return anyio.run(gather, lambda solution: made.score("sum", solution), solutions)


def test_a_sequence_classifier_scores_outcomes_as_a_plain_call_does(trained):
    folder = trained["classifier"]
    outcomes = [score.outcome for score in score_all(f"local:{folder}", "outcome")]
    assert [outcome > 0.5 for outcome in outcomes] == [all(truth) for truth in TRUTH]
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    ids = [ID[word] for word in ("<s>", "user", "sum", "</s>", "assistant", "right", "</s>")]
    logit = model(torch.tensor([ids])).logits.item()
    assert outcomes[1] == pytest.approx(sigmoid(logit), abs=1e-6)
    [scaled] = score_all(f"local:{folder},scale=10,offset=1", "outcome", ["right"])
    assert (scaled.outcome, scaled.tokens) == (
        pytest.approx(sigmoid((logit - 1) / 10), abs=1e-5),
        7,
    )


@pytest.mark.parametrize("family", ["trl", "shepherd"])
def test_a_prm_finds_the_wrong_steps_alone_or_in_a_batch(trained, family):
    batched = score_all(f"local:{trained[family]}", "process")
    assert [[step > 0.5 for step in score.steps] for score in batched] == TRUTH
    alone = score_all(f"local:{trained[family]},batch_size=1", "process")
    for one, other in zip(batched, alone, strict=True):
        assert one.steps == pytest.approx(other.steps, abs=1e-5)


def test_an_encoder_with_no_chat_template_reads_a_pair(tmp_path):
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "sum", "so", "right", "wrong"]
    tokenizer = transformers.BertTokenizer(vocab={word: n for n, word in enumerate(vocabulary)})
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.BertConfig(vocab_size=9, num_labels=1, initializer_range=0.5, **sizes)
    torch.manual_seed(0)
    model = transformers.BertForSequenceClassification(config).eval()
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    logits = [model(**tokenizer("sum", s, return_tensors="pt")).logits.item() for s in SOLUTIONS]
    outcomes = [score.outcome for score in score_all(f"local:{tmp_path}", "outcome")]
    assert outcomes == pytest.approx([sigmoid(logit) for logit in logits], abs=1e-5)


def with_own_code(trained, folder, architecture):
    shutil.copytree(trained["trl"], folder)
    (folder / "own.py").write_text(OWN_CODE)
    config = json.loads((folder / "config.json").read_text())
    config |= {"architectures": [architecture], "auto_map": {"AutoModel": f"own.{architecture}"}}
    (folder / "config.json").write_text(json.dumps(config | {"reward_token_id": ID["<reward>"]}))
    return folder


@pytest.mark.parametrize(
    ("architecture", "role"),
    [("Qwen2ForProcessRewardModel", "process"), ("InternLM2ForRewardModel", "outcome")],
)
def test_a_checkpoints_own_code_runs_only_if_trusted(
    trained, tmp_path, monkeypatch, architecture, role
):
    monkeypatch.setattr(
        "transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "code")
    )
    monkeypatch.syspath_prepend(tmp_path / "code")
    folder = with_own_code(trained, tmp_path / architecture, architecture)
    with pytest.raises(ScorerSetupError, match="trust_remote_code"):
        score_all(f"local:{folder}", role)
    scores = score_all(f"local:{folder},trust_remote_code", role)
    if role == "process":
        assert [len(score.steps) for score in scores] == [3, 1, 2, 2]
    else:
        assert all(0 < score.outcome < 1 for score in scores)


def test_a_solution_that_does_not_fit_fails_alone_and_is_never_cut(trained):
    orm = scorer(f"local:{trained['classifier']}", "outcome")

    async def attempt(solution):
        try:
            return (await orm.score("sum", solution)).outcome
        except ScorerError as error:
            return str(error)

    long, short = anyio.run(gather, attempt, ["so " * 100, "right"])
    assert "106 tokens" in long
    assert short > 0.5


@pytest.mark.parametrize(
    ("options", "complaint"), [("", "judge:local:"), (",format=classifier", "would be random")]
)
def test_a_model_with_no_reward_head_is_refused(trained, options, complaint):
    with pytest.raises(ScorerSetupError, match=complaint):
        score_all(f"local:{trained['shepherd']}{options}", "outcome")


def test_a_folder_with_no_model_is_named(tmp_path):
    with pytest.raises(ScorerSetupError, match=tmp_path.name):
        score_all(f"local:{tmp_path}", "outcome")


@pytest.mark.anyio
async def test_trained_scorers_overrule_a_wrong_majority(trained):
    solver = ScriptedModel(["wrong\nright \\boxed{1}"] * 2 + ["right\nright \\boxed{2}"])
    roles = Roles(
        solver,
        orm=scorer(f"local:{trained['classifier']}", "outcome"),
        prm=scorer(f"local:{trained['trl']}", "process"),
        settings=Settings(samples=3),
    )
    assert (await build_magicore(roles).run("sum")).output.answer == "2"
