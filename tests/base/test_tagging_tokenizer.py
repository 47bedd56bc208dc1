"""A tagger's tokenizer takes every form of input that any other does."""

import pytest
from transformers import AutoTokenizer

FIRSTS = ["The film was great", "dull"]
SECONDS = ["we adored it", "The book was awful"]


@pytest.fixture(params=["word2vec", "elmo"])
def tokenizer(request, saved):
    tokenizer = AutoTokenizer.from_pretrained(saved(request.param))
    tokenizer.set_word_rule("tokenizer")
    return tokenizer


@pytest.mark.parametrize("is_split", [False, True])
def test_a_list_of_pairs_gives_what_two_lists_give(tokenizer, is_split):
    firsts = [text.split() for text in FIRSTS] if is_split else FIRSTS
    seconds = [text.split() for text in SECONDS] if is_split else SECONDS
    pairs = list(zip(firsts, seconds, strict=True))
    options = {"is_split_into_words": is_split, "padding": True}
    assert tokenizer(pairs, **options).data == tokenizer(firsts, seconds, **options).data


def test_a_text_of_two_words_is_not_a_pair(tokenizer):
    batch = tokenizer([["great", "film"]], is_split_into_words=True)
    assert batch.data == tokenizer(["great film"]).data
    assert "word_features" in batch
