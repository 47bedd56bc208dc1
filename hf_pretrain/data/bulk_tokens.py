"""The ids of many texts at once. A compiled loop cuts them into chunks, and each distinct one is tokenized once."""

import secrets
from array import array

import numpy as np

from .._compiling import compiled
from ..base.tokenization_base import ChunkEncoder, WordTokenizer
from .hash_tables import EMPTY_KEY, HASH_MULTIPLIER, KEY, VALUE, Integers, find_slot, hash_table

# A character's role is to be inside a chunk, to stand between chunks, or to be a chunk by itself.
_INSIDE = 0
_SPACE = 1
_ALONE = 2
# The table of characters has these columns, and ends with a row for all the characters after Unicode's last space.
_ROLE = 0
_CASE_OFFSET = 1
_LAST_SPACE = 0x3000
_LATER_CHARACTERS = _LAST_SPACE + 1

# The table of a batch's chunks has these columns.
_HASH = 0
_START = 1
_END = 2
_CHUNK_COLUMNS = 3

_SEED_BITS = 63
_MIXING_SHIFT = np.uint64(29)
_MAX_REMEMBERED_CHUNKS = 1 << 20
_MAX_LOAD_FACTOR = 0.9
# A buffer that must grow gets room to spare, so that a slightly longer batch does not need another.
_BUFFER_GROWTH = 1.25


def _character_table(tokenizer: WordTokenizer) -> Integers:
    """Return (characters, 2): each one's role, and what to add to its code so that equal spellings hash alike."""
    table = np.zeros((_LATER_CHARACTERS + 1, 2), np.uint8)
    spaces = [code for code in range(len(table)) if chr(code).isspace()]
    table[spaces, _ROLE] = _SPACE
    marks = tokenizer.lone_marks
    if marks:
        table[list(map(ord, marks)), _ROLE] = _ALONE
        if tokenizer.ascii_case == "lower":
            table[ord("A") : ord("Z") + 1, _CASE_OFFSET] = ord("a") - ord("A")
    return table


@compiled(nogil=True)
def _hash_chunks(codes: Integers, ends: Integers, characters: Integers, seed: int, chunks: Integers) -> Integers:
    """Fill `chunks` with each one's hash, start and end. Return where each text's chunks end."""
    chunk_ends = np.empty_like(ends)
    empty_hash = np.uint64(seed)
    count = np.uint64(0)
    text_start = 0
    for text in range(len(ends)):
        text_end = ends[text]
        chunk_start = text_start
        chunk_hash = empty_hash
        previous_role = _SPACE
        # Where a word ends cannot be predicted, so this has no branch: it writes the same row again until one does.
        for position in range(text_start, text_end):
            code = codes[np.uint64(position)]
            character = np.uint32(min(code, _LATER_CHARACTERS))
            role = characters[character, _ROLE]
            chunks[count, _HASH] = chunk_hash
            chunks[count, _START] = chunk_start
            chunks[count, _END] = position
            is_boundary = (role | previous_role) != _INSIDE
            ends_chunk = is_boundary & (previous_role != _SPACE)
            count += np.uint64(ends_chunk)
            chunk_start = position if is_boundary else chunk_start
            chunk_hash = empty_hash if is_boundary else chunk_hash
            folded_code = np.uint64(code + characters[character, _CASE_OFFSET])
            mixed = (chunk_hash ^ folded_code) * HASH_MULTIPLIER
            chunk_hash = mixed ^ (mixed >> _MIXING_SHIFT)
            previous_role = role
        if previous_role != _SPACE:
            chunks[count, _HASH] = chunk_hash
            chunks[count, _START] = chunk_start
            chunks[count, _END] = text_end
            count += np.uint64(1)
        chunk_ends[text] = count
        text_start = text_end
    return chunk_ends


@compiled(nogil=True)
def _number_chunks(chunks: Integers, table: Integers, n_known: int) -> tuple[Integers, Integers]:
    """Return each chunk's number, and the indices at which new chunks first occur.

    `table` has the numbers by hash. New chunks are added to it, with numbers that count on from `n_known`.
    """
    numbers = np.empty(len(chunks), np.int32)
    new_indices = np.empty(len(chunks), np.int32)
    n_new = 0
    for index in range(len(chunks)):
        key = chunks[index, _HASH] | 1  # An odd key is never `EMPTY_KEY`.
        slot = find_slot(table, key)
        if table[slot, KEY] == EMPTY_KEY:
            table[slot, KEY] = key
            table[slot, VALUE] = n_known + n_new
            new_indices[n_new] = index
            n_new += 1
        numbers[index] = table[slot, VALUE]
    return numbers, new_indices[:n_new]


@compiled(nogil=True)
def _join_ids(numbers: Integers, chunk_ends: Integers, starts: Integers, pool: Integers) -> tuple[Integers, Integers]:
    """Return the ids of the numbered chunks laid end to end, and where each text's ids end."""
    n_ids = 0
    for number in numbers:
        n_ids += starts[number + 1] - starts[number]
    ids = np.empty(n_ids, np.int32)
    ends = np.empty_like(chunk_ends)
    count = 0
    first_chunk = 0
    for text in range(len(ends)):
        for number in numbers[first_chunk : chunk_ends[text]]:
            for position in range(starts[number], starts[number + 1]):
                ids[count] = pool[position]
                count += 1
        ends[text] = count
        first_chunk = chunk_ends[text]
    return ids, ends


class BulkEncoder:
    """A bulk encoder tokenizes batches of texts, and remembers the ids of each chunk that it has met.

    A chunk is known by a 63-bit hash, whose seed no text can foresee.
    """

    def __init__(self, tokenizer: WordTokenizer, chunks: ChunkEncoder) -> None:
        self._chunk_encoder = chunks
        self._splits_at_spaces = tokenizer.splits_at_spaces
        self._seed = secrets.randbits(_SEED_BITS)
        self._characters = _character_table(tokenizer)
        self._chunk_buffer = np.empty((0, _CHUNK_COLUMNS), np.int64)
        self._forget_chunks()

    def _forget_chunks(self) -> None:
        # The table gives a chunk's number n, and its ids are pool[starts[n] : starts[n + 1]].
        self._table = np.zeros((2, 2), np.int64)
        self._starts = array("i", [0])
        self._pool = array("i")

    def __call__(self, texts: list[str]) -> tuple[Integers, Integers]:
        """Return the texts' ids laid end to end, and where each text's ids end."""
        if not self._splits_at_spaces:
            return self._encode_one_by_one(texts)
        joined = "".join(texts)
        chunks, chunk_ends = self._find_chunks(texts, joined)
        self._make_room(len(chunks))
        numbers, new_indices = _number_chunks(chunks, self._table, len(self._starts) - 1)
        new_starts = chunks[new_indices, _START].tolist()
        new_ends = chunks[new_indices, _END].tolist()
        for start, end in zip(new_starts, new_ends, strict=True):
            self._pool.extend(self._chunk_encoder.ids_of(joined[start:end]))
            self._starts.append(len(self._pool))
        starts = np.frombuffer(self._starts, np.int32)
        pool = np.frombuffer(self._pool, np.int32)
        return _join_ids(numbers, chunk_ends, starts, pool)

    def _encode_one_by_one(self, texts: list[str]) -> tuple[Integers, Integers]:
        packed_rows = list(map(self._chunk_encoder.encode, texts))  # Each is the bytes of a text's int32 ids.
        ids = np.frombuffer(bytearray().join(packed_rows), np.int32)
        byte_ends = np.cumsum(list(map(len, packed_rows)))
        return ids, byte_ends // ids.itemsize

    def _find_chunks(self, texts: list[str], joined: str) -> tuple[Integers, Integers]:
        """Return each chunk's hash, start and end in the `joined` texts, and where each text's chunks end."""
        codes = np.frombuffer(joined.encode("utf-32-le", "surrogatepass"), np.uint32)
        if len(self._chunk_buffer) <= len(codes):
            n_rows = int(len(codes) * _BUFFER_GROWTH) + 1
            self._chunk_buffer = np.empty((n_rows, _CHUNK_COLUMNS), np.int64)
        text_ends = np.fromiter(map(len, texts), np.int64, len(texts)).cumsum()
        chunk_ends = _hash_chunks(codes, text_ends, self._characters, self._seed, self._chunk_buffer)
        return self._chunk_buffer[: chunk_ends[-1]], chunk_ends

    def _make_room(self, n_chunks: int) -> None:
        """Make sure that the table can take this many new chunks."""
        if len(self._starts) > _MAX_REMEMBERED_CHUNKS:
            self._forget_chunks()
        capacity = len(self._starts) - 1 + n_chunks
        if capacity > _MAX_LOAD_FACTOR * len(self._table):
            filled = self._table[self._table[:, KEY] != EMPTY_KEY]
            self._table = hash_table(filled[:, KEY].copy(), filled[:, VALUE].copy(), capacity)
