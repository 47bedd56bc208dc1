"""Short hashes of content, by which a resumed run knows its inputs."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Self

from .examples import Example, texts_of
from .sources import Source, describe


def fingerprint(parts: Iterable[object]) -> str:
    """Of their text, in order."""
    digest = hashlib.sha256()
    for part in parts:
        digest.update(str(part).encode("utf-8", "surrogatepass"))
    return digest.hexdigest()[:16]


def fingerprint_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class RawText:
    """Unlabelled examples, which `read` streams from `source`. A full pass also takes their fingerprint."""

    def __init__(self, source: Source, read: Callable[[Source], Iterable[Example]]) -> None:
        self.name, self._source, self._read = describe(source), source, read
        self._fingerprint: str | None = None
        self.first: list[Example] = []  # A few, once it has been read.

    def __iter__(self) -> Iterator[Example]:
        digest = hashlib.sha256()
        for number, example in enumerate(self._read(self._source)):
            if number == len(self.first) < 200:
                self.first.append(example)
            digest.update("\x1f".join([*texts_of(example), "\x1e"]).encode("utf-8", "surrogatepass"))
            yield example
        self._fingerprint = digest.hexdigest()[:16]

    def rereadable(self) -> Self:
        """A generator would have nothing left for a second pass."""
        self._source = list(self._source) if isinstance(self._source, Iterator) else self._source
        return self

    def fingerprint(self) -> str:
        if self._fingerprint is None:
            sum(1 for _ in self.rereadable())
        return str(self._fingerprint)
