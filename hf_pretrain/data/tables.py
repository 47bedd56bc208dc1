"""The rows of a table as records with named fields. No value is converted: `NA` and `007` stay as they are."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, dropwhile, islice, repeat
from pathlib import Path

from ..errors import InputError
from .headers import Row, count_extra_header_rows, find_header
from .records import Columns, Expect, Fields, Record, Repeated, column_key, is_blank

Rows = Iterable[tuple[int, Row]]  # A line's number and its cells, of which an empty line has none.
_SAMPLE = 1000


def is_blank_row(cells: Row) -> bool:
    return all(map(is_blank, cells))


def _filled_width(cells: Row) -> int:
    return max((number for number, cell in enumerate(cells, 1) if not is_blank(cell)), default=0)


class _Layout:
    """The names of a table's columns. A column with no name of its own goes by its number.

    Args:
        header: The header's cells, or none.
        width: The number of columns that every row has.
    """

    def __init__(self, header: Row, width: int) -> None:
        self.width = width
        names = ["" if is_blank(cell) else str(cell).strip() for cell in header[:width]] or [""] * width
        self._written_keys = list(map(column_key, names))
        numbers: dict[str, list[str]] = defaultdict(list)
        for number, key in enumerate(self._written_keys, 1):
            numbers[key].append(str(number))
        self._repeated = {key: own for key, own in numbers.items() if len(own) > 1 and key and not key.isdecimal()}
        self.headers: dict[str, str] = {}
        for number, (name, key) in enumerate(zip(names, self._written_keys, strict=True), 1):
            if not key or len(numbers[key]) > 1:
                self.headers[str(number)] = f"{name} column {number}".strip()
            elif key.isdecimal() and int(key) <= width:  # The name is some column's number.
                self.headers[str(number)] = name
            else:
                self.headers[key] = name

    def repeats_header(self, cells: Row) -> bool:
        """Files that were joined repeat their header."""
        keys = self._written_keys
        if self.width < 2 or column_key(cells[0]) != keys[0]:
            return False
        return list(map(column_key, cells[: self.width])) == keys

    def record(self, where: str, cells: Row) -> Record:
        headers = self.headers
        padded = cells if len(cells) >= self.width else chain(cells, repeat(None))
        fields = Fields(zip(headers, padded, strict=False))
        # Columns past the last name count only in the rows that use them.
        if len(cells) > self.width:
            beyond = enumerate(cells[self.width :], self.width + 1)
            if extra := {str(number): cell for number, cell in beyond if not is_blank(cell)}:
                fields.update(extra)
                headers = headers | {number: f"column {number}" for number in extra}
        for key, numbers in self._repeated.items():
            fields[key] = Repeated(key, numbers, list(map(fields.get, numbers)))
        return Record(where, fields, headers)


def _data_rows(start: list[tuple[int, Row]], position: int | None, path: Path, columns: Columns) -> Rows:
    """Return the rows of `start` that lie below the header at `position`, and below those that are to be skipped."""
    if position != 0:
        columns.notes["no header" if position is None else f"header on line {start[position][0]}"] = None
    below = start if position is None else start[position + 1 :]
    if columns.skip_rows:
        columns.applied.add("--skip-rows")
        columns.notes[f"skipped the first {columns.skip_rows:,} row(s) below any header"] = None
    elif position is not None and (count := count_extra_header_rows([cells for _, cells in below])):
        doubt = f"The {count} row(s) below the header of {path.name} look like more headings."
        columns.doubts[f"{doubt} If they are, pass --skip-rows {count}."] = None
    return below


def table_records(rows: Rows, path: Path, columns: Columns, expect: Expect, is_sheet: bool = False) -> Iterator[Record]:
    """Find the header, perhaps below a title, and name the cells of each row after it.

    In a sheet, a cell beyond the header is a note. In a text file, it means that a separator was not quoted.
    """
    rows = dropwhile(lambda row: is_blank_row(row[1]), rows)
    if not (start := list(islice(rows, _SAMPLE))):
        return
    position = find_header([cells for _, cells in start], columns, expect, str(path))
    header = [] if position is None else start[position][1]
    measured = [header] if header else [cells for _, cells in start]
    widest = max(map(len, measured))
    width = max(map(_filled_width, measured))
    # A column that was chosen by its number needs no name.
    chosen = [int(name) for name in chain(*columns.named.values()) if name.isdecimal()]
    present = max(len(cells) for _, cells in start) if is_sheet else widest
    layout = _Layout([*header, *[None] * present] if header else [], max([width, *(n for n in chosen if n <= present)]))
    place = f"{path}, line "
    blanks: list[Record] = []
    for number, cells in islice(chain(_data_rows(start, position, path, columns), rows), columns.skip_rows, None):
        where = f"{place}{number}"
        if len(cells) > widest and not is_sheet and not is_blank_row(cells[widest:]):
            raise InputError(
                f"{where}: {len(cells)} fields under a header of {widest}. "
                "Put double quotes around any text that contains the separator."
            )
        # A quoted empty text is a row, also at the end.
        if (cells and not is_blank(cells[0])) or not is_blank_row(cells) or (cells == [""] and width == 1):
            if not layout.repeats_header(cells):
                if blanks:
                    yield from blanks
                    blanks.clear()
                yield layout.record(where, cells)
        elif len(cells) > 1 or width == 1 or is_sheet:
            blanks.append(layout.record(where, cells))  # Those at the end are not rows.
        else:
            blanks.append(Record(where, Fields(), layout.headers))  # An empty line, which may end a sentence.
