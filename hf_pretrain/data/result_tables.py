"""Results as CSV, TSV and Excel tables, in which users' text stays text."""

import csv
import io
import json
import logging
import math
import re
import shutil
from collections.abc import Iterable
from datetime import date, time, timedelta
from decimal import Decimal
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryFile
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any
from zipfile import ZIP_DEFLATED, ZipFile

from .._files import MAX_LINE_LENGTH
from ..base.tokenization_base import encodable
from ..errors import InputError
from .examples import batched
from .workbooks import escaped

if TYPE_CHECKING:
    from openpyxl import Workbook

logger = logging.getLogger(__name__)

EXCEL_ROWS = (1 << 20) - 1  # Below the header.
EXCEL_COLUMNS = 1 << 14
_EXCEL_CHARACTERS = 32_767
_EXCEL_DIGITS = 15
_ROWS_AT_ONCE = 1024
_PLAIN_TYPES = {str, int, float, bool, type(None)}
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_SOME_FORMULA = re.compile(f"\0(?:{_FORMULA.pattern})")
_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?([eE][-+]?\d+)?")


def _cell(value: Any) -> Any:
    """Lists as text. An item with several fields, such as an entity, is their values in order."""
    if isinstance(value, str):
        return str(value)
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        items = [" ".join(map(str, item.values())) if isinstance(item, dict) else str(item) for item in value]
        return (" | " if any(" " in item for item in items) else " ").join(items)
    return json.dumps(value, ensure_ascii=False, default=str) if isinstance(value, dict) else value


def _flat(result: dict[str, Any]) -> dict[str, Any]:
    """Several tasks' results as columns named `task/key`, and several labels as `a;b`, which reads back."""
    row: dict[str, Any] = {}
    for name, value in result.items():
        if isinstance(value, dict):
            row |= {f"{name}/{key}": _cell(inner) for key, inner in value.items()}
        elif name == "labels" and isinstance(value, list) and "tokens" not in result:
            row[name] = ";".join(map(str, value))
        else:
            row[name] = _cell(value)
    return row


def _not_a_formula(cell: Any) -> Any:
    """A spreadsheet would run a text that starts like one."""
    if not isinstance(cell, str):
        return cell
    if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell):
        cell = f"'{cell}"
    return cell if cell.isascii() else encodable(cell)


def _safe_column(cells: list[Any]) -> list[Any]:
    """Return a column's cells with none that would run. One search of all of them is faster than one of each."""
    try:
        joined = "\0" + "\0".join(cells)
    except TypeError:
        return list(map(_not_a_formula, cells)) if str in set(map(type, cells)) else cells
    is_safe = _SOME_FORMULA.search(joined) is None and (joined.isascii() or encodable(joined) == joined)
    return cells if is_safe else list(map(_not_a_formula, cells))


def _lines(rows: Iterable[Iterable[Any]], delimiter: str) -> str:
    """Return rows as CSV with LF line ends. Told to end lines so, `csv` would leave a CR inside a text unquoted."""
    lines: list[str] = []
    csv.writer(SimpleNamespace(write=lines.append), delimiter=delimiter).writerows(rows)
    return "".join([line[:-2] + "\n" for line in lines])


def write_table(results: Iterable[dict[str, Any]], path: Path, delimiter: str) -> None:
    csv.field_size_limit(MAX_LINE_LENGTH)
    # The header needs every row's fields, so the rows wait on disk.
    with TemporaryFile("w+", encoding="utf-8", newline="", dir=path.parent) as waiting:
        names: dict[str, None] = {}
        written = 0
        narrow = 0  # The rows that were written before the last new field appeared.
        for rows in batched(results, _ROWS_AT_ONCE):
            if not set(map(type, chain.from_iterable(map(dict.values, rows)))) <= _PLAIN_TYPES:
                rows = list(map(_flat, rows))
            if not (found := dict.fromkeys(chain.from_iterable(rows))).keys() <= names.keys():
                names |= found
                narrow = written
            columns = [_safe_column([row.get(name) for row in rows]) for name in names]
            waiting.write(_lines(zip(*columns, strict=True), delimiter))
            written += len(rows)
        waiting.seek(0)
        with path.open("w", encoding="utf-8", newline="") as file:
            if names:
                # The byte-order mark is what tells Excel that the file is UTF-8.
                file.write("\ufeff" + _lines([map(_not_a_formula, names)], delimiter))
            for earlier in batched(islice(csv.reader(waiting, delimiter=delimiter), narrow), _ROWS_AT_ONCE):
                file.write(_lines((cells + [""] * (len(names) - len(cells)) for cells in earlier), delimiter))
            shutil.copyfileobj(waiting, file)


def check_workbook_size(rows: int, columns: int) -> None:
    if rows > EXCEL_ROWS:
        raise InputError(f"The results are past Excel's limit of {EXCEL_ROWS:,} rows. Write .csv instead.")
    if columns > EXCEL_COLUMNS:
        raise InputError(f"The results are past Excel's limit of {EXCEL_COLUMNS:,} columns. Write .csv instead.")


def _is_native(value: object) -> bool:
    """Whether Excel can hold the value as a number or a date. It keeps 15 digits, and no time zones."""
    if isinstance(value, int):
        return abs(value) < 10**_EXCEL_DIGITS
    if isinstance(value, float | Decimal):
        return math.isfinite(value)
    return value is None or (isinstance(value, date | time | timedelta) and not getattr(value, "tzinfo", None))


def _fitted(text: str) -> str:
    """Return as much of a text as a cell holds. Excel counts an emoji twice, and openpyxl counts the escapes."""
    text = text[:_EXCEL_CHARACTERS]
    while (excess := len(escaped(text).encode("utf-16-le")) // 2 - _EXCEL_CHARACTERS) > 0:
        text = text[: -math.ceil(excess / len("_x0000_"))]
    return text


def _saved(book: "Workbook") -> bytes:
    """Return a workbook's file. `book.save` would write each sheet to the temporary folder, which is often small."""
    from openpyxl.drawing.spreadsheet_drawing import SpreadsheetDrawing
    from openpyxl.worksheet._writer import WorksheetWriter
    from openpyxl.writer.excel import ExcelWriter

    content = io.BytesIO()
    archive = ZipFile(content, "w", ZIP_DEFLATED)

    class InMemory(ExcelWriter):
        def write_worksheet(self, sheet: Any) -> None:
            sheet._drawing = SpreadsheetDrawing()
            writer = WorksheetWriter(sheet, io.BytesIO())
            writer.write()
            archive.writestr(sheet.path.removeprefix("/"), writer.read())
            self.manifest.append(sheet)

    InMemory(book, archive).save()
    return content.getvalue()


def write_workbook(results: Iterable[dict[str, Any]], path: Path) -> None:
    from openpyxl import Workbook

    rows = list(map(_flat, islice(results, EXCEL_ROWS + 1)))
    names = list({name: None for row in rows for name in row})
    check_workbook_size(len(rows), len(names))
    book = Workbook()
    cut_rows = []
    for number, row in enumerate([dict(zip(names, names, strict=True)), *rows], 1):
        for column, name in enumerate(names, 1):
            if _is_native(value := row.get(name)):
                book.active.cell(number, column, value)
                continue
            text = encodable(str(value))
            if len(kept := _fitted(text)) < len(text):
                cut_rows.append(number)
            book.active.cell(number, column, escaped(kept)).data_type = "s"  # Never a formula.
    path.write_bytes(_saved(book))
    if cut_rows:
        logger.warning(
            f"{len(cut_rows):,} cell(s) of the workbook were cut to Excel's {_EXCEL_CHARACTERS:,} characters "
            f"(first: row {cut_rows[0]:,}). The results are of the whole texts, which .csv and .jsonl also keep."
        )
