"""Parquet files."""

from collections.abc import Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING

from .._files import check_expansion, open_bytes
from ..errors import InputError
from .objects import with_label_names
from .records import Record

if TYPE_CHECKING:
    import pyarrow
    from pyarrow.parquet import ColumnChunkMetaData, FileMetaData

_ROWS_AT_ONCE = 1000


def read_parquet(path: Path) -> Iterator[Record]:
    import pyarrow
    from datasets import Features
    from pyarrow.parquet import ParquetFile

    with open_bytes(path) as file:
        try:
            _check_size(path, file)
            table = ParquetFile(file)
            rows = (row for batch in table.iter_batches(_ROWS_AT_ONCE) for row in batch.to_pylist())
            features = Features.from_arrow_schema(table.schema_arrow)
            yield from with_label_names(rows, features, str(path))
        except (pyarrow.ArrowException, OSError) as error:
            raise InputError(f"{path}: not a valid Parquet file ({error}). Write it again.") from None


def _check_size(path: Path, file: IO[bytes]) -> None:
    """Refuse a file that holds far more than its size. Its metadata counts a repeated value only once."""
    from pyarrow.parquet import ParquetFile

    chunks = _column_chunks(ParquetFile(file).metadata)
    size = sum(max(chunk.total_uncompressed_size, chunk.num_values) for chunk in chunks)
    check_expansion(path, size)

    encoded_columns = _dictionary_encoded_columns(chunks)
    if not encoded_columns:
        return
    table = ParquetFile(file, read_dictionary=encoded_columns)
    for batch in table.iter_batches(columns=encoded_columns):
        size += sum(map(_expanded_size, batch.columns))
        check_expansion(path, size)


def _column_chunks(metadata: "FileMetaData") -> list["ColumnChunkMetaData"]:
    """Return the metadata of every column in every group of rows."""
    chunks = []
    for group_index in range(metadata.num_row_groups):
        group = metadata.row_group(group_index)
        chunks += [group.column(index) for index in range(group.num_columns)]
    return chunks


def _dictionary_encoded_columns(chunks: list["ColumnChunkMetaData"]) -> list[str]:
    """Return the columns of strings that have a dictionary in some chunk, and a delta encoding in none."""
    with_dictionary = set()
    with_deltas = set()
    for chunk in chunks:
        if chunk.physical_type != "BYTE_ARRAY":
            continue
        if chunk.has_dictionary_page:
            with_dictionary.add(chunk.path_in_schema)
        if any("DELTA" in encoding for encoding in chunk.encodings):
            with_deltas.add(chunk.path_in_schema)
    return sorted(with_dictionary - with_deltas)


def _expanded_size(array: "pyarrow.Array") -> int:
    """Return the bytes that the dictionary-encoded strings in an array take once each row has its own copy."""
    import pyarrow.compute as pc
    from pyarrow import types

    if types.is_dictionary(array.type):
        values = array.dictionary
        if not (types.is_string(values.type) or types.is_binary(values.type) or types.is_large_string(values.type)):
            return 0
        row_lengths = pc.binary_length(values).take(array.indices)
        return pc.sum(row_lengths).as_py() or 0
    if types.is_struct(array.type):
        return sum(map(_expanded_size, array.flatten()))
    if types.is_nested(array.type):
        return _expanded_size(array.values)
    return 0
