"""A linear classifier on word vectors and n-grams, for which look-ups are faster than a graph."""

from pathlib import Path
from typing import Any

import numpy as np

from .inputs import Tokenized


class WordBag:
    """`word_bag.npz` has the centred `vectors`, the head's `weight` and `bias`, and for each of the n-grams' `keys`
    its `scores` for the labels, followed by the square of its inverse document frequency.
    """

    def __init__(self, folder: Path, settings: dict[str, Any]) -> None:
        with np.load(folder / "word_bag.npz") as saved:
            self._vectors, self._weight, self._bias = saved["vectors"], saved["weight"], saved["bias"]
            if "steps" in saved:  # Of int8 vectors.
                self._vectors = self._vectors * saved["steps"]
            self._scores, keys = saved["scores"], saved["keys"].tolist()
        self._row = dict(zip(keys, range(1, len(keys) + 1), strict=True)).get  # Row 0 is no n-gram's.
        self._unknown, self._is_cosine = settings["unk_token_id"], settings["word_bag"] == "cosine"

    def __call__(self, encoded: list[Tokenized]) -> list[np.ndarray]:
        return [self._logits(one.ids) for one in encoded]

    def _logits(self, ids: list[int]) -> np.ndarray:
        words = set(ids)
        words.discard(self._unknown)
        # The last row stands for a text with no known word.
        total = np.add.reduce(self._vectors.take(list(words) or [-1], 0))
        size = max(float(total.dot(total)) ** 0.5, 1e-12) if self._is_cosine else max(len(words), 1)
        logits = total.dot(self._weight) / size + self._bias
        pairs = {(first + 2 << 32) + second for first, second in zip([-1, *ids], ids, strict=False)}
        if rows := list(filter(None, map(self._row, pairs | words))):
            scores = np.add.reduce(self._scores.take(rows, 0))
            logits += scores[:-1] / max(float(scores[-1]) ** 0.5, 1e-12)
        return logits
