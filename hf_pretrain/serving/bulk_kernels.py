"""The loops of `BulkClassifier`, and a hash table for them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._compiling import compiled
from ..layers.ngrams import PAIR_SHIFT

Integers = NDArray[Any]  # int32 or int64
Floats = NDArray[np.float32]
MIX = np.uint64(0x9E3779B97F4A7C15)


@compiled(inline="always")
def find_slot(table: Integers, key: int) -> np.int64:
    """In a hash table (a power of two, 2) of keys and values: the key's row, or the empty one where it would go."""
    slot = np.int64((np.uint64(key) * MIX) >> np.uint64(32)) & (len(table) - 1)
    while table[slot, 0] != key and table[slot, 0] != 0:
        slot = (slot + 1) & (len(table) - 1)
    return slot


@compiled(nogil=True)
def hash_table(keys: Integers, values: Integers, room: int) -> Integers:
    """No key may be 0."""
    table = np.zeros((1 << int(np.log2(2 * room + 2) + 1), 2), np.int64)
    for index in range(len(keys)):
        slot = find_slot(table, keys[index])
        table[slot, 0], table[slot, 1] = keys[index], values[index]
    return table


def ngram_tables(keys: Integers, vocabulary_size: int) -> tuple[Integers, Integers]:
    """The row of each word, or -1, and a hash table of the pairs' rows."""
    words, word_rows = int(np.searchsorted(keys, 1 << PAIR_SHIFT)), np.full(vocabulary_size, -1, np.int32)
    word_rows[keys[:words]] = np.arange(words)
    return word_rows, hash_table(keys[words:], np.arange(words, len(keys)), len(keys) - words)


@compiled(nogil=True)
def pair_rows(ids: Integers, ends: Integers, pairs: Integers) -> Integers:
    """For each id, the row of the pair that it ends, or -1."""
    rows, first = np.empty(len(ids), np.int32), 0
    for end in ends:
        for at in range(first, end):
            previous = np.int64(ids[at - 1] + 2 if at > first else 1)
            slot = find_slot(pairs, (previous << PAIR_SHIFT) + ids[at])
            rows[at] = pairs[slot, 1] - (pairs[slot, 0] == 0)
        first = end
    return rows


@compiled(nogil=True, fastmath=True)
def add_distinct_rows(totals: Floats, matrix: Floats, rows: Integers, ends: Integers) -> Integers:
    """Adds to each text's total its distinct rows of `matrix`, but for -1. Returns how many each had."""
    last_text, counts, first = np.full(len(matrix), -1, np.int32), np.zeros(len(ends), np.int32), 0
    distinct = np.empty(len(rows) + 1, np.int32)
    for text in range(len(ends)):
        count = 0
        # Listing them first, without a branch, lets the processor wait for several rows at once.
        for at in range(first, ends[text]):
            row = max(rows[at], 0)
            distinct[count] = row
            count += (rows[at] >= 0) & (last_text[row] != text)
            last_text[row] = text if rows[at] >= 0 else last_text[row]
        for index in range(count):
            source = np.uint32(distinct[index])
            for column in range(matrix.shape[1]):
                totals[text, column] += matrix[source, column]
        counts[text], first = count, ends[text]
    return counts


@compiled(nogil=True)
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
