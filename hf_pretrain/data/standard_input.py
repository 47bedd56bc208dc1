"""Standard input, which is read like a file whose extension is guessed from its start."""

import atexit
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import TextIO

from .._files import writing_to
from .formats import read_file, signature
from .headers import has_known_name
from .records import Columns, Expect, Record
from .text_files import first_filled_line

_ENDINGS_BY_SIGNATURE = {b"PK\x03\x04": ".xlsx", b"PAR1": ".parquet"}
_START_OF_JSON = re.compile(r'\s*(\[\s*)?\{\s*("|$)|\s*\[\s*$')


def read_stdin(columns: Columns, expect: Expect) -> Iterator[Record]:
    path = _saved_copy(sys.stdin)
    return read_file(path, columns, expect, _guess_ending(path, columns))


@cache
def _saved_copy(stream: TextIO) -> Path:
    """Return a temporary file with the stream's content, because the readers need several passes."""
    folder = Path(tempfile.mkdtemp(prefix="hf-pretrain-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    path = folder / "standard input"
    with writing_to(path), path.open("wb") as file:
        shutil.copyfileobj(stream.buffer, file)
    return path


def _guess_ending(path: Path, columns: Columns) -> str:
    """Return the extension that a file's start and the user's options suggest, or an empty string."""
    ending = _ENDINGS_BY_SIGNATURE.get(signature(path))
    if ending:
        return ending
    first_line = first_filled_line(path, columns.encoding)
    if _START_OF_JSON.match(first_line):
        return ".jsonl"
    has_table_options = columns.header is not None or bool(columns.named["text"])
    if has_table_options or _is_header(first_line.strip(), columns):
        return ".tsv" if "\t" in first_line else ".csv"
    return ""


def _is_header(line: str, columns: Columns) -> bool:
    """Return whether a line has a known column name, and none of the spaces that prose would have."""
    cells = [cell.strip('" ') for cell in re.split("[,;\t]", line)]
    return " " not in line and has_known_name(cells, columns)
