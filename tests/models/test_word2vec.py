import copy
import heapq
import json
import logging
import math
import random
from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from toy import python, randomize, reviews
from transformers import AutoModel, AutoTokenizer, TrainingArguments

import hf_pretrain
from hf_pretrain import Corpus, InputError, Word2VecConfig, Word2VecForPreTraining, Word2VecTokenizer, WordVectors
from hf_pretrain.models.word2vec.engines_word2vec import KernelEngine, TorchEngine
from hf_pretrain.models.word2vec.kernel_word2vec import alias_table
from hf_pretrain.models.word2vec.phrases_word2vec import learn_phrases
from hf_pretrain.models.word2vec.sampling_word2vec import (
    ContextWindows,
    draw_windows,
    huffman_paths,
    keep_probabilities,
    noise_distribution,
)
from hf_pretrain.workflows.demonstration import _reviews

ARCHITECTURES = ["skip-gram", "cbow"]
OBJECTIVES = ["negative-sampling", "hierarchical-softmax", "softmax"]


def build(counts, **settings):
    """Return a model whose ids 0 and 1 are the special tokens. `counts` are those of the ids from 2."""
    defaults = {"hidden_size": 12, "subsample": 0.0, "shrink_window": False, "window": 2, "architecture": "skip-gram"}
    model = Word2VecForPreTraining(Word2VecConfig(vocab_size=len(counts) + 2, **defaults | settings))
    model.observe_counts(torch.tensor([0, 0, *counts]))
    return model


def windows_of(model, ids, lines=None):
    keep = keep_probabilities(model.output.counts, model.config)
    lines = lines or [0] * len(ids)
    return draw_windows(torch.tensor(ids), torch.tensor(lines), keep, model.config)


def tiny(texts, out, **settings):
    return hf_pretrain.pretrain("word2vec", texts, out, size="tiny", set=settings)


def test_windows_stop_at_line_ends_and_bridge_unknown_words():
    windows = windows_of(build([1] * 6), [2, 1, 3, 4, 5, 6, 7], lines=[0, 0, 0, 0, 0, 1, 1])
    found = {int(centre): row[present].tolist() for centre, row, present in zip(*windows, strict=True)}
    assert found == {2: [3, 4], 3: [2, 4, 5], 4: [2, 3, 5], 5: [3, 4], 6: [7], 7: [6]}


def test_shrinking_includes_each_distance_as_often_as_it_should():
    torch.manual_seed(0)
    model = build([1], window=4, shrink_window=True)
    shares = windows_of(model, [2] * 20000).present.float().mean(0)
    assert shares.tolist() == pytest.approx([0.25, 0.5, 0.75, 1, 1, 0.75, 0.5, 0.25], abs=0.02)
    assert KernelEngine(model, 1).update([np.full(20000, 2, np.int32)], 0.0, [0])[1] == pytest.approx(100_000, rel=0.02)


@pytest.mark.parametrize(("formula", "expected"), [("paper", 0.5), ("reference", 0.75)])
def test_subsampling_at_four_times_the_threshold(formula, expected):
    model = build([4, 96], subsample=0.01, subsample_formula=formula, architecture="cbow")
    assert keep_probabilities(model.output.counts, model.config)[:3].tolist() == pytest.approx([0, 0, expected])
    kept = KernelEngine(model, 1).update([np.full(20000, 2, np.int32)], 0.0, [0])[1]
    assert kept / 20000 == pytest.approx(expected, abs=0.02)


def test_counts_of_16_to_1_give_negatives_8_to_1():
    torch.manual_seed(0)
    model = build([16, 1])
    drawn = model.draw_negatives(windows_of(model, [2] * 9000)).flatten().bincount()
    assert drawn[:2].tolist() == [0, 0]
    assert float(drawn[2] / drawn[3]) == pytest.approx(8, rel=0.05)
    # The kernel skips a draw of the centre, so its initial loss tells how often it drew the other word.
    loss, predictions = KernelEngine(model, 1).update([np.full(20000, 2, np.int32)], 0.0, [0])
    assert (loss / predictions / math.log(2) - 1) / 5 == pytest.approx(1 / 9, rel=0.05)


@pytest.mark.parametrize(("shares", "usual_uses"), [(True, 5), (False, 1)])
def test_a_shared_noise_word_serves_as_many_windows_as_there_are_negatives(shares, usual_uses):
    n_windows, rate = 2000, 1e-6
    model = build([0] + [1] * 100_000, architecture="cbow", share_negatives=shares)
    model.model.embeddings.weight.data[2] = 1
    KernelEngine(model, 1).update([np.full(n_windows, 2, np.int32)], rate, [0])
    # Every score is about 0, so each use of a noise word moves its row by half the rate.
    uses = (model.output.weight.data[3:, 0] / (-rate / 2)).round().long()
    assert int(uses.sum()) == 5 * n_windows
    assert float((uses[uses > 0] == usual_uses).float().mean()) > 0.9


def test_a_word_without_a_count_is_no_negative_under_a_negative_exponent():
    model = build([16, 0, 1], noise_exponent=-0.5)
    assert noise_distribution(model.output.counts, model.config).tolist() == pytest.approx([0, 0, 0.2, 0, 0.8])


@given(st.lists(st.integers(0, 1000), min_size=1, max_size=30).filter(any))
def test_alias_table_holds_the_distribution(counts):
    shares = np.array(counts) / sum(counts)
    table = alias_table(shares)
    kept = table[:, 0] / 2**24
    implied = (kept + np.bincount(table[:, 1], 1 - kept, len(counts))) / len(counts)
    np.testing.assert_allclose(implied, shares, atol=1e-6)


@given(st.lists(st.integers(1, 1000), min_size=2, max_size=30))
def test_huffman_code_is_optimal_and_sums_to_one(counts):
    nodes, signs = huffman_paths(torch.tensor(counts))
    heap = sorted(counts)
    cost = 0
    while len(heap) > 1:
        merged = heapq.heappop(heap) + heapq.heappop(heap)
        cost += merged
        heapq.heappush(heap, merged)
    assert int(signs.abs().sum(1) @ torch.tensor(counts)) == cost
    scores = torch.linspace(-2, 1, len(counts))[nodes.long()]
    assert float(torch.where(signs != 0, (signs * scores).sigmoid(), 1).prod(1).sum()) == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_initial_loss(architecture):
    model = build([0, 0, 0, 9], architecture=architecture)
    assert model(torch.tensor([[2, 3, 4]])).loss.item() == pytest.approx(6 * math.log(2))


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("objective", OBJECTIVES)
def test_loss_equals_a_plain_loop(architecture, objective):
    model = randomize(build([5, 4, 3, 2, 1], architecture=architecture, objective=objective, share_negatives=False))
    windows = windows_of(model, [2, 3, 4, 2, 6])
    negatives = model.draw_negatives(windows)
    nodes, signs = model.huffman_paths()
    inputs = model.model.embeddings.weight
    outputs = model.output.weight
    expected = 0
    for index, (centre, neighbours, present) in enumerate(zip(*windows, strict=True)):
        vectors = {slot: inputs[word] for slot, word in enumerate(neighbours) if present[slot]}
        if architecture == "cbow":
            vectors = {0: sum(vectors.values()) / len(vectors)}
        for slot, vector in vectors.items():
            scores = outputs @ vector
            if objective == "softmax":
                expected -= scores.softmax(0)[centre].log()
                continue
            if negatives is None:
                terms = [sign * scores[node] for node, sign in zip(nodes[centre], signs[centre], strict=True) if sign]
            else:
                terms = [scores[centre], *(-scores[word] for word in negatives[index, slot] if word != centre)]
            expected -= sum(term.sigmoid().log() for term in terms)
    torch.testing.assert_close(model.summed_loss(windows, negatives), expected)


VARIANTS = [{"objective": objective} for objective in OBJECTIVES] + [
    {"share_negatives": False},
    {"negatives": 14, "hidden_size": 23},
]


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["kernel", "torch"])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("variant", VARIANTS, ids=str)
def test_update_equals_autograd(engine, architecture, variant):
    if variant.get("objective", "negative-sampling") == "negative-sampling":
        # Only id 9 has a count, so it is every noise word; and as a centre it must skip them all.
        counts = [0] * 7 + [1, 0]
    else:
        counts = [2**index for index in range(9)]
    model = randomize(build(counts, architecture=architecture, **variant), 0.3)
    reference = copy.deepcopy(model)
    rate = 2e-4
    windows = windows_of(reference, [2, 3, 1, 4, 9, 2, 5, 6], lines=[0, 0, 0, 0, 0, 0, 1, 1])
    expected_loss = 0
    for parameter in reference.parameters():
        parameter.grad = torch.zeros_like(parameter)
    for parts in zip(*windows, strict=True):
        window = ContextWindows(*(part[None] for part in parts))
        loss = reference.summed_loss(window, reference.draw_negatives(window))
        inputs, outputs = torch.autograd.grad(loss, list(reference.parameters()))
        if architecture == "cbow":
            # The authors give each CBOW neighbour the whole gradient of the mean.
            inputs = inputs * window.present.sum()
        for parameter, gradient in zip(reference.parameters(), (inputs, outputs), strict=True):
            parameter.grad += gradient
        expected_loss += loss.item()

    if engine == "kernel":
        runner = KernelEngine(model, 1)
    else:
        runner = TorchEngine(model)
        runner._MAX_REPEATS = 1000
    loss, predictions = runner.update([np.array([2, 3, 1, 4, 9, 2, -1, 5, 6, -1], np.int32)], rate, [0])
    assert loss == pytest.approx(expected_loss, rel=0.03)
    assert predictions == reference.count_predictions(windows)
    for after, before in zip(model.parameters(), reference.parameters(), strict=True):
        step = (before - after).detach() / rate
        assert (step - before.grad).norm() < 0.03 * before.grad.norm()
        assert not step[~before.grad.any(1)].any(), "a row outside the example moved"


def test_kernel_refuses_ids_outside_the_table():
    with pytest.raises(ValueError, match="holds id 7"):
        KernelEngine(build([1, 1]), 1).update([np.array([2, 7], np.int32)], 0.1, [0])


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("engine", ["kernel", "torch"])
def test_trainer_groups_words_by_their_contexts(architecture, objective, engine, tmp_path):
    rng = random.Random(0)
    topics = [[f"{letter}{number}" for number in range(6)] for letter in "abc"]
    tokenizer = Word2VecTokenizer.from_words(word for topic in topics for word in topic)
    corpus = Corpus.from_texts((" ".join(rng.choices(rng.choice(topics), k=8)) for _ in range(600)), tokenizer)
    model = build([0] * 18, architecture=architecture, objective=objective)
    arguments = TrainingArguments(
        tmp_path,
        learning_rate=0.03,
        num_train_epochs=2,
        per_device_train_batch_size=2,
        logging_steps=2,
        use_cpu=True,
    )
    trainer = hf_pretrain.Word2VecTrainer(model, arguments, corpus, threads=2, engine=engine)
    trainer.train()
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    assert losses[-1] < 0.9 * losses[0]
    assert {word for word, _ in WordVectors(model, tokenizer).nearest("b0", 5)} == set(topics[1][1:])


@pytest.mark.slow
def test_the_torch_engine_follows_the_kernel_with_a_wide_window_on_real_text(tmp_path):
    def losses(engine):
        settings = {
            "engine": engine,
            "window": 30,
            "min_count": 1,
            "subsample": 1e-3,
            "hidden_size": 16,
            "learning_rate": 0.05,
            "threads": 1,
        }
        out = hf_pretrain.pretrain("word2vec", texts, tmp_path / engine, set=settings | {"num_train_epochs": 2})
        log = json.loads((out / "training_log.json").read_text())["pre-training"]
        return [entry["loss"] for entry in log[:-1]]

    texts = [row["text"] for row in _reviews()[:200]]
    kernel = losses("kernel")
    batched = losses("torch")
    assert max(batched) < 4.2
    assert np.mean(batched[-9:]) == pytest.approx(np.mean(kernel[-9:]), rel=0.05)


def test_one_thread_repeats_exactly_under_any_hash_seed(tmp_path):
    (tmp_path / "text.txt").write_text("\n".join(row["text"] for row in reviews(200)))
    command = ["-m", "hf_pretrain", "pretrain", "word2vec", "--text", "text.txt", "--size", "tiny"]
    settings = ["--set", "threads=1", "--set", "phrases=3"]
    for seed in "12":
        assert python(*command, *settings, "--out", seed, cwd=tmp_path, PYTHONHASHSEED=seed) == ""
    for name in ("model.safetensors", "tokenizer.json"):
        assert (tmp_path / "1" / name).read_bytes() == (tmp_path / "2" / name).read_bytes()


def test_the_end_of_a_very_long_line_is_trained(tmp_path):
    line = " ".join(f"w{index % 50}" for index in range(11998)) + " x y"
    untrained = WordVectors.from_pretrained(tiny([line], tmp_path / "before", max_steps=0))
    trained = WordVectors.from_pretrained(tiny([line], tmp_path / "after"))
    assert all((trained[word] - untrained[word]).norm() > 1e-3 for word in "xy")


def test_a_generator_trains_for_every_epoch(tmp_path):
    texts = [row["text"] for row in reviews(50)]
    once = tiny(iter(texts), tmp_path / "a", num_train_epochs=2, threads=1)
    listed = tiny(texts, tmp_path / "b", num_train_epochs=2, threads=1)
    assert (once / "model.safetensors").read_bytes() == (listed / "model.safetensors").read_bytes()
    assert json.loads((once / "training_log.json").read_text())["pre-training"][-1]["epoch"] == 2


def test_strings_are_split_into_words_and_an_empty_vocabulary_names_min_count(tmp_path):
    assert WordVectors.from_pretrained(tiny(["the cat"], tmp_path / "a")).words == ["the", "cat"]
    with pytest.raises(InputError, match="min_count=5"):
        hf_pretrain.pretrain("word2vec", ["the cat"], tmp_path / "b")


def test_imported_vectors_train_further(tmp_path, caplog):
    (tmp_path / "old.txt").write_text("flu 1 0\nvirus 0.5 0.5\ncar 0 -1\n")
    old = hf_pretrain.convert(tmp_path / "old.txt", tmp_path / "old")
    texts = ["covid virus flu"] * 200
    with caplog.at_level(logging.WARNING, "hf_pretrain"):
        before = WordVectors.from_pretrained(hf_pretrain.pretrain(old, texts, tmp_path / "a", set={"max_steps": 0}))
    assert "output weights are newly initialised" in caplog.text
    assert before.words == ["flu", "virus", "car", "covid"]
    assert before.vectors[:3].tolist() == [[1, 0], [0.5, 0.5], [0, -1]]
    after = WordVectors.from_pretrained(hf_pretrain.pretrain(old, texts, tmp_path / "b", set={"subsample": 0}))
    assert (after["covid"] - before["covid"]).norm() > 0.05
    assert after["car"].tolist() == [0, -1]


def test_phrases_are_one_token_after_loading(tmp_path):
    rng = random.Random(0)
    names = ["New York", "New York Times", "nothing"]
    texts = []
    for index in range(900):
        name = names[index % 3] if index % 5 == 0 else ""
        texts.append(f"w{rng.randrange(40)} w{rng.randrange(40)} {name} .")
    folder = tiny(texts, tmp_path / "model", phrases=[15, 8], min_count=5)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    assert tokenizer.tokenize("New  York. The New York Times") == ["new_york", ".", "<unk>", "new_york_times"]
    assert tokenizer("w1 New York", return_offsets_mapping=True)["offset_mapping"] == [(0, 2), (3, 11)]
    assert torch.equal(
        WordVectors.from_pretrained(folder)["New York"],
        AutoModel.from_pretrained(folder).embeddings.weight[tokenizer.vocab["new_york"]],
    )
    rows = [{"tokens": ["New", "York", "."], "tags": ["B-LOC", "I-LOC", "O"]}] * 4
    tagger = hf_pretrain.train(folder, rows, tmp_path / "tagger", task="tagging", size="tiny")
    assert len(AutoTokenizer.from_pretrained(tagger).tokenize("New York")) == 2


def join_phrases_plainly(lines, threshold):
    """Join, in place, the pairs of words that score above `threshold` with a `min_count` of 1."""
    flat = [word for line in lines for word in [*line, None]]
    pairs = list(pairwise(flat))
    n_tokens = len(flat) - len(lines)
    for line in lines:
        index = 0
        while index + 1 < len(line):
            first, second = line[index : index + 2]
            score = (pairs.count((first, second)) - 1) / flat.count(first) / flat.count(second) * n_tokens
            if "," not in (first, second) and score > threshold:
                line[index : index + 2] = [f"{first}_{second}"]
            index += 1


PHRASE_WORDS = st.sampled_from(["a", "b", "B", "c", "ab", "a's", "é", "好", ",", "a,", "a_b"])


@given(st.lists(st.lists(PHRASE_WORDS, min_size=1, max_size=12), min_size=1, max_size=8))
def test_phrase_learning_equals_a_plain_loop_and_the_tokenizer(lines):
    texts = [" ".join(line) for line in lines]
    tokenizer = Word2VecTokenizer.from_words()
    thresholds = (1.1, 0.4)
    expected = [tokenizer.word_splitter()(text) for text in texts]
    for threshold in thresholds:
        join_phrases_plainly(expected, threshold)
    corpus, passes = learn_phrases(Corpus.scan(texts, tokenizer), thresholds, 1)
    words = [corpus.words[index] for index in corpus.read(0, len(corpus)) if index >= 0]
    assert words == [word for line in expected for word in line]
    assert [tokenizer.with_phrases(passes).word_splitter()(text) for text in texts] == expected


def test_chinese_goes_by_character_unless_segmented(tmp_path):
    assert WordVectors.from_pretrained(tiny(["今天天气很好。"], tmp_path / "a")).words == list("天今气很好。")
    segmented = WordVectors.from_pretrained(tiny(["今天 天气 很 好 。"], tmp_path / "b"))
    assert segmented.words == ["今天", "天气", "很", "好", "。"]


def test_classifier_pools_each_known_word_once():
    model = randomize(hf_pretrain.Word2VecForSequenceClassification(Word2VecConfig(vocab_size=6, hidden_size=3)))
    expected = model.model.embeddings.weight[[2, 5]].mean(0)
    torch.testing.assert_close(model.features(torch.tensor([[5, 2, 1, 5, 5]]))[0], expected)
