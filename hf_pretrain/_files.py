"""Opening files as people save them, and writing files whole or not at all."""

import errno
import gzip
import io
import logging
import os
import re
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

from .errors import InputError

logger = logging.getLogger(__name__)

# The text8 corpus is a single line of 100 million characters.
MAX_LINE_LENGTH = 1 << 27
MAX_EXPANSION = 200  # Text compresses about fourfold.
_HARMLESS_SIZE = 1 << 28  # Up to this many unpacked bytes, any ratio is harmless.
_BLOCK = 1 << 20
_GZIP_MAGIC = b"\x1f\x8b"
_SHOWN_CHARACTERS = 40
_FULL_DISK = re.compile(
    "No space left|File too large|quota exceeded|PytorchStreamWriter failed|unexpected pos|ios_base|basic_ios"
)
_ENCODINGS = [
    "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be",
    "cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp1258",
    "cp874", "cp932", "cp949", "gb18030", "big5hkscs",
]  # fmt: skip
# Lines of ASCII read the same in all of them, but for the zero bytes of UTF-16 and UTF-32.
_BEYOND_ASCII = re.compile(rb"[\x80-\xff]|\0.\0", re.DOTALL)


def extension(path: Path) -> str:
    """Return the lower-cased suffix, looking past `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def check_ending(path: Path, endings: Collection[str]) -> None:
    """Refuse a file to write whose extension names none of the possible formats."""
    if path.suffix.lower() not in endings:
        raise InputError(f"{path}: the file extension chooses the output format. Use one of {', '.join(endings)}.")


def check_expansion(path: Path, unpacked: int) -> None:
    """Refuse a compressed file that holds, or claims, far more bytes than real data would."""
    if unpacked > _HARMLESS_SIZE and unpacked > MAX_EXPANSION * path.stat().st_size:
        raise InputError(
            f"{path} unpacks to over {MAX_EXPANSION} times its size, which is too much for real data. "
            "If you trust it, save it in a form without compression, such as plain JSON Lines."
        )


def check_zip(path: Path, content: IO[bytes]) -> None:
    """Refuse a zip archive that claims far more bytes than real data would. Other content passes."""
    if zipfile.is_zipfile(content):
        entries = zipfile.ZipFile(content).infolist()
        check_expansion(path, sum(entry.file_size for entry in entries))
    content.seek(0)


class _Unpacked(io.RawIOBase):
    """A stream of a gzip file's content, which stops with an error if that expands too far."""

    def __init__(self, path: Path, file: IO[bytes]) -> None:
        self._path = path
        self._content = gzip.GzipFile(fileobj=file)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_END:
            # gzip would unpack the rest without a check of its size.
            while self.read(_BLOCK):
                pass
        return self._content.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        count = self._content.readinto(memoryview(buffer)[:_BLOCK])
        check_expansion(self._path, self._content.tell())
        return count


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """Yield the file's content, decompressed if it is gzip, whatever its name."""
    if not path.exists():
        raise InputError(f"{path}: no such file. Check the path.")
    if not path.is_file():
        raise InputError(f"{path}: not a regular file. Check the path.")
    try:
        with path.open("rb") as file:
            if file.peek(len(_GZIP_MAGIC)).startswith(_GZIP_MAGIC):
                yield io.BufferedReader(_Unpacked(path, file), buffer_size=1 << 16)
            else:
                yield file
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path}: the gzip data is truncated or damaged ({error}). Copy the file again.") from None
    except PermissionError:
        raise InputError(f"{path}: permission denied. Make the file readable.") from None


def _lines_beyond_ascii(path: Path) -> bytearray:
    """Return about a block of the file's first lines that can tell one encoding from another."""
    sample = bytearray()
    with open_bytes(path) as file:
        while len(sample) < _BLOCK:
            line = file.readline(_BLOCK)
            if not line:
                break
            is_plain_ascii = line.isascii() and b"\0" not in line
            if not is_plain_ascii and _BEYOND_ASCII.search(line):
                sample += line
    return sample


@lru_cache(maxsize=8)  # Readers look at a file's start before they read it.
def _detect_encoding(path: Path, version: object) -> str:
    """Return the file's encoding, with a warning unless it is UTF-8. `version` only keeps the cache current."""
    import chardet

    sample = _lines_beyond_ascii(path)
    detected = chardet.detect(sample, prefer_superset=True, include_encodings=_ENCODINGS, max_bytes=2 * _BLOCK)
    encoding = detected["encoding"]
    if encoding is None:
        raise InputError(f"{path}: this is a binary file, not text. Unpack it, or name its encoding with --encoding.")
    if not encoding.lower().startswith("utf-8"):
        words = sample.decode(encoding, "ignore").split() or [""]
        telling_word = next((word for word in words if not word.isascii()), words[0])
        shown = telling_word[:_SHOWN_CHARACTERS]
        logger.warning(f"Reading {path} as {encoding}, which gives {shown!r}. If that is wrong, pass --encoding.")
    return encoding


def read_lines(path: Path, encoding: str | None = None) -> Iterator[str]:
    """Yield each line with its end, which is always `\\n`. Only LF, CRLF and CR end a line."""
    with open_bytes(path) as file:
        if not encoding:
            status = path.stat()
            encoding = _detect_encoding(path, (status.st_ino, status.st_mtime_ns, status.st_size))
        text = io.TextIOWrapper(file, encoding)
        number = 0
        try:
            while True:
                line = text.readline(MAX_LINE_LENGTH + 1)
                if not line:
                    return
                number += 1
                if len(line) > MAX_LINE_LENGTH:
                    raise InputError(
                        f"{path}, line {number}: over {MAX_LINE_LENGTH:,} characters. Break it into lines."
                    )
                # Files that were joined keep their byte-order marks.
                yield line.removeprefix("\ufeff")
        except UnicodeError:
            raise InputError(
                f"{path}, after line {number}: not valid {encoding}. Fix the file, or pass --encoding."
            ) from None


def refuse_inputs(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Raise if writing the files or folders `outputs` would replace any of the files `inputs`."""
    existing = [path for path in outputs if path.exists()]
    if not existing:
        return
    for file in inputs:
        for path in existing:
            if file.samefile(path) or file.resolve().is_relative_to(path.resolve()):
                raise InputError(f"{file} is also the input, which would be lost. Choose another --out.")


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Turn each library's own error for a full disk into an `OSError` that names `path`."""
    try:
        yield
    except Exception as error:
        is_clear_already = isinstance(error, InputError) or getattr(error, "filename", None)
        if is_clear_already or not _FULL_DISK.search(str(error)):
            raise
        raise OSError(errno.ENOSPC, "No space left to write", str(path)) from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` only if the block succeeds."""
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
    """Write a text file whole, or leave the old one as it was."""
    with replacing(path) as partial:
        partial.write_text(text, "utf-8", newline="\n")
