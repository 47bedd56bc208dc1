"""A command may replace its own earlier result, and no other file.

Labels with their probabilities are known by their form. Any other result, such as CoNLL or a regressor's scores, could
be someone's data, so a hidden receipt beside it holds its checksum.
"""

import csv
import json
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from .._files import MAX_LINE_LENGTH, write_whole
from ..errors import InputError
from .fingerprints import fingerprint_file

_ROWS_CHECKED = 100
_INPUT_FIELDS = ("text", "text_pair", "tokens")
_BYTE_ORDER_MARK = "\ufeff"
_READING_ERRORS = (ValueError, LookupError, AttributeError, TypeError, OSError, SyntaxError, BadZipFile, csv.Error)


def refuse_other_file(path: Path, command: str) -> None:
    """Raise if `path` has content that is not an earlier result of `command`."""
    has_content = path.is_file() and path.stat().st_size > 0
    if has_content and not _is_earlier_result(path, command):
        raise InputError(
            f"{path} exists, and is not an earlier result of this command, or was changed since. "
            "Choose another --out, or pass --overwrite."
        )


def remember_result(path: Path, command: str) -> None:
    """Leave a receipt for the file that `command` has just written, if its form does not show who wrote it."""
    if path.stat().st_size > 0 and not _has_result_form(path, command):
        write_whole(_receipt_path(path), _receipt(path, command))


def _is_earlier_result(path: Path, command: str) -> bool:
    if _has_result_form(path, command):
        return True
    receipt_path = _receipt_path(path)
    return receipt_path.is_file() and receipt_path.read_bytes() == _receipt(path, command).encode()


def _receipt_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.made")


def _receipt(path: Path, command: str) -> str:
    """Return the text of the receipt for a file as it is."""
    return f"Made by hf-pretrain {command}, which may replace it while its SHA-256 is {fingerprint_file(path)}.\n"


def _first_lines(path: Path) -> list[str]:
    with path.open("rb") as file:
        lines = iter(partial(file.readline, MAX_LINE_LENGTH), b"")
        return [line.decode() for line in islice(lines, _ROWS_CHECKED)]


def _are_predictions(rows: Iterable[Mapping[str, Any]]) -> bool:
    """Return whether the rows have an input, and right after it a classifier's or a tagger's answer and probability."""
    rows = list(rows)
    names = list(rows[0])
    if names[0] not in _INPUT_FIELDS:
        return False
    match [name for name in names if name not in _INPUT_FIELDS]:
        case ["labels" | "tags", "scores", *_]:
            return True
        case ["label", "score", *_]:
            scores = [float(row["score"]) for row in rows if row["score"] not in (None, "")]
            return all(0 < score <= 1 for score in scores)
        case _:
            return False


def _is_result_lines(path: Path) -> bool:
    return _are_predictions(map(json.loads, _first_lines(path)))


def _is_result_table(path: Path, delimiter: str) -> bool:
    """Return whether a table holds predictions as they were written."""
    header, *lines = _first_lines(path)
    # One that a spreadsheet has saved again, perhaps with corrections, has lost the mark or gained a CR.
    if not header.startswith(_BYTE_ORDER_MARK) or header.endswith("\r\n"):
        return False
    csv.field_size_limit(MAX_LINE_LENGTH)
    rows = csv.DictReader([header.removeprefix(_BYTE_ORDER_MARK), *lines], delimiter=delimiter)
    return _are_predictions(rows)


def _is_result_workbook(path: Path) -> bool:
    """Return whether a workbook holds predictions, and no spreadsheet has saved it since."""
    from openpyxl import load_workbook

    with path.open("rb") as file:
        book = load_workbook(file, read_only=True)
        header, *rows = islice(book.active.iter_rows(values_only=True), _ROWS_CHECKED)
    is_untouched = book.properties.creator == "openpyxl" and not book.properties.lastModifiedBy
    if not is_untouched or book.sheetnames != ["Sheet"]:
        return False
    return _are_predictions(dict(zip(header, row, strict=False)) for row in rows)


def _is_word_vectors(path: Path) -> bool:
    import h5py

    with h5py.File(path) as store:
        return "words" in store["0"].attrs


def _is_text_vectors(path: Path) -> bool:
    first_row = json.loads(_first_lines(path)[0])
    return list(first_row) == ["embedding"]


# By command and file extension.
_FORM_CHECKS: dict[tuple[str, str], Callable[[Path], bool]] = {
    ("predict", ".jsonl"): _is_result_lines,
    ("predict", ".csv"): partial(_is_result_table, delimiter=","),
    ("predict", ".tsv"): partial(_is_result_table, delimiter="\t"),
    ("predict", ".xlsx"): _is_result_workbook,
    ("embed", ".jsonl"): _is_text_vectors,
    ("embed", ".hdf5"): _is_word_vectors,
    ("embed", ".h5"): _is_word_vectors,
}


def _has_result_form(path: Path, command: str) -> bool:
    """Return whether a file's form shows that `command` wrote it."""
    check = _FORM_CHECKS.get((command, path.suffix.lower()))
    if check is None:
        return False
    try:
        return check(path)
    except _READING_ERRORS:
        return False  # What cannot be read as a result is not one.
