"""ELMo's tokenizer, which spells out every word, known or not."""

import warnings
from collections.abc import Iterable
from typing import Self

from tokenizers import Tokenizer, normalizers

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

    def with_lowercase_ids(self) -> Self:
        """Return a copy whose `input_ids` are those of lower-cased words. Its `char_ids` stay as they are."""
        if self.table_key("A") == "a":
            return self
        backend = Tokenizer.from_str(self.backend_tokenizer.to_str())
        backend.normalizer = normalizers.Sequence([*backend.normalizer, normalizers.Lowercase()])
        return self._rebuilt(backend, spells_original=True)

    def for_task(self, task: str) -> Self:
        """Return the tokenizer for a task. A corpus holds normalized words, so pre-training undoes the lower case."""
        if task != "pre-training" or not self.spells_original:
            return super().for_task(task)
        backend = Tokenizer.from_str(self.backend_tokenizer.to_str())
        backend.normalizer = normalizers.Sequence(list(backend.normalizer)[:-1])
        return self._rebuilt(backend, spells_original=False)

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
