"""Tokenized texts that know their words, so that whole words can be cut out or masked."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
from transformers import PreTrainedTokenizerBase

from ...base.tagging_tokenizer import encodable
from ..unlabelled_batches import Row, text_or_words

NO_WORD = -1  # The word of a special token.
_UNUSED_POSITIONS = 2  # RoBERTa and its kin count positions from 2.


@dataclass(frozen=True)
class Passage:
    """This is one text, or a pair.

    Attributes:
        inputs: The tokenizer's outputs, each with an entry for every token, and without padding.
        words: For each token, the number of its word. A word keeps its number when others are cut out.
    """

    inputs: dict[str, list[Any]]
    words: list[int]

    def __len__(self) -> int:
        return len(self.words)

    def word_starts(self) -> list[int]:
        """Return the position of each word's first token."""
        neighbours = zip([NO_WORD, *self.words], self.words, strict=False)
        return [position for position, (before, word) in enumerate(neighbours) if word not in (NO_WORD, before)]

    def segments(self) -> Iterator[list[int]]:
        """Yield the words of each stretch between special tokens. A pair has two."""
        for is_special, words in groupby(self.words, key=lambda word: word == NO_WORD):
            if not is_special:
                yield list(dict.fromkeys(words))

    def with_only(self, words: Collection[int]) -> "Passage":
        """Return the passage without its other words. The special tokens stay."""
        return self._at([position for position, word in enumerate(self.words) if word == NO_WORD or word in words])

    def with_masked(self, words: Collection[int], mask_id: int) -> "Passage":
        """Return the passage with `mask_id` in place of each token of these words."""
        tokens = zip(self.inputs["input_ids"], self.words, strict=True)
        ids = [mask_id if word in words else token for token, word in tokens]
        return Passage(self.inputs | {"input_ids": ids}, self.words)

    def within(self, most_tokens: int) -> "Passage":
        """Return the passage with as many of its first tokens as fit beside the special ones."""
        ordinary = [position for position, word in enumerate(self.words) if word != NO_WORD]
        room = most_tokens - (len(self) - len(ordinary))
        dropped = set(ordinary[room:])
        return self._at([position for position in range(len(self)) if position not in dropped])

    def renumbered(self) -> "Passage":
        """Return the passage with its words numbered from 0, without gaps."""
        numbers = {self.words[start]: number for number, start in enumerate(self.word_starts())}
        return Passage(self.inputs, [numbers.get(word, NO_WORD) for word in self.words])

    def _at(self, positions: list[int]) -> "Passage":
        inputs = {name: [values[position] for position in positions] for name, values in self.inputs.items()}
        return Passage(inputs, [self.words[position] for position in positions])


def unpadded(inputs: Mapping[str, Any], names: Sequence[str]) -> dict[str, list[Any]]:
    """Return those of a tokenized row's columns that have these names, as lists without their padding."""
    is_token = np.asarray(inputs.get("attention_mask", [True] * len(inputs["input_ids"])), bool)
    return {name: np.asarray(inputs[name])[is_token].tolist() for name in names if name in inputs}


def numbered(is_special: Sequence[bool], starts_word: Sequence[bool]) -> list[int]:
    """Return `Passage.words`. A token after a special one always starts a word."""
    words = []
    number = NO_WORD
    follows_special = True
    for special, starts in zip(is_special, starts_word, strict=True):
        if not special and (starts or follows_special):
            number += 1
        words.append(NO_WORD if special else number)
        follows_special = special
    return words


class PassageMaker:
    """This turns rows into passages that a model can read.

    Args:
        tokenizer: The model's.
        positions: The number of positions that the model has, if it is limited.
    """

    def __init__(self, tokenizer: PreTrainedTokenizerBase, positions: int | None) -> None:
        self._tokenizer = tokenizer
        self._special_ids = set(tokenizer.all_special_ids) - {tokenizer.unk_token_id}
        self._most_tokens = tokenizer.model_max_length
        if positions is not None and positions > _UNUSED_POSITIONS:
            self._most_tokens = min(self._most_tokens, positions - _UNUSED_POSITIONS)

    def inputs_of(self, row: Mapping[str, Any]) -> dict[str, list[Any]]:
        """Return what the model reads of a tokenized row."""
        return unpadded(row, [name for name in self._tokenizer.model_input_names if name != "attention_mask"])

    def are_special(self, ids: list[int]) -> list[bool]:
        return [token in self._special_ids for token in ids]

    def of_tokens(self, row: Mapping[str, Any]) -> Passage:
        """Return a tokenized row as a passage in which each token is a word."""
        inputs = self.inputs_of(row)
        ids = inputs["input_ids"]
        return Passage(inputs, numbered(self.are_special(ids), [True] * len(ids)))

    def of_row(self, row: Row, most_tokens_in_word: int | None) -> Passage:
        """Return a raw row as a passage. A longer word than `most_tokens_in_word` counts as several."""
        if isinstance(row, Mapping) and "input_ids" in row:
            inputs = self.inputs_of(row)
            starts_word = self._starts_by_spelling(inputs["input_ids"])
        else:
            inputs, starts_word = self._tokenized(row)
        if most_tokens_in_word is not None:
            starts_word = _with_long_words_split(starts_word, most_tokens_in_word)
        return Passage(inputs, numbered(self.are_special(inputs["input_ids"]), starts_word))

    def window(self, passage: Passage, most_words: int, rng: np.random.Generator) -> Passage:
        """Return a random stretch of at most `most_words` of each text, which also fits the model."""
        kept: set[int] = set()
        for words in passage.segments():
            start = rng.integers(max(len(words) - most_words, 0) + 1)
            kept.update(words[start : start + most_words])
        return passage.with_only(kept).within(self._most_tokens).renumbered()

    def _tokenized(self, row: Row) -> tuple[dict[str, list[Any]], list[bool]]:
        """Return the inputs of a text, of a list of words or of a pair, and whether each token starts a word."""
        texts = [row]
        if isinstance(row, Mapping):
            texts = [text_or_words(row)]
            if row.get("text_pair") is not None:
                texts.append(row["text_pair"])
        is_split = not isinstance(texts[0], str)
        batch = self._tokenizer(*([encodable(text)] for text in texts), is_split_into_words=is_split, verbose=False)
        inputs = self.inputs_of({name: rows[0] for name, rows in batch.items()})
        if not batch.is_fast:
            return inputs, self._starts_by_spelling(inputs["input_ids"])
        word_ids = batch.word_ids(0)
        return inputs, [word != before for before, word in zip([None, *word_ids], word_ids, strict=False)]

    def _starts_by_spelling(self, ids: list[int]) -> list[bool]:
        """Return whether each token starts a word. It goes on with one if its letters join those of the one before."""
        tokens = self._tokenizer.convert_ids_to_tokens(ids)
        starts = [True] * len(tokens)
        for position in range(1, len(tokens)):
            before = self._tokenizer.convert_tokens_to_string(tokens[position - 1 : position]).strip()
            both = self._tokenizer.convert_tokens_to_string(tokens[position - 1 : position + 1]).strip()
            joint = both[len(before) - 1 : len(before) + 1]
            joins_letters = len(both) > len(before) and joint.isalnum()
            follows_space = not before  # A space that is a token by itself has started the word.
            starts[position] = not (joins_letters or follows_space)
        return starts


def _with_long_words_split(starts_word: list[bool], most_tokens: int) -> list[bool]:
    """Return the starts with one more wherever a word has had `most_tokens`. Thai has no spaces to cut at."""
    starts = []
    length = 0
    for is_start in starts_word:
        length = 1 if is_start or length == most_tokens else length + 1
        starts.append(length == 1)
    return starts
