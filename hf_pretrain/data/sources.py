"""Turns a SOURCE into records: a file, a folder, a glob, a Hub dataset, or data already in Python."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal

from .._files import extension, read_lines
from ..errors import InputError
from .conll import looks_like_conll, read_conll
from .records import Columns, Record
from .tables import as_record, read_delimited, read_excel, read_json, read_parquet, with_label_names

Source = str | os.PathLike[str] | Iterable[Any]
# What a plain text file is expected to hold.
Expect = Literal["text", "labels", "tags"]

_READERS = {
    **dict.fromkeys((".csv", ".tsv", ".tab"), read_delimited),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), read_json),
    **dict.fromkeys((".conll", ".conllu", ".iob", ".iob2", ".bio"), read_conll),
    ".xlsx": read_excel,
    ".parquet": read_parquet,
}
_HUB_ID = re.compile(r"(?P<path>\w[\w.-]*/\w[\w.-]*)(?::(?P<name>[^@]+))?(?:@(?P<split>.+))?")


class NamedData(list[Any]):
    """Rows in memory, with the name that cards should give them."""

    def __init__(self, rows: Iterable[Any], name: str) -> None:
        super().__init__(rows)
        self.name = name


def _is_location(source: Any) -> bool:
    """In a list, a string is a location if it names a file or a dataset, and otherwise a text."""
    if not isinstance(source, str):
        return isinstance(source, os.PathLike)
    is_file_name = extension(Path(source)) in (*_READERS, ".txt") and "\n" not in source
    return (
        os.path.exists(source) or is_file_name or bool(_parallel_files(source)) or _HUB_ID.fullmatch(source) is not None
    )


def split_sources(source: Source) -> list[Source]:
    """One source, or a list of locations, as a list of sources."""
    if isinstance(source, list | tuple) and source and all(map(_is_location, source)):
        return list(source)
    return [source]


def describe(source: Source) -> str:
    """A name for cards, without the folders of the user's machine."""

    def name(one: Source) -> str:
        if not isinstance(one, str | os.PathLike):
            return (
                given
                if isinstance(given := getattr(one, "name", None), str) and not hasattr(one, "read")
                else "data passed in Python"
            )
        if pair := _parallel_files(os.fspath(one)):
            return ",".join(path.name for path in pair)
        return str(one) if _hub_match(os.fspath(one)) else Path(one).name

    return ", ".join(map(name, split_sources(source)))


def read_records(source: Source, columns: Columns, expect: Expect, split: str = "train") -> Iterator[Record]:
    """Stream the records of `source`. `split` is used for a dataset that has several and names none."""
    for one in split_sources(source):
        if not isinstance(one, str | os.PathLike):
            yield from _read_object(one, split)
        elif pair := _parallel_files(os.fspath(one)):
            yield from _read_parallel(*pair)
        elif match := _hub_match(os.fspath(one)):
            yield from _read_hub(match, split, streaming=expect == "text")
        elif (path := Path(one).expanduser()).is_dir():
            yield from _read_folder(path, columns, expect, split)
        else:
            if not (files := _matching(path)):
                raise InputError(
                    f"{one}: no such file or folder. Check the path. A Hub dataset is written owner/name, "
                    "and in Python texts go in a list."
                )
            for file in files:
                yield from _read_file(file, columns, expect)


def _matching(path: Path) -> list[Path]:
    found = [path] if path.exists() else sorted(map(Path, glob.glob(str(path), recursive=True)))
    return [file for file in found if not file.is_dir()]


def source_files(*sources: Source | float | None) -> Iterator[Path]:
    """The local files that reading `sources` would open."""
    for source in sources:
        for one in source if isinstance(source, list | tuple) else [source]:
            if isinstance(one, os.PathLike) or (isinstance(one, str) and (one is source or _is_location(one))):
                path = Path(one).expanduser()
                pair = filter(Path.exists, _parallel_files(os.fspath(one)))
                yield from _visible_files(path) if path.is_dir() else list(pair) or _matching(path)
            else:
                break  # The texts themselves.


def _parallel_files(location: str) -> list[Path]:
    """The two files of `SOURCE_FILE,TARGET_FILE`, or none."""
    for comma in re.finditer(",", "" if len(location) > 8192 or os.path.exists(location) else location):
        pair = [Path(os.path.expanduser(part)) for part in (location[: comma.start()], location[comma.end() :])]
        if any(os.path.isfile(path) for path in pair):
            return pair
    return []


def _read_parallel(source: Path, target: Path) -> Iterator[Record]:
    # Blank lines at the end of a file do not count.
    counts = [
        max((number for number, line in enumerate(read_lines(path), 1) if line.strip()), default=0)
        for path in (source, target)
    ]
    if counts[0] != counts[1]:
        raise InputError(
            f"{source} has {counts[0]:,} lines and {target} has {counts[1]:,}. Give each line its translation."
        )
    for number, lines in enumerate(zip(read_lines(source), read_lines(target), strict=False), 1):
        yield Record(f"{source}, line {number}", {"text": lines[0].rstrip("\n"), "target": lines[1].rstrip("\n")})


def _hub_match(location: str) -> re.Match[str] | None:
    if os.path.exists(location) or extension(Path(location)) in (*_READERS, ".txt"):
        return None
    return _HUB_ID.fullmatch(location)


def _read_file(path: Path, columns: Columns, expect: Expect) -> Iterator[Record]:
    if reader := _READERS.get(extension(path)):
        return reader(path, columns)
    if expect == "labels":
        return read_delimited(path, columns)
    if expect == "tags" or looks_like_conll(path):
        return read_conll(path, columns)
    lines = enumerate(read_lines(path), 1)
    return (Record(f"{path}, line {number}", {"text": line.removesuffix("\n")}) for number, line in lines)


def _visible_files(folder: Path) -> list[Path]:
    files = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return [path for path in files if not any(part.startswith((".", "~$")) for part in path.relative_to(folder).parts)]


def _read_folder(folder: Path, columns: Columns, expect: Expect, split: str) -> Iterator[Record]:
    if (folder / "dataset_info.json").exists() or (folder / "dataset_dict.json").exists():
        from datasets import load_from_disk

        yield from _read_object(load_from_disk(str(folder)), split)
        return
    files = _visible_files(folder)
    if not files:
        raise InputError(f"{folder}: the folder holds no files. Check the path.")
    top_names = {file.relative_to(folder).parts[0].partition(".")[0].lower() for file in files}
    if expect != "text" and {"train", "test"} <= top_names:
        raise InputError(f"{folder} holds both train and test data. Name the one to read.")
    documents = [file for file in files if file.parent != folder and extension(file) not in _READERS]
    if expect == "labels" and documents:
        if strays := set(files) - set(documents):
            raise InputError(f"{min(strays)} is not a text inside a class's folder. Move it out of {folder}.")
        for file in documents:
            yield Record(
                str(file), {"text": "".join(read_lines(file)).strip(), "label": file.relative_to(folder).parts[0]}
            )
        return
    for file in files:
        yield from _read_file(file, columns, expect)


def _read_object(data: Any, split: str) -> Iterator[Record]:
    if isinstance(data, dict):
        if split in data:
            data = data[split]
        elif all(isinstance(column, list) for column in data.values()) and len(set(map(len, data.values()))) == 1:
            data = [dict(zip(data, row, strict=True)) for row in zip(*data.values(), strict=True)]
        else:
            raise InputError(f"Expected a {split!r} split or columns of equal length, but got the keys {list(data)}.")
    if hasattr(data, "features"):
        return with_label_names(data, data.features, "the dataset")
    rows = data.to_dict("records") if hasattr(data, "iterrows") else data
    return (as_record(f"item {number}", row) for number, row in enumerate(rows, 1))


def _read_hub(match: re.Match[str], split: str, streaming: bool) -> Iterator[Record]:
    from datasets import load_dataset

    split = match["split"] or split
    try:
        # Slices such as train[:100] cannot be streamed.
        data = load_dataset(match["path"], match["name"], split=split, streaming=streaming and split.isidentifier())
    except Exception as error:  # The client raises many unrelated types for a missing dataset.
        raise InputError(
            f"{match[0]}: no such file, and the Hub has no readable {split!r} split by that name "
            f"({str(error).splitlines()[0] if str(error) else type(error).__name__}). "
            "Check the path, or write owner/name[:config][@split]."
        ) from None
    return with_label_names(data, data.features, match[0])
