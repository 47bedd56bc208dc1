"""The rows of a table as records with named fields. No value is converted: `NA` and `007` stay as they are."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, dropwhile, islice
from pathlib import Path

from ..errors import InputError
from .headers import Row, count_extra_header_rows, find_header, is_blank_row
from .records import Columns, Expect, Fields, Record, Repeated, column_key, is_blank

NumberedRow = tuple[int, Row]  # A line's number and its cells, of which an empty line has none.
Rows = Iterable[NumberedRow]
_SAMPLE_ROWS = 1000  # These first rows decide the header and the width.


def table_records(rows: Rows, path: Path, columns: Columns, expect: Expect, is_sheet: bool = False) -> Iterator[Record]:
    """Find the header, perhaps below a title, and yield a record for each row after it.

    In a sheet, a cell beyond the header is a note. In a text file, it means that a separator was not quoted.
    """
    rows = dropwhile(lambda row: is_blank_row(row[1]), rows)
    sample = list(islice(rows, _SAMPLE_ROWS))
    if not sample:
        return
    sample_cells = [cells for _, cells in sample]
    header_index = find_header(sample_cells, columns, expect, str(path))
    layout = _choose_layout(sample_cells, header_index, columns, is_sheet)
    body = chain(_below_header(sample, header_index, path, columns), rows)
    yield from _records(islice(body, columns.skip_rows, None), layout, path, is_sheet)


class _Layout:
    """A layout holds the names of a table's columns. A column with no name of its own goes by its number.

    Args:
        header: The header's cells, or none.
        width: The number of columns that every record has.
        most_cells: The number of cells that a line of a text file may fill.
    """

    def __init__(self, header: Row, width: int, most_cells: int) -> None:
        self.width = width
        self.most_cells = most_cells
        names = [""] * width
        for index, cell in enumerate(header[:width]):
            if not is_blank(cell):
                names[index] = str(cell).strip()
        self._header_keys = [column_key(name) for name in names]

        numbers_by_key: dict[str, list[str]] = defaultdict(list)
        for number, key in enumerate(self._header_keys, 1):
            numbers_by_key[key].append(str(number))
        repeated = {key: numbers for key, numbers in numbers_by_key.items() if len(numbers) > 1}
        self._repeated_names = {key: numbers for key, numbers in repeated.items() if key and not key.isdecimal()}

        self.headers: dict[str, str] = {}
        for number, (name, key) in enumerate(zip(names, self._header_keys, strict=True), 1):
            if not key or key in repeated:
                self.headers[str(number)] = f"{name} column {number}".strip()
            elif key.isdecimal() and int(key) <= width:  # The name is some column's number.
                self.headers[str(number)] = name
            else:
                self.headers[key] = name

    def repeats_header(self, cells: Row) -> bool:
        """Return whether a row is the header again, as in files that were joined."""
        keys = self._header_keys
        if self.width <= 1 or column_key(cells[0]) != keys[0]:
            return False
        return list(map(column_key, cells[: self.width])) == keys

    def record(self, where: str, cells: Row) -> Record:
        """Return a row's cells under the names of their columns."""
        headers = self.headers
        if len(cells) < self.width:
            cells = cells + [None] * (self.width - len(cells))
        fields = Fields(zip(headers, cells, strict=False))
        # Columns past the last name count only in the rows that use them.
        if len(cells) > self.width:
            beyond = enumerate(cells[self.width :], self.width + 1)
            extra = {str(number): cell for number, cell in beyond if not is_blank(cell)}
            if extra:
                fields.update(extra)
                headers = headers | {number: f"column {number}" for number in extra}
        for key, numbers in self._repeated_names.items():
            fields[key] = Repeated(key, numbers, list(map(fields.get, numbers)))
        return Record(where, fields, headers)


def _filled_width(cells: Row) -> int:
    """Return the number of a row's last cell that is not blank."""
    return max((number for number, cell in enumerate(cells, 1) if not is_blank(cell)), default=0)


def _choose_layout(sample: list[Row], header_index: int | None, columns: Columns, is_sheet: bool) -> _Layout:
    """Return the layout that the header shows, or else that the widest of the first rows do."""
    longest_row = max(map(len, sample))
    if header_index is None:
        header = []
        most_cells = longest_row
        width = max(map(_filled_width, sample))
    else:
        header = sample[header_index]
        most_cells = len(header)
        width = _filled_width(header)

    # A column that was chosen by its number needs no name.
    n_columns = longest_row if is_sheet else most_cells
    for name in chain(*columns.named.values()):
        if name.isdecimal() and int(name) <= n_columns:
            width = max(width, int(name))
    return _Layout(header, width, most_cells)


def _below_header(sample: list[NumberedRow], header_index: int | None, path: Path, columns: Columns) -> Rows:
    """Return the rows of `sample` that lie below the header, and note where the data starts."""
    if header_index is None:
        columns.note("no header")
        below = sample
    else:
        if header_index > 0:
            line_number, _ = sample[header_index]
            columns.note(f"header on line {line_number}")
        below = sample[header_index + 1 :]

    if columns.skip_rows:
        columns.applied.add("--skip-rows")
        columns.note(f"skipped the first {columns.skip_rows:,} row(s) below any header")
    elif header_index is not None:
        count = count_extra_header_rows([cells for _, cells in below])
        if count:
            columns.doubt(
                f"The {count} row(s) below the header of {path.name} look like more headings. "
                f"If they are, pass --skip-rows {count}."
            )
    return below


def _records(rows: Rows, layout: _Layout, path: Path, is_sheet: bool) -> Iterator[Record]:
    """Yield a record for each row, except for repeats of the header and for blank rows at the end."""
    place = f"{path}, line "
    most_cells = layout.most_cells
    is_single_column = layout.width == 1
    waiting_blanks: list[Record] = []
    for number, cells in rows:
        where = f"{place}{number}"
        if len(cells) > most_cells and not is_sheet and not is_blank_row(cells[most_cells:]):
            raise InputError(
                f"{where}: {len(cells)} fields under a header of {most_cells}. "
                "Put double quotes around any text that contains the separator."
            )
        # The first cell settles it for most rows, and is quicker to test than all of them.
        is_filled = (len(cells) > 0 and not is_blank(cells[0])) or not is_blank_row(cells)
        # A quoted empty text is a row, also at the end.
        if is_filled or (is_single_column and cells == [""]):
            if layout.repeats_header(cells):
                continue
            if waiting_blanks:
                yield from waiting_blanks
                waiting_blanks.clear()
            yield layout.record(where, cells)
        elif len(cells) > 1 or is_single_column or is_sheet:
            waiting_blanks.append(layout.record(where, cells))
        else:
            waiting_blanks.append(Record(where, Fields(), layout.headers))  # An empty line, which may end a sentence.
