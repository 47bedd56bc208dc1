"""Chooses the words and word pairs that a classifier keeps a weight for."""

import logging
from collections.abc import Sequence
from functools import cache
from itertools import pairwise

import numpy as np
import torch
from scipy.sparse import csr_matrix, diags, vstack
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize

from ..data.examples import batched
from ..data.padding import PaddingCollator
from ..data.word_discovery import units_of
from ..layers.ngrams import PAIR_SHIFT, NgramScores, ngram_keys
from .ridge import View

logger = logging.getLogger(__name__)

_MOST_WEIGHTS = 100_000_000  # Each n-gram has one for every label. These take 400 MB.
_MOST_NGRAMS = 500_000
_PENALTY = 0.4
_PIECES_GAIN = 1.4


def _unit_pieces(keys: np.ndarray, words: Sequence[str]) -> csr_matrix:
    """What a classifier on small units would see of each n-gram: a word's units and their pairs, or a pair's seam."""
    units = cache(lambda index: units_of(words[index]))

    def pieces_of(key: int) -> list[tuple[str, ...]]:
        first, own = (key >> PAIR_SHIFT) - 2, units(key % 2**PAIR_SHIFT)
        if first >= 0:
            return [(units(first)[-1], own[0])]
        return [*zip(own), *pairwise(own)] if first == -2 else []

    found = list(map(pieces_of, keys.tolist()))
    pieces = TfidfVectorizer(analyzer=list, dtype=np.float32).fit_transform([*found, [("a",)]])[:-1]
    return (diags(np.sqrt(list(map(len, found)), dtype=np.float32)) @ pieces).tocsr()


def ngram_view(
    texts: Sequence[list[int]],
    labelled: int,
    words: Sequence[str],
    unknown: int | None,
    labels: int,
    by_unit: bool = False,
) -> tuple[NgramScores, View]:
    """A table with no weights yet, and the texts' features in it. The first `labelled` texts have labels.

    Words that are spelt alike share weight, through their character n-grams. That is folded into each word's own
    weight, so the saved model reads no characters. With `by_unit`, those of a script without spaces are its small
    units and their pairs.
    """
    rows, collate = list[np.ndarray](), PaddingCollator(0)
    for part in batched(texts, 64):
        batch = collate([{"input_ids": ids} for ids in part])
        rows += [
            row[row >= 0] for row in ngram_keys(batch["input_ids"], batch["attention_mask"].bool(), unknown).numpy()
        ]
    keys, columns, counts = np.unique(np.concatenate([*rows, [0]]), return_inverse=True, return_counts=True)
    starts = np.cumsum([0, *map(len, rows)])
    # A pair that one raw text has could learn only from that text's own pseudo-label.
    merits, is_word = counts + np.isin(np.arange(len(keys)), columns[: starts[labelled]]), keys >> PAIR_SHIFT == 0
    ranked = np.argsort(-(merits + is_word), kind="stable")[: max(((merits > 1) | is_word).sum(), 1)]
    room = _MOST_WEIGHTS // labels
    if room < min(len(ranked), _MOST_NGRAMS):
        logger.warning(
            f"With {labels:,} labels, the classifier has room for the {room:,} commonest of {len(ranked):,} words and "
            "word pairs. That may cost some accuracy."
        )
    kept = np.sort(ranked[: min(room, _MOST_NGRAMS)])
    idf = (np.log((1 + len(rows)) / (1 + counts[kept])) + 1).astype(np.float32)
    present = csr_matrix((np.ones(starts[-1], np.float32), columns[:-1], starts), (len(rows), len(keys)))

    table = NgramScores(len(kept), labels)
    table.keys, table.idf = torch.from_numpy(keys[kept]), torch.from_numpy(idf)
    spelt = [words[index] for index in keys[kept][is_word[kept]]]
    if by_unit:
        pieces = _PIECES_GAIN * _unit_pieces(keys[kept], words)
    else:
        pieces = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), dtype=np.float32).fit_transform([*spelt, "a"])[
            :-1
        ]
        pieces = vstack(
            [_PIECES_GAIN * pieces, csr_matrix((len(kept) - len(spelt), pieces.shape[1]), dtype=np.float32)]
        ).tocsr()
    return table, View(normalize(present[:, kept] @ diags(idf)).tocsr(), _PENALTY, pieces)
