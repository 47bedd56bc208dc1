"""ELMo's tokenizer, which spells out every word, known or not."""

import warnings
from collections.abc import Iterable
from typing import Self

from ...base.scripts import VISIBLE
from ...base.spelling import SpellingTokenizer

_MARKS_PER_WORD = 2  # Its start and its end.
_MAX_BYTES_PER_CHARACTER = 4


class ElmoTokenizer(SpellingTokenizer):
    """This tokenizer gives `char_ids` for the biLM, and `input_ids` for its softmax or a task's embedding matrix.

    The model adds the sentence markers.
    """

    named_tokens = SpellingTokenizer.named_tokens | {"bos_token": "<S>", "eos_token": "</S>"}

    @classmethod
    def from_words(cls, words: Iterable[str] = (), *, lowercase: bool = False, split_chinese: bool = True) -> Self:
        return super().from_words(words, lowercase=lowercase, split_chinese=split_chinese)

    @classmethod
    def for_imported_weights(cls) -> Self:
        """Return a tokenizer that splits at white space alone, as the original tools do."""
        rules = [cls._basic_normalizer(lowercase=False, split_chinese=False)]
        return cls._build(list(cls.named_tokens.values()), rules, f"{VISIBLE}+", spans_whitespace=True)

    def spell(self, words: list[str]) -> list[list[int]]:
        """Return each word's character ids, with a warning if a word is too long for them."""
        room = self.max_characters - _MARKS_PER_WORD
        if any(len(word) * _MAX_BYTES_PER_CHARACTER > room and len(word.encode()) > room for word in words):
            # Python shows this once, since the message does not vary.
            warnings.warn(
                f"ELMo reads only the first {room} UTF-8 bytes of a word, and some words are longer. "
                "If this is text without spaces, such as Chinese, segment it first.",
                stacklevel=1,
            )
        return super().spell(words)
