"""CSV and TSV files, and tables with any other separator."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from .._files import MAX_LINE_LENGTH, extension, read_lines
from ..errors import FormError, InputError
from .headers import HEADER_WITHIN, has_known_name
from .records import Columns, Expect, Record
from .tables import Rows, table_records

TABLE_ENDINGS = (".csv", ".tsv", ".tab")
# Of delimiters that fit equally well, the first is taken.
_CSV_DELIMITERS = ",;\t|"
_OTHER_FILES_DELIMITERS = "\t,;|"
_QUOTING_DELIMITERS = ",;|"  # Programs that write these quote their texts. Those that write others often do not.
_MOST_SPACED_SHARE = 0.5  # A comma in prose has a space after it, and a delimiter mostly does not.
_MOST_UNDIVIDED_SHARE = 0.25  # Of the lines of a table.
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_DECLARATION = re.compile(r'(?i)"?sep=(.)"?[,;\t]*\n')


def read_delimited(path: Path, columns: Columns, expect: Expect) -> Iterator[Record]:
    csv.field_size_limit(MAX_LINE_LENGTH)
    table = _Table(path, columns, expect)
    return table_records(table.rows(), path, columns, expect)


def has_separator(path: Path, columns: Columns) -> bool:
    """Return whether the user's separator divides each of a file's first lines, so that it is not plain text."""
    if columns.delimiter is None:
        return False
    filled_lines = filter(str.strip, read_lines(path, columns.encoding))
    return all(columns.delimiter in line for line in islice(filled_lines, HEADER_WITHIN))


class _Table:
    """A table is the content of a delimited file, without any line that declares its separator."""

    def __init__(self, path: Path, columns: Columns, expect: Expect) -> None:
        self._path = path
        self._columns = columns
        first_lines = list(islice(read_lines(path, columns.encoding), HEADER_WITHIN))
        declared = _declared_delimiter(first_lines)
        self._n_skipped = 1 if declared else 0
        if columns.delimiter is not None:
            self._delimiter = columns.delimiter
            columns.applied.add("--separator")
        elif declared:
            self._delimiter = declared
        else:
            self._delimiter = _choose_delimiter(first_lines, path, columns)
            if expect == "labels" and path.suffix and extension(path) not in TABLE_ENDINGS:
                _require_table(first_lines, self._delimiter, path, columns)

    def _lines(self) -> Iterator[str]:
        return islice(read_lines(self._path, self._columns.encoding), self._n_skipped, None)

    def rows(self) -> Rows:
        """Return the numbered rows, in which quotes may span cells and lines only if the file seems to use them so."""
        if self._delimiter in _QUOTING_DELIMITERS:
            return self._quoted_rows()
        # A text that opens with a quote must not swallow the rows after it.
        delimiter_counts = {line.count(self._delimiter) for line in self._lines() if line.strip()}
        is_every_line_divided = min(delimiter_counts, default=0) > 0
        if is_every_line_divided and (len(delimiter_counts) == 1 or self._has_bare_quote()):
            return self._plain_rows(widest=max(delimiter_counts) + 1)
        return self._quoted_rows()

    def _has_bare_quote(self) -> bool:
        """Return whether a cell goes on after its closing quote, as in `"Hi", she said`."""
        delimiter = re.escape(self._delimiter)
        bare_quote = re.compile(f'(^|{delimiter})"[^"{delimiter}]+"[^"{delimiter}\n]')
        return any(map(bare_quote.search, self._lines()))

    def _plain_rows(self, widest: int) -> Rows:
        """Yield each line as one row, cut at every delimiter."""
        first_row = next(self._lines()).strip().split(self._delimiter)
        has_header = has_known_name(first_row, self._columns)
        # Without a header, some rows may have more columns than others.
        least_width = 0 if has_header else widest
        for number, line in enumerate(self._lines(), 1 + self._n_skipped):
            if line == "\n":
                yield number, []
                continue
            cells = list(map(_unquoted, line.removesuffix("\n").split(self._delimiter)))
            padding = [""] * (least_width - len(cells))
            yield number, cells + padding

    def _quoted_rows(self) -> Rows:
        """Yield the rows by the rules of CSV, each with the number of the line on which it starts."""
        strips_spaces = not self._delimiter.isspace()
        reader = csv.reader(self._lines(), delimiter=self._delimiter, skipinitialspace=strips_spaces, strict=True)
        first_number = 1 + self._n_skipped
        number = first_number
        try:
            for cells in reader:
                yield number, cells
                number = first_number + reader.line_num
        except csv.Error as error:
            raise InputError(
                f"{self._path}, line {number}: a quoted field is not closed properly ({error}). "
                'Inside quotes, write a quote as "".'
            ) from None


def _unquoted(cell: str) -> str:
    """Return a cell without the quotes around the whole of it, if it has any."""
    match = _QUOTED.fullmatch(cell)
    if match is None:
        return cell
    return match[1].replace('""', '"')


def _declared_delimiter(lines: list[str]) -> str | None:
    """Return the character that a first line such as `sep=;` declares."""
    if not lines:
        return None
    declaration = _DECLARATION.fullmatch(lines[0])
    if declaration is None:
        return None
    return declaration[1]


def _filled_rows(lines: list[str], delimiter: str) -> list[list[str]]:
    return [cells for cells in csv.reader(lines, delimiter=delimiter) if cells]


class _Fit(NamedTuple):
    """A fit says how well a delimiter suits a file's first lines. The earlier fields count for more."""

    header_width: int = 0
    is_consistent: bool = False  # It divides every line; or no line, under a header of one cell.
    n_rows_of_usual_width: int = 0


def _choose_delimiter(lines: list[str], path: Path, columns: Columns) -> str:
    delimiters = _CSV_DELIMITERS if extension(path) == ".csv" else _OTHER_FILES_DELIMITERS
    return max(delimiters, key=lambda delimiter: _fit(delimiter, lines, columns))


def _fit(delimiter: str, lines: list[str], columns: Columns) -> _Fit:
    rows = _filled_rows(lines, delimiter)
    if not rows:
        return _Fit()
    widths = [len(cells) for cells in rows]
    header_width = max((len(cells) for cells in rows if has_known_name(cells, columns)), default=0)
    needs_later_column = any(name.isdecimal() and name != "1" for name in chain(*columns.named.values()))
    if header_width == 1 and not needs_later_column:
        # Where Excel separates by semicolons, it does not quote a comma.
        return _Fit(header_width, is_consistent=max(widths) == 1)
    if header_width:
        return _Fit(header_width)

    usual_width, n_rows = Counter(widths).most_common(1)[0]
    if usual_width == 1:
        return _Fit()
    text = "".join(lines)
    is_unlike_prose = text.count(f"{delimiter} ") < _MOST_SPACED_SHARE * text.count(delimiter)
    return _Fit(is_consistent=is_unlike_prose and min(widths) > 1, n_rows_of_usual_width=n_rows)


def _require_table(lines: list[str], delimiter: str, path: Path, columns: Columns) -> None:
    """Refuse a file whose name does not say that it is a table, if its first lines show none either."""
    rows = _filled_rows(lines, delimiter)
    divided_rows = [cells for cells in rows if len(cells) > 1]
    if delimiter == "\t" and divided_rows:
        return
    if any(has_known_name(cells, columns) for cells in divided_rows):
        return
    undivided = [(number, line) for number, line in enumerate(lines, 1) if line.strip() and delimiter not in line]
    if len(undivided) > _MOST_UNDIVIDED_SHARE * len(rows):
        number, line = undivided[0]
        problem = "no tab, comma, semicolon, bar or --separator divides this line into a text and a label"
        raise FormError(f"{path}, line {number}", problem, line)
