"""A linear classifier on word vectors and n-grams, for which look-ups are faster than a graph."""

from itertools import repeat
from operator import add, mul
from pathlib import Path
from typing import Any

import numpy as np

from .bulk_bag import TEXT_START_ID, BulkTexts, PairKeys
from .inputs import Tokenized

FEW_LABELS = 16  # For so few numbers, Python is faster than NumPy.


class WordBag:
    """A word bag is a linear classifier on a text's distinct words, and on its pairs of adjacent words.

    It reads these arrays from `word_bag.npz`:

    - `vectors` (words + 1, size) are the centred word vectors. The last row is for a text that has no known word.
      If they are int8, `steps` has the factor for each row.
    - `weight` (size, labels) and `bias` (labels,) turn the pooled vector into logits.
    - `pairs` has the key of each known pair in rising order, which is first id * len(vectors) + second id.
      A text's first word makes a pair with `TEXT_START_ID`.
    - `scores` (n-grams, labels + 1) has a row for each row of `vectors` and then for each pair, or no rows at all.
      A row holds the n-gram's logits, and last its share of the squared norm by which their sum is divided.
    """

    def __init__(self, folder: Path, settings: dict[str, Any]) -> None:
        with np.load(folder / "word_bag.npz") as saved:
            self._vectors = saved["vectors"]
            if "steps" in saved:
                self._vectors = self._vectors * saved["steps"]
            self._weight = saved["weight"]
            self._bias = saved["bias"]
            self._ngram_scores = saved["scores"]
            self._pairs = PairKeys(saved["pairs"])
        self._pair_rows = {key: row for row, key in enumerate(self._pairs.keys.tolist(), start=len(self._vectors))}
        self._ones = np.ones(len(self._vectors) + len(self._ngram_scores), np.float32)
        self._unknown_id = settings["unk_token_id"]
        self._is_cosine = settings["word_bag"] == "cosine"

    def __call__(self, encoded: list[Tokenized]) -> list[np.ndarray]:
        return [np.asarray(self.logits(tokenized.ids), np.float32) for tokenized in encoded]

    def logits_in_bulk(self, texts: BulkTexts) -> np.ndarray:
        """Return (texts, labels): what `logits` gives for each text."""
        n_vectors = len(self._vectors)
        words = texts.distinct(texts.ids != self._unknown_id)
        n_words = words.totals()
        vector_sums = words.sum_rows(self._vectors)
        vector_sums[n_words == 0] = self._vectors[-1]
        divisors = n_words
        if self._is_cosine:
            divisors = np.sqrt(np.einsum("ij,ij->i", vector_sums, vector_sums))
        logits = _divided(vector_sums @ self._weight, divisors) + self._bias
        if len(self._ngram_scores) == 0:
            return logits
        ngram_sums = words.sum_rows(self._ngram_scores)  # (texts, labels + 1)
        if len(self._pairs.keys):
            ngram_sums += texts.known_pairs(self._pairs, n_vectors).sum_rows(self._ngram_scores[n_vectors:])
        return logits + _divided(ngram_sums[:, :-1], np.sqrt(ngram_sums[:, -1]))

    def logits(self, ids: list[int]) -> np.ndarray | list[float]:
        """Return the logits of one text.

        Each call into NumPy costs about a microsecond, so there are as few as can be. Rows are summed by a product
        with ones.
        """
        n_vectors = len(self._vectors)
        known_ids = set(ids)
        known_ids.discard(self._unknown_id)
        rows = list(known_ids)
        if not rows:
            rows = [n_vectors - 1]
        vector_sum = self._ones[: len(rows)].dot(self._vectors.take(rows, 0))
        # The pooled vector is the sum over this divisor: the mean, or a vector of length 1.
        divisor: float = len(rows)
        if self._is_cosine:
            divisor = float(vector_sum.dot(vector_sum)) ** 0.5 or 1.0
        vector_logits = vector_sum.dot(self._weight)
        if len(self._ngram_scores) == 0:
            return vector_logits / divisor + self._bias

        first_id_terms = map(mul, [TEXT_START_ID, *ids], repeat(n_vectors))
        pair_keys = map(add, first_id_terms, ids)
        pair_rows = set(map(self._pair_rows.get, pair_keys))
        rows += filter(None, pair_rows)  # A pair that the model does not know has no row.
        ngram_sum = self._ones[: len(rows)].dot(self._ngram_scores.take(rows, 0))  # (labels + 1,)
        ngram_norm = ngram_sum.item(-1) ** 0.5 or 1.0
        if len(ngram_sum) > FEW_LABELS:
            return vector_logits / divisor + ngram_sum[:-1] / ngram_norm + self._bias
        # `zip` stops before the squared norm.
        terms = zip(vector_logits.tolist(), ngram_sum.tolist(), self._bias.tolist())  # noqa: B905
        return [vector_logit / divisor + ngram_logit / ngram_norm + bias for vector_logit, ngram_logit, bias in terms]


def _divided(rows: np.ndarray, divisors: np.ndarray) -> np.ndarray:
    """Return each row over its divisor, or as it is if that is zero."""
    return rows / np.where(divisors > 0, divisors, 1).astype(np.float32)[:, None]
