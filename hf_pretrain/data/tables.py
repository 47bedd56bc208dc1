"""CSV, TSV, Excel, JSON and Parquet files as records. No value is converted: `NA` and `007` stay as they are."""

import csv
import io
import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, dropwhile, islice, repeat
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from .._files import MAX_LINE_LENGTH, check_expansion, check_zip, extension, open_bytes, read_lines
from ..errors import InputError
from .annotations import flattened
from .headers import HEADER_WITHIN, Row, find_header, has_known_name
from .records import Columns, Expect, Fields, Record, column_key, is_blank

Rows = Iterable[tuple[int, Row]]  # A line's number and its cells, of which an empty line has none.
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_BARE_QUOTE = re.compile(r'(^|\t)"[^"\t]+"[^"\t\n]')
_SAMPLE, _SPARE_COLUMNS = 1000, 4
_QUOTE_THEM = "Put double quotes around any text that contains the separator."


def _named(rows: Rows, path: Path, columns: Columns, expect: Expect) -> Iterator[Record]:
    """Finds the header, perhaps below a title, and names the cells of each row after it."""
    rows = dropwhile(lambda row: all(map(is_blank, row[1])), rows)
    if not (start := list(islice(rows, _SAMPLE))):
        return
    position = find_header([cells for _, cells in start], columns, expect, str(path))
    header = [] if position is None else ["" if is_blank(cell) else str(cell).strip() for cell in start[position][1]]
    filled = [header] if header else [cells for _, cells in start]
    width = max(index for cells in filled for index, cell in enumerate(cells, 1) if not is_blank(cell))
    # Columns past the last name count only in the rows that use them.
    widest, keys = max(map(len, filled)), list(map(column_key, header))
    if repeated := [key for key, count in Counter(keys).items() if count > 1 and has_known_name([key], columns)]:
        raise InputError(f"{path}: two columns are called {repeated[0]!r}. Rename one of them.")
    # A column with no name of its own goes by its number. So does one whose name is another's number.
    is_own = [bool(key) and keys.count(key) == 1 and not (key.isdecimal() and int(key) <= width) for key in keys]
    all_headers = {}
    for index, name in enumerate(header or [""] * widest):
        title = name if name and keys.count(keys[index]) == 1 else f"{name} column {index + 1}".strip()
        all_headers[keys[index] if name and is_own[index] else str(index + 1)] = title
    usual_headers = dict(islice(all_headers.items(), width))
    if position != 0:
        columns.notes["no header" if position is None else f"header on line {start[position][0]}"] = None
    blanks: list[Record] = []
    for number, cells in chain(start[0 if position is None else position + 1 :], rows):
        if not all(map(is_blank, cells[widest:])):
            raise InputError(f"{path}, line {number}: {len(cells)} fields under a header of {widest}. {_QUOTE_THEM}")
        headers = usual_headers if all(map(is_blank, cells[width:])) else all_headers
        # An empty line is a row only where a row has one cell.
        fields = (
            zip(headers, chain(cells, repeat(None)), strict=False)
            if cells[1:] or width == 1 or not all(map(is_blank, cells))
            else ()
        )
        record = Record(f"{path}, line {number}", Fields(fields), headers)
        if all(map(is_blank, cells)) and not (cells == [""] and width == 1 and extension(path) != ".xlsx"):
            blanks.append(record)  # Those at the end are not rows.
        elif (
            width < 2 or list(map(column_key, cells[:width])) != keys[:width]
        ):  # Files that were joined repeat their header.
            yield from (*blanks, record)
            blanks = []


def _choose_delimiter(lines: list[str], path: Path, columns: Columns) -> str:
    def merit(delimiter: str) -> tuple[int, ...]:
        rows = [cells for cells in csv.reader(lines, delimiter=delimiter) if cells]
        header_width = max((len(cells) for cells in rows if has_known_name(cells, columns)), default=0)
        width, count = Counter(map(len, rows)).most_common(1)[0] if rows else (0, 0)
        if header_width == 1 and not any(name.isdecimal() and name != "1" for name in chain(*columns.named.values())):
            return 1, max(map(len, rows)) == 1  # Where Excel separates by semicolons, it does not quote a comma.
        # A comma in prose has a space after it.
        is_tight = 2 * "".join(lines).count(f"{delimiter} ") < "".join(lines).count(delimiter)
        return (header_width, 0) if header_width else (0, is_tight and min(map(len, rows)) > 1, count * (width > 1))

    return max(",;\t|" if extension(path) == ".csv" else "\t,;|", key=merit)


class _LineStream(io.TextIOBase):
    """Our decoded and limited lines, as the file that pandas wants."""

    def __init__(self, lines: Iterator[str]) -> None:
        self._lines = lines

    def readline(self, size: int = -1) -> str:  # type: ignore[override]
        return next(self._lines, "")


def read_delimited(path: Path, columns: Columns, expect: Expect) -> Iterator[Record]:
    import pandas as pd

    csv.field_size_limit(MAX_LINE_LENGTH)
    start = list(islice(read_lines(path, columns.encoding), HEADER_WITHIN))
    declared = re.fullmatch(r'(?i)"?sep=(.)"?[,;\t]*\n', start[0]) if start else None
    skipped, delimiter = int(declared is not None), declared[1] if declared else _choose_delimiter(start, path, columns)

    def lines() -> Iterator[str]:
        return islice(read_lines(path, columns.encoding), skipped, None)

    # Many TSV files never quote, and a text that opens with a quote must not swallow the rows after it.
    tabs = {line.count("\t") for line in lines() if line.strip()} if delimiter == "\t" else set()
    is_unquoted = min(tabs, default=0) > 0 and (len(tabs) == 1 or any(map(_BARE_QUOTE.search, lines())))
    is_ragged = is_unquoted and not has_known_name(start[skipped].strip().split("\t"), columns)
    options = {"sep": delimiter, "skipinitialspace": delimiter != "\t", "quoting": csv.QUOTE_NONE * is_unquoted}
    # Only the Python engine refuses a stray quote. The spare columns catch a row with too many fields.
    options |= {"engine": "python", "dtype": object, "na_filter": False, "skip_blank_lines": False, "header": None}
    options["names"] = range(max([0, *tabs, *(line.count(delimiter) for line in start)]) + 1 + _SPARE_COLUMNS)

    def rows(chunk_size: int) -> Rows:
        number = 1 + skipped
        try:
            for chunk in pd.read_csv(_LineStream(lines()), chunksize=chunk_size, **options):
                for row in chunk.to_numpy().tolist():
                    cells = [cell for cell in row if isinstance(cell, str)]
                    cells += [""] * (max(tabs) + 1 - len(cells)) if is_ragged and cells else []
                    yield number, list(map(_unquoted, cells)) if is_unquoted else cells
                    number += 1 + sum(cell.count("\n") for cell in cells)
        except (pd.errors.ParserError, csv.Error) as error:
            for _ in rows(1) if chunk_size > 1 else ():
                pass  # Fails again, and then knows the line.
            cause = f'a quoted field is not closed properly ({error}). Inside quotes, write a quote as "".'
            cause = f"too many fields. {_QUOTE_THEM}" if "fields in line" in str(error) else cause
            raise InputError(f"{path}, line {number}: {cause}") from None

    return _named(rows(_SAMPLE) if start[skipped:] else (), path, columns, expect)


def _unquoted(cell: str) -> str:
    return match[1].replace('""', '"') if (match := _QUOTED.fullmatch(cell)) else cell


def read_excel(path: Path, columns: Columns, expect: Expect) -> Iterator[Record]:
    import pandas as pd

    with open_bytes(path) as file:
        try:
            check_zip(path, content := io.BytesIO(file.read()))
            frames = pd.read_excel(content, None, header=None, dtype=object, na_filter=False, engine="openpyxl")
        except (BadZipFile, KeyError):
            raise InputError(f"{path}: not a valid .xlsx workbook. Save it again from the spreadsheet.") from None
    # A cell with an error, such as #DIV/0!, arrives as NaN.
    sheets = {
        name: frame.where(frame.notna(), None).to_numpy().tolist() for name, frame in frames.items() if frame.size
    }
    tables = [
        name for name, rows in sheets.items() if any(has_known_name(row, columns) for row in rows[:HEADER_WITHIN])
    ]
    if len(tables) > 1:
        raise InputError(
            f"{path}: several sheets hold data ({', '.join(map(repr, tables))}). Save the one to read as its own file."
        )
    name = next(iter(tables or sheets), "")
    columns.notes.update({f"the sheet {name!r} of {len(sheets)}": None} if len(sheets) > 1 else {})
    return _named(enumerate(sheets.get(name, []), 1), path, columns, expect)


def _is_missing(value: object) -> bool:
    """pandas has three ways to say so."""
    return math.isnan(value) if isinstance(value, float) else type(value).__name__ in ("NoneType", "NaTType", "NAType")


def as_record(where: str, row: Any) -> Record:
    """A mapping keeps its fields; a string is a text; a list of strings is a sentence's tokens."""
    if isinstance(row, list | tuple) and len(row) == 2 and isinstance(row[0], str) and isinstance(row[1], dict):
        row = {"text": row[0], **row[1]}  # spaCy's training examples.
    if isinstance(row, str | list) or _is_missing(row):
        return Record(where, Fields({"tokens" if isinstance(row, list) else "text": None if _is_missing(row) else row}))
    if not hasattr(row, "items"):
        raise InputError(f'{where}: expected a text or an object such as {{"text": ...}}, not {type(row).__name__}.')
    row = flattened(row)
    headers = {column_key(name): str(name) for name in row.keys()}  # noqa: SIM118 (a pandas row iterates over values)
    values = (None if _is_missing(value) else value for _, value in row.items())
    return Record(where, Fields(zip(map(column_key, row.keys()), values, strict=True)), headers)


class _Decimal(float):
    """Prints as it was written, in case it is a text."""

    def __init__(self, written: str) -> None:
        self._written = written

    def __str__(self) -> str:
        return self._written


def _parse_json(text: str, path: Path, first_line: int) -> Any:
    try:
        return json.loads(text, parse_float=_Decimal, strict=False)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise InputError(f"{path}, line {line}: not valid JSON ({error.msg}). Write one object per line.") from None
    except (RecursionError, ValueError):
        raise InputError(
            f"{path}, line {first_line}: JSON nested too deeply, or a number too long. Flatten it."
        ) from None


def read_json(path: Path, columns: Columns, expect: Expect) -> Iterator[Record]:
    """JSON Lines, or one array of objects. pandas would turn `17` into `17.0` where another row lacks it."""
    lines = enumerate(read_lines(path, columns.encoding), 1)
    for number, line in lines:
        is_json = extension(path) == ".json"
        if re.match(r"\s*(\[\s*(\{|$)|\{\s*$)", line) or (is_json and line.lstrip().startswith("[")):
            rows = _parse_json(line + "".join(rest for _, rest in lines), path, number)
        else:
            rows = [_parse_json(line.rstrip(), path, number)] if line.strip() else []
            if not (is_json and rows and _wrapped(rows[0])):
                yield from (as_record(f"{path}, line {number}", row) for row in rows)
                continue
            rows = rows[0]
        rows = rows if isinstance(rows, list) else _wrapped(rows) or [rows]
        yield from (as_record(f"{path}, item {index}", row) for index, row in enumerate(rows, 1))


def _wrapped(value: object) -> list[Any]:
    """The rows of a file that is one object around them, as spaCy's annotators, many APIs and pandas write."""
    if not isinstance(value, dict):
        return []
    if value.keys() <= {"classes", "annotations"}:
        return list(filter(None, value.get("annotations", ())))
    if value.keys() <= {"data", "schema", "version"} and isinstance(value.get("data"), list):
        return value["data"]
    if all(isinstance(column, dict) and all(map(str.isdecimal, column)) for column in value.values()):
        return [{name: value[name].get(row) for name in value} for row in next(iter(value.values()), ())]
    return []


def read_parquet(path: Path, columns: Columns, expect: Expect) -> Iterator[Record]:
    import pyarrow
    from datasets import Features
    from pyarrow.parquet import ParquetFile

    with open_bytes(path) as file:
        try:
            table = ParquetFile(file)
            groups = map(table.metadata.row_group, range(table.num_row_groups))
            check_expansion(path, sum(group.total_byte_size for group in groups))
            rows = (row for batch in table.iter_batches(1000) for row in batch.to_pylist())
            yield from with_label_names(rows, Features.from_arrow_schema(table.schema_arrow), str(path))
        except (pyarrow.ArrowException, OSError) as error:
            raise InputError(f"{path}: not a valid Parquet file ({error}). Write it again.") from None


def with_label_names(rows: Iterable[dict[str, Any]], features: Any, origin: str) -> Iterator[Record]:
    """Rows of a `datasets` table, with class numbers replaced by their names. -1 means no label."""
    classes = {
        column: names
        for column, feature in (features or {}).items()
        if (names := getattr(getattr(feature, "feature", feature), "names", None))
    }

    def name(value: Any, names: list[str]) -> Any:
        if isinstance(value, list):
            return [name(item, names) for item in value]
        return None if value is None or value < 0 else names[value]

    for number, row in enumerate(rows, 1):
        yield as_record(f"{origin}, row {number}", row | {key: name(row[key], names) for key, names in classes.items()})
