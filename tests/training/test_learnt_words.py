"""Words in scripts without spaces."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer
from transformers import AutoTokenizer

import hf_pretrain
from hf_pretrain import InputError, Word2VecTokenizer
from hf_pretrain.data.word_discovery import discover_words

LANGUAGES = {
    "Chinese": ["好吃", "难吃", "味道", "今天", "速度", "米饭", "咖啡", "喜欢", "的", "很", "了"],
    "Thai": ["อร่อย", "อาหาร", "วันนี้", "กาแฟ", "ราคา", "บริการ", "ชอบ", "ดี", "เวลา", "ขนม"],
    "Japanese": ["料理", "今日", "おいしい", "コーヒー", "時間", "とても", "が", "を", "天気", "電車"],
}


def texts(language, count=300):
    rng = random.Random(0)
    return ["".join(rng.choices(LANGUAGES[language], k=8)) + rng.choice(["。", " wifi"]) for _ in range(count)]


@pytest.mark.parametrize("language", LANGUAGES)
def test_the_words_of_a_made_up_text_are_found(language):
    tokenizer = Word2VecTokenizer.from_words().with_learnt_words(discover_words(texts(language, 600), 5))
    assert [word for word in LANGUAGES[language] if tokenizer.word_splitter()(word) != [word]] == []


@pytest.fixture(scope="module", params=["word2vec", "glove"])
def vectors(request, tmp_path_factory):
    return hf_pretrain.pretrain(
        request.param, texts("Chinese"), tmp_path_factory.mktemp("zh"), size="tiny", set={"max_steps": 2}
    )


def test_they_live_in_tokenizer_json_and_fall_back_to_characters(vectors):
    tokens = Tokenizer.from_file(str(vectors / "tokenizer.json")).encode("WiFi好吃啡咖龘 wifis").tokens
    assert tokens == ["wifi", "好吃", "啡", "咖", "<unk>", "<unk>"]
    assert len(hf_pretrain.nearest(vectors, "好吃", count=3)["好吃"]) == 3


def test_a_word_that_was_not_learnt_is_the_mean_of_its_parts(vectors, caplog):
    read = hf_pretrain.WordVectors.from_pretrained(vectors)
    assert [word for word, _ in read.nearest("咖啡味道")] == [word for word, _ in read.nearest(["咖啡", "味道"])]
    assert "was not learnt as one word" in caplog.text


def test_a_suffix_joins_the_word_that_it_mostly_follows():
    rng, words = random.Random(0), [*LANGUAGES["Chinese"], "服务", "服务", "服务员"]
    assert {"服务", "服务员"} <= set(discover_words(("".join(rng.choices(words, k=8)) for _ in range(300)), 5))


def test_a_classifier_keeps_them_and_a_tagger_reads_characters(vectors, tmp_path):
    rows = [{"text": text, "label": str("好吃" in text)} for text in texts("Chinese", 80)]
    classifier = hf_pretrain.train(vectors, rows[:60], tmp_path / "classifier", size="tiny")
    assert AutoTokenizer.from_pretrained(classifier).tokenize("咖啡好吃") == ["咖啡", "好吃"]
    assert hf_pretrain.evaluate(classifier, rows[60:])["accuracy"] >= 0.9
    tagged = [{"tokens": list("咖啡好吃"), "tags": ["B-X", "I-X", "O", "O"]}] * 4
    tagger = hf_pretrain.train(vectors, tagged, tmp_path / "tagger", task="tagging", set={"max_steps": 1})
    assert hf_pretrain.predict(tagger, texts=["咖啡好吃"])[0]["tokens"] == list("咖啡好吃")


def test_split_chinese_gives_characters_and_the_error_says_so(tmp_path):
    hf_pretrain.pretrain(
        "word2vec", texts("Chinese"), tmp_path, size="tiny", set={"split_chinese": True, "max_steps": 1}
    )
    with pytest.raises(InputError, match=r"reads '好吃' as \['好', '吃'\]"):
        hf_pretrain.nearest(tmp_path, "好吃")


def test_a_word_that_the_vocabulary_has_no_room_for_is_not_kept_whole(tmp_path):
    settings = {"max_vocab_size": 12, "max_steps": 0, "phrases": [0.1]}
    tokenizer = AutoTokenizer.from_pretrained(
        hf_pretrain.pretrain("word2vec", texts("Chinese"), tmp_path, set=settings)
    )
    found = {word for text in texts("Chinese") for word in tokenizer.word_splitter()(text) if len(word) > 1} - {"wifi"}
    assert found and found <= set(tokenizer.words) and not any("_" in word for word in tokenizer.words)


UNITS = [*"好吃味道天a1 ，'\u0301\U00020000", "ดี", "มา", "ก", "เว", "が", "カ", "ー"]


@given(st.lists(st.sampled_from(UNITS), max_size=12).map("".join))
def test_without_any_word_the_units_are_the_usual_ones(text):
    usual = Word2VecTokenizer.from_words()
    assert usual.with_learnt_words([]).word_splitter()(text) == usual.word_splitter()(text)


@given(st.sets(st.text([chr(0x4E00 + n) for n in range(25)], min_size=2, max_size=4), max_size=80), st.randoms())
def test_the_longest_word_is_taken(words, rng):
    text = "".join(rng.choice([*sorted(words), "一", "丁"]) for _ in range(6))
    found, expected = Word2VecTokenizer.from_words().with_learnt_words(words).word_splitter()(text), []
    while text:
        expected.append(max((word for word in words if text.startswith(word)), key=len, default=text[0]))
        text = text.removeprefix(expected[-1])
    assert found == expected
