"""The base of the tokenizers that spell out every word, known or not."""

import unicodedata
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from tokenizers import Encoding
from transformers import PreTrainedConfig

from .characters import SENTENCE_END, framed, spell
from .tagging_tokenizer import as_requested, encodable, is_batch_of_texts
from .tokenization_base import WordTokenizer

_DEFAULT_MAX_CHARACTERS = 50


def _stand_ins(words: Any) -> Any:
    """Return words that the backend will neither split nor drop, of the same lengths so that offsets hold."""
    if words is None:
        return None
    if isinstance(words, str):
        return "x" * max(len(words), 1)
    return type(words)(map(_stand_ins, words))


def composed_slice(text: str, start: int, end: int) -> str:
    """Return `text[start:end]` with all of its last letter, since a composed letter has its first part's offsets."""

    def composed_length(stop: int) -> int:
        return len(unicodedata.normalize("NFC", text[start:stop]))

    while not text.isascii() and end < len(text) and composed_length(end + 1) == composed_length(end):
        end += 1
    return text[start:end]


def segments_of(texts: Any, pairs: Any, is_split: bool) -> list[Sequence[Any]]:
    """Return each example's first text and any second one. Without `pairs`, an example may itself be a pair."""
    if pairs:
        return list(zip(texts, pairs, strict=True))
    segments = []
    for example in texts:
        if example and is_batch_of_texts(example, is_split):
            segments.append(example)
        else:
            segments.append((example,))
    return segments


class SpellingTokenizer(WordTokenizer):
    """A tokenizer that gives `char_ids` (words, max_characters) beside `input_ids`.

    With `is_split_into_words=True`, each word given is exactly one token.
    """

    model_input_names = ["input_ids", "char_ids", "attention_mask"]
    opens_texts = False

    @property
    def spells_original(self) -> bool:
        """Return whether the characters are the text's own, whatever the normalizer does for the embedding matrix."""
        return self.init_kwargs.get("spells_original", False)

    @property
    def max_characters(self) -> int:
        return self.init_kwargs.get("max_characters", _DEFAULT_MAX_CHARACTERS)

    @max_characters.setter
    def max_characters(self, value: int) -> None:
        self.init_kwargs["max_characters"] = value

    def match(self, config: PreTrainedConfig) -> None:
        self.max_characters = config.max_characters

    def _row_width(self, name: str) -> int | None:
        if name == "char_ids":
            return self.max_characters
        return super()._row_width(name)

    def table_key(self, word: str) -> str:
        """Return a word as the vocabulary would hold it: normalized, without the spaces that normalizing adds."""
        return self.backend_tokenizer.normalizer.normalize_str(word).replace(" ", "")

    def look_up(self, words: Sequence[str]) -> list[Sequence[int]]:
        return super().look_up(list(map(self.table_key, words)))

    @cached_property
    def composes(self) -> bool:
        """Return whether the normalizer joins a letter and its accent into one character."""
        return self.table_key("e\u0301") == "é"

    def spell(self, words: list[str]) -> list[list[int]]:
        """Return the character ids of each word, (words, max_characters)."""
        width = self.max_characters
        if self.composes:
            words = [unicodedata.normalize("NFC", word) for word in words]
        return [list(spell(word, width)) for word in words]

    def _written_words(self, encoding: Encoding, segments: Sequence[Any], is_split: bool) -> dict[int, str]:
        """Return each word as the text has it, by the position of its token."""
        words = {}
        tokens = zip(encoding.sequence_ids, encoding.word_ids, encoding.offsets, encoding.attention_mask, strict=True)
        for position, (sequence_id, word_id, (start, end), is_real) in enumerate(tokens):
            if not is_real or word_id is None:
                continue
            segment = segments[sequence_id or 0]
            if is_split:
                words[position] = segment[word_id]
            elif self.composes:
                words[position] = composed_slice(segment, start, end)
            else:
                words[position] = segment[start:end]
        return words

    def _char_ids(self, attention_mask: list[int], words: dict[int, str]) -> list[list[int]]:
        """Return a row of character ids for each token, given the words by their positions."""
        spellings = dict(zip(words, self.spell(list(words.values())), strict=True))
        padding = [0] * self.max_characters
        pair_boundary = framed([SENTENCE_END], self.max_characters)
        rows = []
        for position, is_real in enumerate(attention_mask):
            if position in spellings:
                rows.append(spellings[position])
            elif is_real:
                rows.append(pair_boundary)
            else:
                rows.append(padding)
        return rows

    def _encode_plus(self, text: Any, text_pair: Any = None, **kwargs: Any) -> Any:
        tensor_type = kwargs.pop("return_tensors", None)
        is_split = kwargs.get("is_split_into_words", False)
        texts = encodable(text)
        pairs = encodable(text_pair)
        is_batch = is_batch_of_texts(texts, is_split)
        if not is_batch:
            texts = [texts]
            if pairs:
                pairs = [pairs]
        if is_split:
            batch = super()._encode_plus(_stand_ins(texts), _stand_ins(pairs), **kwargs)
        else:
            batch = super()._encode_plus(texts, pairs, **kwargs)

        segments = segments_of(texts, pairs, is_split)
        # A text that overflows has several rows.
        example_of_row = batch.get("overflow_to_sample_mapping", range(len(batch.encodings)))
        batch["char_ids"] = []
        for row, encoding in enumerate(batch.encodings):
            words = self._written_words(encoding, segments[example_of_row[row]], is_split)
            keys = {position: self.table_key(word) for position, word in words.items()}
            words_to_spell = words if self.spells_original else keys
            batch["char_ids"].append(self._char_ids(encoding.attention_mask, words_to_spell))
            if is_split:  # The backend saw only the stand-ins.
                for position, key in keys.items():
                    batch["input_ids"][row][position] = self.convert_tokens_to_ids(key)
        return as_requested(batch, is_batch, tensor_type, kwargs.get("return_overflowing_tokens", False))
