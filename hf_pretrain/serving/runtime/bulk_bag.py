"""A word bag's logits for many texts at once, in a few passes of NumPy over all their ids."""

from typing import NamedTuple

import numpy as np

TEXT_START_ID = -1
_FILTER_BITS = 20
_FILTER_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_FEW_COLUMNS = 8
_BITS_OF_INT32 = 31


class PairKeys:
    """These are the sorted keys of a model's pairs of words, with a quick test that rules most other pairs out."""

    def __init__(self, keys: np.ndarray) -> None:
        self.keys = keys
        self._is_known_hash = np.zeros(1 << _FILTER_BITS, bool)
        self._is_known_hash[self._hashes(keys)] = True

    @staticmethod
    def _hashes(keys: np.ndarray) -> np.ndarray:
        products = keys.astype(np.int64, copy=False).view(np.uint64) * _FILTER_MULTIPLIER
        return (products >> np.uint64(64 - _FILTER_BITS)).view(np.int64)

    def candidates(self, keys: np.ndarray) -> np.ndarray:
        """Return the indices of all the known ones among these keys, and of a few others."""
        return np.flatnonzero(self._is_known_hash.take(self._hashes(keys)))


class BulkTexts(NamedTuple):
    """These are the ids of many texts laid end to end, and for each id the number of its text, which never falls."""

    ids: np.ndarray
    owners: np.ndarray
    n_texts: int

    @classmethod
    def of(cls, packed_texts: list[bytes]) -> "BulkTexts":
        """Return the texts, each of which is given as the bytes of its int32 ids."""
        ids = np.frombuffer(b"".join(packed_texts), np.int32)
        lengths = np.fromiter(map(len, packed_texts), np.int64, len(packed_texts)) // ids.itemsize
        return cls(ids, np.repeat(np.arange(len(lengths)), lengths), len(lengths))

    def bounds(self) -> np.ndarray:
        """Return where each text's ids start, and last where they all end."""
        return np.searchsorted(self.owners, np.arange(self.n_texts + 1))

    def totals(self, is_counted: np.ndarray | None = None) -> np.ndarray:
        """Return for each text the number of its ids, or of those that are counted."""
        if is_counted is None:
            return np.diff(self.bounds())
        return np.diff(np.searchsorted(np.flatnonzero(is_counted), self.bounds()))

    def distinct(self, is_kept: np.ndarray) -> "BulkTexts":
        """Return the texts with each of their kept ids once."""
        owners, ids = _distinct_pairs(self.owners[is_kept], self.ids[is_kept])
        return BulkTexts(ids, owners, self.n_texts)

    def known_pairs(self, pairs: PairKeys, n_vectors: int) -> "BulkTexts":
        """Return the texts as the places in `pairs.keys` of their distinct pairs of adjacent words."""
        first_ids = np.append(TEXT_START_ID, self.ids).astype(np.int64, copy=False)
        first_ids[self.bounds()] = TEXT_START_ID
        keys = first_ids[:-1] * n_vectors + self.ids
        candidates = pairs.candidates(keys)
        # Sorted keys are found several times faster.
        keys, owners = _distinct_pairs(keys.take(candidates), self.owners.take(candidates))
        places = np.searchsorted(pairs.keys, keys).clip(max=len(pairs.keys) - 1)
        is_known = pairs.keys[places] == keys
        owners, places = _distinct_pairs(owners[is_known], places[is_known])
        return BulkTexts(places, owners, self.n_texts)

    def sum_rows(self, matrix: np.ndarray) -> np.ndarray:
        """Return (texts, columns): for each text, the sum of the rows that its ids name.

        Of a wide matrix, one call adds every text's first row, the next every second row, and so on.
        """
        bounds = self.bounds()
        lengths = np.diff(bounds)
        sums = np.zeros((self.n_texts, matrix.shape[1]), np.float32)
        if matrix.shape[1] <= _FEW_COLUMNS:
            has_ids = lengths > 0
            sums[has_ids] = np.add.reduceat(matrix.take(self.ids, 0), bounds[:-1][has_ids])
            return sums
        longest_first = np.argsort(-lengths)
        starts = bounds[longest_first]
        n_longer = self.n_texts - np.bincount(lengths).cumsum()
        for position, n_left in enumerate(n_longer[:-1].tolist()):
            sums[:n_left] += matrix.take(self.ids.take(starts[:n_left] + position), 0)
        return sums.take(np.argsort(longest_first), 0)


def _distinct_pairs(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct pairs of two arrays, in order. The second has no negative number."""
    bits = int(second.max(initial=0)).bit_length()
    packed = (first << bits) + second
    if int(np.abs(first).max(initial=0)).bit_length() + bits <= _BITS_OF_INT32:
        packed = packed.astype(np.int32)  # These are sorted twice as fast.
    packed.sort()
    is_new = np.ones(len(packed), bool)
    is_new[1:] = packed[1:] != packed[:-1]
    packed = packed[is_new].astype(np.int64, copy=False)
    return packed >> bits, packed & ((1 << bits) - 1)
