"""Nearest neighbours, analogies, and the two standard benchmarks, for any model's embedding matrix."""

import logging
import os
from collections.abc import Iterable
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import PreTrainedModel, TokenizersBackend

from ..base.tokenization_base import WordTokenizer, encodable
from ..data.vocabulary import subword_vectors, word_vectors_of
from ..errors import InputError
from ..hub.loading import load_model
from .word_benchmarks import score_benchmark

logger = logging.getLogger(__name__)

Neighbours = list[tuple[str, float]]

_TOKENS_SHOWN = 8
_LEAST_QUERY_LENGTH = 1e-5  # A shorter sum of unit vectors is zero but for rounding.


class WordVectors:
    """The rows of any model's embedding matrix, with their nearest neighbours, analogies and benchmarks.

    If the model has subwords, a word outside its vocabulary has a vector too.

    Args:
        model: A loaded model that has an embedding matrix.
        tokenizer: The model's tokenizer.

    Attributes:
        words: The vocabulary, without special tokens that were never trained.
        vectors: (words, size), not normalised.

    Examples:
        ```python
        print(hf_pretrain.WordVectors.from_pretrained("vectors").similarity("great", "fine"))
        ```
    """

    def __init__(self, model: PreTrainedModel, tokenizer: TokenizersBackend) -> None:
        self.words, self.vectors = word_vectors_of(model, tokenizer)
        self._rows = {word: row for row, word in enumerate(self.words)}
        self._unit = F.normalize(self.vectors, dim=1)
        self._tokenizer = tokenizer
        self._subword_model = model if getattr(tokenizer, "subwords", None) else None

    @classmethod
    def from_pretrained(cls, model: str | os.PathLike[str]) -> Self:
        """Return the word vectors of a model's folder, or of a model on the Hub."""
        loaded_model, tokenizer = load_model(model, "cpu")
        return cls(loaded_model, tokenizer)

    def __contains__(self, word: str) -> bool:
        return self._find(word) is not None or self._from_subwords(word) is not None

    def __getitem__(self, word: str) -> Tensor:
        vector = self._from_subwords(word)
        if vector is None:
            return self.vectors[self._row(word)]
        return vector

    def _from_subwords(self, word: str) -> Tensor | None:
        """Return the vector that its n-grams give a word outside the vocabulary, or None if they give it none."""
        if self._subword_model is None or self._find(word) is not None or not word.strip():
            return None
        spelling = "_".join(map(self._tokenizer.spelling_of, encodable(word).split()))
        if spelling in self._rows:
            return self.vectors[self._rows[spelling]]
        (vector,) = subword_vectors(self._subword_model, self._tokenizer, [spelling])
        return vector if vector.any() else None

    def covering(self, words: Iterable[str]) -> tuple[list[str], Tensor]:
        """Return `words` and `vectors`, followed by those of these other words that get a vector from subwords."""
        found = {word: self._from_subwords(word) for word in words} if self._subword_model is not None else {}
        others = {word: vector for word, vector in found.items() if vector is not None}
        if not others:
            return self.words, self.vectors
        return [*self.words, *others], torch.cat([self.vectors, torch.stack(list(others.values()))])

    def _find(self, word: str) -> int | None:
        """Return the row of `word`, or None if it has none."""
        if word not in self._rows and isinstance(self._tokenizer, WordTokenizer):
            # "New York" may be `new_york`.
            split_words = self._tokenizer.word_splitter()
            word = "_".join(split_words(word))
        return self._rows.get(word)

    def _row(self, word: str) -> int:
        """Return the row of `word`, or refuse it."""
        row = self._find(word)
        if row is not None:
            return row
        subwords = self._known_subwords(word)
        if subwords:
            raise InputError(
                f"This model reads {word!r} as {subwords[:_TOKENS_SHOWN]}, and has no vector for the whole word. "
                "Query one of those tokens."
            )
        raise InputError(f"{word!r} is not in the vocabulary. Train on text that has it, or lower min_count.")

    def _is_known(self, token: str) -> bool:
        return token in self._rows and token != self._tokenizer.unk_token

    def _known_subwords(self, word: str) -> list[str]:
        """Return the tokens of `word` if they are several and all have vectors, and otherwise none."""
        subwords = self._tokenizer.tokenize(encodable(word))
        if len(subwords) > 1 and all(map(self._is_known, subwords)):
            return subwords
        return []

    @property
    def has_learnt_words(self) -> bool:
        """Return whether the model learnt the words of a script without spaces."""
        return getattr(self._tokenizer, "has_learnt_words", False)

    @property
    def is_lowercase(self) -> bool:
        """Return whether the model lower-cases text."""
        normalizer = self._tokenizer.backend_tokenizer.normalizer
        return normalizer is not None and normalizer.normalize_str("A") == "a"

    def tokens(self, word: str) -> list[str]:
        """Return the tokens that stand for `word` in a query. That is one, but for a Chinese word not learnt whole."""
        if not isinstance(self._tokenizer, WordTokenizer):
            # In byte pairs, a word's token holds the space before it. Without that it is the end of another word.
            for spelling in (f" {word}", word):
                tokens = self._tokenizer.tokenize(encodable(spelling))
                if len(tokens) == 1 and self._is_known(tokens[0]):
                    return tokens
        if self._from_subwords(word) is not None:
            return [word]
        if self.has_learnt_words and word not in self:
            subwords = self._known_subwords(word)
            if subwords:
                logger.warning(
                    f"{word!r} was not learnt as one word, so the mean of {subwords[:_TOKENS_SHOWN]} is used instead."
                )
                return subwords
        return [self.words[self._row(word)]]

    def unit_vector(self, tokens: Iterable[str]) -> Tensor:
        """Return the direction of the tokens' mean, with length 1."""
        vectors = torch.stack([self[token] for token in tokens])
        return F.normalize(F.normalize(vectors, dim=1).sum(0), dim=0)

    def similarity(self, first: str, second: str) -> float:
        """Return the cosine of two words' vectors."""
        return float(self.unit_vector([first]) @ self.unit_vector([second]))

    def nearest(
        self, word: str | Iterable[str] | Iterable[float], count: int = 10, *, subtract: str | Iterable[str] = ()
    ) -> Neighbours:
        """Return the words with the highest cosine to the query. The query's own words are left out.

        Args:
            word: A word, several words, or a vector. Several are added up, each at length 1.
            count: How many to give.
            subtract: Words to take from that sum.
        """
        items = _as_list(word)
        subtracted = [self.tokens(item) for item in _as_list(subtract)]
        are_words = len(items) > 0 and all(isinstance(item, str) for item in items)
        if are_words:
            added = [self.tokens(item) for item in items]
            query = torch.stack([self.unit_vector(tokens) for tokens in added]).sum(0)
        else:
            added = []
            query = F.normalize(self._as_vector(items), dim=0)
        if subtracted:
            query = query - sum(self.unit_vector(tokens) for tokens in subtracted)
            if query.norm() < _LEAST_QUERY_LENGTH:
                raise InputError("The vectors of this query add up to zero, so it has no neighbours.")
        query_rows = {self._find(token) for tokens in added + subtracted for token in tokens}
        return self._closest(query, {row for row in query_rows if row is not None}, count)

    def _as_vector(self, items: list[Any]) -> Tensor:
        """Return `items` as a query, or refuse them."""
        size = self.vectors.shape[1]
        refusal = InputError(f"Give words, or a vector of {size} finite numbers that are not all zero.")
        if len(items) != size or any(isinstance(item, str) for item in items):
            raise refusal
        try:
            vector = torch.tensor([float(item) for item in items])
        except (TypeError, ValueError):
            raise refusal from None
        if not vector.isfinite().all() or not vector.any():
            raise refusal
        return vector

    def _closest(self, query: Tensor, excluded_rows: set[int], count: int) -> Neighbours:
        """Return the `count` words nearest to `query`, with their cosines."""
        if count < 0:
            raise InputError(f"count is {count}; it cannot be negative.")
        cosines = self._unit @ F.normalize(query, dim=0)
        cosines[list(excluded_rows)] = -torch.inf
        best = cosines.topk(min(count, len(cosines) - len(excluded_rows)))
        words = [self.words[row] for row in best.indices.tolist()]
        return list(zip(words, best.values.tolist(), strict=True))

    def analogy(self, a: str, b: str, c: str, count: int = 1) -> Neighbours:
        """Return what is to `c` as `b` is to `a`: the words nearest b - a + c on unit vectors, those three excepted."""
        return self.nearest([b, c], count, subtract=a)

    def benchmark(self, path: str | os.PathLike[str]) -> dict[str, float]:
        """Score a file of analogies (`a b c d` lines) or of similarities (`word word score` lines), as gensim does.

        Case is ignored. Items with an unknown word are left out, and `coverage` is the share that remain.
        """
        return score_benchmark(path, self.words, self._unit)


def _as_list(word_or_items: str | Iterable[Any]) -> list[Any]:
    """Return a list of the items, or of the one word."""
    if isinstance(word_or_items, str):
        return [word_or_items]
    return list(word_or_items)
