"""Word vectors in other tools' files: word2vec text and binary, GloVe, and fastText's `.vec`."""

import codecs
import gzip
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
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
from .modeling_word2vec import Word2VecModel
from .tokenization_word2vec import Word2VecTokenizer

logger = logging.getLogger(__name__)

MAX_DIMENSIONS = 1 << 16
_MAX_KEY_BYTES = 1 << 12
_MAX_LINE_BYTES = 32 * MAX_DIMENSIONS
_NUMBER = re.compile(rb"(?i)[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf)")
_PICKLE = "a pickle, such as gensim's own format. Loading one can run code; write it out with save_word2vec_format"
_FASTTEXT = "a fastText binary model. Use the .vec file that comes with it"
_OTHER_FORMATS = {
    b"\xba\x16\x4f\x2f": _FASTTEXT,
    **{bytes([0x80, protocol]): _PICKLE for protocol in range(2, 6)},
    b"PK\x03\x04": "a zip archive or a PyTorch pickle. Unpack an archive; for fastai weights, add the vocabulary file",
    b"\x93NUMPY": "a NumPy array, which has no words. Write the vectors in word2vec's text format",
    b"\x89HDF": "an HDF5 file. For ELMo's weights, give their options.json too",
    b"BZh9": "compressed with bzip2. Unpack it first",
    **dict.fromkeys((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "UTF-16 text. Save it as UTF-8"),
}

Rows = Iterator[tuple[bytes, bytes]]  # a key and its little-endian float32 values


def recognizes(paths: Sequence[Path]) -> bool:
    return len(paths) == 1 and paths[0].is_file()


def convert(paths: Sequence[Path]) -> tuple[Word2VecModel, Word2VecTokenizer]:
    keys, vectors = read_vectors(paths[0])
    tokenizer = Word2VecTokenizer.from_keys(keys)
    with torch.device("meta"):
        model = Word2VecModel(Word2VecConfig(hidden_size=vectors.shape[1], **vocabulary_settings(tokenizer)))
    matrix = torch.from_numpy(np.pad(vectors, ((0, len(tokenizer) - len(keys)), (0, 0))))
    model.load_state_dict({"embeddings.weight": matrix}, assign=True)
    return model, tokenizer


def read_vectors(path: Path) -> tuple[list[str], np.ndarray]:
    """The keys and their (keys, size) vectors. The format is told from the content."""
    keys: dict[str, None] = {}
    values, damaged, repeated = bytearray(), 0, []
    with open_bytes(path) as file:
        for raw, vector in _rows(file, path):
            # Escapes keep apart words that the authors' program cut in the middle of a character.
            key = raw.decode("utf-8", "backslashreplace")
            damaged += key.encode() != raw
            if key in keys:
                repeated.append(key)
            else:
                keys[key] = None
                values += vector
    if not keys:
        raise InputError(f"{path}: the file holds no vectors. Check the path.")
    matrix = np.frombuffer(values, "<f4").reshape(len(keys), -1)
    if len(broken := np.flatnonzero(~np.isfinite(matrix).all(1))):
        raise InputError(f"{path}: the vector of {list(keys)[broken[0]]!r} is not finite. Fix or remove that row.")
    if damaged:
        logger.warning(f"{path}: {damaged:,} word(s) are not valid UTF-8; their bad bytes are kept as \\x escapes.")
    if repeated:
        logger.warning(f"{path}: {len(repeated):,} row(s) repeat a word, such as {repeated[0]!r}; the first is kept.")
    return list(keys), matrix


def _rows(file: IO[bytes], path: Path) -> Rows:
    # Before it had a magic number, fastText's model began with twelve small integers, its settings.
    if re.fullmatch(rb"(?s)(..\0\0){6}([\1-\4]\0\0\0){2}...\0(..\0\0){3}", file.read(48)):
        raise InputError(f"{path} is {_FASTTEXT}.")
    file.seek(0)
    lines = iter(partial(file.readline, _MAX_LINE_BYTES), b"")
    first = next(lines, b"").removeprefix(codecs.BOM_UTF8)
    if kind := next((kind for mark, kind in _OTHER_FORMATS.items() if first.startswith(mark)), None):
        raise InputError(f"{path} is {kind}.")
    if b"\r" in first.rstrip():
        raise InputError(f"{path}, line 1: lines end in a bare carriage return. Save the file with LF or CRLF.")
    if not (header := re.fullmatch(rb"\s*(\d{1,30})[ \t]+(\d{1,30})\s*", first)):
        start = [first, *islice(lines, 1000)]
        # Keys such as "route 66" end in a number, so go by most rows, and by the smaller size in a tie.
        sizes = Counter(sorted(_trailing_numbers(line) for line in start if line.strip()))
        if sizes and not (size := sizes.most_common(1)[0][0]):
            raise InputError(f"{path}, line 1: not a word followed by numbers. Give a word2vec, GloVe or .vec file.")
        yield from _text_rows(chain(start, lines), size if sizes else 0, path, 1)
        return
    count, size = map(int, header.groups())
    if not 0 < size <= MAX_DIMENSIONS:
        raise InputError(f"{path}, line 1: the header claims {size:,} dimensions; the limit is {MAX_DIMENSIONS:,}.")
    body = file.tell()
    sample = next((line for line in lines if line.strip()), b"")
    # A text row of the wrong length must be reported as that, not misread as binary.
    is_text = _trailing_numbers(sample) >= min(size, 2)
    file.seek(body)
    found = 0
    for row in (
        _text_rows(iter(partial(file.readline, _MAX_LINE_BYTES), b""), size, path, 2)
        if is_text
        else _binary_rows(file, size, path)
    ):
        found += 1
        yield row
    if found != count:
        raise InputError(f"{path}: the header declares {count:,} words but there are {found:,}. Is the file truncated?")


def _fields(line: bytes) -> list[bytes]:
    line = line.rstrip(b" \t\r\n")
    return (line.replace(b"\t", b" ") if b"\t" in line[1:] else line).split(b" ")


def _trailing_numbers(line: bytes) -> int:
    values = [field for field in _fields(line)[1:] if field]
    return next((count for count, field in enumerate(reversed(values)) if not _NUMBER.fullmatch(field)), len(values))


def _text_rows(lines: Iterable[bytes], size: int, path: Path, first_number: int) -> Rows:
    for number, line in enumerate(lines, first_number):
        if not line.strip():
            continue
        fields = _fields(line)
        if b"" in fields:
            fields = [field for field in fields if field]
        words, numbers = fields[:-size], fields[-size:]
        try:
            vector = np.array(list(map(float, numbers)), "<f4")
        except ValueError:
            words = []
        if not words or (len(words) > 1 and b"." in words[-1] and _NUMBER.fullmatch(words[-1])):
            raise InputError(f"{path}, line {number}: expected a word and {size} numbers. Fix or remove that line.")
        yield b" ".join(words), vector.tobytes()


def _binary_rows(file: IO[bytes], size: int, path: Path) -> Rows:
    buffer, start, row, longest = b"", 0, 0, _MAX_KEY_BYTES + 4 * size + 2
    while True:
        if len(buffer) - start < longest:
            buffer, start = buffer[start:] + file.read(max(longest, 1 << 20)), 0
            if not buffer.strip(b"\r\n"):
                return
        row += 1
        space = buffer.find(b" ", start, start + _MAX_KEY_BYTES)
        end = space + 1 + 4 * size
        if space < 0 or end > len(buffer):
            raise InputError(f"{path}, vector {row}: the file is truncated, or is not in word2vec's format.")
        yield buffer[start:space].lstrip(b"\r\n"), buffer[space + 1 : end]
        start = end


def _export(model: PreTrainedModel, tokenizer: TokenizersBackend, path: Path, binary: bool) -> None:
    words, vectors = word_vectors_of(model, tokenizer)
    if (spaced := next((word for word in words if not word or re.search("[ \t\r\n]", word)), None)) is not None:
        raise InputError(
            f"The token {spaced!r} is empty or contains white space, which word2vec's formats cannot hold. "
            "Use `WordVectors.from_pretrained(...)` for the words and vectors as they are."
        )
    with gzip.open(path, "wb") if path.suffix == ".gz" else path.open("wb") as file:
        file.write(f"{len(words)} {vectors.shape[1]}\n".encode())
        for word, vector in zip(words, vectors.numpy().astype("<f4"), strict=True):
            # Nine digits bring back every float32 exactly.
            values = vector.tobytes() if binary else b" ".join(b"%.9g" % value for value in vector.tolist())
            file.write(word.encode() + b" " + values + b"\n")


EXPORTS = {"word2vec-text": partial(_export, binary=False), "word2vec-binary": partial(_export, binary=True)}
