"""Excel's workbooks: which sheet holds the data, and its cells as a person sees them."""

import io
import re
import warnings
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import IO, TYPE_CHECKING
from zipfile import BadZipFile, ZipFile
from zlib import error as ZlibError

from .._files import check_zip, open_bytes
from ..errors import InputError, cause_of, suggestion
from .headers import HEADER_WITHIN, HeaderRank, Row, header_rank
from .records import Columns, Expect, Record, column_key, is_blank
from .tables import table_records

if TYPE_CHECKING:
    from openpyxl.worksheet._read_only import ReadOnlyWorksheet

WORKBOOK_ENDINGS = (".xlsx", ".xlsm")
_ESCAPE = re.compile(r"_x([0-9A-Fa-f]{4})_")
# XML cannot hold most control characters, and its parsers turn CR into LF.
_TO_ESCAPE = re.compile("[\0-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}[_\0-\x08\x0b-\x1f\ufffe\uffff])")
_MERGED_RANGE = re.compile(rb"<(?:\w+:)?mergeCell\s+ref=[\"']([A-Z]+\d+:[A-Z]+\d+)")
_STRICT = b"http://purl.oclc.org/ooxml/"
_TRANSITIONAL = b"http://schemas.openxmlformats.org/"
_REPLACEMENTS = {
    # Strict Open XML is the same format under other namespaces, which openpyxl does not know.
    _STRICT + b"spreadsheetml/": _TRANSITIONAL + b"spreadsheetml/2006/",
    _STRICT + b"officeDocument/": _TRANSITIONAL + b"officeDocument/2006/",
    # openpyxl decodes this one escape, which would make the text after it look like another.
    b"_x005F_": b"_x005f_",
}
_LONGEST_GAP = 1000  # More empty rows than this are no part of a table.


def escaped(text: str) -> str:
    """Return a text as a cell must hold it, with Excel's `_xHHHH_` escapes."""
    return _TO_ESCAPE.sub(lambda match: f"_x{ord(match[0]):04X}_", text)


def _unescaped(text: str) -> str:
    if "_x" not in text:
        return text
    units = _ESCAPE.sub(lambda match: chr(int(match[1], 16)), text)
    # An emoji is escaped as two halves.
    return units.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


class _Workbook:
    """The sheets by name. Their cells are read on demand, so the empty ones take no memory."""

    def __init__(self, content: IO[bytes]) -> None:
        from openpyxl.reader.excel import ExcelReader

        merged: dict[str, list[bytes]] = {}
        copy = io.BytesIO()
        with ZipFile(content) as original, ZipFile(copy, "w") as archive:
            for name in original.namelist():
                part = original.read(name)
                for old, new in _REPLACEMENTS.items():
                    part = part.replace(old, new)
                merged[name] = _MERGED_RANGE.findall(part)
                archive.writestr(name, part)
        reader = ExcelReader(copy, read_only=True, data_only=True, keep_links=False)
        reader.read()
        self.sheets: dict[str, ReadOnlyWorksheet] = {sheet.title: sheet for sheet in reader.wb.worksheets}
        self._merged = {sheet.name: merged.get(link.target, []) for sheet, link in reader.parser.find_sheets()}

    def filled_rows(self, name: str) -> Iterator[tuple[int, Row]]:
        """Yield the number and the cells of each row that has any, up to its last filled cell."""
        sheet = self.sheets[name]
        sheet.reset_dimensions()  # One far cell would otherwise make every row as wide.
        for number, row in enumerate(sheet.iter_rows(), 1):
            if not row:
                continue
            # A cell with an error, such as #DIV/0!, has no value.
            values = [None if cell.data_type == "e" else cell.value for cell in row]
            while values and is_blank(values[-1]):
                values.pop()
            if values:
                yield number, [_unescaped(value) if isinstance(value, str) else value for value in values]

    def rows(self, name: str) -> dict[int, Row]:
        """Return the filled rows by number. A cell that is merged over several rows has its value in each."""
        from openpyxl.utils.cell import range_boundaries

        rows = dict(self.filled_rows(name))
        last_row = max(rows, default=0)
        for merged in self._merged[name]:
            column, top, _, bottom = range_boundaries(merged.decode())
            if len(rows.get(top, ())) < column:
                continue
            for number in range(top + 1, min(bottom, last_row) + 1):
                if number in rows:
                    rows[number] += [None] * (column - len(rows[number]))
                    rows[number][column - 1] = rows[top][column - 1]
        return rows


def _named_sheet(book: _Workbook, wanted: str | int, path: Path) -> str:
    names = list(book.sheets)
    for name in names:
        if column_key(name) == column_key(wanted):
            return name
    if str(wanted).isdecimal() and 1 <= int(wanted) <= len(names):
        return names[int(wanted) - 1]
    raise InputError(f"{path} has no sheet {wanted!r}.{suggestion(str(wanted), names)}")


def _sheet_with_data(book: _Workbook, path: Path, columns: Columns, expect: Expect) -> str | None:
    """Return the sheet whose header has most of the needed columns. A hidden one counts only if no other has texts."""
    ranks = {}
    for name in book.sheets:
        if start := [cells for _, cells in islice(book.filled_rows(name), HEADER_WITHIN)]:
            is_visible = book.sheets[name].sheet_state == "visible"
            rank = max(header_rank(cells, columns, expect) for cells in start)
            ranks[name] = (rank >= HeaderRank.TEXT, is_visible, rank)
    best = [name for name, rank in ranks.items() if rank == max(ranks.values())]
    if len(best) > 1 and ranks[best[0]][-1] > HeaderRank.UNKNOWN:
        raise InputError(f"{path}: several sheets hold data ({', '.join(map(repr, best))}). Choose one with --sheet.")
    return next(iter(best), None)


def _with_empty_rows(rows: dict[int, Row], path: Path, columns: Columns) -> Iterator[tuple[int, Row]]:
    """Yield the table's rows, with the empty ones between them. Cells far below and beside it are left out."""
    from openpyxl.utils.cell import get_column_letter

    previous = width = 0
    for number, cells in rows.items():
        if number - previous <= _LONGEST_GAP:
            yield from ((empty, []) for empty in range(previous + 1, number))
        elif width and all(map(is_blank, cells[:width])):
            cell = f"{get_column_letter(len(cells))}{number}"
            columns.doubts[f"The cell {cell} of {path.name} lies far outside the table, and is left out."] = None
            continue
        elif width:
            columns.notes[f"without the empty rows {previous + 1:,} to {number - 1:,}"] = None
        yield number, cells
        previous = number
        width = max(width, len(cells))


def read_workbook(path: Path, columns: Columns, expect: Expect) -> Iterator[Record]:
    # openpyxl warns of styles and extensions that it would not save again.
    with open_bytes(path) as file, warnings.catch_warnings(action="ignore"):
        try:
            check_zip(path, content := io.BytesIO(file.read()))
            book = _Workbook(content)
            if columns.sheet is None:
                name = _sheet_with_data(book, path, columns, expect)
            else:
                name = _named_sheet(book, columns.sheet, path)
                columns.applied.add("--sheet")
            rows = {} if name is None else book.rows(name)
        except InputError:
            raise
        # A damaged part fails in the XML parser, or wherever openpyxl first misses something.
        except (BadZipFile, ZlibError, SyntaxError, LookupError, ValueError, TypeError, OSError) as error:
            raise InputError(
                f"{path}: not a valid .xlsx workbook ({cause_of(error)}). Save it again from the spreadsheet."
            ) from None
    if len(book.sheets) > 1:
        columns.notes[f"the sheet {name!r} of {len(book.sheets)}"] = None
    return table_records(_with_empty_rows(rows, path, columns), path, columns, expect, is_sheet=True)
