"""The two forms of a model with subwords.

In training, as in fastText, a word's vector is the mean of a row of its own and the rows of its n-grams. A saved model
holds that mean, so that its embedding matrix is like any other. Each form can be computed from the other.
"""

from array import array
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ..._compiling import compiled
from ...base.subwords import Subwords, marked, ngram_buckets

Floats = NDArray[np.float32]

_WORDS_AT_ONCE = 1024

_ngram_buckets = compiled()(ngram_buckets)


class NgramRows(NamedTuple):
    """The n-grams of the word with id i have the rows `rows[starts[i] : starts[i + 1]]` of the subword table."""

    starts: NDArray[np.int64]
    rows: NDArray[np.int32]

    @classmethod
    def of(cls, words: Iterable[bytes | None], subwords: Subwords) -> Self:
        """Return the rows of words in UTF-8. None stands for a special token, which has no n-grams."""
        starts = [0]
        rows = array("i")
        shortest, longest, n_buckets = subwords
        for word in words:
            if word is not None:
                rows.extend(_ngram_buckets(marked(word), shortest, longest, n_buckets))
            starts.append(len(rows))
        return cls(np.array(starts, np.int64), np.array(rows, np.int32))

    def _sums(self, table: Floats) -> Iterator[tuple[slice, Floats, Floats]]:
        """Yield some words at a time, with the sums of their n-grams' rows, and (words, 1): how many they have."""
        n_words = len(self.starts) - 1
        for first in range(0, n_words, _WORDS_AT_ONCE):
            starts = self.starts[first : first + _WORDS_AT_ONCE + 1]
            # This copy is aligned, which a table that is mapped from fastText's file need not be.
            vectors = table[self.rows[starts[0] : starts[-1]]]
            words = slice(first, first + len(starts) - 1)
            yield words, _sum_runs(vectors, starts - starts[0]), np.diff(starts)[:, None].astype(np.float32)

    def compose(self, own_rows: Floats, table: Floats, vectors: Floats) -> None:
        """Fill the first rows of `vectors` with the mean of each word's own row and those of its n-grams."""
        for words, sums, counts in self._sums(table):
            vectors[words] = (own_rows[words] + sums) / (counts + 1)

    def own_rows(self, vectors: Floats, table: Floats) -> Floats:
        """Return the rows from which `compose` gives these vectors."""
        own_rows = vectors.copy()
        for words, sums, counts in self._sums(table):
            own_rows[words] = vectors[words] * (counts + 1) - sums
        return own_rows


@compiled(nogil=True)
def _sum_runs(vectors: Floats, starts: NDArray[np.int64]) -> Floats:
    """Return the sum of the vectors from each start to the next, which may be none."""
    sums = np.zeros((len(starts) - 1, vectors.shape[1]), np.float32)
    for run in range(len(sums)):
        for row in range(starts[run], starts[run + 1]):
            for axis in range(vectors.shape[1]):
                sums[run, axis] += vectors[row, axis]
    return sums
