"""The loops of `BulkClassifier`."""

import secrets
from array import array
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from ..base.tokenization_base import ChunkEncoder
from ..layers.ngrams import PAIR_SHIFT

Integers = NDArray[Any]  # int32 or int64
Floats = NDArray[np.float32]
_MIX = np.uint64(0x9E3779B97F4A7C15)
_LAST_SPACE = 0x3000
_IS_SPACE = np.array([chr(code).isspace() for code in range(_LAST_SPACE + 2)])
_MOST_CHUNKS = 1 << 20


@njit(cache=True, inline="always")
def _slot(table: Integers, key: int) -> np.int64:
    """In a hash table (a power of two, 2) of keys and values: the key's row, or the empty one where it would go."""
    slot = np.int64((np.uint64(key) * _MIX) >> np.uint64(32)) & (len(table) - 1)
    while table[slot, 0] != key and table[slot, 0] != 0:
        slot = (slot + 1) & (len(table) - 1)
    return slot


@njit(cache=True, nogil=True)
def _hash_table(keys: Integers, values: Integers, room: int) -> Integers:
    """No key may be 0."""
    table = np.zeros((1 << int(np.log2(2 * room + 2) + 1), 2), np.int64)
    for index in range(len(keys)):
        slot = _slot(table, keys[index])
        table[slot, 0], table[slot, 1] = keys[index], values[index]
    return table


def ngram_tables(keys: Integers, vocabulary_size: int) -> tuple[Integers, Integers]:
    """The row of each word, or -1, and a hash table of the pairs' rows."""
    words, word_rows = int(np.searchsorted(keys, 1 << PAIR_SHIFT)), np.full(vocabulary_size, -1, np.int32)
    word_rows[keys[:words]] = np.arange(words)
    return word_rows, _hash_table(keys[words:], np.arange(words, len(keys)), len(keys) - words)


@njit(cache=True, nogil=True)
def _hash_chunks(codes: Integers, ends: Integers, is_space: NDArray[np.bool_], seed: int) -> tuple[Integers, Integers]:
    """(chunks, 3): each one's hash, start and end; and where each text's chunks end."""
    chunks, chunk_ends = np.empty((len(codes) // 2 + len(ends) + 1, 3), np.int64), np.empty_like(ends)
    count = position = 0
    for text in range(len(ends)):
        start, state = position, np.uint64(seed)
        # Where a word ends cannot be predicted, so this has no branch: it keeps writing the same row until one does.
        for at in range(position, ends[text]):
            chunks[count, 0], chunks[count, 1], chunks[count, 2] = state, start, at
            ends_chunk = is_space[min(codes[at], _LAST_SPACE + 1)]
            count += ends_chunk & (at > start)
            mixed = (state ^ np.uint64(codes[at])) * _MIX
            state = np.uint64(seed) if ends_chunk else mixed ^ (mixed >> np.uint64(29))
            start = at + 1 if ends_chunk else start
        position = ends[text]
        chunks[count, 0], chunks[count, 1], chunks[count, 2] = state, start, position
        count += position > start
        chunk_ends[text] = count
    return chunks[:count], chunk_ends


@njit(cache=True, nogil=True)
def _number_chunks(chunks: Integers, table: Integers, known: int) -> tuple[Integers, Integers]:
    """Each chunk's number, counting on from `known` for new ones; and where those first occur."""
    numbers, new = np.empty(len(chunks), np.int32), np.empty(len(chunks), np.int32)
    count = 0
    for index in range(len(chunks)):
        key = chunks[index, 0] | 1
        slot = _slot(table, key)
        if table[slot, 0] == 0:
            table[slot, 0], table[slot, 1], new[count] = key, known + count, index
            count += 1
        numbers[index] = table[slot, 1]
    return numbers, new[:count]


@njit(cache=True, nogil=True)
def _joined(numbers: Integers, chunk_ends: Integers, starts: Integers, pool: Integers) -> tuple[Integers, Integers]:
    total = 0
    for number in numbers:
        total += starts[number + 1] - starts[number]
    ids, ends, count, first = np.empty(total, np.int32), np.empty_like(chunk_ends), 0, 0
    for text in range(len(ends)):
        for number in numbers[first : chunk_ends[text]]:
            for at in range(starts[number], starts[number + 1]):
                ids[count] = pool[at]
                count += 1
        ends[text], first = count, chunk_ends[text]
    return ids, ends


class ChunkTable:
    """`ChunkEncoder` for many texts at once. A chunk is known by a 63-bit hash, whose seed no text can foresee."""

    def __init__(self, chunks: ChunkEncoder | None, splits_at_spaces: bool) -> None:
        assert chunks is not None
        self._chunks, self._splits, self._seed = chunks, splits_at_spaces, secrets.randbits(63)
        self._clear()

    def _clear(self) -> None:
        self._table, self._starts, self._pool = np.zeros((2, 2), np.int64), array("i", [0]), array("i")

    def encode(self, texts: list[str]) -> tuple[Integers, Integers]:
        """The texts' ids laid end to end, and where each text's ids end."""
        if not self._splits:
            rows = list(map(self._chunks.encode, texts))
            return np.frombuffer(bytearray().join(rows), np.int32), np.cumsum(list(map(len, rows))) // 4
        text = "".join(texts)
        codes = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)
        ends = np.fromiter(map(len, texts), np.int64, len(texts)).cumsum()
        chunks, chunk_ends = _hash_chunks(codes, ends, _IS_SPACE, self._seed)
        if len(self._starts) > _MOST_CHUNKS:
            self._clear()
        known = len(self._starts) - 1
        if known + len(chunks) > 0.9 * len(self._table):
            old = self._table[self._table[:, 0] != 0]
            self._table = _hash_table(old[:, 0].copy(), old[:, 1].copy(), known + len(chunks))
        numbers, new = _number_chunks(chunks, self._table, known)
        for start, end in chunks[new, 1:].tolist():
            self._pool.extend(self._chunks.ids_of(text[start:end]))
            self._starts.append(len(self._pool))
        return _joined(numbers, chunk_ends, np.frombuffer(self._starts, np.int32), np.frombuffer(self._pool, np.int32))


@njit(cache=True, nogil=True, fastmath=True)
def bag_features(
    ids: Integers, ends: Integers, unknown: int, vectors: Floats, scores: Floats, word_rows: Integers, pairs: Integers
) -> tuple[Floats, Floats]:
    """Each text's mean vector and its n-grams' logits. `scores` are those of `word_bag.npz`."""
    size, labels = vectors.shape[1], scores.shape[1] - 1
    means, logits = np.zeros((len(ends), size), np.float32), np.empty((len(ends), labels), np.float32)
    # The last text, counted from 1, in which each word and each n-gram was met.
    word_seen, row_seen = np.zeros(len(vectors), np.int32), np.zeros(len(scores), np.int32)
    # Finding every row first lets the processor wait for many of them at once.
    rows, previous, text = np.empty(len(ids), np.int32), -1, 0
    for at in range(len(ids)):
        while ends[text] == at:
            previous, text = -1, text + 1
        slot = _slot(pairs, (np.int64(previous + 2) << PAIR_SHIFT) + ids[at])
        rows[at], previous = pairs[slot, 1] if pairs[slot, 0] else -1, ids[at]
    total, first = np.empty(labels + 1, np.float32), 0
    for text in range(len(ends)):
        mean, words = means[text], 0
        total[:] = 0
        for at in range(first, ends[text]):
            word = ids[at]
            if word == unknown:
                continue
            if word_seen[word] <= text:
                word_seen[word], words = text + 1, words + 1
                for column in range(size):
                    mean[column] += vectors[word, column]
                if (row := word_rows[word]) >= 0:
                    for column in range(labels + 1):
                        total[column] += scores[row, column]
            if (row := rows[at]) >= 0 and row_seen[row] <= text:
                row_seen[row] = text + 1
                for column in range(labels + 1):
                    total[column] += scores[row, column]
        share, scale = np.float32(1 / max(words, 1)), np.float32(1 / max(np.sqrt(total[labels]), 1e-12))
        for column in range(size):
            mean[column] *= share
        for column in range(labels):
            logits[text, column] = total[column] * scale
        first = ends[text]
    return means, logits


@njit(cache=True, nogil=True)
def undecided_ids(ids: Integers, ends: Integers, is_word: Integers, is_known: NDArray[np.bool_]) -> Integers:
    """Fills `is_known` for each text. Returns the ids whose `is_word` is still -1 and would be needed for that."""
    undecided, count, first = np.empty(len(ids), np.int32), 0, 0
    for text in range(len(ends)):
        at = first
        while at < ends[text] and is_word[ids[at]] != 1:
            at += 1
        is_known[text] = at < ends[text]
        for word in ids[first : first if is_known[text] else at]:
            undecided[count] = word
            count += is_word[word] < 0
        first = ends[text]
    return undecided[:count]
