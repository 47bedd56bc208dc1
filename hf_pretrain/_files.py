"""Opening files as people save them, and writing files whole or not at all."""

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
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"]
_ENCODINGS += [*(f"cp{page}" for page in (*range(1250, 1259), 874, 932, 949)), "gb18030", "big5hkscs"]
# Lines of ASCII read the same in all of them, but for the zero bytes of UTF-16 and UTF-32.
_BEYOND_ASCII = re.compile(rb"[\x80-\xff]|\0.\0", re.DOTALL)


def extension(path: Path) -> str:
    """The lower-cased suffix, looking past `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def check_expansion(path: Path, unpacked: int) -> None:
    """Refuse a compressed file that holds, or claims, far more bytes than real data would."""
    if unpacked > _EXPANSION_FLOOR and unpacked > MAX_EXPANSION * path.stat().st_size:
        raise InputError(
            f"{path} unpacks to over {MAX_EXPANSION} times its size, which is too much for real data. "
            "If you trust it, save it in a form without compression, such as plain JSON Lines."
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


@lru_cache(maxsize=8)  # Readers look at a file's start before they read it.
def _detect_encoding(path: Path, version: object) -> str:
    import chardet

    sample = bytearray()
    with open_bytes(path) as file:
        while len(sample) < _BLOCK and (line := file.readline(_BLOCK)):
            sample += line if (not line.isascii() or b"\0" in line) and _BEYOND_ASCII.search(line) else b""
    encoding = chardet.detect(sample, prefer_superset=True, include_encodings=_ENCODINGS, max_bytes=2 * _BLOCK)[
        "encoding"
    ]
    if encoding is None:
        raise InputError(f"{path}: this is a binary file, not text. Unpack it, or name its encoding with --encoding.")
    if not encoding.lower().startswith("utf-8"):
        words = sample.decode(encoding, "ignore").split() or [""]
        word = next((word for word in words if not word.isascii()), words[0])
        logger.warning(f"Reading {path} as {encoding}, which gives {word[:40]!r}. If that is wrong, pass --encoding.")
    return encoding


def read_lines(path: Path, encoding: str | None = None) -> Iterator[str]:
    """Each line with its end, which is always `\\n`. Only LF, CRLF and CR end a line."""
    with open_bytes(path) as file:
        encoding = encoding or _detect_encoding(
            path, (path.stat().st_ino, path.stat().st_mtime_ns, path.stat().st_size)
        )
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
            raise InputError(
                f"{path}, after line {number}: not valid {encoding}. Fix the file, or pass --encoding."
            ) from None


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
        partial.write_text(text, "utf-8", newline="\n")
