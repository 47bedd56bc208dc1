"""A command may replace its own earlier result, and no other file.

Labels with their probabilities are known by their form. Any other result, such as CoNLL or a regressor's scores, could
be someone's data, so a hidden receipt beside it holds its checksum.
"""

import csv
import hashlib
import json
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from .._files import MAX_LINE_LENGTH, write_whole
from ..errors import InputError

_ROWS_CHECKED = 100
_INPUT_FIELDS = ("text", "text_pair", "tokens")


def _first_lines(path: Path) -> list[str]:
    with path.open("rb") as file:
        lines = iter(partial(file.readline, MAX_LINE_LENGTH), b"")
        return [line.decode() for line in islice(lines, _ROWS_CHECKED)]


def _are_predictions(rows: Iterable[Mapping[str, Any]]) -> bool:
    """Whether the rows have an input, and right after it a classifier's or a tagger's answer with its probability."""
    rows = list(rows)
    names = list(rows[0])
    answer = [name for name in names if name not in _INPUT_FIELDS][:2]
    if names[0] not in _INPUT_FIELDS:
        return False
    if answer != ["label", "score"]:
        return answer in (["labels", "scores"], ["tags", "scores"])
    scores = [float(row["score"]) for row in rows if row["score"] not in (None, "")]
    return all(0 < score <= 1 for score in scores)


def _is_result_lines(path: Path) -> bool:
    return _are_predictions(map(json.loads, _first_lines(path)))


def _is_result_table(path: Path) -> bool:
    """One that a spreadsheet has saved again, perhaps with corrections, has lost the mark or gained a CR."""
    header, *lines = _first_lines(path)
    if not header.startswith("\ufeff") or header.endswith("\r\n"):
        return False
    delimiter = "," if path.suffix.lower() == ".csv" else "\t"
    csv.field_size_limit(MAX_LINE_LENGTH)
    return _are_predictions(csv.DictReader([header[1:], *lines], delimiter=delimiter))


def _is_result_workbook(path: Path) -> bool:
    from openpyxl import load_workbook

    with path.open("rb") as file:
        book = load_workbook(file, read_only=True)
        header, *rows = islice(book.active.iter_rows(values_only=True), _ROWS_CHECKED)
    is_untouched = book.properties.creator == "openpyxl" and not book.properties.lastModifiedBy
    records = (dict(zip(header, row, strict=False)) for row in rows)
    return is_untouched and book.sheetnames == ["Sheet"] and _are_predictions(records)


def _is_word_vectors(path: Path) -> bool:
    import h5py

    with h5py.File(path) as store:
        return "words" in store["0"].attrs


def _is_text_vectors(path: Path) -> bool:
    return list(json.loads(_first_lines(path)[0])) == ["embedding"]


# By command and file extension.
_FORMS: dict[tuple[str, str], Callable[[Path], bool]] = {
    ("predict", ".jsonl"): _is_result_lines,
    ("predict", ".csv"): _is_result_table,
    ("predict", ".tsv"): _is_result_table,
    ("predict", ".xlsx"): _is_result_workbook,
    ("embed", ".jsonl"): _is_text_vectors,
    ("embed", ".hdf5"): _is_word_vectors,
    ("embed", ".h5"): _is_word_vectors,
}


def _has_own_form(path: Path, command: str) -> bool:
    check = _FORMS.get((command, path.suffix.lower()))
    try:
        return check is not None and check(path)
    except (ValueError, LookupError, AttributeError, TypeError, OSError, SyntaxError, BadZipFile, csv.Error):
        return False  # What cannot be read as a result is not one.


def _receipt_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.made")


def _receipt(path: Path, command: str) -> bytes:
    with path.open("rb") as file:
        checksum = hashlib.file_digest(file, "sha256").hexdigest()
    return f"Made by hf-pretrain {command}, which may replace it while its SHA-256 is {checksum}.\n".encode()


def remember_result(path: Path, command: str) -> None:
    """Leave a receipt for the file that `command` has just written, if its form does not show who wrote it."""
    if path.stat().st_size and not _has_own_form(path, command):
        write_whole(_receipt_path(path), _receipt(path, command).decode())


def _is_earlier_result(path: Path, command: str) -> bool:
    if _has_own_form(path, command):
        return True
    receipt = _receipt_path(path)
    return receipt.is_file() and receipt.read_bytes() == _receipt(path, command)


def refuse_other_file(path: Path, command: str) -> None:
    """Raise if `path` has content that is not an earlier result of `command`."""
    if path.is_file() and path.stat().st_size and not _is_earlier_result(path, command):
        raise InputError(
            f"{path} exists, and is not an earlier result of this command, or was changed since. "
            "Choose another --out, or pass --overwrite."
        )
