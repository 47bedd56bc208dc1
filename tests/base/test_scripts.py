"""Tokens in writing systems other than plain English."""

import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st
from toy import reviews
from transformers import AutoTokenizer

import hf_pretrain
from hf_pretrain.models.registry import METHODS
from hf_pretrain.tasks.classification import Classification

# Frames for training, others for the test, and the words for good and bad that go in them.
LANGUAGES = {
    "Thai": (["เพลงนี้{}มาก", "วันนี้อากาศ{}", "กาแฟ{}ที่สุด"], ["โรงแรม{}เลย", "บริการ{}นะ"], ("ดี", "แย่")),
    "kana": (["これは{}です", "とても{}ね", "きょうも{}よ"], ["あれが{}かな", "ほんとに{}わ"], ("うまい", "まずい")),
    "Hindi": (["यह गाना {} है", "चाय {} थी", "दिन {} रहा"], ["किताब {} लगी", "घर {} होगा"], ("भला", "बुरा")),
}


def opinions(frames, words):
    return [{"text": frame.format(word), "label": str(side)} for frame in frames for side, word in enumerate(words)]


def column(rows, name):
    return [row[name] for row in rows]


@pytest.mark.parametrize("language", LANGUAGES)
def test_a_word_is_known_in_a_new_clause(language, tmp_path):
    seen, new, words = LANGUAGES[language]
    train = opinions(seen, words) * 2
    test = opinions(new, words)
    assert hf_pretrain.evaluate(hf_pretrain.train("word2vec", train, tmp_path), test)["accuracy"] == 1
    label, _ = Classification().baseline(train)
    assert label(test) == column(test, "label")


@given(st.text("aeoİiệốñüçǘ한글が ", max_size=8), st.sampled_from(list(METHODS)))
def test_composed_and_decomposed_spellings_are_one(tokenizers, text, name):
    assert dict(tokenizers[name](text)) == dict(tokenizers[name](unicodedata.normalize("NFD", text)))


@pytest.fixture(scope="module")
def tokenizers():
    counts = dict.fromkeys([*"aeoiệốñüçǘ한글が", "iyi"], 5)
    return {name: method.tokenizer_class.from_words().with_counts(counts, 300) for name, method in METHODS.items()}


@pytest.mark.parametrize("name", ["word2vec", "lm-lstm", "ulmfit", "cvt"])
def test_joiners_stay_inside_words_and_the_dotted_capital_i_is_i(name):
    backend = METHODS[name].tokenizer_class.from_words().backend_tokenizer
    normalized = backend.normalizer.normalize_str("خانه\u200cها ශ්\u200dරී İzmir izmir")
    words = [word for word, _ in backend.pre_tokenizer.pre_tokenize_str(normalized) if word != "xxmaj"]
    assert words == ["خانه\u200cها", "ශ්\u200dරී", "izmir", "izmir"]


@pytest.mark.parametrize(
    ("keys", "tokens"),
    [
        (["we", "did", "n't", "'ve", "ca"], ["we", "'ve", "did", "n't", "ca", "n't"]),
        (["we've", "didn't", "can't", "n't"], ["we've", "didn't", "can't"]),
    ],
)
def test_imported_vectors_get_text_split_as_their_keys_are(keys, tokens, file, tmp_path):
    vectors = file("a.vec", f"{len(keys)} 1\n" + "".join(f"{key} 1\n" for key in keys))
    tokenizer = AutoTokenizer.from_pretrained(hf_pretrain.convert(vectors, tmp_path / "m"))
    assert tokenizer.tokenize("We've didn't can't") == tokens


def test_training_warns_when_over_a_fifth_of_its_tokens_are_unknown(saved, tmp_path, caplog):
    for extra, warns in ((" zz", False), (" zz" * 4, True)):
        rows = [row | {"text": row["text"] + extra} for row in reviews(20)]
        hf_pretrain.train(saved("word2vec"), rows, tmp_path, size="tiny", overwrite=True)
        assert ("of the tokens are not in the model's vocabulary" in caplog.text) == warns
