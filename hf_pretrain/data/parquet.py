"""Parquet files."""

from collections.abc import Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING

from .._files import check_expansion, open_bytes
from ..errors import InputError
from .objects import with_label_names
from .records import Columns, Expect, Record

if TYPE_CHECKING:
    import pyarrow

_ROWS_AT_ONCE = 1000


def _expanded_size(array: "pyarrow.Array") -> int:
    """Return the bytes that the dictionary-encoded strings in an array take once each row has its own copy."""
    import pyarrow.compute as pc
    from pyarrow import types

    if types.is_dictionary(array.type):
        values = array.dictionary
        if not (types.is_string(values.type) or types.is_binary(values.type) or types.is_large_string(values.type)):
            return 0
        return pc.sum(pc.binary_length(values).take(array.indices)).as_py() or 0
    if types.is_struct(array.type):
        return sum(map(_expanded_size, array.flatten()))
    return _expanded_size(array.values) if types.is_nested(array.type) else 0


def _check_size(path: Path, file: IO[bytes]) -> None:
    """Refuse a file that holds far more than its size. Its metadata counts a repeated value only once."""
    from pyarrow.parquet import ParquetFile

    metadata = ParquetFile(file).metadata
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    chunks = [group.column(index) for group in groups for index in range(group.num_columns)]
    size = sum(max(chunk.total_uncompressed_size, chunk.num_values) for chunk in chunks)
    check_expansion(path, size)
    strings = [chunk for chunk in chunks if chunk.physical_type == "BYTE_ARRAY"]
    encoded = {chunk.path_in_schema for chunk in strings if chunk.has_dictionary_page}
    encoded -= {chunk.path_in_schema for chunk in strings if any("DELTA" in name for name in chunk.encodings)}
    if not encoded:
        return
    for batch in ParquetFile(file, read_dictionary=sorted(encoded)).iter_batches(columns=sorted(encoded)):
        size += sum(map(_expanded_size, batch.columns))
        check_expansion(path, size)


def read_parquet(path: Path, columns: Columns, expect: Expect) -> Iterator[Record]:
    import pyarrow
    from datasets import Features
    from pyarrow.parquet import ParquetFile

    with open_bytes(path) as file:
        try:
            _check_size(path, file)
            table = ParquetFile(file)
            rows = (row for batch in table.iter_batches(_ROWS_AT_ONCE) for row in batch.to_pylist())
            yield from with_label_names(rows, Features.from_arrow_schema(table.schema_arrow), str(path))
        except (pyarrow.ArrowException, OSError) as error:
            raise InputError(f"{path}: not a valid Parquet file ({error}). Write it again.") from None
