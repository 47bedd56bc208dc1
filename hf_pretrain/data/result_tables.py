"""Results as CSV, TSV and Excel tables, in which users' text stays text."""

import csv
import io
import json
import logging
import math
import re
import shutil
from collections.abc import Iterable, Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryFile
from types import SimpleNamespace
from typing import IO, TYPE_CHECKING, Any
from zipfile import ZIP_DEFLATED, ZipFile

from .._files import MAX_LINE_LENGTH
from ..base.tokenization_base import encodable
from ..errors import InputError
from .examples import batched
from .workbooks import escaped

if TYPE_CHECKING:
    from openpyxl import Workbook
    from openpyxl.worksheet.worksheet import Worksheet

logger = logging.getLogger(__name__)

EXCEL_ROWS = (1 << 20) - 1  # Below the header.
EXCEL_COLUMNS = 1 << 14
_EXCEL_CHARACTERS = 32_767
_EXCEL_DIGITS = 15
_BYTES_PER_UTF16_UNIT = 2
_ESCAPE_LENGTH = len("_x0000_")  # No character takes more room in a cell.
_ROWS_AT_ONCE = 1024
_WIDEST_COLUMN = 70  # In characters.
_COLUMN_MARGIN = 3
_PLAIN_TYPES = {str, int, float, bool, type(None)}
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_FORMULA_AFTER_NUL = re.compile(f"\0(?:{_FORMULA.pattern})")
_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?([eE][-+]?\d+)?")


def _flat_row(result: dict[str, Any]) -> dict[str, Any]:
    """Return a result as cells. Several tasks get columns named `task/key`, and several labels are `a;b`."""
    row = {}
    for name, value in result.items():
        if isinstance(value, dict):
            for key, inner in value.items():
                row[f"{name}/{key}"] = _as_cell(inner)
        elif name == "labels" and isinstance(value, list) and "tokens" not in result:
            row[name] = ";".join(map(_item_as_text, value))  # This form reads back.
        else:
            row[name] = _as_cell(value)
    return row


def _as_cell(value: object) -> object:
    """Return a list or an object as text, and any other value as it is."""
    if isinstance(value, str):
        return str(value)
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return _list_as_text(value)
    if isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return value


def _list_as_text(items: Iterable[object]) -> str:
    """Return the items with spaces between them, or with bars if they have spaces of their own."""
    texts = []
    for item in items:
        if type(item) is str:  # Tokens and tags are most of the items, and a call for each is slow.
            texts.append(item)
        elif isinstance(item, dict):
            texts.append(" ".join(map(_item_as_text, item.values())))  # Such as the fields of an entity, in order.
        else:
            texts.append(_item_as_text(item))
    has_spaces = any(" " in text for text in texts)
    separator = " | " if has_spaces else " "
    return separator.join(texts)


def _item_as_text(item: object) -> str:
    """Return an item of a list as text. A missing one keeps its place, under JSON's name for it."""
    if item is None:
        return "null"
    return str(item)


def _safe_cell(cell: object) -> object:
    """Return a cell that UTF-8 can hold, with a quote before a text that a spreadsheet would run as a formula."""
    if not isinstance(cell, str):
        return cell
    if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell):
        cell = f"'{cell}"
    if cell.isascii():
        return cell
    return encodable(cell)


def _safe_column(cells: list[Any]) -> list[Any]:
    """Return a column's cells with none that would run. One search of all of them is faster than one of each."""
    try:
        joined = "\0" + "\0".join(cells)
    except TypeError:  # Some cells are not strings.
        is_safe = str not in set(map(type, cells))
    else:
        is_safe = _FORMULA_AFTER_NUL.search(joined) is None and encodable(joined) == joined
    if is_safe:
        return cells
    return list(map(_safe_cell, cells))


def _as_csv(rows: Iterable[Iterable[object]], delimiter: str) -> str:
    """Return rows as CSV with LF line ends. Told to end lines so, `csv` would leave a CR inside a text unquoted."""
    lines: list[str] = []
    collector = SimpleNamespace(write=lines.append)
    csv.writer(collector, delimiter=delimiter).writerows(rows)
    return "".join([line.removesuffix("\r\n") + "\n" for line in lines])


def write_table(results: Iterable[dict[str, Any]], path: Path, delimiter: str) -> None:
    """Write results as CSV or TSV, with a column for every field that any of them has."""
    csv.field_size_limit(MAX_LINE_LENGTH)
    # The header needs every row's fields, so the rows wait on disk.
    with TemporaryFile("w+", encoding="utf-8", newline="", dir=path.parent) as body:
        names, n_narrow_rows = _write_body(results, body, delimiter)
        body.seek(0)
        with path.open("w", encoding="utf-8", newline="") as file:
            if names:
                file.write("\ufeff")  # The byte-order mark is what tells Excel that the file is UTF-8.
                file.write(_as_csv([map(_safe_cell, names)], delimiter))
            narrow_rows = islice(csv.reader(body, delimiter=delimiter), n_narrow_rows)
            for rows in batched(narrow_rows, _ROWS_AT_ONCE):
                padded_rows = [cells + [""] * (len(names) - len(cells)) for cells in rows]
                file.write(_as_csv(padded_rows, delimiter))
            shutil.copyfileobj(body, file)


def _write_body(results: Iterable[dict[str, Any]], file: IO[str], delimiter: str) -> tuple[list[str], int]:
    """Write the rows without a header. Return the columns' names, and how many rows came before the last new one."""
    names: dict[str, None] = {}
    n_rows = 0
    n_narrow_rows = 0
    for rows in batched(results, _ROWS_AT_ONCE):
        values = chain.from_iterable(map(dict.values, rows))
        if not _PLAIN_TYPES.issuperset(map(type, values)):
            rows = list(map(_flat_row, rows))
        names_in_batch = dict.fromkeys(chain.from_iterable(rows))
        if names_in_batch.keys() - names.keys():
            names.update(names_in_batch)
            n_narrow_rows = n_rows

        columns = []
        for name in names:
            cells = [row.get(name) for row in rows]
            columns.append(_safe_column(cells))
        file.write(_as_csv(zip(*columns, strict=True), delimiter))
        n_rows += len(rows)
    return list(names), n_narrow_rows


def check_workbook_size(rows: int, columns: int) -> None:
    """Raise if a sheet cannot hold so many rows or columns."""
    if rows > EXCEL_ROWS:
        raise InputError(f"The results are past Excel's limit of {EXCEL_ROWS:,} rows. Write .csv instead.")
    if columns > EXCEL_COLUMNS:
        raise InputError(f"The results are past Excel's limit of {EXCEL_COLUMNS:,} columns. Write .csv instead.")


def write_workbook(
    results: Iterable[dict[str, Any]], path: Path, choices: Mapping[str, list[str]] | None = None
) -> None:
    """Write results as a workbook, with a warning if a text is too long for its cell.

    The columns in `choices` are for a person to fill in, and get a drop-down list.
    """
    from openpyxl import Workbook

    rows = list(map(_flat_row, islice(results, EXCEL_ROWS + 1)))  # One more is enough to show that there are too many.
    names = list(dict.fromkeys(chain.from_iterable(rows)))
    check_workbook_size(len(rows), len(names))
    header = {name: name for name in names}

    book = Workbook()
    sheet = book.active
    rows_of_cut_cells = []
    for row_number, row in enumerate([header, *rows], 1):
        for column_number, name in enumerate(names, 1):
            value = row.get(name)
            if _is_native(value):
                sheet.cell(row_number, column_number, value)
                continue
            text = encodable(str(value))
            kept = _cut_to_fit(text)
            if len(kept) < len(text):
                rows_of_cut_cells.append(row_number)
            cell = sheet.cell(row_number, column_number, escaped(kept))
            cell.data_type = "s"  # A string, and never a formula.
    for name, values in (choices or {}).items():
        _offer_choices(book, names.index(name) + 1, values)
    path.write_bytes(_as_bytes(book))
    if rows_of_cut_cells:
        logger.warning(
            f"{len(rows_of_cut_cells):,} cell(s) of the workbook were cut to Excel's {_EXCEL_CHARACTERS:,} characters "
            f"(first: row {rows_of_cut_cells[0]:,}). "
            "The results are of the whole texts, which .csv and .jsonl also keep."
        )


def _offer_choices(book: "Workbook", column_number: int, values: list[str]) -> None:
    """Give a column a drop-down list that also takes any other value, and lay the sheet out for reading."""
    from openpyxl.styles import Alignment
    from openpyxl.worksheet.datavalidation import DataValidation

    sheet = book.active
    # A list that is written into the rule can have only 255 characters, and no commas.
    hidden = book.create_sheet(f"choices{column_number}")
    hidden.sheet_state = "hidden"
    for row_number, value in enumerate(values, 1):
        hidden.cell(row_number, 1, escaped(encodable(value))).data_type = "s"
    rule = DataValidation("list", formula1=f"{hidden.title}!$A$1:$A${len(values)}", allow_blank=True)
    rule.showErrorMessage = False
    sheet.add_data_validation(rule)

    sheet.freeze_panes = "A2"
    for header, *cells in sheet.iter_cols():
        longest = max(len(str(cell.value or "")) for cell in (header, *cells))
        if header.column == column_number:
            longest = max(longest, *map(len, values))
            rule.add(f"{cells[0].coordinate}:{cells[-1].coordinate}")
        sheet.column_dimensions[header.column_letter].width = min(longest + _COLUMN_MARGIN, _WIDEST_COLUMN)
        for cell in cells:
            cell.alignment = Alignment(vertical="top", wrap_text=True)
            if header.column == column_number:
                cell.number_format = "@"  # Or a label such as 1-2 would become a date.


def _is_native(value: object) -> bool:
    """Return whether Excel can hold the value as a number or a date. It keeps 15 digits, and no time zones."""
    if isinstance(value, int):
        return abs(value) < 10**_EXCEL_DIGITS
    if isinstance(value, float | Decimal):
        return math.isfinite(value)
    if isinstance(value, date | time | timedelta):
        return not getattr(value, "tzinfo", None)
    return value is None


def _cut_to_fit(text: str) -> str:
    """Return as much of a text as a cell holds. Excel counts an emoji twice, and openpyxl counts the escapes."""
    text = text[:_EXCEL_CHARACTERS]
    while True:
        length = len(escaped(text).encode("utf-16-le")) // _BYTES_PER_UTF16_UNIT
        excess = length - _EXCEL_CHARACTERS
        if excess <= 0:
            return text
        n_to_drop = math.ceil(excess / _ESCAPE_LENGTH)
        text = text[:-n_to_drop]


def _as_bytes(book: "Workbook") -> bytes:
    """Return a workbook's file. `book.save` would write each sheet to the temporary folder, which is often small."""
    from openpyxl.drawing.spreadsheet_drawing import SpreadsheetDrawing
    from openpyxl.worksheet._writer import WorksheetWriter
    from openpyxl.writer.excel import ExcelWriter

    content = io.BytesIO()
    archive = ZipFile(content, "w", ZIP_DEFLATED)

    class InMemoryWriter(ExcelWriter):
        def write_worksheet(self, sheet: "Worksheet") -> None:
            sheet._drawing = SpreadsheetDrawing()
            writer = WorksheetWriter(sheet, io.BytesIO())
            writer.write()
            archive.writestr(sheet.path.removeprefix("/"), writer.read())
            self.manifest.append(sheet)

    InMemoryWriter(book, archive).save()
    return content.getvalue()
