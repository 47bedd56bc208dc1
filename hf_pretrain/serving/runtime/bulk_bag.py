"""A word bag's logits for many texts at once, in a few passes of NumPy over all their ids."""

from typing import NamedTuple

import numpy as np

TEXT_START_ID = -1


class BulkTexts(NamedTuple):
    """These are the ids of many texts laid end to end, and for each id the number of its text."""

    ids: np.ndarray
    owners: np.ndarray
    n_texts: int

    @classmethod
    def of(cls, packed_texts: list[bytes]) -> "BulkTexts":
        """Return the texts, each of which is given as the bytes of its int32 ids."""
        ids = np.frombuffer(b"".join(packed_texts), np.int32)
        lengths = np.fromiter(map(len, packed_texts), np.int64, len(packed_texts)) // ids.itemsize
        return cls(ids, np.repeat(np.arange(len(lengths)), lengths), len(lengths))

    def totals(self, values: np.ndarray | None = None) -> np.ndarray:
        """Return for each text the sum of the values of its ids, or by default their number."""
        return np.bincount(self.owners, values, self.n_texts)

    def distinct(self, is_kept: np.ndarray) -> "BulkTexts":
        """Return the texts with each of their kept ids once."""
        owners, ids = _distinct_pairs(self.owners[is_kept], self.ids[is_kept], bits=32)
        return BulkTexts(ids, owners, self.n_texts)

    def known_pairs(self, pair_keys: np.ndarray, n_vectors: int) -> "BulkTexts":
        """Return the texts as the places in the sorted `pair_keys` of their distinct pairs of adjacent words."""
        is_first = np.diff(self.owners, prepend=-1) > 0
        first_ids = np.where(is_first, TEXT_START_ID, np.roll(self.ids, 1)).astype(np.int64)
        # Sorted keys are found several times faster.
        keys, owners = _distinct_pairs(first_ids * n_vectors + self.ids, self.owners, self.n_texts.bit_length())
        places = np.searchsorted(pair_keys, keys).clip(max=len(pair_keys) - 1)
        return BulkTexts(places, owners, self.n_texts).distinct(pair_keys[places] == keys)

    def sum_rows(self, matrix: np.ndarray) -> np.ndarray:
        """Return (texts, columns): for each text, the sum of the rows that its ids name.

        One call adds every text's first row, the next every second row, and so on.
        """
        lengths = self.totals()
        longest_first = np.argsort(-lengths)
        starts = (lengths.cumsum() - lengths)[longest_first]
        n_longer = self.n_texts - np.bincount(lengths).cumsum()
        sums = np.zeros((self.n_texts, matrix.shape[1]), np.float32)
        for position, n_left in enumerate(n_longer[:-1].tolist()):
            sums[:n_left] += matrix.take(self.ids.take(starts[:n_left] + position), 0)
        return sums.take(np.argsort(longest_first), 0)


def _distinct_pairs(first: np.ndarray, second: np.ndarray, bits: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct pairs of two arrays, in order. The numbers of the second fit in so many bits."""
    packed = np.sort((first << bits) + second)
    packed = packed[np.diff(packed, prepend=packed[:1] - 1) > 0]
    return packed >> bits, packed & ((1 << bits) - 1)
