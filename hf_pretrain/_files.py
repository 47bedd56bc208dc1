"""Opening files as people save them, and writing files whole or not at all."""

import codecs
import errno
import gzip
import io
import logging
import os
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

from .errors import InputError

logger = logging.getLogger(__name__)

# The text8 corpus is a single line of 100 million characters.
MAX_LINE_LENGTH = 1 << 27
# Text compresses about fourfold. Below the floor, any ratio is harmless.
MAX_EXPANSION, _EXPANSION_FLOOR = 200, 1 << 28
_BLOCK = 1 << 20
_FULL_DISK = re.compile(
    "No space left|File too large|quota exceeded|PytorchStreamWriter failed|unexpected pos|ios_base|basic_ios"
)
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def extension(path: Path) -> str:
    """The lower-cased suffix, looking past `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def check_expansion(path: Path, unpacked: int) -> None:
    """Refuse a compressed file that holds, or claims, far more bytes than real data would."""
    if unpacked > _EXPANSION_FLOOR and unpacked > MAX_EXPANSION * path.stat().st_size:
        raise InputError(
            f"{path} unpacks to over {MAX_EXPANSION} times its size, which real data does not. "
            "If you trust it, save it without compression."
        )


def check_zip(path: Path, content: IO[bytes]) -> None:
    """For the formats that are zip archives. Other content passes."""
    if zipfile.is_zipfile(content):
        check_expansion(path, sum(entry.file_size for entry in zipfile.ZipFile(content).infolist()))
    content.seek(0)


class _Unpacked(io.RawIOBase):
    """A gzip file's content, up to the limit."""

    def __init__(self, path: Path, file: IO[bytes]) -> None:
        self._path, self._content = path, gzip.GzipFile(fileobj=file)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        while whence == os.SEEK_END and self.read(_BLOCK):
            pass
        return self._content.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        count = self._content.readinto(memoryview(buffer)[:_BLOCK])
        check_expansion(self._path, self._content.tell())
        return count


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """The file's content, decompressed if it is gzip, whatever its name."""
    if not path.is_file():
        raise InputError(f"{path}: {'not a regular file' if path.exists() else 'no such file'}. Check the path.")
    try:
        with path.open("rb") as file:
            yield io.BufferedReader(_Unpacked(path, file), 1 << 16) if file.peek(2)[:2] == b"\x1f\x8b" else file
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path}: the gzip data is truncated or damaged ({error}). Copy the file again.") from None
    except PermissionError:
        raise InputError(f"{path}: permission denied. Make the file readable.") from None


def detect_encoding(path: Path) -> str:
    """UTF-8, UTF-16, UTF-32, GBK or Windows-1252. Anything else is refused rather than guessed."""
    status = path.stat() if path.is_file() else None
    return _detect_encoding(path, status and (status.st_ino, status.st_mtime_ns, status.st_size))


@lru_cache(maxsize=1)  # Finding out takes a pass over the file, and readers often look at its start first.
def _detect_encoding(path: Path, version: object) -> str:
    with open_bytes(path) as file:
        block = file.read(_BLOCK)
        if marked := next((name for mark, name in _MARKS.items() if block.startswith(mark)), None):
            return marked
        even, odd = block[0::2].count(0), block[1::2].count(0)
        if max(even, odd) > len(block) / 8 and min(even, odd) < max(even, odd) / 4:
            return "utf-16-be" if even > odd else "utf-16-le"
        # A stray NUL is common in exports; many control bytes are not.
        if len(re.findall(rb"[\x00-\x08]", block)) > max(len(block) / 100, 4) or block.startswith(
            (b"PK\x03\x04", b"BZh9", b"\xfd7zXZ", b"%PDF")
        ):
            raise InputError(f"{path}: this is a binary file, not text. Unpack it, or save it as UTF-8 text.")
        decoder, lines, saw_utf8 = codecs.getincrementaldecoder("utf-8")(), 1, False
        while True:
            try:
                saw_utf8 |= not decoder.decode(block, final=not block).isascii()
            except UnicodeDecodeError as error:
                line = lines + error.object[: error.start].count(b"\n")
                return _legacy_encoding(path, block, line, saw_utf8)
            if not block:
                return "utf-8-sig"
            lines += block.count(b"\n")
            block = file.read(_BLOCK)


def _legacy_encoding(path: Path, sample: bytes, line: int, saw_utf8: bool) -> str:
    as_utf8 = sample.decode("utf-8", "replace")
    valid, invalid = len(re.findall("[^\x00-\x7f\ufffd]", as_utf8)), as_utf8.count("\ufffd")
    if saw_utf8 or valid >= invalid:
        raise InputError(f"{path}, line {line}: bytes that are not UTF-8 in a UTF-8 file. Mend or remove that line.")
    runs = re.findall(rb"[\x80-\xff]+", sample)
    high_bytes = sum(map(len, runs))
    # Western accents stand alone; Chinese comes in pairs of bytes, nearly all from GB 2312's common rows.
    common_pairs = re.findall(rb"[\xa1-\xa3\xb0-\xd7][\xa1-\xfe]|([\x81-\xfe].)", sample, re.DOTALL).count(b"")
    if high_bytes < 1.8 * len(runs):
        encoding = "cp1252"
    elif 2 * common_pairs > 0.9 * high_bytes and _likely_encoding(sample) != "euc_kr":
        encoding = "gb18030"
    else:
        guess = _likely_encoding(sample) or "unknown"
        raise InputError(f"{path}, line {line}: the text is not UTF-8 (best guess: {guess}). Save it as UTF-8.")
    logger.warning(f"{path} is not UTF-8; reading it as {'Windows-1252' if encoding == 'cp1252' else 'GBK'}.")
    return encoding


def _likely_encoding(sample: bytes) -> str | None:
    from charset_normalizer import from_bytes

    best = from_bytes(sample[: sample.rfind(b"\n") + 1] or sample).best()
    if best is None or not best.coherence:
        return None
    return "euc_kr" if best.language == "Korean" else best.encoding


def read_lines(path: Path, encoding: str | None = None) -> Iterator[str]:
    """Each line with its end, which is always `\\n`. Only LF, CRLF and CR end a line."""
    encoding = encoding or detect_encoding(path)
    with open_bytes(path) as file:
        text, number = io.TextIOWrapper(file, encoding), 0
        try:
            while line := text.readline(MAX_LINE_LENGTH + 1):
                number += 1
                if len(line) > MAX_LINE_LENGTH:
                    raise InputError(
                        f"{path}, line {number}: over {MAX_LINE_LENGTH:,} characters. Break it into lines."
                    )
                # Files that were joined keep their byte-order marks.
                yield line.removeprefix("\ufeff")
        except UnicodeError:
            raise InputError(f"{path}, after line {number}: not valid {encoding}. Save the file as UTF-8.") from None


def refuse_inputs(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Raise if writing the files or folders `outputs` would replace any of the files `inputs`."""
    existing = [path for path in outputs if path.exists()]
    for file in inputs if existing else ():
        for path in existing:
            if file.samefile(path) or file.resolve().is_relative_to(path.resolve()):
                raise InputError(f"{file} is also the input, which would be lost. Choose another --out.")


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Turns each library's own error for a full disk into an `OSError` that names `path`."""
    try:
        yield
    except Exception as error:
        if isinstance(error, InputError) or getattr(error, "filename", None) or not _FULL_DISK.search(str(error)):
            raise
        raise OSError(errno.ENOSPC, "No space left to write", str(path)) from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path that takes the place of `path` only if the block succeeds."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the name of a file to write.")
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{os.getpid()}-{path.name}")
    try:
        with writing_to(path):
            yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_whole(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, "utf-8")
