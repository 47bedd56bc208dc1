"""A command may replace its own earlier result, and no other file. It knows one by the form in which it writes."""

import csv
import json
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from zipfile import BadZipFile

from .._files import MAX_LINE_LENGTH, open_bytes
from ..errors import InputError

_START = 1 << 16
_INPUT_FIELDS = ("text", "tokens")
_RESULT_FIELDS = {"score", "scores", "heads", "translation"}


def _start(path: Path) -> bytes:
    with open_bytes(path) as file:
        return file.read(_START)


def _first_line(path: Path) -> str:
    with path.open("rb") as file:
        return file.readline(MAX_LINE_LENGTH).decode()


def _are_result_fields(names: Iterable[object]) -> bool:
    first, *others = map(str, names)
    return first in _INPUT_FIELDS and any(name.rpartition("/")[2] in _RESULT_FIELDS for name in others)


def _is_result_lines(path: Path) -> bool:
    row = json.loads(_first_line(path))
    of_tasks = (name for value in row.values() if isinstance(value, dict) for name in value)
    return _are_result_fields([*row, *of_tasks])


def _is_result_table(path: Path) -> bool:
    """One that a spreadsheet has saved again, perhaps with corrections, has lost the mark or gained a CR."""
    line = _first_line(path)
    names = next(csv.reader([line[1:]], delimiter="," if path.suffix.lower() == ".csv" else "\t"))
    return line.startswith("\ufeff") and not line.endswith("\r\n") and _are_result_fields(names)


def _is_result_workbook(path: Path) -> bool:
    from openpyxl import load_workbook

    with path.open("rb") as file:
        book = load_workbook(file, read_only=True)
        is_untouched = book.properties.creator == "openpyxl" and not book.properties.lastModifiedBy
        header = next(book.active.iter_rows(values_only=True), None)
    return is_untouched and len(book.sheetnames) == 1 and (not header or _are_result_fields(header))


def _is_word_vectors(path: Path) -> bool:
    import h5py

    with h5py.File(path) as store:
        return not len(store) or "words" in store["0"].attrs


def _is_elmo_weights(path: Path) -> bool:
    import h5py

    with h5py.File(path) as store:
        return "char_embed" in store


def _starts_with(pattern: bytes) -> Callable[[Path], bool]:
    return lambda path: re.match(pattern, _start(path), re.DOTALL) is not None


def _is_drawing(path: Path) -> bool:
    return b"Matplotlib" in path.read_bytes()


# By command, and then by file extension, where `*` is any.
_FORMS: dict[str, dict[str, Callable[[Path], bool]]] = {
    "predict": {
        ".jsonl": _is_result_lines,
        ".csv": _is_result_table,
        ".tsv": _is_result_table,
        ".xlsx": _is_result_workbook,
        ".conll": _starts_with(rb"\n*([^\t\r\n]*\t[^\t\r\n]+\n|\n+\Z)"),
        ".conllu": _starts_with(rb"(#[^\n]*\n)*[\d.-]+(\t[^\t\r\n]*){9}"),
    },
    "embed": {
        ".jsonl": _starts_with(rb'\{"embedding": \['),
        ".npy": _starts_with(rb"\x93NUMPY\x01\x00..\{'descr': '<f4', 'fortran_order': False, 'shape': \((0,|\d+, \d)"),
        "*": _is_word_vectors,
    },
    "plot": {"*": _is_drawing},
    "export": {"*": lambda path: _starts_with(rb"\d+ \d+\n")(path) or _is_elmo_weights(path)},
    "export's options": {"*": lambda path: "char_cnn" in json.loads(path.read_bytes())},
}


def _is_earlier_result(path: Path, command: str) -> bool:
    forms = _FORMS[command]
    try:
        return (forms.get(path.suffix.lower()) or forms["*"])(path)
    except (ValueError, LookupError, AttributeError, TypeError, OSError, SyntaxError, BadZipFile, csv.Error):
        return False  # What cannot be read as a result is not one.


def refuse_other_file(path: Path, command: str) -> None:
    """Raise if `path` has content that is not an earlier result of `command`."""
    if path.is_file() and path.stat().st_size and not _is_earlier_result(path, command):
        raise InputError(
            f"{path} exists, and is not an earlier result of this command. Choose another --out, or pass --overwrite."
        )
