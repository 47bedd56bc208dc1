"""A linear classifier on word vectors and n-grams, for which look-ups are faster than a graph."""

from itertools import repeat
from operator import add, mul
from pathlib import Path
from typing import Any

import numpy as np

from .inputs import Tokenized

FEW_LABELS = 16  # For so few numbers, Python is faster than NumPy.


class WordBag:
    """`word_bag.npz` has the centred `vectors`, with a last row for a text of no known word, and the head's `weight`
    and `bias`. Any `scores` have a row for each of those rows and then for each of the `pairs`, whose keys are
    first id * len(vectors) + second id, with -1 for a text's start. A row is the labels' logits, and last its share
    of their squared norm.
    """

    def __init__(self, folder: Path, settings: dict[str, Any]) -> None:
        with np.load(folder / "word_bag.npz") as saved:
            vectors = saved["vectors"] * saved["steps"] if "steps" in saved else saved["vectors"]
            self._weight, self._bias, self._scores = saved["weight"], saved["bias"], saved["scores"]
            self._pair_row = {key: row for row, key in enumerate(saved["pairs"].tolist(), len(vectors))}.get
        self._vectors, self._ones = vectors, np.ones(len(vectors) + len(self._scores), np.float32)
        self._unknown, self._is_cosine = settings["unk_token_id"], settings["word_bag"] == "cosine"

    def __call__(self, encoded: list[Tokenized]) -> list[np.ndarray]:
        return [np.asarray(self.logits(one.ids), np.float32) for one in encoded]

    def logits(self, ids: list[int]) -> np.ndarray | list[float]:
        """Each call into NumPy costs about a microsecond, so there are as few as can be."""
        words, count = set(ids), len(self._vectors)
        words.discard(self._unknown)
        rows = [*words] or [count - 1]
        total = self._ones[: len(rows)].dot(self._vectors.take(rows, 0))
        size = (float(total.dot(total)) ** 0.5 or 1.0) if self._is_cosine else len(rows)
        if not len(self._scores):
            return total.dot(self._weight) / size + self._bias
        rows += filter(None, set(map(self._pair_row, map(add, map(mul, [-1, *ids], repeat(count)), ids))))
        scores = self._ones[: len(rows)].dot(self._scores.take(rows, 0))
        norm = scores.item(-1) ** 0.5 or 1.0
        if len(scores) > FEW_LABELS:
            return total.dot(self._weight) / size + scores[:-1] / norm + self._bias
        parts = zip(total.dot(self._weight).tolist(), scores.tolist(), self._bias.tolist())  # noqa: B905
        return [of_vectors / size + of_ngrams / norm + bias for of_vectors, of_ngrams, bias in parts]
