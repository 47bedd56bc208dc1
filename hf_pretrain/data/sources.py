"""Turns a SOURCE into records: a file, a folder, a glob, a Hub dataset, or data already in Python."""

import atexit
import glob
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice, repeat
from pathlib import Path
from typing import IO, Any

from .._files import extension, open_bytes, read_lines, writing_to
from .._hub import outage, time_limit
from ..errors import InputError, cause_of
from .brat import read_brat
from .conll import looks_like_conll, read_conll
from .delimited import TABLE_ENDINGS, has_separator, read_delimited
from .headers import has_known_name
from .json_files import read_json
from .objects import as_record, with_label_names
from .parquet import read_parquet
from .records import Columns, Expect, Fields, Record
from .tag_schemes import is_span_tag
from .token_rows import as_sentences
from .workbooks import WORKBOOK_ENDINGS, read_workbook

Source = str | os.PathLike[str] | Iterable[Any]

_READERS = {
    **dict.fromkeys(TABLE_ENDINGS, read_delimited),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), read_json),
    **dict.fromkeys(WORKBOOK_ENDINGS, read_workbook),
    ".parquet": read_parquet,
}
_CONLL_ENDINGS = (".conll", ".conllu", ".iob", ".iob2", ".bio")
_WINDOWS_FILES = ("desktop.ini", "thumbs.db")  # Explorer hides these.
_DATA_ENDINGS = (*_READERS, *_CONLL_ENDINGS, ".ann")  # Such a file is never itself one text.
_KNOWN_ENDINGS = (*_DATA_ENDINGS, ".txt")
_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+)(?: , |\s*)")
_HUB_ID = re.compile(r"(?P<path>\w[\w.-]*/\w[\w.-]*)(?::(?P<name>[^@]+))?(?:@(?P<split>[^@/]*))?(?:@(?P<revision>.+))?")


class NamedData(list[Any]):
    """Rows in memory, with the name that cards should give them."""

    is_read = True  # So no summary is due.

    def __init__(self, rows: Iterable[Any], name: str) -> None:
        super().__init__(rows)
        self.name = name


class PlainLines(Iterator[Record]):
    """A file with a text on each line. `texts` gives the same lines without the cost of records."""

    def __init__(self, path: Path, encoding: str | None) -> None:
        self.texts = map(str.removesuffix, read_lines(path, encoding), repeat("\n"))
        self._records = (Record(f"{path}, line {at}", Fields({"text": text})) for at, text in enumerate(self.texts, 1))

    def __next__(self) -> Record:
        return next(self._records)


def plain_lines(source: Source, columns: Columns) -> Iterator[str] | None:
    """The texts of `source`, if it is one such file."""
    if columns.documents:
        return None
    if is_stdin(source):
        records = _read_stdin(columns, "text")
    elif isinstance(source, str | os.PathLike) and os.path.isfile(path := Path(source).expanduser()):
        records = _read_file(path, columns, "text")
    else:
        return None
    return records.texts if isinstance(records, PlainLines) else None


def is_stdin(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and os.fspath(source) == "-"


def is_same(first: Source, second: Source) -> bool:
    if not (isinstance(first, str | os.PathLike) and isinstance(second, str | os.PathLike)):
        return first is second
    return Path(first).expanduser().resolve() == Path(second).expanduser().resolve()


def _is_location(source: Any) -> bool:
    """In a list, a string is a location if it names a file or a dataset, and otherwise a text."""
    if not isinstance(source, str):
        return isinstance(source, os.PathLike)
    is_file_name = extension(Path(source)) in _KNOWN_ENDINGS and "\n" not in source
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
            given = getattr(one, "name", None)
            return given if isinstance(given, str) and not hasattr(one, "read") else "data passed in Python"
        if is_stdin(one):
            return "standard input"
        if pair := _parallel_files(os.fspath(one)):
            return ",".join(path.name for path in pair)
        return str(one) if _hub_match(os.fspath(one)) else Path(one).name

    return ", ".join(map(name, split_sources(source)))


def read_records(source: Source, columns: Columns, expect: Expect, split: str = "train") -> Iterator[Record]:
    """Stream the records of `source`. `split` is used for a dataset that has several and names none."""
    for one in split_sources(source):
        if not isinstance(one, str | os.PathLike):
            yield from _by_sentence(_read_object(one, split), columns, expect)
        elif is_stdin(one):
            yield from _read_stdin(columns, expect)
        elif pair := _parallel_files(os.fspath(one)):
            yield from _read_parallel(pair[0], pair[1], columns.encoding)
        elif match := _hub_match(os.fspath(one)):
            yield from _read_hub(match, split, streaming=expect in ("text", "words"))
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


def is_table(source: Source) -> bool:
    """Whether `source` is one CSV file, workbook or the like."""
    files = list(islice(source_files(source), 2))
    return len(files) == 1 and extension(files[0]) in (*TABLE_ENDINGS, *WORKBOOK_ENDINGS)


def _parallel_files(location: str) -> list[Path]:
    """The two files of `SOURCE_FILE,TARGET_FILE`, or none."""
    for comma in re.finditer(",", "" if len(location) > 8192 or os.path.exists(location) else location):
        pair = [Path(os.path.expanduser(part)) for part in (location[: comma.start()], location[comma.end() :])]
        if any(os.path.isfile(path) for path in pair):
            return pair
    return []


def _read_parallel(source: Path, target: Path, encoding: str | None) -> Iterator[Record]:
    # Blank lines at the end of a file do not count.
    counts = [
        max((number for number, line in enumerate(read_lines(path, encoding), 1) if line.strip()), default=0)
        for path in (source, target)
    ]
    if counts[0] != counts[1]:
        raise InputError(
            f"{source} has {counts[0]:,} lines and {target} has {counts[1]:,}. Give each line its translation."
        )
    for number, lines in enumerate(zip(read_lines(source, encoding), read_lines(target, encoding), strict=False), 1):
        yield Record(
            f"{source}, line {number}", Fields({"text": lines[0].rstrip("\n"), "target": lines[1].rstrip("\n")})
        )


def _hub_match(location: str) -> re.Match[str] | None:
    if os.path.exists(location) or extension(Path(location)) in _KNOWN_ENDINGS:
        return None
    return _HUB_ID.fullmatch(location)


def _by_sentence(records: Iterator[Record], columns: Columns, expect: Expect) -> Iterator[Record]:
    return as_sentences(records, columns, expect) if expect in ("words", "tags") else records


def _starts(path: Path) -> bytes:
    with open_bytes(path) as file:
        return file.read(4)


def _read_file(path: Path, columns: Columns, expect: Expect, ending: str | None = None) -> Iterator[Record]:
    ending = extension(path) if ending is None else ending
    if ending in _CONLL_ENDINGS:
        return read_conll(path, columns)
    if ending == ".ann" or (expect == "tags" and ending == ".txt" and path.with_suffix(".ann").exists()):
        return iter([read_brat(path, columns)])
    if columns.documents and ending not in _DATA_ENDINGS and expect in ("text", "words"):
        return iter([_read_document(path, path.name, columns)])
    if ending in (".ods", ".numbers", ".xlsb") or (ending == ".xls" and _starts(path) == b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{path}: this kind of workbook is not read. Save it as .xlsx or .csv.")
    reader = _READERS.get(ending)
    if reader is None and has_separator(path, columns):
        reader = read_delimited
    if reader in (read_json, read_parquet):
        return _by_sentence(reader(path, columns, expect), columns, expect)
    first = "" if reader is read_workbook else next(filter(str.strip, read_lines(path, columns.encoding)), "")
    cells = first.strip().split("\t")
    if _FASTTEXT_LABEL.search(first) and (
        reader is None or (re.match(r"__label__[^\s,;]+\s", first) and not any(columns.named.values()))
    ):
        return _read_fasttext(path, columns)
    has_header = len(cells) > 1 and (
        columns.header
        or (
            has_known_name(cells, columns)
            and all(len(cell.split()) <= 2 and not is_span_tag(cell) and not cell.isupper() for cell in cells[1:])
        )
    )
    is_quoted = reader is not None and re.fullmatch(r'".+"\t".+"', first.strip())
    is_table = has_header or is_quoted or ending in (".csv", *WORKBOOK_ENDINGS) or (reader and columns.separator)
    if expect != "labels" and not is_table:
        if (expect == "tags" and reader is None) or looks_like_conll(path, columns.encoding):
            return read_conll(path, columns)
        if reader is None:
            return PlainLines(path, columns.encoding)
    records = (reader or read_delimited)(path, columns, expect)
    return (
        (record for record in records if record.fields)
        if expect == "labels"
        else as_sentences(records, columns, expect)
    )


def _read_fasttext(path: Path, columns: Columns) -> Iterator[Record]:
    columns.notes["fastText's format"] = None
    for number, line in enumerate(read_lines(path, columns.encoding), 1):
        fields = {"text": _FASTTEXT_LABEL.sub("", line).strip(), "label": _FASTTEXT_LABEL.findall(line) or None}
        yield Record(f"{path}, line {number}", Fields(fields), {"text": "text", "label": "label"})


@cache
def _saved_stdin(stream: IO[str]) -> Path:
    """The readers need several passes."""
    path = Path(tempfile.mkdtemp(prefix="hf-pretrain-"), "standard input")
    atexit.register(shutil.rmtree, path.parent, ignore_errors=True)
    with writing_to(path), path.open("wb") as file:
        shutil.copyfileobj(stream.buffer, file)  # type: ignore[attr-defined]
    return path


def _read_stdin(columns: Columns, expect: Expect) -> Iterator[Record]:
    """It has no file extension, so its start stands in for one."""
    path = _saved_stdin(sys.stdin)
    ending = {b"PK\x03\x04": ".xlsx", b"PAR1": ".parquet"}.get(_starts(path))
    first = "" if ending else next(filter(str.strip, read_lines(path, columns.encoding)), "")
    cells = [cell.strip('" ') for cell in re.split("[,;\t]", first.strip())]
    if re.match(r'\s*(\[\s*)?\{\s*("|$)|\s*\[\s*$', first):
        ending = ".jsonl"
    elif (
        columns.header is not None
        or columns.named["text"]
        or (has_known_name(cells, columns) and " " not in first.strip())
    ):
        ending = ending or (".tsv" if "\t" in first else ".csv")
    return _read_file(path, columns, expect, ending or "")


def _visible_files(folder: Path) -> list[Path]:
    files = (path for path in sorted(folder.rglob("*")) if path.is_file() and path.name.lower() not in _WINDOWS_FILES)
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
    if expect in ("labels", "tags") and {"train", "test"} <= top_names:
        raise InputError(f"{folder} holds both train and test data. Name the one to read.")
    if any(extension(file) == ".ann" for file in files) and not columns.documents:
        yield from _read_brat_folder(files, columns)
        return
    documents = [file for file in files if file.parent != folder and extension(file) not in _DATA_ENDINGS]
    if expect == "labels" and documents:
        yield from _read_class_folders(folder, files, documents, columns)
        return
    if len(documents) > 1 and expect != "tags" and not columns.documents:
        columns.notes["a text on each line, where --documents would read one in each file"] = None
    for file in files:
        if not columns.documents or expect in ("labels", "tags"):
            yield from _read_file(file, columns, expect)
        elif extension(file) in _DATA_ENDINGS:
            columns.doubts[f"--documents leaves out the {extension(file)} files of {folder}."] = None
        else:
            yield _read_document(file, file.relative_to(folder).as_posix(), columns)


def _read_document(path: Path, name: str, columns: Columns) -> Record:
    columns.applied.add("--documents")
    columns.notes["a text in each file"] = None
    text = "".join(read_lines(path, columns.encoding)).removesuffix("\n")
    return Record(str(path), Fields({"text": text, "file": name}), {"file": "file"})


def _read_brat_folder(files: list[Path], columns: Columns) -> Iterator[Record]:
    """Its other files are brat's own settings."""
    documents = sorted({file.with_suffix(".txt") for file in files if file.suffix in (".txt", ".ann")})
    for document in documents:
        yield read_brat(document if document.exists() else document.with_suffix(".ann"), columns)


def _read_class_folders(folder: Path, files: list[Path], documents: list[Path], columns: Columns) -> Iterator[Record]:
    """Yield each document with the name of its subfolder as its label."""
    columns.applied.add("--documents")
    if others := sorted(set(files) - set(documents)):
        if inner := [file for file in others if file.parent != folder]:
            raise InputError(f"{inner[0]} is not a text inside a class's folder. Move it out of {folder}.")
        doubt = f"Skipped {len(others):,} file(s) of {folder} that are in no class's folder, such as {others[0].name}."
        columns.doubts[doubt] = None
    for file in documents:
        text = "".join(read_lines(file, columns.encoding)).strip()
        yield Record(str(file), Fields({"text": text, "label": file.relative_to(folder).parts[0]}))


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
        options = {"split": split, "revision": match["revision"], "streaming": streaming and split.isidentifier()}
        with time_limit():
            data = load_dataset(match["path"], match["name"], **options)
    except Exception as error:  # The client raises many unrelated types for a missing dataset.
        if reason := outage(error):
            raise InputError(f"{match[0]}: no such file, and it cannot be downloaded because {reason}.") from None
        raise InputError(
            f"{match[0]}: no such file, and the Hub has no readable {split!r} split by that name "
            f"({cause_of(error)}). "
            "Check the path, or write owner/name[:config][@split][@revision]."
        ) from None
    return with_label_names(data, data.features, match[0])
