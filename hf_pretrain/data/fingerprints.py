"""Short hashes of content, by which a resumed run knows its inputs."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Self

from .examples import Example, texts_of
from .sources import Source, describe

_FINGERPRINT_LENGTH = 16  # In hexadecimal digits.
_N_FIRST_EXAMPLES = 200
# ASCII's separators of units and of records.
_BETWEEN_TEXTS = "\x1f"
_END_OF_EXAMPLE = "\x1e"


def fingerprint(parts: Iterable[object]) -> str:
    """Return a short hash of the parts as strings, in order."""
    digest = hashlib.sha256()
    for part in parts:
        digest.update(str(part).encode("utf-8", "surrogatepass"))
    return digest.hexdigest()[:_FINGERPRINT_LENGTH]


def fingerprint_file(path: Path) -> str:
    """Return the whole SHA-256 of a file's bytes."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class RawText:
    """Raw text is the unlabelled examples that `read` streams from `source`. A full pass takes their fingerprint."""

    def __init__(self, source: Source, read: Callable[[Source], Iterable[Example]], name: str | None = None) -> None:
        self.name = name or describe(source)
        self.first: list[Example] = []  # A few, once it has been read.
        self._source = source
        self._read = read
        self._fingerprint: str | None = None

    def __iter__(self) -> Iterator[Example]:
        digest = hashlib.sha256()
        for index, example in enumerate(self._read(self._source)):
            # An earlier pass may have kept this one already.
            if index < _N_FIRST_EXAMPLES and index == len(self.first):
                self.first.append(example)
            joined = _BETWEEN_TEXTS.join([*texts_of(example), _END_OF_EXAMPLE])
            digest.update(joined.encode("utf-8", "surrogatepass"))
            yield example
        self._fingerprint = digest.hexdigest()[:_FINGERPRINT_LENGTH]

    def rereadable(self) -> Self:
        """Keep a generator's items in memory, since it would have nothing left for a second pass, and return `self`."""
        if isinstance(self._source, Iterator):
            self._source = list(self._source)
        return self

    def fingerprint(self) -> str:
        """Return a short hash of all the texts. This takes a pass over them, unless one has been made."""
        if self._fingerprint is None:
            for _ in self.rereadable():
                pass
        return str(self._fingerprint)
