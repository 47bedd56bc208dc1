"""A command may replace its own earlier result, and no other file.

Most results are known by their fields. Where other tools write the same form, as with CoNLL or `.npy`, a hidden receipt
beside the file holds its checksum.
"""

import csv
import hashlib
import json
from collections.abc import Callable, Iterable
from pathlib import Path
from zipfile import BadZipFile

from .._files import MAX_LINE_LENGTH, write_whole
from ..errors import InputError

_INPUT_FIELDS = ("text", "tokens")
_RESULT_FIELDS = {"score", "scores", "heads", "translation"}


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


def _is_text_vectors(path: Path) -> bool:
    return list(json.loads(_first_line(path))) == ["embedding"]


# By command and file extension. Any other result gets a receipt.
_FORMS: dict[tuple[str, str], Callable[[Path], bool]] = {
    ("predict", ".jsonl"): _is_result_lines,
    ("predict", ".csv"): _is_result_table,
    ("predict", ".tsv"): _is_result_table,
    ("predict", ".xlsx"): _is_result_workbook,
    ("embed", ".jsonl"): _is_text_vectors,
    ("embed", ".hdf5"): _is_word_vectors,
    ("embed", ".h5"): _is_word_vectors,
}


def _receipt_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.made")


def _receipt(path: Path, command: str) -> str:
    with path.open("rb") as file:
        checksum = hashlib.file_digest(file, "sha256").hexdigest()
    return f"Made by hf-pretrain {command}, which may replace it while its SHA-256 is {checksum}.\n"


def remember_result(path: Path, command: str) -> None:
    """Leave a receipt for the file that `command` has just written, if its form does not show who wrote it."""
    if (command, path.suffix.lower()) not in _FORMS:
        write_whole(_receipt_path(path), _receipt(path, command))


def _is_earlier_result(path: Path, command: str) -> bool:
    try:
        if has_form := _FORMS.get((command, path.suffix.lower())):
            return has_form(path)
        return _receipt_path(path).read_text("utf-8") == _receipt(path, command)
    except (ValueError, LookupError, AttributeError, TypeError, OSError, SyntaxError, BadZipFile, csv.Error):
        return False  # What cannot be read as a result is not one.


def refuse_other_file(path: Path, command: str) -> None:
    """Raise if `path` has content that is not an earlier result of `command`."""
    if path.is_file() and path.stat().st_size and not _is_earlier_result(path, command):
        raise InputError(
            f"{path} exists, and is not an earlier result of this command, or was changed since. "
            "Choose another --out, or pass --overwrite."
        )
