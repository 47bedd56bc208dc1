import gzip
import pickle
import random

import numpy as np
import pytest
from gensim.models import KeyedVectors
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer

import hf_pretrain
from hf_pretrain import InputError, WordVectors
from hf_pretrain.models.word2vec.convert_word2vec import read_vectors

WORDS = ["</s>", "the", "Été", "007", "好"]
# 0x0A and 0x20 turn up among these numbers' bytes.
TABLE = np.frombuffer(b"\n \n?" + np.arange(-7, 7, dtype="<f4").tobytes(), "<f4").reshape(5, 3)
HEADER = b"5 3\n"


def text_rows(end=b"\n", separator=" "):
    rows = zip(WORDS, TABLE.tolist(), strict=True)
    return b"".join(separator.join([word, *map(repr, row)]).encode() + end for word, row in rows)


def binary_rows(end=b"", keys=None):
    keys = keys or [word.encode() for word in WORDS]
    return b"".join(key + b" " + row.tobytes() + end for key, row in zip(keys, TABLE, strict=False))


@pytest.fixture
def file(tmp_path):
    def write(content):
        (tmp_path / "vectors").write_bytes(content)
        return tmp_path / "vectors"

    return write


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize(
    "content",
    [
        HEADER + text_rows(),
        HEADER + text_rows(b" \n"),
        text_rows(),
        text_rows(separator="\t"),
        b"\xef\xbb\xbf5 3\r\n" + text_rows(b"\r\n") + b"\r\n",
        HEADER + binary_rows(),
        HEADER + binary_rows(b"\n"),
    ],
    ids=["word2vec", "fasttext", "glove", "tabs", "windows", "binary", "binary-newlines"],
)
def test_every_format_gives_one_table(content, compress, file):
    words, table = read_vectors(file(compress(content)))
    assert words == WORDS
    np.testing.assert_array_equal(table, TABLE)


def test_tokens_with_spaces(file, tmp_path):
    keys = ["route 66", "new york", ".\u00a0."]
    content = "".join(f"{key} {row} 0.5\n" for row, key in enumerate(keys))
    folder = hf_pretrain.convert(file(content.encode()), tmp_path / "m")
    vectors = WordVectors.from_pretrained(folder)
    assert vectors.words == keys
    assert vectors.vectors.tolist() == [[0, 0.5], [1, 0.5], [2, 0.5]]
    assert AutoTokenizer.from_pretrained(folder)("New York route 66")["input_ids"] == [1, 0]
    with pytest.raises(InputError, match="'route 66'"):
        hf_pretrain.export(folder, "word2vec-text", tmp_path / "out.txt")
    assert not list(tmp_path.glob("*out.txt"))


def test_words_cut_mid_character_stay_apart(file, caplog):
    words, table = read_vectors(file(HEADER + binary_rows(keys=[b"ab\xe4\xb8", b"ab\xe5\x9b", b"ab", b"c", b"d"])))
    assert words == ["ab\\xe4\\xb8", "ab\\xe5\\x9b", "ab", "c", "d"]
    np.testing.assert_array_equal(table, TABLE)
    assert len(caplog.records) == 1
    assert "2 word(s)" in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (pickle.dumps({"a": 1}), "a pickle"),
        (HEADER + binary_rows()[:-3], "truncated"),
        (b"6 3\n" + text_rows(), "declares 6 words but there are 5"),
        (b"99999999999999 3\n" + binary_rows(), "declares"),
        (b"5 99999999999\n", "claims"),
        (b"5 4\n" + text_rows(), "line 2: expected a word and 4 numbers"),
        (text_rows() + b"short 1.0 2.0\n", "line 6"),
        (text_rows() + b"long 1.5 1.0 2.0 3.0\n", "line 6"),
        (text_rows() + b"bad nan 1 1\n", "'bad' is not finite"),
        (gzip.compress(text_rows(), mtime=0)[:-12], "gzip"),
        (b"just some prose\n", "not a word followed by numbers"),
        (HEADER.replace(b"\n", b"\r") + text_rows(b"\r"), "carriage return"),
        (b"", "no vectors"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_refused_by_name(content, message, file):
    with pytest.raises(InputError, match=message):
        read_vectors(file(content))


ANY_WORD = st.text(st.characters(codec="utf-8", exclude_characters=" \t\r\n"), min_size=1)


@given(st.lists(ANY_WORD, min_size=1, max_size=5, unique=True))
def test_any_words_are_read_back(tmp_path_factory, words):
    path = tmp_path_factory.getbasetemp() / "any-words"
    binary = binary_rows(keys=[word.encode() for word in words])
    text = "".join(f"{word} 1 2 3\n" for word in words).encode()
    for rows in (binary, text):
        path.write_bytes(b"%d 3\n" % len(words) + rows)
        assert read_vectors(path)[0] == words


@pytest.mark.parametrize("name", ["out", "out.gz"])
@pytest.mark.parametrize("kind", ["text", "binary"])
def test_gensim_loads_exports_exactly(kind, name, saved, tmp_path):
    ours = WordVectors.from_pretrained(saved("word2vec"))
    path = hf_pretrain.export(saved("word2vec"), f"word2vec-{kind}", tmp_path / name)
    theirs = KeyedVectors.load_word2vec_format(path, binary=kind == "binary")
    assert theirs.index_to_key == ours.words
    assert "<pad>" not in ours.words
    np.testing.assert_array_equal(theirs.vectors, ours.vectors)


def test_queries_and_benchmarks_agree_with_gensim(tmp_path):
    rng = random.Random(0)
    words = []
    for number in range(30):
        words.append(f"w{number}")
        if number % 5 == 0:
            words.append(f"W{number}")
    theirs = KeyedVectors(5)
    theirs.add_vectors(words, np.random.default_rng(0).normal(size=(len(words), 5)))
    theirs.save_word2vec_format(tmp_path / "vectors.bin", binary=True)
    folder = hf_pretrain.convert(tmp_path / "vectors.bin", tmp_path / "model")
    ours = WordVectors.from_pretrained(folder)
    assert dict(ours.nearest("w3")) == pytest.approx(dict(theirs.most_similar("w3")), abs=1e-6)
    assert dict(ours.analogy("w1", "w2", "W5", 4)) == pytest.approx(
        dict(theirs.most_similar(["w2", "W5"], ["w1"], topn=4)), abs=1e-6
    )

    asked = [*words, "missing"]
    questions = [" ".join(rng.sample(asked, 4)) + "\n" for _ in range(2000)]
    (tmp_path / "analogies.txt").write_text(": all\n" + "".join(questions))
    accuracy = hf_pretrain.evaluate(folder, tmp_path / "analogies.txt")["accuracy"]
    assert 0 < accuracy == theirs.evaluate_word_analogies(tmp_path / "analogies.txt")[0]

    pairs = (f"W{rng.randrange(15)}\tw{rng.randrange(15, 32)}\t{rng.random():.2f}" for _ in range(100))
    (tmp_path / "pairs.tsv").write_text("# a comment\n" + "\n".join(pairs))
    scores = hf_pretrain.evaluate(folder, tmp_path / "pairs.tsv")
    pearson, spearman, missing = theirs.evaluate_word_pairs(tmp_path / "pairs.tsv")
    expected = (pearson[0], spearman[0], 1 - missing / 100)
    assert (scores["pearson"], scores["spearman"], scores["coverage"]) == pytest.approx(expected, abs=1e-6)
