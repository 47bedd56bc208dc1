"""Turns a SOURCE into records: a file, a folder, a glob, a Hub dataset, or data already in Python."""

import os
from collections.abc import Iterable, Iterator
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

from .._files import extension
from .delimited import TABLE_ENDINGS
from .folders import read_folder, visible_files
from .formats import by_sentence, read_file, read_files
from .hub_datasets import read_hub_dataset
from .locations import is_location, is_stdin, match_hub_id, matching_files, parallel_files, refuse_missing_source
from .objects import read_object
from .records import Columns, Expect, Record
from .standard_input import read_stdin
from .text_files import PlainLines, read_parallel
from .workbooks import WORKBOOK_ENDINGS

Source = str | os.PathLike[str] | Iterable[Any]


class NamedData(list[Any]):
    """This list holds rows in memory, with the name that cards should give them."""

    is_read = True  # So no summary is due.

    def __init__(self, rows: Iterable[Any], name: str) -> None:
        super().__init__(rows)
        self.name = name


def split_sources(source: Source) -> list[Source]:
    """Return a list of locations as several sources, and anything else as a list of one."""
    if isinstance(source, list | tuple) and source and all(map(is_location, source)):
        return list(source)
    return [source]


def read_records(source: Source, columns: Columns, expect: Expect, split: str = "train") -> Iterator[Record]:
    """Stream the records of `source`. `split` is used for a dataset that has several and names none."""
    for part in split_sources(source):
        if isinstance(part, str | os.PathLike):
            yield from _read_location(os.fspath(part), columns, expect, split)
        else:
            yield from by_sentence(read_object(part, split), columns, expect)


def _read_location(location: str, columns: Columns, expect: Expect, split: str) -> Iterator[Record]:
    """Return the records of whatever `location` names."""
    if is_stdin(location):
        return read_stdin(columns, expect)

    pair = parallel_files(location)
    if pair:
        source_file, target_file = pair
        return read_parallel(source_file, target_file, columns.encoding)

    hub_id = match_hub_id(location)
    if hub_id:
        return read_hub_dataset(hub_id, split, streaming=expect in ("text", "words"))

    path = Path(location).expanduser()
    if path.is_dir():
        return read_folder(path, columns, expect, split)

    refuse_missing_source(location)
    return read_files(matching_files(path), columns, expect)


def plain_lines(source: Source, columns: Columns) -> Iterator[str] | None:
    """Return the texts of `source` if it is one file with a text on each line, and otherwise None."""
    if columns.documents or not isinstance(source, str | os.PathLike):
        return None
    if is_stdin(source):
        records = read_stdin(columns, "text")
    else:
        path = Path(source).expanduser()
        if not os.path.isfile(path):
            return None
        records = read_file(path, columns, "text")
    if isinstance(records, PlainLines):
        return records.texts
    return None


def describe(source: Source) -> str:
    """Return a name for cards, without the folders of the user's machine."""
    return ", ".join(map(_describe_part, split_sources(source)))


def _describe_part(source: Source) -> str:
    if not isinstance(source, str | os.PathLike):
        name = getattr(source, "name", None)
        is_open_file = hasattr(source, "read")  # Its name is a whole path.
        if isinstance(name, str) and not is_open_file:
            return name
        return "data passed in Python"

    location = os.fspath(source)
    if is_stdin(location):
        return "standard input"
    pair = parallel_files(location)
    if pair:
        return ",".join(path.name for path in pair)
    if match_hub_id(location):
        return location
    return Path(location).name


def is_same(first: Source, second: Source) -> bool:
    """Return whether two sources are one path, or one object."""
    if isinstance(first, str | os.PathLike) and isinstance(second, str | os.PathLike):
        return Path(first).expanduser().resolve() == Path(second).expanduser().resolve()
    return first is second


def source_files(*sources: Source | float | None) -> Iterator[Path]:
    """Yield the local files that reading `sources` would open."""
    for source in sources:
        if isinstance(source, str | os.PathLike):
            yield from _files_at(source)
        elif isinstance(source, list | tuple):
            # An item that is no location shows that the list holds the texts themselves.
            for location in takewhile(is_location, source):
                yield from _files_at(location)


def _files_at(location: str | os.PathLike[str]) -> list[Path]:
    """Return the files that exist of a folder, of parallel text, or of a path or glob."""
    path = Path(location).expanduser()
    if path.is_dir():
        return visible_files(path)
    pair = [file for file in parallel_files(os.fspath(location)) if file.exists()]
    return pair or matching_files(path)


def is_table(source: Source) -> bool:
    """Return whether `source` is one CSV file, workbook or the like."""
    files = list(islice(source_files(source), 2))
    return len(files) == 1 and extension(files[0]) in (*TABLE_ENDINGS, *WORKBOOK_ENDINGS)
