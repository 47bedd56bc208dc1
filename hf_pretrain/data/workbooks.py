"""Excel's workbooks: which sheet holds the data, and its cells as a person sees them."""

import io
import re
import warnings
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import IO, TYPE_CHECKING, NamedTuple
from zipfile import BadZipFile, ZipFile
from zlib import error as ZlibError

from .._files import check_zip, open_bytes
from ..errors import InputError, cause_of, suggestion
from .headers import HEADER_WITHIN, HeaderRank, Row, header_rank, is_blank_row
from .records import Columns, Expect, Record, column_key, is_blank
from .tables import NumberedRow, table_records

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
# A damaged part fails in the XML parser, or wherever openpyxl first misses something.
_DAMAGE_ERRORS = (BadZipFile, ZlibError, SyntaxError, LookupError, ValueError, TypeError, OSError)


def read_workbook(path: Path, columns: Columns, expect: Expect) -> Iterator[Record]:
    """Return the records of the sheet that the user named, or else of the one that holds the data."""
    # openpyxl warns of styles and extensions that it would not save again.
    with open_bytes(path) as file, warnings.catch_warnings(action="ignore"):
        try:
            content = io.BytesIO(file.read())
            check_zip(path, content)
            book = _Workbook(content)
            name = _choose_sheet(book, path, columns, expect)
            rows = {}
            if name is not None:
                rows = book.rows(name)
        except InputError:
            raise
        except _DAMAGE_ERRORS as error:
            raise InputError(
                f"{path}: not a valid .xlsx workbook ({cause_of(error)}). Save it again from the spreadsheet."
            ) from None
    if len(book.sheets) > 1:
        columns.note(f"the sheet {name!r} of {len(book.sheets)}")
    return table_records(_with_empty_rows(rows, path, columns), path, columns, expect, is_sheet=True)


def escaped(text: str) -> str:
    """Return a text as a cell must hold it, with Excel's `_xHHHH_` escapes."""
    return _TO_ESCAPE.sub(lambda match: f"_x{ord(match[0]):04X}_", text)


def _unescaped(value: object) -> object:
    """Return a cell's value with Excel's escapes decoded, if it is a text."""
    if not isinstance(value, str) or "_x" not in value:
        return value
    code_units = _ESCAPE.sub(lambda match: chr(int(match[1], base=16)), value)
    # An emoji is escaped as two halves.
    return code_units.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


class _Workbook:
    """A workbook holds its sheets by name. Their cells are read on demand, so the empty ones take no memory."""

    def __init__(self, content: IO[bytes]) -> None:
        from openpyxl.reader.excel import ExcelReader

        merged_by_part: dict[str, list[bytes]] = {}
        readable_content = io.BytesIO()
        with ZipFile(content) as original, ZipFile(readable_content, "w") as copy:
            for part_name in original.namelist():
                part = original.read(part_name)
                for old, new in _REPLACEMENTS.items():
                    part = part.replace(old, new)
                merged_by_part[part_name] = _MERGED_RANGE.findall(part)
                copy.writestr(part_name, part)

        reader = ExcelReader(readable_content, read_only=True, data_only=True, keep_links=False)
        reader.read()
        self.sheets: dict[str, ReadOnlyWorksheet] = {sheet.title: sheet for sheet in reader.wb.worksheets}
        self._merged_ranges = {
            sheet.name: merged_by_part.get(link.target, []) for sheet, link in reader.parser.find_sheets()
        }

    def filled_rows(self, name: str) -> Iterator[NumberedRow]:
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
                yield number, list(map(_unescaped, values))

    def rows(self, name: str) -> dict[int, Row]:
        """Return the filled rows by number. A cell that is merged over several rows has its value in each."""
        from openpyxl.utils.cell import range_boundaries

        rows = dict(self.filled_rows(name))
        last_row = max(rows, default=0)
        for merged_range in self._merged_ranges[name]:
            column, top, _, bottom = range_boundaries(merged_range.decode())  # These count from 1.
            if len(rows.get(top, ())) < column:
                continue
            value = rows[top][column - 1]
            for number in range(top + 1, min(bottom, last_row) + 1):
                if number in rows:
                    cells = rows[number]
                    cells += [None] * (column - len(cells))
                    cells[column - 1] = value
        return rows


def _choose_sheet(book: _Workbook, path: Path, columns: Columns, expect: Expect) -> str | None:
    """Return the name of the sheet to read, or None if all are empty."""
    if columns.sheet is None:
        return _sheet_with_data(book, path, columns, expect)
    name = _named_sheet(book, columns.sheet, path)
    columns.applied.add("--sheet")
    return name


def _named_sheet(book: _Workbook, wanted: str | int, path: Path) -> str:
    """Return the name of the sheet that is called `wanted`, or else that has this number, counting from 1."""
    names = list(book.sheets)
    for name in names:
        if column_key(name) == column_key(wanted):
            return name
    if str(wanted).isdecimal() and 1 <= int(wanted) <= len(names):
        return names[int(wanted) - 1]
    raise InputError(f"{path} has no sheet {wanted!r}.{suggestion(str(wanted), names)}")


class _SheetRank(NamedTuple):
    """A rank says how likely a sheet is to hold the data. The earlier fields count for more."""

    has_texts: bool
    is_visible: bool
    header: HeaderRank


def _sheet_with_data(book: _Workbook, path: Path, columns: Columns, expect: Expect) -> str | None:
    """Return the sheet whose header has most of the needed columns. A hidden one counts only if no other has texts."""
    ranks = {}
    for name, sheet in book.sheets.items():
        top_rows = [cells for _, cells in islice(book.filled_rows(name), HEADER_WITHIN)]
        if top_rows:
            header = max(header_rank(cells, columns, expect) for cells in top_rows)
            is_visible = sheet.sheet_state == "visible"
            ranks[name] = _SheetRank(has_texts=header >= HeaderRank.TEXT, is_visible=is_visible, header=header)
    if not ranks:
        return None
    best_rank = max(ranks.values())
    best = [name for name, rank in ranks.items() if rank == best_rank]
    if len(best) > 1 and best_rank.header > HeaderRank.UNKNOWN:
        raise InputError(f"{path}: several sheets hold data ({', '.join(map(repr, best))}). Choose one with --sheet.")
    return best[0]


def _with_empty_rows(rows: dict[int, Row], path: Path, columns: Columns) -> Iterator[NumberedRow]:
    """Yield the table's rows, with the empty ones between them. Cells far below and beside it are left out."""
    from openpyxl.utils.cell import get_column_letter

    previous = 0
    width = 0  # Of the table so far.
    for number, cells in rows.items():
        if number - previous <= _LONGEST_GAP:
            for empty_number in range(previous + 1, number):
                yield empty_number, []
        elif width and is_blank_row(cells[:width]):
            address = f"{get_column_letter(len(cells))}{number}"
            columns.doubt(f"The cell {address} of {path.name} lies far outside the table, and is left out.")
            continue
        elif width:
            columns.note(f"without the empty rows {previous + 1:,} to {number - 1:,}")
        yield number, cells
        previous = number
        width = max(width, len(cells))
