"""CSV and TSV files, and tables with any other separator."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from .._files import MAX_LINE_LENGTH, extension, read_lines
from ..errors import FormError, InputError
from .headers import HEADER_WITHIN, has_known_name
from .records import Columns, Expect, Record
from .tables import Rows, table_records

TABLE_ENDINGS = (".csv", ".tsv", ".tab")
_QUOTING_DELIMITERS = ",;|"  # Programs that write these quote their texts. Those that write others often do not.
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_DECLARATION = re.compile(r'(?i)"?sep=(.)"?[,;\t]*\n')


def _choose_delimiter(lines: list[str], path: Path, columns: Columns) -> str:
    text = "".join(lines)

    def fit(delimiter: str) -> tuple[int, ...]:
        rows = [cells for cells in csv.reader(lines, delimiter=delimiter) if cells]
        header_width = max((len(cells) for cells in rows if has_known_name(cells, columns)), default=0)
        width, count = Counter(map(len, rows)).most_common(1)[0] if rows else (0, 0)
        if header_width == 1 and not any(name.isdecimal() and name != "1" for name in chain(*columns.named.values())):
            return 1, max(map(len, rows)) == 1  # Where Excel separates by semicolons, it does not quote a comma.
        if header_width:
            return header_width, 0
        # A comma in prose has a space after it.
        is_tight = 2 * text.count(f"{delimiter} ") < text.count(delimiter)
        return 0, is_tight and min(map(len, rows)) > 1, count if width > 1 else 0

    return max(",;\t|" if extension(path) == ".csv" else "\t,;|", key=fit)


def _require_table(lines: list[str], delimiter: str, path: Path, columns: Columns) -> None:
    """Refuse a file whose name does not say that it is a table, if its first lines show none either."""
    rows = [cells for cells in csv.reader(lines, delimiter=delimiter) if cells]
    has_header = any(len(cells) > 1 and has_known_name(cells, columns) for cells in rows)
    if has_header or (delimiter == "\t" and any(len(cells) > 1 for cells in rows)):
        return
    whole = [(number, line) for number, line in enumerate(lines, 1) if line.strip() and delimiter not in line]
    if whole and len(whole) > len(rows) / 4:
        number, line = whole[0]
        problem = "no tab, comma, semicolon, bar or --separator divides this line into a text and a label"
        raise FormError(f"{path}, line {number}", problem, line)


def _unquoted(cell: str) -> str:
    match = _QUOTED.fullmatch(cell)
    return match[1].replace('""', '"') if match else cell


class _Table:
    """A delimited file, without any line that declares its separator."""

    def __init__(self, path: Path, columns: Columns, expect: Expect) -> None:
        self._path = path
        self._columns = columns
        start = list(islice(read_lines(path, columns.encoding), HEADER_WITHIN))
        declared = _DECLARATION.fullmatch(start[0]) if start else None
        self._skipped = 1 if declared else 0
        if columns.delimiter is not None:
            self._delimiter = columns.delimiter
            columns.applied.add("--separator")
        elif declared:
            self._delimiter = declared[1]
        else:
            self._delimiter = _choose_delimiter(start, path, columns)
            if expect == "labels" and path.suffix and extension(path) not in TABLE_ENDINGS:
                _require_table(start, self._delimiter, path, columns)

    def _lines(self) -> Iterator[str]:
        return islice(read_lines(self._path, self._columns.encoding), self._skipped, None)

    def rows(self) -> Rows:
        if self._delimiter in _QUOTING_DELIMITERS:
            return self._quoted_rows()
        # A text that opens with a quote must not swallow the rows after it.
        counts = {line.count(self._delimiter) for line in self._lines() if line.strip()}
        mark = re.escape(self._delimiter)
        bare_quote = re.compile(f'(^|{mark})"[^"{mark}]+"[^"{mark}\n]')
        if min(counts, default=0) > 0 and (len(counts) == 1 or any(map(bare_quote.search, self._lines()))):
            return self._plain_rows(max(counts) + 1)
        return self._quoted_rows()

    def _plain_rows(self, widest: int) -> Rows:
        first = next(self._lines()).strip().split(self._delimiter)
        # Without a header, some rows may have more columns than others.
        width = 0 if has_known_name(first, self._columns) else widest
        for number, line in enumerate(self._lines(), 1 + self._skipped):
            cells = list(map(_unquoted, line.removesuffix("\n").split(self._delimiter)))
            yield number, [] if line == "\n" else cells + [""] * (width - len(cells))

    def _quoted_rows(self) -> Rows:
        strips = not self._delimiter.isspace()
        reader = csv.reader(self._lines(), delimiter=self._delimiter, skipinitialspace=strips, strict=True)
        number = first = 1 + self._skipped
        try:
            for cells in reader:
                yield number, cells
                number = first + reader.line_num
        except csv.Error as error:
            raise InputError(
                f"{self._path}, line {number}: a quoted field is not closed properly ({error}). "
                'Inside quotes, write a quote as "".'
            ) from None


def read_delimited(path: Path, columns: Columns, expect: Expect) -> Iterator[Record]:
    csv.field_size_limit(MAX_LINE_LENGTH)
    return table_records(_Table(path, columns, expect).rows(), path, columns, expect)


def has_separator(path: Path, columns: Columns) -> bool:
    """Whether the user's separator divides each of a file's first lines, so that it is a table and not plain text."""
    if columns.delimiter is None:
        return False
    lines = islice(filter(str.strip, read_lines(path, columns.encoding)), HEADER_WITHIN)
    return all(columns.delimiter in line for line in lines)
