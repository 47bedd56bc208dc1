"""Chooses the words and word pairs that a classifier keeps a weight for."""

import logging
from collections.abc import Sequence
from functools import cache
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_matrix, diags, vstack
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize

from ..data.examples import batched
from ..data.padding import PaddingCollator
from ..data.word_discovery import units_of
from ..layers.ngrams import FIRST_WORD_OFFSET, PAIR_SHIFT, TEXT_START, NgramScores, ngram_keys
from .ridge import View

logger = logging.getLogger(__name__)

Keys = NDArray[np.int64]

_MOST_WEIGHTS = 100_000_000  # Each n-gram has one for every label. These take 400 MB.
_MOST_NGRAMS = 500_000
_PENALTY = 0.4
# The length of a word's subword features, beside a length of 1 for its own feature. A longer word's are longer.
_SUBWORD_GAIN = 1.4
_TEXTS_AT_ONCE = 64
_SINGLE_WORD = 0  # A key's high bits have this if it is not a pair's.


def ngram_view(
    texts: Sequence[list[int]],
    labelled: int,
    words: Sequence[str],
    unknown: int | None,
    labels: int,
    by_unit: bool = False,
    caps_idf: bool = False,
) -> tuple[NgramScores, View]:
    """Return a table of n-grams with no weights yet, and the texts' TF-IDF features in it.

    Words that are spelt alike share weight, through their subwords. That is folded into each word's own weight, so the
    saved model reads no characters.

    Args:
        texts: The ids of each text's words.
        labelled: The number of texts, from the first, that have labels.
        words: The word of each id.
        unknown: The id of unknown words, which get no weight.
        labels: The number of labels.
        by_unit: Whether subwords are the small units of a script without spaces and their pairs, and not character
            n-grams.
        caps_idf: Whether no n-gram counts as rarer than one that a single labelled text has. That favours the wording
            over the topic, which pays where word vectors give the topic.
    """
    text_keys = _keys_of_each(texts, unknown)
    # The key 0 is added so that the table is never empty.
    keys, columns, counts = np.unique(np.concatenate([*text_keys, [0]]), return_inverse=True, return_counts=True)
    row_starts = np.cumsum([0, *map(len, text_keys)])
    presence = csr_matrix((np.ones(row_starts[-1], np.float32), columns[:-1], row_starts), (len(texts), len(keys)))

    labelled_columns = columns[: row_starts[labelled]]
    ranked = _ranked_columns(keys, counts, labelled_columns)
    kept = np.sort(_those_with_room(ranked, labels))
    kept_keys = keys[kept]
    idf = _idf(counts[kept], len(texts))
    if caps_idf:
        idf = np.minimum(idf, _idf(1, labelled))

    table = NgramScores(len(kept), labels)
    table.keys = torch.from_numpy(kept_keys)
    table.idf = torch.from_numpy(idf)

    features = normalize(presence[:, kept] @ diags(idf)).tocsr()
    subwords_of_keys = _unit_subwords if by_unit else _character_subwords
    subwords = subwords_of_keys(kept_keys, words)
    return table, View(features, _PENALTY, _SUBWORD_GAIN * subwords)


def _idf(counts: NDArray[np.int64] | int, n_texts: int) -> NDArray[np.float32]:
    """Return the smoothed inverse document frequency of n-grams that so many of the texts have."""
    return np.asarray(np.log((1 + n_texts) / (1 + counts)) + 1, np.float32)


def _keys_of_each(texts: Sequence[list[int]], unknown: int | None) -> list[Keys]:
    """Return the distinct keys of each text's words and word pairs."""
    collate = PaddingCollator(0)
    text_keys = []
    for some_texts in batched(texts, _TEXTS_AT_ONCE):
        batch = collate([{"input_ids": ids} for ids in some_texts])
        padded_keys = ngram_keys(batch["input_ids"], batch["attention_mask"].bool(), unknown).numpy()
        text_keys += [keys[keys >= 0] for keys in padded_keys]
    return text_keys


def _is_single_word(keys: Keys) -> NDArray[np.bool_]:
    return keys >> PAIR_SHIFT == _SINGLE_WORD


def _ranked_columns(keys: Keys, counts: NDArray[np.int64], labelled_columns: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return the indices of the keys that are worth a weight, the commonest first.

    A key counts once more if a labelled text has it, and once more if it is a single word. So only a pair that one
    raw text has stays at 1. It is left out, since it could learn only from that text's own pseudo-label.
    """
    priorities = counts.copy()
    priorities[np.unique(labelled_columns)] += 1
    priorities[_is_single_word(keys)] += 1
    n_useful = max(np.count_nonzero(priorities > 1), 1)
    return np.argsort(-priorities, kind="stable")[:n_useful]


def _those_with_room(ranked: NDArray[np.int64], n_labels: int) -> NDArray[np.int64]:
    """Return as many of the `ranked` n-grams as a table can hold, with a warning if the labels crowd some out."""
    room = _MOST_WEIGHTS // n_labels
    if room < min(len(ranked), _MOST_NGRAMS):
        logger.warning(
            f"With {n_labels:,} labels, the classifier has room for the {room:,} commonest of {len(ranked):,} words "
            "and word pairs. That may cost some accuracy."
        )
    return ranked[: min(room, _MOST_NGRAMS)]


def _character_subwords(keys: Keys, words: Sequence[str]) -> csr_matrix:
    """Return the TF-IDF (keys, subwords) of each word's character n-grams. The pairs come last, and have none."""
    spellings = [words[key] for key in keys[_is_single_word(keys)]]
    vectorizer = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), dtype=np.float32)
    # scikit-learn refuses an empty vocabulary, so one word is added and its row dropped.
    word_rows = vectorizer.fit_transform([*spellings, "a"])[:-1]
    lengths = np.sqrt(word_rows.getnnz(1), dtype=np.float32)
    word_rows = diags(lengths / lengths.mean()) @ word_rows
    pair_rows = csr_matrix((len(keys) - len(spellings), word_rows.shape[1]), dtype=np.float32)
    return vstack([word_rows, pair_rows]).tocsr()


def _unit_subwords(keys: Keys, words: Sequence[str]) -> csr_matrix:
    """Return what a classifier on small units would see of each n-gram, as (keys, subwords).

    That is a word's units and their pairs, or the two units at a pair's seam.
    """

    @cache
    def units_of_word(word_id: int) -> Sequence[str]:
        return units_of(words[word_id])

    def subwords_of(key: int) -> list[tuple[str, ...]]:
        high_bits = key >> PAIR_SHIFT
        units = units_of_word(key % 2**PAIR_SHIFT)
        if high_bits == _SINGLE_WORD:
            return [*zip(units), *pairwise(units)]
        if high_bits == TEXT_START:
            return []
        previous_units = units_of_word(high_bits - FIRST_WORD_OFFSET)
        return [(previous_units[-1], units[0])]

    subwords = [subwords_of(key) for key in keys.tolist()]
    vectorizer = TfidfVectorizer(analyzer=list, dtype=np.float32)
    # scikit-learn refuses an empty vocabulary, so one subword is added and its row dropped.
    unit_length_rows = vectorizer.fit_transform([*subwords, [("a",)]])[:-1]
    lengths = np.sqrt(list(map(len, subwords)), dtype=np.float32)
    return (diags(lengths) @ unit_length_rows).tocsr()
