"""A hash table of whole numbers, for compiled loops."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._compiling import compiled

Integers = NDArray[np.integer[Any]]

# A hash table is (slots, 2), with these columns. Its number of slots is a power of two.
KEY = 0
VALUE = 1
EMPTY_KEY = 0
# This is 2**64 over the golden ratio, as in Fibonacci hashing. The high half of a product is the better mixed.
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_HIGH_HALF_SHIFT = np.uint64(32)


@compiled(inline="always")
def find_slot(table: Integers, key: int) -> np.int64:
    """Return the slot of a hash table that has the key, or the empty one where it would go."""
    last_slot = len(table) - 1
    slot = np.int64((np.uint64(key) * HASH_MULTIPLIER) >> _HIGH_HALF_SHIFT) & last_slot
    while table[slot, KEY] != key and table[slot, KEY] != EMPTY_KEY:
        slot = (slot + 1) & last_slot
    return slot


@compiled(nogil=True)
def hash_table(keys: Integers, values: Integers, capacity: int) -> Integers:
    """Return a hash table that is under half full when it holds `capacity` keys. No key may be `EMPTY_KEY`."""
    n_slots = 1 << int(np.log2(2 * capacity + 2) + 1)
    table = np.zeros((n_slots, 2), np.int64)
    for index in range(len(keys)):
        slot = find_slot(table, keys[index])
        table[slot, KEY] = keys[index]
        table[slot, VALUE] = values[index]
    return table
