import os
import pickle
import shutil

import pytest
import torch
from safetensors.torch import load_file
from torch.nn import functional as F
from toy import ROOT, randomize, reviews
from transformers import (
    AutoModelForCausalLM,
    AutoModelForSequenceClassification,
    AutoTokenizer,
    Trainer,
    TrainingArguments,
)

import hf_pretrain
from hf_pretrain import InputError, UlmfitConfig, UlmfitForCausalLM, UlmfitForSequenceClassification, UlmfitTokenizer
from hf_pretrain.data.vocabulary import transfer_vocabulary, vocabulary_settings
from hf_pretrain.hub.loading import load_model

FASTAI = ROOT / "tests" / "fixtures" / "fastai"
IDS = torch.randint(3, 12, (3, 11), generator=torch.Generator().manual_seed(0))
DROPOUTS = ["embedding", "input", "weight", "hidden", "output"]


def build(cls, **settings):
    return randomize(cls(UlmfitConfig(**{"vocab_size": 12, "hidden_size": 5, "lstm_size": 7} | settings)))


def only(kind):
    """Return settings with this one dropout, or none, and no other regularisation."""
    settings = {f"{name}_dropout": 0.0 for name in DROPOUTS}
    if kind is not None:
        settings[f"{kind}_dropout"] = 0.5
    return settings | {"activation_penalty": 0, "temporal_penalty": 0}


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("I LOVED It", "i xxup loved xxmaj it"),
        ("Don't, it's 3.5", "xxmaj do n't , it 's 3.5"),
        ("cooool!!!", "c xxrep 4 o l xxrep 3 !"),
        ("so so so so good good", "xxwrep 4 so good good"),
        ("end.<br /><br />Été <unk>", "end . xxmaj été xxunk"),
        ("!" * 15, "xxrep 3 ! xxrep 12 !"),
    ],
)
def test_markers_survive_saving(text, tokens, tmp_path):
    UlmfitTokenizer.from_words(tokens.split()).save_pretrained(tmp_path)
    tokenizer = AutoTokenizer.from_pretrained(tmp_path)
    assert tokenizer.decode(tokenizer(text)["input_ids"]) == f" xxbos {tokens}"


def test_markers_are_undone_for_readers_and_sit_at_their_word():
    text = "we met Anna in NY so so so !!!!"
    tokenizer = UlmfitTokenizer.from_words(["we", "met", "anna", "in", "ny", "so", "3", "4", "!"])
    encoded = tokenizer(text, return_offsets_mapping=True)
    assert tokenizer.decode(encoded["input_ids"], skip_special_tokens=True) == f" {text}"
    assert encoded["offset_mapping"][3:5] == [(7, 7), (7, 11)]


@pytest.mark.parametrize("kind", [*DROPOUTS, None])
def test_each_dropout_acts_in_training_only(kind):
    model = build(UlmfitForCausalLM, **only(kind))
    assert torch.equal(model(IDS).logits, model(IDS).logits)
    assert torch.equal(model.train()(IDS).logits, model(IDS).logits) == (kind is None)


def test_shapes_of_the_masks():
    torch.manual_seed(0)
    ones = torch.ones(*IDS.shape, 5)
    for kind, layer in (("input", 0), ("hidden", 1)):
        mask = build(UlmfitForCausalLM, **only(kind)).model.train().add_noise(ones, IDS, layer)
        assert mask.unique().tolist() == [0, 2]
        assert (mask == mask[:, :1]).all()
        assert not (mask == mask[:1]).all()
    mask = build(UlmfitForCausalLM, **only("embedding")).model.train().add_noise(ones, IDS, 0)
    assert mask.unique().tolist() == [0, 2]
    assert all(len(mask[word == IDS].unique()) == 1 for word in IDS.unique())


def test_weight_dropout_reaches_the_raw_matrix_and_leaves_it_whole(tmp_path):
    torch.manual_seed(0)
    model = build(UlmfitForCausalLM, **only("weight")).train()
    model(IDS, labels=IDS).loss.backward()
    raw = model.model.layers[0].weight_hh_l0
    assert 0.3 < (raw.grad == 0).float().mean() < 0.7
    torch.optim.SGD(model.parameters(), 0.1).step()
    before = model.eval()(IDS).logits
    model.save_pretrained(tmp_path)
    loaded = AutoModelForCausalLM.from_pretrained(tmp_path)
    assert raw.all()
    assert torch.equal(model(IDS).logits, before)
    assert torch.equal(loaded(IDS).logits, before)
    assert loaded.lm_head.weight is loaded.model.embeddings.weight


def test_penalties_are_added_in_training_only():
    model = build(UlmfitForCausalLM, dropout_multiplier=0.0)
    states = model.model(IDS).last_hidden_state
    expected = model(IDS, labels=IDS).loss + 2 * states.square().mean() + states.diff(dim=1).square().mean()
    torch.testing.assert_close(model.train()(IDS, labels=IDS).loss, expected)


@pytest.mark.parametrize("direction", ["forward", "backward"])
@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("chunked", [False, True])
def test_chunks_and_padding_change_nothing(direction, side, chunked):
    model = build(UlmfitForSequenceClassification, bptt=3, direction=direction, dropout_multiplier=0.0)
    rows = [row[:length] for row, length in zip(IDS, (4, 7, 11), strict=True)]
    alone = torch.cat([model(row[None]).logits for row in rows])
    assert not torch.allclose(model(F.pad(rows[2][None, :-1], (0, 1), value=2)).logits, alone[2], atol=1e-4)
    model.training = chunked  # Training is what reads in chunks; the head stays in evaluation mode.
    padded = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_side=side)
    torch.testing.assert_close(model(padded, padded != 0).logits, alone)


def test_bpt3c_reads_everything_but_pools_and_trains_on_the_last_chunks():
    model = build(UlmfitForSequenceClassification, bptt=3, max_pooled_tokens=6, dropout_multiplier=0.0)
    ids = torch.arange(1, 12)[None]
    kept = model.model(ids).last_hidden_state[0, 6:]
    features = model.train().features(ids)[0]
    torch.testing.assert_close(features, torch.cat([kept[-1], kept.amax(0), kept.mean(0)]))
    features.sum().backward()
    assert model.model.embeddings.weight.grad.any(1).nonzero().flatten().tolist() == [7, 8, 9, 10, 11]


@pytest.mark.parametrize(("batch_size", "accumulation", "epochs"), [(64, 1, 25), (1, 8, 4)])
def test_batches_of_one_train(batch_size, accumulation, epochs, tmp_path):
    torch.manual_seed(0)
    model = UlmfitForSequenceClassification(
        UlmfitConfig(vocab_size=12, hidden_size=8, lstm_size=7, num_hidden_layers=1, dropout_multiplier=0.0)
    )
    rows = [{"input_ids": [3 + index % 5, 8 + index % 2], "labels": index % 2} for index in range(65)]
    arguments = TrainingArguments(
        tmp_path,
        per_device_train_batch_size=batch_size,
        gradient_accumulation_steps=accumulation,
        num_train_epochs=epochs,
        learning_rate=0.03,
    )
    trainer = Trainer(model, arguments, train_dataset=rows)
    trainer.train()
    assert trainer.predict(rows).predictions.argmax(1).tolist() == [row["labels"] for row in rows]


def test_vocabulary_transfer_goes_by_word():
    old, reordered, grown = (UlmfitTokenizer.from_words(words) for words in ("abcd", "dbac", "caz"))
    model = build(UlmfitForCausalLM, **vocabulary_settings(old))
    moved = transfer_vocabulary(model, old, reordered)
    logits = moved(**reordered("a d c", return_tensors="pt")).logits
    torch.testing.assert_close(
        logits[..., reordered.convert_tokens_to_ids(old.words)], model(**old("a d c", return_tensors="pt")).logits
    )
    moved = transfer_vocabulary(model, old, grown)
    torch.testing.assert_close(moved.lm_head.weight[-1], model.lm_head.weight.mean(0))
    torch.testing.assert_close(moved.lm_head.bias[-1], model.lm_head.bias.mean())
    assert moved.lm_head.weight is moved.model.embeddings.weight


def test_backward_model_is_the_forward_one_on_reversed_text():
    forward = build(UlmfitForCausalLM)
    backward = build(UlmfitForCausalLM, direction="backward")
    ours = backward(IDS, labels=IDS)
    mirrored = forward(IDS.flip(1), labels=IDS.flip(1))
    torch.testing.assert_close((ours.logits, ours.loss), (mirrored.logits.flip(1), mirrored.loss))
    with pytest.raises(ValueError, match="reads backward"):
        backward.generate(IDS)


def test_three_stages_in_both_directions_make_one_ensemble(tmp_path):
    members = []
    for direction in ("backward", "forward"):
        general = hf_pretrain.pretrain(
            "ulmfit", reviews(60), tmp_path / f"{direction}-lm", size="tiny", set={"direction": direction}
        )
        members.append(
            hf_pretrain.train(general, reviews(40), tmp_path / direction, unlabeled=["a zebra"] * 3, size="tiny")
        )
    ensemble, tokenizer = load_model(hf_pretrain.convert(members, tmp_path / "both"))
    assert "zebra" in tokenizer.words
    batch = tokenizer(["The film was", "we adored a dull zebra"], padding=True, return_tensors="pt")
    singles = [
        AutoModelForSequenceClassification.from_pretrained(member)(**batch).logits.softmax(1) for member in members
    ]
    torch.testing.assert_close(ensemble.cpu()(**batch).logits.softmax(1), sum(singles) / 2)
    with pytest.raises(InputError, match="a forward and a backward"):
        hf_pretrain.convert([members[0], members[0]], tmp_path / "twice")


@pytest.mark.parametrize(
    "name", ["v2_language_model", "v2_encoder", "v2_classifier", "v1_language_model", "v1_classifier"]
)
def test_agrees_with_real_fastai(name, tmp_path):
    version, _, part = name.partition("_")
    expected = load_file(FASTAI / f"{version}_outputs.safetensors")
    folder = hf_pretrain.convert([FASTAI / f"{version}_vocabulary.pkl", FASTAI / f"{name}.pth"], tmp_path)
    model, tokenizer = load_model(folder)
    torch.testing.assert_close(model.cpu()(expected["input_ids"])[0], expected[part], atol=1e-5, rtol=0)
    assert tokenizer.tokenize("The film", add_special_tokens=True) == ["xxbos", "xxmaj", "the", "film"]


def test_paper_era_files(tmp_path):
    state = torch.load(FASTAI / "v1_language_model.pth")["model"]
    renamed = {}
    for key, value in state.items():
        if key.endswith(("decoder.bias", "weight_hh_l0")):
            continue
        key = key.replace("encoder_dp.emb", "encoder_with_dropout.embed")
        key = key.replace("weight_hh_l0_raw", "module.weight_hh_l0_raw")
        renamed[key] = value
    torch.save(renamed, tmp_path / "fwd_wt103.h5", _use_new_zipfile_serialization=False)
    words = ["_unk_", "_pad_", "xbos", "t_up", *(f"w{index}" for index in range(len(state["0.encoder.weight"]) - 4))]
    (tmp_path / "itos.pkl").write_bytes(pickle.dumps(words))
    model, tokenizer = load_model(
        hf_pretrain.convert([tmp_path / "fwd_wt103.h5", tmp_path / "itos.pkl"], tmp_path / "model")
    )
    expected = load_file(FASTAI / "v1_outputs.safetensors")
    torch.testing.assert_close(
        model.cpu()(expected["input_ids"]).logits + state["1.decoder.bias"],
        expected["language_model"],
        atol=1e-5,
        rtol=0,
    )
    assert tokenizer("W0 w1")["input_ids"] == [2, 3, 4, 5]


@pytest.mark.parametrize("poisoned", ["weights.pth", "words.pkl"])
def test_pickled_code_is_refused_and_not_run(poisoned, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    shutil.copy(FASTAI / "v2_encoder.pth", tmp_path / "weights.pth")
    shutil.copy(FASTAI / "v2_vocabulary.pkl", tmp_path / "words.pkl")
    with open(tmp_path / poisoned, "wb") as file:
        if poisoned.endswith("pth"):
            torch.save([Trap()], file)
        else:
            pickle.dump([Trap()], file)
    with pytest.raises(InputError, match=r"carries code \(\w+\.mkdir\)"):
        hf_pretrain.convert([tmp_path / "weights.pth", tmp_path / "words.pkl"], tmp_path / "model")
    assert not (tmp_path / "ran").exists()


def test_wrong_vocabulary_and_truncated_weights_are_named(tmp_path):
    (tmp_path / "words.pkl").write_bytes(pickle.dumps(["xxunk", "xxpad"]))
    with pytest.raises(InputError, match="matching vocabulary"):
        hf_pretrain.convert([FASTAI / "v2_encoder.pth", tmp_path / "words.pkl"], tmp_path / "model")
    (tmp_path / "cut.pth").write_bytes((FASTAI / "v2_encoder.pth").read_bytes()[:2000])
    with pytest.raises(InputError, match="truncated"):
        hf_pretrain.convert([tmp_path / "cut.pth", tmp_path / "words.pkl"], tmp_path / "model")
