"""Word vectors in other tools' files: word2vec text and binary, GloVe, and fastText's `.vec` and `.bin`."""

import codecs
import gzip
import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import IO

import numpy as np
import torch
from transformers import PreTrainedModel, TokenizersBackend

from ..._files import open_bytes
from ...data.vocabulary import vocabulary_settings, word_vectors_of
from ...errors import InputError
from .configuration_word2vec import Word2VecConfig
from .fasttext_word2vec import is_fasttext, read_fasttext
from .modeling_word2vec import Word2VecModel
from .tokenization_word2vec import Word2VecTokenizer

logger = logging.getLogger(__name__)

MAX_DIMENSIONS = 1 << 16
_MAX_KEY_BYTES = 1 << 12
_MAX_LINE_BYTES = 32 * MAX_DIMENSIONS
_READ_BYTES = 1 << 20
_FLOAT = np.dtype("<f4")
_LINES_TO_FIND_SIZE = 1000
_NUMBER = re.compile(rb"(?i)[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf)")
_HEADER = re.compile(rb"\s*(\d{1,30})[ \t]+(\d{1,30})\s*")  # The number of words, and of dimensions.
_PICKLE_PROTOCOLS = range(2, 6)
_PICKLE = "a pickle, such as gensim's own format. Loading one can run code; write it out with save_word2vec_format"
_OTHER_FORMATS = {
    **{bytes([0x80, protocol]): _PICKLE for protocol in _PICKLE_PROTOCOLS},
    b"PK\x03\x04": "a zip archive or a PyTorch pickle. Unpack an archive; for fastai weights, add the vocabulary file",
    b"\x93NUMPY": "a NumPy array, which has no words. Write the vectors in word2vec's text format",
    b"\x89HDF": "an HDF5 file. For ELMo's weights, give their options.json too",
    b"BZh9": "compressed with bzip2. Unpack it first",
    **dict.fromkeys((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "UTF-16 text. Save it as UTF-8"),
}

Rows = Iterator[tuple[bytes, bytes]]  # a key and its little-endian float32 values


def recognizes(paths: Sequence[Path]) -> bool:
    """Return whether the paths could be a file of word vectors."""
    return len(paths) == 1 and paths[0].is_file()


def convert(paths: Sequence[Path], max_vocab_size: int | None = None) -> tuple[Word2VecModel, Word2VecTokenizer]:
    """Return a model and a tokenizer for the file's first vectors. Special tokens that it lacks get zeros."""
    path = paths[0]
    n_spare_rows = len(Word2VecTokenizer.named_tokens)  # Adding them later would copy the whole matrix.
    weights = {}
    fields = {}
    if is_fasttext(path):
        fasttext = read_fasttext(path, max_vocab_size)
        keys, vectors = _checked(fasttext.rows(), path, n_spare_rows)
        if fasttext.subwords is not None:
            names = ("min_subword_length", "max_subword_length", "subword_buckets")
            fields = {"subwords": True, **dict(zip(names, fasttext.subwords, strict=True))}
            weights["subwords.weight"] = torch.from_numpy(fasttext.table)
    else:
        keys, vectors = read_vectors(path, max_vocab_size, n_spare_rows)
    tokenizer = Word2VecTokenizer.from_keys(keys, has_subwords=bool(fields))
    config = Word2VecConfig(hidden_size=vectors.shape[1], **vocabulary_settings(tokenizer), **fields)
    tokenizer.match(config)
    with torch.device("meta"):
        model = Word2VecModel(config)
    weights["embeddings.weight"] = torch.from_numpy(vectors)[: len(tokenizer)]
    model.load_state_dict(weights, assign=True)
    return model, tokenizer


def read_vectors(path: Path, most_words: int | None = None, n_spare_rows: int = 0) -> tuple[list[str], np.ndarray]:
    """Return the first keys and their (keys, size) vectors. The format is told from the content."""
    with open_bytes(path) as file:
        return _checked(islice(_rows(file, path), most_words), path, n_spare_rows)


def _checked(rows: Rows, path: Path, n_spare_rows: int) -> tuple[list[str], np.ndarray]:
    """Return the distinct keys of a file's rows, and their vectors, which are finite, followed by rows of zeros."""
    keys: dict[str, None] = {}
    values = bytearray()
    n_damaged = 0
    repeated = []
    for raw_key, vector in rows:
        # Escapes keep apart words that the authors' program cut in the middle of a character.
        key = raw_key.decode("utf-8", "backslashreplace")
        if key.encode() != raw_key:
            n_damaged += 1
        if key in keys:
            repeated.append(key)
        else:
            keys[key] = None
            values += vector
    if not keys:
        raise InputError(f"{path}: the file holds no vectors. Check the path.")
    words = list(keys)
    values += bytes(n_spare_rows * len(values) // len(words))
    matrix = np.frombuffer(values, _FLOAT).reshape(len(words) + n_spare_rows, -1)
    broken_rows = np.flatnonzero(~np.isfinite(matrix).all(1))
    if len(broken_rows):
        raise InputError(f"{path}: the vector of {words[broken_rows[0]]!r} is not finite. Fix or remove that row.")
    if n_damaged:
        logger.warning(f"{path}: {n_damaged:,} word(s) are not valid UTF-8; their bad bytes are kept as \\x escapes.")
    if repeated:
        logger.warning(f"{path}: {len(repeated):,} row(s) repeat a word, such as {repeated[0]!r}; the first is kept.")
    return words, matrix


def _rows(file: IO[bytes], path: Path) -> Rows:
    """Return the rows of a file in any of the formats that can be read."""
    first_line = file.readline(_MAX_LINE_BYTES).removeprefix(codecs.BOM_UTF8)
    for magic, description in _OTHER_FORMATS.items():
        if first_line.startswith(magic):
            raise InputError(f"{path} is {description}.")
    if b"\r" in first_line.rstrip():
        raise InputError(f"{path}, line 1: lines end in a bare carriage return. Save the file with LF or CRLF.")
    header = _HEADER.fullmatch(first_line)
    if header is None:
        return _rows_without_header(first_line, file, path)
    return _rows_after_header(file, path, count=int(header[1]), size=int(header[2]))


def _lines(file: IO[bytes]) -> Iterator[bytes]:
    """Return the file's remaining lines, none longer than the limit."""
    return iter(partial(file.readline, _MAX_LINE_BYTES), b"")


def _rows_without_header(first_line: bytes, file: IO[bytes], path: Path) -> Rows:
    """Return the rows of a text file in GloVe's format, whose size has to be told from its first lines."""
    lines = _lines(file)
    sample = [first_line, *islice(lines, _LINES_TO_FIND_SIZE)]
    sizes = [_count_trailing_numbers(line) for line in sample if line.strip()]
    size = 0
    if sizes:
        # Keys such as "route 66" end in a number, so go by most rows, and by the smaller size in a tie.
        size, _ = Counter(sorted(sizes)).most_common(1)[0]
        if size == 0:
            raise InputError(f"{path}, line 1: not a word followed by numbers. Give a word2vec, GloVe or .vec file.")
    return _text_rows(chain(sample, lines), size, path, first_line_number=1)


def _rows_after_header(file: IO[bytes], path: Path, count: int, size: int) -> Rows:
    """Yield the text or binary rows that follow a header, and check that there are `count` of them."""
    if not 0 < size <= MAX_DIMENSIONS:
        raise InputError(f"{path}, line 1: the header claims {size:,} dimensions; the limit is {MAX_DIMENSIONS:,}.")
    body_start = file.tell()
    first_row = next((line for line in _lines(file) if line.strip()), b"")
    file.seek(body_start)
    # A text row of the wrong length must be reported as that, not misread as binary, so two numbers are enough.
    if _count_trailing_numbers(first_row) >= min(size, 2):
        rows = _text_rows(_lines(file), size, path, first_line_number=2)
    else:
        rows = _binary_rows(file, size, path)
    found = 0
    for row in rows:
        found += 1
        yield row
    if found != count:
        raise InputError(f"{path}: the header declares {count:,} words but there are {found:,}. Is the file truncated?")


def _fields(line: bytes) -> list[bytes]:
    """Split a line at each space or tab. A tab that only starts the line is a key."""
    line = line.rstrip(b" \t\r\n")
    if b"\t" in line[1:]:
        line = line.replace(b"\t", b" ")
    return line.split(b" ")


def _count_trailing_numbers(line: bytes) -> int:
    """Return how many numbers the line ends in. Its first field is a key, whatever it looks like."""
    values = [field for field in _fields(line)[1:] if field]
    for count, field in enumerate(reversed(values)):
        if not _NUMBER.fullmatch(field):
            return count
    return len(values)


def _text_rows(lines: Iterable[bytes], size: int, path: Path, first_line_number: int) -> Rows:
    """Yield a row for each line, whose last `size` fields are the vector. A key may be several words."""
    for line_number, line in enumerate(lines, first_line_number):
        if not line.strip():
            continue
        fields = _fields(line)
        if b"" in fields:
            fields = [field for field in fields if field]
        words = fields[:-size]
        try:
            vector = np.array(list(map(float, fields[-size:])), _FLOAT)
        except ValueError:
            raise _bad_line_error(path, line_number, size) from None
        has_extra_number = len(words) > 1 and b"." in words[-1] and _NUMBER.fullmatch(words[-1])
        if not words or has_extra_number:
            raise _bad_line_error(path, line_number, size)
        yield b" ".join(words), vector.tobytes()


def _bad_line_error(path: Path, line_number: int, size: int) -> InputError:
    return InputError(f"{path}, line {line_number}: expected a word and {size} numbers. Fix or remove that line.")


def _binary_rows(file: IO[bytes], size: int, path: Path) -> Rows:
    """Yield the rows of word2vec's binary format: a key, a space, the vector's bytes, and perhaps a line break."""
    vector_bytes = _FLOAT.itemsize * size
    max_row_bytes = _MAX_KEY_BYTES + vector_bytes + len(b"\r\n")
    buffer = b""
    start = 0
    row_number = 0
    while True:
        if len(buffer) - start < max_row_bytes:
            buffer = buffer[start:] + file.read(max(max_row_bytes, _READ_BYTES))
            start = 0
            if not buffer.strip(b"\r\n"):
                return
        row_number += 1
        space = buffer.find(b" ", start, start + _MAX_KEY_BYTES)
        end = space + 1 + vector_bytes
        if space < 0 or end > len(buffer):
            raise InputError(f"{path}, vector {row_number}: the file is truncated, or is not in word2vec's format.")
        yield buffer[start:space].lstrip(b"\r\n"), buffer[space + 1 : end]
        start = end


def _as_text(vector: np.ndarray) -> bytes:
    # Nine digits bring back every float32 exactly.
    return b" ".join(b"%.9g" % value for value in vector.tolist())


def _export(
    model: PreTrainedModel, tokenizer: TokenizersBackend, path: Path, encode: Callable[[np.ndarray], bytes]
) -> None:
    """Write the model's word vectors in one of word2vec's formats, compressed if the name ends in `.gz`."""
    words, vectors = word_vectors_of(model, tokenizer)
    for word in words:
        if not word or re.search("[ \t\r\n]", word):
            raise InputError(
                f"The token {word!r} is empty or contains white space, which word2vec's formats cannot hold. "
                "Use `WordVectors.from_pretrained(...)` for the words and vectors as they are."
            )
    if getattr(model.config, "subwords", False):
        logger.warning("This format holds only the vocabulary's vectors. --format onnx keeps the subwords too.")
    open_file = gzip.open if path.suffix == ".gz" else open
    with open_file(path, "wb") as file:
        file.write(f"{len(words)} {vectors.shape[1]}\n".encode())
        for word, vector in zip(words, vectors.numpy().astype(_FLOAT), strict=True):
            file.write(word.encode() + b" " + encode(vector) + b"\n")


EXPORTS = {
    "word2vec-text": partial(_export, encode=_as_text),
    "word2vec-binary": partial(_export, encode=np.ndarray.tobytes),
}
