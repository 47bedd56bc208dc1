"""CSV, TSV, Excel, JSON and Parquet files as records. No value is converted: `NA` and `007` stay as they are."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from .._files import MAX_LINE_LENGTH, check_expansion, check_zip, detect_encoding, extension, open_bytes, read_lines
from ..errors import InputError
from .records import Columns, Record, column_key

Rows = Iterable[tuple[int, list[Any]]]  # line number and cells
_HEADER_WITHIN = 20
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')


def _is_header(cells: list[Any], columns: Columns) -> bool:
    names = {column_key(cell) for cell in cells}
    return any(name in names for role in ("context", "tokens", "label") for name in columns.candidates(role))


def _is_blank(cell: Any) -> bool:
    return cell is None or not str(cell).strip()


def _named(rows: Rows, path: Path, columns: Columns) -> Iterator[Record]:
    """Finds the header, perhaps below a title, and names the cells of each row after it."""
    filled = ((number, cells) for number, cells in rows if not all(map(_is_blank, cells)))
    start = list(islice(filled, _HEADER_WITHIN))
    if not start:
        return
    chosen = [name for name in (columns.text, columns.label) if name is not None]
    widths = [sum(not _is_blank(cell) for cell in cells) for _, cells in start]
    headers = [index for index, (_, cells) in enumerate(start) if _is_header(cells, columns)]
    if chosen and all(str(name).isdecimal() for name in chosen):
        first = int(_is_header(start[0][1], Columns()))
        names = [str(number + 1) for number in range(len(start[0][1]))]
    else:
        # A title of one cell, such as "Review", is not the header if a wider one follows.
        position = next((index for index in headers if widths[index] > 1), headers[0] if headers else 0)
        first, names = position + 1, ["" if cell is None else column_key(cell) for cell in start[position][1]]
    if repeated := [name for name, count in Counter(names).items() if count > 1 and _is_header([name], columns)]:
        raise InputError(f"{path}: two columns are called {repeated[0]!r}. Rename one of them.")
    while names and not names[-1]:
        names.pop()
    for number, cells in chain(start[first:], filled):
        if not all(map(_is_blank, cells[len(names) :])):
            raise InputError(
                f"{path}, line {number}: {len(cells)} fields under a header of {len(names)}. "
                "Put double quotes around any text that contains the separator."
            )
        # Files that were joined repeat their header.
        if len(names) < 2 or [column_key(cell) for cell in cells[: len(names)]] != names:
            yield Record(f"{path}, line {number}", dict(zip(names, [*cells, *[None] * len(names)], strict=False)))


def _choose_delimiter(lines: list[str], path: Path, columns: Columns) -> str:
    def merit(delimiter: str) -> tuple[int, int]:
        rows = [cells for cells in csv.reader(lines, delimiter=delimiter) if cells]
        header_width = max((len(cells) for cells in rows if _is_header(cells, columns)), default=0)
        width, count = Counter(map(len, rows)).most_common(1)[0] if rows else (0, 0)
        return header_width, count * (width > 1 and not header_width)

    return max(",;\t|" if extension(path) == ".csv" else "\t,;|", key=merit)


def read_delimited(path: Path, columns: Columns) -> Iterator[Record]:
    csv.field_size_limit(MAX_LINE_LENGTH)
    encoding = detect_encoding(path)
    start = list(islice(read_lines(path, encoding), _HEADER_WITHIN))
    declared = re.fullmatch(r'(?i)"?sep=(.)"?[,;\t]*\n', start[0]) if start else None
    skipped = int(declared is not None)
    delimiter = declared[1] if declared else _choose_delimiter(start, path, columns)

    def lines() -> Iterator[str]:
        return islice(read_lines(path, encoding), skipped, None)

    def parsed() -> Rows:
        reader, line = csv.reader(lines(), delimiter=delimiter, strict=True, skipinitialspace=delimiter != "\t"), 1
        try:
            for cells in reader:
                yield line + skipped, cells
                line = reader.line_num + 1
        except csv.Error as error:
            raise InputError(
                f"{path}, line {line + skipped}: a quoted field is not closed properly ({error}). "
                'Inside quotes, write a quote as "".'
            ) from None

    def split() -> Rows:
        for number, line in enumerate(lines(), 1 + skipped):
            cells = line.removesuffix("\n").split("\t")
            yield (
                number,
                [match[1].replace('""', '"') if (match := _QUOTED.fullmatch(cell)) else cell for cell in cells],
            )

    # Many TSV files never quote, and a text that opens with a quote must not swallow the rows after it.
    tabs = {line.count("\t") for line in lines() if line.strip()} if delimiter == "\t" else set()
    return _named(split() if len(tabs) == 1 and tabs != {0} else parsed(), path, columns)


def read_excel(path: Path, columns: Columns) -> Iterator[Record]:
    from openpyxl import load_workbook

    with open_bytes(path) as file:
        try:
            check_zip(path, content := io.BytesIO(file.read()))
            sheets = load_workbook(content, read_only=True, data_only=True).worksheets
        except (BadZipFile, KeyError):
            raise InputError(f"{path}: not a whole .xlsx workbook. Save it again from the spreadsheet.") from None
    for sheet in sheets:
        sheet.reset_dimensions()  # Some programs write wrong ones, which would cut the rows short.
    tables = [
        sheet for sheet in sheets if any(_is_header(list(row), columns) for row in islice(sheet.values, _HEADER_WITHIN))
    ]
    if len(tables) > 1:
        names = ", ".join(repr(sheet.title) for sheet in tables)
        raise InputError(f"{path}: several sheets hold data ({names}). Save the one to read as its own file.")
    return _named(enumerate(map(list, (tables or sheets)[0].values), 1), path, columns)


def as_record(where: str, row: Any) -> Record:
    """A mapping keeps its fields; a string is a text; a list of strings is a sentence's tokens."""
    if isinstance(row, str):
        return Record(where, {"text": row})
    if isinstance(row, list):
        return Record(where, {"tokens": row})
    if not hasattr(row, "items"):
        raise InputError(f'{where}: expected a text or an object such as {{"text": ...}}, not {type(row).__name__}.')
    # Parallel datasets on the Hub keep their languages inside one column.
    languages = row["translation"] if isinstance(row.get("translation"), dict) else {}
    return Record(where, {column_key(name): value for name, value in (*row.items(), *languages.items())})


def _parse_json(text: str, path: Path, first_line: int) -> Any:
    try:
        # Decimals stay as they were written, in case they are texts.
        return json.loads(text, parse_float=str, strict=False)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise InputError(f"{path}, line {line}: not valid JSON ({error.msg}). Write one object per line.") from None
    except (RecursionError, ValueError):
        raise InputError(
            f"{path}, line {first_line}: JSON nested too deeply, or a number too long. Flatten it."
        ) from None


def read_json(path: Path, columns: Columns) -> Iterator[Record]:
    """JSON Lines, or one array of objects."""
    lines = enumerate(read_lines(path), 1)
    for number, line in lines:
        if re.match(r"\s*\[\s*(\{|$)", line) or (extension(path) == ".json" and line.lstrip().startswith("[")):
            rows = _parse_json(line + "".join(rest for _, rest in lines), path, number)
            yield from (as_record(f"{path}, item {index}", row) for index, row in enumerate(rows, 1))
        elif line.strip():
            yield as_record(f"{path}, line {number}", _parse_json(line.rstrip(), path, number))


def read_parquet(path: Path, columns: Columns) -> Iterator[Record]:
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
            raise InputError(f"{path}: not a whole Parquet file ({error}). Write it again.") from None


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
