import json
import shutil

import h5py
import numpy as np
import pytest
import torch
from toy import assert_same_weights, randomize, reviews, shared_data, tagged_sentences
from transformers import AutoModel, AutoModelForPreTraining, AutoTokenizer, DataCollatorForTokenClassification

import hf_pretrain
from hf_pretrain import ElmoConfig, ElmoForPreTraining, ElmoForTokenClassification, ElmoModel, ElmoTokenizer, InputError

TOKENIZER = ElmoTokenizer.from_words(["a", "cat", "sat"])
SIZES = {
    "vocab_size": 7,
    "hidden_size": 6,
    "lstm_size": 5,
    "character_size": 4,
    "filters": [[1, 2], [4, 5]],
    "task_hidden_size": 4,
}


def build(cls=ElmoModel, scale=0.5, **settings):
    return randomize(cls(ElmoConfig(**SIZES | settings)), scale)


def encode(*sentences, tokenizer=TOKENIZER, **options):
    return tokenizer(
        [sentence.split() for sentence in sentences],
        is_split_into_words=True,
        padding=True,
        return_tensors="pt",
        **options,
    )


def layers_of(model, *sentences):
    return torch.stack(model(**encode(*sentences), output_hidden_states=True).hidden_states, 1)


@pytest.fixture
def exported(tmp_path):
    """Return a model with weights large enough to reach both clips, and its two files in the original format."""
    model = build(scale=2.0)
    model.save_pretrained(tmp_path / "model")
    TOKENIZER.save_pretrained(tmp_path / "model")
    weights = hf_pretrain.export(tmp_path / "model", "elmo-hdf5", tmp_path / "weights.hdf5")
    return model, tmp_path / "weights.options.json", weights


def test_spelling():
    assert TOKENIZER("a")["char_ids"] == [[259, 98, 260, *[261] * 47]]
    with pytest.warns(UserWarning, match="first 48 UTF-8 bytes"):
        spelt = TOKENIZER(["今天", "U.S.", "", "好" * 17], is_split_into_words=True)["char_ids"]
    assert [word.index(260) - 1 for word in spelt] == [6, 4, 0, 48]
    pair = TOKENIZER("a Cat", "sat!")["char_ids"]
    separator = pair.pop(2)
    assert separator == [259, 258, 260, *[261] * 47]
    assert pair == TOKENIZER.spell(["a", "Cat", "sat", "!"])
    assert TOKENIZER(["a", "dog"], is_split_into_words=True)["input_ids"] == [4, 1]


@pytest.mark.parametrize("side", ["left", "right"])
def test_stock_collator_pads_the_spellings(side):
    tokenizer = ElmoTokenizer.from_words()
    tokenizer.padding_side = side
    batch = DataCollatorForTokenClassification(tokenizer)(
        [tokenizer(text) | {"labels": [0] * len(text.split())} for text in ("a b c", "d")]
    )
    assert torch.equal(batch["char_ids"], tokenizer(["a b c", "d"], padding=True, return_tensors="pt")["char_ids"])
    assert torch.equal(batch["char_ids"].any(-1), batch["attention_mask"].bool())


@pytest.mark.parametrize("name", ["elmo_tiny_allennlp", "elmo_tiny_bilm_tf"])
def test_matches_the_authors_outputs_with_state_carried(name, tmp_path):
    folder = shared_data(f"reference/{name}")
    converted = hf_pretrain.convert([folder / "options.json", folder / "lm_weights.hdf5.gz"], tmp_path)
    model = AutoModel.from_pretrained(converted)
    tokenizer = AutoTokenizer.from_pretrained(converted)
    cache = None
    for index, sentences in enumerate(zip(*json.loads((folder / "sentences.json").read_text()), strict=True)):
        output = model(**tokenizer(list(sentences), padding=True, return_tensors="pt"), cache=cache, use_cache=True)
        cache = output.cache
        for row, states in enumerate(output.last_hidden_state):
            with h5py.File(folder / f"lm_embeddings_{row}.hdf5") as file:
                expected = np.concatenate(file[str(index)], -1)
            np.testing.assert_allclose(states[: len(expected)].detach(), expected, atol=1e-5)
    assert index == 9


def test_the_token_layer_matches_the_authors(tmp_path):
    folder = shared_data("reference/elmo_tiny_allennlp")
    converted = hf_pretrain.convert([folder / "options.json", folder / "lm_weights.hdf5.gz"], tmp_path / "model")
    words = (folder / "vocab_test.txt").read_text().split()
    rows = [row for row, word in enumerate(words) if word not in ("<S>", "</S>")]
    out = hf_pretrain.embed(converted, [[words[row] for row in rows]], tmp_path / "v.hdf5", layers="all")
    with h5py.File(out) as ours, h5py.File(folder / "elmo_token_embeddings.hdf5") as theirs:
        np.testing.assert_allclose(ours["0"][0, :, :16], theirs["embedding"][rows], atol=1e-5)


def test_a_corpus_is_embedded_in_order_under_a_token_budget(saved, tmp_path, monkeypatch):
    texts = [["a", "b" * (1 + index % 5)][: 1 + index % 2] for index in range(10_000)]
    texts.insert(777, ["long"] * 5000)
    shapes = []
    read = ElmoModel.read

    def recording_read(self, char_ids, mask, *args):
        shapes.append(mask.shape)
        return read(self, char_ids, mask, *args)

    monkeypatch.setattr(ElmoModel, "read", recording_read)
    with h5py.File(hf_pretrain.embed(saved("elmo"), texts, tmp_path / "v.hdf5")) as file:
        assert [len(file[str(index)]) for index in range(len(file))] == list(map(len, texts))
        np.testing.assert_allclose(file["1"], file["9992"], atol=1e-5)
    assert max(rows * width for rows, width in shapes) <= 8192


def test_pretraining_carries_state_and_saves_a_warm_start_which_convert_can_add(saved, exported, tmp_path):
    _, options, weights = exported
    warmed = hf_pretrain.convert([options, weights], tmp_path / "warmed", warm_start=["a cat sat", "on it"])
    for folder in (saved("elmo"), warmed):
        batch = AutoTokenizer.from_pretrained(folder)("the film", return_tensors="pt")
        warm = AutoModel.from_pretrained(folder)(**batch).last_hidden_state
        cold = AutoModel.from_pretrained(folder, warm_start=False)(**batch).last_hidden_state
        assert not torch.allclose(warm, cold, atol=1e-3)


def sigmoid(values):
    return (1 + np.tanh(values / 2)) / 2


def plain_token_vector(arrays, ids):
    """Return a word's vector from the arrays of an exported file, by the authors' definition."""
    spelling = ([258, *ids, 259] + [260] * 50)[:50]
    characters = arrays["char_embed"][spelling]
    features = []
    for index in range(2):
        weight = arrays[f"CNN/W_cnn_{index}"][0]
        width = len(weight)
        scores = [np.tensordot(characters[start : start + width], weight) for start in range(51 - width)]
        features.extend((np.max(scores, 0) + arrays[f"CNN/b_cnn_{index}"]).clip(0))
    x = np.array(features)
    for index in range(2):
        highway = f"CNN_high_{index}"
        gate = sigmoid(x @ arrays[f"{highway}/W_carry"] + arrays[f"{highway}/b_carry"])
        transformed = x @ arrays[f"{highway}/W_transform"] + arrays[f"{highway}/b_transform"]
        x = gate * transformed.clip(0) + (1 - gate) * x
    return x @ arrays["CNN_proj/W_proj"] + arrays["CNN_proj/b_proj"]


def plain_lstm_layer(arrays, direction, layer, inputs, clipped):
    """Return one layer's outputs in one direction, and add to `clipped` the names of the clips that were reached."""

    def clip(name, values):
        if abs(values).max() > 3:
            clipped.add(name)
        return values.clip(-3, 3)

    cell = f"RNN_{direction}/RNN/MultiRNNCell/Cell{layer}/LSTMCell"
    h = np.zeros(3)
    c = np.zeros(5)
    outputs = []
    for x in inputs:
        i, j, f, o = np.split(np.concatenate([x, h]) @ arrays[f"{cell}/W_0"] + arrays[f"{cell}/B"], 4)
        c = clip("cell", sigmoid(f + 1) * c + sigmoid(i) * np.tanh(j))
        h = clip("projection", (sigmoid(o) * np.tanh(c)) @ arrays[f"{cell}/W_P_0"])
        if layer == 0:
            outputs.append(h)
        else:
            outputs.append(h + x)  # The skip connection.
    return outputs


def test_matches_a_plain_loop_over_the_exported_file(exported):
    model, _, path = exported
    words = ["a", "zebra-like", "x" * 48, *["so"] * 8]
    with h5py.File(path) as file:
        names = []
        file.visit(names.append)
        arrays = {name: np.asarray(file[name], float) for name in names if isinstance(file[name], h5py.Dataset)}

    spellings = [[256], *(word.encode() for word in words), [257]]
    tokens = [plain_token_vector(arrays, ids) for ids in spellings]
    clipped = set()
    directions = []
    for direction, step in enumerate((1, -1)):
        layers = [tokens[::step]]
        for layer in range(2):
            layers.append(plain_lstm_layer(arrays, direction, layer, layers[-1], clipped))
        in_text_order = np.array(layers)[:, ::step]
        directions.append(in_text_order[:, 1:-1])
    assert clipped == {"cell", "projection"}
    ours = layers_of(model.double(), " ".join(words))[0].detach()
    np.testing.assert_allclose(ours, np.concatenate(directions, -1), atol=1e-6)


def test_each_direction_sees_only_its_own_side():
    before, after = layers_of(build(), "a cat sat on it", "a cat ran on it")
    changed = (before - after).abs() > 1e-6  # (layers, words, both directions)
    assert changed[1:, :, :3].any(-1).tolist() == [[False, False, True, True, True]] * 2
    assert changed[1:, :, 3:].any(-1).tolist() == [[True, True, True, False, False]] * 2
    assert changed[0].any(-1).tolist() == [False, False, True, False, False]
    assert torch.equal(*before[0].chunk(2, -1))


@pytest.mark.parametrize("warm", [False, True])
def test_a_sentence_depends_on_nothing_else(warm, tmp_path):
    model = build()
    cold = layers_of(model, "a cat")[0]
    if warm:
        cache = model(**encode("it sat down"), use_cache=True).cache
        carried = model(**encode("a cat"), cache=cache).last_hidden_state[0]
        model.set_warm_start(cache)
        model.save_pretrained(tmp_path)
        model = ElmoModel.from_pretrained(tmp_path)
        torch.testing.assert_close(layers_of(model, "a cat")[0, -1], carried)
    first, _, again = layers_of(model, "a cat", "something else again", "a cat")
    torch.testing.assert_close((first[:, :2], again[:, :2]), (layers_of(model, "a cat")[0],) * 2)
    assert torch.allclose(first[:, :2], cold, atol=1e-5) != warm


def test_scores_equal_the_softmax_on_each_directions_states():
    model = build(ElmoForPreTraining)
    batch = encode("a cat sat", "dog")
    scores = model.score(**batch)
    top = model.model.read(batch["char_ids"][:1], torch.ones(1, 3, dtype=torch.bool))[0][-1]
    forward, backward = (model.lm_head(states).log_softmax(1) for states in top.chunk(2, 1))
    expected = [forward[range(4), [4, 5, 6, 3]].sum(), backward[range(1, 5), [2, 4, 5, 6]].sum()]
    torch.testing.assert_close(scores[0], torch.stack(expected).detach())
    torch.testing.assert_close(model(**batch).loss, -scores.sum() / (2 * (4 + 2)))


def test_imported_weights_score_only_after_training(exported, tmp_path):
    model, options, weights = exported
    imported = hf_pretrain.convert([weights, options], tmp_path / "imported")
    moved = shutil.move(imported, tmp_path / "moved")
    torch.testing.assert_close(layers_of(AutoModel.from_pretrained(moved), "a cat"), layers_of(model, "a cat"))
    with pytest.raises(ValueError, match="without a softmax"):
        AutoModelForPreTraining.from_pretrained(moved).score(**encode("a"))
    tuned = hf_pretrain.pretrain(moved, reviews(40), tmp_path / "tuned", size="tiny")
    assert 1 < hf_pretrain.evaluate(tuned, reviews(5))["perplexity"] < float("inf")
    tagger = hf_pretrain.train(moved, tagged_sentences(40), tmp_path / "tagger", task="tagging", size="tiny")
    assert_same_weights(AutoModel.from_pretrained(tagger), AutoModel.from_pretrained(moved))


@pytest.mark.parametrize(
    ("section", "change", "message"),
    [
        ("char_cnn", {"n_characters": 261, "max_characters_per_token": 10}, None),
        ("char_cnn", {"n_characters": 5000}, "only UTF-8 bytes"),
        ("char_cnn", {"activation": "gelu"}, "relu, tanh"),
        ("char_cnn", {"n_highway": 1}, "unexpected tensor CNN_high_1"),
        ("lstm", {"n_layers": 3}, "lacks the tensor"),
        ("lstm", {"dim": 9}, "the options need"),
        ("lstm", {"dim": 10**12}, "beyond the supported limits"),
        ("lstm", {"n_layers": 10**9}, "beyond the supported limits"),
    ],
)
def test_options_need_no_edits_and_variants_are_named(section, change, message, exported, tmp_path):
    _, path, weights = exported
    options = json.loads(path.read_text())
    options[section] |= change
    path.write_text(json.dumps(options))
    if message:
        with pytest.raises(InputError, match=message):
            hf_pretrain.convert([path, weights], tmp_path / "out")
        return
    converted = hf_pretrain.convert([path, weights], tmp_path / "out")
    texts = [[], ["今天", "天气", "很好"], ["\ud800"]]
    out = hf_pretrain.embed(converted, texts, tmp_path / "v.hdf5", layers="all")
    with h5py.File(out) as file:
        assert [file[name].shape for name in "012"] == [(3, 0, 6), (3, 3, 6), (3, 1, 6)]
        assert np.isfinite(file["2"]).all()


def test_mix_starts_as_the_mean_and_is_penalised():
    model = ElmoForTokenClassification(ElmoConfig(**SIZES, mix_outputs=True))
    batch = encode("a cat")
    layers = layers_of(model.model.eval(), "a cat").unbind(1)
    torch.testing.assert_close(model.task.input_mix(layers, batch["attention_mask"].bool()), sum(layers) / 3)
    model.task.output_mix.scalars.data += 2
    assert model.task_penalty().item() == pytest.approx(0.001 * 12)


def test_the_card_lists_the_learned_layer_weights(saved):
    folder = saved("elmo", "tagging")
    shares = ElmoForTokenClassification.from_pretrained(folder).task.input_mix.scalars.softmax(0).tolist()
    row = f"| layer weights of input_mix, bottom first | {', '.join(f'{share:.2f}' for share in shares)} |"
    assert row in (folder / "README.md").read_text("utf-8")


def test_normalised_mix_ignores_batch_mates():
    model = build(ElmoForTokenClassification, mix_normalize=True, mix_outputs=True)
    torch.testing.assert_close(
        model(**encode("a cat", "it sat down here")).logits[0, :2], model(**encode("a cat")).logits[0]
    )


def test_a_frozen_bilm_reads_each_training_sentence_once():
    model = build(ElmoForTokenClassification, task_dropout=0.0, word_dropout=0.0, tagger_dropout=0.0)
    read = []
    expected = model(**encode("new one", "a cat")).logits
    model.model.register_forward_pre_hook(lambda module, args: read.append(len(args[1])))
    model.train()(**encode("a cat", "it sat down"))
    torch.testing.assert_close(model(**encode("new one", "a cat")).logits, expected)
    model(**encode("it sat down", "a cat", "new one"))
    assert read == [2, 1]
    randomize(model, seed=1).train()(**encode("a cat"))
    assert read == [2, 1, 1]


def test_a_capital_keeps_no_word_from_its_vector_and_still_reaches_the_bilm(saved, tmp_path):
    vectors = saved("word2vec")
    settings = {"max_steps": 1, "learning_rate": 1e-9}
    out = hf_pretrain.train(saved("elmo"), reviews(20), tmp_path / "a", vectors=vectors, set=settings)
    tokenizer = AutoTokenizer.from_pretrained(out)
    inputs = tokenizer("FILM film")
    assert inputs["input_ids"] == [tokenizer.convert_tokens_to_ids("film")] * 2 != [tokenizer.unk_token_id] * 2
    assert inputs["char_ids"] == AutoTokenizer.from_pretrained(saved("elmo"))("FILM film")["char_ids"]
    assert tokenizer.for_task("pre-training").word_splitter()("FILM film") == ["FILM", "film"]
    hf_pretrain.export(out, "onnx", tmp_path / "onnx")  # It checks the script against torch, on capitals too.
