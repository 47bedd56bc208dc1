"""The base of the tokenizers that spell out every word, known or not."""

import unicodedata
from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar

from transformers import BatchEncoding, PreTrainedConfig

from .characters import SENTENCE_END, framed, spell
from .tokenization_base import WordTokenizer, encodable


def _stand_ins(words: Any) -> Any:
    """Words that the backend will neither split nor drop, of the same lengths so that offsets hold."""
    if isinstance(words, str):
        return "x" * max(len(words), 1)
    return words if words is None else type(words)(map(_stand_ins, words))


def composed_slice(text: str, start: int, end: int) -> str:
    """A letter that the normalizer has composed has the offsets of its first part alone."""

    def length(stop: int) -> int:
        return len(unicodedata.normalize("NFC", text[start:stop]))

    while not text.isascii() and end < len(text) and length(end + 1) == length(end):
        end += 1
    return text[start:end]


class SpellingTokenizer(WordTokenizer):
    """Gives `char_ids` (words, max_characters) beside `input_ids`.

    With `is_split_into_words=True`, each word given is exactly one token.
    """

    model_input_names = ["input_ids", "char_ids", "attention_mask"]
    opens_texts = False
    # Whether the characters are those of the text itself, whatever the normalizer does for the embedding matrix.
    spells_original: ClassVar[bool] = False

    @property
    def max_characters(self) -> int:
        return self.init_kwargs.get("max_characters", 50)

    @max_characters.setter
    def max_characters(self, value: int) -> None:
        self.init_kwargs["max_characters"] = value

    def match(self, config: PreTrainedConfig) -> None:
        self.max_characters = config.max_characters

    def table_key(self, word: str) -> str:
        return "".join(self.backend_tokenizer.normalizer.normalize_str(word).split(" "))

    def look_up(self, words: Sequence[str]) -> list[Sequence[int]]:
        return super().look_up(list(map(self.table_key, words)))

    @cached_property
    def composes(self) -> bool:
        return self.table_key("e\u0301") == "é"

    def spell(self, words: list[str]) -> list[list[int]]:
        width, words = (
            self.max_characters,
            [unicodedata.normalize("NFC", word) for word in words] if self.composes else words,
        )
        return [list(spell(word, width)) for word in words]

    def _slice(self, text: str, start: int, end: int) -> str:
        return composed_slice(text, start, end) if self.composes else text[start:end]

    def _encode_plus(self, text: Any, text_pair: Any = None, **kwargs: Any) -> Any:
        text, text_pair, tensors = encodable(text), encodable(text_pair), kwargs.pop("return_tensors", None)
        is_split = kwargs.get("is_split_into_words", False)
        is_batch = bool(text) and not isinstance(text[0], str) if is_split else not isinstance(text, str)
        texts, pairs = (text, text_pair) if is_batch else ([text], text_pair and [text_pair])
        batch = super()._encode_plus(
            *((_stand_ins(texts), _stand_ins(pairs)) if is_split else (texts, pairs)), **kwargs
        )
        # A row's first and second text. Without `text_pair`, a row may itself be a pair.
        rows = (
            list(zip(texts, pairs, strict=True))
            if pairs
            else [row if row and not isinstance(row[0] if is_split else row, str) else (row,) for row in texts]
        )
        batch["char_ids"] = []
        for index, encoding in enumerate(batch.encodings):
            parts = rows[batch["overflow_to_sample_mapping"][index] if "overflow_to_sample_mapping" in batch else index]
            spans = zip(
                encoding.sequence_ids, encoding.word_ids, encoding.offsets, encoding.attention_mask, strict=True
            )
            words = {
                position: parts[part or 0][word] if is_split else self._slice(parts[part or 0], start, end)
                for position, (part, word, (start, end), real) in enumerate(spans)
                if real and word is not None
            }
            keys = [self.table_key(word) for word in words.values()]
            spelt = dict(zip(words, self.spell(list(words.values()) if self.spells_original else keys), strict=True))
            # What is real and no word is the boundary of a pair.
            others = ([0] * self.max_characters, framed([SENTENCE_END], self.max_characters))
            batch["char_ids"].append([spelt.get(at) or others[real] for at, real in enumerate(encoding.attention_mask)])
            for position, key in zip(words, keys, strict=True) if is_split else ():
                batch["input_ids"][index][position] = self.convert_tokens_to_ids(key)
        if not is_batch and tensors is None and not kwargs.get("return_overflowing_tokens"):
            return BatchEncoding({name: values[0] for name, values in batch.items()}, batch.encodings)
        return BatchEncoding(batch.data, batch.encodings, tensor_type=tensors)
