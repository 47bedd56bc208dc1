"""What makes a tokenizer a tagger's: it splits raw text into words first, and describes each one's spelling."""

import re
from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar

from transformers import BatchEncoding, TokenizersBackend

from ..layers.feature_table import COLUMNS
from .word_features import word_features
from .words import WordSplitter, located, word_offsets

_SURROGATE = re.compile("[\ud800-\udfff]")
_NO_WORD, _LATER_TOKEN = [0] * COLUMNS, [-1] * COLUMNS


def encodable(text: Any) -> Any:
    """Text, or nested lists of it, with U+FFFD for lone surrogates, which UTF-8 cannot hold. Offsets stay valid."""
    if isinstance(text, str):
        return text if text.isascii() else _SURROGATE.sub("\ufffd", text)
    return type(text)(map(encodable, text)) if isinstance(text, list | tuple) else text


def visible_word(word: str, normalize: Callable[[str], str]) -> str:
    """A word that the normalizer erases would get no token, and so no tag."""
    kept = word if word.isascii() and word.isprintable() else normalize(word)
    return word if kept.strip() else "?" * max(len(word), 1)


def token_features(words: list[str], word_ids: list[int | None]) -> list[list[int]]:
    """`word_features`, for the tokens whose words are `word_ids`."""
    return [
        _NO_WORD if word is None else _LATER_TOKEN if word == previous else list(word_features(words[word]))
        for previous, word in zip([None, *word_ids], word_ids, strict=False)
    ]


class TaggingTokenizer(TokenizersBackend):
    """With a `word_rule`, it also gives `word_features` (tokens, columns), so a pipeline tags the words that we would.

    The rule is `tokenizer`, or `spans` for the words that spans of characters were turned into.
    """

    # Whether its pre-tokenizer's pieces are the words.
    reads_words: ClassVar[bool] = False
    model_input_names: list[str]

    @property
    def word_rule(self) -> str | None:
        return self.init_kwargs.get("word_rule")

    def set_word_rule(self, rule: str | None) -> None:
        names = [name for name in self.model_input_names if name != "word_features"] + ["word_features"] * bool(rule)
        if rule or self.word_rule:
            self.model_input_names = names
            self.init_kwargs |= {"word_rule": rule, "model_input_names": names}

    @cached_property
    def _split(self) -> Callable[[str], list[str]]:
        return WordSplitter(self, self.reads_words)

    def _offsets(self, text: str) -> list[tuple[int, int]]:
        return word_offsets(text) if self.word_rule == "spans" else located(text, self._split(text))

    def __call__(self, text: Any = None, text_pair: Any = None, *args: Any, **kwargs: Any) -> BatchEncoding:
        if not self.word_rule or text is None or text_pair is not None or args:
            return super().__call__(text, text_pair, *args, **kwargs)
        is_split, tensors = kwargs.pop("is_split_into_words", False), kwargs.pop("return_tensors", None)
        is_batch = bool(text) and not isinstance(text[0], str) if is_split else not isinstance(text, str)
        rows = encodable(list(text) if is_batch else [text])
        offsets = [[(0, len(word)) for word in row] if is_split else self._offsets(row) for row in rows]
        if not is_split:
            rows = [[row[start:end] for start, end in spans] for row, spans in zip(rows, offsets, strict=True)]
        normalizer = self.backend_tokenizer.normalizer
        normalize = str if normalizer is None else normalizer.normalize_str
        shown = [[visible_word(word, normalize) for word in row] for row in rows]
        batch = super().__call__(shown, is_split_into_words=True, **kwargs)
        batch["word_features"] = []
        for index, row in enumerate(batch.get("overflow_to_sample_mapping", range(len(rows)))):
            batch["word_features"].append(token_features(rows[row], words := batch.word_ids(index)))
            if "offset_mapping" in batch:
                batch["offset_mapping"][index] = _in_text(batch["offset_mapping"][index], words, offsets[row])
        if not is_batch and tensors is None and not kwargs.get("return_overflowing_tokens"):
            return BatchEncoding({name: values[0] for name, values in batch.items()}, batch.encodings)
        return BatchEncoding(batch.data, batch.encodings, tensor_type=tensors)

    def _pad(self, encoded_inputs: Any, *args: Any, **kwargs: Any) -> Any:
        """Also pads the inputs that have a row for each token."""
        padded = super()._pad(encoded_inputs, *args, **kwargs)
        is_left = (kwargs.get("padding_side") or self.padding_side) == "left"
        for name in padded.keys() & {"char_ids", "word_features"}:
            rows, width = list(padded[name]), COLUMNS if name == "word_features" else self.max_characters
            filler = [[0] * width] * (len(padded["input_ids"]) - len(rows))
            padded[name] = filler + rows if is_left else rows + filler
        return padded


def _in_text(
    inside: list[tuple[int, int]], words: list[int | None], offsets: list[tuple[int, int]]
) -> list[tuple[int, int]]:
    """From each token's offsets in its word. A word's tokens cover all of it, whatever the normalizer took out."""
    result = list(inside)
    for place, (before, word, after) in enumerate(zip([None, *words], words, [*words[1:], None], strict=False)):
        if word is not None:
            (start, end), (first, last) = offsets[word], inside[place]
            result[place] = (start + first * (word == before), start + last if word == after else end)
    return result
