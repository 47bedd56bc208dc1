"""What makes a tokenizer a tagger's: it splits raw text into words first, and describes each one's spelling."""

import re
from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar

from transformers import BatchEncoding, TokenizersBackend

from ..layers.feature_table import COLUMNS
from .word_features import word_features
from .words import WordSplitter, located, word_offsets

Offsets = list[tuple[int, int]]

_SURROGATE = re.compile("[\ud800-\udfff]")
# The features of a token that belongs to no word, and of one that is not its word's first.
_NO_WORD = [0] * COLUMNS
_LATER_TOKEN = [-1] * COLUMNS


def encodable(text: Any) -> Any:
    """Return text, or nested lists of it, with U+FFFD for lone surrogates, which UTF-8 cannot hold. Offsets hold."""
    if isinstance(text, str):
        if text.isascii():
            return text
        return _SURROGATE.sub("\ufffd", text)
    if isinstance(text, list | tuple):
        return type(text)(map(encodable, text))
    return text


def visible_word(word: str, normalize: Callable[[str], str]) -> str:
    """Return the word, or question marks if the normalizer would erase it, so that it gets a token and a tag."""
    normalized = word
    if not (word.isascii() and word.isprintable()):
        normalized = normalize(word)
    if normalized.strip():
        return word
    return "?" * max(len(word), 1)


def token_features(words: list[str], word_ids: list[int | None]) -> list[list[int]]:
    """Return a row of `word_features` for each token, given the index of each token's word."""
    rows = []
    previous_id = None
    for word_id in word_ids:
        if word_id is None:
            rows.append(_NO_WORD)
        elif word_id == previous_id:
            rows.append(_LATER_TOKEN)
        else:
            rows.append(list(word_features(words[word_id])))
        previous_id = word_id
    return rows


def is_batch_of_texts(text: Any, is_split_into_words: bool) -> bool:
    """Return whether a tokenizer's argument holds several texts, and not one text or its words."""
    if is_split_into_words:
        return bool(text) and not isinstance(text[0], str)
    return not isinstance(text, str)


def _is_batch_of_pairs(text: Any, is_split_into_words: bool) -> bool:
    """Return whether a tokenizer's first argument holds pairs of texts, as in `[(first, second), ...]`."""
    if not isinstance(text, list | tuple) or not text:
        return False
    example = text[0]
    if not isinstance(example, list | tuple) or len(example) != 2:
        return False
    # Two strings may also be the words of one text.
    return not (is_split_into_words and isinstance(example[0], str))


def as_requested(batch: BatchEncoding, is_batch: bool, tensor_type: str | None, has_overflow: bool) -> BatchEncoding:
    """Return a batch of lists in the form that transformers would give: as tensors, as lists, or as one row."""
    if is_batch or tensor_type is not None or has_overflow:
        return BatchEncoding(batch.data, batch.encodings, tensor_type=tensor_type)
    only_row = {name: rows[0] for name, rows in batch.items()}
    return BatchEncoding(only_row, batch.encodings)


def _offsets_in_text(offsets_in_words: Offsets, word_ids: list[int | None], spans_of_words: Offsets) -> Offsets:
    """Return each token's offsets in the text. A word's tokens cover all of it, whatever the normalizer took out."""
    offsets = list(offsets_in_words)
    neighbours = zip([None, *word_ids], word_ids, [*word_ids[1:], None], strict=False)
    for position, (previous_id, word_id, next_id) in enumerate(neighbours):
        if word_id is None:
            continue
        word_start, word_end = spans_of_words[word_id]
        token_start, token_end = offsets_in_words[position]
        start = word_start
        if word_id == previous_id:
            start = word_start + token_start
        end = word_end
        if word_id == next_id:
            end = word_start + token_end
        offsets[position] = (start, end)
    return offsets


class TaggingTokenizer(TokenizersBackend):
    """A tokenizer that, with a `word_rule`, also gives `word_features` (tokens, columns).

    A pipeline then tags the words that we would. The rule is `tokenizer`, or `spans` for the words that spans of
    characters were turned into.
    """

    # Whether its pre-tokenizer's pieces are the words.
    reads_words: ClassVar[bool] = False
    model_input_names: list[str]

    @property
    def word_rule(self) -> str | None:
        return self.init_kwargs.get("word_rule")

    def set_word_rule(self, rule: str | None) -> None:
        """Split raw text by `rule` and give `word_features` from now on. None turns both off."""
        if not rule and not self.word_rule:
            return
        names = [name for name in self.model_input_names if name != "word_features"]
        if rule:
            names.append("word_features")
        self.model_input_names = names
        self.init_kwargs |= {"word_rule": rule, "model_input_names": names}

    @cached_property
    def _split(self) -> Callable[[str], list[str]]:
        return WordSplitter(self, self.reads_words)

    def _words_with_offsets(self, text: Any, is_split: bool) -> tuple[list[str], Offsets]:
        """Return a text's words and where each is. The offsets of words that came split start at 0."""
        if is_split:
            return text, [(0, len(word)) for word in text]
        if self.word_rule == "spans":
            offsets = word_offsets(text)
        else:
            offsets = located(text, self._split(text))
        return [text[start:end] for start, end in offsets], offsets

    def _visible_words(self, sentences: list[list[str]]) -> list[list[str]]:
        normalizer = self.backend_tokenizer.normalizer
        normalize = str if normalizer is None else normalizer.normalize_str
        return [[visible_word(word, normalize) for word in words] for words in sentences]

    def __call__(self, text: Any = None, text_pair: Any = None, *args: Any, **kwargs: Any) -> BatchEncoding:
        is_split = kwargs.get("is_split_into_words", False)
        has_pairs = text_pair is not None or _is_batch_of_pairs(text, is_split)
        if not self.word_rule or text is None or has_pairs or args:
            return super().__call__(text, text_pair, *args, **kwargs)
        kwargs.pop("is_split_into_words", None)
        tensor_type = kwargs.pop("return_tensors", None)
        is_batch = is_batch_of_texts(text, is_split)
        texts = list(text) if is_batch else [text]

        sentences = []
        spans_of_words = []
        for one_text in encodable(texts):
            words, offsets = self._words_with_offsets(one_text, is_split)
            sentences.append(words)
            spans_of_words.append(offsets)
        batch = super().__call__(self._visible_words(sentences), is_split_into_words=True, **kwargs)

        batch["word_features"] = []
        # A text that overflows has several rows.
        sentence_of_row = batch.get("overflow_to_sample_mapping", range(len(sentences)))
        for row, sentence in enumerate(sentence_of_row):
            word_ids = batch.word_ids(row)
            batch["word_features"].append(token_features(sentences[sentence], word_ids))
            if "offset_mapping" in batch:
                offsets_in_words = batch["offset_mapping"][row]
                batch["offset_mapping"][row] = _offsets_in_text(offsets_in_words, word_ids, spans_of_words[sentence])
        return as_requested(batch, is_batch, tensor_type, kwargs.get("return_overflowing_tokens", False))

    def _row_width(self, name: str) -> int | None:
        """Return the length of each token's row in the input with this name, or None if that input has no rows."""
        return COLUMNS if name == "word_features" else None

    def _pad(self, encoded_inputs: Any, *args: Any, **kwargs: Any) -> Any:
        """Pad as usual, and also the inputs that have a row for each token."""
        padded = super()._pad(encoded_inputs, *args, **kwargs)
        padding_side = kwargs.get("padding_side") or self.padding_side
        for name in padded:
            width = self._row_width(name)
            if width is None:
                continue
            rows = list(padded[name])
            filler = [[0] * width] * (len(padded["input_ids"]) - len(rows))
            if padding_side == "left":
                padded[name] = filler + rows
            else:
                padded[name] = rows + filler
        return padded
