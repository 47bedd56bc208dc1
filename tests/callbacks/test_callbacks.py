"""Layer groups, learning rates and gradual unfreezing, on transformers' models and on ours."""

import copy
import sys
import warnings

import pytest
import torch
import transformers as hf
from toy import assert_same_weights, two_processes
from transformers import AutoModelForSequenceClassification, Trainer, TrainerCallback, TrainingArguments

from hf_pretrain import (
    DiscriminativeLRCallback,
    GradualUnfreezingCallback,
    InputError,
    SequenceLstmConfig,
    SlantedTriangularLRCallback,
    UlmfitConfig,
    Word2VecConfig,
    fine_tuning_plan,
    layer_groups,
)

_BERT = {"vocab_size": 20, "hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 12}
_T5 = {
    "vocab_size": 20,
    "d_model": 8,
    "d_kv": 4,
    "d_ff": 12,
    "num_layers": 1,
    "num_heads": 2,
    "decoder_start_token_id": 0,
}
# Each config, with the layers between its embeddings and its head.
FAMILIES = {
    "bert": (hf.BertConfig(**_BERT), ["encoder.layer.0", "encoder.layer.1"]),
    "roberta": (hf.RobertaConfig(**_BERT), ["encoder.layer.0", "encoder.layer.1"]),
    "distilbert": (
        hf.DistilBertConfig(vocab_size=20, dim=8, n_layers=2, n_heads=2, hidden_dim=12),
        ["transformer.layer.0", "transformer.layer.1"],
    ),
    "gpt2": (hf.GPT2Config(vocab_size=20, n_embd=8, n_layer=2, n_head=2, pad_token_id=0), ["h.0", "h.1"]),
    "t5": (hf.T5Config(**_T5), ["encoder.block.0", "decoder.block.0"]),
    "ulmfit": (UlmfitConfig(vocab_size=20, hidden_size=6, lstm_size=7, num_hidden_layers=2), ["layers.0", "layers.1"]),
    "sequence_lstm": (SequenceLstmConfig(vocab_size=20, embedding_size=5, hidden_size=6), ["layers.0"]),
    "word2vec": (Word2VecConfig(vocab_size=20, hidden_size=6), []),
}
STEPS_PER_EPOCH = 3
STEPS = 12


def build(family):
    config, _ = FAMILIES[family]
    torch.manual_seed(0)
    return AutoModelForSequenceClassification.from_config(copy.deepcopy(config))


def techniques():
    """Return a callback for each of ULMFiT's three techniques."""
    return [DiscriminativeLRCallback(), SlantedTriangularLRCallback(0.25), GradualUnfreezingCallback()]


def trainer_for(model, folder, callbacks, **settings):
    """Return a trainer that by default takes `STEPS` steps, in epochs of `STEPS_PER_EPOCH`."""
    rows = [{"input_ids": [3 + index, 4 + index % 5, 6, 1], "labels": index % 2} for index in range(12)]
    defaults = {
        "per_device_train_batch_size": 4,
        "num_train_epochs": 4,
        "learning_rate": 0.01,
        "weight_decay": 0.1,
        "logging_steps": 1,
        "save_strategy": "no",
        "use_cpu": True,
        "disable_tqdm": True,
    }
    arguments = TrainingArguments(folder, **(defaults | settings))
    return Trainer(model, arguments, train_dataset=rows, callbacks=callbacks)


class Snapshots(TrainerCallback):
    """Keeps, for each step, the names of the parameters that had a gradient, and the state after it."""

    def __init__(self):
        self.states = []
        self.with_gradients = []

    def on_pre_optimizer_step(self, *args, model, **kwargs):
        self.with_gradients.append({name for name, value in model.named_parameters() if value.grad is not None})

    def on_step_end(self, *args, model, **kwargs):
        self.states.append(copy.deepcopy(model.state_dict()))


def changed_names(state, start):
    """Return the names of the tensors that differ between two states of a model."""
    return {name for name in start if not torch.equal(state[name], start[name])}


def group_of_each_parameter(model):
    return {name: group.name for group in layer_groups(model) for name in group.parameters}


@pytest.mark.parametrize("family", FAMILIES)
def test_each_group_moves_from_its_stage_on_and_not_before(family, tmp_path):
    model = build(family)
    _, layers = FAMILIES[family]
    groups = layer_groups(model)
    assert [group.name for group in groups] == ["embeddings", *layers, "head"]
    grouped_names = [name for group in groups for name in group.parameters]
    assert sorted(grouped_names) == sorted(dict(model.named_parameters()))

    start = copy.deepcopy(model.state_dict())
    snapshots = Snapshots()
    trainer_for(model, tmp_path, [*techniques(), snapshots]).train()
    changed_by_step = [changed_names(state, start) for state in snapshots.states]
    for stage, group in enumerate(reversed(groups)):
        expected = [step >= stage * STEPS_PER_EPOCH for step in range(STEPS)]
        has_moved = [not names.isdisjoint(group.parameters) for names in changed_by_step]
        has_gradient = [not names.isdisjoint(group.parameters) for names in snapshots.with_gradients]
        assert has_moved == expected, group.name
        assert has_gradient == expected, group.name
    assert all(parameter.requires_grad for parameter in model.parameters())


def test_where_norms_poolers_and_tied_embeddings_go():
    bert = group_of_each_parameter(build("bert"))
    assert bert["bert.pooler.dense.weight"] == "head"

    gpt2 = group_of_each_parameter(hf.GPT2LMHeadModel(FAMILIES["gpt2"][0]))
    assert gpt2["transformer.wpe.weight"] == "embeddings"
    assert gpt2["transformer.ln_f.weight"] == "h.1"
    assert gpt2["transformer.wte.weight"] == "head"

    t5 = group_of_each_parameter(hf.T5ForConditionalGeneration(FAMILIES["t5"][0]))
    assert t5["encoder.final_layer_norm.weight"] == "encoder.block.0"
    assert t5["shared.weight"] == "head"

    ulmfit = layer_groups(hf.AutoModelForCausalLM.from_config(FAMILIES["ulmfit"][0]))
    assert [group.name for group in ulmfit] == ["layers.0", "layers.1", "head"]


def test_groups_can_be_overridden():
    model = build("bert")
    groups = layer_groups(model, {"lower": ["bert.embeddings", "*.layer.0"], "upper": "*"})
    assert "bert.encoder.layer.0.output.dense.weight" in groups[0].parameters
    assert "bert.encoder.layer.1.output.dense.weight" in groups[1].parameters
    with pytest.raises(InputError, match="in no group"):
        layer_groups(model, {"all": "bert"})
    with pytest.raises(InputError, match="matches no parameter"):
        layer_groups(model, {"typo": "bret", "rest": "*"})


def test_slanted_triangle():
    scale = SlantedTriangularLRCallback().scale
    assert [scale(step, 100) for step in (0, 10, 55)] == pytest.approx([1 / 32, 1, 33 / 64])
    assert all(1 / 32 <= scale(step, total) <= 1 for total in range(1, 60) for step in range(total))


def slanted_triangle_by_hand(step):
    """Return the scale for a rise of 3 steps, a fall of 9 and a ratio of 32."""
    if step < 3:
        return (1 + 31 * (step / 3)) / 32
    return (1 + 31 * (1 - (step - 3) / 9)) / 32


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 2, 0)])
def test_any_order_equals_real_parameter_groups(order, tmp_path):
    model = build("bert")
    reference = build("bert")
    callbacks = techniques()
    trainer_for(model, tmp_path, [callbacks[index] for index in order], weight_decay=0.0).train()

    groups = layer_groups(reference)[::-1]
    param_groups = []
    for depth, group in enumerate(groups):
        param_groups.append({"params": list(group.parameters.values()), "lr": 0.01 / 2.6**depth})
    optimizer = torch.optim.AdamW(param_groups, weight_decay=0, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, slanted_triangle_by_hand)

    class ByHand(TrainerCallback):
        def on_step_begin(self, args, state, control, **kwargs):
            for depth, group in enumerate(groups):
                for parameter in group.parameters.values():
                    parameter.requires_grad_(depth <= state.global_step // STEPS_PER_EPOCH)

    trainer = trainer_for(reference, tmp_path, [ByHand()])
    trainer.optimizer = optimizer
    trainer.lr_scheduler = schedule
    trainer.train()
    torch.testing.assert_close(model.state_dict(), reference.state_dict(), atol=1e-6, rtol=0)


@pytest.mark.parametrize("family", ["bert", "ulmfit"])
def test_resuming_before_at_and_after_an_unfreeze_is_exact(family, tmp_path):
    whole = trainer_for(build(family), tmp_path, techniques(), save_strategy="steps", save_steps=1)
    whole.train()
    for step in (2, 3, 4, 8):
        resumed = trainer_for(build(family), tmp_path / "again", techniques())
        resumed.train(resume_from_checkpoint=str(tmp_path / f"checkpoint-{step}"))
        assert_same_weights(resumed.model, whole.model)
        assert resumed.state.log_history[:STEPS] == whole.state.log_history[:STEPS]


def test_logged_rates_keep_their_ratio_through_warm_up(tmp_path):
    trainer = trainer_for(build("bert"), tmp_path, [DiscriminativeLRCallback(2.0)], warmup_steps=4)
    trainer.train()
    logs = trainer.state.log_history[:STEPS]
    assert [log["learning_rate/head"] for log in logs[:5]] == pytest.approx([0, 0.0025, 0.005, 0.0075, 0.01])
    for log in logs:
        rates = [log[f"learning_rate/{name}"] for name in ("head", "encoder.layer.1", "encoder.layer.0", "embeddings")]
        assert rates == pytest.approx([log["learning_rate"] / 2**depth for depth in range(4)])


def test_frozen_batch_norm_keeps_its_statistics(tmp_path):
    model = build("ulmfit")
    snapshots = Snapshots()
    groups = {"body": ["model", "classifier.norm"], "top": "*"}
    trainer_for(model, tmp_path, [GradualUnfreezingCallback(groups=groups), snapshots]).train()
    has_statistics = [bool(state["classifier.norm.running_mean"].any()) for state in snapshots.states]
    assert has_statistics[:4] == [False, False, False, True]


def test_frozen_layers_are_outside_the_backward_pass(tmp_path):
    model = build("bert")
    in_graph = []

    def record(module, inputs, output):
        in_graph.append(output[0].requires_grad)

    model.bert.encoder.layer[0].register_forward_hook(record)
    trainer_for(model, tmp_path, [GradualUnfreezingCallback(steps_per_stage=2)]).train()
    assert in_graph == [False] * 4 + [True] * 8


def test_layers_frozen_beforehand_or_never_reached_are_named(tmp_path):
    model = build("bert")
    model.bert.embeddings.requires_grad_(False)
    with pytest.warns(UserWarning) as caught:
        trainer_for(model, tmp_path, techniques(), num_train_epochs=2).train()
    messages = " ".join(str(warning.message) for warning in caught)
    assert "will never train: embeddings." in messages
    assert "before these groups were unfrozen: encoder.layer.0." in messages
    assert not model.bert.embeddings.word_embeddings.weight.requires_grad


def test_base_weights_under_lora_stay_frozen(tmp_path):
    from peft import LoraConfig, get_peft_model

    model = get_peft_model(build("bert"), LoraConfig(task_type="SEQ_CLS", target_modules=["value"]))
    start = copy.deepcopy(model.state_dict())
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*groups.*")
        trainer_for(model, tmp_path, techniques()).train()
    adapter_names = {name for name in start if "lora_" in name or "modules_to_save" in name}
    assert changed_names(model.state_dict(), start) == adapter_names


def test_plan():
    callbacks = [DiscriminativeLRCallback(10), GradualUnfreezingCallback(2, stages=3)]
    _, *lines = fine_tuning_plan(build("ulmfit"), callbacks, 0.01).splitlines()
    names, sizes, learning_rates, _, epochs = zip(*(line.split() for line in lines), strict=True)
    assert names == ("head", "layers.1", "layers.0", "embeddings")
    assert learning_rates == ("1.00e-02", "1.00e-03", "1.00e-04", "1.00e-05")
    assert epochs == ("0", "2", "4", "4")
    assert sizes[-1] == "120"


def test_two_processes_stay_in_step(tmp_path):
    two_processes(__file__, tmp_path)
    first = torch.load(tmp_path / "0.pt")
    second = torch.load(tmp_path / "1.pt")
    torch.testing.assert_close(first, second, atol=0, rtol=0)
    embeddings = [state["bert.embeddings.word_embeddings.weight"] for state in first]
    assert [torch.equal(weights, embeddings[0]) for weights in embeddings] == [True] * 9 + [False] * 3


def train_as_one_of_two_processes(folder):
    """Train, and save the state after each step in a file that is named after the process."""
    snapshots = Snapshots()
    trainer = trainer_for(build("bert"), folder, [*techniques(), snapshots], per_device_train_batch_size=2)
    assert trainer.args.world_size == 2
    trainer.train()
    torch.save(snapshots.states, f"{folder}/{trainer.args.process_index}.pt")
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    train_as_one_of_two_processes(sys.argv[1])
