"""The ids of many texts at once, from a table of chunks that NumPy can search without making a string of each."""

import math
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from .bulk_bag import BulkTexts

# A byte's role is to be inside a chunk, to stand between chunks, or to be a chunk by itself.
_INSIDE = 0
_SPACE = 1
_ALONE = 2
_BYTE_COUNT = 256

_BYTES_AT_ONCE = 1 << 17  # The work on them takes thirty times as much memory.
_KEY_BYTES = 32
_SLOT_BITS = 18
_NO_ID = -1
# A key is a chunk's UTF-8, filled up with a byte that UTF-8 never has. Row n fills all after the first n bytes.
_FILLERS = (0xFF * ~np.tri(_KEY_BYTES + 1, _KEY_BYTES, -1, bool)).astype(np.uint8).view(np.uint64)
_HASH_MULTIPLIERS = np.array(
    [0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9, 0xD6E8FEB86659FD93], np.uint64
)
_HASH_SHIFT = np.uint64(64 - _SLOT_BITS)
_TABLE_LOCK = threading.Lock()  # NumPy lets another thread run while a slot is half written.


class ChunkTable:
    """This cache holds the ids of chunks that are one token. A chunk ends at a space or at a mark that stands alone.

    A chunk's hash names its slot. The first chunk to get there stays, since frequent words come early. A slot holds
    its chunk in full, so two are never taken for each other.

    Args:
        packed: Returns the ids of a chunk that the table lacks, as the bytes of an int32 array.
    """

    def __init__(self, packed: Callable[[str], bytes], settings: dict[str, Any]) -> None:
        self._packed = packed
        marks = settings.get("lone_marks", "")
        self._ignores_case = bool(marks) and settings["ascii_case"] == "lower"
        roles = dict.fromkeys(marks.encode(), _ALONE) | dict.fromkeys(b" \t\n\r", _SPACE)
        self._roles = bytes(roles.get(byte, _INSIDE) for byte in range(_BYTE_COUNT))
        self._keys = _FILLERS[:1].repeat(1 << _SLOT_BITS, 0)  # No chunk is empty.
        self._ids = np.full(1 << _SLOT_BITS, _NO_ID, np.int32)

    def read(self, texts: list[str]) -> BulkTexts:
        """Return the ids of the texts."""
        encoded = list(map(str.encode, texts))
        n_parts = 1 + sum(map(len, encoded)) // _BYTES_AT_ONCE
        step = math.ceil(len(texts) / n_parts)
        parts = [self._read_part(encoded[first : first + step], first) for first in range(0, len(texts), step)]
        ids, owners = map(np.concatenate, zip(*parts, strict=True))
        return BulkTexts(ids, owners, len(texts))

    def _read_part(self, encoded: list[bytes], first: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the ids of some texts in UTF-8, and for each id the number of its text, counting from `first`."""
        content = b" ".join([b"", *encoded, b" " * _KEY_BYTES])
        starts, ends = self._find_chunks(content)
        text_ends = (np.fromiter(map(len, encoded), np.int64, len(encoded)) + 1).cumsum()
        chunks_per_text = np.diff(np.searchsorted(starts, text_ends), prepend=0)
        owners = np.repeat(first + np.arange(len(encoded)), chunks_per_text)

        keys = _keys_at(content.lower() if self._ignores_case else content, starts, ends)
        ids, missed = self._look_up(keys)
        spans = zip(starts[missed].tolist(), ends[missed].tolist(), strict=True)
        new = BulkTexts.of([self._packed(content[start:end].decode()) for start, end in spans])
        n_new_ids = new.totals()
        fits = (n_new_ids == 1) & (ends[missed] - starts[missed] < _KEY_BYTES)
        self._remember(keys[missed[fits]], new.ids[fits[new.owners]])

        # Each missed chunk gets as many places as it has ids.
        n_ids = np.ones(len(ids), np.int64)
        n_ids[missed] = n_new_ids
        ids[missed] = _NO_ID
        ids = ids.repeat(n_ids)
        ids[ids == _NO_ID] = new.ids
        return ids, owners.repeat(n_ids)

    def _find_chunks(self, content: bytes) -> tuple[np.ndarray, np.ndarray]:
        """Return where each chunk starts and where it ends. `content` has a space at each end."""
        roles = np.frombuffer(content.translate(self._roles), np.uint8)
        is_boundary = (roles[:-1] | roles[1:]) != _INSIDE
        is_filled = roles != _SPACE
        return np.flatnonzero(is_boundary & is_filled[1:]) + 1, np.flatnonzero(is_boundary & is_filled[:-1]) + 1

    def _look_up(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the id in each key's slot, and the indices of the keys that are not the one in their slot."""
        slots = _slots_of(keys)
        with _TABLE_LOCK:
            differs = self._keys.take(slots, 0) != keys  # (chunks, 4)
            ids = self._ids.take(slots)
        # Four booleans are read as one number, since NumPy is slow to reduce short rows.
        return ids, np.flatnonzero(differs.view(np.uint32) != 0)

    def _remember(self, keys: np.ndarray, ids: np.ndarray) -> None:
        """Give each free slot to the first of these chunks that names it."""
        slots, firsts = np.unique(_slots_of(keys), return_index=True)
        with _TABLE_LOCK:
            is_free = self._ids[slots] == _NO_ID
            self._keys[slots[is_free]] = keys[firsts[is_free]]
            self._ids[slots[is_free]] = ids[firsts[is_free]]


def _keys_at(content: bytes, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Return (chunks, 4): each chunk's key, as whole numbers. That of a chunk which is too long has no filler."""
    # Item i of this view is the bytes from position i on.
    windows = np.ndarray(len(content) - _KEY_BYTES + 1, f"V{_KEY_BYTES}", content, strides=(1,))
    keys = windows[starts].view(np.uint64).reshape(-1, _FILLERS.shape[1])
    keys |= _FILLERS.take(ends - starts, 0, mode="clip")
    return keys


def _slots_of(keys: np.ndarray) -> np.ndarray:
    return ((keys @ _HASH_MULTIPLIERS) >> _HASH_SHIFT).view(np.int64)
