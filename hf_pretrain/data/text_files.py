"""Text files that are not tables: plain lines, whole documents, fastText's format and parallel text."""

import re
from collections.abc import Iterator
from itertools import repeat
from pathlib import Path

from .._files import read_lines
from ..errors import InputError
from .records import Columns, Fields, Record

FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+)(?: , |\s*)")


def first_filled_line(path: Path, encoding: str | None) -> str:
    """Return a file's first line that is not blank, or an empty string if it has none."""
    filled_lines = filter(str.strip, read_lines(path, encoding))
    return next(filled_lines, "")


class PlainLines(Iterator[Record]):
    """This iterator reads a text from each line of a file. `texts` gives the same lines without the cost of records."""

    def __init__(self, path: Path, encoding: str | None) -> None:
        self.texts = map(str.removesuffix, read_lines(path, encoding), repeat("\n"))
        self._records = (
            Record(f"{path}, line {number}", Fields({"text": text})) for number, text in enumerate(self.texts, 1)
        )

    def __next__(self) -> Record:
        return next(self._records)


def read_document(path: Path, name: str, columns: Columns) -> Record:
    """Return a whole file as one text, with `name` in its `file` column."""
    columns.applied.add("--documents")
    columns.note("a text in each file")
    text = "".join(read_lines(path, columns.encoding)).removesuffix("\n")
    return Record(str(path), Fields({"text": text, "file": name}), headers={"file": "file"})


def read_fasttext(path: Path, columns: Columns) -> Iterator[Record]:
    """Yield each line's text, with a list of the words that it marks with `__label__`."""
    columns.note("fastText's format")
    for number, line in enumerate(read_lines(path, columns.encoding), 1):
        text = FASTTEXT_LABEL.sub("", line).strip()
        labels = FASTTEXT_LABEL.findall(line)
        fields = Fields({"text": text, "label": labels or None})
        yield Record(f"{path}, line {number}", fields, {"text": "text", "label": "label"})


def read_parallel(source: Path, target: Path, encoding: str | None) -> Iterator[Record]:
    """Yield each line of `source` with its translation, which is the same line of `target`."""
    n_source_lines = _count_lines(source, encoding)
    n_target_lines = _count_lines(target, encoding)
    if n_source_lines != n_target_lines:
        raise InputError(
            f"{source} has {n_source_lines:,} lines and {target} has {n_target_lines:,}. "
            "Give each line its translation."
        )
    line_pairs = zip(read_lines(source, encoding), read_lines(target, encoding), strict=False)
    for number, (text, translation) in enumerate(line_pairs, 1):
        fields = Fields({"text": text.rstrip("\n"), "target": translation.rstrip("\n")})
        yield Record(f"{source}, line {number}", fields)


def _count_lines(path: Path, encoding: str | None) -> int:
    """Return the number of a file's lines. Blank lines at its end do not count."""
    last_filled = 0
    for number, line in enumerate(read_lines(path, encoding), 1):
        if line.strip():
            last_filled = number
    return last_filled
