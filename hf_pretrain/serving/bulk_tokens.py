"""The ids of many texts at once. A compiled loop cuts them into chunks, and each distinct one is tokenized once."""

import secrets
import string
from array import array

import numpy as np

from .._compiling import compiled
from ..base.scripts import LETTER
from ..base.tokenization_base import ChunkEncoder, WordTokenizer
from .bulk_kernels import MIX, Integers, find_slot, hash_table

_INSIDE, _SPACE, _ALONE = range(3)
_LAST_SPACE, _MOST_CHUNKS = 0x3000, 1 << 20


def _character_table(tokenizer: WordTokenizer) -> Integers:
    """(characters, 2): each one's part in a chunk, and what to add to its code so that equal spellings hash alike."""
    table = np.zeros((_LAST_SPACE + 2, 2), np.uint8)
    table[:, 0] = [_SPACE * chr(code).isspace() for code in range(len(table))]
    if tokenizer.ascii_case and tokenizer.ascii_pattern == WordTokenizer.token_pattern.replace(LETTER, r"\w"):
        # The others can be inside a word or `<unk>`, or compose with a mark.
        table[[ord(mark) for mark in string.punctuation if mark not in "'_<>="], 0] = _ALONE
        table[ord("A") : ord("Z") + 1, 1] = (ord("a") - ord("A")) * (tokenizer.ascii_case == "lower")
    return table


@compiled(nogil=True)
def _hash_chunks(codes: Integers, ends: Integers, characters: Integers, seed: int, chunks: Integers) -> Integers:
    """Fills `chunks` (chunks, 3) with each one's hash, start and end. Returns where each text's chunks end."""
    chunk_ends, count, first = np.empty_like(ends), np.uint64(0), 0
    for text in range(len(ends)):
        start, state, before = first, np.uint64(seed), _SPACE
        # Where a word ends cannot be predicted, so this has no branch: it writes the same row again until one does.
        for at in range(first, ends[text]):
            code = codes[np.uint64(at)]
            row = np.uint32(min(code, _LAST_SPACE + 1))
            part = characters[row, 0]
            chunks[count, 0], chunks[count, 1], chunks[count, 2] = state, start, at
            breaks = (part | before) != _INSIDE
            count += np.uint64(breaks & (before != _SPACE))
            mixed = ((np.uint64(seed) if breaks else state) ^ np.uint64(code + characters[row, 1])) * MIX
            start, state, before = at if breaks else start, mixed ^ (mixed >> np.uint64(29)), part
        first = ends[text]
        chunks[count, 0], chunks[count, 1], chunks[count, 2] = state, start, first
        count += np.uint64(before != _SPACE)
        chunk_ends[text] = count
    return chunk_ends


@compiled(nogil=True)
def _number_chunks(chunks: Integers, table: Integers, known: int) -> tuple[Integers, Integers]:
    """Each chunk's number, counting on from `known` for new ones; and where those first occur."""
    numbers, new, count = np.empty(len(chunks), np.int32), np.empty(len(chunks), np.int32), 0
    for index in range(len(chunks)):
        key = chunks[index, 0] | 1
        slot = find_slot(table, key)
        if table[slot, 0] == 0:
            table[slot, 0], table[slot, 1], new[count] = key, known + count, index
            count += 1
        numbers[index] = table[slot, 1]
    return numbers, new[:count]


@compiled(nogil=True)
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


class BulkEncoder:
    """A chunk is known by a 63-bit hash, whose seed no text can foresee."""

    def __init__(self, tokenizer: WordTokenizer, chunks: ChunkEncoder) -> None:
        self._chunks, self._splits, self._seed = chunks, tokenizer.splits_at_spaces, secrets.randbits(63)
        self._characters, self._found = _character_table(tokenizer), np.empty((0, 3), np.int64)
        self._clear()

    def _clear(self) -> None:
        self._table, self._starts, self._pool = np.zeros((2, 2), np.int64), array("i", [0]), array("i")

    def __call__(self, texts: list[str]) -> tuple[Integers, Integers]:
        """The texts' ids laid end to end, and where each text's ids end."""
        if not self._splits:
            rows = list(map(self._chunks.encode, texts))
            return np.frombuffer(bytearray().join(rows), np.int32), np.cumsum(list(map(len, rows))) // 4
        text = "".join(texts)
        codes = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)
        if len(self._found) <= len(codes):
            self._found = np.empty((len(codes) * 5 // 4 + 1, 3), np.int64)
        ends = np.fromiter(map(len, texts), np.int64, len(texts)).cumsum()
        ends = _hash_chunks(codes, ends, self._characters, self._seed, self._found)
        if len(self._starts) > _MOST_CHUNKS:
            self._clear()
        known, chunks = len(self._starts) - 1, self._found[: ends[-1]]
        if known + len(chunks) > 0.9 * len(self._table):
            old = self._table[self._table[:, 0] != 0]
            self._table = hash_table(old[:, 0].copy(), old[:, 1].copy(), known + len(chunks))
        numbers, new = _number_chunks(chunks, self._table, known)
        for start, end in zip(*chunks[new, 1:].T.tolist(), strict=True):
            self._pool.extend(self._chunks.ids_of(text[start:end]))
            self._starts.append(len(self._pool))
        return _joined(numbers, ends, np.frombuffer(self._starts, np.int32), np.frombuffer(self._pool, np.int32))
