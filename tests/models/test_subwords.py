"""Character n-grams: fastText's files, their training, and everything that reads them."""

import gzip
import json
import random
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from gensim.models.fasttext import FastText, ft_ngram_hashes, load_facebook_vectors, save_facebook_model
from gensim.test.utils import datapath
from hypothesis import given, settings
from hypothesis import strategies as st
from toy import nearly, python, two_processes

import hf_pretrain
from hf_pretrain import InputError, WordVectors
from hf_pretrain.base.subwords import LONGEST_SPELT_WORD, Subwords
from hf_pretrain.hub.loading import load_model
from hf_pretrain.models.word2vec.engines_word2vec import KernelEngine
from hf_pretrain.models.word2vec.subwords_word2vec import NgramRows

KNOWN = ["Straße", "naïve", "привет", "日本語", "Haus", "häuser", "a"]
UNKNOWN = ["Straßen", "приветы", "日本人", "😀", "Donaudampfschifffahrtsgesellschaftskapitän", "b"]
STEMS = {"pos": ["wonderful", "brilliant", "delightful"], "neg": ["horrible", "disgusting", "miserable"]}
CONTEXTS = {"pos": ["love", "joy", "smile", "sun"], "neg": ["hate", "pain", "tears", "rain"]}
TRAINING = {"subwords": True, "threads": 1, "subword_buckets": 5000, "num_train_epochs": 10}


@pytest.fixture(scope="module")
def peer_file(tmp_path_factory):
    model = FastText([KNOWN] * 5, vector_size=7, min_count=1, bucket=997, min_n=2, max_n=5, workers=1)
    model.wv.vectors_ngrams[:] = np.random.default_rng(0).normal(size=(997, 7))
    path = tmp_path_factory.mktemp("fasttext") / "model.bin"
    save_facebook_model(model, str(path))
    return path


@pytest.fixture(scope="module")
def converted(peer_file):
    return hf_pretrain.convert(peer_file, peer_file.parent / "converted")


def raw_texts():
    rng = random.Random(0)
    sides = rng.choices(list(STEMS), k=600)
    return [" ".join(rng.sample([rng.choice(STEMS[side]), *CONTEXTS[side]], 5)) for side in sides]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return hf_pretrain.pretrain("word2vec", raw_texts(), tmp_path_factory.mktemp("own"), size="tiny", set=TRAINING)


def opinions(*endings):
    stems = [(side, stem) for side in STEMS for stem in STEMS[side]]
    return [{"text": f"{stem}{ending}", "label": side} for ending in endings for side, stem in stems]


def tagged(*endings):
    return [{"tokens": ["sun", row["text"]], "tags": ["O", f"B-{row['label']}"]} for row in opinions(*endings)]


@pytest.fixture(scope="module")
def classifier(trained, tmp_path_factory):
    return hf_pretrain.train(trained, opinions("", "s", "ly"), tmp_path_factory.mktemp("classifier"))


@pytest.fixture(scope="module")
def tagger(trained, tmp_path_factory):
    # Without its own features of spelling, only the subwords can tell the tagger a word's side.
    plain = {"tagger_spelling_size": 0, "tagger_crf": False, "max_steps": 60}
    out = tmp_path_factory.mktemp("tagger")
    return hf_pretrain.train(trained, tagged("s", "ly"), out, task="tagging", size="tiny", set=plain)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.text(max_size=12), st.integers(1, 4), st.integers(0, 3))
def test_the_hashes_are_gensims_and_compiling_keeps_them(word, shortest, more):
    subwords = Subwords(shortest, shortest + more, 2_000_000)
    assert sorted(subwords.buckets(word)) == sorted(ft_ngram_hashes(word, *subwords))
    assert NgramRows.of([word.encode()], subwords).rows.tolist() == subwords.buckets(word)


def test_known_and_unknown_words_get_the_peers_vectors(peer_file, converted, tmp_path):
    words = KNOWN + UNKNOWN
    expected = load_facebook_vectors(str(peer_file))[words]
    vectors = WordVectors.from_pretrained(converted)
    np.testing.assert_allclose(torch.stack([vectors[word] for word in words]), expected, atol=1e-5)
    np.testing.assert_allclose(
        np.load(hf_pretrain.embed(converted, texts=words, out=tmp_path / "v.npy")), expected, atol=1e-5
    )


@pytest.mark.parametrize("name", ["crime-and-punishment.bin", "lee_fasttext_new.bin", "non_ascii_fasttext.bin"])
def test_files_that_fasttext_itself_wrote_in_both_its_formats(name, tmp_path):
    peer = load_facebook_vectors(datapath(name))
    vectors = WordVectors.from_pretrained(hf_pretrain.convert(datapath(name), tmp_path))
    for word in [*(word for word in peer.index_to_key if word != "</s>"), "хозяюшкой", "landladyish"]:
        np.testing.assert_allclose(vectors[word], peer[word], atol=1e-5)


def test_a_word_that_composing_would_respell_keeps_its_own_vector(tmp_path):
    with_nukta = "\u092c\u095c\u0940"
    words = [with_nukta, *(letter + "é" for letter in "abcdefghijkl")]
    peer = FastText([words] * 5, vector_size=7, min_count=1, bucket=997, workers=1)
    save_facebook_model(peer, str(tmp_path / "hindi.bin"))
    model = hf_pretrain.convert(tmp_path / "hindi.bin", tmp_path / "model")
    texts = [with_nukta, with_nukta * 2]
    np.testing.assert_allclose(
        np.load(hf_pretrain.embed(model, texts=texts, out=tmp_path / "v.npy")), peer.wv[texts], atol=1e-5
    )


def test_a_compressed_file_gives_the_same_model(peer_file, converted, file, tmp_path):
    out = hf_pretrain.convert(file("model.bin.gz", gzip.compress(peer_file.read_bytes())), tmp_path / "out")
    assert (out / "model.safetensors").read_bytes() == (converted / "model.safetensors").read_bytes()


def test_words_past_max_vocab_size_are_left_to_their_subwords(peer_file, file, tmp_path):
    peer = load_facebook_vectors(str(peer_file))
    vectors = WordVectors.from_pretrained(hf_pretrain.convert(peer_file, tmp_path / "a", set={"max_vocab_size": "3"}))
    assert vectors.words == peer.index_to_key[:3]
    cut = peer.index_to_key[-1]
    np.testing.assert_allclose(vectors[cut], peer.vectors_ngrams[ft_ngram_hashes(cut, 2, 5, 997)].mean(0), atol=1e-5)
    out = hf_pretrain.convert(file("v.vec", "3 1\na 1.0\nb 2.0\nc 3.0\n"), tmp_path / "b", set={"max_vocab_size": 2})
    assert WordVectors.from_pretrained(out).words == ["a", "b"]


def test_what_convert_cannot_do_is_refused_by_name(peer_file, tiny_gpt2, file, tmp_path):
    content = peer_file.read_bytes()
    for length in (6, 70, 120, len(content) // 2):
        with pytest.raises(InputError, match="fastText model is truncated"):
            hf_pretrain.convert(file("cut.bin", content[:length]), tmp_path / "out")
    with pytest.raises(InputError, match="supervised or quantised"):
        hf_pretrain.convert(datapath("pang_lee_polarity_fasttext.bin"), tmp_path / "out")
    with pytest.raises(InputError, match="no setting 'hidden_size'"):
        hf_pretrain.convert(peer_file, tmp_path / "out", set={"hidden_size": 3})
    with pytest.raises(InputError, match="max_vocab_size must be"):
        hf_pretrain.convert(peer_file, tmp_path / "out", set={"max_vocab_size": 0})
    with pytest.raises(InputError, match="is for files of word vectors"):
        hf_pretrain.convert(tiny_gpt2, tmp_path / "out", set={"max_vocab_size": 3})


def test_the_auto_classes_give_those_vectors_without_the_package(peer_file, converted, tmp_path):
    script = f"""
import sys
sys.modules["hf_pretrain"] = None
from transformers import AutoModel, AutoTokenizer
tokenizer = AutoTokenizer.from_pretrained({str(converted)!r}, trust_remote_code=True)
model = AutoModel.from_pretrained({str(converted)!r}, trust_remote_code=True)
batch = tokenizer.pad([tokenizer("Haus Straßen"), tokenizer("日本人")], return_tensors="pt")
print(model(**batch).last_hidden_state[batch["attention_mask"].bool()].tolist())
"""
    found = json.loads(python("-c", script, HF_MODULES_CACHE=str(tmp_path)))
    np.testing.assert_allclose(found, load_facebook_vectors(str(peer_file))[["Haus", "Straßen", "日本人"]], atol=1e-5)


def test_only_unknown_words_of_a_bounded_length_are_spelt(converted):
    _, tokenizer = load_model(converted, "cpu")
    longest = "x" * LONGEST_SPELT_WORD
    rows = tokenizer(f"Haus <unk> {longest}x {longest}")["subword_ids"]
    assert [any(row) for row in rows] == [False, False, False, True]
    assert rows[-1] == [bucket + 1 for bucket in tokenizer.subwords.buckets(longest)]
    assert tokenizer("Cafe\u0301")["subword_ids"] == tokenizer("Café")["subword_ids"]


@pytest.mark.parametrize("architecture", ["skip-gram", "cbow"])
def test_the_kernel_gives_every_row_of_a_word_that_words_whole_update(architecture):
    words = ["<pad>", "<unk>", "house", "houses", "mouse", "a", "of", "unused"]
    block = np.array([2, 3, 4, 5, 2, 6, 3, 4, -1, 5, -1, 6, 2, 2, 4, 3], np.int32)
    fields = {"vocab_size": 8, "hidden_size": 12, "architecture": architecture, "window": 2, "subsample": 0.0}
    torch.manual_seed(0)
    plain = hf_pretrain.Word2VecForPreTraining(hf_pretrain.Word2VecConfig(**fields))
    plain.model.embeddings.weight.data.normal_()
    plain.output.weight.data.normal_()
    model = hf_pretrain.Word2VecForPreTraining(hf_pretrain.Word2VecConfig(**fields, subwords=True, subword_buckets=50))
    model.load_state_dict(plain.state_dict(), strict=False)
    table = model.model.subwords.weight.normal_().clone()
    before = plain.model.embeddings.weight.data.clone()

    # At so low a rate the order of the updates does not count, so each word's are those of the plain kernel.
    rate = 1e-3
    KernelEngine(plain, 1, reuse_negatives=False).update([block], rate, [0])
    engine = KernelEngine(model, 1, words)
    engine.update([block], rate, [0])
    engine.finish()
    changes = plain.model.embeddings.weight.data - before
    uses = torch.zeros(8, 50)
    for index, word in enumerate(words[2:], 2):
        uses[index] = torch.tensor(ft_ngram_hashes(word, 3, 6, 50)).bincount(minlength=50)
    table_changes = uses.T @ changes
    assert table_changes.abs().max() > 10 * rate
    torch.testing.assert_close(model.model.subwords.weight - table, table_changes, atol=rate, rtol=0)
    vector_changes = (changes + uses @ table_changes) / (uses.sum(1, keepdim=True) + 1)
    torch.testing.assert_close(model.model.embeddings.weight.data - before, vector_changes, atol=rate, rtol=0)


def assert_misspellings_are_understood(folder):
    found = hf_pretrain.nearest(folder, ["Wonderfull", "horible"], count=1)
    assert found["Wonderfull"][0][0] in STEMS["pos"]
    assert found["horible"][0][0] in STEMS["neg"]
    vectors = WordVectors.from_pretrained(folder)
    assert vectors.similarity("wonderfull", "brilliant") > vectors.similarity("wonderfull", "miserable") + 0.3


def test_trained_subwords_find_a_misspelt_word(trained):
    assert_misspellings_are_understood(trained)


def test_two_processes_train_subwords(file, tmp_path):
    text = file("raw.txt", "\n".join(raw_texts()))
    options = [f"--set={name}={value}" for name, value in TRAINING.items()]
    two_processes(
        "-m",
        "hf_pretrain",
        "pretrain",
        "word2vec",
        "--size=tiny",
        f"--text={text}",
        f"--out={tmp_path / 'm'}",
        *options,
    )
    assert_misspellings_are_understood(tmp_path / "m")


def test_a_checkpoint_in_mid_run_has_the_vectors_of_its_step(tmp_path):
    model, tokenizer = hf_pretrain.new_model("word2vec", raw_texts(), size="tiny", set={"subwords": True})
    assert model.config.subword_buckets == 10 * len(tokenizer)
    arguments = transformers.TrainingArguments(tmp_path, max_steps=4, save_steps=4, learning_rate=0.05)
    before = model.model.embeddings.weight.detach().clone()
    hf_pretrain.Word2VecTrainer(model, arguments, hf_pretrain.Corpus.from_texts(raw_texts(), tokenizer)).train()
    saved = hf_pretrain.Word2VecModel.from_pretrained(tmp_path / "checkpoint-4")
    assert not torch.allclose(saved.embeddings.weight, before, atol=1e-4)
    torch.testing.assert_close(saved.state_dict(), model.model.state_dict())


def test_more_training_starts_a_new_word_from_its_subwords(trained, tmp_path):
    still = {"learning_rate": 1e-9, "max_steps": 1}
    out = hf_pretrain.pretrain(trained, ["wonderfully sun"] * 9, tmp_path, size="tiny", set=still)
    before = WordVectors.from_pretrained(trained)
    after = WordVectors.from_pretrained(out)
    assert "wonderfully" in after.words
    for word in ("wonderfully", "sun", "horible"):
        torch.testing.assert_close(after[word], before[word], atol=1e-5, rtol=0)


def test_what_cannot_train_subwords_says_so(trained, saved, tmp_path):
    with pytest.raises(InputError, match="subwords cannot change in a saved model"):
        hf_pretrain.pretrain(saved("word2vec"), raw_texts(), tmp_path / "a", set={"subwords": True})
    for source, value in ((saved("word2vec"), True), (trained, False)):
        with pytest.raises(InputError, match="subwords cannot change in a saved model"):
            hf_pretrain.train(source, opinions("", "s"), tmp_path / "a", set={"subwords": value}, dry_run=True)
    with pytest.raises(InputError, match="Only the kernel"):
        hf_pretrain.pretrain("word2vec", raw_texts(), tmp_path / "b", size="tiny", set=TRAINING | {"engine": "torch"})
    with pytest.raises(ValueError, match="Only Word2VecTrainer"):
        hf_pretrain.Word2VecForPreTraining.from_pretrained(trained).train()(torch.tensor([[2, 3]]))


@pytest.mark.parametrize("raw", [None, raw_texts()], ids=["labels alone", "raw text"])
def test_train_gives_a_new_model_subwords_only_if_raw_text_trains_them(raw, tmp_path, caplog):
    out = hf_pretrain.train("word2vec", opinions("", "s"), tmp_path, unlabeled=raw, size="tiny", set={"subwords": True})
    assert load_model(out, "cpu")[0].config.subwords == ("horible" in WordVectors.from_pretrained(out)) == bool(raw)
    assert ("subwords, so it has no effect" in caplog.text) != bool(raw)


def test_a_classifier_and_a_tagger_read_words_that_no_text_had(classifier, tagger):
    assert hf_pretrain.evaluate(classifier, opinions("ness"))["accuracy"] == 1
    assert hf_pretrain.evaluate(tagger, tagged("ness"))["f1"] == 1


def test_a_classifier_counts_each_distinct_unknown_word_once(classifier):
    model, tokenizer = load_model(classifier, "cpu")
    texts = ["horible wonderfull", "horible horible wonderfull", "horible"]
    features = model.features(**tokenizer(texts, padding=True, return_tensors="pt"))
    torch.testing.assert_close(features[0], features[1])
    assert not torch.allclose(features[0], features[2], atol=0.01)


def test_a_pipeline_in_batches_answers_as_predict_does(classifier):
    texts = ["horible", "such wonderfullness , sun", ""]
    answers = transformers.pipeline("text-classification", str(classifier))(texts[:2], batch_size=2)
    predicted = list(hf_pretrain.predict(classifier, texts=texts))
    assert answers == [{"label": row["label"], "score": pytest.approx(row["score"], abs=1e-5)} for row in predicted[:2]]


def test_another_method_starts_its_own_words_from_the_subwords(trained, tmp_path):
    still = {"learning_rate": 1e-9, "max_steps": 1}
    out = hf_pretrain.train("lm-lstm", opinions("ish"), tmp_path, vectors=trained, size="tiny", set=still)
    found = WordVectors.from_pretrained(out)["horribleish"]
    torch.testing.assert_close(found, WordVectors.from_pretrained(trained)["horribleish"], atol=1e-5, rtol=0)


@pytest.mark.parametrize("name", ["classifier", "tagger"])
def test_the_exported_script_reads_subwords(name, request, tmp_path):
    folder = request.getfixturevalue(name)
    out = hf_pretrain.export(folder, "onnx", tmp_path / "onnx")
    texts = ["Horible rain", "sun wonderfüll <unk> wonderfüll", "sun"]
    exported = runpy.run_path(str(Path(out, "predict.py")))["Predictor"](out)(texts)
    assert nearly(exported) == nearly(list(hf_pretrain.predict(folder, texts=texts)))
