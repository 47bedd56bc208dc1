"""A linear classifier on word vectors and n-grams, for which look-ups are faster than a graph."""

from itertools import repeat
from operator import add, mul
from pathlib import Path
from typing import Any

import numpy as np

from .inputs import Tokenized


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
        return [self.logits(one.ids) for one in encoded]

    def logits(self, ids: list[int]) -> np.ndarray:
        """Each call into NumPy costs about a microsecond, so there are as few as can be."""
        words = set(ids)
        words.discard(self._unknown)
        rows = [*words] or [len(self._vectors) - 1]
        total = self._ones[: len(rows)].dot(self._vectors.take(rows, 0))
        logits = total.dot(self._weight)
        logits /= (float(total.dot(total)) ** 0.5 or 1.0) if self._is_cosine else len(rows)
        if len(self._scores):
            keys = map(add, map(mul, [-1, *ids], repeat(len(self._vectors))), ids)
            rows += filter(None, set(map(self._pair_row, keys)))
            total = self._ones[: len(rows)].dot(self._scores.take(rows, 0))
            logits += total[:-1] / (total.item(-1) ** 0.5 or 1.0)
        return logits + self._bias
