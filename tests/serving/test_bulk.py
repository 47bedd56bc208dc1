"""Many texts take another path through `predict`, and long ones other batches in training."""

import json
import logging
from itertools import chain, pairwise
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from tokenizers import Tokenizer
from toy import AWKWARD_TEXTS as TEXTS
from toy import nearly, reviews, shaken

import hf_pretrain
from hf_pretrain import Corpus, UlmfitTokenizer, Word2VecTokenizer
from hf_pretrain.data import bulk_tokens, corpus
from hf_pretrain.data.batches import Batches
from hf_pretrain.data.encoding import Encoder
from hf_pretrain.data.writing import json_line, json_lines
from hf_pretrain.serving.runtime import chunk_table
from hf_pretrain.serving.runtime.backend import Backend
from hf_pretrain.serving.runtime.bulk_bag import BulkTexts, PairKeys
from hf_pretrain.serving.runtime.inputs import _ChunkIds
from hf_pretrain.workflows import bulk_prediction

FRAGMENTS = [*" \n\x1c\u3000'’_<>=.,-\u0338\u0301İ好\0", "so", "So", "n't", "<unk>", "<UNK>", "a.b", "new york", "ดีมาก"]
WORDS = ["so", "So", "i", "≠", ".", "=", "so's", "so_so", "好", "n't", "a.b", "new", "york", "new_york", "<", "มา"]
TOKENIZERS = [
    Word2VecTokenizer.from_words(WORDS),
    Word2VecTokenizer.from_words(WORDS, lowercase=False, split_chinese=False),
    Word2VecTokenizer.from_words(WORDS).with_phrases([[("new", "york")]]),
    Word2VecTokenizer.from_keys(WORDS),
]


@pytest.mark.parametrize("tokenizer", TOKENIZERS)
@given(st.lists(st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=2), max_size=9).map("".join), min_size=1))
@example(["=\u0338 so's so_so <unk> So."])
def test_bulk_ids_are_the_tokenizers(tokenizer, texts):
    encode = bulk_tokens.BulkEncoder(tokenizer, Encoder(tokenizer).chunks)
    expected = tokenizer(texts, split_special_tokens=True)["input_ids"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bulk_tokens, "_MAX_REMEMBERED_CHUNKS", 8)
        for order in (1, -1):
            ids, ends = encode(texts[::order])
            assert [ids[start:end].tolist() for start, end in pairwise([0, *ends])] == expected[::order]


LONG_WORDS = ["a" * 31, "a" * 32, "a" * 33, "a" * 32 + "b"]
TABLE_TOKENIZERS = [*TOKENIZERS[:2], Word2VecTokenizer.from_keys(WORDS), Word2VecTokenizer.from_words(LONG_WORDS)]


def rows_of(bulk):
    return [bulk.ids[bulk.owners == number].tolist() for number in range(bulk.n_texts)]


@pytest.mark.parametrize("slot_bits", [1, 10])
@pytest.mark.parametrize("tokenizer", TABLE_TOKENIZERS)
@given(st.lists(st.lists(st.sampled_from(FRAGMENTS + LONG_WORDS), max_size=9).map("".join), min_size=1))
@example([" ".join(LONG_WORDS), "so so\0 So =\u0338 <unk> so's a.b", ""])
def test_the_exported_table_gives_the_tokenizers_ids(tokenizer, slot_bits, texts):
    settings = {
        name: getattr(tokenizer, name) for name in ("lone_marks", "ascii_case", "ascii_pattern", "unk_token_id")
    }
    backend = Backend(Tokenizer.from_str(tokenizer.backend_tokenizer.to_str()), special_tokens_as_text=True)
    expected = tokenizer(texts, split_special_tokens=True)["input_ids"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chunk_table, "_BYTES_AT_ONCE", 60)
        patch.setattr(chunk_table, "_SLOT_BITS", slot_bits)
        patch.setattr(chunk_table, "_HASH_SHIFT", np.uint64(64 - slot_bits))
        table = chunk_table.ChunkTable(_ChunkIds(backend, settings).packed, settings)
        for order in (1, -1):
            assert rows_of(table.read(texts[::order])) == expected[::order]


def test_the_exported_table_tokenizes_a_word_only_in_the_first_batch_that_has_it():
    asked = []
    settings = {"lone_marks": ",!", "ascii_case": "lower"}
    table = chunk_table.ChunkTable(lambda chunk: asked.append(chunk) or bytes(4), settings)
    table.read(["good, film"])
    table.read(["Film,GOOD!"])
    assert asked == ["good", ",", "film", "!"]


@given(
    st.lists(st.lists(st.integers(0, 3), max_size=6), min_size=1, max_size=5),
    st.sets(st.tuples(st.integers(-1, 3), st.integers(0, 3)), min_size=1),
    st.sampled_from([4, 2_000_000]),
)
def test_the_pairs_found_in_bulk_are_those_of_a_plain_loop(rows, known, n_vectors):
    words = {-1: -1, 0: 0, 1: 1, 2: n_vectors // 2, 3: n_vectors - 1}
    rows = [[words[number] for number in row] for row in rows]
    known = sorted((words[first], words[second]) for first, second in known)
    pairs = PairKeys(np.array([first * n_vectors + second for first, second in known]))
    bulk = BulkTexts.of([np.int32(row).tobytes() for row in rows])
    expected = [[place for place, pair in enumerate(known) if pair in pairwise([-1, *row])] for row in rows]
    assert rows_of(bulk.known_pairs(pairs, n_vectors)) == expected


@pytest.mark.parametrize("tokenizer", TOKENIZERS)
@given(st.lists(st.lists(st.sampled_from(FRAGMENTS), max_size=9).map("".join) | st.just(["So", "so"])))
def test_a_corpus_that_is_scanned_in_bulk_is_the_same(tokenizer, texts):
    expected = Corpus.scan(texts, tokenizer)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(corpus, "_GROUP_LENGTH", 20)
        patch.setattr(corpus, "_GROUPS_BEFORE_BULK", 0)
        found = Corpus.scan(texts, tokenizer)
    assert found.words == expected.words
    assert found.read(0, len(found)).tolist() == expected.read(0, len(expected)).tolist()


@pytest.mark.parametrize("task", ["classification", "multi-label"])
@pytest.mark.parametrize("form", ["texts", "lines", "table", "mixed"])
def test_bulk_results_and_notices_are_the_usual_ones(task, form, saved, file, tmp_path, monkeypatch, caplog):
    model = shaken(saved("word2vec", task), tmp_path / "model")
    texts = [text for text in TEXTS if "\ud800" not in text]
    data = {
        "texts": TEXTS,
        "lines": file("texts.txt", "\n".join(texts)),
        "table": file("texts.csv", "text,Label\n" + "\n".join(f'"{text}",{n}' for n, text in enumerate(texts))),
        "mixed": [*texts[:7], None, ["a", "dull", "film"], *texts],
    }[form]
    caplog.set_level(logging.INFO)
    expected = hf_pretrain.predict(model, data)
    notices = sorted(caplog.messages)
    caplog.clear()
    bulk_texts = []

    class RecordingClassifier(bulk_prediction.BulkClassifier):
        def __call__(self, texts):
            bulk_texts.extend(texts)
            return super().__call__(texts)

    monkeypatch.setattr(bulk_prediction, "BATCH_SIZE", 3)
    monkeypatch.setattr(bulk_prediction, "BulkClassifier", RecordingClassifier)
    assert nearly(hf_pretrain.predict(model, data), 0) == nearly(expected, 2e-6)
    assert sorted(caplog.messages) == notices
    if form == "mixed":
        assert len(bulk_texts) == 6  # Two batches come before the first input that is not a text.
    else:
        assert len(bulk_texts) == len(expected)


VALUES = st.sampled_from(["}, {", '"}, {"', "\x7f\u2028é", [{}, {}], {"a": {}}, 0.5, None])


@given(st.lists(st.dictionaries(st.sampled_from(["a", "}, {"]), VALUES), max_size=4))
def test_many_json_lines_at_once(results):
    assert "".join(json_lines(results)) == "".join(map(json_line, results))
    assert list(map(json.loads, "".join(json_lines(results)).splitlines())) == results


def test_one_repeated_word_does_not_make_a_long_line_one_chunk():
    chunks = UlmfitTokenizer.from_words().split_chunks("Oh no no  no no nod is so so good")
    assert chunks == ["Oh", "no no  no no", "nod", "is", "so", "so", "good"]


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("sorts", [False, True])
def test_overlong_texts_are_batched_by_tokens(ranks, sorts):
    lengths = np.array([20] * 200 + [20_000, 9000, 600, 700])

    def batches(rank):
        arguments = SimpleNamespace(seed=0, train_batch_size=16, process_index=rank, world_size=ranks)
        return Batches(len(lengths), arguments, lengths, sorts=sorts)

    batches_by_rank = [list(batches(rank)) for rank in range(ranks)]
    assert {len(rank_batches) for rank_batches in batches_by_rank} == {len(batches(0))}
    all_batches = list(chain(*batches_by_rank))
    assert sorted(chain(*all_batches)) == list(range(len(lengths)))
    assert all(len(batch) == 1 or 0 < len(batch) * lengths[batch].max() <= 16 * 512 for batch in all_batches)


def test_training_says_that_it_sets_a_long_text_apart(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    rows = [*reviews(60), {"text": "dull " * 600, "label": "neg"}]
    hf_pretrain.train("lm-lstm", rows, tmp_path, size="tiny", set={"max_steps": 1})
    assert caplog.text.count("in 1 smaller batch(es) of their own") == 1
