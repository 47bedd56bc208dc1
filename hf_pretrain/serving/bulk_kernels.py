"""The loops of `BulkClassifier`.

A batch of texts is one array of all their `ids`, with an array of the `ends` of each text in it.
"""

import numpy as np
from numpy.typing import NDArray

from .._compiling import compiled
from ..data.hash_tables import EMPTY_KEY, KEY, VALUE, Integers, find_slot, hash_table
from ..layers.ngrams import FIRST_WORD_OFFSET, PAIR_SHIFT, TEXT_START

Floats = NDArray[np.float32]

NO_ROW = -1
# `is_word` has this for an id that has not been looked up, and otherwise 1 or 0.
UNDECIDED = -1


def ngram_tables(keys: Integers, vocabulary_size: int) -> tuple[Integers, Integers]:
    """Return the row of each word among the sorted n-gram `keys`, or `NO_ROW`, and a hash table of the pairs' rows."""
    n_words = int(np.searchsorted(keys, 1 << PAIR_SHIFT))
    word_rows = np.full(vocabulary_size, NO_ROW, np.int32)
    word_rows[keys[:n_words]] = np.arange(n_words)
    pair_keys = keys[n_words:]
    pair_table = hash_table(pair_keys, np.arange(n_words, len(keys)), len(pair_keys))
    return word_rows, pair_table


@compiled(nogil=True)
def pair_rows(ids: Integers, ends: Integers, pair_table: Integers) -> Integers:
    """Return for each id the row of the pair that it ends, or `NO_ROW`."""
    rows = np.empty(len(ids), np.int32)
    start = 0
    for end in ends:
        first_word = np.int64(TEXT_START)
        for position in range(start, end):
            slot = find_slot(pair_table, (first_word << PAIR_SHIFT) + ids[position])
            row = pair_table[slot, VALUE]
            rows[position] = NO_ROW if pair_table[slot, KEY] == EMPTY_KEY else row
            first_word = np.int64(ids[position] + FIRST_WORD_OFFSET)
        start = end
    return rows


@compiled(nogil=True, fastmath=True)
def add_distinct_rows(totals: Floats, matrix: Floats, rows: Integers, ends: Integers) -> Integers:
    """Add to each text's total its distinct rows of `matrix`, skipping `NO_ROW`. Return how many each text had."""
    last_text_of_row = np.full(len(matrix), -1, np.int32)
    counts = np.zeros(len(ends), np.int32)
    distinct_rows = np.empty(len(rows) + 1, np.int32)
    start = 0
    for text in range(len(ends)):
        # Listing the rows first, without a branch, lets the processor wait for several of them at once.
        # So every row is written, and one that does not count is written over by the next.
        count = 0
        for position in range(start, ends[text]):
            has_row = rows[position] >= 0
            row = max(rows[position], 0)
            last_text = last_text_of_row[row]
            is_new = has_row & (last_text != text)
            distinct_rows[count] = row
            count += int(is_new)
            last_text_of_row[row] = text if has_row else last_text
        for index in range(count):
            distinct_row = np.uint32(distinct_rows[index])
            for column in range(matrix.shape[1]):
                totals[text, column] += matrix[distinct_row, column]
        counts[text] = count
        start = ends[text]
    return counts


@compiled(nogil=True)
def undecided_ids(ids: Integers, ends: Integers, is_word: Integers, has_known_word: NDArray[np.bool_]) -> Integers:
    """Fill `has_known_word` for each text, and return the ids that are `UNDECIDED` and could change that."""
    undecided = np.empty(len(ids), np.int32)
    count = 0
    start = 0
    for text in range(len(ends)):
        end = ends[text]
        position = start
        while position < end and is_word[ids[position]] != 1:
            position += 1
        has_known_word[text] = position < end
        if not has_known_word[text]:
            for token_id in ids[start:end]:
                if is_word[token_id] == UNDECIDED:
                    undecided[count] = token_id
                    count += 1
        start = end
    return undecided[:count]
