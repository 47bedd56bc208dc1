"""fastText's binary models: its settings, its dictionary and its input matrix, in that order."""

import io
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._files import open_bytes
from ...base.subwords import Subwords
from ...errors import InputError

_MAGIC = b"\xba\x16\x4f\x2f"
_NEWEST_VERSION = 12
# Before it had a magic number, the file began with the settings, which are twelve small integers.
_OLD_START = re.compile(rb"(?s)(..\0\0){6}([\1-\4]\0\0\0){2}...\0(..\0\0){3}")
_OLD_START_BYTES = 48
_SUPERVISED = 3
_LINE_END = b"</s>"  # This word has no n-grams.
_AFTER_WORD_BYTES = 9  # Each word of the dictionary ends in a zero, which its count and its type follow.
_READ_BYTES = 1 << 20
_WORDS_AT_ONCE = 1 << 16
_FLOAT = np.dtype("<f4")


class _Settings(NamedTuple):
    size: int
    window: int
    epochs: int
    min_count: int
    negatives: int
    word_ngrams: int
    loss: int
    model: int
    n_buckets: int
    shortest: int
    longest: int
    update_rate: int
    subsample: float


class FastTextModel(NamedTuple):
    """These are the parts of the file that vectors are made of. The matrices are mapped, unless it is compressed."""

    words: list[bytes]
    own_rows: NDArray[np.float32]  # (words, size)
    table: NDArray[np.float32]  # (buckets, size)
    subwords: Subwords | None

    def rows(self) -> Iterator[tuple[bytes, bytes]]:
        """Yield each word with the bytes of the vector that fastText gives for it."""
        from .subwords_word2vec import NgramRows  # numba is slow to import.

        for start in range(0, len(self.words), _WORDS_AT_ONCE):
            words = self.words[start : start + _WORDS_AT_ONCE]
            vectors = np.array(self.own_rows[start : start + _WORDS_AT_ONCE])
            if self.subwords is not None:
                spelt_words = [None if word == _LINE_END else word for word in words]
                NgramRows.of(spelt_words, self.subwords).compose(vectors, self.table, vectors)
            yield from zip(words, map(np.ndarray.tobytes, vectors), strict=True)


def is_fasttext(path: Path) -> bool:
    with open_bytes(path) as file:
        start = file.read(_OLD_START_BYTES)
    return start.startswith(_MAGIC) or _OLD_START.fullmatch(start) is not None


def read_fasttext(path: Path, most_words: int | None) -> FastTextModel:
    """Return the model in a file, with no more than its first `most_words` words."""
    with open_bytes(path) as file:
        try:
            return _read(file, path, most_words)
        except (struct.error, EOFError):
            raise InputError(f"{path}: this fastText model is truncated or damaged. Copy the file again.") from None


def _unpack(file: IO[bytes], layout: str) -> tuple:
    return struct.unpack(layout, file.read(struct.calcsize(layout)))


def _read(file: IO[bytes], path: Path, most_words: int | None) -> FastTextModel:
    magic, version = _unpack(file, "<4si")
    is_old = magic != _MAGIC
    if is_old:
        file.seek(0)
    elif version > _NEWEST_VERSION:
        raise InputError(f"{path} has version {version} of fastText's format, which is unknown. Use its .vec file.")
    settings = _Settings(*_unpack(file, "<12id"))
    if settings.model == _SUPERVISED:
        raise InputError(
            f"{path} is a supervised or quantised fastText model, which cannot be converted. "
            "Give a skip-gram or CBOW model, or this one's .vec file."
        )
    n_entries, n_words, _, _ = _unpack(file, "<3iq")
    if not is_old:
        _unpack(file, "<q")  # This counts what a quantised model has pruned, and only a supervised one can be that.
    words = _read_words(file, n_entries)[:n_words][:most_words]
    if not is_old:
        _unpack(file, "<?")
    shape = _unpack(file, "<2q")
    if shape != (n_words + settings.n_buckets, settings.size) or min(n_words, settings.size) < 1:
        raise EOFError
    matrix = _read_matrix(file, path, shape)
    subwords = None
    if settings.n_buckets > 0 and settings.longest >= max(settings.shortest, 1):
        subwords = Subwords(max(settings.shortest, 1), settings.longest, settings.n_buckets)
    return FastTextModel(words, matrix[: len(words)], matrix[n_words:], subwords)


def _read_words(file: IO[bytes], count: int) -> list[bytes]:
    """Return the dictionary's entries, and leave the file after them."""
    words: list[bytes] = []
    buffer = b""
    start = 0
    while len(words) < count:
        end = buffer.find(b"\0", start)
        if 0 <= end < len(buffer) - _AFTER_WORD_BYTES:
            words.append(buffer[start:end])
            start = end + 1 + _AFTER_WORD_BYTES
            continue
        more = file.read(_READ_BYTES)
        if not more:
            raise EOFError
        buffer = buffer[start:] + more
        start = 0
    file.seek(file.tell() - (len(buffer) - start))
    return words


def _read_matrix(file: IO[bytes], path: Path, shape: tuple[int, int]) -> NDArray[np.float32]:
    n_bytes = _FLOAT.itemsize * shape[0] * shape[1]
    is_plain = isinstance(getattr(file, "raw", None), io.FileIO)
    if is_plain:
        if file.tell() + n_bytes > path.stat().st_size:
            raise EOFError
        # Copying on write keeps the file as it is, and lets torch take the array.
        return np.asarray(np.memmap(path, _FLOAT, "c", file.tell(), shape))
    content = bytearray()
    while len(content) < n_bytes:
        more = file.read(min(_READ_BYTES, n_bytes - len(content)))
        if not more:
            raise EOFError
        content += more
    return np.frombuffer(content, _FLOAT).reshape(shape)
