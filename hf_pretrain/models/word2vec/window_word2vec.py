"""The kernel's steps for subwords.

fastText sums a word's n-grams, and updates them all, for every pair of words. Here they are summed once, when the word
enters the sliding window, and get all its updates at once, when it leaves. Meanwhile its vector is in a ring buffer.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from .simd_word2vec import FLOAT_BYTES, add_vector, prefetch_vector

Floats = NDArray[np.float32]
Ids = NDArray[np.int32]
Starts = NDArray[np.int64]

_inlined = njit(inline="always")


@_inlined
def new_ring(window: int, size: int) -> Floats:
    """Return (2, slots, size): the vectors of the words in the window, and those vectors as they were on entering."""
    return np.zeros((2, 2 * window + 1, size), np.float32)


@_inlined
def _enter(
    ring: Floats, slot: int, word: int, inputs_at: int, table_at: int, starts: Starts, rows: Ids, size: int
) -> None:
    row_bytes = FLOAT_BYTES * size
    vector_at = np.int64(ring.ctypes.data) + row_bytes * slot
    for axis in range(size):
        ring[0, slot, axis] = 0
    add_vector(vector_at, inputs_at + row_bytes * word, size)
    for index in range(starts[word], starts[word + 1]):
        add_vector(vector_at, table_at + row_bytes * np.int64(rows[index]), size)
    share = np.float32(1 / (starts[word + 1] - starts[word] + 1))
    for axis in range(size):
        ring[0, slot, axis] *= share
        ring[1, slot, axis] = ring[0, slot, axis]


@_inlined
def _leave(
    ring: Floats, slot: int, word: int, inputs_at: int, table_at: int, starts: Starts, rows: Ids, size: int,
    coming_word: int,
) -> None:  # fmt: skip
    """Give each of the word's rows the whole change, as fastText does, and prefetch the rows of `coming_word`."""
    row_bytes = FLOAT_BYTES * size
    change_at = np.int64(ring.ctypes.data) + row_bytes * slot
    for axis in range(size):
        ring[0, slot, axis] -= ring[1, slot, axis]
    add_vector(inputs_at + row_bytes * word, change_at, size)
    unfetched = starts[coming_word]
    for index in range(starts[word], starts[word + 1]):
        add_vector(table_at + row_bytes * np.int64(rows[index]), change_at, size)
        if unfetched < starts[coming_word + 1]:
            prefetch_vector(table_at + row_bytes * np.int64(rows[unfetched]), size)
            unfetched += 1


@_inlined
def _slide(
    ring: Floats, words: Ids, length: int, front: int, inputs_at: int, table_at: int, starts: Starts, rows: Ids,
    size: int,
) -> None:  # fmt: skip
    """Let the word at the position `front` take the slot of the one that leaves the window. Either may be none."""
    n_slots = ring.shape[1]
    slot = front % n_slots
    back = front - n_slots
    if 0 <= back < length and words[back] >= 0:
        coming_word = np.int64(max(words[min(front + 1, length - 1)], 0))
        _leave(ring, slot, np.int64(words[back]), inputs_at, table_at, starts, rows, size, coming_word)
    if front < length and words[front] >= 0:
        _enter(ring, slot, np.int64(words[front]), inputs_at, table_at, starts, rows, size)


@_inlined
def slide_to(
    stop: int, first: int, ring: Floats, words: Ids, length: int, inputs_at: int, table_at: int, starts: Starts,
    rows: Ids, size: int, has_subwords: bool,
) -> None:  # fmt: skip
    """Slide the window's front over the positions from `first` up to `stop`, if there are subwords."""
    if has_subwords:
        for front in range(first, stop):
            _slide(ring, words, length, front, inputs_at, table_at, starts, rows, size)


@_inlined
def point_into_ring(
    neighbours: NDArray[np.int64], n_neighbours: int, position: int, start: int, ring: Floats, row_bytes: int,
    has_subwords: bool,
) -> None:  # fmt: skip
    """With subwords, make `neighbours`, the other words from `start` on, the addresses of their vectors in the ring."""
    if has_subwords:
        ring_at = np.int64(ring.ctypes.data)
        for index in range(n_neighbours):
            other = start + index + (start + index >= position)
            neighbours[index] = ring_at + row_bytes * (other % ring.shape[1])
