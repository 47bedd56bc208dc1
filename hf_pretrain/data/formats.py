"""Chooses the reader of one file, by its extension and by its first line."""

import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from .._files import extension, open_bytes
from ..errors import InputError
from .brat import read_brat
from .conll import looks_like_conll, read_conll
from .delimited import TABLE_ENDINGS, has_separator, read_delimited
from .headers import has_known_name
from .json_files import JSON_ENDINGS, read_json
from .parquet import read_parquet
from .records import Columns, Expect, Record
from .tag_schemes import is_span_tag
from .text_files import FASTTEXT_LABEL, PlainLines, first_filled_line, read_document, read_fasttext
from .token_rows import as_sentences
from .workbooks import WORKBOOK_ENDINGS, read_workbook

_CONLL_ENDINGS = (".conll", ".conllu", ".iob", ".iob2", ".bio")
# Such a file is never itself one text.
DATA_ENDINGS = (*TABLE_ENDINGS, *JSON_ENDINGS, *WORKBOOK_ENDINGS, ".parquet", *_CONLL_ENDINGS, ".ann")
_UNREAD_WORKBOOK_ENDINGS = (".ods", ".numbers", ".xlsb")
_BINARY_XLS_SIGNATURE = b"\xd0\xcf\x11\xe0"
_SIGNATURE_BYTES = 4
_LEADING_FASTTEXT_LABEL = re.compile(r"__label__[^\s,;]+\s")
_QUOTED_CELLS = re.compile(r'".+"\t".+"')
_MOST_WORDS_IN_NAME = 2


def read_files(paths: list[Path], columns: Columns, expect: Expect) -> Iterator[Record]:
    """Return the records of several files. Each is opened only when those before it have been read."""
    return chain.from_iterable(read_file(path, columns, expect) for path in paths)


def read_file(path: Path, columns: Columns, expect: Expect, ending: str | None = None) -> Iterator[Record]:
    """Return the records of one file. `ending` stands in for its own extension."""
    if ending is None:
        ending = extension(path)
    if ending in _CONLL_ENDINGS:
        return read_conll(path, columns)
    if _is_brat_document(path, ending, expect):
        return iter([read_brat(path, columns)])
    if columns.documents and ending not in DATA_ENDINGS and expect in ("text", "words"):
        return iter([read_document(path, path.name, columns)])
    if _is_unread_workbook(path, ending):
        raise InputError(f"{path}: this kind of workbook is not read. Save it as .xlsx or .csv.")
    if ending in JSON_ENDINGS:
        return by_sentence(read_json(path, columns), columns, expect)
    if ending == ".parquet":
        return by_sentence(read_parquet(path), columns, expect)
    if ending in WORKBOOK_ENDINGS:
        return _table_rows(read_workbook(path, columns, expect), columns, expect)
    return _read_text_file(path, ending, columns, expect)


def _read_text_file(path: Path, ending: str, columns: Columns, expect: Expect) -> Iterator[Record]:
    """Read a file as fastText's format, as CoNLL, as plain lines or as a table, whichever it shows itself to be."""
    is_delimited = ending in TABLE_ENDINGS or has_separator(path, columns)
    first_line = first_filled_line(path, columns.encoding)
    if _is_fasttext(first_line, is_delimited, columns):
        return read_fasttext(path, columns)

    must_be_table = expect == "labels" or ending == ".csv" or _shows_table(first_line, is_delimited, columns)
    if not must_be_table:
        must_be_conll = expect == "tags" and not is_delimited
        if must_be_conll or looks_like_conll(path, columns.encoding):
            return read_conll(path, columns)
        if not is_delimited:
            return PlainLines(path, columns.encoding)
    return _table_rows(read_delimited(path, columns, expect), columns, expect)


def by_sentence(records: Iterator[Record], columns: Columns, expect: Expect) -> Iterator[Record]:
    """Join rows of one token each into sentences, if the command needs sentences."""
    if expect in ("words", "tags"):
        return as_sentences(records, columns, expect)
    return records


def _table_rows(records: Iterator[Record], columns: Columns, expect: Expect) -> Iterator[Record]:
    """Return a table's rows without its empty lines. Unless they are labelled texts, they may join into sentences."""
    if expect == "labels":
        return (record for record in records if record.fields)
    return as_sentences(records, columns, expect)


def signature(path: Path) -> bytes:
    """Return a file's first bytes, by which binary formats are known."""
    with open_bytes(path) as file:
        return file.read(_SIGNATURE_BYTES)


def _is_brat_document(path: Path, ending: str, expect: Expect) -> bool:
    """Return whether a file holds brat's annotations, or the text of annotations that the command needs."""
    if ending == ".ann":
        return True
    return expect == "tags" and ending == ".txt" and path.with_suffix(".ann").exists()


def _is_unread_workbook(path: Path, ending: str) -> bool:
    """Return whether a file is a workbook of a kind that has no reader. A `.xls` file may also be text."""
    if ending == ".xls":
        return signature(path) == _BINARY_XLS_SIGNATURE
    return ending in _UNREAD_WORKBOOK_ENDINGS


def _is_fasttext(first_line: str, is_delimited: bool, columns: Columns) -> bool:
    """Return whether a file is in fastText's format. A table must start with a label, and have no columns chosen."""
    if not is_delimited:
        return FASTTEXT_LABEL.search(first_line) is not None
    has_chosen_columns = any(columns.named.values())
    return _LEADING_FASTTEXT_LABEL.match(first_line) is not None and not has_chosen_columns


def _shows_table(first_line: str, is_delimited: bool, columns: Columns) -> bool:
    """Return whether a file's first line, or the user's separator, rules out CoNLL and plain lines."""
    if _is_header_with_tabs(first_line, columns):
        return True
    if not is_delimited:
        return False
    return bool(columns.separator) or _QUOTED_CELLS.fullmatch(first_line.strip()) is not None


def _is_header_with_tabs(line: str, columns: Columns) -> bool:
    cells = line.strip().split("\t")
    if len(cells) == 1:
        return False
    if columns.header:
        return True
    return has_known_name(cells, columns) and all(map(_could_be_name, cells[1:]))


def _could_be_name(cell: str) -> bool:
    """Return whether a cell could name a column, because it is neither a sentence nor a tag."""
    return len(cell.split()) <= _MOST_WORDS_IN_NAME and not is_span_tag(cell) and not cell.isupper()
